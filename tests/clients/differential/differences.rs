//! Where longhold does otherwise than nginx 1.22 on purpose, and why.

use super::generate::Case;

pub struct Difference {
    pub reason: &'static str,
    /// Whether longhold gets the request to the upstream, and its response to the client.
    pub is_carried: bool,
    samples: &'static [Sample],
}

/// The one part that is odd in an otherwise plain exchange.
enum Sample {
    RequestLine(&'static str),
    Host(&'static str),
    /// What follows the `Host` of a POST.
    Request(&'static str),
    /// What follows the status line.
    Response(&'static str),
    WholeResponse(&'static str),
}

use Sample::*;

pub const ALL: &[Difference] = &[
    Difference {
        reason: "What a path means is for the upstream to say, and so are the methods that it takes.",
        is_carried: true,
        samples: &[
            RequestLine("GET /%zz HTTP/1.1"),
            RequestLine("GET /%00 HTTP/1.1"),
            RequestLine("GET /../a HTTP/1.1"),
            RequestLine("GET /\x7f HTTP/1.1"),
            RequestLine("get / HTTP/1.1"),
            RequestLine("TRACE / HTTP/1.1"),
        ],
    },
    Difference {
        reason: "A fragment is dropped, or a route and its upstream could each see another path.",
        is_carried: true,
        samples: &[RequestLine("GET /public#/../admin HTTP/1.1")],
    },
    Difference {
        reason: "An empty Host is valid, and a length that is given twice alike is certain.",
        is_carried: true,
        samples: &[
            Host(""),
            Request("Content-Length: 2\r\nContent-Length: 2\r\n\r\nok"),
        ],
    },
    Difference {
        reason: "In a URL these end a host's name, so the upstream could read another host than the route did.",
        is_carried: false,
        samples: &[Host("a@b"), Host("a\\b"), Host("a?b"), Host("a#b")],
    },
    Difference {
        reason: "HTTP has no such version. HAProxy refuses it too.",
        is_carried: false,
        samples: &[RequestLine("GET / HTTP/1.10")],
    },
    Difference {
        reason: "A gateway may have read a line that is no header in another way. HAProxy refuses these too.",
        is_carried: false,
        samples: &[
            Request("X(a): 1\r\n\r\n"),
            Request("no-colon\r\n\r\n"),
            Request("X-A: 1\r\r\n\r\n"),
            Request("Transfer-Encoding: chunked\r\n\r\n0\r\nno header\r\n\r\n"),
        ],
    },
    Difference {
        reason: "The size of this chunk is not certain. HAProxy refuses it too.",
        is_carried: false,
        samples: &[
            Request("Transfer-Encoding: chunked\r\n\r\n2 0\r\nok\r\n0\r\n\r\n"),
            Response("Transfer-Encoding: chunked\r\n\r\n2 0\r\nok\r\n0\r\n\r\n"),
        ],
    },
    Difference {
        reason: "The body's end is certain, so a result is not thrown away for a fault in its head.",
        is_carried: true,
        samples: &[
            Response("X A: 1\r\n\r\nok"),
            Response("X-A : 1\r\n\r\nok"),
            Response("X-A: a\r\n b\r\n\r\nok"),
            Response("X-A: a\0b\r\n\r\nok"),
            Response("X-A: a\rb\r\n\r\nok"),
            WholeResponse("\r\nHTTP/1.1 200 OK\r\n\r\nok"),
        ],
    },
    Difference {
        reason: "An interim response is skipped, since many clients would take it for the answer.",
        is_carried: true,
        samples: &[WholeResponse(
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\nok",
        )],
    },
    Difference {
        reason: "The body's end is not certain, and a cut result must not pass for whole.",
        is_carried: false,
        samples: &[
            Response("Content-Length: 2\r\nContent-Length: 1\r\n\r\nok"),
            Response("Content-Length: -1\r\n\r\nok"),
        ],
    },
    Difference {
        reason: "The coding would be lost with its header, and the client would get other bytes.",
        is_carried: false,
        samples: &[Response("Transfer-Encoding: gzip\r\n\r\nok")],
    },
    Difference {
        reason: "HTTP has no such status, so no client could be given it.",
        is_carried: false,
        samples: &[WholeResponse("HTTP/1.1 2000 OK\r\n\r\nok")],
    },
];

impl Difference {
    pub fn cases(&self) -> impl Iterator<Item = Case> {
        self.samples.iter().map(|sample| {
            let (mut line, mut host, mut rest) = ("POST / HTTP/1.1", "api.test", "\r\n");
            let mut response = String::from("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok");
            match *sample {
                RequestLine(odd) => line = odd,
                Host(odd) => host = odd,
                Request(odd) => rest = odd,
                Response(odd) => {
                    response = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n{odd}");
                }
                WholeResponse(odd) => response = odd.into(),
            }
            Case {
                request: format!("{line}\r\nConnection: close\r\nHost: {host}\r\n{rest}").into(),
                response: response.into(),
            }
        })
    }
}
