//! How a run went.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::text::indented;
use super::{count, document, printable};
use crate::domain::{Moment, Probability};
use crate::service::{Failure, Summary};
use crate::spec::Sweep;

/// Failures that differ in cause or in last words are shown separately, up to this many.
const KINDS_SHOWN: usize = 10;

pub(crate) fn text(sweep: &Sweep, summary: &Summary) -> String {
    let host = |id: crate::domain::HostId| &sweep.hosts[id.index()].name;
    let mut text = failures(sweep, &summary.failures);
    if let Some(first) = summary.strays.first() {
        text += &format!(
            "\n{} left files that are not declared as outputs. For example, {}: {}\n  kept in {}:{}\n",
            count(summary.strays.len(), "task"),
            sweep.task(first.task).label(),
            first.names.join(", "),
            host(first.host),
            first.kept
        );
    }
    if !summary.strays.is_empty() || summary.failures.iter().any(|failure| failure.kept.is_some()) {
        text += "`gleaner clean` removes the kept folders.\n";
    }
    if let Some(&first) = summary.stranded.first().filter(|_| !summary.was_interrupted) {
        let tasks = count(summary.stranded.len(), "task");
        text += &format!(
            "\nNo connected host could run {tasks}, such as {}. Check its `host`, `cpus` and `memory`.\n",
            sweep.task(first).label()
        );
    }
    if let Some(&first) = summary.outdated.first() {
        let (tasks, first) = (count(summary.outdated.len(), "reused task"), sweep.task(first).label());
        text += &format!(
            "\nInputs came out different this time for {tasks}, such as {first}. Run again with --rerun-changed.\n"
        );
    }

    let tally = summary.tally;
    let others = [
        (summary.reused, "reused"),
        (tally.failed, "failed"),
        (blocked(summary), "blocked"),
        (interrupted(summary), "left"),
    ];
    let others: String =
        others.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")).collect();
    let helpers = sweep.hosts.iter().zip(&summary.hosts).filter(|(_, host)| host.done > 0);
    let helpers: Vec<String> = helpers.map(|(host, summary)| format!("{} {}", host.name, summary.done)).collect();
    let helpers = if (2..=12).contains(&helpers.len()) { format!(" ({})", helpers.join(", ")) } else { String::new() };
    let opening = if summary.was_interrupted { "Interrupted: " } else { "" };
    text += &format!(
        "{}{opening}{} done{others} in {}{helpers}.\n",
        if text.is_empty() { "" } else { "\n" },
        tally.done,
        summary.elapsed
    );
    if tally.failed + interrupted(summary) > 0 {
        text += "Run the same command again to do what is left.\n";
    } else if !summary.postponed.is_empty() {
        text += &format!("The pilot leaves {}.\n", count(summary.postponed.len(), "task"));
    } else if tally.done == 0 && summary.reused > 0 {
        text += "Everything was done already; --rerun does it all again.\n";
    }
    printable(&text)
}

fn failures(sweep: &Sweep, failures: &[Failure]) -> String {
    let mut kinds: BTreeMap<(&str, &str), Vec<&Failure>> = BTreeMap::new();
    failures.iter().for_each(|failure| kinds.entry((&failure.reason, &failure.stderr)).or_default().push(failure));
    let mut kinds: Vec<Vec<&Failure>> = kinds.into_values().collect();
    kinds.iter_mut().for_each(|alike| alike.sort_by_key(|failure| failure.task));
    kinds.sort_by_key(|alike| alike[0].task);
    let mut text = String::new();
    for alike in kinds.iter().take(KINDS_SHOWN) {
        let Failure { task, host, reason, stderr, kept } = alike[0];
        let host = &sweep.hosts[host.index()].name;
        text += &format!("\n{} failed on {host}: {reason}\n{}", sweep.task(*task).label(), indented(stderr, "  | "));
        text.extend(kept.iter().map(|kept| format!("  kept in {host}:{kept}\n")));
        if alike.len() > 1 {
            let names: Vec<String> = alike[1..].iter().take(5).map(|failure| sweep.name(failure.task)).collect();
            text += &format!(
                "  {} more failed in the same way: {}{}\n",
                alike.len() - 1,
                names.join(", "),
                if alike.len() > 6 { ", ..." } else { "" }
            );
        }
    }
    match kinds.iter().skip(KINDS_SHOWN).map(Vec::len).sum::<usize>() {
        0 => text,
        more => text + &format!("\n{more} more failed; --json lists them all.\n"),
    }
}

/// Tasks that wait for one that failed, or for a host.
fn blocked(summary: &Summary) -> usize {
    summary.tally.blocked + summary.tally.left - interrupted(summary)
}

fn interrupted(summary: &Summary) -> usize {
    if summary.was_interrupted { summary.tally.left } else { 0 }
}

pub(crate) fn json(sweep: &Sweep, summary: &Summary, at: Moment) -> Value {
    let failures = summary.failures.iter().map(|Failure { task, host, reason, stderr, kept }| {
        json!({ "task": sweep.name(*task), "host": sweep.hosts[host.index()].name, "reason": reason, "stderr": stderr, "kept": kept })
    });
    let undeclared = summary.strays.iter().map(|strays| {
        json!({ "task": sweep.name(strays.task), "host": sweep.hosts[strays.host.index()].name, "files": strays.names, "kept": strays.kept })
    });
    let hosts = sweep
        .hosts
        .iter()
        .zip(&summary.hosts)
        .map(|(host, summary)| json!({ "id": host.name, "done": summary.done, "problem": summary.problem }));
    let fields = json!({
        "done": summary.tally.done,
        "reused": summary.reused,
        "failed": summary.tally.failed,
        "blocked": blocked(summary),
        "interrupted": interrupted(summary),
        "elapsed": summary.elapsed,
        "first_forecast": summary.promised(Probability::P50),
        "first_forecast_p10": summary.promised(Probability::P10),
        "first_forecast_p90": summary.promised(Probability::P90),
        "postponed": summary.postponed.len(),
        "copies": summary.copies,
        "outdated": Vec::from_iter(summary.outdated.iter().map(|&task| sweep.name(task))),
        "failures": Vec::from_iter(failures),
        "undeclared": Vec::from_iter(undeclared),
        "hosts": Vec::from_iter(hosts),
    });
    document(at, fields)
}
