//! Values written as `key=value` or as `key: 0.92`, any number of them on a line.

use gleaner_api::documents::Values;
use serde_json::value::{RawValue, to_raw_value};

fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, ',' | ';' | '|')
}

/// The pairs with `=` on a line. A value runs to its closing quote, or else to the next key. Those with a colon are
/// added to `labelled`.
pub(super) fn read(line: &str, labelled: &mut Values) -> Vec<(String, Box<RawValue>)> {
    let mut pairs = Vec::new();
    let mut rest = line;
    while let Some((start, key, after)) = next_key(rest, '=') {
        labelled.extend(labelled_in(&rest[..start]).map(|(_, pair)| pair));
        let quoted =
            ['"', '\''].into_iter().find_map(|quote| after.trim_start().strip_prefix(quote)?.split_once(quote));
        if let Some((text, after_quote)) = quoted {
            pairs.push((key.into(), string(text)));
            rest = after_quote;
        } else {
            let first_word = after.find(is_separator).unwrap_or(after.len());
            let end = next_key(&after[first_word..], '=').map_or(after.len(), |(start, ..)| first_word + start);
            // A key with a colon ends only a number, as in `epoch=3 loss: 0.5`. In a text it is part of that text.
            let label = labelled_in(&after[..end]).next().map(|(start, _)| start);
            let end = label.filter(|&start| unwrapped(&after[..start]).parse::<f64>().is_ok()).unwrap_or(end);
            pairs.push((key.into(), typed(unwrapped(&after[..end]))));
            rest = &after[end..];
        }
    }
    labelled.extend(labelled_in(rest).map(|(_, pair)| pair));
    pairs
}

/// The pairs with a colon, each with where it starts. Only a number or a truth value counts, or every `Warning: …`
/// would be one.
fn labelled_in(text: &str) -> impl Iterator<Item = (usize, (String, Box<RawValue>))> {
    keys(text, ':').filter_map(|(start, key, after)| {
        let value = after.trim_start();
        let (word, rest) = value.split_at(value.find(is_separator).unwrap_or(value.len()));
        let word = word.trim_end_matches([')', ']', '.']);
        let is_value = word.strip_suffix('%').unwrap_or(word).parse::<f64>().is_ok()
            || ["true", "false"].contains(&&*word.to_ascii_lowercase());
        // These are `1,234` or `0,92`, and `host:8080` or `main.py:12`.
        let goes_on = rest.strip_prefix(',').is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
        let is_address = value.len() == after.len() && !word.contains('.');
        (is_value && !goes_on && !is_address).then(|| (start, (key.into(), typed(word))))
    })
}

fn next_key(text: &str, sign: char) -> Option<(usize, &str, &str)> {
    keys(text, sign).next()
}

/// Each key in the text that the `sign` follows: where it starts, the key itself, and what follows the sign.
fn keys(text: &str, sign: char) -> impl Iterator<Item = (usize, &str, &str)> {
    text.match_indices(sign).filter_map(move |(at, _)| {
        let (before, after) = (text[..at].trim_end(), &text[at + 1..]);
        let lead = before.trim_end_matches(|letter: char| letter.is_alphanumeric() || "_-./@".contains(letter));
        let key = &before[lead.len()..];
        let begins_word = lead.chars().next_back().is_none_or(|last| is_separator(last) || "([".contains(last));
        let is_name = key.starts_with(|first: char| first.is_alphabetic() || first == '_');
        (begins_word && is_name && !after.starts_with(sign)).then_some((lead.len(), key, after))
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
