//! Text with holes for parameters. Lists are split into words first, so a value is always one word.

use std::path::Path;

use gleaner_model::{FileRef, normalize};

use super::Attribute;
use super::placeholder::{Braces, Placeholder, braces, for_each_choice};
use super::reader::{Reader, about};
use crate::params::Param;
use crate::source::Rules;
use crate::{Position, Problem, Problems};

/// An attribute's text, with its variables looked up and holes where its parameters go.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pieces: Vec<Piece>,
    pub(crate) position: Position,
    /// Whether the text is a pattern, where it names files.
    is_glob: bool,
    rules: Rules,
}

#[derive(Clone, Debug)]
enum Piece {
    Written(String),
    /// The value of a variable in the submitter's environment.
    Variable(String),
    Placeholder(Placeholder),
}

/// Splits by POSIX quoting rules. Unlike in a shell, `#` begins no comment.
pub(crate) fn split(text: &str) -> Result<Vec<String>, Problem> {
    let unbalanced =
        || Problem::new(format!("a quote is never closed in `{text}`")).suggest("write \\' for a lone quote");
    // No input holds a NUL, so it can stand in for `#`.
    let words = shlex::split(&text.replace('#', "\0")).ok_or_else(unbalanced)?;
    Ok(words.into_iter().map(|word| word.replace('\0', "#")).collect())
}

/// Text that [`split`] takes back to these words. A stored `Program` holds it, so its form must not change.
pub(crate) fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = words.into_iter().map(|word| format!("'{}'", word.as_ref().replace('\'', r"'\''")));
    Vec::from_iter(quoted).join(" ")
}

/// Text in which a template finds no variable, and which it takes back to `text`.
pub(crate) fn escape_variables(text: &str) -> String {
    text.replace("${", "$${")
}

/// The words that a list of templates gives.
pub(crate) fn fill_words(templates: &[Template], values: &[String]) -> Vec<String> {
    let mut words = Vec::with_capacity(templates.len());
    for template in templates {
        template.for_each_word(values, |values| words.push(template.fill(values)));
    }
    words
}

/// The files, folders and globs that a list of templates names.
pub(crate) fn fill_files(templates: &[Template], values: &[String], problems: &mut Problems) -> Vec<FileRef> {
    let mut files = Vec::new();
    for template in templates {
        template.for_each_word(values, |values| files.extend(problems.record(template.files(values))));
    }
    files
}

impl Template {
    /// Reads a text that stands for one value. `None` if it is wrong, which is then recorded.
    pub(crate) fn parse(text: &str, position: &Position, params: &[Param], reader: &mut Reader) -> Option<Self> {
        let template = Self::parse_word(text, position, params, reader)?;
        if let Some(gathered) = template.placeholders().find(|placeholder| placeholder.gathers()) {
            let name = gathered.param().name();
            let problem =
                position.problem(format!("`{{{name}:all}}` gives several values, but `{text}` has to be one"));
            reader.problems.error(problem.suggest("use it in the command, or in a list such as the inputs"));
            return None;
        }
        Some(template)
    }

    /// `None` if a variable is not set or not closed, which is then recorded.
    fn parse_word(text: &str, position: &Position, params: &[Param], reader: &mut Reader) -> Option<Self> {
        let rules = reader.lookups.rules();
        let mut template = Self { pieces: Vec::new(), position: position.clone(), is_glob: false, rules };
        let mut rest = text;
        while let Some(special) = rest.find(['$', '{']) {
            template.write(&rest[..special]);
            rest = &rest[special..];
            if let Some(after) = rest.strip_prefix("$${") {
                template.write("${");
                rest = after;
            } else if let Some(after) = rest.strip_prefix("${") {
                let found = variable(after, params, position, reader).map_err(|problem| problem.at(position));
                let (value, after) = reader.problems.record(found)?;
                template.pieces.push(Piece::Variable(value));
                rest = after;
            } else if let Some(after) = rest.strip_prefix('$') {
                template.write("$");
                rest = after;
            } else {
                let (found, after) = braces(rest, params, position, rules, &mut reader.problems);
                match found {
                    Braces::Placeholder(placeholder) => template.pieces.push(Piece::Placeholder(placeholder)),
                    Braces::Literal(text) => template.write(text),
                }
                rest = after;
            }
        }
        template.write(rest);
        template.is_glob = template.has_wildcards();
        Some(template)
    }

    /// Brackets make a pattern only if the user wrote a choice between them, so `r[1].txt` and `r[{n}].txt` are names.
    fn has_wildcards(&self) -> bool {
        // No input holds a NUL, so it can stand in for a value.
        let pieces = self.pieces.iter().map(|piece| if let Piece::Written(text) = piece { text } else { "\0" });
        let text = String::from_iter(pieces);
        let holds_choice = |after_bracket: &str| match after_bracket.split_once(']') {
            Some((inside, _)) => !inside.contains('\0') && inside.chars().count() > 1,
            None => false,
        };
        if !self.rules.are_strict() {
            return text.contains(['*', '?', '[']);
        }
        text.contains(['*', '?']) || text.contains("[[]") || text.split('[').skip(1).any(holds_choice)
    }

    /// A template for each of the attribute's words. Fill them in by way of [`Self::for_each_word`].
    pub(crate) fn list(attribute: &Attribute, params: &[Param], reader: &mut Reader) -> Vec<Self> {
        let words = split(&attribute.value).map_err(|problem| about(attribute, problem));
        let words = reader.problems.record(words).unwrap_or_default();
        words.iter().filter_map(|word| Self::parse_word(word, &attribute.position, params, reader)).collect()
    }

    fn write(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Written(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Written(text.into())),
        }
    }

    /// Whether the text has a parameter in it.
    pub(crate) fn varies(&self) -> bool {
        self.placeholders().next().is_some()
    }

    /// The text before the first parameter, without the mark that joins it to that: `check` for `check-{x}`.
    pub(crate) fn stem(&self) -> String {
        let fixed = self.pieces.iter().map_while(|piece| match piece {
            Piece::Written(text) | Piece::Variable(text) => Some(text.as_str()),
            Piece::Placeholder(_) => None,
        });
        let fixed = String::from_iter(fixed);
        if self.varies() { fixed.trim_end_matches(|letter: char| !letter.is_alphanumeric()).into() } else { fixed }
    }

    pub(crate) fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().filter_map(|piece| if let Piece::Placeholder(it) = piece { Some(it) } else { None })
    }

    /// The template, unless an empty `{name:opt}` takes it away for these values.
    pub(crate) fn given(&self, values: &[String]) -> Option<&Self> {
        Some(self).filter(|_| !self.placeholders().any(|placeholder| placeholder.drops_word(values)))
    }

    /// Calls `visit` with the values for each word that the template gives: none, one, or one for each gathered value.
    pub(crate) fn for_each_word(&self, values: &[String], mut visit: impl FnMut(&[String])) {
        for_each_choice(self.placeholders(), values, &mut |values| {
            if self.given(values).is_some() {
                visit(values);
            }
        });
    }

    /// Adds to a problem with the filled text the cell of a table that a value came from, if one did.
    pub(crate) fn with_cell(&self, values: &[String], problem: Problem) -> Problem {
        match self.placeholders().find_map(|it| it.param().cell(&values[it.index()])) {
            Some(cell) => Problem { message: format!("{} ({cell})", problem.message), ..problem },
            None => problem,
        }
    }

    pub(crate) fn fill(&self, values: &[String]) -> String {
        self.fill_with(values, str::to_owned)
    }

    /// Fills in the text, with each value of a parameter or a variable passed through `as_data`.
    pub(crate) fn fill_with(&self, values: &[String], as_data: fn(&str) -> String) -> String {
        let filled = self.pieces.iter().map(|piece| match piece {
            Piece::Written(text) => text.clone(),
            Piece::Variable(value) => as_data(value),
            Piece::Placeholder(placeholder) => as_data(placeholder.value(values)),
        });
        filled.collect()
    }

    /// Fills in the text as the name of a file, a folder or a glob.
    fn files(&self, values: &[String]) -> Result<FileRef, Problem> {
        if !self.is_glob {
            return self.file(values).map(FileRef::literal);
        }
        let path = self.path(&self.fill_with(values, glob::Pattern::escape), values)?;
        match glob::Pattern::new(&path) {
            Ok(_) => Ok(FileRef { path, is_glob: true }),
            Err(error) => {
                let problem = self.position.problem(format!("`{path}` is a bad glob: {}", error.msg));
                Err(problem.suggest("write [[] for a plain ["))
            }
        }
    }

    /// Fills in the text as the path of one file.
    pub(crate) fn file(&self, values: &[String]) -> Result<String, Problem> {
        self.path(&self.fill(values), values)
    }

    /// Checks `filled`, which is the text with these values, as a path.
    fn path(&self, filled: &str, values: &[String]) -> Result<String, Problem> {
        let path = self.relative(filled);
        let blank = match &path {
            Ok(_) if self.rules.are_extended() => self.blank_name(values),
            Ok(_) => None,
            Err(_) => self.placeholders().find(|it| it.value(values).is_empty()),
        };
        let Some(param) = blank.map(Placeholder::param) else {
            return path.map_err(|problem| self.with_cell(values, problem));
        };
        let name = param.name();
        let place = format!("{} {}", if self.position.is_flag() { "in" } else { "at" }, self.position);
        let problem = match param.cell("") {
            Some(cell) => cell.position.problem(format!(
                "the cell in column {}, `{name}`, is blank, so `{{{name}}}` {place} names no file",
                cell.position.column
            )),
            None => self.position.problem(format!("`{name}` has an empty value, so `{{{name}}}` names no file")),
        };
        Err(problem.suggest(format!("if some tasks have no such file, write `{{{name}:opt}}` wherever it is named")))
    }

    /// A placeholder whose blank cell leaves a file with no name before its extension. `reads/{r2}` would otherwise
    /// name the whole folder, and `out/{sample}.txt` a hidden file.
    fn blank_name(&self, values: &[String]) -> Option<&Placeholder> {
        self.placeholders().find(|it| it.value(values).is_empty())?;
        let pieces =
            Vec::from_iter(self.pieces.iter().filter(|it| !matches!(it, Piece::Written(text) if text.is_empty())));
        let (folder, placeholder) = match pieces[..] {
            [ref folder @ .., Piece::Placeholder(last)] => (folder, last),
            [ref folder @ .., Piece::Placeholder(last), Piece::Written(end)] if is_extension(end) => (folder, last),
            _ => return None,
        };
        let begins_name = folder.last().is_none_or(|it| matches!(it, Piece::Written(text) if text.ends_with('/')));
        let is_blank_cell = placeholder.value(values).is_empty() && placeholder.param().cell("").is_some();
        Some(placeholder).filter(|_| begins_name && is_blank_cell)
    }

    /// Checks a text that came from this attribute as a relative path, and normalizes it.
    pub(crate) fn relative(&self, written: &str) -> Result<String, Problem> {
        if written.starts_with('/') || written.starts_with("~/") {
            let problem = self.position.problem(format!("`{written}` is not a relative path"));
            let folder = if self.position.is_flag() { "this folder" } else { "this file's folder" };
            return Err(problem.suggest(format!(
                "use a path from {folder} (`..` is fine); a file that hosts already have needs no entry"
            )));
        }
        let path = normalize(Path::new(written));
        if path.file_name().is_none() {
            let problem = self.position.problem(format!("`{written}` names no file or folder of its own"));
            return Err(problem.suggest("name the files or folders inside it"));
        }
        Ok(path.to_string_lossy().into_owned())
    }
}

fn is_extension(text: &str) -> bool {
    text.starts_with('.') && !text.contains('/')
}

/// Looks up the variable whose name begins `text`, and returns the rest.
fn variable<'a>(
    text: &'a str,
    params: &[Param],
    position: &Position,
    reader: &mut Reader,
) -> Result<(String, &'a str), Problem> {
    let literal = "write `$${` to keep it as it is";
    let (name, rest) = text.split_once('}').ok_or_else(|| Problem::new("`${` is never closed").suggest(literal))?;
    let unset = || Problem::new(format!("the environment variable `{name}` is not set"));
    if reader.expander.is_some() && !reader.lookups.is_named_variable(name) {
        let problem = Problem::new(format!("a task's output cannot ask for the submitter's variable `{name}`"));
        return Err(problem.suggest(format!("have the task write its value, or {literal}")));
    }
    match reader.variable(name) {
        Some(value) => Ok((value, rest)),
        None if params.iter().any(|param| param.name() == name) => {
            Err(unset().suggest(format!("the parameter is `{{{name}}}`")))
        }
        None if position.is_flag() => Err(unset().suggest(format!("export it, or give it a value, as in {name}=1"))),
        None => Err(unset().suggest(format!("set it, or {literal}"))),
    }
}
