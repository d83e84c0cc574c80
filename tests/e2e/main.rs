//! The real plugin, on real libraries, with no GPU.

#[path = "../support/mod.rs"]
mod support;

mod backends;
mod cache;
mod files;
mod inputs;
mod projects;
mod running;
#[cfg(all(feature = "tensorrt-rtx", not(feature = "tensorrt")))]
mod tensorrt;
