//! Typed attribute values, with defaults from enclosing elements.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gleaner_model::{Environment, FileRef, Task, mirror};
use jiff::tz::TimeZone;

use super::template::Template;
use super::{Attribute, Element};
use crate::growth::part::TextFile;
use crate::growth::{Finding, Findings};
use crate::params::late::LateValues;
use crate::params::value_source::ValueSource;
use crate::source::RecordedLookups;
use crate::tasks::generated;
use crate::text::{self, Charset};
use crate::{Position, Problem, Problems};

/// What reading needs to know about the submitter.
pub(crate) struct SubmitContext {
    /// The absolute working folder, from which messages name files.
    pub(crate) folder: PathBuf,
    pub(crate) environment: Environment,
    /// The zone of times that name no offset.
    pub(crate) zone: TimeZone,
}

/// Parses an attribute's text. The caller adds the position to the problem.
pub(crate) type Parse<T> = fn(&str) -> Result<T, Problem>;

/// An element, followed by those that give it defaults, innermost first.
pub(crate) type Scope<'a> = [&'a Element];

/// The innermost attribute of that name.
pub(crate) fn find<'a>(scope: &Scope<'a>, name: &str) -> Option<&'a Attribute> {
    scope.iter().find_map(|element| element.attribute(name))
}

/// The state that reading all of a source's documents shares.
pub(crate) struct Reader<'a> {
    pub(crate) context: &'a SubmitContext,
    pub(crate) lookups: &'a mut RecordedLookups,
    pub(crate) findings: &'a Findings,
    /// The values of the parameter that is being read, if its source is late.
    pub(crate) late_values: Option<LateValues>,
    /// The task that has written the document that is being read, if one has.
    pub(crate) expander: Option<Task>,
    pub(crate) problems: Problems,
    /// Where parameters took their values from.
    pub(crate) value_sources: Vec<ValueSource>,
    /// Where each id was first defined, by the element's name and the id.
    ids: BTreeMap<(String, String), Position>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(context: &'a SubmitContext, lookups: &'a mut RecordedLookups, findings: &'a Findings) -> Self {
        Self {
            context,
            lookups,
            findings,
            late_values: None,
            expander: None,
            problems: Problems::default(),
            value_sources: Vec::new(),
            ids: BTreeMap::new(),
        }
    }

    /// An attribute's value, with its variables filled in. `None` if it is absent, or wrong, which is then recorded.
    pub(crate) fn optional<T>(&mut self, scope: &Scope, name: &str, parse: Parse<T>) -> Option<T> {
        let attribute = find(scope, name)?;
        let text = Template::parse(&attribute.value, &attribute.position, &[], self)?.fill(&[]);
        self.problems.record(parse(&text).map_err(|problem| about(attribute, problem)))
    }

    /// As [`Self::optional`], but an attribute that is absent is an error.
    pub(crate) fn required<T>(&mut self, element: &Element, name: &str, parse: Parse<T>) -> Option<T> {
        self.expect(element, name)?;
        self.optional(&[element], name, parse)
    }

    /// An attribute's words, with their variables filled in.
    pub(crate) fn words(&mut self, attribute: &Attribute) -> Vec<String> {
        Template::list(attribute, &[], self).iter().map(|word| word.fill(&[])).collect()
    }

    /// The attribute as it was written. That it is absent is an error.
    pub(crate) fn expect<'e>(&mut self, element: &'e Element, name: &str) -> Option<&'e Attribute> {
        let missing = || element.position.problem(format!("<{}> needs `{name}`", element.name));
        self.problems.record(element.attribute(name).ok_or_else(|| missing().suggest(format!("add {name}=\"...\""))))
    }

    /// Whether this is the first element of its kind with that id, in any file. A later one is an error.
    pub(crate) fn claim(&mut self, element: &Element, id: &str) -> bool {
        let key = (element.name.clone(), id.to_owned());
        let Some(first) = self.ids.get(&key) else {
            self.ids.insert(key, element.position.clone());
            return true;
        };
        let problem =
            element.position.problem(format!("{} `{id}` is defined twice; the first is at {first}", element.name));
        self.problems.error(problem.suggest("rename or remove one"));
        false
    }

    /// In a mirror only the client's variables count, and those are recorded beforehand.
    pub(crate) fn variable(&mut self, name: &str) -> Option<String> {
        self.lookups.note_variable(name);
        match mirror::root_of(&self.context.folder) {
            Some(_) => self.lookups.variable(name, &Environment::new()),
            None => self.lookups.variable(name, &self.context.environment),
        }
    }

    /// A path on the submitter's machine.
    pub(crate) fn path(&mut self, base: &Path, written: &str) -> PathBuf {
        let in_home = written.strip_prefix("~/").and_then(|rest| Some(Path::new(&self.variable("HOME")?).join(rest)));
        let path = mirror::resolve(base, in_home.as_deref().unwrap_or(written.as_ref()));
        self.lookups.note_path(&path);
        path
    }

    /// The text of the file that an attribute names, and what messages should call that file.
    pub(crate) fn named_file(&mut self, element: &Element, name: &str, base: &Path) -> Option<(String, String)> {
        let written = self.required(element, name, crate::quantity::name)?;
        let is_standard_input = written == "-" && self.lookups.rules().are_extended();
        let path = if is_standard_input { "/dev/stdin".into() } else { self.path(base, &written) };
        let shown = path.strip_prefix(&self.context.folder).unwrap_or(&path).display().to_string();
        let position = &element.attribute(name)?.position;
        self.check_reach(&FileRef::literal(path.to_string_lossy()), &written, position)?;
        let charset = match element.attribute("encoding") {
            Some(_) => self.optional(&[element], "encoding", text::charset)?,
            None if element.name == "sadf" => Charset::Declared,
            None => Charset::Unnamed,
        };
        if matches!(element.name.as_str(), "param" | "table" | "task") {
            let file = TextFile { name: shown.clone(), path: path.clone(), charset };
            self.value_sources.push(ValueSource::of_file(position, &written, file));
        }
        let text = match &self.late_values {
            Some(LateValues::Found(Finding::Text(text))) => Ok(text.clone()),
            Some(_) => Ok(String::new()),
            None => self.lookups.text(&path, &shown, charset).map_err(|problem| problem.at(position)),
        };
        Some((self.problems.record(text)?, shown))
    }

    /// What a parameter's glob matches from `base`. `key` is what the answer is recorded under.
    pub(crate) fn glob_matches(
        &mut self,
        glob: &FileRef,
        key: &str,
        base: &Path,
        source: &Attribute,
    ) -> Option<Vec<String>> {
        self.check_reach(&glob.under(base), key, &source.position)?;
        let found = match &self.late_values {
            Some(LateValues::Found(Finding::Matches(matches))) => Ok(matches.clone()),
            Some(_) => Ok(Vec::new()),
            None => self.lookups.glob_matches(base, key, || crate::params::search(glob, base)),
        };
        self.problems.record(found.map_err(|problem| about(source, problem)))
    }

    /// `None` if a task has written the document, and was not given that file. `file` has its absolute path.
    pub(crate) fn check_reach(&mut self, file: &FileRef, written: &str, position: &Position) -> Option<()> {
        let may_read = self.expander.as_ref().is_none_or(|expander| generated::may_read(expander, file));
        self.problems.record(may_read.then_some(()).ok_or_else(|| generated::beyond_reach(written, position)))
    }
}

/// Gives a parser's problem the attribute's position, and says which attribute it is about.
pub(crate) fn about(attribute: &Attribute, problem: Problem) -> Problem {
    let name = if attribute.position.is_flag() { String::new() } else { format!("`{}`: ", attribute.name) };
    Problem { message: format!("{name}{}", problem.message), ..problem }.at(&attribute.position)
}
