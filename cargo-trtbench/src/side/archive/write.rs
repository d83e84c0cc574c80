//! Writes an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::manifest::{
    BINARY_FOLDER, Manifest, PackedTarget, SCHEMA_VERSION, binary_member, data_member,
};
use super::supplied::Contents;
use crate::side::cargo::variables::Variables;
use crate::side::cargo::{BenchBinary, Project};
use crate::side::git;
use crate::store::{self, ARCHIVE_MANIFEST, Format};

/// Packs a project's bench binaries, their shared libraries and data files into an archive at `path`.
pub fn write(
    path: &Path,
    project: &Project,
    binaries: &[BenchBinary],
    data_files: &BTreeSet<PathBuf>,
    contents: Contents,
    variables: Variables,
) -> Result<()> {
    let programs = Vec::from_iter(binaries.iter().map(|binary| &binary.program));
    let mut libraries = BTreeMap::<PathBuf, String>::new();
    let mut library_links = BTreeMap::new();
    for (name, file) in project.needed_libraries(&programs)? {
        let packed_as = libraries.entry(fs_err::canonicalize(file)?).or_insert(name.clone());
        if *packed_as != name {
            library_links.insert(name, packed_as.clone());
        }
    }
    let manifest = Manifest {
        schema_version: SCHEMA_VERSION,
        arch: std::env::consts::ARCH.to_owned(),
        git: git::describe(project.root()),
        targets: binaries.iter().map(packed_target).collect(),
        contents,
        variables,
        library_links,
        left_out: project.left_out()?,
    };
    let mut members = Vec::new();
    for (index, binary) in binaries.iter().enumerate() {
        members.push((binary_member(index), &binary.program.path, CompressionMethod::Deflated));
    }
    for (file, name) in &libraries {
        members.push((Path::new(BINARY_FOLDER).join(name), file, CompressionMethod::Deflated));
    }
    for file in data_files {
        // Weights hardly compress.
        members.push((data_member(file)?, file, CompressionMethod::Stored));
    }
    store::write_with(path, Format::Archive, |file| {
        let mut zip = ZipWriter::new(file);
        zip.start_file(ARCHIVE_MANIFEST, SimpleFileOptions::default())?;
        serde_json::to_writer_pretty(&mut zip, &manifest)?;
        for (name, source, method) in &members {
            let options = SimpleFileOptions::default().compression_method(*method).large_file(true);
            zip.start_file(name.to_string_lossy(), options)?;
            std::io::copy(&mut files::open(source, "the file")?, &mut zip)?;
        }
        zip.finish()?;
        Ok(())
    })
}

fn packed_target(binary: &BenchBinary) -> PackedTarget {
    PackedTarget {
        package: binary.package.clone(),
        name: binary.name.clone(),
        build: binary.build.as_deref().cloned(),
        runs_criterion: binary.runs_criterion,
        is_plain: !binary.is_worker,
        folder: binary.program.folder.clone().unwrap_or_default(),
        limits: binary.limits.iter().map(|limit| limit.text.clone()).collect(),
        limit_tables: binary.limits.iter().map(|limit| limit.table.clone()).collect(),
    }
}
