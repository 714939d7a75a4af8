//! A loopback port that stays the test's own while no server listens on it.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// Bound but not listening: connections are refused, a server can use the port, and nobody else is given it.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let reservation = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        reservation.bind(&any_port.into()).unwrap();
        reservation.set_reuse_address(true).unwrap();
        Self {
            address: reservation.local_addr().unwrap().as_socket().unwrap(),
            _reservation: reservation,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
