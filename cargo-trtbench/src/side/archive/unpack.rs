//! Checks an archive, and unpacks it into the cache.

use std::env::consts::ARCH;
use std::io::{BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;
use zip::ZipArchive;

use super::manifest::{BINARY_FOLDER, Manifest, SCHEMA_VERSION};
use crate::store::{ARCHIVE_MANIFEST, json};

const MAX_MANIFEST_BYTES: u64 = 16 << 20;

type Zip = ZipArchive<BufReader<fs_err::File>>;

/// Unpacks an archive unless the cache has it already. Returns the manifest, and the folder in the
/// cache that holds the members.
pub fn unpack_once(path: &Path) -> Result<(Manifest, PathBuf)> {
    let mut zip = ZipArchive::new(BufReader::new(files::open(path, "the archive")?))?;
    let manifest = read_manifest(&mut zip)?;
    if manifest.arch != ARCH {
        bail!(
            "its benches are compiled for {}", manifest.arch;
            "make the archive on a {ARCH} machine"
        );
    }
    let key = Key::new("archives").field("content", &Digest::of_file(path)?);
    let entry = key.get_or_create(&path.to_string_lossy(), |folder| {
        unpack(&mut zip, folder)?;
        link_libraries(&manifest, &folder.join(BINARY_FOLDER))
    })?;
    Ok((manifest, entry.folder))
}

fn read_manifest(zip: &mut Zip) -> Result<Manifest> {
    let Ok(member) = zip.by_name(ARCHIVE_MANIFEST) else {
        bail!("the zip file has no {ARCHIVE_MANIFEST}");
    };
    let mut bytes = Vec::new();
    member.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes)?;
    json::parse(&files::decode_text(&bytes)?, SCHEMA_VERSION)
}

/// Gives each library its further names. With hard links, the loader sees that they are one library.
fn link_libraries(manifest: &Manifest, folder: &Path) -> Result<()> {
    for (name, packed_as) in &manifest.library_links {
        if name.contains('/') || packed_as.contains('/') {
            bail!("the library `{name}` leads outside the archive");
        }
        if std::fs::hard_link(folder.join(packed_as), folder.join(name)).is_err() {
            fs_err::copy(folder.join(packed_as), folder.join(name))?;
        }
    }
    Ok(())
}

/// Writes the members into `folder`. Refuses links, and names that lead out of the folder.
fn unpack(zip: &mut Zip, folder: &Path) -> Result<()> {
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let name = PathBuf::from(String::from_utf8_lossy(member.name_raw()).into_owned());
        let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || member.is_symlink() {
            bail!("the member `{}` leads outside the archive", name.display());
        }
        if member.is_file() {
            let path = folder.join(&name);
            fs_err::create_dir_all(files::folder_of(&path))?;
            std::io::copy(&mut member, &mut fs_err::File::create(&path)?)?;
            if name.starts_with(BINARY_FOLDER) {
                fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
            }
        }
    }
    Ok(())
}
