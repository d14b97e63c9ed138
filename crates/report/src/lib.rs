//! What commands show: text for people, JSON for programs, and SVG. Every function returns a value, and none prints.
//!
//! There is one module for each thing that is shown, usually with a `text` and a `json` function. Start with the one
//! that is named like the command: `prediction` has `plan` and `forecast`. `render` holds what they share: tables,
//! colours, clock times, CSV, Gantt charts and SVG.

pub mod backtest;
pub mod check;
pub mod dot;
pub mod first_forecasts;
pub mod history;
pub mod hosts;
mod outages;
pub mod prediction;
pub mod problems;
mod render;
pub mod replay;
pub mod results;
pub mod run;
pub mod sharing;
pub mod simulate;
pub mod starter;
pub mod sweeps;

pub use gleaner_api::documents::count;
use gleaner_model::Moment;
pub use render::text::{Clock, printable};
use serde_json::{Value, json};

/// Gives `fields` what every document has. Other times in it are seconds after `at`.
pub fn document(at: Moment, mut fields: Value) -> Value {
    fields["version"] = json!(1);
    fields["at"] = json!(at.0);
    fields
}
