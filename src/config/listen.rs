//! Where the public listener is.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::source::Section;
use super::values;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listen {
    Tcp(SocketAddr),
    /// The path is absolute.
    Unix(PathBuf),
}

impl Listen {
    pub const DEFAULT: Listen = Listen::Tcp(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8080));

    pub(super) fn read(top: &Section) -> Option<Listen> {
        top.get("listen", |value| match values::socket_path(top, value)? {
            Some(path) => Ok(Listen::Unix(path)),
            None => (values::address(value).map(Listen::Tcp)).map_err(|_| {
                value.is_not(r#"an address and a port, such as "127.0.0.1:8080", or "unix:PATH""#)
            }),
        })
    }

    /// Whether the system chooses the port.
    pub fn has_any_port(&self) -> bool {
        matches!(self, Listen::Tcp(address) if address.port() == 0)
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Listen::Tcp(address) => address.fmt(f),
            Listen::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
