//! Escapes the user's text, so that it stays text in Markdown.

use crate::report::console;
use crate::store::redact;

/// The first `length` bytes of a text, with an ellipsis if there are more.
pub fn shortened(text: &str, length: usize) -> String {
    let end = text.floor_char_boundary(length);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

/// Escapes a sentence that starts a line, where a dash or a number would start a list.
pub fn line_start(text: &str) -> String {
    let mut text = sentence(text.trim_start());
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let markers: &[char] = if digits == 0 { &['-', '+'] } else { &['.', ')'] };
    if text[digits..].starts_with(markers) {
        text.insert(digits, '\\');
    }
    text
}

/// Escapes a line for a `<pre>` block, in which only HTML has a meaning.
pub fn preformatted(line: &str) -> String {
    let line = console::plain(redact::without_home(line).replace('\t', "    "));
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('@', "@\u{200b}")
}

/// Escapes a sentence but keeps its code spans, which may hold any text from the user.
pub fn sentence(text: &str) -> String {
    let parts: Vec<&str> = text.split('`').collect();
    let has_unmatched_backtick = parts.len().is_multiple_of(2);
    // Markdown would read two adjacent code spans as one span with longer delimiters.
    if has_unmatched_backtick || text.contains("``") {
        return escaped(text);
    }
    let mut rendered = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        let is_code = index % 2 == 1;
        rendered += &if is_code { code_span(part) } else { escaped(part) };
    }
    rendered
}

fn code_span(code: &str) -> String {
    if code.contains(['<', '>', '&', '@', '[', '|']) {
        format!("<code>{}</code>", escaped(code))
    } else {
        format!("`{}`", console::plain(redact::without_home(code)))
    }
}

/// Escapes text so that no renderer takes it for markup, a link or a mention.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '@' => "@\u{200b}".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => format!("\\{c}"),
        _ => c.to_string(),
    };
    let text: String = console::plain(redact::without_home(text)).chars().map(escape).collect();
    text.replace("://", "\\://").replace("www.", "www\\.")
}
