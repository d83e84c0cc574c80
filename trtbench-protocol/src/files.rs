//! Reads, writes, lists and names files. Every write is atomic: a crash leaves the old file or the
//! new one, never a part.

use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use crate::error::{Context, Result, bail};
use crate::system;

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Replaces `path` with what `fill` writes, and creates its folder if necessary.
pub fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&mut std::fs::File>) -> Result<()>,
) -> Result<()> {
    write_and_rename(path, fill).context(format_args!("cannot write `{}`", path.display()))
}

/// Writes a temporary file in the folder of `path`, and then renames it to `path`.
fn write_and_rename(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&mut std::fs::File>) -> Result<()>,
) -> Result<()> {
    // A rename would replace a device or a link instead of writing to it. So a device is refused,
    // and a link is followed.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        bail!("the path is not a regular file"; "name a file");
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = folder_of(&path);
    fs_err::create_dir_all(folder)?;

    let default_permissions = system::permissions(0o666)?;
    let permissions = path.metadata().map_or(default_permissions, |old| old.permissions());
    let mut temporary =
        tempfile::Builder::new().prefix(".tmp").permissions(permissions).tempfile_in(folder)?;
    let mut writer = BufWriter::new(temporary.as_file_mut());
    fill(&mut writer)?;
    let file = writer.into_inner().map_err(|error| error.into_error())?;
    file.sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

/// Replaces `path` with `bytes`, and creates its folder if necessary.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// Opens a file that the user named. `what` describes the file in error messages.
///
/// Folders are refused, and so are pipes, on which a read could hang.
pub fn open(path: &Path, what: &str) -> Result<fs_err::File> {
    match path.metadata() {
        Ok(found) if found.is_file() => Ok(fs_err::File::open(path)?),
        Ok(_) => bail!("{what} `{}` is not a regular file", path.display(); "name the file itself"),
        Err(error) => bail!(
            "cannot open {what} `{}`: {error}", path.display();
            "check the path; in a bench file it is relative to the crate's Cargo.toml"
        ),
    }
}

/// Decodes text as editors and shells save it: UTF-8 with or without a byte order mark, or UTF-16
/// with one.
#[cfg(feature = "layers")]
pub fn decode_text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        bail!("the file is not valid {} text", encoding.name(); "save it as UTF-8");
    }
    Ok(text)
}

/// Reads a text file that the user named. `what` describes the file in error messages.
#[cfg(feature = "layers")]
pub fn read_text(path: &Path, what: &str) -> Result<String> {
    use std::io::Read;

    use crate::limits;

    let mut file = open(path, what)?;
    if file.metadata()?.len() > limits::TEXT_FILE.0 {
        bail!("the file is over the limit of {} for a text file", limits::TEXT_FILE);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(decode_text(&bytes)?.into_owned())
}

/// The lines that are not blank, trimmed, with their line numbers from 1. A line may end with LF,
/// CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// The entries of a folder that are not hidden, sorted so that `file2` comes before `file10`.
pub fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with('.') {
            entries.push(entry.path());
        }
    }
    entries.sort_by_cached_key(|path| natural_sort_key(path));
    Ok(entries)
}

/// Orders paths by their stem without its trailing number, then by that number, then as text.
fn natural_sort_key(path: &Path) -> (String, Option<u64>, PathBuf) {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let prefix = stem.trim_end_matches(|c: char| c.is_ascii_digit());
    let number = stem[prefix.len()..].parse().ok();
    (prefix.to_owned(), number, path.to_owned())
}

/// Every file below a folder that is not hidden, in the order of [`sorted_entries`].
pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    // A link can lead to a parent folder, or to a folder that has been listed already.
    let mut visited = fs_err::canonicalize(folder)?.ancestors().map(Path::to_owned).collect();
    let mut files = Vec::new();
    collect_files(folder, &mut visited, &mut files)?;
    Ok(files)
}

fn collect_files(
    folder: &Path,
    visited: &mut HashSet<PathBuf>,
    files: &mut Vec<PathBuf>,
) -> Result<()> {
    for entry in sorted_entries(folder)? {
        if !entry.is_dir() {
            files.push(entry);
        } else if visited.insert(entry.canonicalize()?) {
            collect_files(&entry, visited, files)?;
        }
    }
    Ok(())
}

/// Makes a path absolute, and removes each `..` with the name before it. Links are not followed.
pub fn normalized(path: &Path) -> Result<PathBuf> {
    let mut normalized = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(part);
        }
    }
    Ok(normalized)
}

/// Replaces `to` with a copy of `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    write_with(to, |destination| {
        let mut source = open(from, "the file")?;
        std::io::copy(&mut source, destination)?;
        Ok(())
    })
}

/// Whether these first bytes of a file are those of a TensorRT plan. The very first byte is not
/// checked, since it differs between versions and kinds of plan.
pub fn is_plan(start: &[u8]) -> bool {
    start.get(1..4) == Some(b"trt")
}

/// The last component of a path, or an empty string if there is none.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The extension of a path in lower case, or an empty string if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Turns any text into a readable file name. A hash keeps the names of different texts apart.
pub fn safe_name(text: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "_=".contains(c) { c } else { '-' };
    let readable: String = text.chars().map(safe).take(55).collect();
    let hash = xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32;
    format!("{}-{hash:08x}", readable.trim_start_matches('-'))
}

/// Quotes one word of a command, so that people can paste the command into a shell.
pub fn shell_word(text: &str) -> String {
    // `shlex` would also quote a flag's `=` and `,`, which a shell leaves alone.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-=,./:".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

#[cfg(all(test, feature = "layers"))]
mod tests {
    use super::*;

    #[test]
    fn text_is_utf8_unless_a_byte_order_mark_says_otherwise() {
        let marked = "\u{feff}5 µs";
        let little_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big_endian: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["5 µs".as_bytes(), marked.as_bytes(), &little_endian, &big_endian] {
            assert_eq!(decode_text(bytes).unwrap(), "5 µs");
        }
    }

    #[test]
    fn malformed_text_is_an_error() {
        let latin1 = b"5 \xb5s".as_slice();
        let half_a_code_unit = b"\xff\xfea\0b".as_slice();
        let lone_surrogate = b"\xff\xfe\0\xd8a\0".as_slice();
        for bytes in [latin1, half_a_code_unit, lone_surrogate] {
            assert!(decode_text(bytes).is_err(), "{bytes:?}");
        }
    }
}

/// A path as a message shows it: from the working directory, where the path lies below that.
pub fn near(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let below = path.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty());
    below.unwrap_or(path).display().to_string()
}
