//! A parameter's values as typed in a list: where commas divide it, and what is too like a range to be one value.

use super::range::{Range, as_factor};
use crate::Problem;
use crate::source::Rules;
use crate::xml::placeholder::names_in;

/// A range among other values is written out, unlike one that stands alone.
pub(super) const LONGEST_RANGE_IN_LIST: u64 = 1_000_000;

/// One value of a list.
#[derive(Debug, PartialEq)]
pub(crate) struct ListItem<'a> {
    /// The value, without the quotes that enclosed it.
    pub(crate) text: &'a str,
    /// A quoted value is never a range, a glob or a file of lines.
    pub(crate) is_quoted: bool,
}

/// Splits at the commas that are outside brackets and quotes.
pub(crate) fn split(list: &str) -> Result<Vec<ListItem<'_>>, Problem> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut quote = None;
    let mut brackets = Vec::new();
    let mut previous = ',';
    for (offset, letter) in list.char_indices() {
        match letter {
            _ if quote == Some(letter) => quote = None,
            _ if quote.is_some() => {}
            // After a letter or a digit, a quote is an apostrophe or stands for inches.
            '"' | '\'' if !previous.is_alphanumeric() => quote = Some(letter),
            '[' | '(' | '{' => brackets.push(letter),
            // Any kind closes, as in the interval (0,1].
            ']' | ')' | '}' => {
                brackets.pop();
            }
            ',' if brackets.is_empty() => {
                items.push(item(&list[start..offset]));
                start = offset + 1;
            }
            _ => {}
        }
        previous = letter;
    }
    if let Some(opener) = quote.or(brackets.pop())
        && list[start..].contains(',')
    {
        let problem = Problem::new(format!("a `{opener}` is never closed, so it is unclear which commas end a value"));
        return Err(problem.suggest("close it, or put quotes round the value that holds it, as in 'x=\"[a\",b'"));
    }
    if !list.is_empty() {
        items.push(item(&list[start..]));
    }
    Ok(items)
}

fn item(written: &str) -> ListItem<'_> {
    for quote in ['"', '\''] {
        let inside = written.trim().strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        if let Some(text) = inside.filter(|text| !text.contains(quote)) {
            return ListItem { text, is_quoted: true };
        }
    }
    ListItem { text: written, is_quoted: false }
}

/// The ends and the step of `1..9`, `0.1..0.5:0.1` or `1..64:x2`, if the text has no other letters than those can have.
pub(crate) fn as_range(text: &str, rules: Rules) -> Option<(&str, Option<&str>)> {
    let is_numeric = |text: &str| text.chars().all(|letter| letter.is_ascii_digit() || ".:+-eE".contains(letter));
    let (range, step) = text.split_once(':').map_or((text, None), |(range, step)| (range, Some(step)));
    let number = step.map(|step| as_factor(step).filter(|_| rules.are_extended()).unwrap_or(step));
    (text.contains("..") && is_numeric(range) && number.is_none_or(is_numeric)).then_some((range, step))
}

/// The ends and the step of a range in which placeholders stand for numbers, such as `1..{n}`.
pub(crate) fn as_row_range(text: &str) -> Option<(&str, Option<&str>)> {
    names_in(text).find(|(name, _)| name.starts_with(|first: char| first.is_alphabetic() || first == '_'))?;
    // A digit for each byte of a placeholder leaves every offset as it is.
    let mut is_inside = false;
    let mut numeric = String::new();
    for letter in text.chars() {
        is_inside |= letter == '{';
        numeric += &if is_inside { "1".repeat(letter.len_utf8()) } else { letter.into() };
        is_inside &= letter != '}';
    }
    let (range, step) = as_range(&numeric, Rules::CURRENT)?;
    Some((&text[..range.len()], step.map(|_| &text[range.len() + 1..])))
}

/// Refuses a list that is numbers with something other than commas between them. Of other values, it gives a warning
/// if they may have been meant otherwise.
pub(crate) fn check_separators(items: &[ListItem]) -> Result<Option<Problem>, Problem> {
    if let [ListItem { text, is_quoted: false }] = *items {
        let words = Vec::from_iter(text.split([' ', '\t', '\n', ';']).filter(|word| !word.is_empty()));
        let advice = format!(
            "separate values with commas, as in {}; if it is one value, quote it: '\"{text}\"'",
            words[..words.len().min(5)].join(",")
        );
        let problem = Problem::new(format!("`{text}` is one value, as only commas separate values")).suggest(advice);
        let is_number = |word: &&str| word.contains(|it: char| it.is_ascii_digit()) && word.parse::<f64>().is_ok();
        let is_plain = |word: &&str| word.starts_with(char::is_alphanumeric) && !word.contains(['*', '?']);
        return match words.len() {
            0 | 1 => Ok(None),
            _ if words.iter().all(is_number) => Err(problem),
            _ => Ok(Some(problem).filter(|_| words.iter().all(is_plain))),
        };
    }
    let is_padded = |item: &&ListItem| {
        !item.is_quoted && item.text != item.text.trim() && as_range(item.text.trim(), Rules::CURRENT).is_none()
    };
    Ok(items.iter().find(is_padded).map(|ListItem { text, .. }| {
        Problem::new(format!("the space beside the comma is part of the value `{text}`"))
            .suggest("leave it out if it is not meant")
    }))
}

/// The values that the items of a `--param` stand for, with ranges written out.
pub(crate) fn expand(items: &[ListItem]) -> Result<Vec<String>, Problem> {
    let mut values = Vec::new();
    for &ListItem { text, is_quoted } in items {
        if is_quoted {
            values.push(text.to_owned());
        } else if let Some((ends, step)) =
            as_range(text.trim(), Rules::CURRENT).filter(|_| !["..", "..."].contains(&text.trim()))
        {
            let range = Range::parse(ends, step)?;
            range.check_step()?;
            if range.len() > LONGEST_RANGE_IN_LIST {
                let problem = Problem::new(format!("`{text}` has over {LONGEST_RANGE_IN_LIST} values"));
                return Err(problem.suggest("a range that long must be the parameter's only item"));
            }
            values.extend(range.into_values());
        } else if looks_like_range(text, items.len() == 1) {
            return Err(Problem::new(format!("`{text}` looks like a range, but is not one")).suggest(format!(
                "write a range like 1..9, 0.1..0.5:0.1 or 1e-5..1e-1:x10, or with --sample like uniform:0..1, \
                 loguniform:1e-5..1e-1 or int:1..9; if it is one value, quote it: '\"{text}\"'"
            )));
        } else {
            values.push(text.to_owned());
        }
    }
    Ok(values)
}

/// Whether a value was more likely meant as a range. Among other values, `1-5` and `1:5` are labels or ratios.
pub(crate) fn looks_like_range(value: &str, is_alone: bool) -> bool {
    let value = value.trim().replace('…', "...");
    if value.contains('/') && !value.starts_with(|first: char| first.is_ascii_digit()) || value.contains("/..") {
        return false;
    }
    if let Some((from, to)) = value.split_once("..") {
        let from = from.trim();
        let to = to.trim_start_matches(['.', '=', '<', ' ', '-', '+']);
        let is_digit = |letter: char| letter.is_ascii_digit();
        let is_one_letter = |end: &str| end.chars().count() == 1 && end.chars().all(char::is_alphabetic);
        return value == "..."
            || to.starts_with(is_digit)
            || from.parse::<f64>().is_ok() && from.contains(is_digit)
            || from.contains(is_digit) && to.contains(is_digit)
            || is_one_letter(from.trim_start_matches(['{', '['])) && is_one_letter(to.trim_end_matches(['}', ']']));
    }
    is_alone && (is_span(&value) || is_slice(&value))
}

/// Whether the value is like `1-10`. A month such as `2024-05` does not rise, and so is no span.
fn is_span(value: &str) -> bool {
    let Some((from, to)) = value.split_once(['-', '–']) else { return false };
    matches!((from.parse::<f64>(), to.parse::<f64>()), (Ok(from), Ok(to)) if from < to)
}

/// Whether the value is like Python's `1:10:2` or MATLAB's `0:0.1:1`, and not a time such as `01:30` or `1:30:00`.
fn is_slice(value: &str) -> bool {
    let parts = Vec::from_iter(value.split(':'));
    let Ok(numbers) = parts.iter().map(|part| part.parse()).collect::<Result<Vec<f64>, _>>() else { return false };
    let is_two_digits = |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_digit());
    match parts[..] {
        [hours, minutes] => numbers[0] < numbers[1] && !(is_two_digits(hours) && is_two_digits(minutes)),
        [_, minutes, seconds] => !(is_two_digits(minutes) && is_two_digits(seconds)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(list: &str) -> Result<String, Problem> {
        Ok(expand(&split(list)?)?.join("|"))
    }

    #[test]
    fn commas_inside_brackets_or_quotes_do_not_split() {
        for (list, expected) in [
            ("[1,2],[3,4]", "[1,2]|[3,4]"),
            ("(0,1],f(a,[b,c])", "(0,1]|f(a,[b,c])"),
            (r#"{"a":1,"b":"]"},{}"#, r#"{"a":1,"b":"]"}|{}"#),
            (r#""a,b", 'c,"d"',e"#, r#"a,b|c,"d"|e"#),
            (r#"k="a,b",c"#, r#"k="a,b"|c"#),
            (r#"it's,5",o'clock"#, r#"it's|5"|o'clock"#),
            (r#"a,,:),"[",("#, "a||:)|[|("),
        ] {
            assert_eq!(values(list).unwrap(), expected);
        }
        for list in ["[1,2", "a,\"b,c"] {
            assert!(values(list).unwrap_err().message.contains("never closed"), "{list}");
        }
    }

    #[test]
    fn ranges_among_values_are_expanded() {
        assert_eq!(values("1..3,7, 10..30:10,'1..2'").unwrap(), "1|2|3|7|10|20|30|1..2");
        assert_eq!(values("0,1..8:x2").unwrap(), "0|1|2|4|8");
    }

    #[test]
    fn what_only_looks_like_a_range_is_refused_unless_it_is_quoted() {
        let near_misses = "1e-5..1e-1:log 1e-5..1e-1:10 1...5 1…5 1..n 1..=5 a..z {1..5} {a..c} 1k..10k s01..s10 1..9/2 \
                           loguniform:1e-5..1e-1 1-10 0.1-0.5 1:10 0:0.1:1";
        for list in near_misses.split(' ').chain(["1 .. 5", "1..9 step 2"]) {
            assert!(values(list).is_err(), "{list}");
            assert_eq!(values(&format!("\"{list}\"")).unwrap(), list);
        }
        assert!(values("1,2,...,9").is_err() && values("0,1..99999999").is_err());
        for list in "../a ../../1 1/../2 a,.. main..dev wait... 2024-05 2024-05-06 1-5,6-10 1e-5 -3 10:30 1:30:00 16:9"
            .split(' ')
        {
            assert_eq!(values(list).unwrap(), list.replace(',', "|"));
        }
    }
}
