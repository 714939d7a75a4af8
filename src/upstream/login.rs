//! NTLM and Negotiate log in a connection, not a request. A gateway carries many callers on one
//! connection to longhold, so an upstream connection that may have logged in is never used again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use parking_lot::Mutex;

use super::connection::Connection;
use crate::message::headers::{self, CONNECTION_SCHEMES};
use crate::message::{Fields, ResponseHead, random};

/// A header that names a job's entry in [`Reservations`]. It is stored with the job, and never sent.
pub const RESERVATION: &str = "longhold-login";
/// What comes before the type of an NTLM message, which Negotiate may wrap.
const NTLM_SIGNATURE: &[u8] = b"NTLMSSP\0";

/// The upstream connections on which one client connection is half way through a login, by upstream.
#[derive(Clone, Default)]
pub struct Handshakes(pub(super) Arc<Mutex<HashMap<usize, Box<Connection>>>>);

/// Which of a login's messages a request carries.
#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    /// NTLM's first, which can only be answered with a challenge.
    Opening,
    /// NTLM's last.
    Closing,
    /// Any other, such as a Kerberos ticket. It usually completes the login.
    Other,
}

/// The logins of jobs that have not been sent yet. A job may wait in a store, where no connection can.
#[derive(Clone, Default)]
pub struct Reservations(Arc<Mutex<HashMap<Vec<u8>, Reserved>>>);

pub(super) struct Reserved {
    /// The connection on which the client was challenged.
    pub connection: Option<Box<Connection>>,
    /// Where the connection goes if the upstream challenges the client again.
    pub handshakes: Handshakes,
    pub until: Instant,
}

/// Gives up a reservation when dropped, unless that has been left to its job.
pub struct Reservation(Reservations, Option<Vec<u8>>);

impl Login {
    /// Takes the values of a request's `Authorization` headers.
    pub fn of<'a>(authorization: impl Iterator<Item = &'a [u8]>) -> Option<Login> {
        let token = BASE64_STANDARD.decode(headers::login_token(authorization)?);
        let token = token.unwrap_or_default();
        let start = memchr::memmem::find(&token, NTLM_SIGNATURE);
        Some(
            match start.and_then(|at| token.get(at + NTLM_SIGNATURE.len())) {
                Some(1) => Login::Opening,
                Some(3) => Login::Closing,
                _ => Login::Other,
            },
        )
    }

    /// Whether the upstream has not logged the connection in, and waits for the next message on it.
    pub(super) fn goes_on_after(self, response: &ResponseHead) -> bool {
        let offered = response.fields.all("www-authenticate");
        response.status == StatusCode::UNAUTHORIZED
            && self != Login::Closing
            && headers::challenges(offered, &CONNECTION_SCHEMES).any(|token| !token.is_empty())
    }
}

impl Reservations {
    pub(super) fn add(&self, reserved: Reserved, request: &mut Fields) -> Reservation {
        let key = BASE64_STANDARD.encode(random::<18>());
        request.set(RESERVATION, key.as_bytes());
        self.0.lock().insert(key.clone().into(), reserved);
        Reservation(self.clone(), Some(key.into()))
    }

    pub(super) fn take(&self, request: &Fields) -> Option<Reserved> {
        let key = request.get(RESERVATION)?;
        self.0.lock().remove(key)
    }

    pub(super) fn expire(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, reserved| {
            reserved.connection.take_if(|it| !it.is_idle());
            now < reserved.until
        });
    }
}

impl Reservation {
    pub fn leave_to_job(mut self) {
        self.1 = None;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(key) = &self.1 {
            self.0.0.lock().remove(key);
        }
    }
}

/// Tells the client that its next request must log in again.
pub fn deny_persistence(response: &mut Fields) {
    if response.get("persistent-auth").is_some() {
        response.set("persistent-auth", b"false");
    }
}
