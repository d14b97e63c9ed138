//! The flag that says when failures stop a sweep.

use clap::Args;

use super::values::max_fails;

#[derive(Args, Clone, Copy)]
pub(crate) struct FailureArgs {
    /// Stop once this many tasks have failed, or with `none` never. By default a sweep stops only if its first tasks all
    /// fail alike
    #[arg(long, value_name = "N", value_parser = max_fails)]
    pub(crate) max_fails: Option<u32>,
}
