//! The language of `requires`, `rank`, `accepts`, `if` and `until`. An expression is parsed before its parameters are filled in, so a
//! value is always data. Start at [`ExpressionForm::read`].

mod parser;
mod tokens;

use std::collections::BTreeSet;
use std::sync::Arc;

use gleaner_model::{Expression, Formula, HOST_ATTRIBUTES, TASK_ATTRIBUTES, Value, ValueKind};

use crate::params::Param;
use crate::problem::nearest;
use crate::xml::Attribute;
use crate::xml::reader::{Reader, about};
use crate::xml::template::Template;
use crate::{Position, Problem, Problems, quantity};

/// A problem, with its byte offset in the expression's text.
type OffsetProblem = (usize, Problem);

/// The attribute that an expression is the value of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExpressionRole {
    Requires,
    Rank,
    Accepts,
    /// `if` or `until`, whose names are tasks' values.
    Condition,
}

/// A word or a quoted text with a parameter or a variable in it.
#[derive(Debug)]
struct Hole {
    text: String,
    offset: usize,
    is_quoted: bool,
    /// Whether the hole's value has to be a number.
    is_number: bool,
    /// Whether the hole is the pattern of a `like`.
    is_pattern: bool,
}

/// An expression whose parameters are still to be filled in.
#[derive(Debug)]
pub(crate) struct ExpressionForm {
    source: Attribute,
    role: ExpressionRole,
    expression: Arc<Expression>,
    holes: Vec<(Hole, Template)>,
    /// The names that are not built in, each with its offset.
    names: Vec<(usize, String)>,
    /// In a condition, each of those as a text that may hold parameters.
    name_templates: Vec<Template>,
}

impl ExpressionRole {
    fn built_in(self) -> &'static [(&'static str, ValueKind)] {
        match self {
            Self::Requires | Self::Rank => &HOST_ATTRIBUTES,
            Self::Accepts => &TASK_ATTRIBUTES,
            Self::Condition => &[],
        }
    }

    fn example(self) -> &'static str {
        match self {
            Self::Requires => "memory >= 16G and arch == 'x86_64'",
            Self::Rank => "speed + 10 * (gpus > 0)",
            Self::Accepts => "gpus == 0 and cost <= 1h",
            Self::Condition => "check.loss > 0.1 and check.state == 'ok'",
        }
    }
}

/// A value as a user wrote it, which may stand for a number. `5m` is minutes, and `5M` is megabytes.
pub(crate) fn datum(text: &str) -> Value {
    let number = (text.trim().parse().ok().filter(|number: &f64| number.is_finite()))
        .or_else(|| quantity::duration(text).ok().map(|time| time.0))
        .or_else(|| quantity::size(text).ok().map(|size| size.0 as f64))
        .or_else(|| quantity::yes_or_no(text).ok().map(f64::from));
    Value::Known(text.into(), number)
}

/// Checks that an expression could use the name.
pub(crate) fn attribute_name(name: &str) -> Result<String, Problem> {
    let is_name = tokens::split(name, false).is_ok_and(|tokens| tokens == [(tokens::Token::Name(name), 0..name.len())]);
    if !is_name {
        let problem = Problem::new(format!("`{name}` cannot be a name in an expression"));
        return Err(problem.suggest("begin with a letter, and use letters, digits and _"));
    }
    Ok(name.into())
}

/// Gives a problem the position of its offset in the attribute. A flag has no columns, so there the message gives it.
fn located(source: &Attribute, (offset, problem): OffsetProblem) -> Problem {
    let Problem { message, suggestion, .. } = about(source, problem);
    let message = if source.position.is_flag() {
        format!("at character {}: {message}", source.value[..offset].chars().count() + 1)
    } else {
        message
    };
    Problem { position: Some(source.position_of(offset)), suggestion, ..Problem::new(message) }
}

impl ExpressionForm {
    /// `None` if the attribute is blank, which undoes a default, or wrong, which is then recorded.
    pub(crate) fn read(
        source: &Attribute,
        role: ExpressionRole,
        params: &[Param],
        reader: &mut Reader,
    ) -> Option<Self> {
        let text = Some(&source.value).filter(|text| !text.trim().is_empty())?;
        let parsed = reader.problems.record(parser::parse(text, role).map_err(|fault| located(source, fault)))?;
        let written = parsed.holes.iter().map(|hole| hole.text.clone()).collect();
        let with_template = |hole: Hole| {
            let position: Position = source.position_of(hole.offset);
            let template = Template::parse(&hole.text, &position, params, reader)?;
            if !hole.is_quoted && !template.varies() && template.fill(&[]) == hole.text {
                let problem = Problem::new(format!("`{}` is not a parameter", hole.text));
                let name = hole.text.split(['{', '}']).nth(1).unwrap_or_default();
                let problem = problem.suggest_among(name, params.iter().map(Param::name));
                reader.problems.error(located(source, (hole.offset, problem)));
                return None;
            }
            Some((hole, template))
        };
        let holes = parsed.holes.into_iter().map(with_template).collect::<Option<_>>()?;
        let names = parsed.names.iter().filter(|_| role == ExpressionRole::Condition);
        let as_template =
            |(offset, name): &(usize, String)| Template::parse(name, &source.position_of(*offset), params, reader);
        Some(Self {
            holes,
            name_templates: names.map(as_template).collect::<Option<_>>()?,
            expression: Expression { clauses: parsed.clauses, holes: written }.into(),
            names: parsed.names,
            source: source.clone(),
            role,
        })
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.value
    }

    pub(crate) fn position(&self) -> &Position {
        &self.source.position
    }

    /// The expression with its attribute's name, for messages.
    pub(crate) fn as_attribute(&self) -> String {
        format!("{}=\"{}\"", self.source.name, self.source.value)
    }

    /// Gives a problem the position of that offset in the expression.
    pub(crate) fn located(&self, offset: usize, problem: Problem) -> Problem {
        located(&self.source, (offset, problem))
    }

    /// Each name in a condition: as it was written, as it is for a task with these parameters, and its offset.
    pub(crate) fn references(&self, values: &[String]) -> impl Iterator<Item = (String, String, usize)> {
        let names = self.names.iter().zip(&self.name_templates);
        names.map(|((offset, name), template)| (name.clone(), template.fill(values), *offset))
    }

    /// Refuses each name that is neither built in nor `declared`.
    pub(crate) fn check_names(&self, declared: &BTreeSet<&str>, problems: &mut Problems) {
        let known = || self.role.built_in().iter().map(|&(name, _)| name).chain(declared.iter().copied());
        for (offset, name) in self.names.iter().filter(|(_, name)| !declared.contains(name.as_str())) {
            let holder = if self.role == ExpressionRole::Accepts { "task" } else { "host" };
            let problem = Problem::new(format!("no {holder} has the attribute `{name}`"));
            let follows_comparison = self.source.value[..*offset].trim_end().ends_with(['=', ',']);
            let problem = match nearest(name, known()) {
                None if follows_comparison => problem.suggest(format!("if it is text, write '{name}'")),
                _ => problem.suggest_among(name, known()),
            };
            problems.error(located(&self.source, (*offset, problem)));
        }
    }

    /// What goes in the expression's holes for a task with these parameters. In a pattern, a value's `*` is a plain
    /// one.
    pub(crate) fn data(&self, values: &[String]) -> Vec<String> {
        let fill = |(hole, template): &(Hole, Template)| {
            if hole.is_pattern { template.fill_with(values, glob::Pattern::escape) } else { template.fill(values) }
        };
        self.holes.iter().map(fill).collect()
    }

    /// The expression for a task with these parameters.
    pub(crate) fn formula(&self, values: &[String], problems: &mut Problems) -> Formula {
        let mut data = Vec::new();
        for ((hole, _), text) in self.holes.iter().zip(self.data(values)) {
            let value = if hole.is_quoted || hole.is_pattern { Value::text(&text) } else { datum(&text) };
            if hole.is_number && value.as_number().is_none() {
                let problem = Problem::new(format!("`{}` is `{text}`, where a number is needed", hole.text));
                problems.error(located(&self.source, (hole.offset, problem.suggest("write it like 2.5, 16G or 90s"))));
            }
            data.push(value);
        }
        Formula { expression: self.expression.clone(), data }
    }
}

#[cfg(test)]
mod tests;
