//! A range whose ends or step are other parameters, as in `1..{repeats}`. Each of their rows has values of its own, so
//! the range and their axes become one axis.

use std::collections::BTreeSet;
use std::sync::Arc;

use rust_decimal::Decimal;

use super::column::{Column, ColumnValues};
use super::range::{Range, decimal, ends};
use super::value_list::LONGEST_RANGE_IN_LIST;
use super::{Axis, Param, of_axes, param, param_name};
use crate::Problem;
use crate::xml::Element;
use crate::xml::placeholder::advice_on_braces;
use crate::xml::reader::{Reader, about};
use crate::xml::template::Template;

/// Whether the element is a `<param>` with such a range.
pub(super) fn is_one(element: &Element) -> bool {
    let mut parts = ["range", "step"].into_iter().filter_map(|name| element.attribute(name));
    let has_placeholder = |text: &str| text.matches('{').count() > text.matches("${").count();
    element.name == "param" && element.attribute("range").is_some() && parts.any(|part| has_placeholder(&part.value))
}

/// Adds the element's parameter to `axes`.
pub(super) fn join(element: &Element, axes: &mut Vec<Arc<Axis>>, reader: &mut Reader) {
    let Some(name) = reader.required(element, "name", param_name) else { return };
    let column = |values| Column::new(name, &element.position, ColumnValues::List(values));
    let Some(JoinedRows { rows_by_axis, values, bounds }) = joined_rows(element, axes, reader) else {
        return axes.push(Axis::of([column(Vec::new())]).into());
    };
    let mut columns = Vec::new();
    for (axis, rows) in &rows_by_axis {
        let rows = rows.as_slice().into();
        for picked in axes[*axis].columns.iter().map(|column| column.picked(&rows)) {
            columns.push(if bounds.contains(picked.name()) { picked.into_bound() } else { picked });
        }
    }
    columns.push(column(values));
    for (axis, _) in rows_by_axis.iter().rev() {
        axes.remove(*axis);
    }
    axes.insert(rows_by_axis.first().map_or(axes.len(), |(axis, _)| *axis), Axis::of(columns).into());
}

/// The rows of the new axis.
struct JoinedRows {
    /// Each axis that the range depends on, by its index, with its row for each of the `values`.
    rows_by_axis: Vec<(usize, Vec<u32>)>,
    values: Vec<String>,
    /// The names of the parameters that the range depends on.
    bounds: BTreeSet<String>,
}

/// `None` if the range is wrong, which is then recorded.
fn joined_rows(element: &Element, axes: &[Arc<Axis>], reader: &mut Reader) -> Option<JoinedRows> {
    let source = param::source(element, &["values", "range", "glob", "lines"], &mut reader.problems)?;
    if axes.iter().any(|axis| axis.columns.is_empty()) {
        // A table that could not be read has an error of its own, and may well have the column.
        return None;
    }
    let params = of_axes(axes);
    let range = Template::parse(&source.value, &source.position, &params, reader)?;
    let step = match element.attribute("step") {
        Some(step) => Some(Template::parse(&step.value, &step.position, &params, reader)?),
        None => None,
    };
    let placeholders = Vec::from_iter(range.placeholders().chain(step.iter().flat_map(Template::placeholders)));
    let used = BTreeSet::from_iter(placeholders.iter().map(|placeholder| placeholder.param().axis()));
    let combinations = used.iter().fold(1, |count: u64, &axis| count.saturating_mul(axes[axis].len()));
    let too_long = || {
        let problem = Problem::new(format!("the ranges of all rows have over {LONGEST_RANGE_IN_LIST} values together"));
        about(source, problem.suggest("use a longer step, or let each task do several values"))
    };
    reader.problems.record(if combinations > LONGEST_RANGE_IN_LIST { Err(too_long()) } else { Ok(()) })?;

    let mut joined = JoinedRows {
        rows_by_axis: used.iter().map(|&axis| (axis, Vec::new())).collect(),
        values: Vec::new(),
        bounds: placeholders.iter().map(|it| it.param().name().into()).collect(),
    };
    let mut rows = vec![0; axes.len()];
    for combination in 0..combinations {
        let mut rest = combination;
        for &axis in used.iter().rev() {
            rows[axis] = rest % axes[axis].len();
            rest /= axes[axis].len();
        }
        let value_of = |Param { column, axis }: &Param| used.contains(axis).then(|| column.value(rows[*axis]));
        let values = Vec::from_iter(params.iter().map(|param| value_of(param).unwrap_or_default()));
        let own = row_range(&range, step.as_ref(), &values, &params).map_err(|problem| about(source, problem));
        let Some(own) = reader.problems.record(own)? else { continue };
        if own.len() > LONGEST_RANGE_IN_LIST - joined.values.len() as u64 {
            reader.problems.error(too_long());
            return None;
        }
        joined.values.extend(own.into_values());
        for (axis, picked) in &mut joined.rows_by_axis {
            picked.resize(joined.values.len(), rows[*axis] as u32);
        }
    }
    if joined.values.is_empty() && combinations > 0 {
        let problem = Problem::new(format!("`{}` is empty in every row", source.value));
        reader.problems.error(about(source, problem.suggest("a parameter needs at least one value")));
    }
    Some(joined)
}

/// The range for one row. `None` if it is empty: `1..0`, or one with a blank `{name:opt}` as an end.
fn row_range(
    range: &Template,
    step: Option<&Template>,
    values: &[String],
    params: &[Param],
) -> Result<Option<Range>, Problem> {
    let Some(range) = range.given(values) else { return Ok(None) };
    let step = step.and_then(|step| step.given(values));
    let mut placeholders = range.placeholders().chain(step.into_iter().flat_map(Template::placeholders));
    if let Some(wrong) = placeholders.find(|placeholder| decimal(placeholder.value(values)).is_err()) {
        let name = wrong.param().name();
        let value = &values[wrong.index()];
        let problem = match value.as_str() {
            "" => Problem::new(format!("`{name}` is blank, but a range needs a number there"))
                .suggest(format!("fill it in, or write `{{{name}:opt}}`; a row with a blank end then makes no task")),
            _ => Problem::new(format!("`{name}` is `{value}`, but a range needs a number there"))
                .suggest("write it like 10, -2 or 0.25"),
        };
        return Err(Problem { position: wrong.param().cell(value).map(|cell| cell.position), ..problem });
    }
    let text = range.fill(values);
    let step = step.map(|step| step.fill(values));
    if let Some(advice) = advice_on_braces(&format!("{text}{}", step.as_deref().unwrap_or_default()), params) {
        return Err(Problem::new(format!("`{text}` is not a range of numbers")).suggest(advice));
    }
    // Without a step a row counts up, or else a count of 0 would give 1 and 0.
    let (from, to) = ends(&text)?;
    let (first, last) = (decimal(from)?, decimal(to)?);
    if step.is_none() && last < first {
        let problem =
            Problem::new(format!("`{text}` ends below its start")).suggest("to count down, give a step of -1");
        return if last + Decimal::ONE == first { Ok(None) } else { Err(range.with_cell(values, problem)) };
    }
    // One step serves all rows, so it may well be longer than some row's range.
    Range::parse(&text, step.as_deref()).map(Some).map_err(|problem| range.with_cell(values, problem))
}
