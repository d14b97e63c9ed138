//! Errors and warnings.

use gleaner_api::documents::Message;
use gleaner_spec::Problem;
use serde_json::{Value, json};

use crate::printable;
use crate::render::colour;

/// A problem for standard error, in the form that editors can jump from.
pub fn text(problem: &Problem, severity: &str) -> String {
    let place = problem.position.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
    let suggestion =
        problem.suggestion.as_ref().map(|suggestion| format!("  help: {suggestion}\n")).unwrap_or_default();
    printable(&place) + &colour::severity(severity) + &printable(&format!(": {}\n{suggestion}", problem.message))
}

pub fn json(problem: &Problem) -> Value {
    json!(Message::from(problem))
}
