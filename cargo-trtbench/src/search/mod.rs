//! The searches: policies that choose what to try next. A test can script what each try finds.

pub mod bisect;
pub mod capacity;
pub mod diagnose;
pub mod tune;
