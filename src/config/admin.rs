//! The listener for operators.

use std::net::SocketAddr;

use super::source::Section;
use super::values;

#[derive(Clone, Debug)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<String>,
}

impl Admin {
    /// `None` unless the file has an `[admin]` table, or a flag or a variable gives its address.
    pub(super) fn read(top: &Section) -> Option<Admin> {
        let section = top.table("admin");
        let listen = section.get("listen", values::address);
        let token = section.get("token", |value| {
            let token = Some(section.secret(value)?)
                .filter(|it| it.bytes().all(|it| it.is_ascii_graphic()));
            token.ok_or("must be ASCII with no spaces, since it goes in a header".into())
        });
        section.reject_unknown_keys();
        if !top.has_own("admin") && !section.has("listen") {
            return None;
        }
        let listen = listen.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8081)));
        if !listen.ip().to_canonical().is_loopback() && !section.has("token") {
            let cause = format!("[admin] needs a `token`, since {listen} is not on loopback");
            section.fault("listen", cause);
        }
        Some(Admin { listen, token })
    }

    pub(super) fn check_port_differs(&self, public: SocketAddr, top: &Section) {
        let [ours, theirs] = [self.listen.ip(), public.ip()];
        let overlaps = ours == theirs || ours.is_unspecified() || theirs.is_unspecified();
        if overlaps && public.port() != 0 && self.listen.port() == public.port() {
            let cause = format!("[admin] needs a port of its own, and {public} is the public one");
            top.table("admin").fault("listen", cause);
        }
    }
}
