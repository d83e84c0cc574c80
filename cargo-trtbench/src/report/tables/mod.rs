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

pub use accuracy::{outputs, task_metrics};
pub use application::{applications, beside_engines};
pub use breakdowns::{gpu_breakdowns, stages};
pub use comparison::comparison;
pub use details::{converted, host, saturated, start_up};
pub use layers::{kinds, layers, limits};
pub use memory::memory;
pub use models::models;
pub use serving::serving;
pub use studies::study;
pub use table::{Line, Table};
pub use times::times;
pub use variants::variants;
