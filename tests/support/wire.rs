//! One end of a connection, and the little HTTP/1 parsing that both ends need.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use super::{Message, PATIENCE};

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
}

impl Wire {
    pub fn plain(socket: TcpStream) -> Self {
        Self::layered(socket, |socket| socket)
    }

    /// Speaks through whatever `layer` puts on the socket, such as TLS.
    pub fn layered<S: Stream + 'static>(
        socket: TcpStream,
        layer: impl FnOnce(TcpStream) -> S,
    ) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream: BufReader::new(Box::new(layer(socket.try_clone().unwrap()))),
            socket,
        }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes).expect("the peer should take bytes");
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// Writes one chunk of a chunked body. An empty one ends the body.
    #[track_caller]
    pub fn write_chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let size = format!("{:x}\r\n", bytes.as_ref().len());
        self.write([size.as_bytes(), bytes.as_ref(), b"\r\n"].concat());
    }

    pub fn reset_on_close(&self) {
        let socket = socket2::SockRef::from(&self.socket);
        socket.set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }

    pub fn half_close(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub fn read_bytes(&mut self, length: usize) -> Vec<u8> {
        self.exactly(length).expect("the peer should send bytes")
    }

    /// Reads one chunk of a chunked body. An empty one is its end.
    #[track_caller]
    pub fn read_chunk(&mut self) -> Vec<u8> {
        self.chunk().expect("the peer should send a chunk")
    }

    /// Waits until the peer closes or resets the connection, and returns what came before.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut rest) {
            let open = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
            assert!(!open, "the peer should close the connection");
        }
        rest
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        let rest = self.read_until_closed();
        assert_eq!(String::from_utf8_lossy(&rest), "", "bytes before the close");
    }

    pub fn head(&mut self) -> io::Result<Message> {
        let mut received = Vec::new();
        let mut message = Message::new(&self.line_into(&mut received)?);
        loop {
            let line = self.line_into(&mut received)?;
            match line.split_once(':') {
                Some((name, value)) => message = message.with(name, value.trim()),
                None if line.is_empty() => {
                    return Ok(Message {
                        received,
                        ..message
                    });
                }
                None => return Err(io::Error::other(format!("not a header: {line:?}"))),
            }
        }
    }

    /// Reads the body that `head` announces, or gives `None` if it announces none.
    pub fn framed_body(&mut self, head: &Message) -> io::Result<Option<Vec<u8>>> {
        if head.lists("Transfer-Encoding", "chunked") {
            let mut body = Vec::new();
            loop {
                match self.chunk()? {
                    chunk if chunk.is_empty() => return Ok(Some(body)),
                    chunk => body.extend(chunk),
                }
            }
        }
        head.header("Content-Length")
            .map(|length| self.exactly(length.parse().map_err(io::Error::other)?))
            .transpose()
    }

    fn chunk(&mut self) -> io::Result<Vec<u8>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        let chunk = self.exactly(size)?;
        // The empty line that ends a chunk; trailers may come before it on the last one.
        while !self.line()?.is_empty() {}
        Ok(chunk)
    }

    fn exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn line(&mut self) -> io::Result<String> {
        self.line_into(&mut Vec::new())
    }

    /// Also adds the line's own bytes to `received`.
    fn line_into(&mut self, received: &mut Vec<u8>) -> io::Result<String> {
        let start = received.len();
        self.stream.read_until(b'\n', received)?;
        let line = received[start..]
            .strip_suffix(b"\r\n")
            .ok_or(ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }
}
