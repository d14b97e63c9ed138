//! The attributes of a `<task>`, any of which may hold parameters.

use gleaner_model::Seconds;

use super::reader::{Parse, Reader, Scope, about, find};
use super::shell::{self, Script};
use super::template::Template;
use super::xml::{Attribute, Element};
use super::{Problem, Problems, quantity};

#[derive(Debug)]
pub(super) enum Command {
    Program(Vec<Template>),
    Shell(Script),
}

/// A typed attribute, which may depend on parameters.
#[derive(Debug)]
pub(super) enum Setting<T> {
    Fixed(Option<T>),
    Varies(Box<(Attribute, Template)>, Parse<T>),
}

impl<T: Copy> Setting<T> {
    pub(super) fn get(&self, values: &[String], problems: &mut Problems) -> Option<T> {
        match self {
            Self::Fixed(value) => *value,
            Self::Varies(source, parse) => {
                problems.keep(parse(&source.1.fill(values)).map_err(|problem| about(&source.0, problem)))
            }
        }
    }
}

/// Reads one task's attributes.
pub(super) struct Fields<'a, 'r> {
    pub(super) scope: &'a Scope<'a>,
    pub(super) params: &'a [String],
    pub(super) reader: &'a mut Reader<'r>,
}

impl Fields<'_, '_> {
    fn template(&mut self, attribute: &Attribute) -> Option<Template> {
        Template::parse(&attribute.value, &attribute.place, self.params, self.reader)
    }

    pub(super) fn text(&mut self, name: &str) -> Option<Template> {
        self.template(find(self.scope, name).filter(|attribute| !attribute.value.is_empty())?)
    }

    pub(super) fn list(&mut self, name: &str) -> Vec<Template> {
        find(self.scope, name).map(|attribute| Template::list(attribute, self.params, self.reader)).unwrap_or_default()
    }

    pub(super) fn setting<T: Copy>(&mut self, name: &str, parse: Parse<T>) -> Setting<T> {
        self.setting_from(find(self.scope, name), parse)
    }

    fn setting_from<T: Copy>(&mut self, attribute: Option<&Attribute>, parse: Parse<T>) -> Setting<T> {
        let Some((attribute, template)) = attribute.and_then(|found| Some((found.clone(), self.template(found)?)))
        else {
            return Setting::Fixed(None);
        };
        let varies = template.varies();
        let setting = Setting::Varies(Box::new((attribute, template)), parse);
        if varies { setting } else { Setting::Fixed(setting.get(&[], &mut self.reader.problems)) }
    }

    /// The innermost element that gives a command decides its kind.
    pub(super) fn command(&mut self) -> Command {
        let gives_command =
            |element: &&&Element| element.attribute("executable").or(element.attribute("shell")).is_some();
        let Some(giver) = self.scope.iter().find(gives_command) else {
            let problem = self.scope[0].place.problem("<task> has no command");
            self.reader.problems.errors.add(problem.suggest("add executable=\"...\" or shell=\"...\""));
            return Command::Shell(Script::default());
        };
        let Some(shell) = giver.attribute("shell") else {
            let program = giver.attribute("executable").and_then(|attribute| self.template(attribute));
            let arguments = self.list("arguments");
            return program.map_or(Command::Shell(Script::default()), |first| {
                Command::Program([vec![first], arguments].concat())
            });
        };
        if let Some(extra) = giver.attribute("executable").or(find(&[self.scope[0], giver], "arguments")) {
            let problem = extra.place.problem(format!("`{}` cannot go with `shell`", extra.name));
            self.reader.problems.errors.add(problem.suggest("put the whole command in `shell`"));
        }
        Command::Shell(shell::translate(&shell.value, self.params, &shell.place, &mut self.reader.problems))
    }

    /// Outermost first, so that inner ones win.
    pub(super) fn env(&mut self) -> Vec<(String, Template)> {
        let elements = self.scope.iter().rev().flat_map(|element| element.children_named("env"));
        let read = |env| {
            let name = self.reader.required(env, "name", variable_name);
            let value = self.reader.expect(env, "value")?;
            Some((name?, self.template(value)?))
        };
        elements.filter_map(read).collect()
    }

    pub(super) fn host_costs(&mut self) -> Vec<(Template, Setting<Seconds>)> {
        let elements = self.scope[0].children_named("cost");
        let read = |cost| {
            let (host, value) = (self.reader.expect(cost, "host"), self.reader.expect(cost, "value"));
            Some((self.template(host?)?, self.setting_from(value, quantity::duration)))
        };
        elements.filter_map(read).collect()
    }
}

fn variable_name(name: &str) -> Result<String, Problem> {
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if is_word && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(name.into());
    }
    Err(Problem::new(format!("`{name}` cannot name an environment variable")).suggest("use letters, digits and _"))
}
