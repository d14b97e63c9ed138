//! The few colours. `console` leaves them out where the stream is no terminal, or the environment forbids them.

use console::{Style, truncate_str};

/// A state's word in its colour, for standard output. States that ask for no attention stay plain.
pub(crate) fn state(word: &str) -> String {
    let style = match word {
        "done" | "reused" => Style::new().green(),
        "failed" | "stranded" | "lost" | "unusable" => Style::new().red(),
        "paused" | "blocked" | "cancelled" | "disconnected" | "quarantined" | "drained" | "reserved" => {
            Style::new().yellow()
        }
        _ => Style::new(),
    };
    style.apply_to(word).to_string()
}

/// Colours the word that begins so many columns into the line.
pub(crate) fn state_at(line: &str, indent: usize) -> String {
    let (before, rest) = line.split_at_checked(truncate_str(line, indent, "").len()).unwrap_or((line, ""));
    let (word, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
    format!("{before}{}{after}", state(word))
}

/// `error` or `warning` in its colour, for standard error.
pub(crate) fn severity(word: &str) -> String {
    let style = Style::new().for_stderr().bold();
    (if word == "error" { style.red() } else { style.yellow() }).apply_to(word).to_string()
}
