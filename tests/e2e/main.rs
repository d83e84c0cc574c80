//! The real plugin, on real libraries, with no GPU.

#[path = "../support/mod.rs"]
mod support;

mod accuracy;
mod app;
mod attention;
mod backends;
mod baselines;
mod bisect;
mod cache;
mod calibration;
mod conversion;
mod coverage;
mod damage;
mod detectors;
mod diagnose;
mod emulation;
mod excuses;
mod faults;
mod files;
mod folders;
mod generation;
mod imports;
mod input_forms;
mod inputs;
mod joined;
mod judging;
mod layout;
mod lengths;
mod load_limits;
mod odd_inputs;
mod old_side;
mod operators;
mod options;
mod outputs;
mod ownership;
mod planted;
mod precision;
mod projects;
mod released;
mod reports;
mod revisions;
mod rewrites;
mod running;
mod sentences;
mod serving;
mod sides;
mod snapshots;
mod tasks;
#[cfg(all(feature = "tensorrt-rtx", not(feature = "tensorrt")))]
mod tensorrt;
mod traces;
mod tune;
mod tune_budget;
mod unchecked;
mod variants;
