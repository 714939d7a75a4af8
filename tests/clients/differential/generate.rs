//! Builds requests and responses from pieces that are odd in many ways, some past repair.

use std::fmt;

use crate::support::seeded;

pub struct Case {
    pub request: Vec<u8>,
    pub response: Vec<u8>,
}

/// Makes each choice from the case's number and the count of earlier choices.
struct Dice {
    case: usize,
    rolls: usize,
}

type Pieces = &'static [&'static [u8]];

const METHODS: Pieces = &[b"GET", b"POST", b"PUT", b"DELETE", b"M-SEARCH"];
const SPACES: Pieces = &[b" ", b" ", b"  "];
const VERSIONS: Pieces = &[b"HTTP/1.1", b"HTTP/1.1", b"HTTP/1.2", b"HTTP/1.1 "];
const LINE_ENDS: Pieces = &[b"\r\n", b"\r\n", b"\n"];
const HOSTS: Pieces = &[
    b"api.test",
    b"API.test:80",
    b"a_b",
    b"[::1]:80",
    b"caf\xe9",
    b"a|b",
];
const STATUS_LINES: Pieces = &[
    b"HTTP/1.1 200 OK",
    b"HTTP/1.1 200",
    b"HTTP/1.0 201 Cr\xe9\xe9",
    b"HTTP/1.1  404  Not Found",
    b"HTTP/1.1 403.6 Forbidden",
    b"HTTP/1.1 500 a\x01b",
    b"HTTP/1.2 999 X",
];
/// Lines that nginx passes on and longhold drops. Neither is compared.
const STRAY_LINES: Pieces = &[b"Stray(a): 1", b"Str\xe4y: 1", b"stray"];
const BAD_TARGETS: Pieces = &[b"/a b", b"/\x01", b"/a\tb", b"a"];
const BAD_REQUEST_LINES: Pieces = &[
    b"X-A: a\0b",
    b"X-A: a\rb",
    b"X A: 1",
    b"X-A : 1",
    b": 1",
    b"X-A: a\r\n b",
    b"Host: again",
    b"Content-Length: +2",
    b"Content-Length: 2, 2",
    b"Transfer-Encoding: gzip",
    b"Transfer-Encoding: chunked, chunked",
    b"Transfer-Encoding: chunked\r\nContent-Length: 2",
];
const BAD_CHUNKS: Pieces = &[
    b" 2\r\nok\r\n0\r\n\r\n",
    b"0x2\r\nok\r\n0\r\n\r\n",
    b"2\r\nokk\r\n0\r\n\r\n",
];

impl Case {
    pub fn generated(number: usize) -> Case {
        let mut dice = Dice {
            case: number,
            rolls: 0,
        };
        Case {
            request: dice.request(),
            response: dice.response(),
        }
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n{}",
            self.request.escape_ascii(),
            self.response.escape_ascii()
        )
    }
}

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.rolls += 1;
        seeded(&format!("{} {}", self.case, self.rolls), bound as u64) as usize
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick(&mut self, pieces: Pieces) -> &'static [u8] {
        pieces[self.below(pieces.len())]
    }

    /// Up to `most` bytes, and now and then those that longhold uses for its own escapes.
    fn bytes(&mut self, most: usize, is_allowed: impl Fn(u8) -> bool) -> Vec<u8> {
        let count = self.below(most + 1);
        let mut bytes = Vec::from_iter(
            (0..count)
                .map(|_| self.below(256) as u8)
                .filter(|it| is_allowed(*it)),
        );
        if self.one_in(8) {
            bytes.extend("\u{10fe01}\u{10fe3c}".bytes());
        }
        bytes
    }

    fn headers(&mut self, most: usize, end: &[u8]) -> Vec<u8> {
        let mut lines = Vec::new();
        for _ in 0..self.below(most + 1) {
            let name = self.pick(&[b"X-A:", b"x-a: ", b"X-B_c:  ", b"X-Long-Name: "]);
            let value = self.bytes(12, |it| !b"\0\r\n".contains(&it));
            lines.extend([name, &value, end].concat());
        }
        lines
    }

    /// The headers that frame a body, the head's last line, and the body.
    fn framed_body(&mut self, end: &[u8]) -> Vec<u8> {
        let body = self.bytes(300, |_| true);
        if self.one_in(2) {
            let length = format!("Content-Length: {:01$}", body.len(), self.below(6));
            return [length.as_bytes(), end, end, &body].concat();
        }
        let mut rest = [
            self.pick(&[b"Transfer-Encoding: chunked", b"transfer-encoding:Chunked"]),
            end,
            end,
        ]
        .concat();
        if self.one_in(15) {
            return [&rest, self.pick(BAD_CHUNKS)].concat();
        }
        for chunk in body.chunks(1 + self.below(100)) {
            let after_size = self.pick(&[b"\r\n", b"\r\n", b";a=b\r\n", b" \r\n", b"\n"]);
            let size = format!("{:01$X}", chunk.len(), self.below(4));
            rest.extend([size.as_bytes(), after_size, chunk, self.pick(LINE_ENDS)].concat());
        }
        [
            &rest,
            self.pick(&[b"0\r\n\r\n", b"0\n\n", b"0\r\nTrailing: \x01\r\n\r\n"]),
        ]
        .concat()
    }

    fn request(&mut self) -> Vec<u8> {
        let (method, end) = (self.pick(METHODS), self.pick(LINE_ENDS));
        let is_in_target = |it| it > b' ' && !b"#%\x7f".contains(&it);
        let mut target = [
            b"/a",
            &self.bytes(20, is_in_target)[..],
            b"?",
            &self.bytes(20, is_in_target),
        ]
        .concat();
        if self.one_in(25) {
            target = self.pick(BAD_TARGETS).into();
        }
        let mut request = [
            method,
            self.pick(SPACES),
            &target,
            self.pick(SPACES),
            self.pick(VERSIONS),
            end,
        ]
        .concat();
        request.extend([b"Host: ", self.pick(HOSTS), end, b"Connection: close", end].concat());
        request.extend(self.headers(4, end));
        match self.one_in(8) {
            true => [&request, self.pick(BAD_REQUEST_LINES), end, end].concat(),
            false if method == b"GET" => [&request, end].concat(),
            false => [request, self.framed_body(end)].concat(),
        }
    }

    fn response(&mut self) -> Vec<u8> {
        let end = self.pick(LINE_ENDS);
        let most = if self.one_in(10) { 200 } else { 4 };
        let mut response = [
            self.pick(STATUS_LINES),
            end,
            b"Connection: close",
            end,
            &self.headers(most, end),
        ]
        .concat();
        if self.one_in(5) {
            response.extend([self.pick(STRAY_LINES), end].concat());
        }
        match self.below(6) {
            0 => [&response, end, &self.bytes(300, |_| true)].concat(),
            1 => [
                &response[..],
                b"Content-Length: 2",
                end,
                b"Content-Length: 2",
                end,
                end,
                b"okay",
            ]
            .concat(),
            _ => [response, self.framed_body(end)].concat(),
        }
    }
}
