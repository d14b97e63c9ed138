//! The benchmarks that `docs/benchmarks.md` lists: `cargo bench --bench targets -- [NAME…]`.
//!
//! They need an otherwise idle machine. The exit status says whether every target was met.

mod batch;
mod collector;
mod costs;
mod dashboard;
mod data;
mod figures;
mod ghs;
mod intervals;
mod machine;
mod matrices;
mod owner;
mod owners;
mod project;
mod promises;
mod recorded;
mod results;
mod scale;
mod server;
mod soak;
mod speed;
mod splits;
mod start;
#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../tests/support/mod.rs"]
mod support;
mod takeover;
mod task_list;
mod traces;
mod workflows;

use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let benchmarks: [(&str, &dyn Fn() -> bool); _] = [
        ("start", &start::measure),
        ("batch", &batch::measure),
        ("soak", &soak::measure),
        ("speed", &speed::measure),
        ("scale", &scale::measure),
        ("collector", &|| collector::measure(words.contains(&"record"))),
        ("owners", &owners::measure),
        ("matrices", &matrices::measure),
        ("costs", &costs::measure),
        ("data", &data::measure),
        ("project", &project::measure),
        ("server", &server::measure),
        ("promises", &promises::measure),
        ("ghs", &ghs::measure),
        ("dashboard", &dashboard::measure),
        ("task-list", &task_list::measure),
        ("results", &results::measure),
        ("takeover", &takeover::measure),
        ("split-race", &splits::race),
        ("split-memory", &splits::pass_large_file),
    ];
    let chosen = benchmarks.iter().filter(|(name, _)| words.is_empty() || words.contains(name));
    // The first three are this program playing other processes.
    let missed = match words[..] {
        ["burn", seconds] => return finish(owner::burn, seconds),
        ["recorder", seconds] => return finish(collector::record, seconds),
        ["filter"] => {
            splits::filter();
            0
        }
        ["machine"] => usize::from(!machine::measure()),
        ["machine", "with_hyperthreads"] => usize::from(!machine::measure_with_hyperthreads()),
        ["traces", folder] => usize::from(!traces::measure(folder.as_ref())),
        ["split-traces", folder] => usize::from(!splits::simulate(folder.as_ref())),
        ["recorded", folder, traces] => usize::from(!recorded::simulate(folder.as_ref(), traces.as_ref())),
        ["replays", ref files @ ..] if !files.is_empty() => usize::from(!recorded::replay(files)),
        ["intervals", folder] => usize::from(!intervals::measure(folder.as_ref())),
        ["workflows", folder, traces] => usize::from(!workflows::measure(folder.as_ref(), traces.as_ref())),
        _ if chosen.clone().next().is_none() => {
            let with_data = "`traces FOLDER`, `split-traces FOLDER`, `intervals FOLDER`, `workflows FOLDER TRACES`, \
                `recorded FOLDER TRACES`, `replays FILE…`";
            panic!("give {with_data}, or some of {:?}", benchmarks.map(|(name, _)| name))
        }
        _ => chosen.filter(|(_, measure)| !measure()).count(),
    };
    ExitCode::from(u8::from(missed > 0))
}

fn finish(play: fn(f64), seconds: &str) -> ExitCode {
    play(seconds.parse().unwrap());
    ExitCode::SUCCESS
}
