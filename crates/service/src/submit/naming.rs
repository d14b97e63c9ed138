//! What a sweep is called if the user gives it no name.

use std::path::Path;

use gleaner_model::code_ending;
use gleaner_spec::Sweep;

use super::origin::{LONGEST_NAME, check_name};

/// Programs that run a script. Their names may end in a version, as in `python3.12`.
const INTERPRETERS: [&str; 19] = [
    "python", "pypy", "ipython", "Rscript", "R", "julia", "node", "perl", "ruby", "php", "lua", "octave", "java",
    "torchrun", "sh", "bash", "dash", "zsh", "ksh",
];
/// Programs that run another program.
const LAUNCHERS: [&str; 20] = [
    "env",
    "exec",
    "nice",
    "nohup",
    "time",
    "timeout",
    "stdbuf",
    "taskset",
    "mpirun",
    "mpiexec",
    "srun",
    "xvfb-run",
    "uv",
    "poetry",
    "pipenv",
    "pixi",
    "conda",
    "mamba",
    "micromamba",
    "accelerate",
];
const SUBCOMMANDS: [&str; 4] = ["run", "launch", "CMD", "BATCH"];
/// Options of those programs that a value follows, which could be taken for the script.
const OPTIONS_WITH_VALUES: [&str; 12] =
    ["-n", "-p", "-W", "-X", "-cp", "--name", "--prefix", "--python", "--with", "--project", "--extra", "--group"];

/// A name after the file that has the sweep's first task, or else after that task's script or program.
pub(crate) fn default_name(sweep: &Sweep) -> String {
    let task = sweep.task(sweep.first_task());
    let words = Vec::from_iter(task.argv.iter().map(String::as_str));
    let script = script_of(&words).filter(|_| sweep.position(sweep.first_task()).is_flag());
    script.and_then(as_name).unwrap_or_else(|| program_name(sweep))
}

/// A name after that file, or else after the command's first word. The sweep answers to this one too.
pub(crate) fn program_name(sweep: &Sweep) -> String {
    let place = sweep.position(sweep.first_task());
    let task = sweep.task(sweep.first_task());
    let program = match &task.argv[..] {
        [shell, flag, text] if shell == "sh" && flag == "-c" => text.split_whitespace().next().unwrap_or_default(),
        argv => &argv[0],
    };
    as_name(stem(if place.is_flag() { program } else { &place.source })).unwrap_or_else(|| "sweep".into())
}

fn as_name(word: &str) -> Option<String> {
    Some(String::from_iter(word.chars().take(LONGEST_NAME / 2))).filter(|name| check_name(name).is_ok())
}

fn stem(path: &str) -> &str {
    Path::new(path).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// The script, module or program that a command runs behind its interpreters and launchers. `None` if it has none of
/// those and is no script itself.
fn script_of<'a>(words: &[&'a str]) -> Option<&'a str> {
    let mut runner = None;
    let mut words = words.iter().copied();
    while let Some(word) = words.next() {
        let program = word.rsplit('/').next().unwrap_or_default();
        let program = program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        let is_shell = runner.is_some_and(|runner: &str| runner.ends_with("sh"));
        match word {
            _ if INTERPRETERS.contains(&program) || LAUNCHERS.contains(&program) => runner = Some(program),
            _ if word.contains('=') => {}
            _ if runner.is_none() => {
                return (word.starts_with("./") || code_ending(word.as_ref()).is_some()).then(|| stem(word));
            }
            _ if is_shell && word.starts_with('-') && word.ends_with('c') => return script_in_text(words.next()?),
            "-c" | "-e" if !is_shell => return None,
            "-m" if !is_shell => return words.next(),
            "-o" | "-euo" | "-eo" if is_shell => drop(words.next()),
            _ if OPTIONS_WITH_VALUES.contains(&word) => drop(words.next()),
            _ if word.starts_with('-') || SUBCOMMANDS.contains(&word) || is_amount(word) => {}
            _ => return Some(stem(word)),
        }
    }
    None
}

/// Whether the word is a launcher's count or time, as `4` or `30s`.
fn is_amount(word: &str) -> bool {
    word.trim_end_matches(['s', 'm', 'h', 'd']).parse::<f64>().is_ok()
}

/// The first script that shell text runs. A name needs no exact reading of quotes.
fn script_in_text(text: &str) -> Option<&str> {
    text.split([';', '&', '|', '\n', '(', ')']).find_map(|command| {
        let command = command.split(['<', '>']).next().unwrap_or_default();
        script_of(&Vec::from_iter(command.split_whitespace().map(|word| word.trim_matches(['"', '\'']))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_behind_interpreters_and_launchers() {
        for (command, expected) in [
            ("python3 train.py --lr 1", Some("train")),
            (".venv/bin/python3.12 -u -W ignore src/fit.py", Some("fit")),
            ("python -m pkg.train data.py", Some("pkg.train")),
            ("Rscript --vanilla model.R", Some("model")),
            ("R CMD BATCH model.R", Some("model")),
            ("bash -e 01_align.sh", Some("01_align")),
            ("uv run --with numpy x.py", Some("x")),
            ("conda run -n lab python -m pkg", Some("pkg")),
            ("env A=1 timeout 30s mpirun -n 4 ./sim in.dat", Some("sim")),
            ("java -Xmx4g -jar tool.jar", Some("tool")),
            ("sh -c 'mkdir -p out && cd out; X=1 python3 \"../run.py\" > log'", Some("run")),
            ("sh -c 'echo a.py | wc'", None),
            ("python3 -c 'print(1)'", None),
            ("gzip notes.py", None),
            ("python3", None),
        ] {
            let words = shlex::split(command).unwrap();
            assert_eq!(script_of(&Vec::from_iter(words.iter().map(String::as_str))), expected, "{command}");
        }
    }
}
