//! Takes what is secret, or private to one machine, out of text that goes into results and comments.

/// A variable whose name has one of these words holds a secret.
const SECRET_WORDS: [&str; 8] = ["KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "DSN", "SIGNATURE"];
/// So does a variable whose name has a word that ends in one of these, such as `PGPASSWORD`.
const SECRET_ENDINGS: [&str; 11] = [
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "APIKEY",
    "AUTHORIZATION",
    "COOKIE",
];
/// A run of so many letters and digits is taken for a key.
const KEY_LENGTH: usize = 20;
const HIDDEN: &str = "(hidden)";
/// The characters that stand between the parts of a value, and are taken to be in no path.
const SEPARATORS: [char; 6] = [',', '=', ':', ';', '\'', '"'];

/// `NAME=VALUE` as it may be shown.
pub fn variable(name: &str, value: &str) -> String {
    format!("{name}={}", if is_secret(name) { HIDDEN.to_owned() } else { setting(value) })
}

fn is_secret(name: &str) -> bool {
    name.to_uppercase().split(|c: char| !c.is_alphanumeric()).any(|word| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    })
}

/// A variable's value or a compiler's flag as it may be shown. An absolute path keeps its last name,
/// a URL keeps its scheme, and what looks like a key or is named as a secret is hidden.
pub fn setting(text: &str) -> String {
    shorten(text, home_folder().as_deref())
}

/// Writes `~` for the home folder in every path of a text.
pub fn without_home(text: &str) -> String {
    match home_folder() {
        Some(home) => text.replace(&format!("{home}/"), "~/"),
        None => text.to_owned(),
    }
}

fn home_folder() -> Option<String> {
    let home = std::env::home_dir()?.to_str()?.trim_end_matches('/').to_owned();
    (!home.is_empty()).then_some(home)
}

fn shorten(text: &str, home: Option<&str>) -> String {
    let mut shown = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let last_word = shown.rsplit(is_boundary).next().unwrap_or_default();
        let is_short_flag = last_word.len() == 2 && last_word.starts_with('-');
        let key_length = rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len());
        let mut taken = next.len_utf8();
        if rest.starts_with("://") {
            taken = rest.find(char::is_whitespace).unwrap_or(rest.len());
            shown += "://…";
        } else if next == '/' && (last_word.is_empty() || is_short_flag) {
            // A path may hold spaces, so it goes on until the next flag.
            let end = rest.find(SEPARATORS).unwrap_or(rest.len());
            taken = rest[..end].find(" -").unwrap_or(end);
            let path = rest[..taken].trim_end_matches('/');
            let name = path.rsplit('/').next().unwrap_or_default();
            shown += &if Some(path) == home { "~".to_owned() } else { format!("…/{name}") };
        } else if next == '=' && is_secret(last_word) {
            taken = rest.find(char::is_whitespace).unwrap_or(rest.len());
            shown += &format!("={HIDDEN}");
        } else if key_length >= KEY_LENGTH {
            taken = key_length;
            shown += HIDDEN;
        } else {
            shown.push(next);
        }
        rest = &rest[taken..];
    }
    shown
}

fn is_boundary(c: char) -> bool {
    c.is_whitespace() || c == '@' || SEPARATORS.contains(&c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_urls_and_keys_are_cut_down_and_all_else_stays() {
        for (typed, shown) in [
            ("/home/ann/my libs/libonnxruntime.so.1.23.2", "…/libonnxruntime.so.1.23.2"),
            ("/opt/a/lib/:/home/ann", "…/lib:~"),
            ("-L/home/ann/x -Clink-arg=-Wl,-rpath,/srv/y", "-L…/x -Clink-arg=-Wl,-rpath,…/y"),
            ("postgres://ann:pw@db.internal/x?token=1 b", "postgres://… b"),
            ("hf_aB3dE5fG7hI9jK1lM3nO5pQ7", "hf_(hidden)"),
            ("host=db password=pw port=1", "host=db password=(hidden) port=1"),
            ("-C target-cpu=native models/é.onnx", "-C target-cpu=native models/é.onnx"),
        ] {
            assert_eq!(shorten(typed, Some("/home/ann")), shown);
        }
    }

    #[test]
    fn a_variable_is_secret_by_the_words_of_its_name() {
        for name in ["HF_TOKEN", "api_key", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY"] {
            assert_eq!(variable(name, "1"), format!("{name}=(hidden)"));
        }
        for name in ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "ORT_DYLIB_PATH"] {
            assert_eq!(variable(name, "1"), format!("{name}=1"));
        }
    }
}
