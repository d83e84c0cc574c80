//! A git revision, laid out in a folder of trtbench's own: the *mirror*.
//!
//! The mirror repeats the whole absolute path of each file, so that `..` and links lead to the same
//! names as in the user's tree. The mirror is not a `git worktree`, which would write into the
//! user's repository and stay registered there if trtbench were killed.

mod added;
mod borrow;
mod checkout;
mod command;
mod compile;
mod export;
mod fresh_clone;
mod loan;
mod mirror;
mod share;
mod tree;

pub use self::borrow::{Attempt, BenchName};
pub use self::export::resolve;
pub use self::loan::Loan;
pub use self::mirror::outside_mirror;
pub use self::tree::Revision;
