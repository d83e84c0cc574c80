//! Writes an archive.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trtbench_protocol::error::Result;
use trtbench_protocol::files;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::manifest::{Manifest, PackedTarget, SCHEMA_VERSION, binary_member, data_member};
use super::supplied::Contents;
use crate::side::cargo::BenchBinary;
use crate::side::cargo::variables::Variables;
use crate::store::{self, ARCHIVE_MANIFEST, Format, Git};

/// Packs bench binaries and data files into an archive at `path`.
pub fn write(
    path: &Path,
    binaries: &[BenchBinary],
    data_files: &BTreeSet<PathBuf>,
    contents: Contents,
    variables: Variables,
    git: Option<Git>,
) -> Result<()> {
    let manifest = Manifest {
        schema_version: SCHEMA_VERSION,
        arch: std::env::consts::ARCH.to_owned(),
        git,
        targets: binaries.iter().map(packed_target).collect(),
        contents,
        variables,
    };
    let mut members = Vec::new();
    for (index, binary) in binaries.iter().enumerate() {
        members.push((binary_member(index), &binary.program.path, CompressionMethod::Deflated));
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
        folder: binary.program.folder.clone().unwrap_or_default(),
        limits: binary.limits.iter().map(|limit| limit.text.clone()).collect(),
        limit_tables: binary.limits.iter().map(|limit| limit.table.clone()).collect(),
    }
}
