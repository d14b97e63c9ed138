//! Text with holes for parameters. Lists are split into words first, so a value is always one word.

use std::path::Path;

use gleaner_model::{FileRef, normalize};

use super::Attribute;
use super::reader::{Reader, about};
use crate::problem::nearest;
use crate::source::Rules;
use crate::{Position, Problem, Problems};

/// An attribute's text, with its variables looked up and holes where its parameters go.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pieces: Vec<Piece>,
    pub(crate) position: Position,
    /// Whether the text is a pattern, where it names files.
    is_glob: bool,
}

#[derive(Clone, Debug)]
enum Piece {
    Written(String),
    /// The value of a variable in the submitter's environment.
    Variable(String),
    /// A hole, with the index of its parameter.
    Param(usize),
}

/// What a `{` begins.
pub(crate) enum Braces<'a> {
    Param(usize),
    /// Text to keep: the `{` alone, or `{name}` where `{{name}}` was written.
    Literal(&'a str),
}

/// Reads the braces at the start of `text`, and returns the rest.
pub(crate) fn braces<'a>(
    text: &'a str,
    params: &[String],
    position: &Position,
    problems: &mut Problems,
) -> (Braces<'a>, &'a str) {
    let index_of = |name: &str| params.iter().position(|param| param == name);
    let enclosed = |open: &str, close: &str| {
        let inside = text.strip_prefix(open)?;
        let (name, rest) = inside.split_at(inside.find(|letter| !is_name_letter(letter))?);
        Some((name, rest.strip_prefix(close)?))
    };
    if let Some((name, rest)) = enclosed("{{", "}}").filter(|(name, _)| index_of(name).is_some()) {
        return (Braces::Literal(&text[1..name.len() + 3]), rest);
    }
    if let Some((name, rest)) = enclosed("{", "}") {
        if let Some(index) = index_of(name) {
            return (Braces::Param(index), rest);
        }
        let meant = nearest(name, params.iter().map(String::as_str));
        if let Some(meant) = meant.filter(|_| name.starts_with(char::is_alphabetic)) {
            let problem = position.problem(format!("`{{{name}}}` is not a parameter, and stays as it is"));
            problems.warn(problem.suggest(format!("did you mean `{{{meant}}}`?")));
        }
    }
    (Braces::Literal(&text[..1]), &text[1..])
}

pub(crate) fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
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

impl Template {
    /// `None` if a variable is not set or not closed, which is then recorded.
    pub(crate) fn parse(text: &str, position: &Position, params: &[String], reader: &mut Reader) -> Option<Self> {
        let mut template = Self { pieces: Vec::new(), position: position.clone(), is_glob: false };
        let mut rest = text;
        while let Some(special) = rest.find(['$', '{']) {
            template.write(&rest[..special]);
            rest = &rest[special..];
            if let Some(after) = rest.strip_prefix("$${") {
                template.write("${");
                rest = after;
            } else if let Some(after) = rest.strip_prefix("${") {
                let found = variable(after, params, reader).map_err(|problem| problem.at(position));
                let (value, after) = reader.problems.record(found)?;
                template.pieces.push(Piece::Variable(value));
                rest = after;
            } else if let Some(after) = rest.strip_prefix('$') {
                template.write("$");
                rest = after;
            } else {
                let (found, after) = braces(rest, params, position, &mut reader.problems);
                match found {
                    Braces::Param(index) => template.pieces.push(Piece::Param(index)),
                    Braces::Literal(text) => template.write(text),
                }
                rest = after;
            }
        }
        template.write(rest);
        template.is_glob = template.has_wildcards(reader.lookups.rules());
        Some(template)
    }

    /// Brackets make a pattern only if the user wrote a choice between them, so `r[1].txt` and `r[{n}].txt` are names.
    fn has_wildcards(&self, rules: Rules) -> bool {
        // No input holds a NUL, so it can stand in for a value.
        let pieces = self.pieces.iter().map(|piece| if let Piece::Written(text) = piece { text } else { "\0" });
        let text = String::from_iter(pieces);
        let holds_choice = |after_bracket: &str| match after_bracket.split_once(']') {
            Some((inside, _)) => !inside.contains('\0') && inside.chars().count() > 1,
            None => false,
        };
        match rules {
            Rules::Lenient => text.contains(['*', '?', '[']),
            Rules::Strict => {
                text.contains(['*', '?']) || text.contains("[[]") || text.split('[').skip(1).any(holds_choice)
            }
        }
    }

    /// A template for each of the attribute's words.
    pub(crate) fn list(attribute: &Attribute, params: &[String], reader: &mut Reader) -> Vec<Self> {
        let words = split(&attribute.value).map_err(|problem| about(attribute, problem));
        let words = reader.problems.record(words).unwrap_or_default();
        words.iter().filter_map(|word| Self::parse(word, &attribute.position, params, reader)).collect()
    }

    fn write(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Written(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Written(text.into())),
        }
    }

    /// Whether the text has a parameter in it.
    pub(crate) fn varies(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Param(_)))
    }

    pub(crate) fn fill(&self, values: &[String]) -> String {
        self.fill_with(values, str::to_owned)
    }

    /// Fills in the text, with each value of a parameter or a variable passed through `as_data`.
    pub(crate) fn fill_with(&self, values: &[String], as_data: fn(&str) -> String) -> String {
        let filled = self.pieces.iter().map(|piece| match piece {
            Piece::Written(text) => text.clone(),
            Piece::Variable(value) => as_data(value),
            Piece::Param(index) => as_data(&values[*index]),
        });
        filled.collect()
    }

    /// Fills in the text as the name of a file, a folder or a glob.
    pub(crate) fn files(&self, values: &[String]) -> Result<FileRef, Problem> {
        if !self.is_glob {
            return self.file(values).map(FileRef::literal);
        }
        let path = self.relative(&self.fill_with(values, glob::Pattern::escape))?;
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
        self.relative(&self.fill(values))
    }

    fn relative(&self, written: &str) -> Result<String, Problem> {
        if written.starts_with('/') || written.starts_with("~/") {
            let problem = self.position.problem(format!("`{written}` is not a relative path"));
            return Err(problem.suggest(
                "use a path from this file's folder (`..` is fine); a file that hosts already have needs no entry",
            ));
        }
        let path = normalize(Path::new(written));
        if path.file_name().is_none() {
            let problem = self.position.problem(format!("`{written}` names no file or folder of its own"));
            return Err(problem.suggest("name the files or folders inside it"));
        }
        Ok(path.to_string_lossy().into_owned())
    }
}

/// Looks up the variable whose name begins `text`, and returns the rest.
fn variable<'a>(text: &'a str, params: &[String], reader: &mut Reader) -> Result<(String, &'a str), Problem> {
    let literal = "write `$${` to keep it as it is";
    let (name, rest) = text.split_once('}').ok_or_else(|| Problem::new("`${` is never closed").suggest(literal))?;
    let unset = || Problem::new(format!("the environment variable `{name}` is not set"));
    match reader.variable(name) {
        Some(value) => Ok((value, rest)),
        None if params.iter().any(|param| param == name) => {
            Err(unset().suggest(format!("the parameter is `{{{name}}}`")))
        }
        None => Err(unset().suggest(format!("set it, or {literal}"))),
    }
}
