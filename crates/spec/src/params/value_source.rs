//! The files and globs that parameters take their values from, and which of the sweep's tasks write them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::{FileRef, Task, TaskId, normalize};
use glob::{MatchOptions, Pattern};
use walkdir::WalkDir;

use super::late::{LateValues, SweepSite};
use crate::growth::lineage::Round;
use crate::growth::part::{Question, TextFile};
use crate::source::RecordedLookups;
use crate::tasks::TaskSet;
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
    /// How its values are found if it is late.
    question: Question,
    placing: Option<Placing>,
}

#[derive(Debug)]
struct Glob {
    /// A pattern for each part of the path, or `None` for `**`.
    parts: Vec<Option<Pattern>>,
    matches: BTreeSet<String>,
}

/// What a `<sweep>` says of a source that may be late, as a file of commands may not.
#[derive(Debug)]
struct Placing {
    /// The source's key among the sweep's findings.
    key: String,
    after: Vec<String>,
    round: Option<Round>,
    expander: Option<TaskId>,
    is_late: bool,
    is_pending: bool,
    is_empty: bool,
}

impl ValueSource {
    pub(crate) fn of_file(position: &Position, written: &str, text: TextFile) -> Self {
        let file = FileRef::literal(text.path.display().to_string());
        let question = Question::Values(text);
        Self { position: position.clone(), written: written.into(), file, glob: None, question, placing: None }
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
        Self {
            position: position.clone(),
            written: written.into(),
            file,
            glob: Some(Glob { parts, matches }),
            question: Question::Matches { written: written.into(), glob: pattern.clone(), base: base.into() },
            placing: None,
        }
    }

    pub(super) fn place(&mut self, key: String, site: &SweepSite, late: Option<&LateValues>, has_no_values: bool) {
        self.placing = Some(Placing {
            key,
            after: site.after.clone(),
            round: site.lineage.round,
            expander: site.lineage.expander,
            is_late: late.is_some(),
            is_empty: has_no_values && matches!(late, Some(LateValues::Found(_))),
            is_pending: matches!(late, Some(LateValues::Pending)),
        });
    }

    pub(crate) fn position(&self) -> &Position {
        &self.position
    }

    pub(crate) fn file(&self) -> &FileRef {
        &self.file
    }

    pub(crate) fn key(&self) -> Option<&str> {
        Some(&self.placing.as_ref()?.key)
    }

    pub(crate) fn may_be_late(&self) -> bool {
        self.placing.is_some()
    }

    pub(crate) fn is_late(&self) -> bool {
        self.placing.as_ref().is_some_and(|placing| placing.is_late)
    }

    /// The key and the question of a late source that has no finding.
    pub(crate) fn pending(&self) -> Option<(&str, &Question)> {
        self.placing.as_ref().filter(|placing| placing.is_pending).map(|placing| (&*placing.key, &self.question))
    }

    /// The source as it is written, if it is late and has turned out to have no values.
    pub(crate) fn if_empty(&self) -> Option<&str> {
        self.placing.as_ref().filter(|placing| placing.is_empty).map(|_| &*self.written)
    }

    /// The names in the `after` of its `<sweep>`.
    pub(crate) fn after(&self) -> &[String] {
        self.placing.as_ref().map_or(&[], |placing| &placing.after)
    }

    pub(crate) fn round(&self) -> Option<Round> {
        self.placing.as_ref()?.round
    }

    pub(crate) fn expander(&self) -> Option<TaskId> {
        self.placing.as_ref()?.expander
    }

    /// Refuses a source that cannot wait for its writers, as one of them is among its `dependants`. That is an obstacle,
    /// so that a sweep which was stored with one still loads.
    pub(crate) fn refuse(&self, feed: &Feed, dependants: &BTreeSet<TaskId>, tasks: &TaskSet, problems: &mut Problems) {
        let Some(&writer) = feed.intersection(dependants).next().or(feed.first()) else { return };
        let task = tasks.task(writer);
        let meets = |output: &&FileRef| !matches!(overlap(self, &task, &output.under(&task.base)), Overlap::None);
        let output = task.outputs.iter().find(meets).map_or("its files", |output| &output.path);
        let (written, label) = (&self.written, task.label());
        let problem = match (&self.glob, self.may_be_late()) {
            (Some(_), _) => Problem::new(format!(
                "the glob `{written}` takes in `{output}`, an output of `{label}`, which depends on the glob's own tasks"
            ))
            .suggest("narrow the glob, or put the output elsewhere"),
            (None, true) => Problem::new(format!("`{label}` writes `{written}`, but depends on the tasks that it gives"))
                .suggest("write the output under another name"),
            (None, false) => {
                Problem::new(format!("`{written}` is read before any task runs, but `{label}` writes it, as `{output}`"))
                    .suggest("have that task write XML, and name the file in its `expands`")
            }
        };
        // That the file is missing, or that nothing matches, would only mislead.
        if problems.errors.remove_on(&self.position) {
            problems.error(problem.at(&self.position));
        } else {
            problems.obstacle(problem.at(&self.position));
        }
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
    let [start, output_start] = [pattern, output].map(FileRef::fixed_start);
    if !start.starts_with(output_start) && !output_start.starts_with(start) {
        return Overlap::None;
    }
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

/// The tasks that write one source.
pub(crate) type Feed = BTreeSet<TaskId>;

/// Compares a sweep's value sources with its outputs, one task at a time. A source is known by its index.
#[derive(Default)]
pub(crate) struct ValueSourceCheck {
    /// The tasks whose outputs certainly change each source.
    certain: BTreeMap<usize, BTreeSet<TaskId>>,
    /// The tasks that write in each folder that a source matches already.
    doubts: BTreeMap<(usize, PathBuf), BTreeSet<TaskId>>,
}

impl ValueSourceCheck {
    /// Compares one output, which is named by its absolute path, with the sources.
    pub(crate) fn add_output(&mut self, sources: &[ValueSource], id: TaskId, task: &Task, output: &FileRef) {
        for (index, source) in sources.iter().enumerate() {
            let writers = match overlap(source, task, output) {
                Overlap::None => continue,
                Overlap::InMatchedFolder(folder) if !source.is_late() => {
                    self.doubts.entry((index, folder)).or_default()
                }
                _ => self.certain.entry(index).or_default(),
            };
            writers.insert(id);
        }
    }

    /// The writers of each source that has any.
    pub(crate) fn feeds(
        &self,
        is_output: impl Fn(&Path) -> bool,
        lookups: &mut RecordedLookups,
    ) -> BTreeMap<usize, Feed> {
        let is_made_by_tasks = |folder: &Path| {
            // An entry that cannot be read says nothing either way.
            let mut entries = WalkDir::new(folder).into_iter().flatten();
            entries.all(|entry| entry.file_type().is_dir() || is_output(entry.path()))
        };
        let confirmed =
            self.doubts.iter().filter(|((_, folder), _)| lookups.is_made_by_tasks(folder, || is_made_by_tasks(folder)));
        let mut feeds = BTreeMap::<_, Feed>::new();
        for (&index, writers) in self.certain.iter().chain(confirmed.map(|((index, _), writers)| (index, writers))) {
            feeds.entry(index).or_default().extend(writers);
        }
        feeds
    }
}
