//! Values written as `key=value`, any number of them on a line.

use serde_json::value::{RawValue, to_raw_value};

fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, ',' | ';' | '|')
}

/// The pairs on a line. A value runs to its closing quote, or else to the next key.
pub(super) fn read(line: &str) -> Vec<(String, Box<RawValue>)> {
    let mut pairs = Vec::new();
    let mut rest = line;
    while let Some((_, key, after)) = next_key(rest) {
        let quoted =
            ['"', '\''].into_iter().find_map(|quote| after.trim_start().strip_prefix(quote)?.split_once(quote));
        if let Some((text, after_quote)) = quoted {
            pairs.push((key.into(), string(text)));
            rest = after_quote;
        } else {
            let first_word = after.find(is_separator).unwrap_or(after.len());
            let end = next_key(&after[first_word..]).map_or(after.len(), |(start, ..)| first_word + start);
            pairs.push((key.into(), typed(unwrapped(&after[..end]))));
            rest = &after[end..];
        }
    }
    pairs
}

/// The first key in the text: where it starts, the key itself, and what follows its `=`.
fn next_key(text: &str) -> Option<(usize, &str, &str)> {
    text.match_indices('=').find_map(|(at, _)| {
        let (before, after) = (text[..at].trim_end(), &text[at + 1..]);
        let lead = before.trim_end_matches(|letter: char| letter.is_alphanumeric() || "_-./@".contains(letter));
        let key = &before[lead.len()..];
        let begins_word = lead.chars().next_back().is_none_or(|last| is_separator(last) || "([".contains(last));
        let is_name = key.starts_with(|first: char| first.is_alphabetic() || first == '_');
        (begins_word && is_name && !after.starts_with('=')).then_some((lead.len(), key, after))
    })
}

/// The value without what belongs to the list that it stands in, as in `[loss=0.5, step=3]`.
fn unwrapped(value: &str) -> &str {
    let value = value.trim_end_matches(['(', '[']).trim_matches(is_separator);
    if value.contains(['(', '[']) { value } else { value.trim_end_matches([')', ']']) }
}

/// The word as a JSON number, list or constant if it is one, or else as a string.
fn typed(word: &str) -> Box<RawValue> {
    let lowercase = word.to_ascii_lowercase();
    let json = match lowercase.as_str() {
        "nan" | "-nan" => "\"NaN\"",
        "inf" | "+inf" | "infinity" => "\"Infinity\"",
        "-inf" | "-infinity" => "\"-Infinity\"",
        "true" | "false" | "null" => &lowercase,
        _ if word == "None" => "null",
        _ => word,
    };
    RawValue::from_string(json.into()).unwrap_or_else(|_| string(word))
}

fn string(text: &str) -> Box<RawValue> {
    to_raw_value(text).unwrap_or_default()
}
