//! Follows each page of `docs/how-to/` as a reader would. `docs/testing.md` says what each kind of block means.

use std::path::Path;
use std::{env, thread};

use super::{blocks, page, pages, shell, try_shell, workplace};
use crate::support::Lab;

#[test]
fn every_how_to_page_works_as_it_says() {
    let chosen = env::var_os("GLEANER_HOW_TO");
    let mut how_tos = pages();
    how_tos.retain(|path| path.starts_with(page("docs/how-to")));
    // This page needs the wheel, so the Python package's tests follow it.
    how_tos.retain(|path| !path.ends_with("optuna.md"));
    how_tos.retain(|path| chosen.is_none() || path.file_stem() == chosen.as_deref());
    assert!(!how_tos.is_empty(), "there is no such page");
    thread::scope(|scope| {
        for path in &how_tos {
            // A panic names its thread, and so the page.
            let reader = thread::Builder::new().name(path.file_name().unwrap().display().to_string());
            reader.spawn_scoped(scope, || follow(path)).unwrap();
        }
    });
}

fn follow(page: &Path) {
    let (lab, _pool) = workplace();
    let mut has_run = false;
    for (kind, code) in blocks(page) {
        match (kind.as_str(), kind.split_once(" title=")) {
            (_, Some((_, name))) => lab.write(name.trim_matches('"'), &code),
            ("sh", _) => drop(shell(&lab, &code)),
            ("console", _) => replay(&lab, &code),
            _ => continue,
        }
        has_run |= code.contains("gleaner ");
    }
    assert!(has_run, "the page runs no command");
}

/// Runs each command of a transcript, and compares what it prints with what the page shows.
fn replay(lab: &Lab, transcript: &str) {
    let transcript = format!("\n{}", transcript.replace("\\\n", ""));
    for exchange in transcript.split("\n$ ").skip(1) {
        let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
        if shown.trim().is_empty() {
            shell(lab, command);
            continue;
        }
        let printed = String::from_utf8(try_shell(lab, &format!("exec 2>&1; {command}")).stdout).unwrap();
        let mut lines = printed.lines();
        for expected in shown.lines().filter(|line| !["", "..."].contains(&line.trim())) {
            assert!(lines.any(|line| is_shown_as(line, expected)), "{command}\nprinted no `{expected}` in:\n{printed}");
        }
    }
}

fn is_shown_as(line: &str, shown: &str) -> bool {
    let squeezed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let pattern = Vec::from_iter(squeezed(shown).split("...").map(glob::Pattern::escape)).join("*");
    glob::Pattern::new(&pattern).unwrap().matches(&squeezed(line))
}
