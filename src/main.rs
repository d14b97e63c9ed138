//! gleaner runs parameter sweeps on the spare cycles of shared machines.
//!
//! `docs/architecture.md` gives the order of these modules. Each uses only those before it.

mod actuators;
mod agent;
mod api;
mod cli;
mod dispatch;
mod documents;
mod domain;
mod engine;
mod forecast;
mod predict;
mod protocol;
mod queue;
mod report;
#[cfg(test)]
mod scenario;
mod schedule;
mod service;
mod simulate;
mod spec;
mod store;
mod web;

fn main() -> std::process::ExitCode {
    cli::main()
}
