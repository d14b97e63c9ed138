//! How a sweep went.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gleaner_api::documents::{Summary, SweepState, Trouble};
use gleaner_model::Seconds;

use crate::render::text::indented;
use crate::{count, printable};

const CAUSES_SHOWN: usize = 10;
const TASKS_NAMED: usize = 5;

pub fn text(summary: &Summary) -> String {
    let mut text = failures(&summary.failures);
    if let Some(Trouble { label, host, files, kept, .. }) = summary.undeclared.first() {
        let tasks = count(summary.undeclared.len(), "task");
        let files = files.join(", ");
        let kept = kept.as_deref().unwrap_or_default();
        text += &format!(
            "\n{tasks} left files that are not declared as outputs. For example, {label}: {files}\n  kept in {host}:{kept}\n"
        );
    }
    if summary.undeclared.iter().chain(&summary.failures).any(|trouble| trouble.kept.is_some()) {
        text += "`gleaner clean` removes the kept folders.\n";
    }
    if let Some(reason) = summary.reason.as_ref().filter(|_| summary.changes.is_none()) {
        text += &format!("\nIt is not complete: {reason}.\n");
    }
    if let Some(changes) = &summary.changes {
        let tasks = count(summary.outdated.len(), "finished task");
        text += &format!(
            "\nThis has changed for {tasks} since the sweep began: {changes}.\n\
             Run again with --rerun-changed to bring them up to date, or with --keep to keep their results.\n"
        );
    }
    let (opening, given_up) = match summary.state {
        SweepState::Cancelled => ("Interrupted: ", "left"),
        _ if summary.stopped => ("Stopped: ", "left"),
        _ => ("", "cancelled"),
    };
    let others = [
        (summary.reused, "reused"),
        (summary.skipped, "skipped"),
        (summary.failed, "failed"),
        (summary.blocked, "blocked"),
        (summary.interrupted, given_up),
    ];
    let others: String =
        others.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")).collect();
    let records: f64 = summary.hosts.iter().map(|host| host.records as f64).sum();
    let by_host = Vec::from_iter(summary.hosts.iter().filter_map(|host| match summary.done {
        // The sweep's one task is a divisible load, which no one host has done.
        1 if records > 0.0 => {
            (host.records > 0).then(|| format!("{} {:.0}%", host.id, 100.0 * host.records as f64 / records))
        }
        _ => (host.done > 0).then(|| format!("{} {}", host.id, host.done)),
    }));
    let by_host = if (2..=12).contains(&by_host.len()) { format!(" ({})", by_host.join(", ")) } else { String::new() };
    text += &format!(
        "{}{opening}{} done{others} in {}{by_host}.\n",
        if text.is_empty() { "" } else { "\n" },
        summary.done,
        Seconds(summary.elapsed)
    );
    for split in summary.splits.iter().filter(|split| split.done > 0) {
        text += &format!("{} has {split} done, which are kept.\n", split.label);
    }
    if summary.failed + summary.interrupted > 0 {
        text += &format!(
            "Run the same command again to do what is left, or `gleaner retry {}` if no command or setting has to change.\n",
            summary.name
        );
    } else if summary.postponed > 0 {
        text += &format!("The pilot leaves {}.\n", count(summary.postponed, "task"));
    } else if summary.done + summary.blocked == 0 {
        text += "Everything was done already; --rerun does it all again.\n";
    }
    printable(&text)
}

/// One example of each cause, with the commonest first.
fn failures(failures: &[Trouble]) -> String {
    let mut by_cause = BTreeMap::<_, Vec<(usize, &Trouble)>>::new();
    for (position, failure) in failures.iter().enumerate() {
        by_cause.entry(&failure.cause).or_default().push((position, failure));
    }
    let mut groups = Vec::from_iter(by_cause.into_values());
    groups.sort_by_key(|alike| (Reverse(alike.len()), alike[0].0));
    let mut text = String::new();
    for alike in groups.iter().take(CAUSES_SHOWN) {
        text += &example(alike[0].1);
        let others = alike.len() - 1;
        if others > 0 {
            let names = Vec::from_iter(alike[1..].iter().take(TASKS_NAMED).map(|(_, failure)| failure.task.as_str()));
            let ellipsis = if others > TASKS_NAMED { ", ..." } else { "" };
            text += &format!("  {others} more failed in the same way: {}{ellipsis}\n", names.join(", "));
        }
    }
    if let Some(rest) = groups.get(CAUSES_SHOWN..).filter(|rest| !rest.is_empty()) {
        let tasks: usize = rest.iter().map(Vec::len).sum();
        text += &format!("\n{tasks} more failed, for {}; --json lists them all.\n", count(rest.len(), "other cause"));
    }
    text
}

fn example(Trouble { label, host, reason, error, stderr, kept, .. }: &Trouble) -> String {
    let mut text = format!("\n{label} failed on {host}: {}\n", reason.as_deref().unwrap_or_default());
    // A long stack pushes the error out of the last lines, and some programs print theirs on standard output.
    let is_shown =
        |error: &&String| error.split_whitespace().all(|word| stderr.contains(word.trim_matches('`')) || word == "at");
    if let Some(error) = error.as_ref().filter(|error| !is_shown(error)) {
        text += &format!("  | {error}\n{}", if stderr.is_empty() { "" } else { "  | ...\n" });
    }
    text += &indented(stderr, "  | ");
    if let Some(kept) = kept {
        text += &format!("  kept in {host}:{kept}\n");
    }
    text
}
