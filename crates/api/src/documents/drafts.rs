//! A submission that is still being written, as a form needs to know it: each field with its own faults.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Head, Message};

#[derive(Debug, Serialize, ToSchema)]
pub struct DraftCheck {
    #[serde(flatten)]
    pub head: Head,
    /// `null` if the draft has no XML yet, or if that or its folder is at fault.
    pub sweep: Option<DraftSweep>,
    /// The faults of its XML.
    pub errors: Vec<Message>,
    /// The absolute path that its outputs are relative to.
    pub folder: Option<String>,
    pub folder_error: Option<Message>,
    /// A live sweep has its name, so its tasks would be added to that one.
    pub joins: bool,
    pub name_error: Option<Message>,
    /// Seconds from now.
    pub deadline: Option<f64>,
    pub deadline_error: Option<Message>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DraftSweep {
    pub tasks: usize,
    pub hosts: Vec<String>,
    /// Those of its hosts that are drained.
    pub drained: Vec<DrainedHost>,
    pub warnings: Vec<Message>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct DrainedHost {
    /// What the sweep calls it.
    pub id: String,
    /// The name that it was drained by, which is the one to enable.
    pub drained_as: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DecodedText {
    #[serde(flatten)]
    pub head: Head,
    pub text: String,
}

/// What a form holds. The service keeps it, as a browser keeps apart what it has for each port.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SavedDraft {
    pub documents: Vec<DraftDocument>,
    /// The absolute folder that `folder` is relative to.
    pub base: String,
    /// These three are as they were typed.
    pub folder: String,
    pub name: String,
    pub deadline: String,
    /// Only the latest few that have been submitted are kept.
    pub submitted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DraftDocument {
    /// That of the file that it was opened from. It is empty for text that was pasted.
    pub name: String,
    pub text: String,
    /// It has been changed since it was opened.
    pub edited: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DraftList {
    #[serde(flatten)]
    pub head: Head,
    /// The latest first.
    pub drafts: Vec<ListedDraft>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ListedDraft {
    pub id: String,
    /// Unix time.
    pub saved: f64,
    pub submitted: bool,
    pub name: String,
    /// The names of its documents that have one.
    pub files: Vec<String>,
    /// Of all its text, in bytes.
    pub size: usize,
    /// Its text from the first task on, in one line of up to 120 characters.
    pub excerpt: String,
}
