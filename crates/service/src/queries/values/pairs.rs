//! Values written as `key=value`, any number of them on a line.

use serde_json::value::{RawValue, to_raw_value};

fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, ',' | ';' | '|')
}

/// A value runs to its closing quote, or else to the next key.
pub(super) fn read(line: &str) -> Vec<(String, Box<RawValue>)> {
    let (mut pairs, mut rest) = (Vec::new(), line);
    while let Some((_, key, after)) = next_key(rest) {
        let quoted =
            ['"', '\''].into_iter().find_map(|quote| after.trim_start().strip_prefix(quote)?.split_once(quote));
        let value;
        (value, rest) = quoted.map(|(text, rest)| (string(text), rest)).unwrap_or_else(|| {
            let first_word = after.find(is_separator).unwrap_or(after.len());
            let end = next_key(&after[first_word..]).map_or(after.len(), |(start, ..)| first_word + start);
            (typed(unwrapped(&after[..end])), &after[end..])
        });
        pairs.push((key.into(), value));
    }
    pairs
}

/// Where it starts, the key, and what follows its `=`.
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

/// Without what belongs to the list that it stands in, as in `[loss=0.5, step=3]`.
fn unwrapped(value: &str) -> &str {
    let value = value.trim_end_matches(['(', '[']).trim_matches(is_separator);
    if value.contains(['(', '[']) { value } else { value.trim_end_matches([')', ']']) }
}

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
