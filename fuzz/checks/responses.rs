//! An upstream's response. The input's first byte is the size of the pieces in which the rest arrives.

use super::requests::{dechunk, decode};
use crate::message::{Fields, headers};
use crate::upstream::{Framing, Options, Parsed, Scanner};

pub fn responses(data: &[u8]) {
    let Some((&size, sent)) = data.split_first() else {
        return;
    };
    let (whole, in_pieces) = (read(sent, sent.len()), read(sent, size.into()));
    let summary = |(len, it): &(usize, Parsed)| {
        (
            *len,
            it.head.status,
            it.head.fields.to_lines(),
            it.irregularity,
        )
    };
    assert_eq!(whole.as_ref().map(summary), in_pieces.as_ref().map(summary));
    let Some((len, parsed)) = whole else {
        return;
    };
    can_be_passed_on(&parsed.head.fields);
    agrees_with_a_strict_reader(&sent[..len], &parsed);
    match parsed.framing {
        Framing::Chunked(_) => {
            assert_eq!(parsed.head.fields.get("content-length"), None);
            let (mut body, mut other) = (Vec::new(), Vec::new());
            if let Some(end) = decode(&sent[len..], size.into(), &mut body) {
                assert_eq!(
                    (dechunk(&sent[len..], &mut other), other),
                    (Some(end), body)
                );
            }
        }
        Framing::Length(len @ 1..) => {
            let declared = parsed
                .head
                .fields
                .all("content-length")
                .map(headers::number);
            assert_eq!(Vec::from_iter(declared), [Some(len)]);
        }
        Framing::Length(0) => {}
        Framing::UntilClose => assert!(!parsed.keeps_alive),
    }
}

fn read(sent: &[u8], size: usize) -> Option<(usize, Parsed)> {
    let (mut scanner, mut received) = (Scanner::default(), 0);
    for piece in sent.chunks(size.max(1)) {
        received += piece.len();
        if let Some(len) = scanner.scan(&sent[..received]).ok()? {
            return Some((len, scanner.parse(&sent[..len], Options::default()).ok()?));
        }
    }
    None
}

/// No header can split the head that a client gets, and none is lost in a store or in a `HeaderMap`.
fn can_be_passed_on(fields: &Fields) {
    for (name, value) in fields.iter() {
        assert!(
            !name.is_empty()
                && name
                    .iter()
                    .all(|it| headers::is_token(*it) && !it.is_ascii_uppercase())
        );
        assert!(name == b"upgrade" || !headers::is_hop_by_hop(name));
        assert!(!value.iter().any(|it| b"\0\r\n".contains(it)));
    }
    assert!(
        Fields::from_lines(&fields.to_lines())
            .iter()
            .eq(fields.iter())
    );
    let repacked = Fields::pack(&fields.unpack());
    let [mut before, mut after] = [fields, &repacked].map(|it| Vec::from_iter(it.iter()));
    before.sort();
    after.sort();
    assert_eq!(before, after);
}

fn agrees_with_a_strict_reader(head: &[u8], parsed: &Parsed) {
    let mut headers = [httparse::EMPTY_HEADER; 512];
    let mut strict = httparse::Response::new(&mut headers);
    if strict.parse(head) != Ok(httparse::Status::Complete(head.len())) {
        // Only control bytes in a value may offend it and leave the connection in use.
        let is_odd = |it: &u8| it.is_ascii_control() && !b"\r\n\t".contains(it);
        return assert!(parsed.irregularity.is_some() || head.iter().any(is_odd));
    }
    assert_eq!(strict.code, Some(parsed.head.status.as_u16()));
    for (name, value) in parsed
        .head
        .fields
        .iter()
        .filter(|it| it.0 != b"content-length")
    {
        let is_same = |it: &httparse::Header| {
            it.name.as_bytes().eq_ignore_ascii_case(name) && it.value == value
        };
        assert!(strict.headers.iter().any(is_same));
    }
}
