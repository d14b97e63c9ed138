//! Errors and warnings.

use serde_json::{Value, json};

use super::printable;
use crate::spec::Problem;

/// In the form that editors can jump from.
pub(crate) fn text(problem: &Problem, severity: &str) -> String {
    let place = problem.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
    let suggestion =
        problem.suggestion.as_ref().map(|suggestion| format!("  help: {suggestion}\n")).unwrap_or_default();
    printable(&format!("{place}{severity}: {}\n{suggestion}", problem.message))
}

/// A program that shows only `message` still passes the suggestion on.
pub(crate) fn json(problem: &Problem) -> Value {
    let mut message = problem.message.clone();
    let mut fields = json!({});
    match &problem.place {
        Some(place) if place.line > 0 => {
            fields = json!({ "file": &*place.source, "line": place.line, "column": place.column })
        }
        Some(place) => message = format!("{place}: {message}"),
        None => {}
    }
    if let Some(suggestion) = &problem.suggestion {
        message = format!("{message}; {suggestion}");
        fields["suggestion"] = json!(suggestion);
    }
    fields["message"] = json!(message);
    fields
}
