//! Archives: a zip file with bench binaries, the files that they name, and a manifest.
//!
//! Each data file lies under `tree/` at its whole original path, so that every way of naming it
//! in a bench file, relative or absolute, leads to it again.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Target, cargo};
use crate::cli::Selection;
use crate::results::{Git, json};
use crate::rt::cache::{Digest, Key};
use crate::rt::client::Client;
use crate::rt::error::{Context, Result, bail, error, quoted};
use crate::rt::files;

const FORMAT: u32 = 1;
const MANIFEST: &str = "trtbench-archive.json";
const MANIFEST_LIMIT: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    schema_version: u32,
    arch: String,
    git: Option<Git>,
    targets: Vec<Packed>,
}

/// The binary of the `n`th of these is `bin/n`.
#[derive(Serialize, Deserialize)]
struct Packed {
    package: String,
    name: String,
    /// Where the package was.
    folder: PathBuf,
    /// Those of the package's manifest.
    #[serde(default)]
    limits: Vec<String>,
}

fn in_tree(original: &Path) -> Result<PathBuf> {
    Ok(Path::new("tree").join(files::normalized(original)?.strip_prefix("/")?))
}

pub fn write(
    path: &Path,
    targets: &[Target],
    data: &BTreeSet<PathBuf>,
    git: Option<Git>,
) -> Result<()> {
    let packed = |target: &Target| Packed {
        package: target.package.clone().unwrap_or_default(),
        name: target.name.clone().unwrap_or_default(),
        folder: target.base.clone(),
        limits: target.limits.clone(),
    };
    let arch = std::env::consts::ARCH.to_owned();
    let manifest = Manifest {
        schema_version: FORMAT,
        arch,
        git,
        targets: targets.iter().map(packed).collect(),
    };
    let binaries = targets.iter().flat_map(|target| &target.host).map(|host| &host.program.path);
    let mut members: Vec<(PathBuf, &PathBuf)> =
        binaries.enumerate().map(|(n, path)| (format!("bin/{n}").into(), path)).collect();
    let compressed = members.len();
    for file in data {
        members.push((in_tree(file)?, file));
    }
    files::write_with(path, |file| {
        let mut zip = ZipWriter::new(file);
        zip.start_file(MANIFEST, SimpleFileOptions::default())?;
        serde_json::to_writer_pretty(&mut zip, &manifest)?;
        for (index, (name, source)) in members.iter().enumerate() {
            // Weights hardly compress.
            let method = if index < compressed {
                CompressionMethod::Deflated
            } else {
                CompressionMethod::Stored
            };
            zip.start_file(
                name.to_string_lossy(),
                SimpleFileOptions::default().compression_method(method).large_file(true),
            )?;
            std::io::copy(&mut files::open(source, "the file")?, &mut zip)?;
        }
        Ok(zip.finish().map(drop)?)
    })
}

/// Writes plain files only, and only below `folder`.
fn unpack(zip: &mut ZipArchive<BufReader<fs_err::File>>, folder: &Path) -> Result<()> {
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let name = PathBuf::from(String::from_utf8_lossy(member.name_raw()).into_owned());
        let plain = name.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        if !plain || member.is_symlink() {
            bail!("its member `{}` leads outside the archive", name.display());
        }
        if member.is_file() {
            let path = folder.join(&name);
            fs_err::create_dir_all(files::folder_of(&path))?;
            std::io::copy(&mut member, &mut fs_err::File::create(&path)?)?;
            if name.starts_with("bin") {
                fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
            }
        }
    }
    Ok(())
}

/// The manifest, and the folder in the cache that the archive is unpacked into.
fn open(path: &Path) -> Result<(Manifest, PathBuf)> {
    let mut zip = ZipArchive::new(BufReader::new(files::open(path, "the archive")?))?;
    let mut text = Vec::new();
    zip.by_name(MANIFEST)
        .map_err(|_| error!("it has no {MANIFEST}"))?
        .take(MANIFEST_LIMIT)
        .read_to_end(&mut text)?;
    let manifest: Manifest = json::parse(&text, FORMAT)?;
    if manifest.arch != std::env::consts::ARCH {
        bail!("its benches are for {}", manifest.arch; "make it on a {} machine", std::env::consts::ARCH);
    }
    let key = Key::new("archives").field("content", &Digest::of_file(path)?);
    let entry = key.get_or_create(&path.to_string_lossy(), |folder| unpack(&mut zip, folder))?;
    Ok((manifest, entry.folder))
}

pub fn targets(
    client: &Client,
    path: &Path,
    selection: &Selection,
) -> Result<(Vec<Target>, Option<Git>)> {
    let (manifest, root) = open(path)
        .context(format_args!("cannot use the archive `{}`", path.display()))
        .or_help("make it again with `cargo trtbench archive`")?;
    let supplied = selection.data_dir.as_ref().map(std::path::absolute).transpose()?;
    let among = |names: &[String], name: &String| names.is_empty() || names.contains(name);
    let mut targets = Vec::new();
    for (index, packed) in manifest.targets.iter().enumerate() {
        if !among(&selection.cargo.bench, &packed.name)
            || !among(&selection.cargo.workspace.package, &packed.package)
        {
            continue;
        }
        let folder = root.join(in_tree(&packed.folder)?);
        fs_err::create_dir_all(&folder)?;
        let program = cargo::program(root.join(format!("bin/{index}")), &folder);
        let mut target = Target::of_binary(client, &packed.package, &packed.name, program)?;
        target.limits.clone_from(&packed.limits);
        for path in
            target.declarations.iter_mut().flat_map(|declaration| declaration.settings.paths_mut())
        {
            let relative = path.strip_prefix(&packed.folder).unwrap_or(path);
            let outside = supplied.clone().unwrap_or(std::env::current_dir()?).join(relative);
            let inside = root.join(in_tree(&packed.folder.join(&path))?);
            *path = if supplied.is_some() && outside.exists() || !inside.exists() {
                outside
            } else {
                inside
            };
        }
        targets.push(target);
    }
    if targets.is_empty() {
        bail!("the archive has no such bench target"; "it has {}", quoted(manifest.targets.iter().map(|it| &it.name)));
    }
    Ok((targets, manifest.git))
}
