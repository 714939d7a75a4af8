use super::*;

const FORM_DATA: &str = "multipart/form-data; boundary=B";

fn json(pointer: &str) -> Place {
    Place::Json(pointer.split('/').skip(1).map(Into::into).collect())
}

fn xml() -> Place {
    Place::Xml("Ref".into())
}

fn form() -> Place {
    Place::Form("ref".into())
}

fn utf_16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[track_caller]
fn assert_becomes(
    place: &Place,
    content_type: &str,
    before: impl AsRef<[u8]>,
    after: impl AsRef<[u8]>,
) {
    let written = write_body(place, content_type.as_bytes(), before.as_ref(), "ID").unwrap();
    assert_eq!(
        written.escape_ascii().to_string(),
        after.as_ref().escape_ascii().to_string()
    );
    assert_has(place, content_type, written, "ID");
}

#[track_caller]
fn assert_has(place: &Place, content_type: &str, body: impl AsRef<[u8]>, value: &str) {
    let found = read_body(place, content_type.as_bytes(), body.as_ref());
    assert_eq!(found, Ok(Some(value.into())));
}

#[test]
fn writing_to_json_changes_no_other_byte() {
    for (pointer, before, after) in [
        (
            "/ref",
            r#"{"sum": 1.10, "ref": null }"#,
            r#"{"sum": 1.10, "ref": "ID" }"#,
        ),
        ("/ref", r#" {"sum":1e2}"#, r#" {"sum":1e2,"ref":"ID"}"#),
        ("/a/b", "{ }", r#"{ "a":{"b":"ID"}}"#),
        ("/a/1/b", r#"{"a":[0,{"b":7}]}"#, r#"{"a":[0,{"b":"ID"}]}"#),
        (
            "/a/b",
            "\u{feff}{\"a\":null}",
            "\u{feff}{\"a\":{\"b\":\"ID\"}}",
        ),
        // Half a surrogate pair, as a key.
        (
            "/ref",
            r#"{"\ud800":0,"ref":"old"}"#,
            r#"{"\ud800":0,"ref":"ID"}"#,
        ),
    ] {
        assert_becomes(&json(pointer), "", before, after);
    }
}

#[test]
fn writing_to_xml_changes_no_other_byte() {
    for (before, after) in [
        (
            &b"<a><v:Ref x='1'>old</v:Ref>\xe9</a>"[..],
            &b"<a><v:Ref x='1'>ID</v:Ref>\xe9</a>"[..],
        ),
        (
            b"\xef\xbb\xbf<a><v:Ref x='1' /></a>",
            b"\xef\xbb\xbf<a><v:Ref x='1' >ID</v:Ref></a>",
        ),
        (
            b"<a><!-- <Ref/> --></a>\n",
            b"<a><!-- <Ref/> --><Ref>ID</Ref></a>\n",
        ),
        (b"<a/>", b"<a><Ref>ID</Ref></a>"),
        (b"<caf\xe9/>", b"<caf\xe9><Ref>ID</Ref></caf\xe9>"),
        (
            b"\xef\xbb\xbf<?xml version='1.0'?><a>\xc3\xa9\xe9<Ref>\xff</Ref></a>",
            b"\xef\xbb\xbf<?xml version='1.0'?><a>\xc3\xa9\xe9<Ref>ID</Ref></a>",
        ),
    ] {
        assert_becomes(&xml(), "", before, after);
    }
}

#[test]
fn an_id_is_written_in_the_documents_own_charset() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let [before, after] = [
            "\u{feff}<a>é😀<Ref/></a>",
            "\u{feff}<a>é😀<Ref>ID</Ref></a>",
        ];
        assert_becomes(&xml(), "", utf_16(before, order), utf_16(after, order));
    }
    let [before, after] = ["{}", r#"{"ref":"ID"}"#].map(|it| utf_16(it, u16::to_be_bytes));
    assert_becomes(&json("/ref"), "text/json; charset=UTF-16BE", before, after);
    // The second byte of this character is a backslash in ASCII.
    assert_becomes(
        &json("/ref"),
        "application/json; charset=Shift_JIS",
        b"{\"a\":\"\x95\x5c\"}",
        b"{\"a\":\"\x95\x5c\",\"ref\":\"ID\"}",
    );
    // Here the bytes of a character are `<` and `B` in ASCII.
    assert_becomes(
        &xml(),
        "text/xml; charset=iso-2022-jp",
        b"<a>\x1b$B<B\x1b(B<Ref/></a>",
        b"<a>\x1b$B<B\x1b(B<Ref>ID</Ref></a>",
    );
    assert_becomes(
        &xml(),
        "text/xml; charset=cp850",
        b"<a>\x82<Ref/></a>",
        b"<a>\x82<Ref>ID</Ref></a>",
    );
}

#[test]
fn xmls_own_entities_are_resolved_and_no_others() {
    assert_has(&xml(), "", "<Ref>&#x41;&amp;&x;</Ref>", "A&&x;");
}

#[test]
fn a_url_encoded_form_ends_up_with_one_such_field() {
    for (before, after) in [
        ("", "ref=ID"),
        ("a=%e9+b&&pref=1", "a=%e9+b&&pref=1&ref=ID"),
        ("a&r%65f=mine&b=&ref&ref=again", "a&ref=ID&b="),
    ] {
        assert_becomes(&form(), URL_ENCODED, before, after);
    }
    let nested = Place::Form("meta[my ref]".into());
    assert_becomes(
        &nested,
        URL_ENCODED,
        "meta[my+ref]=1",
        "meta%5Bmy+ref%5D=ID",
    );
}

#[test]
fn a_forms_value_is_read_in_its_charset() {
    let latin_1 = format!("{URL_ENCODED}; charset=windows-1252");
    assert_has(&form(), &latin_1, "ref=old&ref=pay%E9+x\r\n", "payé x");
    assert_has(&form(), "", "ref=pay%C3%A9", "payé");
    assert_becomes(&Place::Form("réf".into()), &latin_1, "r%e9f=1", "r%E9f=ID");
}

#[test]
fn a_multipart_form_ends_up_with_one_such_field() {
    let field = |name: &str, value: &str| {
        let length = value.len();
        format!(
            "--B\r\ncontent-disposition: form-data; {name}\r\nContent-Length: {length}\r\n\r\n{value}\r\n"
        )
    };
    let file = field(r#"filename="; name=ref"; name="file""#, "--Bx\r\n --B\r\n");
    let (mine, ours) = (field("name=ref", "the client's"), field("name=ref", "ID"));
    assert_becomes(
        &form(),
        FORM_DATA,
        format!("before\r\n{file}{mine}{file}{mine}--B--\r\nafter"),
        format!("before\r\n{file}{ours}{file}--B--\r\nafter"),
    );
    let added = "--B\r\nContent-Disposition: form-data; name=\"ref\"\r\n\r\nID\r\n";
    for before in [format!("{file}--B--"), "--B--".into()] {
        assert_becomes(&form(), FORM_DATA, &before, format!("{added}{before}"));
    }
}

#[test]
fn the_root_part_is_the_one_that_start_names_or_else_the_first() {
    let body = |first: &str, second: &str| {
        format!(
            "--a=b:c\nContent-ID: <one>\n\n<Ref>{first}</Ref>\n--a=b:c \nContent-Type: text/xml;\n\
             \tcharset=utf-8\ncontent-id:\n <two>\n\n<Ref>{second}</Ref>\n--a=b:c--"
        )
    };
    let related = r#"Multipart/Related; start-info="a; boundary=x"; boundary=a=b:c"#;
    assert_becomes(&xml(), related, body("", ""), body("ID", ""));
    for start in [r#""<two>""#, "two"] {
        let named = format!("{related}; start={start}");
        assert_becomes(&xml(), &named, body("", ""), body("", "ID"));
    }
}

#[test]
fn a_root_part_keeps_its_transfer_encoding() {
    for (encoding, before, after) in [
        ("BASE64", "PFJl\r\nZi8+", "PFJlZj5JRDwvUmVmPg=="),
        (
            "quoted-printable",
            "<Ref a=3D''=\r\n/>",
            "<Ref a=3D''>ID</Ref>",
        ),
    ] {
        let body = |content| {
            format!("--B\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n{content}\r\n--B--")
        };
        let related = "multipart/related; boundary=B";
        assert_becomes(&xml(), related, body(before), body(after));
    }
}

#[test]
fn an_empty_element_that_cannot_be_opened_is_refused() {
    for text in ["<a//>", "<a b//>", "<a'b c'/>"] {
        assert!(xml::write(text, "Ref", "ID").is_err(), "{text}");
    }
}

#[test]
fn malformed_and_deep_documents_are_refused() {
    let deep = |open: &str, close: &str| open.repeat(129) + &close.repeat(129);
    let named_root = "multipart/related; boundary=B; start=x";
    for (place, content_type, bodies) in [
        (
            json("/ref"),
            "",
            &["", "{", r#"{"ref":1} x"#, &deep("[", "]")][..],
        ),
        (
            xml(),
            "",
            &[
                "",
                "text",
                "<a>",
                "<a></b>",
                "<a/><a/>",
                &deep("<a>", "</a>"),
            ],
        ),
        (xml(), "", &["\u{feff}\u{feff}<a/>"]),
        (xml(), named_root, &["--B--", "--B\r\n\r\n<a/>\r\n--B--"]),
        (form(), "application/json", &[r#"{"a": "&ref=1"}"#]),
        (form(), "multipart/form-data", &["--\r\n\r\n\r\n----"]),
        (
            form(),
            FORM_DATA,
            &["", "--B\r\n\r\ncut", "--B\r\nno end\r\n--B--"],
        ),
    ] {
        for body in bodies {
            let (content_type, bytes) = (content_type.as_bytes(), body.as_bytes());
            assert!(read_body(&place, content_type, bytes).is_err(), "{body}");
            assert!(
                write_body(&place, content_type, bytes, "ID").is_err(),
                "{body}"
            );
        }
    }
}
