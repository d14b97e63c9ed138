//! Parameters whose values may come from a task's output. Such a one takes them from the sweep's findings, and has none
//! until then.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::Task;

use super::column::{Column, ColumnValues};
use super::{Axis, param_name};
use crate::growth::Finding;
use crate::growth::lineage::{Lineage, Origin};
use crate::growth::shape::ANY_VALUE;
use crate::xml::placeholder::names_in;
use crate::xml::reader::Reader;
use crate::xml::{Attribute, Element};

/// What stands in for a look at the disk while a late source is read.
#[derive(Clone)]
pub(crate) enum LateValues {
    /// They are not known yet.
    Pending,
    Found(Finding),
}

/// Where a `<sweep>`'s parameters are read.
pub(crate) struct SweepSite<'a> {
    pub(crate) sweep: &'a Element,
    pub(crate) base: &'a Path,
    /// The names in the `after` that holds for all of the sweep's tasks.
    pub(crate) after: Vec<String>,
    /// The names of the parameters of the sweeps round it.
    pub(crate) outer_names: Vec<String>,
    /// That of the sweep's tasks, to which each source adds.
    pub(crate) lineage: &'a mut Lineage,
}

/// The attribute that names the files which the element takes its values from, if it has one.
pub(crate) fn source_attribute(element: &Element) -> Option<&Attribute> {
    let names: &[&str] = match element.name.as_str() {
        "param" => &["glob", "lines"],
        "table" => &["file"],
        "match" => &["pattern"],
        _ => &[],
    };
    names.iter().find_map(|name| element.attribute(name))
}

/// Has `read` read the element as any other, but from the findings if its source is late.
pub(super) fn read(
    element: &Element,
    site: &mut SweepSite,
    reader: &mut Reader,
    read: impl FnOnce(&mut Reader) -> Vec<Column>,
) -> Axis {
    let Some(attribute) = source_attribute(element) else { return Axis::of(read(reader)) };
    let position = &attribute.position;
    let key = format!("{}/{}:{} {}", site.lineage.key, position.line, position.column, attribute.value);
    // In a round that has yet to come, no source is looked at.
    let is_foreseen = site.lineage.unknown_until.iter().any(|origin| matches!(origin, Origin::Repeat(_)))
        || site.lineage.round.is_some() && site.lineage.has_no_tasks() && !reader.findings.is_late(&key);
    let late = match reader.findings.get(&key) {
        _ if is_foreseen => Some(LateValues::Pending),
        _ if !reader.findings.is_late(&key) => None,
        Some(finding) => Some(LateValues::Found(finding.clone())),
        None => Some(LateValues::Pending),
    };
    let index = reader.value_sources.len();
    reader.late_values.clone_from(&late);
    let mut columns = read(reader);
    reader.late_values = None;
    if late.is_some() && columns.iter().all(|column| column.len() == 0) && element.name == "table" {
        columns.extend(unknown_columns(element, &columns, site));
    }
    let axis = Axis::of(columns);
    if is_foreseen {
        reader.value_sources.truncate(index);
    } else if let Some(source) = reader.value_sources.get_mut(index) {
        source.place(key, site, late.as_ref(), axis.len() == 0);
        site.lineage.sources.push(index);
        site.lineage.is_grown |= late.is_some();
        match late {
            Some(LateValues::Pending) => site.lineage.unknown_until.push(Origin::Source(index)),
            Some(LateValues::Found(_)) => site.lineage.is_void |= axis.len() == 0,
            None => {}
        }
    }
    axis
}

/// Until a table has been written, it is taken to have each name in braces that no other parameter has.
fn unknown_columns(table: &Element, known: &[Column], site: &SweepSite) -> Vec<Column> {
    let elements = site.sweep.descendants();
    let attributes = || elements.iter().flat_map(|element| element.attributes.iter().map(move |it| (element, it)));
    let mut taken = BTreeSet::from_iter(site.outer_names.iter().map(|name| Task::variable_for(name)));
    taken.extend(known.iter().map(|column| Task::variable_for(column.name())));
    let is_other = |element: &Element| element.name == "table" && element.position != table.position;
    // Of several tables, none can claim a name.
    if elements.iter().any(|element| is_other(element)) {
        return Vec::new();
    }
    for (element, attribute) in attributes() {
        match (element.name.as_str(), attribute.name.as_str()) {
            ("param", "name") => taken.extend([Task::variable_for(&attribute.value)]),
            ("match", "pattern") => taken.extend(names_in(&attribute.value).map(|(name, _)| Task::variable_for(name))),
            ("repeat", _) => taken.extend(["round", "previous", "rounds"].map(Task::variable_for)),
            _ => {}
        }
    }
    let mut columns = Vec::new();
    for (_, Attribute { value, .. }) in attributes() {
        for (name, _) in names_in(value).filter(|(name, _)| !value.contains(&format!("${{{name}"))) {
            if let Some(name) = param_name(name).ok().filter(|name| taken.insert(Task::variable_for(name))) {
                columns.push(Column::new(name, &table.position, ColumnValues::Unknown(ANY_VALUE.into())));
            }
        }
    }
    columns
}
