//! Ties the layers of an engine's profile to the model's graph: their nodes, their kind of work, and how
//! much of it they do.

mod arithmetic;
mod category;
mod count;
mod nodes;

pub use category::category_of;
pub use count::count_work;
pub use nodes::link_to_nodes;
