//! The files and globs that parameters take their values from. They are read before any task runs, so none may depend
//! on what a task of the same sweep writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, Task, normalize};
use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use super::{Position, Problem, Problems};

const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

/// Where one parameter or table takes its values from. Its paths are absolute.
#[derive(Debug)]
pub(super) struct Lookup {
    place: Position,
    /// As the user wrote it.
    written: String,
    file: FileRef,
    /// `None` for a file of lines or a table.
    glob: Option<Glob>,
}

#[derive(Debug)]
struct Glob {
    /// One for each part of the path, and `None` for `**`.
    parts: Vec<Option<Pattern>>,
    matches: BTreeSet<String>,
}

impl Lookup {
    pub(super) fn of_file(place: &Position, written: &str, path: &Path) -> Self {
        let file = FileRef::literal(path.display().to_string());
        Self { place: place.clone(), written: written.into(), file, glob: None }
    }

    /// `pattern` and `matches` are spelled from `base`.
    pub(super) fn of_glob(place: &Position, written: &str, pattern: &FileRef, matches: &[String], base: &Path) -> Self {
        let file = pattern.under(base);
        let text = if file.is_glob { file.path.clone() } else { Pattern::escape(&file.path) };
        let parts = text.split('/').map(|part| Pattern::new(part).ok().filter(|_| part != "**")).collect();
        let matches = matches.iter().map(|found| normalize(&base.join(found)).display().to_string()).collect();
        Self { place: place.clone(), written: written.into(), file, glob: Some(Glob { parts, matches }) }
    }
}

impl Glob {
    /// The path that the glob would match once `output` is written: the output itself, or a folder that holds it.
    fn would_match<'a>(&self, output: &'a str) -> Option<&'a str> {
        let mut paths = Path::new(output).ancestors().filter_map(Path::to_str);
        paths.find(|path| matches_parts(&self.parts, &Vec::from_iter(path.split('/'))))
    }

    fn has_match_in(&self, output: &FileRef) -> bool {
        let start = output.fixed_start();
        let mut near = self.matches.range(start.to_owned()..).take_while(|path| path.starts_with(start));
        near.any(|path| output.covers(path))
    }

    /// Whether the task is one of those that the glob's matches make.
    fn drives(&self, task: &Task) -> bool {
        let mut paths = task.params.iter().map(|(_, value)| normalize(&task.base.join(value)));
        paths.any(|path| self.matches.contains(&*path.to_string_lossy()))
    }
}

/// As when a parameter's glob is expanded, only the last name needs its leading dot written out.
fn matches_parts(parts: &[Option<Pattern>], names: &[&str]) -> bool {
    match (parts, names) {
        ([], []) => true,
        ([None, rest @ ..], _) => (0..=names.len()).any(|skipped| matches_parts(rest, &names[skipped..])),
        ([Some(pattern), rest @ ..], [name, deeper @ ..]) => {
            let options = MatchOptions { require_literal_leading_dot: deeper.is_empty(), ..FileRef::GLOBBING };
            pattern.matches_with(name, options) && matches_parts(rest, deeper)
        }
        _ => false,
    }
}

/// False only if no path can match both globs, judged by the fixed text at each end of each part.
fn may_overlap(one: &str, other: &str) -> bool {
    let pairs = one.split('/').zip(other.split('/'));
    pairs.take_while(|&(one, other)| one != "**" && other != "**").all(|(one, other)| {
        let is_fixed = |part: &str| !part.contains(WILDCARDS);
        if is_fixed(one) || is_fixed(other) {
            let (name, pattern) = if is_fixed(one) { (one, other) } else { (other, one) };
            return Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name));
        }
        let starts = [one, other].map(|part| part.split(WILDCARDS).next().unwrap_or_default());
        let ends = [one, other].map(|part| part.rsplit(WILDCARDS).next().unwrap_or_default());
        (starts[0].starts_with(starts[1]) || starts[1].starts_with(starts[0]))
            && (ends[0].ends_with(ends[1]) || ends[1].ends_with(ends[0]))
    })
}

/// How an output bears on a lookup.
enum Bearing {
    None,
    Certain,
    /// It goes into a folder that is matched already, which matters only if tasks made that folder.
    InMatchedFolder(PathBuf),
}

fn bearing(lookup: &Lookup, task: &Task, output: &FileRef) -> Bearing {
    let pattern = &lookup.file;
    let Some(glob) = &lookup.glob else {
        return if output.covers(&pattern.path) { Bearing::Certain } else { Bearing::None };
    };
    if output.covers(pattern.root()) || glob.has_match_in(output) {
        return Bearing::Certain;
    }
    match glob.would_match(if output.is_glob { output.root() } else { &output.path }) {
        Some(folder) if !glob.matches.contains(folder) => return Bearing::Certain,
        Some(_) if glob.drives(task) => return Bearing::None,
        Some(folder) => return Bearing::InMatchedFolder(folder.into()),
        None => {}
    }
    let depth = |file: &FileRef| file.path.split('/').count();
    let is_reached = if output.is_glob {
        // `{f}.*` could match `a.txt.txt`, but is not taken to feed `*.txt` unless it has done so.
        let is_as_deep = depth(output) >= depth(pattern) || pattern.path.contains("**") || glob.matches.is_empty();
        pattern.covers(&output.path) || is_as_deep && !glob.drives(task) && may_overlap(&pattern.path, &output.path)
    } else {
        // Nothing says whether an output is a folder, but a glob that matches nothing else was meant for its files.
        glob.matches.is_empty() && Path::new(&output.path).extension().is_none() && pattern.reaches_into(&output.path)
    };
    if is_reached { Bearing::Certain } else { Bearing::None }
}

/// Compares a sweep's lookups with its outputs, one task at a time.
#[derive(Default)]
pub(super) struct LookupCheck {
    /// For each lookup that an output certainly bears on, by position: the reason to refuse it.
    refusals: Vec<(usize, Problem)>,
    /// The same for each matched folder that may have been made by tasks.
    doubts: Vec<(PathBuf, usize, Problem)>,
    doubted: BTreeSet<(usize, PathBuf)>,
}

impl LookupCheck {
    /// `output` is named as the task names it, and `whole` from the root of the file system.
    pub(super) fn add_output(&mut self, lookups: &[Lookup], task: &Task, output: &FileRef, whole: &FileRef) {
        for (position, lookup) in lookups.iter().enumerate() {
            let (start, output_start) = (lookup.file.fixed_start(), whole.fixed_start());
            let is_apart = !start.starts_with(output_start) && !output_start.starts_with(start);
            if is_apart || self.refusals.iter().any(|(refused, _)| *refused == position) {
                continue;
            }
            match bearing(lookup, task, whole) {
                Bearing::None => {}
                Bearing::Certain => self.refusals.push((position, refusal(lookup, task, output))),
                Bearing::InMatchedFolder(folder) => {
                    if self.doubted.insert((position, folder.clone())) {
                        self.doubts.push((folder, position, refusal(lookup, task, output)));
                    }
                }
            }
        }
    }

    /// The refusals are obstacles, so that a sweep which was stored with one still loads.
    pub(super) fn report(&self, lookups: &[Lookup], is_output: impl Fn(&Path) -> bool, problems: &mut Problems) {
        let is_made_by_tasks = |folder: &Path| {
            let mut entries = WalkDir::new(folder).into_iter().flatten();
            entries.all(|entry| entry.file_type().is_dir() || is_output(entry.path()))
        };
        let confirmed = self.doubts.iter().filter(|(folder, ..)| is_made_by_tasks(folder));
        let certain = self.refusals.iter().map(|(position, problem)| (position, problem));
        let mut reported = BTreeSet::new();
        for (&position, problem) in certain.chain(confirmed.map(|(_, position, problem)| (position, problem))) {
            if !reported.insert(position) {
                continue;
            }
            // That the file is missing, or that nothing matches, would only mislead.
            if problems.errors.remove_on(&lookups[position].place) {
                problems.errors.add(problem.clone());
            } else {
                problems.obstacles.add(problem.clone());
            }
        }
    }
}

fn refusal(lookup: &Lookup, task: &Task, output: &FileRef) -> Problem {
    let Lookup { written, place, glob, .. } = lookup;
    let (label, output) = (task.label(), &output.path);
    let in_two_steps = "run the task that writes it as a sweep of its own first";
    match glob {
        Some(_) => place
            .problem(format!(
                "the glob `{written}` is expanded before any task runs, but it takes in `{output}`, an output of `{label}`"
            ))
            .suggest(format!("narrow the glob or put the output elsewhere; if it is meant, {in_two_steps}")),
        None => place
            .problem(format!("`{written}` is read before any task runs, but `{label}` writes it, as `{output}`"))
            .suggest(in_two_steps),
    }
}
