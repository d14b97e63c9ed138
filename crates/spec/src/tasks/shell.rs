//! Parameters in shell text.
//!
//! A value never enters the script. Each `{name}` becomes a reference to the task's environment
//! variable, quoted to suit where it stands, so no value can be run as code.

use gleaner_model::Task;

use crate::xml::template::{Braces, braces};
use crate::{Position, Problem, Problems};

/// A task's `shell` text with its parameters replaced by variables. A parameter is known by its index.
#[derive(Clone, Debug, Default)]
pub(super) struct Script {
    pub(super) text: String,
    /// Parameters inside `$(( ))`. Some shells run commands found in such values, so these must be
    /// whole numbers.
    pub(super) in_arithmetic: Vec<usize>,
    /// Parameters between the brackets of `name[ ]`.
    in_subscript: Vec<usize>,
    /// Parameters whose values bash may take for arithmetic or for a variable's name, even by way of another variable.
    pub(super) evaluated: Vec<usize>,
}

/// Builtins and operators for which bash takes a word for arithmetic or for a variable's name.
const EVALUATING_WORDS: [&str; 16] = [
    "let", "declare", "typeset", "local", "readonly", "export", "unset", "read", "mapfile", "-v", "-eq", "-ne", "-lt",
    "-le", "-gt", "-ge",
];

impl Script {
    /// Whether bash could run a command that is written in the parameter's value. It does that, despite quotes,
    /// wherever it evaluates a subscript as in `a[$(command)]` or a list as in `($(command))`.
    pub(super) fn could_run(&self, param: usize, value: &str) -> bool {
        let has_command = |text: &str| ["$(", "`", "<(", ">(", "${"].iter().any(|start| text.contains(start));
        let is_list = value.starts_with('(') && value.ends_with(')');
        let is_evaluated_whole = is_list || self.in_subscript.contains(&param);
        let evaluated = if is_evaluated_whole { Some(value) } else { subscripts(value).next() };
        self.evaluated.contains(&param) && evaluated.is_some_and(has_command)
    }
}

/// The rest of the text from each `[` that follows a name.
fn subscripts(text: &str) -> impl Iterator<Item = &str> {
    let follows_name =
        |at: &usize| text[..*at].ends_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    text.match_indices('[').map(|(at, _)| at).filter(follows_name).map(|at| &text[at..])
}

/// Whether bash may take some word of the script for arithmetic or for a variable's name. This errs on the side of yes,
/// as all that follows is a look at the values.
fn evaluates(text: &str) -> bool {
    // `${name:offset}` is arithmetic, `${!name}` takes a name, and `${name@P}` expands a value.
    let has_modifier = |rest: &str| rest.split('}').next().is_some_and(|inside| inside.contains([':', '!', '@']));
    let mut words = text.split(|letter: char| letter.is_whitespace() || ";&|(`".contains(letter));
    ["((", "$[", "]="].iter().any(|mark| text.contains(mark))
        || subscripts(text).next().is_some()
        || text.split("${").skip(1).any(has_modifier)
        || words.any(|word| EVALUATING_WORDS.contains(&word))
}

/// What encloses a spot in a script, which decides how a variable has to be quoted there.
#[derive(Clone, Debug, PartialEq)]
enum Context {
    Code,
    Backticks,
    Single,
    /// `$' '`, in which a backslash escapes.
    Escaping,
    Double,
    Comment,
    Arithmetic,
    /// Brackets inside arithmetic.
    Term,
    Document {
        delimiter: String,
        is_quoted: bool,
    },
}

pub(super) fn translate(source: &str, params: &[String], position: &Position, problems: &mut Problems) -> Script {
    let mut scanner = QuoteScanner { contexts: Vec::new(), documents: Vec::new(), previous: '\n' };
    let mut script = Script::default();
    let mut rest = source;
    while !rest.is_empty() {
        if !rest.starts_with('{') {
            let (taken, after) = rest.split_at(scanner.step(rest));
            script.text.push_str(taken);
            scanner.previous = taken.chars().next_back().unwrap_or(' ');
            rest = after;
            continue;
        }
        let (found, after) = braces(rest, params, position, problems);
        match found {
            Braces::Literal(text) => script.text.push_str(text),
            Braces::Param(index) => {
                let reference = scanner.reference(&params[index], after).map_err(|problem| problem.at(position));
                script.evaluated.push(index);
                let line = script.text.rsplit('\n').next().unwrap_or_default();
                let is_open = |rest: &str| rest.matches('[').count() > rest.matches(']').count();
                if subscripts(line).any(is_open) {
                    script.in_subscript.push(index);
                }
                if let Some(reference) = problems.record(reference) {
                    script.text.push_str(&reference);
                }
                if scanner.contexts.contains(&Context::Arithmetic) {
                    script.in_arithmetic.push(index);
                }
            }
        }
        scanner.previous = '}';
        rest = after;
    }
    if !evaluates(&script.text) {
        script.evaluated.clear();
    }
    script
}

/// Follows just enough of the shell's grammar to know how each spot is quoted.
struct QuoteScanner {
    contexts: Vec<Context>,
    /// Here-documents whose bodies begin on the next line.
    documents: Vec<Context>,
    previous: char,
}

impl QuoteScanner {
    fn context(&self) -> &Context {
        self.contexts.last().unwrap_or(&Context::Code)
    }

    /// The text that gives the parameter's value as one word at the current spot. `after` is the text that follows it.
    fn reference(&self, param: &str, after: &str) -> Result<String, Problem> {
        let variable = format!("${{{}}}", Task::variable_for(param));
        match self.context() {
            Context::Code | Context::Backticks | Context::Comment => Ok(format!("\"{variable}\"")),
            // Plain quotes do for a rest that has no escape, and a task's identity depends on this text.
            Context::Escaping if after.split('\'').next().is_some_and(|rest| rest.contains('\\')) => {
                Ok(format!("'\"{variable}\"$'"))
            }
            Context::Single | Context::Escaping => Ok(format!("'\"{variable}\"'")),
            Context::Document { is_quoted: true, .. } => {
                let problem = Problem::new(format!("`{{{param}}}` cannot be filled in a quoted here-document"));
                Err(problem.suggest("leave the quotes off its delimiter"))
            }
            _ => Ok(variable),
        }
    }

    /// Takes one token from the start of `text`, and returns its length.
    fn step(&mut self, text: &str) -> usize {
        let mut letters = text.chars();
        let letter = letters.next().unwrap_or(' ');
        let next = letters.next();
        let context = self.context().clone();
        if let Context::Document { delimiter, .. } = &context
            && self.previous == '\n'
            && let Some(line) = text.lines().next().filter(|line| line.trim_start_matches('\t') == delimiter)
        {
            return self.leave(line.len());
        }
        let is_code = matches!(context, Context::Code | Context::Backticks);
        match (&context, letter) {
            (Context::Single | Context::Escaping, '\'') | (Context::Double, '"') | (Context::Backticks, '`') => {
                self.leave(1)
            }
            (Context::Comment, '\n') => self.leave(0),
            // What follows `$` is the host shell's, even where that shell would not expand it.
            (_, '$') if next == Some('{') => 2,
            (Context::Escaping, '\\') => 1 + next.filter(|&next| next != '{').map_or(0, char::len_utf8),
            (Context::Single | Context::Escaping | Context::Comment | Context::Document { is_quoted: true, .. }, _) => {
                letter.len_utf8()
            }
            (_, '\\') => 1 + next.filter(|&next| is_code || next != '{').map_or(0, char::len_utf8),
            (_, '$') if is_code && next == Some('\'') => self.enter(Context::Escaping, 2),
            (_, '$') if text.starts_with("$((") => self.enter(Context::Arithmetic, 3),
            (_, '$') if next == Some('(') => self.enter(Context::Code, 2),
            (_, '`') => self.enter(Context::Backticks, 1),
            (Context::Arithmetic | Context::Term, '(') => self.enter(Context::Term, 1),
            (Context::Arithmetic, ')') => self.leave(if next == Some(')') { 2 } else { 1 }),
            (Context::Term | Context::Code, ')') => self.leave(1),
            _ if is_code => self.step_in_code(letter, text),
            _ => letter.len_utf8(),
        }
    }

    fn step_in_code(&mut self, letter: char, text: &str) -> usize {
        match letter {
            '\'' => self.enter(Context::Single, 1),
            '"' => self.enter(Context::Double, 1),
            '(' if text.starts_with("((") => self.enter(Context::Arithmetic, 2),
            '(' => self.enter(Context::Code, 1),
            '#' if self.previous.is_whitespace() || ";&|".contains(self.previous) => self.enter(Context::Comment, 1),
            '<' if text.starts_with("<<<") => 3,
            '<' if text.starts_with("<<") => {
                let word = text[2..].trim_start_matches(['-', ' ']).split([' ', '\n', ';', '|', '&', '>', ')']).next();
                let word = word.unwrap_or_default();
                let delimiter = word.replace(['\'', '"', '\\'], "");
                self.documents.push(Context::Document { is_quoted: delimiter != word, delimiter });
                2
            }
            '\n' if !self.documents.is_empty() => {
                let document = self.documents.remove(0);
                self.enter(document, 1)
            }
            _ => letter.len_utf8(),
        }
    }

    fn enter(&mut self, context: Context, length: usize) -> usize {
        self.contexts.push(context);
        length
    }

    fn leave(&mut self, length: usize) -> usize {
        self.contexts.pop();
        length
    }
}

#[cfg(test)]
#[expect(clippy::disallowed_types, reason = "the tests ask a real shell what it makes of the text")]
mod tests {
    use std::process::Command;

    use super::*;

    const VALUE: &str = "-a  'b\" $(echo no) `echo no`; * \\ é";

    fn script(source: &str) -> (Script, Problems) {
        let mut problems = Problems::default();
        (translate(source, &["x".into()], &Position::whole("test"), &mut problems), problems)
    }

    fn output(source: &str, value: &str) -> String {
        let [sh, bash] = ["sh", "bash"].map(|shell| output_in(shell, source, value));
        assert_eq!(sh, bash, "{source}");
        bash
    }

    fn output_in(shell: &str, source: &str, value: &str) -> String {
        let done = Command::new(shell).args(["-c", &script(source).0.text]).env("GLEANER_PARAM_x", value).output();
        String::from_utf8(done.unwrap().stdout).unwrap()
    }

    #[test]
    fn a_value_is_data_in_the_syntax_of_bash() {
        for source in [
            r"printf %s $'\x5b{x}\x5d'",
            r"printf %s $'\x5b{x}]'",
            r": $'it\'s'; printf %s [{x}]",
            "cat <<< [{x}] | tr -d '\\n'",
            "[[ {x} == {x} && a != {x} && ! a =~ {x} ]] && printf %s [{x}]",
            "a=({x}); printf '[%s]' \"${a[@]}\"",
            "cat <(printf %s [{x}])",
        ] {
            assert_eq!(output_in("bash", source, VALUE), format!("[{VALUE}]"), "{source}");
            assert!(!script(source).0.could_run(0, VALUE), "{source}");
        }
    }

    #[test]
    fn a_value_that_bash_would_run_is_known_beforehand() {
        let (subscript, list, bare) = ("a[$(echo ran >&3)]", "($(echo ran >&3))", "$(echo ran >&3)");
        for (source, value) in [
            ("[[ {x} -eq 1 ]]", subscript),
            ("n={x}; echo $((n + 1))", subscript),
            ("echo $[ {x} ]", subscript),
            ("let n={x}", subscript),
            ("declare -i n={x}", subscript),
            ("b=(1 2); echo ${b[{x}]}", subscript),
            ("s=text; echo ${s:{x}}", subscript),
            ("n={x}; echo ${!n}", subscript),
            ("printf -v {x} 1", subscript),
            ("read {x} <<< 1", subscript),
            ("declare -a n={x}", list),
            ("let \"b[{x}] = 1\"", bare),
        ] {
            assert!(output_in("bash", &format!("exec 3>&1; {source}"), value).contains("ran\n"), "{source}");
            let script = script(source).0;
            assert!(script.could_run(0, value) && !script.could_run(0, "a[1]"), "{source}");
        }
        assert!(!script("echo {x}").0.could_run(0, subscript));
    }

    #[test]
    fn a_value_is_data_wherever_it_stands() {
        for source in [
            "printf '[%s]' {x}",
            "printf %s '[{x}]'",
            "printf %s \"[{x}]\"",
            "printf %s \"[$(printf %s {x})]\"",
            "printf %s \"[$(printf %s '{x}')]\"",
            "printf %s \"[`printf %s {x}`]\"",
            "(: \\'; printf %s [{x}])",
            "# it's {x}\nprintf %s \"[{x}]\"",
            "cat <<END >/dev/null\nit's\nEND\nprintf %s [{x}]",
            "printf %s \"$(cat <<END\n[{x}]\nEND\n)\"",
            ": $((1 << (2))); printf %s '[{x}]'",
        ] {
            assert_eq!(output(source, VALUE), format!("[{VALUE}]"), "{source}");
        }
    }

    #[test]
    fn other_braces_and_dollars_are_the_shells() {
        assert_eq!(output("x=1; echo ${x} {{x}} | awk '{print $2, $1}'", "v"), "{x} 1\n");
    }

    #[test]
    fn arithmetic_works_and_is_noted() {
        assert_eq!(output("echo $(( ({x} + 1) * 2 )) {x}", "20"), "42 20\n");
        assert_eq!(script("echo $(( ({x} + 1) * 2 )) {x}").0.in_arithmetic, [0]);
    }

    #[test]
    fn a_quoted_here_document_cannot_take_a_value() {
        assert!(!script("cat <<'END'\n{x}\nEND").1.errors.is_empty());
    }
}
