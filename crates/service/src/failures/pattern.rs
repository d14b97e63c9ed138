//! An error's line without what differs between tasks that fail alike: numbers, names of files, and parameters' values.

/// The words on either side of the name of something that is missing. That name is the cause, however much it may look
/// like a file's, so `libfoo.so.1` is told from `libbar.so.1`, and `h5py` from `h4py`.
const MISSING_NAMES: &[(&str, &str)] = &[
    ("No module named ", ""),
    ("cannot import name ", " from"),
    ("has no attribute ", ""),
    ("name ", " is not defined"),
    ("there is no package called ", ""),
    ("could not find function ", ""),
    ("object ", " not found"),
    ("Cannot find module ", ""),
    ("Cannot find package ", ""),
    ("Can't locate ", " in @INC"),
    ("cannot load such file -- ", ""),
    ("Package ", " not found"),
    ("ClassNotFoundException: ", ""),
    ("NoClassDefFoundError: ", ""),
    ("fatal error: ", ".h: No such file"),
    (": ", ": cannot open shared object"),
    (": ", ": command not found"),
    (": ", ": not found"),
    (": ", ": unbound variable"),
    (": ", ": parameter not set"),
    ("", ": Command not found"),
    ("the program ", " was not found"),
];

/// What the system says of a file. The word before it is that file's name, even if it has no dot or slash.
const FILE_ERRORS: &[&str] = &["No such file", "Permission denied", "Is a directory", "Not a directory"];
const QUOTES: &[(char, char)] = &[('\'', '\''), ('"', '"'), ('`', '`'), ('‘', '’'), ('“', '”')];
const LONGEST_EXTENSION: usize = 7;
/// A shorter value, such as `a`, is more likely a word of the message, unless it is quoted.
const SHORTEST_VALUE: usize = 3;
/// In a line of fewer words, a parameter's value is the message.
const LEAST_WORDS_AROUND_VALUE: usize = 3;
const BLANK: &str = "#";

/// `values` are those of the task's parameters.
pub(super) fn pattern(line: &str, values: &[&str]) -> String {
    // The rest of such a line differs between shells and versions, and so between hosts.
    if let Some(missing) = missing_name(line) {
        return missing;
    }
    // Two calls of `unwrap` fail with the same words, so the place of a Rust panic counts as it is.
    if let Some((place, message)) = line.split_once("panicked at ").and_then(|(_, rest)| rest.split_once(": ")) {
        return format!("panicked at {place}: {}", general_words(message, values));
    }
    // An assertion in C is quoted from the source, so its numbers are the same in every task.
    if let Some((_, assertion)) = line.split_once("Assertion `") {
        return assertion.into();
    }
    general_words(line, values)
}

fn general_words(line: &str, values: &[&str]) -> String {
    let is_about_file = FILE_ERRORS.iter().any(|error| line.contains(error));
    let line = blank_quoted(line, |text| is_about_file || values.contains(&text) || is_file_name(text));
    let line = blank_file_before_error(&line);
    let words = Vec::from_iter(line.split(|letter: char| !is_in_word(letter)).map(|word| word.trim_end_matches('.')));
    let words = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty()));
    let is_value =
        |word: &str| words.len() >= LEAST_WORDS_AROUND_VALUE && word.len() >= SHORTEST_VALUE && values.contains(&word);
    let varies = |word: &str| word.contains(|letter: char| letter.is_ascii_digit()) || is_file_name(word);
    let is_figure = |word: &str| ["nan", "-nan", "inf", "-inf"].contains(&word);
    let mut kept = Vec::new();
    for &word in &words {
        kept.push(if varies(word) || is_figure(word) || is_value(word) { BLANK } else { word });
    }
    // A list of numbers, such as an array's shape, is the same however long it is.
    kept.dedup_by(|one, next| *one == BLANK && *next == BLANK);
    kept.join(" ")
}

/// The words that say what is missing, with its name.
fn missing_name(line: &str) -> Option<String> {
    MISSING_NAMES.iter().find_map(|&(before, after)| {
        line.match_indices(before).find_map(|(at, _)| {
            let rest = &line[at + before.len()..];
            let name = if after.is_empty() { rest.split(' ').next()? } else { rest.split_once(after)?.0 };
            // dash puts a line's number before the name. Other programs say "not found" of their data.
            if after == ": not found" && !line[..at].ends_with(|letter: char| letter.is_ascii_digit()) {
                return None;
            }
            // R has other quotes in each locale, and a host's folders are no part of the name.
            let name = name.trim_matches(|letter: char| !letter.is_alphanumeric() && letter != '/');
            let name = if name.starts_with('/') { name.rsplit('/').next()? } else { name };
            // bash, dash and tcsh have other words for one thing.
            let words =
                format!("{}{name}{}", before.trim_start_matches(": "), after.to_lowercase().replace("command ", ""));
            (!name.is_empty() && !name.contains(' ')).then_some(words)
        })
    })
}

/// The line with a blank for each text in quotes that `varies`.
fn blank_quoted(line: &str, varies: impl Fn(&str) -> bool) -> String {
    let mut blanked = String::new();
    let mut rest = line;
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        // An apostrophe, as in "can't", opens nothing.
        let quote = QUOTES.iter().find(|(open, _)| *open == letter && !blanked.ends_with(char::is_alphanumeric));
        match quote.and_then(|&(_, close)| rest.split_once(close)) {
            Some((text, after)) => {
                blanked += &format!(" {} ", if varies(text) { BLANK } else { text });
                rest = after;
            }
            None => blanked.push(letter),
        }
    }
    blanked
}

/// The line with a blank for the file in "cat: notes: No such file or directory", which Java writes with brackets.
fn blank_file_before_error(line: &str) -> String {
    let line = FILE_ERRORS
        .iter()
        .fold(line.to_owned(), |line, error| line.replace(&format!(" ({error}"), &format!(": {error}")));
    let mut parts = Vec::from_iter(line.split(": "));
    let error = parts.iter().position(|part| FILE_ERRORS.iter().any(|error| part.starts_with(error)));
    if let Some(file @ 1..) = error.map(|error| error.saturating_sub(1)) {
        parts[file] = BLANK;
    }
    parts.join(": ")
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "#_-+./~@%".contains(letter)
}

/// Whether the text has a slash, or an extension. A class such as `java.io.IOException` has none.
fn is_file_name(text: &str) -> bool {
    let is_extension = |it: &str| {
        let is_one_case = !it.contains(char::is_uppercase) || !it.contains(char::is_lowercase);
        (1..=LONGEST_EXTENSION).contains(&it.len()) && it.chars().all(char::is_alphanumeric) && is_one_case
    };
    text.contains('/') || text.rsplit_once('.').is_some_and(|(_, extension)| is_extension(extension))
}
