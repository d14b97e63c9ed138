//! Values in JSON, as Python writes it too.

use std::collections::BTreeMap;

use gleaner_api::documents::Values;
use serde_json::value::RawValue;

/// An object that is nested deeper than this is one value.
const DEEPEST: usize = 16;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The object that the text begins with, and what follows it.
pub(super) fn object(text: &str) -> serde_json::Result<(Object<'_>, &str)> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter();
    let object = objects.next().transpose()?.unwrap_or_default();
    Ok((object, &text[objects.byte_offset()..]))
}

/// Adds the object's values, under `name` if it has one. What is nested gets a dotted name. A list is one value.
pub(super) fn flatten(name: Option<&str>, object: Object, values: &mut Values) {
    for (key, value) in object {
        let name = name.map_or(key.clone(), |name| format!("{name}.{key}"));
        let is_object = value.get().starts_with('{') && name.matches('.').count() < DEEPEST;
        if is_object && let Ok(inner) = serde_json::from_str(value.get()) {
            flatten(Some(&name), inner, values);
        } else {
            values.insert(name, on_one_line(value));
        }
    }
}

fn on_one_line(value: &RawValue) -> Box<RawValue> {
    RawValue::from_string(value.get().lines().map(str::trim).collect()).unwrap_or_else(|_| value.to_owned())
}

/// Makes strings of `NaN`, `Infinity` and `-Infinity`, where they stand as JSON values.
pub(super) fn quote_non_finite(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut rest = text;
    let mut is_in_string = false;
    let mut is_escaped = false;
    let mut expects_value = false;
    while let Some(letter) = rest.chars().next() {
        if expects_value
            && let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(|&word| rest.starts_with(word))
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            expects_value = false;
            continue;
        }
        is_in_string = letter != '\n' && is_in_string != (letter == '"' && !is_escaped);
        is_escaped = letter == '\\' && !is_escaped;
        expects_value = !is_in_string && (matches!(letter, ':' | ',' | '[') || expects_value && letter.is_whitespace());
        quoted.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    quoted
}
