//! The benchmarks of `docs/benchmarks.md`: `cargo bench --bench targets -- [collector] [matrices] [start] [record]`.
//!
//! They need an otherwise idle machine. The exit status says whether every target was met.

mod collector;
mod matrices;
mod owner;
mod start;
#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let wants = |name| words.is_empty() || words.contains(&name);
    // The first two are this program playing other processes.
    match words[..] {
        ["burn", seconds] => owner::burn(seconds.parse().unwrap()),
        ["recorder", seconds] => collector::record(seconds.parse().unwrap()),
        _ => {
            let starts_in_time = !wants("start") || start::measure();
            let is_accurate = !wants("collector") || collector::measure(words.contains(&"record"));
            let plans_well = !wants("matrices") || matrices::measure();
            return ExitCode::from(u8::from(!(starts_in_time && is_accurate && plans_well)));
        }
    }
    ExitCode::SUCCESS
}
