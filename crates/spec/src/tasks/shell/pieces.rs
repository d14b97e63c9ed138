//! A script as text and references to variables, and the text that these give for one task. That differs between tasks
//! only where a placeholder takes its word away or repeats it.

use std::mem;

use gleaner_model::Task;

use crate::xml::placeholder::{Placeholder, for_each_choice};

/// Nesting beyond this is not followed, which bounds the recursion of filling in.
const DEEPEST: usize = 32;
/// The empty variable that stands where a word was taken away.
const NO_WORD: &str = "GLEANER_NO_WORD";

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    Reference(Placeholder, Quoting),
    /// A word that its own placeholders may take away or repeat.
    Word(Vec<Piece>),
}

/// What has to stand round a variable for it to give one value at some spot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quoting(pub(super) &'static str, pub(super) &'static str);

impl Quoting {
    /// For a spot that the user has not quoted.
    pub(super) const DOUBLE: Self = Self("\"", "\"");
}

/// A script for one task.
#[derive(Default)]
pub(crate) struct FilledScript {
    pub(crate) text: String,
    /// The variables that it needs beside those of the parameters.
    pub(crate) variables: Vec<(String, String)>,
}

impl FilledScript {
    pub(super) fn add(&mut self, pieces: &[Piece], values: &[String]) {
        for piece in pieces {
            match piece {
                Piece::Text(text) => self.text += text,
                Piece::Reference(placeholder, quoting) => self.add_reference(placeholder, *quoting, values),
                Piece::Word(pieces) => self.add_word(pieces, values),
            }
        }
    }

    pub(super) fn add_reference(
        &mut self,
        placeholder: &Placeholder,
        Quoting(before, after): Quoting,
        values: &[String],
    ) {
        let own = placeholder.own_variable(self.variables.len() + 1);
        if let Some(own) = &own
            && (placeholder.gathers() || self.variables.iter().all(|(name, _)| name != own))
        {
            self.variables.push((own.clone(), placeholder.value(values).into()));
        }
        let variable = own.unwrap_or_else(|| Task::variable_for(placeholder.param().name()));
        self.text += &format!("{before}${{{variable}}}{after}");
    }

    fn add_word(&mut self, pieces: &[Piece], values: &[String]) {
        let start = self.text.len();
        for_each_choice(references(pieces).map(|(placeholder, _)| placeholder), values, &mut |values| {
            if !references(pieces).any(|(it, quoting)| shapes_word(it, quoting) && it.drops_word(values)) {
                self.text += if self.text.len() > start { " " } else { "" };
                self.add(pieces, values);
            }
        });
        if self.text.len() == start {
            // An empty variable gives no word, and yet keeps the syntax whole where the word was all of a command.
            self.text += &format!("${{{NO_WORD}}}");
            if self.variables.iter().all(|(name, _)| name != NO_WORD) {
                self.variables.push((NO_WORD.into(), String::new()));
            }
        }
    }
}

/// The references among the pieces, but not those of words inside them.
fn references(pieces: &[Piece]) -> impl Iterator<Item = (&Placeholder, Quoting)> {
    pieces
        .iter()
        .filter_map(|piece| if let Piece::Reference(it, quoting) = piece { Some((it, *quoting)) } else { None })
}

/// Whether the placeholder may take its word away, or repeat it. As with a variable, quotes keep an empty word.
fn shapes_word(placeholder: &Placeholder, quoting: Quoting) -> bool {
    placeholder.gathers() || placeholder.is_optional() && quoting == Quoting::DOUBLE
}

/// Puts a script's pieces together, and finds the words that placeholders stand in.
#[derive(Default)]
pub(super) struct PieceBuilder {
    /// The pieces before the current word, in the innermost command substitution or subshell.
    done: Vec<Piece>,
    word: Vec<Piece>,
    /// The same of the commands round that one.
    outer: Vec<(Vec<Piece>, Vec<Piece>)>,
}

impl PieceBuilder {
    /// Takes the next token. `depth` is the number of nested commands that are open after it.
    pub(super) fn add_token(&mut self, token: &str, is_in_code: bool, depth: usize) {
        let depth = depth.min(DEEPEST);
        if depth > self.outer.len() {
            self.add_to_word(token);
            self.nest(depth);
        } else if depth < self.outer.len() {
            self.nest(depth);
            self.add_to_word(token);
        } else if is_in_code && token.starts_with([' ', '\t', '\n', ';', '&', '|', '<', '>', ')']) {
            self.add_separator(token);
        } else {
            self.add_to_word(token);
        }
    }

    pub(super) fn add_reference(&mut self, placeholder: &Placeholder, quoting: Quoting) {
        self.word.push(Piece::Reference(placeholder.clone(), quoting));
    }

    fn end_word(&mut self) {
        let word = mem::take(&mut self.word);
        if references(&word).any(|(placeholder, quoting)| shapes_word(placeholder, quoting)) {
            self.done.push(Piece::Word(word));
        } else {
            append(&mut self.done, word);
        }
    }

    pub(super) fn add_to_word(&mut self, text: &str) {
        append(&mut self.word, [Piece::Text(text.into())]);
    }

    fn add_separator(&mut self, text: &str) {
        self.end_word();
        append(&mut self.done, [Piece::Text(text.into())]);
    }

    /// Goes into or out of nested commands, until there are `depth` of them.
    fn nest(&mut self, depth: usize) {
        if depth > self.outer.len() {
            self.outer.push((mem::take(&mut self.done), mem::take(&mut self.word)));
        }
        while depth < self.outer.len() {
            self.end_word();
            let (done, word) = self.outer.pop().unwrap_or_default();
            self.word = word;
            append(&mut self.word, mem::replace(&mut self.done, done));
        }
    }

    pub(super) fn finish(mut self) -> Vec<Piece> {
        self.nest(0);
        self.end_word();
        self.done
    }
}

fn append(pieces: &mut Vec<Piece>, more: impl IntoIterator<Item = Piece>) {
    for piece in more {
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(text)) => *last += &text,
            (_, piece) => pieces.push(piece),
        }
    }
}
