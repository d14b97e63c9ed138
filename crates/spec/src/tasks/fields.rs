//! Reads the attributes of a `<task>`, any of which may hold parameters. `form.rs` says which there are.

use gleaner_model::Seconds;

use super::commands::LINE;
use super::shell::{self, Script};
use crate::matching::expression::{ExpressionForm, ExpressionRole};
use crate::params::Param;
use crate::xml::reader::{Parse, Reader, Scope, about, find};
use crate::xml::template::Template;
use crate::xml::{Attribute, Element};
use crate::{Problem, Problems, quantity};

#[derive(Debug)]
pub(super) enum CommandForm {
    /// `executable`, and then the words of `arguments`.
    Program(Vec<Template>),
    Shell(Script),
}

/// A typed attribute, which may depend on parameters.
#[derive(Debug)]
pub(crate) enum Setting<T> {
    /// The value of every task, or `None` if the attribute is absent or wrong.
    Fixed(Option<T>),
    Varies(Box<(Attribute, Template)>, Parse<T>),
}

impl<T: Copy> Setting<T> {
    /// The value for a task with these parameters. `None` if there is none, or it is wrong, which is then recorded.
    pub(crate) fn get(&self, values: &[String], problems: &mut Problems) -> Option<T> {
        match self {
            Self::Fixed(value) => *value,
            Self::Varies(source, parse) => {
                let (attribute, template) = &**source;
                let parsed = parse(&template.given(values)?.fill(values));
                problems.record(parsed.map_err(|problem| about(attribute, template.with_cell(values, problem))))
            }
        }
    }
}

/// Reads one task's attributes, each from the innermost element that gives it.
pub(crate) struct Fields<'a, 'r> {
    scope: &'a Scope<'a>,
    params: &'a [Param],
    reader: &'a mut Reader<'r>,
}

impl<'a, 'r> Fields<'a, 'r> {
    pub(super) fn new(scope: &'a Scope<'a>, params: &'a [Param], reader: &'a mut Reader<'r>) -> Self {
        Self { scope, params, reader }
    }

    pub(super) fn problems(&mut self) -> &mut Problems {
        &mut self.reader.problems
    }

    /// The attribute as it was written.
    pub(crate) fn find(&self, name: &str) -> Option<&'a Attribute> {
        debug_assert!(super::form::attribute_names().any(|known| known == name), "add `{name}` to form::ATTRIBUTES");
        find(self.scope, name)
    }

    fn template(&mut self, attribute: &Attribute) -> Option<Template> {
        Template::parse(&attribute.value, &attribute.position, self.params, self.reader)
    }

    /// The attribute as one text. An empty one counts as absent, and so undoes a default.
    pub(super) fn text(&mut self, name: &str) -> Option<Template> {
        self.template(self.find(name).filter(|attribute| !attribute.value.is_empty())?)
    }

    /// The attribute as words, split as a shell would.
    pub(crate) fn list(&mut self, name: &str) -> Vec<Template> {
        match self.find(name) {
            Some(attribute) => Template::list(attribute, self.params, self.reader),
            None => Vec::new(),
        }
    }

    pub(crate) fn expression(&mut self, name: &str, role: ExpressionRole) -> Option<ExpressionForm> {
        ExpressionForm::read(self.find(name)?, role, self.params, self.reader)
    }

    /// The attribute as a typed value. One with no parameter in it is parsed now, and only once.
    pub(crate) fn setting<T: Copy>(&mut self, name: &str, parse: Parse<T>) -> Setting<T> {
        self.setting_from(self.find(name), parse)
    }

    fn setting_from<T: Copy>(&mut self, attribute: Option<&Attribute>, parse: Parse<T>) -> Setting<T> {
        let Some(attribute) = attribute else { return Setting::Fixed(None) };
        let Some(template) = self.template(attribute) else { return Setting::Fixed(None) };
        let varies = template.varies();
        let setting = Setting::Varies(Box::new((attribute.clone(), template)), parse);
        if varies { setting } else { Setting::Fixed(setting.get(&[], self.problems())) }
    }

    /// The task's command. The innermost element that gives one decides its kind. A faulty one becomes an empty script.
    pub(super) fn command(&mut self) -> CommandForm {
        let gives_command =
            |element: &&&Element| element.attribute("executable").or(element.attribute("shell")).is_some();
        let Some(giver) = self.scope.iter().find(gives_command) else {
            let problem = self.scope[0].position.problem("<task> has no command");
            self.reader.problems.error(problem.suggest("add executable=\"...\", shell=\"...\" or commands=\"FILE\""));
            return CommandForm::Shell(Script::default());
        };
        let Some(shell) = giver.attribute("shell") else {
            let program = giver.attribute("executable").and_then(|attribute| self.template(attribute));
            let arguments = self.list("arguments");
            return match program {
                Some(program) => CommandForm::Program([vec![program], arguments].concat()),
                None => CommandForm::Shell(Script::default()),
            };
        };
        if giver.name == LINE {
            return CommandForm::Shell(Script::verbatim(&shell.value));
        }
        if let Some(extra) = giver.attribute("executable").or(find(&[self.scope[0], giver], "arguments")) {
            let problem = extra.position.problem(format!("`{}` cannot go with `shell`", extra.name));
            self.reader.problems.error(problem.suggest("put the whole command in `shell`"));
        }
        let rules = self.reader.lookups.rules();
        CommandForm::Shell(shell::translate(&shell.value, self.params, &shell.position, rules, self.problems()))
    }

    /// The names and values of the `<env>` elements. The outermost come first, so that inner ones win.
    pub(super) fn env(&mut self, envs: &[&Element]) -> Vec<(String, Template)> {
        let mut variables = Vec::new();
        for env in envs {
            let name = self.reader.required(env, "name", variable_name);
            let value = self.reader.expect(env, "value");
            if let (Some(name), Some(value)) = (name, value) {
                variables.extend(self.template(value).map(|value| (name, value)));
            }
        }
        variables
    }

    /// The host and the time of each of the task's `<cost>` elements.
    pub(super) fn host_costs(&mut self) -> Vec<(Template, Setting<Seconds>)> {
        let mut costs = Vec::new();
        for cost in self.scope[0].children_named("cost") {
            let host = self.reader.expect(cost, "host");
            let value = self.reader.expect(cost, "value");
            if let Some(host) = host.and_then(|host| self.template(host)) {
                costs.push((host, self.setting_from(value, quantity::duration)));
            }
        }
        costs
    }
}

fn variable_name(name: &str) -> Result<String, Problem> {
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if is_word && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(name.into());
    }
    Err(Problem::new(format!("`{name}` cannot name an environment variable")).suggest("use letters, digits and _"))
}
