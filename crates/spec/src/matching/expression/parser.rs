//! From tokens to terms, by precedence, with a check of what each operator is given.

use std::ops::Range;

use gleaner_model::{Clause, Operator, Term, Value, ValueKind};

use super::tokens::{Token, split};
use super::{ExpressionRole, Hole, OffsetProblem, datum};
use crate::Problem;

const DEEPEST: usize = 32;
/// The operators of each level of precedence, from the loosest to the tightest. `not` and `in` go with the comparisons.
const LEVELS: [&[(&str, Operator)]; 5] = [
    &[("or", Operator::Or)],
    &[("and", Operator::And)],
    &[
        ("==", Operator::Equal),
        ("!=", Operator::Unequal),
        ("<", Operator::Less),
        ("<=", Operator::AtMost),
        (">", Operator::More),
        (">=", Operator::AtLeast),
        ("like", Operator::Like),
    ],
    &[("+", Operator::Plus), ("-", Operator::Minus)],
    &[("*", Operator::Times), ("/", Operator::Over)],
];
const COMPARISONS: usize = 2;

#[derive(Default)]
pub(super) struct Parsed {
    pub(super) clauses: Vec<Clause>,
    pub(super) holes: Vec<Hole>,
    /// The names that are not built in, each with its offset.
    pub(super) names: Vec<(usize, String)>,
}

/// A part of the expression that has been parsed.
struct Part {
    term: Term,
    /// The part's type, or `None` if only a host or a parameter can tell.
    kind: Option<ValueKind>,
    span: Range<usize>,
    /// The clauses that the part joins, if it is an `and`.
    clauses: Vec<Clause>,
}

struct ExpressionParser<'a> {
    text: &'a str,
    role: ExpressionRole,
    tokens: Vec<(Token<'a>, Range<usize>)>,
    next: usize,
    depth: usize,
    parsed: Parsed,
}

pub(super) fn parse(text: &str, role: ExpressionRole) -> Result<Parsed, OffsetProblem> {
    let mut parser = ExpressionParser {
        text,
        role,
        tokens: split(text, role == ExpressionRole::Condition)?,
        next: 0,
        depth: 0,
        parsed: Parsed::default(),
    };
    let whole = parser.level(0)?;
    if parser.next < parser.tokens.len() {
        return Err(parser.expected("an operator such as `and`"));
    }
    parser.want(&whole, if role == ExpressionRole::Rank { ValueKind::Number } else { ValueKind::Truth })?;
    Ok(Parsed { clauses: parser.clauses(&whole), ..parser.parsed })
}

impl ExpressionParser<'_> {
    fn eat(&mut self, sign: &'static str) -> bool {
        let is_next = self.tokens.get(self.next).is_some_and(|(token, _)| *token == Token::Sign(sign));
        self.next += usize::from(is_next);
        is_next
    }

    fn offset(&self) -> usize {
        self.tokens.get(self.next).map_or(self.text.len(), |(_, span)| span.start)
    }

    fn expected(&self, what: &str) -> OffsetProblem {
        let found = self.tokens.get(self.next).map_or("the end".into(), |(_, span)| self.cite(span));
        let problem = Problem::new(format!("expected {what}, and found {found}"));
        (self.offset(), problem.suggest(format!("write it like {}", self.role.example())))
    }

    fn cite(&self, span: &Range<usize>) -> String {
        format!("`{}`", &self.text[span.clone()])
    }

    /// A part that begins at `start`, and ends with the token that was read last.
    fn part(&self, term: Term, kind: Option<ValueKind>, start: usize) -> Part {
        Part { term, kind, span: start..self.tokens[self.next - 1].1.end, clauses: Vec::new() }
    }

    fn clauses(&self, part: &Part) -> Vec<Clause> {
        let itself = || vec![Clause { text: self.text[part.span.clone()].into(), term: part.term.clone() }];
        if part.clauses.is_empty() { itself() } else { part.clauses.clone() }
    }

    /// Checks that a part is of the `wanted` type. A condition also counts as the number 1 or 0.
    fn want(&self, part: &Part, wanted: ValueKind) -> Result<(), OffsetProblem> {
        let Some(kind) =
            part.kind.filter(|&kind| kind != wanted && (kind, wanted) != (ValueKind::Truth, ValueKind::Number))
        else {
            return Ok(());
        };
        let called = |kind| match kind {
            ValueKind::Number => "a number",
            ValueKind::Text => "text",
            ValueKind::Truth => "a condition",
        };
        let message = format!("{} is {}, where {} is needed", self.cite(&part.span), called(kind), called(wanted));
        let hint = match wanted {
            ValueKind::Number => "numbers have no quotes, and text is compared with `==`, `in` or `like`",
            ValueKind::Text => "put text in single quotes",
            ValueKind::Truth => "compare it with something",
        };
        Err((part.span.start, Problem::new(message).suggest(hint)))
    }

    fn want_alike(&self, left: &Part, right: &Part) -> Result<(), OffsetProblem> {
        left.kind.map_or(Ok(()), |kind| self.want(right, kind))
    }

    fn nested(&mut self, level: usize) -> Result<Part, OffsetProblem> {
        if self.depth == DEEPEST {
            return Err((
                self.offset(),
                Problem::new(format!("it nests more than {DEEPEST} deep")).suggest("flatten it"),
            ));
        }
        self.depth += 1;
        let part = self.level(level)?;
        self.depth -= 1;
        Ok(part)
    }

    fn level(&mut self, level: usize) -> Result<Part, OffsetProblem> {
        let start = self.offset();
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        if level == COMPARISONS && self.eat("not") {
            let inner = self.nested(level)?;
            self.want(&inner, ValueKind::Truth)?;
            return Ok(self.part(Term::Not(inner.term.into()), Some(ValueKind::Truth), start));
        }
        let mut left = self.level(level + 1)?;
        if level == COMPARISONS && self.eat("not") {
            let among = if self.eat("in") { self.among(left)? } else { return Err(self.expected("`in`")) };
            return Ok(Part { term: Term::Not(among.term.into()), ..among });
        } else if level == COMPARISONS && self.eat("in") {
            return self.among(left);
        }
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.eat(sign)) {
            let right = self.level(level + 1)?;
            left = self.join(left, operator, right)?;
            // `1 < x < 3` would not mean what it seems to.
            if level == COMPARISONS {
                break;
            }
        }
        Ok(left)
    }

    fn join(&mut self, left: Part, operator: Operator, right: Part) -> Result<Part, OffsetProblem> {
        let (takes, gives) = match operator {
            Operator::Or | Operator::And => (Some(ValueKind::Truth), ValueKind::Truth),
            Operator::Equal | Operator::Unequal => (None, ValueKind::Truth),
            Operator::Less | Operator::AtMost | Operator::More | Operator::AtLeast => {
                (Some(ValueKind::Number), ValueKind::Truth)
            }
            Operator::Like => (Some(ValueKind::Text), ValueKind::Truth),
            Operator::Plus | Operator::Minus | Operator::Times | Operator::Over => {
                (Some(ValueKind::Number), ValueKind::Number)
            }
        };
        match takes {
            Some(kind) => self.want(&left, kind).and_then(|()| self.want(&right, kind))?,
            None => self.want_alike(&left, &right)?,
        }
        for side in [&left, &right] {
            let Term::Datum(index) = side.term else { continue };
            self.parsed.holes[index].is_number = takes == Some(ValueKind::Number);
        }
        match (operator, &right.term) {
            (Operator::Like, &Term::Datum(index)) => self.parsed.holes[index].is_pattern = true,
            (Operator::Like, Term::Constant(pattern)) => {
                let bad = |error: glob::PatternError| Problem::new(format!("this is a bad pattern: {}", error.msg));
                glob::Pattern::new(&pattern.to_string())
                    .map_err(|error| (right.span.start, bad(error).suggest("write [[] for a plain [")))?;
            }
            _ => {}
        }
        let clauses =
            if operator == Operator::And { [self.clauses(&left), self.clauses(&right)].concat() } else { Vec::new() };
        let term = Term::Both(operator, (left.term, right.term).into());
        Ok(Part { clauses, ..self.part(term, Some(gives), left.span.start) })
    }

    fn among(&mut self, one: Part) -> Result<Part, OffsetProblem> {
        let mut others = Vec::new();
        while self.eat(if others.is_empty() { "(" } else { "," }) {
            let other = self.nested(COMPARISONS + 1)?;
            self.want_alike(&one, &other)?;
            others.push(other.term);
        }
        if others.is_empty() || !self.eat(")") {
            return Err(self.expected(if others.is_empty() { "a list in parentheses" } else { "`,` or `)`" }));
        }
        Ok(self.part(Term::Among(one.term.into(), others), Some(ValueKind::Truth), one.span.start))
    }

    fn operand(&mut self) -> Result<Part, OffsetProblem> {
        let start = self.offset();
        if self.eat("(") {
            let inner = self.nested(0)?;
            if !self.eat(")") {
                return Err(self.expected("`)`"));
            }
            return Ok(Part { clauses: inner.clauses, ..self.part(inner.term, inner.kind, start) });
        }
        if self.eat("-") {
            let zero = self.part(Term::Constant(Value::number(0)), None, start);
            let inner = self.nested(LEVELS.len())?;
            return self.join(zero, Operator::Minus, inner);
        }
        let (term, kind) = match self.tokens.get(self.next).map(|&(token, _)| token) {
            Some(Token::Sign(truth @ ("true" | "false"))) => {
                (Term::Constant(Value::truth(truth == "true")), Some(ValueKind::Truth))
            }
            Some(Token::Name(name)) => {
                let kind = self.role.built_in().iter().find(|(own, _)| *own == name).map(|&(_, kind)| kind);
                if kind.is_none() {
                    self.parsed.names.push((start, name.into()));
                }
                (Term::Attribute(name.into()), kind)
            }
            Some(Token::Quoted(text)) if text.contains('{') => (self.hole(text, true), Some(ValueKind::Text)),
            Some(Token::Quoted(text)) => (Term::Constant(Value::text(text)), Some(ValueKind::Text)),
            Some(Token::Word(word)) if word.contains('{') => (self.hole(word, false), None),
            Some(Token::Word(word)) if datum(word).as_number().is_some() => {
                (Term::Constant(datum(word)), Some(ValueKind::Number))
            }
            Some(Token::Word(word)) => {
                let problem = Problem::new(format!("`{word}` is not a number, a size or a duration"));
                return Err((start, problem.suggest("write it like 2.5, 16G or 90s, or put text in single quotes")));
            }
            Some(Token::Sign(_)) | None => return Err(self.expected("a value or an attribute")),
        };
        self.next += 1;
        Ok(self.part(term, kind, start))
    }

    fn hole(&mut self, text: &str, is_quoted: bool) -> Term {
        let hole = Hole { text: text.into(), offset: self.offset(), is_quoted, is_number: false, is_pattern: false };
        self.parsed.holes.push(hole);
        Term::Datum(self.parsed.holes.len() - 1)
    }
}
