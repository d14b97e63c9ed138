//! The attributes that make a task a divisible load: `split` or `split-range`, and those that say how it is cut.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Bytes, Division, RecordBoundary, RecordFormat, Seconds, Split, Task, mirror, normalize};

use super::fields::{Fields, Setting};
use crate::params::Axis;
use crate::xml::placeholder::mentions;
use crate::xml::reader::{Scope, find};
use crate::xml::template::Template;
use crate::xml::{Attribute, Element};
use crate::{Position, Problem, Problems, quantity};

/// The parameters that a chunk of a range gets. They are the task's last two.
const BOUNDS: [&str; 2] = ["first", "last"];
const ONLY_FOR_FILES: [&str; 4] = ["record-lines", "record-start", "header-lines", "output-header-lines"];
const FOR_ANY_SPLIT: [&str; 2] = ["startup", "max-chunk"];
/// A range has at most so many numbers, which a JSON number still holds exactly.
const MOST_NUMBERS: u64 = 1 << 53;

#[derive(Debug)]
pub(super) struct SplitForm {
    whole: WholeForm,
    startup: Setting<Seconds>,
    largest: Setting<Bytes>,
}

#[derive(Debug)]
enum WholeForm {
    File {
        path: Template,
        lines: Setting<u32>,
        start: Option<Template>,
        header_lines: Setting<u32>,
        output_header_lines: Setting<u32>,
    },
    Numbers(Setting<(i64, i64)>),
}

fn given<'a>(scope: &Scope<'a>, name: &str) -> Option<&'a Attribute> {
    find(scope, name).filter(|attribute| !attribute.value.is_empty())
}

/// The axis of `{first}` and `{last}`, if the task has a `split-range`. It has one row, whose values each task and each
/// chunk replaces with its own.
pub(super) fn bounds_axis(scope: &Scope) -> Option<Arc<Axis>> {
    let attribute = given(scope, "split-range")?;
    let (first, last) = numbers(&attribute.value).unwrap_or_default();
    Some(Axis::of_one_row(BOUNDS.into_iter().zip([first, last].map(|it| it.to_string())), &attribute.position).into())
}

fn numbers(text: &str) -> Result<(i64, i64), Problem> {
    let ends = text.split_once("..").and_then(|(first, last)| Some((whole_number(first)?, whole_number(last)?)));
    match ends {
        None => Err(quantity::refuse(text, "a range of whole numbers", "1..1000000")),
        Some((first, last)) if first > last => {
            Err(Problem::new(format!("the range `{text}` has no numbers")).suggest("put its smaller end first"))
        }
        Some((first, last)) if first.abs_diff(last) >= MOST_NUMBERS => {
            Err(Problem::new(format!("the range `{text}` has more than 2^53 numbers")).suggest("divide it among tasks"))
        }
        Some(ends) => Ok(ends),
    }
}

/// Reads the likes of `-5`, `1_000_000` and `2e9`.
fn whole_number(text: &str) -> Option<i64> {
    let text = text.trim().replace('_', "");
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    digits.parse::<i64>().ok()?.checked_mul(10_i64.checked_pow(exponent.parse().ok()?)?)
}

fn lines_a_record(text: &str) -> Result<u32, Problem> {
    quantity::count(text)
        .ok()
        .filter(|&lines| lines > 0)
        .ok_or_else(|| quantity::refuse(text, "a number of lines", "4"))
}

fn chunk_size(text: &str) -> Result<Bytes, Problem> {
    quantity::size(text).ok().filter(|size| size.0 > 0).ok_or_else(|| quantity::refuse(text, "a size", "10M"))
}

/// What the user calls the attribute: its flag, or its name.
fn name_of(attribute: &Attribute) -> String {
    if attribute.position.is_flag() { attribute.position.to_string() } else { format!("`{}`", attribute.name) }
}

/// Refuses the attributes that cannot go with this one.
fn refuse_beside(attribute: &Attribute, others: &[(&str, &str)], scope: &Scope, problems: &mut Problems) {
    for (other, advice) in others.iter().filter_map(|&(name, advice)| Some((given(scope, name)?, advice))) {
        let problem = other.position.problem(format!("{} cannot go with {}", name_of(other), name_of(attribute)));
        problems.error(problem.suggest(advice));
    }
}

impl SplitForm {
    /// `None` unless the task divides something. `envs` are the `<env>` elements that apply to it.
    pub(super) fn read(scope: &Scope, envs: &[&Element], fields: &mut Fields) -> Option<Box<Self>> {
        let Some(giver) = given(scope, "split-range").or(given(scope, "split")) else {
            // An outer element may give defaults for those of its tasks that divide something.
            for stray in ONLY_FOR_FILES.iter().chain(&FOR_ANY_SPLIT).filter_map(|name| scope[0].attribute(name)) {
                let problem = stray.position.problem("this is for a divisible load, but nothing is divided");
                fields.problems().error(problem.suggest("add --split FILE, or split=\"FILE\""));
            }
            return None;
        };
        let others = [
            ("output", "only what chunks print is joined, so have the program print, and name the file with `stdout`"),
            ("checkpoint", "finished chunks are kept, so leave it out"),
            ("expands", "only what chunks print is joined, so let a later task turn that into tasks"),
        ];
        refuse_beside(giver, &others, scope, fields.problems());
        let whole = if giver.name == "split-range" {
            let of_files = ONLY_FOR_FILES.map(|name| (name, "it says how a file is cut, so leave it out"));
            refuse_beside(giver, &of_files, &scope[..1], fields.problems());
            refuse_beside(giver, &[("split", "divide either a file or a range")], scope, fields.problems());
            check_use_of_bounds(giver, scope, envs, fields.problems());
            WholeForm::Numbers(fields.setting("split-range", numbers))
        } else {
            refuse_beside(giver, &[("stdin", "each chunk is its task's standard input")], scope, fields.problems());
            if let Some(start) = given(scope, "record-start") {
                refuse_beside(start, &[("record-lines", "each says what a record is")], scope, fields.problems());
            }
            WholeForm::File {
                path: fields.text("split")?,
                lines: fields.setting("record-lines", lines_a_record),
                start: fields.text("record-start"),
                header_lines: fields.setting("header-lines", quantity::count),
                output_header_lines: fields.setting("output-header-lines", quantity::count),
            }
        };
        let startup = fields.setting("startup", quantity::duration);
        Some(Self { whole, startup, largest: fields.setting("max-chunk", chunk_size) }.into())
    }

    pub(super) fn reads_a_file(&self) -> bool {
        matches!(self.whole, WholeForm::File { .. })
    }

    /// The values with `{first}` and `{last}` filled in, as those `bounds` or else as the whole range.
    pub(super) fn with_bounds<'a>(&self, values: &'a [String], bounds: Option<(i64, i64)>) -> Cow<'a, [String]> {
        let WholeForm::Numbers(range) = &self.whole else { return values.into() };
        let (first, last) = bounds.or_else(|| range.get(values, &mut Problems::default())).unwrap_or_default();
        let own = &values[..values.len().saturating_sub(BOUNDS.len())];
        own.iter().cloned().chain([first, last].map(|bound| bound.to_string())).collect()
    }

    /// Gives the task its split, and for a file its standard input.
    pub(super) fn fill(&self, task: &mut Task, values: &[String], position: &Position, problems: &mut Problems) {
        task.split = match &self.whole {
            WholeForm::Numbers(range) => {
                range.get(values, problems).map(|(first, last)| Split::Numbers { first, last })
            }
            WholeForm::File { path, lines, start, header_lines, output_header_lines } => {
                task.stdin = problems.record(file(path, values, &task.base));
                let name = task.stdin.as_deref().unwrap_or_default();
                let start = start.as_ref().map(|start| start.fill(values)).filter(|start| !start.is_empty());
                let stated =
                    lines.get(values, problems).map(RecordBoundary::Lines).or(start.map(RecordBoundary::Start));
                let header_lines = header_lines.get(values, problems);
                if header_lines.is_none() && ["csv", "tsv"].contains(&kind_of(name).as_str()) {
                    // Either guess gives wrong output with some programs, and nothing would show it.
                    let problem =
                        path.position.problem(format!("`{name}` may have a header, which every chunk would need"));
                    problems.error(problem.suggest("give --header-lines 1, or 0 if it has none"));
                }
                check_not_named(task, &path.position, problems);
                Some(Split::Input(RecordFormat {
                    boundary: stated.unwrap_or_else(|| usual_boundary(name)),
                    header_lines: header_lines.unwrap_or(0),
                    output_header_lines: output_header_lines.get(values, problems),
                }))
            }
        };
        if task.stdout.is_some() && task.stdout == task.stderr {
            let problem = position.problem("the two streams of a divisible load are joined apart, but have one file");
            problems.error(problem.suggest("give them a file each, or put 2>&1 in `shell`"));
        }
    }

    /// `timeout` is the task's fixed one.
    pub(super) fn division(&self, timeout: Option<Seconds>, values: &[String], problems: &mut Problems) -> Division {
        let largest = self.largest.get(values, problems).map(|size| size.0);
        Division { startup: self.startup.get(values, problems), largest, timeout }
    }
}

/// The file's path from `base`. Large files often lie on another disk, so an absolute path will do.
fn file(path: &Template, values: &[String], base: &Path) -> Result<String, Problem> {
    let written = path.fill(values);
    if written == "-" || mirror::is_stream(written.as_ref()) {
        let problem =
            path.position.problem(format!("`{written}` is a stream, which cannot be read again after a failure"));
        return Err(problem.suggest("save it to a file first, or have a task of the sweep write that"));
    }
    let Some(inside) = written.strip_prefix('/') else { return path.file(values) };
    let whole = normalize(&mirror::root_of(base).unwrap_or(Path::new("/")).join(inside));
    path.relative(&pathdiff::diff_paths(whole, base).unwrap_or_default().to_string_lossy())
}

/// The ending of the file's name, in lower case and before any `.gz` or `.bgz`.
fn kind_of(name: &str) -> String {
    let name = name.to_lowercase();
    name.trim_end_matches(".gz").trim_end_matches(".bgz").rsplit_once('.').map_or("", |(_, ending)| ending).into()
}

/// What a record is in the formats whose records are known to span several lines.
fn usual_boundary(name: &str) -> RecordBoundary {
    match kind_of(name).as_str() {
        "fq" | "fastq" => RecordBoundary::Start("@".into()),
        "fa" | "fasta" | "fna" | "faa" | "ffn" => RecordBoundary::Start(">".into()),
        "csv" | "tsv" => RecordBoundary::CsvRows,
        _ => RecordBoundary::Unstated,
    }
}

/// A command that opened the file itself would do all of it for each chunk.
fn check_not_named(task: &Task, position: &Position, problems: &mut Problems) {
    let Some(file) = &task.stdin else { return };
    let is_separator = |letter: char| letter.is_whitespace() || "'\"<=;|()".contains(letter);
    let words = task.argv[1..].iter().flat_map(|word| word.split(is_separator).chain([word.as_str()]));
    if words.map(|word| normalize(&task.base.join(word))).any(|named| named == normalize(&task.base.join(file))) {
        let problem = position.problem(format!("the command names `{file}`, but gets its chunks on standard input"));
        problems.error(problem.suggest("leave the name out, or write - or /dev/stdin in its place"));
    }
}

/// Only the command and its variables can differ from one chunk of a range to the next.
fn check_use_of_bounds(range: &Attribute, scope: &Scope, envs: &[&Element], problems: &mut Problems) {
    let has_bound = |attribute: &&Attribute| BOUNDS.iter().any(|bound| mentions(&attribute.value, bound));
    let users = super::form::attribute_names().filter_map(|name| find(scope, name)).filter(has_bound);
    let (in_command, others): (Vec<_>, Vec<_>) =
        users.partition(|it| ["arguments", "shell"].contains(&it.name.as_str()));
    for other in others {
        let problem = other.position.problem(format!("{} is for the whole range, and not for a chunk", name_of(other)));
        problems.error(problem.suggest("use `{first}` and `{last}` only in the command and its variables"));
    }
    if in_command.is_empty() && !envs.iter().flat_map(|env| &env.attributes).any(|attribute| has_bound(&attribute)) {
        let problem = range.position.problem("the command uses neither `{first}` nor `{last}`");
        problems.warn(problem.suggest("each chunk does the same, unless it reads GLEANER_PARAM_first and _last"));
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::{Extent, TaskId};

    use super::*;
    use crate::testing::sweep;

    #[test]
    fn a_chunk_of_a_range_has_its_own_bounds_and_the_task_has_the_whole() {
        let sweep = sweep(
            "<tasks><sweep><param name='n' values='1e3 50'/>
             <task executable='primes' arguments='{first} {last}' split-range='-5..{n}'/></sweep></tasks>",
        );
        assert_eq!([0, 1].map(|id| sweep.task(TaskId::new(id)).argv.join(" ")), ["primes -5 1000", "primes -5 50"]);
        let extent = Extent::of_numbers(56);
        assert_eq!(sweep.chunk(TaskId::new(1), extent.cut(&extent.whole().span(), 10)).argv, ["primes", "-5", "4"]);
    }

    #[test]
    fn a_files_name_says_what_its_records_are_unless_that_is_stated() {
        let boundary = |attributes: &str| {
            let task = sweep(&format!("<tasks><task executable='cat' {attributes}/></tasks>")).task(TaskId::new(0));
            let Some(Split::Input(format)) = task.split else { panic!("{attributes} divides no file") };
            format.boundary
        };
        assert_eq!(boundary("split='reads.FQ.gz'"), RecordBoundary::Start("@".into()));
        assert_eq!(boundary("split='reads.fq' record-lines='8'"), RecordBoundary::Lines(8));
        assert_eq!(boundary("split='notes'"), RecordBoundary::Unstated);
    }

    #[test]
    fn ranges_that_are_empty_fractional_or_too_long_are_refused() {
        assert_eq!(numbers("1_000..2e9").unwrap(), (1000, 2_000_000_000));
        for text in ["5..1", "0.5..2", "1..", "1..1e19", "-9e18..9e18", "1..10:2"] {
            assert!(numbers(text).is_err(), "{text}");
        }
    }
}
