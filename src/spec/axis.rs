//! The dimensions of a sweep: `param`, `zip` and `table`.

use std::collections::BTreeSet;
use std::path::Path;

use super::range::Range;
use super::reader::{Reader, about};
use super::sheet::Sheet;
use super::template::{Template, is_name_letter};
use super::xml::Element;
use super::{Place, Problem, Problems, quantity};
use crate::domain::{self, FileRef, Parameter};

/// Parameters that take their values in step. Its columns are equally long.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub(super) columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) place: Place,
    pub(super) is_of_a_table: bool,
    values: Values,
}

#[derive(Clone, Debug)]
enum Values {
    List(Vec<String>),
    Range(Range),
}

impl Column {
    fn len(&self) -> u64 {
        match &self.values {
            Values::List(values) => values.len() as u64,
            Values::Range(range) => range.len(),
        }
    }

    pub(super) fn has_repeats(&self) -> bool {
        matches!(&self.values, Values::List(values) if BTreeSet::from_iter(values).len() < values.len())
    }

    pub(super) fn parameter(&self, stride: u32) -> Parameter {
        let values = match &self.values {
            Values::List(values) => domain::Values::of(values),
            Values::Range(range) => range.values(),
        };
        Parameter { name: self.name.clone(), stride, values }
    }

    pub(super) fn value(&self, index: u64) -> String {
        match &self.values {
            Values::List(values) => values[index as usize].clone(),
            Values::Range(range) => range.value(index),
        }
    }
}

impl Axis {
    /// A faulty axis keeps its names and has no values, so that its tasks can still be checked.
    pub(super) fn read(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Option<Self> {
        let columns = match element.name.as_str() {
            "param" => Vec::from_iter(param(element, base, reader)),
            "table" => table(element, sweep, base, reader).unwrap_or_default(),
            "zip" => zip(element, sweep, base, reader),
            _ => return None,
        };
        Some(Self { columns })
    }

    pub(super) fn len(&self) -> u64 {
        self.columns.iter().map(Column::len).min().unwrap_or(0)
    }
}

fn zip(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Vec<Column> {
    let members = element.children.iter().filter_map(|child| Axis::read(child, sweep, base, reader));
    let columns: Vec<Column> = members.flat_map(|axis| axis.columns).collect();
    let lengths: Vec<u64> = columns.iter().map(Column::len).filter(|&length| length > 0).collect();
    if element.children.is_empty() {
        reader.problems.errors.add(element.place.problem("<zip> is empty").suggest("put <param> elements inside it"));
    } else if lengths.windows(2).any(|pair| pair[0] != pair[1]) {
        let lengths: Vec<String> =
            columns.iter().map(|column| format!("`{}` has {}", column.name, column.len())).collect();
        let problem = element.place.problem(format!("zipped parameters differ in length: {}", lengths.join(", ")));
        reader.problems.errors.add(problem.suggest("give each the same number of values"));
    }
    columns
}

fn param(element: &Element, base: &Path, reader: &mut Reader) -> Option<Column> {
    let name = reader.required(element, "name", param_name)?;
    let values = values(element, base, reader).unwrap_or(Values::List(Vec::new()));
    Some(Column { name, place: element.place.clone(), is_of_a_table: false, values })
}

fn param_name(name: &str) -> Result<String, Problem> {
    if name.starts_with(|first: char| first.is_alphabetic() || first == '_') && name.chars().all(is_name_letter) {
        return Ok(name.into());
    }
    Err(Problem::new(format!("`{name}` cannot name a parameter"))
        .suggest("begin with a letter, then use letters, digits and _"))
}

fn values(element: &Element, base: &Path, reader: &mut Reader) -> Option<Values> {
    let sources: Vec<_> =
        ["values", "range", "glob", "lines"].iter().filter_map(|name| element.attribute(name)).collect();
    let [source] = sources[..] else {
        let problem = element.place.problem("<param> needs exactly one of `values`, `range`, `glob` and `lines`");
        reader.problems.errors.add(problem.suggest("for example range=\"1..10\""));
        return None;
    };
    if let Some(step) = element.attribute("step").filter(|_| source.name != "range") {
        reader.problems.errors.add(step.place.problem("`step` goes only with `range`").suggest("remove it"));
    }
    let list: Vec<String> = match source.name.as_str() {
        "range" => {
            let step = reader.optional(&[element], "step", quantity::text);
            let range = Range::parse(&reader.required(element, "range", quantity::text)?, step.as_deref());
            return reader.problems.keep(range.map_err(|problem| about(source, problem))).map(Values::Range);
        }
        "glob" => {
            let pattern = reader.required(element, "glob", quantity::name)?;
            let key = format!("{}\n{pattern}", base.display());
            let found = reader.papers.matches.remove(&key).map_or_else(|| matches(&pattern, base), Ok);
            let found = reader.problems.keep(found.map_err(|problem| about(source, problem)))?;
            reader.papers.matches.entry(key).or_insert(found).clone()
        }
        "lines" => {
            let (text, name) = reader.named_file(element, "lines", base)?;
            lines(&text, &name, &mut reader.problems)
        }
        _ => {
            let list: Vec<String> = Template::list(source, &[], reader).iter().map(|word| word.fill(&[])).collect();
            if !source.place.is_flag()
                && list.first().is_some_and(|first| first.ends_with(',') || (list.len() == 1 && first.contains(',')))
            {
                let problem = source.place.problem("the commas here are part of the values");
                reader.problems.warnings.add(problem.suggest("separate values with spaces alone"));
            }
            if source.place.is_flag() && list.iter().any(|value| Range::parse(value, None).is_ok()) {
                let problem = source.place.problem("a range inside a list is taken as plain text");
                reader.problems.warnings.add(problem.suggest("give either one range, or every value"));
            }
            let is_span =
                |(from, to): (&str, &str)| from.parse::<u64>().is_ok_and(|from| to.parse().is_ok_and(|to| from < to));
            if let [only] = &list[..]
                && only.split_once('-').is_some_and(is_span)
            {
                let problem = source.place.problem(format!("`{only}` is one value"));
                reader.problems.warnings.add(problem.suggest(format!("a range is {}", only.replace('-', ".."))));
            }
            list
        }
    };
    if list.is_empty() && !reader.problems.errors.has_any_on(&source.place) {
        let problem = Problem::new(format!("`{}` gives no values", source.value));
        reader.problems.errors.add(about(source, problem.suggest("a parameter needs at least one")));
    }
    Some(Values::List(list))
}

fn lines(text: &str, name: &str, problems: &mut Problems) -> Vec<String> {
    let lines = text.lines().zip(1..).filter(|(value, _)| !value.trim().is_empty());
    if let Some((value, line)) = lines.clone().find(|(value, _)| value.ends_with(char::is_whitespace)) {
        let place = Place { line, column: value.trim_end().chars().count() as u32 + 1, ..Place::whole(name) };
        problems.warnings.add(
            place.problem("the space that ends this line is part of the value").suggest("remove it if it is not meant"),
        );
    }
    lines.map(|(value, _)| value.to_owned()).collect()
}

/// Sorted, and spelled from `base` as the pattern is.
fn matches(pattern: &str, base: &Path) -> Result<Vec<String>, Problem> {
    let prefix = if pattern.starts_with('/') { Path::new("") } else { base };
    let full = Path::new(&glob::Pattern::escape(&prefix.to_string_lossy())).join(pattern);
    let bad = |reason: String| {
        Problem::new(format!("cannot match `{pattern}`: {reason}")).suggest("write it like data/*.csv")
    };
    let options = glob::MatchOptions { require_literal_leading_dot: false, ..FileRef::GLOBBING };
    let wants_hidden = pattern.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
    let mut paths = Vec::new();
    for found in glob::glob_with(&full.to_string_lossy(), options).map_err(|error| bad(error.msg.into()))? {
        let path = found.map_err(|error| bad(error.to_string()))?;
        let shown = path.strip_prefix(prefix).unwrap_or(&path).to_str();
        let shown = shown.ok_or_else(|| bad(format!("the name of {} is not UTF-8", path.display())))?;
        if wants_hidden || !shown.rsplit('/').next().is_some_and(|name| name.starts_with('.')) {
            paths.push(shown.to_owned());
        }
    }
    paths.sort();
    Ok(paths)
}

fn table(element: &Element, sweep: &Element, base: &Path, reader: &mut Reader) -> Option<Vec<Column>> {
    let (text, name) = reader.named_file(element, "file", base)?;
    let sheet = reader.problems.keep(Sheet::parse(&text, &name))?;
    let place = sheet.place(&sheet.header);
    if sheet.rows.is_empty() {
        reader
            .problems
            .errors
            .add(place.problem("the table has a header and no rows").suggest("add a row for each task"));
    }
    if let Some(row) = sheet.odd_row() {
        let problem =
            sheet.place(row).problem("this row looks like units or a total, but it makes a task like any other");
        reader.problems.warnings.add(problem.suggest("remove it if it is not meant"));
    }
    if let Some((row, cell)) = sheet.row_with_comma() {
        let problem = sheet.place(row).problem(format!("`{cell}` is passed on with its comma"));
        reader.problems.warnings.add(problem.suggest("if it is one number, write it like 1234.5"));
    }
    // A first column with no name holds the row numbers that R and pandas write.
    let columns = (usize::from(sheet.header.cell(0).is_empty())..sheet.header.width()).filter_map(|column| {
        let words = sheet.header.cell(column).split(|letter| !is_name_letter(letter)).filter(|word| !word.is_empty());
        let name = param_name(&Vec::from_iter(words).join("_")).map_err(|problem| problem.at(&place));
        let name = name.map(|name| as_used(name, &sheet, sweep));
        let values = sheet.rows.iter().map(|row| sheet.with_point(row.cell(column)).into_owned()).collect();
        Some(Column {
            name: reader.problems.keep(name)?,
            place: place.clone(),
            is_of_a_table: true,
            values: Values::List(values),
        })
    });
    Some(columns.collect())
}

/// A header may have its capitals elsewhere than the sweep's `{name}`.
fn as_used(name: String, sheet: &Sheet, sweep: &Element) -> String {
    let is_like = |other: &str| other.to_lowercase() == name.to_lowercase();
    let elements = sweep.descendants();
    let texts = elements.iter().flat_map(|element| &element.attributes).map(|attribute| &attribute.value);
    let used = texts.flat_map(|text| text.split('{').zip(text.split('{').skip(1)));
    let used =
        used.filter(|(before, _)| !before.ends_with('$')).filter_map(|(_, after)| Some(after.split_once('}')?.0));
    let declared =
        elements.iter().filter(|element| element.name == "param").filter_map(|param| param.attribute("name"));
    let headers = (0..sheet.header.width()).map(|column| sheet.header.cell(column));
    let is_alone = headers.chain(declared.map(|name| name.value.as_str())).filter(|other| is_like(other)).count() <= 1;
    let spellings = BTreeSet::from_iter(used.filter(|used| is_like(used)));
    spellings.first().filter(|_| is_alone && spellings.len() == 1).map_or(name.clone(), |&only| only.into())
}
