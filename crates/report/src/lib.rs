//! What commands show: text for people, JSON for programs, and SVG.

pub mod backtest;
pub mod check;
mod colour;
mod csv;
pub mod dot;
pub mod forecast;
mod gantt;
mod graph;
pub mod history;
pub mod hosts;
pub mod plan;
pub mod prediction;
pub mod problems;
pub mod promises;
pub mod replay;
pub mod results;
pub mod run;
pub mod sharing;
pub mod simulate;
pub mod starter;
mod svg;
pub mod sweeps;
mod text;
pub mod what_if;

pub use gleaner_api::documents::count;
use gleaner_model::Moment;
use serde_json::{Value, json};
pub use text::{Clock, printable};

/// Gives `fields` what every document has. Other times in it are seconds after `at`.
pub fn document(at: Moment, mut fields: Value) -> Value {
    fields["version"] = json!(1);
    fields["at"] = json!(at.0);
    fields
}
