//! `<match>`: a parameter for each name in a pattern such as `reads/{sample}_R1.fq.gz`, from the files that match it.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::{FileRef, normalize};

use super::column::{Column, ColumnValues};
use super::value_source::ValueSource;
use super::{param, param_name};
use crate::xml::Element;
use crate::xml::reader::{Reader, about};
use crate::{Problem, quantity};

/// This bounds the recursion of matching.
const MOST_TOKENS: usize = 64;

pub(super) fn read(element: &Element, base: &Path, reader: &mut Reader) -> Option<Vec<Column>> {
    let written = reader.required(element, "pattern", quantity::name)?;
    let source = element.attribute("pattern")?;
    let pattern = reader.problems.record(Pattern::parse(&written).map_err(|problem| about(source, problem)))?;
    let glob = FileRef { path: pattern.glob(), is_glob: true };
    let mut found = reader.glob_matches(&glob, &glob.path, base, source).unwrap_or_default();

    // Files that differ only where a wildcard stands give one row.
    let mut rows = BTreeSet::new();
    found.retain(|path| pattern.values_in(path).map(|values| rows.insert(values)).is_some());
    if rows.is_empty() && reader.late_values.is_none() && !reader.problems.errors.has_any_on(&source.position) {
        reader.problems.error(about(source, param::no_match(&written, base)));
    }
    reader.value_sources.push(ValueSource::of_glob(&source.position, &written, &glob, &found, base));
    let column = |(index, name): (usize, &String)| {
        let values = rows.iter().map(|row| row[index].clone()).collect();
        Column::new(name.clone(), &element.position, ColumnValues::Matched(values))
    };
    Some(pattern.names.iter().enumerate().map(column).collect())
}

struct Pattern {
    tokens: Vec<Token>,
    /// Each name once, in the order in which they first stand.
    names: Vec<String>,
    /// Whether it ends with `/`, and so matches only folders.
    wants_folders: bool,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    /// `{name}`, with its index in `names`.
    Name(usize),
    /// `?`
    Letter,
    /// `*`
    Letters,
    /// `**/`
    Folders,
}

impl Pattern {
    fn parse(written: &str) -> Result<Self, Problem> {
        let example = "write it like 'reads/{sample}_R1.fq.gz'";
        let mut pattern = Self { tokens: Vec::new(), names: Vec::new(), wants_folders: written.ends_with('/') };
        let text = normalize(Path::new(written)).to_string_lossy().into_owned();
        let mut rest = text.as_str();
        while !rest.is_empty() {
            let begins_name = text[..text.len() - rest.len()].chars().next_back().is_none_or(|before| before == '/');
            let (token, length) = match rest.find(['{', '*', '?']) {
                Some(0) if rest.starts_with("**/") && begins_name => (Token::Folders, 3),
                Some(0) if rest.starts_with('*') => (Token::Letters, rest.len() - rest.trim_start_matches('*').len()),
                Some(0) if rest.starts_with('?') => (Token::Letter, 1),
                Some(0) => {
                    let end = rest.find('}').ok_or_else(|| Problem::new("a `{` is never closed").suggest(example))?;
                    (Token::Name(pattern.index_of(param_name(&rest[1..end])?)), end + 1)
                }
                end => {
                    let text = &rest[..end.unwrap_or(rest.len())];
                    (Token::Text(text.into()), text.len())
                }
            };
            let is_open = |token: &Token| matches!(token, Token::Name(_) | Token::Letters);
            if is_open(&token) && pattern.tokens.last().is_some_and(is_open) {
                let problem = Problem::new(format!("nothing in `{written}` says where `{}` begins", &rest[..length]));
                return Err(problem.suggest("put the text that separates them between names and `*`"));
            }
            pattern.tokens.push(token);
            rest = &rest[length..];
        }
        if pattern.names.is_empty() {
            let problem = Problem::new(format!("`{written}` has no name in braces, and so gives no parameter"));
            return Err(problem.suggest(format!("{example}; for whole paths, use a parameter such as f='reads/*'")));
        }
        if pattern.tokens.len() > MOST_TOKENS {
            return Err(Problem::new(format!("the pattern has over {MOST_TOKENS} parts")).suggest(example));
        }
        Ok(pattern)
    }

    fn index_of(&mut self, name: String) -> usize {
        self.names.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.names.len() - 1
        })
    }

    /// A glob that matches all that the pattern does.
    fn glob(&self) -> String {
        let parts = self.tokens.iter().map(|token| match token {
            Token::Text(text) => glob::Pattern::escape(text),
            Token::Name(_) | Token::Letters => "*".into(),
            Token::Letter => "?".into(),
            Token::Folders => "**/".into(),
        });
        parts.chain(self.wants_folders.then(|| "/".into())).collect()
    }

    /// The value of each name, if the path matches. Where it matches in several ways, earlier names take more.
    fn values_in(&self, path: &str) -> Option<Vec<String>> {
        let mut search = Search { tokens: &self.tokens, path, values: Vec::new(), failures: BTreeSet::new() };
        search.matches(0, 0).then(|| search.values.into_iter().map(String::from).collect())
    }
}

/// The matching of one path, by backtracking.
struct Search<'a> {
    tokens: &'a [Token],
    path: &'a str,
    /// The values of the names that have been passed.
    values: Vec<&'a str>,
    /// Each token and offset from which there was no match, with the values that later tokens repeat. Without these
    /// the search could take exponential time.
    failures: BTreeSet<(usize, usize, Vec<&'a str>)>,
}

impl Search<'_> {
    /// Whether the tokens from the one at `index` match the path from `offset`.
    fn matches(&mut self, index: usize, offset: usize) -> bool {
        let Some(token) = self.tokens.get(index) else { return offset == self.path.len() };
        let is_repeated = |&(name, _): &(usize, _)| self.tokens[index..].contains(&Token::Name(name));
        let repeated = self.values.iter().copied().enumerate().filter(is_repeated).map(|(_, value)| value);
        let state = (index, offset, repeated.collect());
        if self.failures.contains(&state) {
            return false;
        }
        let known = self.values.len();
        for length in self.lengths(token, offset).into_iter().rev() {
            if *token == Token::Name(known) {
                self.values.push(&self.path[offset..offset + length]);
            }
            if self.matches(index + 1, offset + length) {
                return true;
            }
            self.values.truncate(known);
        }
        self.failures.insert(state);
        false
    }

    /// The lengths that the token could take at `offset`, rising. As in a glob, no wildcard takes a leading dot.
    fn lengths(&self, token: &Token, offset: usize) -> Vec<usize> {
        let (before, rest) = self.path.split_at(offset);
        let is_hidden = rest.starts_with('.') && (before.is_empty() || before.ends_with('/'));
        let name = rest.split('/').next().filter(|_| !is_hidden).unwrap_or_default();
        let letter_ends = name.char_indices().map(|(at, letter)| at + letter.len_utf8());
        let just = |text: &str| Vec::from_iter(rest.starts_with(text).then_some(text.len()));
        match token {
            Token::Text(text) => just(text),
            Token::Name(index) => self.values.get(*index).map_or_else(|| letter_ends.collect(), |value| just(value)),
            Token::Letter => letter_ends.take(1).collect(),
            Token::Letters => [0].into_iter().filter(|_| !is_hidden).chain(letter_ends).collect(),
            Token::Folders => {
                let visible = rest.split("/.").next().filter(|_| !is_hidden).map_or(0, str::len);
                let slashes = rest.match_indices('/').map(|(at, _)| at).take_while(|&at| at <= visible && !is_hidden);
                [0].into_iter().chain(slashes.map(|at| at + 1)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(pattern: &str, path: &str) -> Option<String> {
        Some(Pattern::parse(pattern).unwrap().values_in(path)?.join("|"))
    }

    #[test]
    fn names_take_what_stands_in_their_place() {
        for (pattern, path, expected) in [
            ("./r/{s}_R1.fq", "r/a_b é_R1.fq", Some("a_b é")),
            ("{s}_{lane}.fq", "my_sample_L1.fq", Some("my_sample|L1")),
            ("{s}/{s}_{lane}", "a/a_b_c", Some("a|b_c")),
            ("{s}/{s}.fq", "a/b.fq", None),
            ("{s}_S*_R?.fq", "a_S12_R2.fq", Some("a")),
            ("**/{s}.fq", "x/y/a.fq", Some("a")),
            ("**/{s}.fq", "x/.snapshot/a.fq", None),
            ("r[1]/{s}.fq", "r[1]/a.fq", Some("a")),
            ("r{n}.fq", "r.fq", None),
            ("{s}/in", ".cache/in", None),
        ] {
            assert_eq!(values(pattern, path).as_deref(), expected, "{pattern} {path}");
        }
    }

    #[test]
    fn a_path_that_nearly_matches_in_countless_ways_is_decided() {
        let pattern = String::from_iter((0..20).map(|name| format!("{{n{name}}}_")));
        assert_eq!(values(&format!("{pattern}x"), &"_".repeat(100)), None);
    }

    #[test]
    fn a_pattern_that_could_not_give_values_is_refused() {
        for pattern in ["r/*.fq", "{a}{b}", "{a}*", "{a", "{}", "{a:stem}"] {
            assert!(Pattern::parse(pattern).is_err(), "{pattern}");
        }
    }
}
