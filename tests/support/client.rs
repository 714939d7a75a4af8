//! One client connection. Sending and reading are separate steps, so a test can act between them.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};

use socket2::{Domain, Socket, Type};

use super::{Message, Wire};

pub struct Client(pub(super) Wire);

impl Client {
    pub fn connect(server: SocketAddr) -> Self {
        Self::connect_with(server, |_| {})
    }

    /// For a server that may have exited.
    pub fn try_connect(server: SocketAddr) -> io::Result<Self> {
        Ok(Self(Wire::plain(TcpStream::connect(server)?)))
    }

    /// Connects from another loopback address, which makes this another caller.
    pub fn connect_from(server: SocketAddr, source: Ipv4Addr) -> Self {
        let source = SocketAddr::from((source, 0));
        Self::connect_with(server, |socket| socket.bind(&source.into()).unwrap())
    }

    pub fn connect_with(server: SocketAddr, prepare: impl FnOnce(&Socket)) -> Self {
        let socket = Socket::new(Domain::for_address(server), Type::STREAM, None).unwrap();
        prepare(&socket);
        socket.connect(&server.into()).expect("a listening server");
        Self(Wire::plain(socket.into()))
    }

    #[track_caller]
    pub fn send(&mut self, request: Message) -> &mut Self {
        self.write(request.bytes());
        self
    }

    /// Reads a status line and headers: all there is to an answer to HEAD.
    #[track_caller]
    pub fn response_head(&mut self) -> Message {
        let head = self.head().expect("a response should come");
        assert!(head.line.starts_with("HTTP/1."), "stray bytes in {head:?}");
        head
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        let head = self.response_head();
        self.finish(head)
    }

    /// Reads the body that belongs to `head`.
    #[track_caller]
    pub fn finish(&mut self, mut head: Message) -> Message {
        if !matches!(head.status(), 100..200 | 204 | 304) {
            head.body = match self.framed_body(&head) {
                Ok(Some(body)) => body,
                Ok(None) => self.read_until_closed(),
                Err(error) => panic!("{error} in the body of {head:?}"),
            };
        }
        head
    }

    #[track_caller]
    pub fn fetch(&mut self, request: Message) -> Message {
        if request.method() == "HEAD" {
            self.send(request).response_head()
        } else {
            self.send(request).response()
        }
    }

    /// For a server that may die at any moment.
    pub fn try_fetch(&mut self, request: Message) -> io::Result<Message> {
        self.try_write(request.bytes())?;
        let mut response = self.head()?;
        response.body = self.framed_body(&response)?.unwrap_or_default();
        Ok(response)
    }
}

impl Deref for Client {
    type Target = Wire;

    fn deref(&self) -> &Wire {
        &self.0
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Wire {
        &mut self.0
    }
}
