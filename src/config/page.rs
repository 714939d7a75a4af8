//! The `[page]` table: whose pages a waiting person sees, and in which words.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::file::Value;
use super::source::Section;
use super::values;
use super::words::Words;

/// Every page has the whole logo in it.
const LARGEST_LOGO: u64 = 256 << 10;
const IMAGE_TYPES: [(&str, &str); 6] = [
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("webp", "image/webp"),
    ("gif", "image/gif"),
];

#[derive(Debug)]
pub struct Page {
    pub title: Option<String>,
    pub logo: Option<Logo>,
    pub support_url: Option<String>,
    pub language: String,
    pub words: Words,
    pub words_file: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Logo {
    pub file: PathBuf,
    pub data_url: String,
}

impl Page {
    pub(super) fn read(top: &Section) -> Page {
        let section = top.table("page");
        let language = section.get("language", language).unwrap_or("en".into());
        let path =
            |value: &Value| (value.text("the name of a file")).map(|it| section.resolve(value, it));
        let replaced = section.get("words", |value| {
            let file = path(value)?;
            let read = Words::read(&file).map_err(|cause| format!("cannot be used: {cause}"))?;
            Ok((file, read))
        });
        let (words_file, replaced) = replaced.unzip();
        let (words, missing) = replaced.unwrap_or_default();
        let is_english =
            (language.split('-').next()).is_some_and(|it| it.eq_ignore_ascii_case("en"));
        if !is_english && !section.has("words") {
            let cause = "the pages' words are in English; translate what `longhold words` prints, \
                         and name that file as `words`";
            section.warn("language", cause);
        } else if !is_english && !missing.is_empty() {
            let cause = format!(
                "`words` lacks these, which stay in English: {}",
                missing.join(", ")
            );
            section.warn("words", cause);
        }
        let page = Page {
            title: section.get("title", values::name),
            logo: section.get("logo", |value| {
                let file = path(value)?;
                let data_url = data_url(&file)
                    .map_err(|cause| format!("cannot use {}: {cause}", file.display()))?;
                Ok(Logo { file, data_url })
            }),
            support_url: section.get("support_url", support_url),
            language,
            words,
            words_file,
        };
        section.reject_unknown_keys();
        page
    }
}

fn language(value: &Value) -> Result<String, String> {
    value.parsed(r#"a language tag such as "de" or "pt-BR""#, |text| {
        // A locale such as pt_BR means the same.
        let tag = text.replace('_', "-");
        let is_subtag = |it: &str| {
            (1..=8).contains(&it.len()) && it.bytes().all(|it| it.is_ascii_alphanumeric())
        };
        let primary = tag.split('-').next()?;
        let has_primary =
            (2..=3).contains(&primary.len()) && primary.bytes().all(|it| it.is_ascii_alphabetic());
        (has_primary && tag.split('-').all(is_subtag)).then_some(tag)
    })
}

fn support_url(value: &Value) -> Result<String, String> {
    let wanted =
        r#"a URL that begins with https:, http:, mailto: or tel:, or a path such as "/help""#;
    value.parsed(wanted, |text| match Url::parse(text) {
        Ok(url) => ["https", "http", "mailto", "tel"]
            .contains(&url.scheme())
            .then(|| url.into()),
        Err(_) => text.starts_with('/').then(|| text.into()),
    })
}

fn data_url(file: &Path) -> Result<String, String> {
    if file.to_string_lossy().contains("://") {
        return Err("it must be a file, since the pages load nothing from elsewhere".into());
    }
    let extension = file.extension().unwrap_or_default();
    let known = IMAGE_TYPES
        .iter()
        .find(|it| extension.eq_ignore_ascii_case(it.0));
    let (_, kind) = known.ok_or("its name must end in .svg, .png, .jpg, .webp or .gif")?;
    let mut image = Vec::new();
    std::fs::File::open(file)
        .and_then(|it| it.take(LARGEST_LOGO + 1).read_to_end(&mut image))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    match image.len() as u64 {
        0 => Err("it is empty".into()),
        1..=LARGEST_LOGO => Ok(format!(
            "data:{kind};base64,{}",
            BASE64_STANDARD.encode(image)
        )),
        _ => Err("a logo may be at most 256 KiB".into()),
    }
}
