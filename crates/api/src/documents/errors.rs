//! Errors and warnings, and how they convert to and from the [`Problem`]s that commands print.

use gleaner_spec::{Decision, Position, Problem};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Head;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Errors {
    #[serde(flatten)]
    pub head: Head,
    pub errors: Vec<Message>,
}

impl Errors {
    pub fn new(head: Head, code: ErrorCode, problems: &[Problem]) -> Self {
        let coded = |problem| Message { code: Some(code), ..Message::from(problem) };
        Self { head, errors: problems.iter().map(coded).collect() }
    }

    /// The code of the first error. The service gives all the errors of one document the same.
    pub fn code(&self) -> Option<ErrorCode> {
        self.errors.first()?.code
    }
}

/// What kind of error it is. A message's words may change, but its code does not. Later versions may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request or its sweep is at fault, or a change needs a decision.
    BadInput,
    /// The token is missing or wrong.
    Unauthorized,
    /// The request came by a name, from an origin or on a port that is not allowed.
    Forbidden,
    /// There is no such sweep, task, host, account or file.
    NotFound,
    NoSuchRoute,
    MethodNotAllowed,
    /// The request cannot be carried out as things stand.
    Conflict,
    TooLarge,
    /// The service cannot use its store or its state folder.
    Internal,
    /// The service is stopping, and the request may be sent to the next one.
    Stopping,
    /// Nothing can be stored, as when the disk is full.
    StorageFull,
}

/// An error or a warning.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Message {
    /// It ends with the suggestion, for programs that show nothing else.
    pub message: String,
    /// Every error from the API has one, and no warning does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    /// The answers that would let the request go on: `rerun_changed`, `rerun_changed_and_force`, `keep` or `force`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub decisions: Vec<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
}

impl From<&Problem> for Message {
    fn from(problem: &Problem) -> Self {
        // Line 0 stands for a whole file or a flag, which the text names.
        let (mut message, position) = match &problem.position {
            Some(whole) if whole.line == 0 => (format!("{whole}: {}", problem.message), None),
            position => (problem.message.clone(), position.as_ref()),
        };
        if let Some(suggestion) = &problem.suggestion {
            message += &format!("; {suggestion}");
        }
        Self {
            message,
            code: None,
            suggestion: problem.suggestion.clone(),
            decisions: problem.decisions.clone(),
            file: position.map(|position| position.source.to_string()),
            line: position.map(|position| position.line),
            column: position.map(|position| position.column),
        }
    }
}

impl From<&Message> for Problem {
    fn from(Message { message, code: _, suggestion, decisions, file, line, column }: &Message) -> Self {
        let without_suggestion =
            suggestion.as_ref().and_then(|suggestion| message.strip_suffix(suggestion)?.strip_suffix("; "));
        let place = file.as_deref().map(|file| Position {
            source: file.into(),
            line: line.unwrap_or(0),
            column: column.unwrap_or(0),
        });
        Self {
            position: place,
            message: without_suggestion.unwrap_or(message).into(),
            suggestion: suggestion.clone(),
            decisions: decisions.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::Moment;

    use super::*;

    #[test]
    fn a_problem_comes_back_whole_from_its_json_with_its_code() {
        let place = Some(Position { source: "s.xml".into(), line: 2, column: 7 });
        let problem = Problem { position: place, ..Problem::new("there is no `kost`").suggest("did you mean `cost`?") };
        let sent = Errors::new(Head::at(Moment(0.0)), ErrorCode::BadInput, std::slice::from_ref(&problem));
        let json = serde_json::to_value(sent).unwrap();
        assert_eq!(json["errors"][0]["code"], "bad_input");
        assert_eq!(json["errors"][0]["message"], "there is no `kost`; did you mean `cost`?");

        let received: Errors = serde_json::from_value(json).unwrap();
        assert_eq!(received.code(), Some(ErrorCode::BadInput));
        assert_eq!(Problem::from(&received.errors[0]), problem);
    }
}
