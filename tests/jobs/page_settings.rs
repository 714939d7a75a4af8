//! The `[page]` table: a site's own name, logo, link and words.

use std::fs;

use crate::checking::{assert_fails, assert_passes, config};
use crate::rig::assert_mentions;
use crate::support::{Exit, Launch, Upstream, get};

const GERMAN: &str = "[page]\nlanguage = 'de_CH'\nwords = 'de.toml'";

fn check(page: &str, files: &[(&str, &[u8])]) -> Exit {
    let launch = Launch::new(&["check", "--offline", "--config", "site/mine.toml"]);
    let with_file = |launch: Launch, (name, content): &(&str, &[u8])| {
        launch.file(&format!("site/{name}"), content)
    };
    files
        .iter()
        .fold(launch, with_file)
        .file("site/mine.toml", config(page))
        .run()
}

#[test]
fn every_page_has_the_sites_settings_as_text_and_a_reload_changes_them() {
    let upstream = Upstream::start();
    let settings = format!(
        "mode = 'async'\n{GERMAN}\ntitle = 'A <b> & Co'\nlogo = 'Logo.PNG'\nsupport_url = '/help?a=\"1\"'"
    );
    let words =
        "\u{feff}Running_Title = 'Läuft <i>'\r\nsupport = 'Hilfe'\r\ncome_back = '{link} <u>'\r\n";
    let launch = Launch::serve(&upstream.url(), &settings);
    let proxy = launch
        .file("de.toml", words)
        .file("Logo.PNG", b"\x89PNG")
        .start();
    let open = |target| proxy.fetch(get(target).navigating()).text();

    let progress = open("/report");
    for page in [
        &progress,
        &open("/pending/lh_0/view"),
        &open("/pending/lh_0/view."),
    ] {
        let parts = [
            r#"<html lang="de-CH">"#,
            " · A &lt;b&gt; &amp; Co</title>",
            r#"src="data:image/png;base64,iVBORw==""#,
            r#"href="/help?a=&quot;1&quot;">Hilfe<"#,
        ];
        assert_mentions(page, &parts);
    }
    assert_mentions(&progress, &["Läuft &lt;i&gt;", "this link</a> &lt;u&gt;"]);

    fs::write(proxy.directory().join("de.toml"), "support = 'Kontakt'").unwrap();
    proxy.reload("& Co", "& Sohn");
    assert_mentions(&open("/pending/lh_0/view"), &["Sohn", "Kontakt"]);
}

#[test]
fn the_words_that_longhold_prints_are_a_whole_file() {
    let words = Launch::new(&["words"]).run().stdout;
    let exit = check(GERMAN, &[("de.toml", words.as_bytes())]);
    assert_passes(
        &exit,
        &["Pages have words from site/de.toml, the language de-CH."],
    );
    assert_eq!(exit.stderr, "");
}

#[test]
fn a_language_whose_words_are_still_english_gets_a_warning() {
    let without_words = check("[page]\nlanguage = 'fr'", &[]);
    assert_mentions(&without_words.stderr, &["mine.toml:4", "longhold words"]);
    let with_some = check(GERMAN, &[("de.toml", b"cancel = 'Abbrechen'")]);
    assert_passes(&with_some, &[]);
    assert_mentions(&with_some.stderr, &["stay in English", "try_again"]);
}

#[test]
fn a_fault_in_the_words_is_named_with_its_line() {
    for (line, cause) in [
        ("cancle = 'a'", "the nearest is `cancel`"),
        ("cancel = 7", "must be text"),
        ("cancel = ' '", "from 1 to 2000 bytes"),
        ("cancel = '{count}'", "takes no name in braces"),
        ("many_ahead = 'Noch {anzahl}'", "must have {count} once"),
        (
            "done_of_total = '{count}'",
            "must have {count} and {total} once",
        ),
        ("Support = 'b'", "is set twice"),
        ("cancel = “a”", "not valid TOML"),
    ] {
        let words = format!("support = 'a'\n{line}");
        assert_fails(
            &check(GERMAN, &[("de.toml", words.as_bytes())]),
            &["de.toml:2: ", cause],
        );
    }
}

#[test]
fn a_faulty_setting_is_refused_with_its_cause() {
    let files: [(&str, &[u8]); 2] = [("empty.png", b""), ("large.png", &[0; (256 << 10) + 1])];
    for (line, cause) in [
        ("logo = 'https://cdn.test/logo.png'", "must be a file"),
        ("logo = 'logo.pdf'", "must end in .svg"),
        ("logo = 'absent.png'", "cannot be read"),
        ("logo = 'empty.png'", "is empty"),
        ("logo = 'large.png'", "at most 256 KiB"),
        ("support_url = 'javascript:alert(1)'", "begins with https:"),
        ("support_url = 'help@example.com'", "mailto:"),
        ("language = 'German'", "a language tag"),
        ("words = 'absent.toml'", "cannot be read"),
        ("titel = 'a'", "the nearest is `title`"),
    ] {
        assert_fails(
            &check(&format!("[page]\n{line}"), &files),
            &["mine.toml:4", cause],
        );
    }
}
