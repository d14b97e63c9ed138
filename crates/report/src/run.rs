//! How a sweep went.

use gleaner_api::documents::{Summary, SweepState, Trouble};
use gleaner_model::Seconds;

use crate::render::text::indented;
use crate::{count, printable};

/// Failures that differ in cause or in last words are shown separately, up to this many.
const KINDS_SHOWN: usize = 10;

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
    let (opening, given_up) =
        if summary.state == SweepState::Cancelled { ("Interrupted: ", "left") } else { ("", "cancelled") };
    let others = [
        (summary.reused, "reused"),
        (summary.failed, "failed"),
        (summary.blocked, "blocked"),
        (summary.interrupted, given_up),
    ];
    let others: String =
        others.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")).collect();
    let by_host = Vec::from_iter(
        summary.hosts.iter().filter(|host| host.done > 0).map(|host| format!("{} {}", host.id, host.done)),
    );
    let by_host = if (2..=12).contains(&by_host.len()) { format!(" ({})", by_host.join(", ")) } else { String::new() };
    text += &format!(
        "{}{opening}{} done{others} in {}{by_host}.\n",
        if text.is_empty() { "" } else { "\n" },
        summary.done,
        Seconds(summary.elapsed)
    );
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

fn failures(failures: &[Trouble]) -> String {
    let mut kinds: Vec<Vec<&Trouble>> = Vec::new();
    let mut text = String::new();
    for failure in failures {
        match kinds.iter().position(|alike| (&alike[0].reason, &alike[0].stderr) == (&failure.reason, &failure.stderr))
        {
            Some(kind) => kinds[kind].push(failure),
            None if kinds.len() < KINDS_SHOWN => kinds.push(vec![failure]),
            None => {}
        }
    }
    for alike in &kinds {
        let Trouble { label, host, reason, stderr, kept, .. } = alike[0];
        text += &format!(
            "\n{label} failed on {host}: {}\n{}",
            reason.as_deref().unwrap_or_default(),
            indented(stderr, "  | ")
        );
        if let Some(kept) = kept {
            text += &format!("  kept in {host}:{kept}\n");
        }
        if alike.len() > 1 {
            let names = Vec::from_iter(alike[1..].iter().take(5).map(|failure| failure.task.as_str())).join(", ");
            text += &format!(
                "  {} more failed in the same way: {names}{}\n",
                alike.len() - 1,
                if alike.len() > 6 { ", ..." } else { "" }
            );
        }
    }
    match failures.len() - kinds.iter().map(Vec::len).sum::<usize>() {
        0 => text,
        more => text + &format!("\n{more} more failed; --json lists them all.\n"),
    }
}
