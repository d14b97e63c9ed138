//! Finds the error among what a failed task printed.
//!
//! The last line is often not it: R ends with "Execution halted", Java and Go with a stack, Rust with a note, and Node
//! with its version. So each line is given a [`Weight`], and the last of the weightiest is taken.

/// Only the end of a log is looked through, not counting the frames of stacks.
const MOST_LINES: usize = 100;
const LONGEST_LINE: usize = 400;

/// Lines that begin so follow an error, and are the same for all errors.
const TRAILERS: &[&str] = &[
    "Execution halted",
    "Calls: ",
    "Backtrace",
    "Stacktrace:",
    "stack backtrace:",
    "note: ",
    "Node.js v",
    "Require stack:",
    "goroutine ",
    "exit status ",
    "BEGIN failed--",
    "Compilation failed in require",
    "compilation terminated",
    "Error termination",
    "in expression starting at ",
];

/// A line of a few words with one of these says only that the task gives up.
const FAREWELLS: &[&str] = &["abort", "exiting", "giving up", "failed", "terminat", "stopping", "quitting", "halted"];
const MOST_WORDS_OF_FAREWELL: usize = 3;

/// A line with one of these says that another program failed, which has said why before.
const RELAYS: &[&str] = &[
    "calledprocesserror",
    "non-zero exit",
    "exited with",
    "failed with exit",
    "command failed",
    ": *** ",
    "ld returned",
    "could not compile",
    "aborting due to",
    "srun: error",
];

/// A line with one of these states an error, as does one that names an exception.
const STATEMENTS: &[&str] = &[
    "error:",
    "error in ",
    "error[",
    "error]",
    "fatal",
    "panic:",
    "panicked at ",
    "assertion",
    "terminate called",
    "exception in thread",
    "caused by",
    "sanitizer:",
];

/// A line with one of these probably tells of an error.
const COMPLAINTS: &[&str] = &[
    "error",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "unable to",
    "fail",
    "not found",
    "no such",
    "does not exist",
    "missing",
    "denied",
    "refused",
    "invalid",
    "illegal",
    "unknown",
    "unrecognized",
    "unexpected",
    "unbound",
    "not set",
    "bad ",
    "out of ",
    "no space",
];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    Farewell,
    Relay,
    Plain,
    Complaint,
    Statement,
}

struct Line {
    text: String,
    weight: Weight,
    /// In Python, the exception was raised because of the one before it.
    is_chained: bool,
}

pub(super) struct PrintedError {
    /// The line that says most, and then any others that tell this error from another.
    pub(super) lines: Vec<String>,
    /// False if no line reads like an error, so that these are only the task's last words.
    pub(super) is_stated: bool,
}

impl PrintedError {
    /// `None` if nothing was printed but warnings and the like.
    pub(super) fn find(printed: &str) -> Option<Self> {
        let lines = weigh_lines(printed);
        let last_of = |weight| lines.iter().rposition(|line| line.weight == weight);
        let weights = [Weight::Statement, Weight::Complaint, Weight::Plain, Weight::Relay, Weight::Farewell];
        let chosen = weights.into_iter().find_map(last_of)?;
        let Line { weight, is_chained, .. } = lines[chosen];
        let is_statement = |line: &Line| line.weight == Weight::Statement;
        let root = lines[..chosen].iter().rposition(is_statement).filter(|_| is_chained);
        // The statement may be of an error that the task got over.
        let later = last_of(Weight::Complaint).filter(|&later| later > chosen);
        let telling = [Some(chosen), root, later].into_iter().flatten().map(|index| lines[index].text.clone());
        Some(Self { lines: telling.collect(), is_stated: weight >= Weight::Complaint })
    }
}

/// The lines that could be the error. One that goes on in the next is joined with it.
fn weigh_lines(printed: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    // Within a Python traceback, the latest line of source.
    let mut traceback: Option<String> = None;
    let mut is_chained = false;
    let mut is_continued = false;
    let mut is_in_warnings = false;
    for raw in last_lines(printed) {
        let text = raw.trim();
        // After an error, R lists the warnings that came before it.
        is_in_warnings = text.starts_with("In addition: Warning") || is_in_warnings && text != "Execution halted";
        if is_in_warnings {
            continue;
        }
        let is_indented = raw.starts_with(char::is_whitespace);
        if let Some(last) = lines.last_mut().filter(|_| is_continued || text.starts_with("what():")) {
            last.text = format!("{} {text}", last.text);
            is_continued = false;
        } else if text.starts_with("Traceback (most recent") || is_indented && text.starts_with("File \"") {
            traceback = Some(String::new());
        } else if is_indented {
            if let Some(source) = traceback.as_mut().filter(|_| text.contains(char::is_alphanumeric)) {
                *source = text.into();
            }
        } else if text.starts_with("The above exception was") || text.starts_with("During handling of the above") {
            is_chained = true;
        } else if let Some(source) = traceback.take() {
            let weight = if weigh(text) == Some(Weight::Relay) { Weight::Relay } else { Weight::Statement };
            // A bare `assert` is told from another only by where it stands.
            let text =
                if text.contains(':') || source.is_empty() { text.into() } else { format!("{text} at `{source}`") };
            lines.push(Line { text, weight, is_chained: std::mem::take(&mut is_chained) });
        } else if let Some(weight) = weigh(text) {
            is_continued = weight == Weight::Statement && text.ends_with(':');
            lines.push(Line { text: text.into(), weight, is_chained: false });
        }
    }
    lines
}

/// The last lines that are neither blank nor frames of a stack, in order and without colours.
fn last_lines(printed: &str) -> impl Iterator<Item = String> {
    let is_frame = |line: &str| line.starts_with(char::is_whitespace) && line.trim_start().starts_with("at ");
    // A progress bar ends its lines with a carriage return.
    let lines = printed.rsplit(['\n', '\r']).filter(|line| !line.trim().is_empty() && !is_frame(line));
    let plain = |line: &str| console::strip_ansi_codes(&line[..line.floor_char_boundary(LONGEST_LINE)]).into_owned();
    Vec::from_iter(lines.take(MOST_LINES).map(plain)).into_iter().rev()
}

/// `None` for a line that is never the error.
fn weigh(text: &str) -> Option<Weight> {
    let lower = text.to_lowercase();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let is_trailer = TRAILERS.iter().any(|start| text.starts_with(start));
    if is_trailer || !text.contains(char::is_alphabetic) || is_warning(&lower) {
        return None;
    }
    Some(if has_any(RELAYS) {
        Weight::Relay
    } else if is_measurement(&lower) {
        Weight::Plain
    } else if has_any(FAREWELLS) && is_only_a_farewell(&lower) {
        Weight::Farewell
    } else if has_any(STATEMENTS) || names_an_exception(text) {
        Weight::Statement
    } else if has_any(COMPLAINTS) {
        Weight::Complaint
    } else {
        Weight::Plain
    })
}

/// Whether the line calls itself a warning before it speaks of any error.
fn is_warning(lower: &str) -> bool {
    let is_tag = |at: &usize| lower.starts_with("warn") || lower[*at..].split(' ').next().is_some_and(ends_tag);
    lower.find("warn").filter(is_tag).is_some_and(|at| !lower[..at].contains("error"))
}

fn ends_tag(word: &str) -> bool {
    word.contains([':', ']'])
}

/// Whether the line gives an error as a figure, as in "test error: 0.23".
fn is_measurement(lower: &str) -> bool {
    let figure = lower.split_once("error").map(|(_, rest)| rest.trim_start_matches([':', '=', ' ']));
    let figure = figure.and_then(|rest| rest.split([' ', ',', '%']).next());
    figure.is_some_and(|figure| figure.contains('.') && figure.parse::<f64>().is_ok())
}

fn is_only_a_farewell(lower: &str) -> bool {
    !lower.trim_end_matches(':').contains(": ") && lower.split_whitespace().count() <= MOST_WORDS_OF_FAREWELL
}

/// Whether a word is the name of a class such as `java.io.IOException`, or Ruby's `(NameError)` or `(Errno::ENOENT)`.
fn names_an_exception(text: &str) -> bool {
    let mut words = text.split(|letter: char| !letter.is_alphanumeric());
    words.any(|word| word.ends_with("Exception") || word.ends_with("Error") || ["ERROR", "Errno"].contains(&word))
}
