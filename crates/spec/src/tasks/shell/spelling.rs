//! A task as shell text for people, with its values where its script has variables. gleaner never runs this text, but
//! a user may paste it, so each value is quoted to suit where it stands.

use std::collections::BTreeMap;

use gleaner_model::Task;

use super::{Context, QuoteScanner};

/// The variables that stand for placeholders begin so.
const OWN_PREFIX: &str = "GLEANER_";

/// Shell text that does what the task does: its command with its variables, its folder and its streams.
pub fn command_line_of(task: &Task) -> String {
    if let Some(file) = task.split_file().filter(|file| file.ends_with(".gz")) {
        return format!("gzip -dc <{} | {}", quoted(file), command_line_of(&Task { stdin: None, ..task.clone() }));
    }
    let (own, given): (Vec<_>, Vec<_>) = task.env.iter().partition(|(name, _)| name.starts_with(OWN_PREFIX));
    let assignments = String::from_iter(given.iter().map(|(name, value)| format!("{name}={} ", quoted(value))));
    let streams = [("<", &task.stdin), (">", &task.stdout), ("2>", &task.stderr)];
    let redirections =
        streams.into_iter().filter_map(|(sign, path)| Some(format!(" {sign}{}", quoted(path.as_ref()?))));
    let redirections = String::from_iter(redirections);
    let command = match &task.argv[..] {
        [_, _, script] if task.is_shell => {
            let params = task.params.iter().map(|(name, value)| (Task::variable_for(name), value.as_str()));
            let values = params.chain(own.iter().map(|(name, value)| (name.clone(), value.as_str()))).collect();
            let script = with_values(script, &values);
            // A comment or a here-document would swallow the bracket.
            let end = if script.contains(['#', '\n']) { "\n" } else { "" };
            match (assignments.trim_end(), redirections.as_str()) {
                ("", "") => script,
                ("", _) => format!("({script}{end}){redirections}"),
                (assignments, _) => format!("(export {assignments}; {script}{end}){redirections}"),
            }
        }
        argv => {
            format!("{assignments}{}{redirections}", Vec::from_iter(argv.iter().map(|word| quoted(word))).join(" "))
        }
    };
    match task.wd.as_deref().filter(|&wd| wd != ".") {
        Some(wd) => {
            let wd = wd.strip_prefix("~/").map_or_else(|| quoted(wd), |rest| format!("~/{}", quoted(rest)));
            format!("(cd {wd} || exit; {command}{})", if command.contains(['#', '\n']) { "\n" } else { "" })
        }
        None => command,
    }
}

/// The script with each of those variables replaced by its value.
fn with_values(script: &str, values: &BTreeMap<String, &str>) -> String {
    let mut scanner = QuoteScanner { contexts: Vec::new(), documents: Vec::new(), previous: '\n' };
    let mut text = String::new();
    let mut has_left_single_quotes = false;
    let mut rest = script;
    while !rest.is_empty() {
        let context = scanner.context().clone();
        let Some((value, mut after)) = reference_at(rest, &context, values) else {
            let (taken, after) = rest.split_at(scanner.step(rest));
            has_left_single_quotes = context == Context::Single && taken == "'";
            scanner.previous = taken.chars().next_back().unwrap_or(' ');
            text += taken;
            rest = after;
            continue;
        };
        // `$a` before a value must not take that for more of its name, nor `>` after it for a file's number.
        let follows_variable =
            text.trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_').ends_with('$');
        let mut spelled = match context {
            Context::Double if follows_variable => format!("\"\"{}", escaped(value, "\\$`\"")),
            Context::Double => escaped(value, "\\$`\""),
            Context::Document { .. } => escaped(value, "\\$`"),
            Context::Arithmetic | Context::Term => value.into(),
            _ if !rest.starts_with('"') && value.is_empty() => String::new(),
            // The quotes that were closed for the variable need not be.
            _ if has_left_single_quotes && after.starts_with('\'') => {
                text.pop();
                after = &after[scanner.step(after)..];
                value.replace('\'', r"'\''")
            }
            _ if follows_variable || after.starts_with(['<', '>']) => in_single_quotes(value),
            _ => quoted(value),
        };
        if scanner.contexts.contains(&Context::Backticks) {
            spelled = escaped(&spelled, "\\`");
        }
        text += &spelled;
        has_left_single_quotes = false;
        scanner.previous = '}';
        rest = after;
    }
    text
}

/// If the text begins with a reference to one of the variables that a shell would expand: its value, and the rest.
fn reference_at<'a>(
    text: &'a str,
    context: &Context,
    values: &BTreeMap<String, &'a str>,
) -> Option<(&'a str, &'a str)> {
    let (open, close) = match context {
        Context::Single | Context::Escaping | Context::Comment | Context::Document { is_quoted: true, .. } => {
            return None;
        }
        Context::Code | Context::Backticks if text.starts_with('"') => ("\"${", "}\""),
        _ => ("${", "}"),
    };
    let rest = text.strip_prefix(open)?;
    let (name, after) = rest.split_at(rest.find('}')?);
    Some((values.get(name)?, after.strip_prefix(close)?))
}

/// One word, with quotes only if it needs them.
fn quoted(word: &str) -> String {
    // A word with `=` could be taken for an assignment, unless it is a flag.
    let is_plain = |letter: char| {
        letter.is_alphanumeric() || "@%+:,./_-".contains(letter) || letter == '=' && word.starts_with('-')
    };
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { in_single_quotes(word) }
}

fn in_single_quotes(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|letter| special.contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::sweep;

    fn line(value: &str, task: &str) -> String {
        let sweep = sweep(&format!("<tasks><sweep><param name='x' values=\"'{value}'\"/>{task}</sweep></tasks>"));
        command_line_of(&sweep.task(sweep.first_task()))
    }

    #[test]
    fn a_value_is_written_as_a_person_would_unless_that_would_mean_something_else() {
        for (value, script, spelled) in [
            ("1", "sim --x={x} 'a {x} b' &quot;{x}.csv&quot; $(({x} + 1))", "sim --x=1 'a 1 b' \"1.csv\" $((1 + 1))"),
            ("1", "echo {x}>f $a{x} &quot;$a{x}&quot;", "echo '1'>f $a'1' \"$a\"\"1\""),
            ("a $b", "echo {x} &quot;-{x}&quot; `echo {x}`", "echo 'a $b' \"-a \\$b\" `echo 'a $b'`"),
        ] {
            assert_eq!(line(value, &format!("<task shell=\"{script}\"/>")), spelled);
        }
    }

    #[test]
    fn variables_streams_and_a_folder_are_part_of_the_line() {
        let env = "<env name='N' value='{x}'/>";
        let program = format!("<task executable='sim' arguments='--n={{x}}' stdin='in' stdout='o/{{x}}'>{env}</task>");
        assert_eq!(line("a b", &program), "N='a b' sim '--n=a b' <in >'o/a b'");
        let script = format!("<task shell='a | b' stderr='e' wd='~/w'>{env}</task>");
        assert_eq!(line("1", &script), "(cd ~/w || exit; (export N=1; a | b) 2>e)");
    }
}
