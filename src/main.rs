//! gleaner runs parameter sweeps on the spare cycles of shared machines.
//!
//! This crate is the command: its arguments, its terminal output and its exit status. Start at `cli::main`.
//! `docs/architecture.md` describes the crates below it.

mod cli;
mod logging;

fn main() -> std::process::ExitCode {
    cli::main()
}
