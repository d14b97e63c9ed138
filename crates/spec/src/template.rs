//! Text with holes for parameters. Lists are split into words first, so a value is always one word.

use std::path::Path;

use gleaner_model::{FileRef, normalize};

use super::problem::nearest;
use super::reader::Reader;
use super::source::Rules;
use super::xml::Attribute;
use super::{Position, Problem, Problems};

#[derive(Clone, Debug)]
pub(super) struct Template {
    pieces: Vec<Piece>,
    pub(super) place: Position,
    /// Whether it is a pattern, where it names files.
    is_glob: bool,
}

#[derive(Clone, Debug)]
enum Piece {
    Written(String),
    /// From the submitter's environment.
    Variable(String),
    Param(usize),
}

/// What a `{` begins.
pub(super) enum Braces<'a> {
    Param(usize),
    /// Text to keep: the `{` alone, or `{name}` where `{{name}}` was written.
    Literal(&'a str),
}

/// Reads the braces at the start of `text`, and returns the rest.
pub(super) fn braces<'a>(
    text: &'a str,
    params: &[String],
    place: &Position,
    problems: &mut Problems,
) -> (Braces<'a>, &'a str) {
    let position = |name: &str| params.iter().position(|param| param == name);
    let enclosed = |open: &str, close: &str| {
        let inside = text.strip_prefix(open)?;
        let (name, rest) = inside.split_at(inside.find(|letter| !is_name_letter(letter))?);
        Some((name, rest.strip_prefix(close)?))
    };
    if let Some((name, rest)) = enclosed("{{", "}}").filter(|(name, _)| position(name).is_some()) {
        return (Braces::Literal(&text[1..name.len() + 3]), rest);
    }
    if let Some((name, rest)) = enclosed("{", "}") {
        if let Some(index) = position(name) {
            return (Braces::Param(index), rest);
        }
        let meant = nearest(name, params.iter().map(String::as_str));
        if let Some(meant) = meant.filter(|_| name.starts_with(char::is_alphabetic)) {
            let problem = place.problem(format!("`{{{name}}}` is not a parameter, and stays as it is"));
            problems.warnings.add(problem.suggest(format!("did you mean `{{{meant}}}`?")));
        }
    }
    (Braces::Literal(&text[..1]), &text[1..])
}

pub(super) fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
}

/// Splits by POSIX quoting rules. Unlike in a shell, `#` begins no comment.
pub(super) fn split(text: &str) -> Result<Vec<String>, Problem> {
    let unbalanced =
        || Problem::new(format!("a quote is never closed in `{text}`")).suggest("write \\' for a lone quote");
    // No input holds a NUL, so it can stand in for `#`.
    let words = shlex::split(&text.replace('#', "\0")).ok_or_else(unbalanced)?;
    Ok(words.into_iter().map(|word| word.replace('\0', "#")).collect())
}

impl Template {
    pub(super) fn parse(text: &str, place: &Position, params: &[String], reader: &mut Reader) -> Option<Self> {
        let mut template = Self { pieces: Vec::new(), place: place.clone(), is_glob: false };
        let mut rest = text;
        while let Some(special) = rest.find(['$', '{']) {
            template.write(&rest[..special]);
            rest = &rest[special..];
            if let Some(after) = rest.strip_prefix("$${") {
                template.write("${");
                rest = after;
            } else if let Some(after) = rest.strip_prefix("${") {
                let found = variable(after, params, reader).map_err(|problem| problem.at(place));
                let (value, after) = reader.problems.keep(found)?;
                template.pieces.push(Piece::Variable(value));
                rest = after;
            } else if let Some(after) = rest.strip_prefix('$') {
                template.write("$");
                rest = after;
            } else {
                let (found, after) = braces(rest, params, place, &mut reader.problems);
                match found {
                    Braces::Param(index) => template.pieces.push(Piece::Param(index)),
                    Braces::Literal(text) => template.write(text),
                }
                rest = after;
            }
        }
        template.write(rest);
        template.is_glob = template.has_wildcards(reader.papers.rules);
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

    pub(super) fn list(attribute: &Attribute, params: &[String], reader: &mut Reader) -> Vec<Self> {
        let words = split(&attribute.value).map_err(|problem| super::reader::about(attribute, problem));
        let words = reader.problems.keep(words).unwrap_or_default();
        words.iter().filter_map(|word| Self::parse(word, &attribute.place, params, reader)).collect()
    }

    fn write(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Written(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Written(text.into())),
        }
    }

    pub(super) fn varies(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Param(_)))
    }

    pub(super) fn fill(&self, values: &[String]) -> String {
        self.fill_with(values, str::to_owned)
    }

    pub(super) fn fill_with(&self, values: &[String], as_data: fn(&str) -> String) -> String {
        let filled = self.pieces.iter().map(|piece| match piece {
            Piece::Written(text) => text.clone(),
            Piece::Variable(value) => as_data(value),
            Piece::Param(index) => as_data(&values[*index]),
        });
        filled.collect()
    }

    /// As a file, folder or glob.
    pub(super) fn files(&self, values: &[String]) -> Result<FileRef, Problem> {
        if !self.is_glob {
            return self.file(values).map(FileRef::literal);
        }
        let path = self.relative(&self.fill_with(values, glob::Pattern::escape))?;
        match glob::Pattern::new(&path) {
            Ok(_) => Ok(FileRef { path, is_glob: true }),
            Err(error) => Err(self
                .place
                .problem(format!("`{path}` is a bad glob: {}", error.msg))
                .suggest("write [[] for a plain [")),
        }
    }

    /// As the path of one file.
    pub(super) fn file(&self, values: &[String]) -> Result<String, Problem> {
        self.relative(&self.fill(values))
    }

    fn relative(&self, written: &str) -> Result<String, Problem> {
        if written.starts_with('/') || written.starts_with("~/") {
            let problem = self.place.problem(format!("`{written}` is not a relative path"));
            return Err(problem.suggest(
                "use a path from this file's folder (`..` is fine); a file that hosts already have needs no entry",
            ));
        }
        let path = normalize(Path::new(written));
        if path.file_name().is_none() {
            let problem = self.place.problem(format!("`{written}` names no file or folder of its own"));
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
