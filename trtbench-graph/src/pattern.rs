//! Matches names against the patterns that users write.

/// Whether `name` matches a pattern in which `*` stands for any text.
pub fn matches_name(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(after_prefix) = name.strip_prefix(prefix) else { return false };
    let Some(mut remaining) = after_prefix.strip_suffix(suffix) else { return false };
    for part in middle.split('*') {
        let Some((_, after_part)) = remaining.split_once(part) else { return false };
        remaining = after_part;
    }
    true
}
