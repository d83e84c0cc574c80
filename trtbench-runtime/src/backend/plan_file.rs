//! Reads the header of a TensorRT plan file, without loading TensorRT.

use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

/// The offset in a plan of the four bytes that hold the version of its builder.
const VERSION_OFFSET: usize = 24;
/// The offset in a TensorRT-RTX plan of a 32-bit mask, with one bit for each of [`RTX_TARGETS`].
const TARGETS_OFFSET: usize = 32;
/// The number of bytes at the start of a plan that cover both the version and the mask.
const HEADER_LENGTH: usize = TARGETS_OFFSET + size_of::<u32>();
/// The compute capabilities that TensorRT-RTX can build for.
pub const RTX_TARGETS: [&str; 6] = ["7.5", "8.0", "8.6", "8.9", "12.0", "12.1"];
/// The major version of TensorRT-RTX, whose numbering started again from 1.
pub const RTX_MAJOR: i32 = 1;

/// A TensorRT version: its major, minor, patch and build numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [i32; 4]);

impl Version {
    /// Parses a version such as `10.13.2.6`. A part that is missing or is not a number reads as 0.
    pub fn parse(text: &str) -> Self {
        let mut parts = text.split('.').map(|part| part.parse().unwrap_or(0));
        Self(std::array::from_fn(|_| parts.next().unwrap_or(0)))
    }

    pub fn major(self) -> i32 {
        self.0[0]
    }

    /// The major, minor and patch numbers. Some packages leave the build number out.
    pub fn release(self) -> [i32; 3] {
        [self.0[0], self.0[1], self.0[2]]
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|part| part.to_string()).join("."))
    }
}

/// What the start of a plan file says about the plan.
pub struct Header {
    /// Where the plan begins in the file. Ultralytics puts a length and that much JSON before it.
    pub offset: usize,
    /// The version of TensorRT that built the plan.
    pub built_by: Version,
    /// The compute capabilities that the plan was built for. The list is empty unless the header
    /// names all of them.
    targets: Vec<&'static str>,
}

impl Header {
    /// Reads the header of the plan at `path`. Fails if the file is not a plan.
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = files::open(path, "the engine")?;
        let offset = match read_header_bytes(&mut file, 0)?.split_first_chunk() {
            Some((length, [b'{', ..])) => length.len() + u32::from_le_bytes(*length) as usize,
            _ => 0,
        };
        let header = read_header_bytes(&mut file, offset)?;
        let Some(header) = Self::parse(&header, offset) else {
            bail!(
                "`{}` is not a TensorRT plan", path.display();
                "pass an ONNX file as --model; for a Git LFS pointer, run `git lfs pull`"
            );
        };
        Ok(header)
    }

    /// Reads the header at the start of `plan`, which begins at `offset` in its file.
    pub fn parse(plan: &[u8], offset: usize) -> Option<Self> {
        let built_by = builder_version(plan)?;
        let targets = if built_by.major() == RTX_MAJOR { rtx_targets(plan) } else { Vec::new() };
        Some(Self { offset, built_by, targets })
    }

    /// The compute capabilities that the plan was built for, or none if the header does not say.
    pub fn targets(&self) -> &[&'static str] {
        &self.targets
    }

    /// Fails if the plan was built only for GPUs of another major compute capability.
    ///
    /// Full TensorRT refuses such a plan by itself. TensorRT-RTX would run it, with the fusions that
    /// were chosen for the other GPU.
    pub fn check_gpu(&self, path: &Path, gpu: Option<&GpuInfo>) -> Result<()> {
        let Some(GpuInfo { name, compute_capability: (major, minor), .. }) = gpu else {
            return Ok(());
        };
        let same_major = format!("{major}.");
        let suits_gpu = self.targets.iter().any(|target| target.starts_with(&same_major));
        if !self.targets.is_empty() && !suits_gpu {
            bail!(
                "`{}` was built for compute capability {}, and this is the {name} (compute capability {major}.{minor})",
                path.display(), self.targets.join(", ");
                "build it again here, or pass the ONNX file as --model"
            );
        }
        Ok(())
    }
}

/// Reads [`HEADER_LENGTH`] bytes from `offset`, or fewer if the file ends first.
fn read_header_bytes(file: &mut (impl Read + Seek), offset: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset as u64))?;
    file.take(HEADER_LENGTH as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The version of TensorRT that wrote `header`, or `None` if the bytes are not a plan's header.
fn builder_version(header: &[u8]) -> Option<Version> {
    if !files::is_plan(header) {
        return None;
    }
    let parts: &[u8; 4] = header.get(VERSION_OFFSET..)?.first_chunk()?;
    Some(Version(parts.map(i32::from)))
}

/// The compute capabilities in a TensorRT-RTX header, or none if the header has an unknown one.
fn rtx_targets(header: &[u8]) -> Vec<&'static str> {
    let Some(bytes) = header.get(TARGETS_OFFSET..).and_then(<[u8]>::first_chunk) else {
        return Vec::new();
    };
    let mask = u32::from_le_bytes(*bytes);
    let has_unknown_target = mask >> RTX_TARGETS.len() != 0;
    if has_unknown_target {
        return Vec::new();
    }
    let mut targets = Vec::new();
    for (bit, target) in RTX_TARGETS.into_iter().enumerate() {
        if mask & (1 << bit) != 0 {
            targets.push(target);
        }
    }
    targets
}
