//! The Python worker, which only PyTorch and Paddle models, `hf:` models and `tensorrt-py` need.

pub mod binding;
mod choose_binding;
pub mod hub;
mod interpreter;
pub mod model;
mod options;
pub mod requests;
mod worker_package;
pub mod zoo;

pub use self::interpreter::{Python, own_environment};
pub use self::options::{check_options, clock};
pub use self::requests::RevisionPaths;
