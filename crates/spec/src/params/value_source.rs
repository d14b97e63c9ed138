//! The files and globs that parameters take their values from. They are read before any task runs, so none may depend
//! on what a task of the same sweep writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, Task, normalize};
use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use crate::{Position, Problem, Problems};

const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

/// Where one parameter or table takes its values from. Its paths are absolute.
#[derive(Debug)]
pub(crate) struct ValueSource {
    position: Position,
    /// The path or the pattern as the user wrote it.
    written: String,
    file: FileRef,
    /// `None` for a file of lines or a table.
    glob: Option<Glob>,
}

#[derive(Debug)]
struct Glob {
    /// A pattern for each part of the path, or `None` for `**`.
    parts: Vec<Option<Pattern>>,
    matches: BTreeSet<String>,
}

impl ValueSource {
    pub(crate) fn of_file(position: &Position, written: &str, path: &Path) -> Self {
        let file = FileRef::literal(path.display().to_string());
        Self { position: position.clone(), written: written.into(), file, glob: None }
    }

    /// `pattern` and `matches` are spelled from `base`.
    pub(crate) fn of_glob(
        position: &Position,
        written: &str,
        pattern: &FileRef,
        matches: &[String],
        base: &Path,
    ) -> Self {
        let file = pattern.under(base);
        let text = if file.is_glob { file.path.clone() } else { Pattern::escape(&file.path) };
        let parts = text.split('/').map(|part| Pattern::new(part).ok().filter(|_| part != "**")).collect();
        let matches = matches.iter().map(|found| normalize(&base.join(found)).display().to_string()).collect();
        Self { position: position.clone(), written: written.into(), file, glob: Some(Glob { parts, matches }) }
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

/// Whether an output changes the values that a source gives.
enum Overlap {
    None,
    Certain,
    /// The output goes into a folder that is matched already, which matters only if tasks made that folder.
    InMatchedFolder(PathBuf),
}

fn overlap(source: &ValueSource, task: &Task, output: &FileRef) -> Overlap {
    let pattern = &source.file;
    let Some(glob) = &source.glob else {
        return if output.covers(&pattern.path) { Overlap::Certain } else { Overlap::None };
    };
    if output.covers(pattern.root()) || glob.has_match_in(output) {
        return Overlap::Certain;
    }
    match glob.would_match(if output.is_glob { output.root() } else { &output.path }) {
        Some(folder) if !glob.matches.contains(folder) => return Overlap::Certain,
        Some(_) if glob.drives(task) => return Overlap::None,
        Some(folder) => return Overlap::InMatchedFolder(folder.into()),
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
    if is_reached { Overlap::Certain } else { Overlap::None }
}

/// Compares a sweep's value sources with its outputs, one task at a time. A source is known by its index.
#[derive(Default)]
pub(crate) struct ValueSourceCheck {
    /// Each source that an output certainly changes, with the reason to refuse it.
    refusals: Vec<(usize, Problem)>,
    /// Each matched folder that may have been made by tasks, with its source and the reason to refuse that if it was.
    doubts: Vec<(PathBuf, usize, Problem)>,
    /// The sources and folders that `doubts` holds.
    doubted: BTreeSet<(usize, PathBuf)>,
}

impl ValueSourceCheck {
    /// Compares one output with the sources. `output` is named as the task names it, and `whole` by its absolute path.
    pub(crate) fn add_output(&mut self, sources: &[ValueSource], task: &Task, output: &FileRef, whole: &FileRef) {
        for (index, source) in sources.iter().enumerate() {
            let start = source.file.fixed_start();
            let output_start = whole.fixed_start();
            let is_apart = !start.starts_with(output_start) && !output_start.starts_with(start);
            if is_apart || self.refusals.iter().any(|(refused, _)| *refused == index) {
                continue;
            }
            match overlap(source, task, whole) {
                Overlap::None => {}
                Overlap::Certain => self.refusals.push((index, refusal(source, task, output))),
                Overlap::InMatchedFolder(folder) => {
                    if self.doubted.insert((index, folder.clone())) {
                        self.doubts.push((folder, index, refusal(source, task, output)));
                    }
                }
            }
        }
    }

    /// Adds the refusals to `problems`. They are obstacles, so that a sweep which was stored with one still loads.
    pub(crate) fn report(&self, sources: &[ValueSource], is_output: impl Fn(&Path) -> bool, problems: &mut Problems) {
        let is_made_by_tasks = |folder: &Path| {
            // An entry that cannot be read says nothing either way.
            let mut entries = WalkDir::new(folder).into_iter().flatten();
            entries.all(|entry| entry.file_type().is_dir() || is_output(entry.path()))
        };
        let confirmed = self.doubts.iter().filter(|(folder, ..)| is_made_by_tasks(folder));
        let certain = self.refusals.iter().map(|(index, problem)| (index, problem));
        let mut reported = BTreeSet::new();
        for (&index, problem) in certain.chain(confirmed.map(|(_, index, problem)| (index, problem))) {
            if !reported.insert(index) {
                continue;
            }
            // That the file is missing, or that nothing matches, would only mislead.
            if problems.errors.remove_on(&sources[index].position) {
                problems.error(problem.clone());
            } else {
                problems.obstacle(problem.clone());
            }
        }
    }
}

fn refusal(source: &ValueSource, task: &Task, output: &FileRef) -> Problem {
    let ValueSource { written, position, glob, .. } = source;
    let label = task.label();
    let output = &output.path;
    let in_two_steps = "run the task that writes it as a sweep of its own first";
    match glob {
        Some(_) => position
            .problem(format!(
                "the glob `{written}` is expanded before any task runs, but it takes in `{output}`, an output of `{label}`"
            ))
            .suggest(format!("narrow the glob or put the output elsewhere; if it is meant, {in_two_steps}")),
        None => position
            .problem(format!("`{written}` is read before any task runs, but `{label}` writes it, as `{output}`"))
            .suggest(in_two_steps),
    }
}
