//! The examples in `--help`.

use clap::{Command, CommandFactory};

use super::Cli;

/// Each command's examples, after the words that name it. A command with an `after_help` of its own is not here.
const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "gleaner",
        &[
            "gleaner init",
            "gleaner run --param x=1..9 -- echo {x}",
            "gleaner run --hosts ws1,ws2 --param x=1..9 --input model/ --output out/{x}.csv -- ./sim {x}",
            "gleaner forecast sweep.xml hosts.xml --deadline 'fri 17:00'",
            "gleaner results --value loss --csv > results.csv",
            "gleaner --server lab submit sweep.xml",
        ],
    ),
    (
        "gleaner run",
        &[
            "gleaner run sweep.xml hosts.xml",
            "gleaner run sweep.xml --rerun --where seed=3 --dry-run",
            "gleaner run --keep-order --tag --max-fails 3 --param f='*.txt' -- wc -l {f}",
            "gleaner run --param x=1..9 -- echo {x}",
            "gleaner run --hosts ws1,ws2 --param x=1..9 --input model/ --output out/{x}.csv -- ./sim {x}",
        ],
    ),
    ("gleaner fetch", &["gleaner --server lab fetch", "gleaner --server lab fetch fit --force"]),
    ("gleaner check", &["gleaner check sweep.xml hosts.xml", "gleaner check --param x=0.1..0.5:0.1 -- ./sim {x}"]),
    (
        "gleaner forecast",
        &[
            "gleaner forecast sweep.xml hosts.xml --deadline 'fri 17:00'",
            "gleaner forecast sweep.xml --pilot 10 --what-if",
            "gleaner forecast",
        ],
    ),
    ("gleaner plan", &["gleaner plan sweep.xml hosts.xml", "gleaner plan sweep.xml --policy ghs --svg plan.svg"]),
    ("gleaner submit", &["gleaner submit sweep.xml --name fit", "gleaner submit sweep.xml --deadline 8h --frugal"]),
    ("gleaner status", &["gleaner status", "gleaner status fit --watch", "gleaner status fit --state failed"]),
    ("gleaner wait", &["gleaner wait", "gleaner wait fit --timeout 2h"]),
    ("gleaner logs", &["gleaner logs --failed --stderr", "gleaner logs fit --where seed=3 --follow"]),
    (
        "gleaner results",
        &[
            "gleaner results",
            "gleaner results fit --where rate=0.1 --value loss,test.accuracy",
            "gleaner results --all-values --csv > results.csv",
        ],
    ),
    ("gleaner why", &["gleaner why", "gleaner why fit --where seed=3"]),
    ("gleaner ui", &["gleaner ui", "gleaner ui fit --no-open --port 8642"]),
    ("gleaner report", &["gleaner report", "gleaner report fit -o fit.html"]),
    ("gleaner pause", &["gleaner pause", "gleaner pause fit --now"]),
    ("gleaner resume", &["gleaner resume fit"]),
    ("gleaner cancel", &["gleaner cancel fit", "gleaner cancel fit --where rate=0.5"]),
    ("gleaner retry", &["gleaner retry", "gleaner retry fit --group large"]),
    ("gleaner queue", &["gleaner queue"]),
    (
        "gleaner set",
        &[
            "gleaner set fit --timeout 4h --deadline 'mon 9:00'",
            "gleaner set fit --where size=large --memory 16G --priority 1",
            "gleaner set fit --priority 5",
            "gleaner set fit --share 3 --limit none --urgent=no",
        ],
    ),
    ("gleaner account", &["gleaner account", "gleaner account students --share 2 --limit 40"]),
    ("gleaner host", &["gleaner host list", "gleaner host add ws1 ws2", "gleaner host doctor --hosts ws1"]),
    ("gleaner host list", &["gleaner host list", "gleaner host list --hosts ws1,ws2"]),
    ("gleaner host doctor", &["gleaner host doctor hosts.xml", "gleaner host doctor --hosts ws1"]),
    ("gleaner host add", &["gleaner host add ws1 4/ws2", "gleaner host add hosts.xml --sweep fit"]),
    ("gleaner host remove", &["gleaner host remove ws1"]),
    ("gleaner host drain", &["gleaner host drain ws1", "gleaner host drain ws1 ws2 --now"]),
    (
        "gleaner host reserve",
        &[
            "gleaner host reserve ws1 --until 2h",
            "gleaner host reserve ws1 ws2 --from 'fri 9:00' --until 17:00 --account students",
        ],
    ),
    ("gleaner host release", &["gleaner host release ws1"]),
    ("gleaner host login", &["gleaner host login gateway", "gleaner host login ws1 --ssh-config lab/ssh_config"]),
    ("gleaner host logout", &["gleaner host logout gateway"]),
    ("gleaner host enable", &["gleaner host enable ws1"]),
    ("gleaner history", &["gleaner history import load.csv --hosts ws1", "gleaner history export > all.csv"]),
    ("gleaner backtest", &["gleaner backtest", "gleaner backtest load.csv --work 1h,8h --svg backtest.svg"]),
    ("gleaner clean", &["gleaner clean", "gleaner clean fit --forget"]),
    ("gleaner serve", &["gleaner serve", "gleaner serve --listen 8642"]),
    ("gleaner service", &["gleaner service install"]),
    ("gleaner service install", &["gleaner service install", "gleaner service install -- --listen 8642"]),
    ("gleaner service uninstall", &["gleaner service uninstall"]),
    ("gleaner shutdown", &["gleaner shutdown"]),
    ("gleaner init", &["gleaner init", "gleaner init fit.xml --ssh-config lab/ssh_config"]),
    (
        "gleaner completions",
        &[
            "gleaner completions bash > ~/.local/share/bash-completion/completions/gleaner",
            "gleaner completions fish > ~/.config/fish/completions/gleaner.fish",
        ],
    ),
    ("gleaner man", &["gleaner man | man -l -", "gleaner man > ~/.local/share/man/man1/gleaner.1"]),
];

/// The command line's grammar, with its examples.
pub(crate) fn grammar() -> Command {
    with_examples(Cli::command(), "gleaner")
}

fn with_examples(command: Command, words: &str) -> Command {
    let command = command.mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        with_examples(inner, &words)
    });
    match EXAMPLES.iter().find(|(name, _)| *name == words) {
        Some((_, examples)) => command.after_help(format!("Examples:\n  {}", examples.join("\n  "))),
        None => command,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(command: &Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (_, examples) = help.split_once("Examples:\n").unwrap_or_else(|| panic!("{command} has no examples"));
        for example in examples.lines() {
            let words = shlex::split(example).unwrap().into_iter().skip_while(|word| word != "gleaner");
            let words = Vec::from_iter(words.take_while(|word| word != "|" && word != ">"));
            assert!(words.iter().any(|word| word == command.get_name()), "{example} is not about {command}");
            grammar().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
        command.get_subcommands().filter(|inner| !inner.is_hide_set()).for_each(check);
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        check(&grammar());
    }
}
