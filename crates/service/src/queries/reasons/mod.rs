//! Puts states and their reasons into words, for the terminal and the page alike. `standing` is for a sweep, and
//! `task_reasons` for the tasks in `task_rows`. `why` goes into detail, with `shortages` for what tasks lack.

mod parts;
pub(crate) mod shortages;
pub(crate) mod standing;
pub(crate) mod task_reasons;
pub(crate) mod task_rows;
pub(crate) mod why;
