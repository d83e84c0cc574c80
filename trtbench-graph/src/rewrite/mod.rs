//! Exact graph rewrites, which change how a model computes its outputs but not what they are.
//!
//! A recipe asks for the rewrites, and they run before the conversion to a lower precision.

mod apply;
mod attention;
mod edit;
mod feature_maps;
mod fold;
mod gelu;
mod merge;
mod padding;
mod passes;
mod products;
mod scope;
mod smooth;
mod trim;
mod widen;
mod window;

pub use apply::rewritten;
pub(crate) use edit::Edit;
pub use fold::{fold, foldable};
pub(crate) use passes::check_names;
pub use passes::{fits, names};
pub use smooth::{smooth, smoothable};
