//! A body as text, in the charset that it declares. Labels mean what the Encoding Standard says.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use quick_xml::Reader;
use quick_xml::encoding::{DetectedEncoding, detect_encoding};
use quick_xml::events::Event;

use super::headers;

const LONGEST_XML_DECLARATION: usize = 256;

pub struct Text<'a> {
    /// Without a byte-order mark, and with U+FFFD for each malformed sequence.
    pub text: Cow<'a, str>,
    /// No sequence was malformed, and the charset is not an unknown one with NULs, such as UTF-32.
    pub is_exact: bool,
    bytes: &'a [u8],
    encoding: &'static Encoding,
    mark_len: usize,
}

impl<'a> Text<'a> {
    /// A body that declares no charset, or an unknown one, is read as UTF-8.
    pub fn of(content_type: &[u8], bytes: &'a [u8]) -> Text<'a> {
        let (encoding, mark_len) = match Encoding::for_bom(bytes) {
            Some((encoding, len)) => (Some(encoding), len),
            None => (declared(content_type, bytes), 0),
        };
        let mut text = Text::decode(bytes, encoding.unwrap_or(UTF_8), mark_len);
        text.is_exact &= encoding.is_some() || !bytes.contains(&0);
        text
    }

    /// Like [`Text::of`], for a caller that reads only ASCII and must know where each character is.
    /// Malformed text has one character for each byte.
    pub fn for_editing(content_type: &[u8], bytes: &'a [u8]) -> Text<'a> {
        match Text::of(content_type, bytes) {
            text if text.is_exact || !text.encoding.is_ascii_compatible() => text,
            text => Text::decode(bytes, WINDOWS_1252, text.mark_len),
        }
    }

    fn decode(bytes: &'a [u8], encoding: &'static Encoding, mark_len: usize) -> Text<'a> {
        let (text, is_malformed) = encoding.decode_without_bom_handling(&bytes[mark_len..]);
        Text {
            text,
            is_exact: !is_malformed,
            bytes,
            encoding,
            mark_len,
        }
    }

    /// The offset in the body of an offset in the text. `None` if the body spells what comes before
    /// that in an unusual way, as a charset with shift sequences allows.
    pub fn offset_in_body(&self, offset: usize) -> Option<usize> {
        let before = &self.text[..offset];
        if self.encoding.is_single_byte() {
            return Some(self.mark_len + before.chars().count());
        }
        let end = self.mark_len + self.encode(before)?.len();
        let found = Text::decode(self.bytes.get(..end)?, self.encoding, self.mark_len);
        (found.text == before).then_some(end)
    }

    /// Other text, in this body's charset.
    pub fn encode<'t>(&self, text: &'t str) -> Option<Cow<'t, [u8]>> {
        encode_in(self.encoding, text)
    }
}

/// `text` as a body of this type. The error says why it cannot be one.
pub fn encode(content_type: &[u8], mut text: String) -> Result<Vec<u8>, &'static str> {
    let label = headers::parameter(content_type, "charset").unwrap_or(b"utf-8".into());
    let encoding = Encoding::for_label_no_replacement(&label).ok_or("its charset is unknown")?;
    if encoding == UTF_8 {
        return Ok(text.into());
    }
    // This label names no byte order, so the body must.
    if label.eq_ignore_ascii_case(b"utf-16") && !text.starts_with('\u{feff}') {
        text.insert(0, '\u{feff}');
    }
    let bytes = encode_in(encoding, &text).ok_or("it has a character that its charset lacks")?;
    Ok(bytes.into_owned())
}

/// The declared charset, or UTF-8 in place of one such as Shift_JIS, whose characters can swallow a byte of
/// ASCII and so move the end of a string or a tag.
pub fn keeping_markup(content_type: &[u8]) -> &'static str {
    let declared =
        headers::parameter(content_type, "charset").and_then(|it| Encoding::for_label(&it));
    let is_safe = |it: &&'static Encoding| it.is_single_byte() || [UTF_16LE, UTF_16BE].contains(it);
    declared.filter(is_safe).unwrap_or(UTF_8).name()
}

/// `encoding_rs` reads UTF-16, but does not write it.
fn encode_in<'t>(encoding: &'static Encoding, text: &'t str) -> Option<Cow<'t, [u8]>> {
    let utf_16 = |order: fn(u16) -> [u8; 2]| Some(text.encode_utf16().flat_map(order).collect());
    match encoding {
        _ if encoding == UTF_16LE => utf_16(u16::to_le_bytes),
        _ if encoding == UTF_16BE => utf_16(u16::to_be_bytes),
        _ => match encoding.encode(text) {
            (bytes, _, false) => Some(bytes),
            _ => None,
        },
    }
}

/// `None` for an unknown label. The header comes before an XML declaration, as in RFC 7303.
fn declared(content_type: &[u8], bytes: &[u8]) -> Option<&'static Encoding> {
    let in_header = headers::parameter(content_type, "charset");
    let named = |label: Option<Vec<u8>>| {
        label.map_or(Some(UTF_8), |it| Encoding::for_label_no_replacement(&it))
    };
    match detect_encoding(bytes) {
        Some(DetectedEncoding::Utf16LeLike) => Some(UTF_16LE),
        Some(DetectedEncoding::Utf16BeLike) => Some(UTF_16BE),
        // .NET writes `encoding="utf-16"` into a string, which is then sent as UTF-8.
        Some(DetectedEncoding::AsciiCompatible) => {
            named(in_header.or_else(|| in_xml_declaration(bytes))).map(Encoding::output_encoding)
        }
        _ => named(in_header),
    }
}

fn in_xml_declaration(bytes: &[u8]) -> Option<Vec<u8>> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_XML_DECLARATION)]);
    match Reader::from_str(&start).read_event().ok()? {
        Event::Decl(declaration) => Some(declaration.encoding()?.ok()?.as_bytes().into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_comes_before_the_header_and_the_header_before_an_xml_declaration() {
        let latin_1 = b"<?xml version='1.0' encoding='ISO-8859-1'?>\xe9";
        for (content_type, bytes, last) in [
            ("text/plain", "é".as_bytes(), 'é'),
            ("text/plain; Charset=\"koi8-r\"", b"\xe9", 'И'),
            ("text/plain; x=\"; charset=koi8-r\"", "é".as_bytes(), 'é'),
            ("text/plain; charset=koi8-r", b"\xfe\xff\x00\xe9", 'é'),
            ("text/xml", latin_1, 'é'),
            ("text/xml; charset=koi8-r", latin_1, 'И'),
            ("text/xml; charset=utf-16", b"\0<\0?\0\xe9", 'é'),
            (
                "",
                "<?xml version='1.0' encoding='utf-16'?>é".as_bytes(),
                'é',
            ),
        ] {
            let text = Text::of(content_type.as_bytes(), bytes);
            assert!(text.is_exact && text.text.ends_with(last), "{content_type}");
        }
    }

    #[test]
    fn text_in_an_unknown_charset_is_exact_only_if_it_can_be_utf_8() {
        assert!(Text::of(b"text/plain; charset=utf8mb4", "é".as_bytes()).is_exact);
        assert!(!Text::of(b"text/plain; charset=cp850", b"\x82").is_exact);
        assert!(!Text::of(b"text/plain", b"\xe9").is_exact);
        assert!(!Text::of(b"text/plain; charset=utf-32", b"a\0\0\0").is_exact);
    }
}
