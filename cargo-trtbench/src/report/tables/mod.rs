//! Builds the tables that the terminal, the HTML report and the Markdown summary show.

mod accuracy;
mod application;
mod breakdowns;
mod cell;
mod comparison;
mod details;
mod layers;
mod memory;
mod models;
mod serving;
mod studies;
mod table;
mod times;
mod variants;

pub use accuracy::outputs;
pub use application::applications;
pub use comparison::comparison;
pub use details::{details, start_up};
pub use layers::layers;
pub use serving::serving;
pub use studies::studies;
pub use table::{Line, Table};
pub use times::times;
