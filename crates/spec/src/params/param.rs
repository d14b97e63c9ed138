//! `<param>`, whose values are words, a range, the matches of a glob or the lines of a file.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::{FileRef, mirror};

use super::column::{Column, ColumnValues};
use super::range::Range;
use super::value_source::ValueSource;
use super::{param_name, sample, value_list};
use crate::files::names;
use crate::growth::shape::Shape;
use crate::source::Rules;
use crate::tables::CommentMark;
use crate::xml::reader::{Reader, about};
use crate::xml::{Attribute, Element, schema, template};
use crate::{Position, Problem, Problems, quantity};

pub(super) fn read(element: &Element, base: &Path, reader: &mut Reader) -> Option<Column> {
    let name = reader.required(element, "name", param_name)?;
    let values = values(element, base, reader).unwrap_or(ColumnValues::List(Vec::new()));
    Some(Column::new(name, &element.position, values))
}

fn values(element: &Element, base: &Path, reader: &mut Reader) -> Option<ColumnValues> {
    if let Some(distribution) = sample::DISTRIBUTIONS.iter().find_map(|name| element.attribute(name)) {
        let problem = distribution.position.problem("this is a distribution, but nothing says how many points to draw");
        reader.problems.error(problem.suggest(if distribution.position.is_flag() {
            "add --sample N; if it is one value, put double quotes round it"
        } else {
            "put the <param> inside <sample count=\"50\">"
        }));
        return None;
    }
    let source = source(element, &["values", "range", "glob", "lines"], &mut reader.problems)?;
    let rules = reader.lookups.rules();
    let list: Vec<String> = match source.name.as_str() {
        "range" => {
            let step = reader.optional(&[element], "step", quantity::text);
            let range = range(&reader.required(element, "range", quantity::text)?, step.as_deref(), rules);
            return Some(match reader.problems.record(range.map_err(|problem| about(source, problem)))? {
                Range::Arithmetic(range) => ColumnValues::Range(range),
                Range::Geometric { values, .. } => ColumnValues::List(values),
            });
        }
        "glob" => {
            let pattern = reader.required(element, "glob", quantity::name)?;
            let named = names::resolve(&pattern, base, Path::exists);
            let found = reader.glob_matches(&named, &pattern, base, source)?;
            reader.value_sources.push(ValueSource::of_glob(&source.position, &pattern, &named, &found, base));
            if reader.late_values.is_some() {
                return Some(ColumnValues::Paths(found, Shape::of_file(&named).as_str().into()));
            }
            found
        }
        "lines" => {
            let (text, name) = reader.named_file(element, "lines", base)?;
            lines(&text, &name, rules, &mut reader.problems)
        }
        _ => {
            let list = reader.words(source);
            if rules.are_strict()
                && !source.position.is_flag()
                && let Err(problem) = check_words(source, list.len() == 1)
            {
                reader.problems.error(about(source, problem));
            }
            list
        }
    };
    if list.is_empty() && reader.late_values.is_none() && !reader.problems.errors.has_any_on(&source.position) {
        let problem = match source.name.as_str() {
            "glob" => no_match(&source.value, base),
            "lines" => Problem::new(format!("`{}` has only blank lines and comments", source.value))
                .suggest("write one value on each line"),
            _ => Problem::new("the list has no values").suggest("a parameter needs at least one"),
        };
        reader.problems.error(about(source, problem));
    }
    Some(ColumnValues::List(list))
}

/// The one attribute among those `kinds` that gives a `<param>` its values.
pub(super) fn source<'a>(element: &'a Element, kinds: &[&str], problems: &mut Problems) -> Option<&'a Attribute> {
    let is_source = |attribute: &&Attribute| !["name", "step", "encoding"].contains(&attribute.name.as_str());
    let is_known = |attribute: &&Attribute| schema::has_attribute("param", &attribute.name);
    let sources = Vec::from_iter(element.attributes.iter().filter(is_source).filter(is_known));
    let source = match sources[..] {
        [source] if kinds.contains(&source.name.as_str()) => source,
        _ => {
            let problem =
                element.position.problem(format!("this <param> needs exactly one of `{}`", kinds.join("`, `")));
            problems.error(problem.suggest(format!("for example {}=\"1..10\"", kinds[1])));
            return None;
        }
    };
    if let Some(step) = element.attribute("step").filter(|_| source.name != "range") {
        problems.error(step.position.problem("`step` goes only with `range`").suggest("remove it"));
    }
    if let Some(encoding) = element.attribute("encoding").filter(|_| source.name != "lines") {
        problems.error(encoding.position.problem("`encoding` goes only with `lines`").suggest("remove it"));
    }
    Some(source)
}

pub(super) fn no_match(pattern: &str, base: &Path) -> Problem {
    Problem::new(format!("no file matches `{pattern}`"))
        .suggest(format!("it is matched from {}, and capitals count", base.display()))
}

fn range(ends: &str, step: Option<&str>, rules: Rules) -> Result<Range, Problem> {
    let range = Range::parse(ends, step)?;
    if rules.are_strict() {
        range.check_step()?;
    }
    Ok(range)
}

/// Refuses a word of `values` that was more likely meant as several, unless it is quoted.
pub(super) fn check_words(values: &Attribute, is_alone: bool) -> Result<(), Problem> {
    // Text that cannot be split was reported when its words were read.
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

/// The lines that are neither blank nor comments.
fn lines(text: &str, name: &str, rules: Rules, problems: &mut Problems) -> Vec<String> {
    let mut values = Vec::new();
    let mut has_warned = false;
    for (mut value, line) in text.lines().zip(1..).filter(|(value, _)| !value.trim().is_empty()) {
        let position = |column| Position { column, ..Position::of_line(name, line) };
        match CommentMark::of(value).filter(|_| rules.are_strict()) {
            Some(CommentMark::Certain) => continue,
            Some(CommentMark::Doubtful) => {
                let problem = position(1).problem(format!("`{value}` may be a comment or a value"));
                problems.error(problem.suggest("put a space after the `#` of a comment, or write a value as \\#..."));
                values.push(value.to_owned());
                break;
            }
            None if rules.are_strict() && value.starts_with("\\#") => value = &value[1..],
            None => {}
        }
        if value.ends_with(char::is_whitespace) && !has_warned {
            let position = position(value.trim_end().chars().count() as u32 + 1);
            let problem = position.problem("the space that ends this line is part of the value");
            problems.warn(problem.suggest("remove it if it is not meant"));
            has_warned = true;
        }
        values.push(value.to_owned());
    }
    values
}

/// The paths that a glob matches. They are sorted, and spelled from `base` as the pattern is.
pub(crate) fn search(pattern: &FileRef, base: &Path) -> Result<Vec<String>, Problem> {
    let pattern = &if pattern.is_glob { pattern.path.clone() } else { glob::Pattern::escape(&pattern.path) };
    let (lead, prefix) = match pattern.starts_with('/') {
        true => ("/", mirror::root_of(base).unwrap_or(Path::new("/"))),
        false => ("", base),
    };
    let full = Path::new(&glob::Pattern::escape(&prefix.to_string_lossy())).join(pattern.trim_start_matches('/'));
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
            paths.push(format!("{lead}{shown}"));
        }
    }
    paths.sort();
    Ok(paths)
}
