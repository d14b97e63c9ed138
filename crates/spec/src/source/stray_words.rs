//! Words of a command line that stand where sweep files do, but are none. Most are what a shell made of a flag's value.

use std::path::Path;

use super::CommandLine;
use crate::Problem;

/// Whether the file was meant as a sweep's, so that its own errors are the ones to show. `text` is `None` if it cannot
/// be read as text.
pub(super) fn is_meant_as_sweep(file: &Path, text: Option<&str>, flags: &CommandLine) -> bool {
    let has_ending =
        |endings: &[&str]| endings.iter().any(|it| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(it)));
    let Some(text) = text.map(str::trim_start) else {
        return has_ending(&["xml", "dax"]) || has_ending(&["json"]) && !flags.has_command();
    };
    let is_markup = text.starts_with('<');
    let is_json = text.starts_with(['{', '[']) || has_ending(&["json"]);
    // With a command among the flags, a file of data is likelier than a sweep file with something amiss.
    let may_be_faulty = !flags.has_command() && flags.inputs.is_empty();
    is_markup && ["apst", "adag", "<compute", "<tasks"].iter().any(|sign| text.contains(sign))
        || is_json && text.contains("\"workflow\"")
        || may_be_faulty && (is_markup || has_ending(&["xml", "dax", "json"]))
}

/// Says what the user most likely meant. `words` begin with the first that is no sweep file.
pub(super) fn explain(words: &[impl AsRef<Path>], folder: &Path, flags: &CommandLine) -> Problem {
    let words = Vec::from_iter(words.iter().map(|word| word.as_ref().to_string_lossy().into_owned()));
    let word = &words[0];
    let exists = folder.join(word).exists();
    let subject = match words.len() - 1 {
        0 => format!("`{word}` is not a sweep file"),
        1 => format!("`{word}` and the word after it are not sweep files"),
        more => format!("`{word}` and the {more} words after it are not sweep files"),
    };
    let problem = Problem::new(if exists { subject } else { format!("{subject}, and there is no such file") });
    problem.suggest(match expanded_flag(word, flags).filter(|_| exists) {
        Some((flag, glob)) => {
            format!("{flag} takes one word, so quote a glob, as in {flag} '{glob}', or repeat {flag}")
        }
        None if flags.has_command() => beside_a_command(&words, exists, flags),
        None => in_place_of_a_command(&words, exists),
    })
}

/// A flag whose value has the word's folder, as if a shell had expanded one glob to both, with that glob.
fn expanded_flag(word: &str, flags: &CommandLine) -> Option<(&'static str, String)> {
    let path = Path::new(word);
    let lists = [("--input", &flags.inputs), ("--output", &flags.outputs)];
    let values = lists.into_iter().flat_map(|(flag, values)| values.iter().map(move |value| (flag, Path::new(value))));
    let (flag, value) = values.clone().find(|(_, value)| value.parent() == path.parent()).or(values.clone().next())?;
    let ending = path.extension().filter(|&ending| Some(ending) == value.extension());
    let name = ending.map_or("*".into(), |ending| format!("*.{}", ending.display()));
    Some((flag, path.with_file_name(name).display().to_string()))
}

fn beside_a_command(words: &[String], exists: bool, flags: &CommandLine) -> String {
    let word = &words[0];
    let has_name =
        |param: &&String| param.split_once('=').is_some_and(|(name, _)| word.starts_with(&format!("{name}=")));
    if let Some(param) = flags.params.iter().find(has_name) {
        let value = word.split_once('=').map_or("", |(_, value)| value);
        return format!("separate a parameter's values with commas and no braces, as in --param {param},{value}");
    }
    if word.contains('=') && !exists {
        return format!("repeat the flag for each one, as in --param {word} or --env {word}");
    }
    if exists {
        return format!(
            "if tasks read it, write --input {word}; for a task for each file, quote a glob, as in --param f='*'"
        );
    }
    let as_param = flags.params.last().map(|param| format!("--param {},{word}", param.trim_end_matches(',')));
    let as_host = flags.hosts.last().map(|host| format!("--hosts {host},{word}"));
    let examples = Vec::from_iter(as_param.into_iter().chain(as_host));
    if examples.is_empty() {
        return "a flag takes one word, so put quotes round a value with spaces".into();
    }
    format!("separate values with commas and no spaces, as in {}", examples.join(" or "))
}

fn in_place_of_a_command(words: &[String], exists: bool) -> String {
    let word = &words[0];
    let ending = Path::new(word).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_script = crate::tasks::SCRIPT_EXTENSIONS.contains(&ending.as_str());
    if words.iter().any(|word| word.starts_with(":::")) {
        "in place of GNU parallel's `:::`, name a parameter: gleaner run --param x=a,b,c -- echo {x}".into()
    } else if words.len() > 1 || !exists && ending.is_empty() {
        // Quoting fails only for a NUL byte, which no command line has.
        let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        format!("to run a command, put `--` before it: gleaner run -- {command}")
    } else if !exists {
        "check the path".into()
    } else if ["csv", "tsv"].contains(&ending.as_str()) {
        format!("for a task for each row, use --table {word}, and give a command after `--`")
    } else if is_script && ending != "sh" {
        format!("to run it, give the whole command after `--`: its interpreter, and then {word}")
    } else {
        format!("to run each of its lines as a task, use --commands {word}; to run it whole, put it after `--`")
    }
}
