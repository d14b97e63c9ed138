//! `<task commands="FILE">`: a task for each line of a file of shell text. Each becomes an element of its own, at its
//! line, and is then read like any other `<task>`.

use std::path::Path;

use crate::xml::reader::{Reader, Scope, find};
use crate::xml::{Attribute, Element};
use crate::{Position, Problems};

/// The name of a line's element. No placeholder is looked for in its `shell`.
pub(super) const LINE: &str = "line";

/// Commands that do nothing but change the shell that runs them.
const SETTING_COMMANDS: [&str; 9] = ["cd", "export", "set", "source", ".", "module", "umask", "ulimit", "wait"];
/// Words that can only go on with a command from an earlier line.
const CONTINUING_WORDS: [&str; 11] = ["do", "done", "then", "else", "elif", "fi", "esac", "}", ")", "&&", "|"];

/// The lines of the `<task>` that `scope` begins with.
pub(super) struct CommandFile {
    /// What the tasks are called after: the file's name without its folder.
    pub(super) name: String,
    /// The element that all lines share, with no command yet.
    shared: Element,
    commands: Vec<(Position, String)>,
}

impl CommandFile {
    /// `None` if the file cannot be used, which is then recorded.
    pub(super) fn read(scope: &Scope, base: &Path, reader: &mut Reader) -> Option<Self> {
        let task = scope[0];
        if let Some(extra) = ["executable", "arguments", "shell", "id"].iter().find_map(|name| task.attribute(name)) {
            let problem = extra.position.problem("this cannot go with a file of commands, where each line is a task");
            reader.problems.error(problem.suggest("leave it out"));
            return None;
        }
        let (text, file) = reader.named_file(task, "commands", base)?;
        let commands = commands(&text, &file);
        if commands.is_empty() {
            let problem = Position::whole(&file).problem("there is no command here, only blank lines and comments");
            reader.problems.error(problem.suggest("write one shell command on each line"));
        }
        check(&commands, &mut reader.problems);

        let mut shared = Element { name: LINE.into(), ..task.clone() };
        if ["project", "wd"].iter().all(|name| find(scope, name).is_none())
            && reader.optional(scope, "in-place", crate::quantity::yes_or_no) != Some(true)
        {
            shared.attributes.push(Attribute::new("project", ".".into(), task.position.clone()));
        }
        Some(Self { name: file.rsplit('/').next().unwrap_or_default().into(), shared, commands })
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Element> {
        self.commands.iter().map(|(position, command)| {
            let mut line = Element { position: position.clone(), ..self.shared.clone() };
            line.attributes.push(Attribute::new("shell", command.clone(), position.clone()));
            line
        })
    }
}

/// Each command with its first line. As in a script, a backslash at a line's end joins the next line to it.
fn commands(text: &str, file: &str) -> Vec<(Position, String)> {
    let is_continued = |command: &str| (command.len() - command.trim_end_matches('\\').len()) % 2 == 1;
    let file = Position::of_line(file, 1);
    let mut commands = Vec::new();
    let mut lines = text.lines().zip(1..);
    while let Some((first, line)) = lines.next() {
        let mut command = first.trim_start().to_owned();
        if command.is_empty() || command.starts_with('#') {
            continue;
        }
        while is_continued(&command) {
            command.push('\n');
            command.push_str(lines.next().map_or("", |(next, _)| next));
        }
        // Spaces at the end are no part of a task's identity, unless a backslash makes one a part of a word.
        if !is_continued(command.trim_end()) {
            command.truncate(command.trim_end().len());
        }
        commands.push((Position { line, ..file.clone() }, command));
    }
    commands
}

/// Looks for signs that the file is a script, whose lines depend on each other. Each sign is reported once.
fn check(commands: &[(Position, String)], problems: &mut Problems) {
    let first_with = |is_odd: fn(&str) -> bool| commands.iter().find(|(_, command)| is_odd(command));
    if let Some((position, _)) = first_with(runs_in_background) {
        let problem = position.problem("this line ends with `&`, so its task would end before its command does");
        problems.error(problem.suggest("remove the `&` from every line; the lines run side by side without it"));
    }
    if let Some((position, command)) = first_with(|command| CONTINUING_WORDS.contains(&first_word(command))) {
        let word = first_word(command);
        let problem =
            position.problem(format!("`{word}` goes on from an earlier line, but each line is a task of its own"));
        problems.error(problem.suggest("write the whole command on one line, or end its lines with a backslash"));
    }
    if let Some((position, command)) = first_with(only_sets) {
        let problem =
            position.problem(format!("`{command}` has no effect on other lines, as each is a task of its own"));
        problems.warn(problem.suggest("put it before each command with `&&`, or use --env or --setup"));
    }
}

fn first_word(command: &str) -> &str {
    command.split([' ', '\t', ';']).next().unwrap_or_default()
}

fn runs_in_background(command: &str) -> bool {
    command.strip_suffix('&').is_some_and(|before| !before.ends_with(['&', '\\']) && !before.contains(" #"))
}

fn only_sets(command: &str) -> bool {
    let is_assignment = !command.contains(char::is_whitespace) && command.contains('=');
    let is_one_command = !command.contains([';', '&', '|', '>']);
    is_one_command
        && (is_assignment && !command.contains(['(', '`']) || SETTING_COMMANDS.contains(&first_word(command)))
}
