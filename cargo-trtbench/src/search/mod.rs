//! The searches: policies that choose what to try next. A test can script the result of each attempt.

pub mod bisect;
pub mod capacity;
pub mod diagnose;
pub mod tune;
