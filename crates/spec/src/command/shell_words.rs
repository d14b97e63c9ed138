//! The simple commands in shell text, as far as they can be known without running it.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::str::Chars;

/// Deeper substitutions are not followed, so that no text can use up the stack.
const DEEPEST: usize = 32;

/// The commands that stand for the beginning and the end of a subshell.
pub(super) const SUBSHELL_START: &str = "(";
pub(super) const SUBSHELL_END: &str = ")";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum WordPart {
    Text(String),
    Variable(String),
    /// One of `*`, `?`, `[` and `]`, outside quotes.
    Wildcard(char),
    /// What a command prints, or an expansion with an operator.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum WordRole {
    #[default]
    Plain,
    /// The word follows `<`.
    Read,
    /// The word follows `>`, or is a here-document's delimiter.
    Written,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Word {
    pub(super) parts: Vec<WordPart>,
    pub(super) role: WordRole,
}

impl Word {
    pub(super) fn literal(text: &str) -> Self {
        Self { parts: vec![WordPart::Text(text.into())], role: WordRole::Plain }
    }

    fn push(&mut self, letter: char) {
        match self.parts.last_mut() {
            Some(WordPart::Text(text)) => text.push(letter),
            _ => self.parts.push(WordPart::Text(letter.into())),
        }
    }

    /// The word as text for another shell, which then expands the same variables.
    pub(super) fn as_text(&self) -> String {
        let text = |part: &WordPart| match part {
            WordPart::Text(text) => text.clone(),
            WordPart::Variable(name) => format!("${{{name}}}"),
            WordPart::Wildcard(wildcard) => wildcard.to_string(),
            WordPart::Unknown => "$()".into(),
        };
        self.parts.iter().map(text).collect()
    }

    /// The part of the word before any expansion.
    pub(super) fn start(&self) -> &str {
        if let Some(WordPart::Text(text)) = self.parts.first() { text } else { "" }
    }
}

/// Every name that follows a `$`. Those in single quotes count too, as an inner shell may expand them.
pub(super) fn variables(text: &str) -> BTreeSet<&str> {
    let names = text.split('$').skip(1).map(|rest| leading_name(rest.trim_start_matches(['{', '#', '!'])));
    // In arithmetic, a name needs no `$`.
    let sums = text.split("((").skip(1).map(|rest| rest.split("))").next().unwrap_or_default());
    let terms = sums.flat_map(|sum| sum.split(|letter: char| !is_of_a_name(letter))).map(leading_name);
    names.chain(terms).filter(|name| !name.is_empty()).collect()
}

/// The variable's name that the text begins with, or else nothing.
pub(super) fn leading_name(text: &str) -> &str {
    let name = text.split(|letter| !is_of_a_name(letter)).next().unwrap_or_default();
    if name.starts_with(|letter: char| letter.is_ascii_digit()) { "" } else { name }
}

fn is_of_a_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The text's simple commands in the order in which they end, so a substitution comes before the command that holds it.
pub(super) fn commands(text: &str) -> Vec<Vec<Word>> {
    let mut lexer = ShellLexer { letters: text.chars().peekable(), commands: Vec::new(), depth: 0 };
    lexer.list(None);
    lexer.commands
}

struct ShellLexer<'a> {
    letters: Peekable<Chars<'a>>,
    commands: Vec<Vec<Word>>,
    depth: usize,
}

impl ShellLexer<'_> {
    /// Reads commands up to `closer`, or else to the end.
    fn list(&mut self, closer: Option<char>) {
        if self.depth == DEEPEST {
            return;
        }
        self.depth += 1;
        self.commands.push(vec![Word::literal(SUBSHELL_START)]);
        let mut command = Vec::new();
        let mut word = Word::default();
        while let Some(letter) = self.letters.next().filter(|&letter| Some(letter) != closer) {
            if !letter.is_whitespace() && !";&|()<>".contains(letter) {
                self.add_to(&mut word, letter);
                continue;
            }
            let is_descriptor = "<>".contains(letter) && word.parts.len() == 1 && word.start().parse::<u8>().is_ok();
            if is_descriptor {
                word = Word::default();
            } else if !word.parts.is_empty() {
                command.push(std::mem::take(&mut word));
            }
            match letter {
                '<' if self.letters.next_if_eq(&'<').is_some() => word.role = WordRole::Written,
                '<' if word.role == WordRole::Plain => word.role = WordRole::Read,
                '>' => {
                    self.letters.next_if(|next| "&|".contains(*next));
                    word.role = WordRole::Written;
                }
                '(' => {
                    word.role = WordRole::Plain;
                    self.list(Some(')'));
                }
                '&' if self.letters.peek() == Some(&'>') => {}
                ';' | '&' | '|' | ')' | '\n' => self.commands.push(std::mem::take(&mut command)),
                _ => {}
            }
        }
        if !word.parts.is_empty() {
            command.push(word);
        }
        self.commands.push(command);
        self.commands.push(vec![Word::literal(SUBSHELL_END)]);
        self.depth -= 1;
    }

    fn add_to(&mut self, word: &mut Word, letter: char) {
        match letter {
            '#' if word.parts.is_empty() => while self.letters.next_if(|&next| next != '\n').is_some() {},
            '~' if word.parts.is_empty() && self.letters.peek().is_none_or(|&next| next == '/' || next == ' ') => {
                word.parts.push(WordPart::Variable("HOME".into()));
            }
            '\'' => {
                while let Some(quoted) = self.letters.next().filter(|&next| next != '\'') {
                    word.push(quoted);
                }
            }
            '"' => {
                while let Some(quoted) = self.letters.next().filter(|&next| next != '"') {
                    self.add_expanding(word, quoted);
                }
            }
            '*' | '?' | '[' | ']' => word.parts.push(WordPart::Wildcard(letter)),
            _ => self.add_expanding(word, letter),
        }
    }

    /// Adds a letter that means the same inside double quotes and outside.
    fn add_expanding(&mut self, word: &mut Word, letter: char) {
        match letter {
            '\\' => {
                if let Some(escaped) = self.letters.next().filter(|&next| next != '\n') {
                    word.push(escaped);
                }
            }
            '`' => {
                self.list(Some('`'));
                word.parts.push(WordPart::Unknown);
            }
            '$' if self.letters.next_if_eq(&'(').is_some() => {
                let is_arithmetic = self.letters.peek() == Some(&'(');
                let known = self.commands.len();
                self.list(Some(')'));
                if is_arithmetic {
                    self.commands.truncate(known);
                }
                word.parts.push(WordPart::Unknown);
            }
            '$' => {
                let is_braced = self.letters.next_if_eq(&'{').is_some();
                let is_inside = |next: &char| if is_braced { *next != '}' } else { is_of_a_name(*next) };
                let name = String::from_iter(std::iter::from_fn(|| self.letters.next_if(is_inside)));
                if is_braced {
                    self.letters.next();
                }
                let is_plain = !name.is_empty() && leading_name(&name) == name;
                word.parts.push(if is_plain { WordPart::Variable(name) } else { WordPart::Unknown });
            }
            _ => word.push(letter),
        }
    }
}
