//! Compiles the Rust examples of the README and the manual.
#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident $path:literal)*) => { $(#[doc = include_str!(concat!("../../../", $path))] mod $name {})* };
}

pages!(
    readme "README.md"
    benches "docs/writing-benches.md"
    migrating "docs/from-trtexec-and-criterion.md"
    precision "docs/precision.md"
    frameworks "docs/frameworks.md"
    checks "docs/pull-request-checks.md"
);
