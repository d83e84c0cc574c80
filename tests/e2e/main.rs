//! The real plugin, on real libraries, with no GPU.

#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod backends;
mod cache;
mod calibration;
mod files;
mod inputs;
mod precision;
mod projects;
mod running;
#[cfg(all(feature = "tensorrt-rtx", not(feature = "tensorrt")))]
mod tensorrt;
