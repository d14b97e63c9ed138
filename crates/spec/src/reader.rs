//! Typed attribute values, with defaults from enclosing elements.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gleaner_model::normalize;
use jiff::tz::TimeZone;

use super::lookups::Lookup;
use super::source::Papers;
use super::template::Template;
use super::text::{self, Charset};
use super::xml::{Attribute, Element};
use super::{Position, Problem, Problems};

/// What reading needs to know about the submitter.
pub(super) struct Surroundings {
    /// The working folder, absolute.
    pub(super) folder: PathBuf,
    pub(super) environment: BTreeMap<String, String>,
    /// For times that name no offset.
    pub(super) zone: TimeZone,
}

pub(super) type Parse<T> = fn(&str) -> Result<T, Problem>;

/// An element, followed by those that give it defaults, innermost first.
pub(super) type Scope<'a> = [&'a Element];

pub(super) fn find<'a>(scope: &Scope<'a>, name: &str) -> Option<&'a Attribute> {
    scope.iter().find_map(|element| element.attribute(name))
}

pub(super) struct Reader<'a> {
    pub(super) surroundings: &'a Surroundings,
    pub(super) papers: &'a mut Papers,
    pub(super) problems: Problems,
    /// Where parameters took their values from.
    pub(super) lookups: Vec<Lookup>,
    ids: BTreeMap<(String, String), Position>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(surroundings: &'a Surroundings, papers: &'a mut Papers) -> Self {
        Self { surroundings, papers, problems: Problems::default(), lookups: Vec::new(), ids: BTreeMap::new() }
    }

    /// `None` if it is absent, or wrong, which is then recorded.
    pub(super) fn optional<T>(&mut self, scope: &Scope, name: &str, parse: Parse<T>) -> Option<T> {
        let attribute = find(scope, name)?;
        let text = Template::parse(&attribute.value, &attribute.place, &[], self)?.fill(&[]);
        self.problems.keep(parse(&text).map_err(|problem| about(attribute, problem)))
    }

    pub(super) fn required<T>(&mut self, element: &Element, name: &str, parse: Parse<T>) -> Option<T> {
        self.expect(element, name)?;
        self.optional(&[element], name, parse)
    }

    pub(super) fn expect<'e>(&mut self, element: &'e Element, name: &str) -> Option<&'e Attribute> {
        let missing = || element.place.problem(format!("<{}> needs `{name}`", element.name));
        self.problems.keep(element.attribute(name).ok_or_else(|| missing().suggest(format!("add {name}=\"...\""))))
    }

    /// Whether this is the first element of its kind with that id, in any file.
    pub(super) fn claim(&mut self, element: &Element, id: &str) -> bool {
        let key = (element.name.clone(), id.to_owned());
        let Some(first) = self.ids.get(&key) else {
            self.ids.insert(key, element.place.clone());
            return true;
        };
        let problem =
            element.place.problem(format!("{} `{id}` is defined twice; the first is at {first}", element.name));
        self.problems.errors.add(problem.suggest("rename or remove one"));
        false
    }

    pub(super) fn variable(&mut self, name: &str) -> Option<String> {
        self.papers.variable(name, &self.surroundings.environment)
    }

    /// A path on the submitter's machine.
    pub(super) fn path(&mut self, base: &Path, written: &str) -> PathBuf {
        match (written.strip_prefix("~/"), self.variable("HOME")) {
            (Some(rest), Some(home)) => Path::new(&home).join(rest),
            _ => normalize(&base.join(written)),
        }
    }

    /// The text of the file that an attribute names, and what messages should call that file.
    pub(super) fn named_file(&mut self, element: &Element, name: &str, base: &Path) -> Option<(String, String)> {
        let written = self.required(element, name, super::quantity::name)?;
        let path = self.path(base, &written);
        let shown = path.strip_prefix(&self.surroundings.folder).unwrap_or(&path).display().to_string();
        let place = &element.attribute(name)?.place;
        if ["param", "table"].contains(&element.name.as_str()) {
            self.lookups.push(Lookup::of_file(place, &written, &path));
        }
        let charset = match element.attribute("encoding") {
            Some(_) => self.optional(&[element], "encoding", text::charset)?,
            None if element.name == "sadf" => Charset::Declared,
            None => Charset::Unnamed,
        };
        let text = self.problems.keep(self.papers.text(&path, &shown, charset).map_err(|problem| problem.at(place)))?;
        Some((text, shown))
    }
}

/// Places a parser's complaint, and says which attribute it is about.
pub(super) fn about(attribute: &Attribute, problem: Problem) -> Problem {
    let name = if attribute.place.is_flag() { String::new() } else { format!("`{}`: ", attribute.name) };
    Problem { message: format!("{name}{}", problem.message), ..problem }.at(&attribute.place)
}
