//! How the texts of a `<task>` use its parameters, as far as that shows before they are read into a form.

use super::commands::LINE;
use super::form::attribute_names;
use crate::Problems;
use crate::params::Param;
use crate::params::gather::TaskTexts;
use crate::xml::Element;
use crate::xml::placeholder::advice_on_nameless;
use crate::xml::reader::{Scope, find};

/// Warns of what is valid in a command, but was hardly meant. Such are GNU parallel's `{}` and `{1}`, which stay as
/// they are because other programs have them too, and an empty argument where other rows name a file.
pub(super) fn warn_of_command(scope: &Scope, params: &[Param], problems: &mut Problems) {
    let Some(command) = find(scope, "shell").or(find(scope, "arguments")).filter(|_| scope[0].name != LINE) else {
        return;
    };
    if let Some(advice) = advice_on_nameless(&command.value, params) {
        problems.warn(command.position.problem("the command uses none of the parameters").suggest(advice));
    }
    for param in params {
        let name = param.name();
        // Double quotes show that an empty word is expected, as in `[ -n "{r2}" ]`.
        if command.value.contains(&format!("{{{name}}}"))
            && !command.value.contains(&format!("\"{{{name}}}\""))
            && let Some(cell) = param.blank_among_files()
        {
            let problem =
                cell.position.problem(format!("`{name}` is blank here, so the command gets an empty file name"));
            problems.warn(problem.suggest(format!("to leave the word out, write `{{{name}:opt}}`")));
        }
    }
}

/// The texts that decide what the `<task>` gathers.
pub(super) fn texts<'a>(scope: &Scope<'a>, envs: &[&'a Element]) -> TaskTexts<'a> {
    let is_line = scope[0].name == LINE;
    let text = |name: &str| Some(find(scope, name).filter(|_| !(is_line && name == "shell"))?.value.as_str());
    let children = scope[0].children.iter().chain(envs.iter().copied()).flat_map(|child| &child.attributes);
    let has_output =
        ["output", "stdout", "stderr", "expands"].into_iter().filter_map(text).any(|it| !it.trim().is_empty());
    let has_id = text("id").is_some_and(|id| id.contains('{'));
    TaskTexts {
        all: attribute_names().filter_map(text).chain(children.map(|attribute| attribute.value.as_str())).collect(),
        reading: ["executable", "arguments", "shell", "input", "stdin"].into_iter().filter_map(text).collect(),
        // A line's text may read any column from its environment.
        must_be_unique: !is_line && (has_id || has_output),
    }
}
