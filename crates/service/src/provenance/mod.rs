//! Decides which results are still valid, for `run`, `submit`, a join, `retry` and `forecast` alike.
//!
//! A result is valid if a run from nothing would give it now: each part of its provenance is as it was, and its outputs
//! are as they were written. Start at `review`, which says what is left to do, and at `checker`, which compares one
//! result with the present. `final_check` does that once more when a sweep ends.
//!
//! | Step | Files |
//! |---|---|
//! | Finding the parts of a provenance | `parts` for those that the submitter knows; `gleaner_spec::named_by` for those on hosts |
//! | Finding a task's result | `carry_over`, if the task has had another identity; `format_2`, if the result is that old |
//! | Seeing the present | `inspection` asks hosts; `output_state` looks at outputs here |
//! | Deciding what counts as a change | `comparison`, with the exceptions in `columns`, `side_files` and `project` |
//! | Guarding files in the outputs' way | `conflicts` |
//! | Telling the user | `causes`, `leftovers` |

mod carry_over;
mod causes;
mod checker;
mod columns;
mod comparison;
mod conflicts;
mod final_check;
mod format_2;
mod inspection;
mod leftovers;
mod output_state;
mod parts;
mod project;
mod review;
mod side_files;

pub(crate) use carry_over::{carry_over_files, carry_over_from};
pub(crate) use causes::problem_of;
pub use causes::some_of;
pub(crate) use checker::{CheckContext, UnfinishedWork};
pub(crate) use comparison::oldest_of;
pub(crate) use conflicts::{allow_replacing, refuse_shared_outputs};
pub(crate) use final_check::final_check;
pub(crate) use format_2::{has_format_2_digest, store_old_values};
pub(crate) use gleaner_spec::named_by;
pub(crate) use inspection::HostInspector;
pub(crate) use output_state::{is_in_place, may_replace};
pub(crate) use parts::{inputs_digest, known_parts};
pub(crate) use project::{ProjectComparisons, keep_to_changes, project_use};
pub use review::RerunPolicy;
pub(crate) use review::{Purpose, RemainingWork, review, tasks_to_rerun};
