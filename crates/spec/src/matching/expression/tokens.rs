//! An expression's text as names, values and signs.

use std::ops::Range;

use super::OffsetProblem;
use crate::Problem;

/// This also bounds how deep a chain such as `a + a + …` makes evaluation go.
const MOST_TOKENS: usize = 1000;
const SIGNS: [&str; 13] = ["==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "(", ")", ","];
const KEYWORDS: [&str; 7] = ["and", "or", "not", "in", "like", "true", "false"];
/// Signs that other languages have, each with what to write here.
const FOREIGN_SIGNS: [(&str, &str); 6] =
    [("&&", "and"), ("||", "or"), ("&", "and"), ("|", "or"), ("!", "not"), ("=", "==")];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A sign or a keyword.
    Sign(&'static str),
    Name(&'a str),
    /// A number, or something with a parameter or a variable in it.
    Word(&'a str),
    /// A quoted text, without its quotes.
    Quoted(&'a str),
}

/// With `names_tasks`, a name may be like `check-{x}.loss`.
pub(super) fn split(text: &str, names_tasks: bool) -> Result<Vec<(Token<'_>, Range<usize>)>, OffsetProblem> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        if tokens.len() == MOST_TOKENS {
            return Err((start, Problem::new(format!("it has more than {MOST_TOKENS} parts")).suggest("shorten it")));
        }
        let (token, length) = match task_value(rest).filter(|_| names_tasks) {
            Some(name) => (Token::Name(name), name.len()),
            None => first(rest).map_err(|problem| (start, problem))?,
        };
        tokens.push((token, start..start + length));
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// The token at the start of `text`, with its length.
fn first(text: &str) -> Result<(Token<'_>, usize), Problem> {
    if let Some(sign) = SIGNS.into_iter().find(|sign| text.starts_with(sign)) {
        return Ok((Token::Sign(sign), sign.len()));
    }
    if let Some(inside) = text.strip_prefix(['\'', '"']) {
        let unclosed = || Problem::new("this quote is never closed").suggest("write text like 'x86_64'");
        let length = inside.find(&text[..1]).ok_or_else(unclosed)?;
        return Ok((Token::Quoted(&inside[..length]), length + 2));
    }
    let word = &text[..word_length(text)];
    let token = match KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word)) {
        _ if word.is_empty() => return Err(stray(text)),
        Some(keyword) => Token::Sign(keyword),
        None if is_name(word) => Token::Name(word),
        None => Token::Word(word),
    };
    Ok((token, word.len()))
}

/// The name of a task's value at the start of `text`. A task's id may hold `-`, which after the first dot is a minus.
fn task_value(text: &str) -> Option<&str> {
    let mut is_in_braces = false;
    let mut has_dot = false;
    let mut ends = |letter: char| {
        let is_part = is_in_braces || letter.is_alphanumeric() || "_.{".contains(letter) || letter == '-' && !has_dot;
        has_dot |= letter == '.' && !is_in_braces;
        is_in_braces = letter == '{' || is_in_braces && letter != '}';
        !is_part
    };
    let name = &text[..text.find(&mut ends).unwrap_or(text.len())];
    let names_a_value =
        |(_, value): (&str, &str)| value.starts_with(|first: char| first.is_alphabetic() || "_{".contains(first));
    let begins_a_name = name.starts_with(|first: char| first.is_alphabetic() || "_{".contains(first));
    Some(name).filter(|name| has_dot && begins_a_name && name.rsplit_once('.').is_some_and(names_a_value))
}

fn word_length(text: &str) -> usize {
    let mut is_in_braces = false;
    for (at, letter) in text.char_indices() {
        let is_exponent = "+-".contains(letter)
            && text[..at].strip_suffix(['e', 'E']).is_some_and(|before| before.parse::<f64>().is_ok());
        if !(is_in_braces || is_exponent || letter.is_alphanumeric() || "_.${".contains(letter)) {
            return at;
        }
        is_in_braces = letter == '{' || is_in_braces && letter != '}';
    }
    text.len()
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_') && !word.contains(['{', '$'])
}

fn stray(text: &str) -> Problem {
    match FOREIGN_SIGNS.into_iter().find(|(sign, _)| text.starts_with(sign)) {
        Some((sign, ours)) => Problem::new(format!("there is no `{sign}`")).suggest(format!("write `{ours}`")),
        None => Problem::new(format!("`{}` has no meaning here", &text[..text.ceil_char_boundary(1)]))
            .suggest("put text in single quotes"),
    }
}
