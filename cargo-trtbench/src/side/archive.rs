//! Archives: a zip file with bench binaries, the files that they name, and a manifest.
//!
//! Each data file lies under `tree/` at its whole original path, so that every way of naming it
//! in a bench file, relative or absolute, leads to it again.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Context, Result, bail, error, quoted};
use trtbench_protocol::files;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::cargo::{self, BenchBinary, CargoOptions};
use super::manifest_limits::ManifestLimit;
use super::supplied::{self, Contents, Copies};
use super::variables::{Variable, Variables};
use crate::store::{self, ARCHIVE_MANIFEST, Format, Git, json};

const FORMAT: u32 = 1;
const MANIFEST_LIMIT: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Manifest {
    schema_version: u32,
    arch: String,
    git: Option<Git>,
    targets: Vec<Packed>,
    #[serde(default)]
    contents: Contents,
    /// The `[env]` of the workspace's own cargo configuration.
    #[serde(default)]
    variables: Variables,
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
    /// For each of `limits`, its [`ManifestLimit::table`].
    #[serde(default)]
    limit_tables: Vec<Option<String>>,
}

fn in_tree(original: &Path) -> Result<PathBuf> {
    Ok(Path::new("tree").join(files::normalized(original)?.strip_prefix("/")?))
}

pub fn write(
    path: &Path,
    targets: &[BenchBinary],
    data: &BTreeSet<PathBuf>,
    contents: Contents,
    variables: Variables,
    git: Option<Git>,
) -> Result<()> {
    let packed = |target: &BenchBinary| Packed {
        package: target.package.clone(),
        name: target.name.clone(),
        folder: target.program.folder.clone().unwrap_or_default(),
        limits: target.limits.iter().map(|it| it.text.clone()).collect(),
        limit_tables: target.limits.iter().map(|it| it.table.clone()).collect(),
    };
    let arch = std::env::consts::ARCH.to_owned();
    let manifest = Manifest {
        schema_version: FORMAT,
        arch,
        git,
        targets: targets.iter().map(packed).collect(),
        contents,
        variables,
    };
    let binaries = targets.iter().map(|target| &target.program.path);
    let mut members: Vec<(PathBuf, &PathBuf)> =
        binaries.enumerate().map(|(n, path)| (format!("bin/{n}").into(), path)).collect();
    let compressed = members.len();
    for file in data {
        members.push((in_tree(file)?, file));
    }
    store::write_with(path, Format::Archive, |file| {
        let mut zip = ZipWriter::new(file);
        zip.start_file(ARCHIVE_MANIFEST, SimpleFileOptions::default())?;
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

/// An archive, unpacked into the cache.
pub struct Archive {
    manifest: Manifest,
    /// Its folder in the cache.
    root: PathBuf,
    /// The folder that `--data-dir` names.
    data_dir: Option<PathBuf>,
    /// The files that its benchmarks have taken from this machine.
    pub supplied: BTreeSet<PathBuf>,
}

impl Archive {
    pub fn open(path: &Path, data_dir: Option<&Path>) -> Result<Self> {
        let (manifest, root) = unpack_once(path)
            .context(format_args!("cannot use the archive `{}`", path.display()))
            .or_help("make it again with `cargo trtbench archive`")?;
        Ok(Self {
            manifest,
            root,
            data_dir: data_dir.map(Path::to_owned),
            supplied: BTreeSet::new(),
        })
    }

    pub fn git(&self) -> Option<Git> {
        self.manifest.git.clone()
    }

    /// The bench binaries that cargo's `--package` and `--bench` select.
    pub fn binaries(&self, options: &CargoOptions) -> Result<Vec<BenchBinary>> {
        let among = |names: &[String], name: &String| names.is_empty() || names.contains(name);
        let is_chosen = |packed: &Packed| {
            among(&options.benches, &packed.name) && among(&options.packages, &packed.package)
        };
        let all = &self.manifest.targets;
        let left_out = all.iter().filter(|packed| !is_chosen(packed));
        let incomplete_tables: Vec<_> = left_out.flat_map(|packed| &packed.limit_tables).collect();
        let mut variables = self.manifest.variables.clone();
        // A path that was not packed is missing here, and must not lead to another side's file.
        for Variable { value, .. } in variables.values_mut().filter(|variable| variable.relative) {
            *value = self.root.join(in_tree(value)?);
        }
        let mut binaries = Vec::new();
        for (index, packed) in all.iter().enumerate().filter(|(_, packed)| is_chosen(packed)) {
            let folder = self.root.join(in_tree(&packed.folder)?);
            fs_err::create_dir_all(&folder)?;
            let limit = |(position, text): (usize, &String)| {
                let table = packed.limit_tables.get(position);
                let table = table.filter(|table| !incomplete_tables.contains(table));
                ManifestLimit { text: text.clone(), table: table.cloned().flatten() }
            };
            binaries.push(BenchBinary {
                package: packed.package.clone(),
                name: packed.name.clone(),
                program: cargo::program(
                    self.root.join(format!("bin/{index}")),
                    &folder,
                    &variables,
                ),
                limits: packed.limits.iter().enumerate().map(limit).collect(),
            });
        }
        if binaries.is_empty() {
            let names = quoted(all.iter().map(|packed| &packed.name));
            bail!("the archive has no such bench target"; "it has {names}");
        }
        Ok(binaries)
    }

    /// The file to use for a path that a bench file of `package` names: the packed copy, or one that
    /// this machine supplies. `other` is the archive that this one is compared with.
    pub fn locate(&mut self, package: &str, path: &Path, other: Option<&Self>) -> Result<PathBuf> {
        let packed = self.manifest.targets.iter().find(|packed| packed.package == package);
        let folder = packed.map(|packed| packed.folder.clone()).unwrap_or_default();
        let relative = path.strip_prefix(&folder).unwrap_or(path);
        let contents =
            other.map(|other| [self.content(package, relative), other.content(package, relative)]);
        let data_dir = std::path::absolute(self.data_dir.as_deref().unwrap_or(".".as_ref()))?;
        let copies = Copies {
            relative,
            packed: self.root.join(in_tree(&folder.join(path))?),
            supplied: data_dir.join(relative),
            asked_for: self.data_dir.is_some(),
        };
        copies.choose(contents, &mut self.supplied)
    }

    /// What was at a path of a package when the archive was made, if that is known.
    fn content(&self, package: &str, relative: &Path) -> Option<Digest> {
        let recorded = self.manifest.contents.get(package).and_then(|it| it.get(relative));
        recorded.cloned().or_else(|| {
            let packed = self.manifest.targets.iter().find(|it| it.package == package)?;
            supplied::content(&self.root.join(in_tree(&packed.folder.join(relative)).ok()?)).ok()
        })
    }
}

/// Returns the manifest, and the folder in the cache that holds the members.
fn unpack_once(path: &Path) -> Result<(Manifest, PathBuf)> {
    let mut zip = ZipArchive::new(BufReader::new(files::open(path, "the archive")?))?;
    let mut text = Vec::new();
    zip.by_name(ARCHIVE_MANIFEST)
        .map_err(|_| error!("it has no {ARCHIVE_MANIFEST}"))?
        .take(MANIFEST_LIMIT)
        .read_to_end(&mut text)?;
    let manifest: Manifest = json::parse(&files::decode_text(&text)?, FORMAT)?;
    if manifest.arch != std::env::consts::ARCH {
        bail!("its benches are for {}", manifest.arch; "make it on a {} machine", std::env::consts::ARCH);
    }
    let key = Key::new("archives").field("content", &Digest::of_file(path)?);
    let entry = key.get_or_create(&path.to_string_lossy(), |folder| unpack(&mut zip, folder))?;
    Ok((manifest, entry.folder))
}
