//! Characters that come with text pasted from a web page or a word processor, and look like others.

/// What is wrong with the first such character in `text`, and what to type instead.
pub fn describe_first(text: &str) -> Option<String> {
    text.chars().find_map(|it| {
        let (name, advice) = match it {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => {
                ("a no-break space", "type a plain space in its place")
            }
            _ if it.is_whitespace() && !it.is_ascii() => {
                ("an unusual space", "type a plain space in its place")
            }
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            '‘' | '’' | '“' | '”' | '„' => {
                ("a curly quote", "type a straight one in its place")
            }
            '\u{2010}'..='\u{2014}' | '\u{2212}' => ("a dash", "type a plain hyphen in its place"),
            _ => return None,
        };
        Some(format!("{name} (U+{:04X}); {advice}", u32::from(it)))
    })
}
