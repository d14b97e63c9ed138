//! The dimensions of a sweep: `param`, `zip` and `table`.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::{self as model, FileRef, Parameter};

use super::lookups::Lookup;
use super::range::Range;
use super::reader::{Reader, about};
use super::sheet::{Remark, Sheet};
use super::source::Rules;
use super::template::{self, Template, is_name_letter};
use super::xml::{Attribute, Element};
use super::{Position, Problem, Problems, names, quantity, table_checks, value_list};

/// Parameters that take their values in step. Its columns are equally long.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub(super) columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) place: Position,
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
            Values::List(values) => model::Values::of(values),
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
    if let Some(encoding) = element.attribute("encoding").filter(|_| source.name != "lines") {
        reader.problems.errors.add(encoding.place.problem("`encoding` goes only with `lines`").suggest("remove it"));
    }
    let rules = reader.papers.rules;
    let list: Vec<String> = match source.name.as_str() {
        "range" => {
            let step = reader.optional(&[element], "step", quantity::text);
            let range = Range::parse(&reader.required(element, "range", quantity::text)?, step.as_deref());
            let range =
                range.and_then(|range| if rules.are_strict() { range.check_step().map(|()| range) } else { Ok(range) });
            return reader.problems.keep(range.map_err(|problem| about(source, problem))).map(Values::Range);
        }
        "glob" => {
            let pattern = reader.required(element, "glob", quantity::name)?;
            let key = format!("{}\n{pattern}", base.display());
            let named = names::resolve(&pattern, base, Path::exists);
            let found = reader.papers.matches.remove(&key).map_or_else(|| matches(&named, base), Ok);
            let found = reader.problems.keep(found.map_err(|problem| about(source, problem)))?;
            reader.lookups.push(Lookup::of_glob(&source.place, &pattern, &named, &found, base));
            reader.papers.matches.entry(key).or_insert(found).clone()
        }
        "lines" => {
            let (text, name) = reader.named_file(element, "lines", base)?;
            lines(&text, &name, rules, &mut reader.problems)
        }
        _ => {
            let list: Vec<String> = Template::list(source, &[], reader).iter().map(|word| word.fill(&[])).collect();
            if rules.are_strict() && !source.place.is_flag() {
                reader.problems.keep(check_words(source, list.len() == 1).map_err(|problem| about(source, problem)));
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

/// Refuses a word of `values` that was more likely meant as several, unless it is quoted.
fn check_words(values: &Attribute, is_alone: bool) -> Result<(), Problem> {
    let words = template::split(&values.value).unwrap_or_default();
    let written: BTreeSet<&str> = values.value.split_whitespace().collect();
    for word in words.iter().filter(|word| written.contains(word.as_str())) {
        let quote_it = format!("if it is one value, write '{word}'");
        if value_list::looks_like_range(word, is_alone) {
            let problem = Problem::new(format!("`{word}` looks like a range, but `values` takes words as they are"));
            return Err(problem.suggest(format!("write a range like range=\"1..9\"; {quote_it}")));
        }
        if word.ends_with(',') || is_alone && value_list::split(word).is_ok_and(|items| items.len() > 1) {
            let problem = Problem::new(format!("`{word}` has a comma, but only spaces separate values"));
            return Err(
                problem.suggest("leave the commas out, or put quotes round each value, as in '[1, 2]' '[3, 4]'")
            );
        }
    }
    Ok(())
}

fn lines(text: &str, name: &str, rules: Rules, problems: &mut Problems) -> Vec<String> {
    let mut values = Vec::new();
    let mut has_warned = false;
    for (mut value, line) in text.lines().zip(1..).filter(|(value, _)| !value.trim().is_empty()) {
        let place = |column| Position { line, column, ..Position::whole(name) };
        match Remark::of(value).filter(|_| rules.are_strict()) {
            Some(Remark::Certain) => continue,
            Some(Remark::Doubtful) => {
                let problem = place(1).problem(format!("`{value}` may be a comment or a value"));
                problems
                    .errors
                    .add(problem.suggest("put a space after the `#` of a comment, or write a value as \\#..."));
                values.push(value.to_owned());
                break;
            }
            None if rules.are_strict() && value.starts_with("\\#") => value = &value[1..],
            None => {}
        }
        if value.ends_with(char::is_whitespace) && !has_warned {
            let place = place(value.trim_end().chars().count() as u32 + 1);
            let problem = place.problem("the space that ends this line is part of the value");
            problems.warnings.add(problem.suggest("remove it if it is not meant"));
            has_warned = true;
        }
        values.push(value.to_owned());
    }
    values
}

/// Sorted, and spelled from `base` as the pattern is.
fn matches(pattern: &FileRef, base: &Path) -> Result<Vec<String>, Problem> {
    let pattern = &if pattern.is_glob { pattern.path.clone() } else { glob::Pattern::escape(&pattern.path) };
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
    let sheet = reader.problems.keep(Sheet::parse(&text, &name, reader.papers.rules))?;
    if reader.papers.rules.are_strict() {
        reader.problems.keep(table_checks::check(&sheet));
        reader.problems.keep(table_checks::check_header(&sheet, &text, sweep));
    }
    let place = sheet.place(&sheet.header);
    if sheet.rows.is_empty() {
        reader
            .problems
            .errors
            .add(place.problem("the table has a header and no rows").suggest("add a row for each task"));
    }
    if let Some(row) = sheet.odd_row().filter(|row| !reader.problems.errors.has_any_on(&sheet.place(row))) {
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
