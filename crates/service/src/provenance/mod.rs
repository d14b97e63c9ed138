//! Decides which results are still valid, for `run`, `submit`, a join, `retry` and `forecast` alike.
//!
//! A result is valid if a run from nothing would give it now: each part of its provenance is as it was, and its outputs
//! are as they were written. Start at `review`, which says what is left to do, and at `examination`, which compares
//! one result with the present. `final_check` does that once more when a sweep ends.

mod carry_over;
mod causes;
mod clashes;
mod columns;
mod comparison;
mod examination;
mod final_check;
mod format_2;
mod inspection;
mod leftovers;
mod outputs;
mod parts;
mod review;
mod shell_words;
mod side_files;
mod subjects;

pub(crate) use carry_over::{carry_over_files, carry_over_from};
pub(crate) use clashes::{allow_replacing, refuse_shared_outputs};
pub(crate) use comparison::oldest_of;
pub(crate) use examination::{Examiner, Unfinished};
pub(crate) use final_check::final_check;
pub(crate) use format_2::{digest_of_format_2, store_old_values};
pub(crate) use inspection::Inspector;
pub(crate) use outputs::{is_in_place, may_replace};
pub(crate) use parts::{inputs_digest, known_parts};
pub use review::RerunPolicy;
pub(crate) use review::{Left, review};
pub(crate) use subjects::named_by;
