//! What commands show: text for people, JSON for programs, and SVG.

pub(crate) mod backtest;
pub(crate) mod check;
mod colour;
mod csv;
pub(crate) mod dot;
pub(crate) mod forecast;
mod gantt;
mod graph;
pub(crate) mod history;
pub(crate) mod hosts;
pub(crate) mod plan;
pub(crate) mod prediction;
pub(crate) mod problems;
pub(crate) mod promises;
pub(crate) mod replay;
pub(crate) mod results;
pub(crate) mod run;
pub(crate) mod sharing;
pub(crate) mod simulate;
pub(crate) mod starter;
mod svg;
pub(crate) mod sweeps;
mod text;
pub(crate) mod what_if;

use serde_json::{Value, json};

pub(crate) use text::{Clock, printable};

pub(crate) use crate::documents::count;
use crate::domain::Moment;

/// Gives `fields` what every document has. Other times in it are seconds after `at`.
pub(crate) fn document(at: Moment, mut fields: Value) -> Value {
    fields["version"] = json!(1);
    fields["at"] = json!(at.0);
    fields
}
