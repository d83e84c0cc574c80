//! Compiles the Rust examples of the README and the manual.

/// Stands for the reader's own code in them.
pub struct Embedder(Vec<u8>);

impl Embedder {
    pub fn new(model: &str) -> std::io::Result<Self> {
        std::fs::read(model).map(Self)
    }

    pub fn embed(&mut self, text: &str) -> std::io::Result<Vec<f32>> {
        Ok(text.bytes().zip(&self.0).map(|(a, &b)| f32::from(a ^ b)).collect())
    }
}

#[cfg(doctest)]
macro_rules! pages {
    ($($name:ident $path:literal)*) => { $(#[doc = include_str!(concat!("../../../", $path))] mod $name {})* };
}

#[cfg(doctest)]
pages!(
    applications "docs/applications.md"
    readme "README.md"
    benches "docs/writing-benches.md"
    migrating "docs/from-trtexec-and-criterion.md"
    precision "docs/precision.md"
    frameworks "docs/frameworks.md"
    checks "docs/pull-request-checks.md"
    own_session "docs/ort.md"
    tuning "docs/tuning.md"
);
