//! Expressions over attributes, and their evaluation, which cannot fail.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use super::Attributes;
use crate::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueKind {
    Number,
    Text,
    Truth,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The value as it is shown, and the number that this stands for, if any. Yes and no are 1 and 0.
    Known(Arc<str>, Option<f64>),
    /// There is no such attribute. It equals nothing, and is neither less nor more than anything.
    Absent,
    /// The host was not contacted. Whatever depends on this is given the benefit of the doubt.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    More,
    AtLeast,
    Like,
    Plus,
    Minus,
    Times,
    Over,
}

#[derive(Clone, Debug)]
pub enum Term {
    Constant(Value),
    Attribute(String),
    /// A parameter's or a variable's value, by its index in [`Formula::data`].
    Datum(usize),
    Not(Box<Term>),
    Among(Box<Term>, Vec<Term>),
    Both(Operator, Box<(Term, Term)>),
}

/// One of the parts that an expression's outermost `and`s join.
#[derive(Clone, Debug)]
pub struct Clause {
    pub text: String,
    pub term: Term,
}

#[derive(Debug)]
pub struct Expression {
    /// The clauses that must all hold. There is at least one.
    pub clauses: Vec<Clause>,
    /// How each datum was written, such as `{size}G`.
    pub holes: Vec<String>,
}

/// An expression with its data, which are never read as part of it.
#[derive(Clone, Debug)]
pub struct Formula {
    pub expression: Arc<Expression>,
    pub data: Vec<Value>,
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Known(text.into(), None)
    }

    pub fn number(number: impl Into<f64>) -> Self {
        match number.into() {
            number if number.is_finite() => {
                Self::Known(((number * 1e3).round() / 1e3).to_string().into(), Some(number))
            }
            _ => Self::Absent,
        }
    }

    pub fn size(size: Bytes) -> Self {
        Self::Known(size.to_string().into(), Some(size.0 as f64))
    }

    pub fn truth(holds: bool) -> Self {
        Self::Known(if holds { "yes" } else { "no" }.into(), Some(holds.into()))
    }

    pub fn as_number(&self) -> Option<f64> {
        if let Self::Known(_, number) = self { *number } else { None }
    }

    /// Whether the value counts as true, or `None` if that is unknown.
    fn holds(&self) -> Option<bool> {
        (*self != Self::Unknown).then(|| self.as_number().is_some_and(|number| number != 0.0))
    }

    /// Numbers are compared as numbers. Texts are only equal or not.
    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Known(_, Some(one)), Self::Known(_, Some(other))) => one.partial_cmp(other),
            (Self::Known(one, _), Self::Known(other, _)) => (one == other).then_some(Ordering::Equal),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Known(text, _) => text,
            Self::Absent => "not set",
            Self::Unknown => "unknown",
        })
    }
}

impl Operator {
    fn apply(self, left: &Value, right: &Value) -> Value {
        let order = left.compare(right);
        let truths = [left.holds(), right.holds()];
        let arithmetic = |operation: fn(f64, f64) -> f64| {
            let numbers = left.as_number().zip(right.as_number());
            numbers.map_or(Value::Absent, |(left, right)| Value::number(operation(left, right)))
        };
        match self {
            Self::Or if truths.contains(&Some(true)) => Value::truth(true),
            Self::And if truths.contains(&Some(false)) => Value::truth(false),
            _ if truths.contains(&None) => Value::Unknown,
            Self::Or => Value::truth(false),
            Self::And => Value::truth(true),
            Self::Equal => Value::truth(order.is_some_and(Ordering::is_eq)),
            Self::Unequal => Value::truth(!order.is_some_and(Ordering::is_eq)),
            Self::Less => Value::truth(order.is_some_and(Ordering::is_lt)),
            Self::AtMost => Value::truth(order.is_some_and(Ordering::is_le)),
            Self::More => Value::truth(order.is_some_and(Ordering::is_gt)),
            Self::AtLeast => Value::truth(order.is_some_and(Ordering::is_ge)),
            Self::Like => Value::truth(match (left, right) {
                (Value::Known(text, _), Value::Known(pattern, _)) => {
                    glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
                }
                _ => false,
            }),
            Self::Plus => arithmetic(|left, right| left + right),
            Self::Minus => arithmetic(|left, right| left - right),
            Self::Times => arithmetic(|left, right| left * right),
            Self::Over => arithmetic(|left, right| left / right),
        }
    }
}

impl Term {
    /// The names in the term whose values it orders or computes with.
    pub fn names_of_numbers(&self) -> Vec<&str> {
        match self {
            Self::Constant(_) | Self::Attribute(_) | Self::Datum(_) => Vec::new(),
            Self::Not(inner) => inner.names_of_numbers(),
            Self::Among(one, others) => [&**one].into_iter().chain(others).flat_map(Self::names_of_numbers).collect(),
            Self::Both(operator, terms) => {
                let takes_texts = matches!(operator, Operator::Equal | Operator::Unequal | Operator::Like);
                let sides = [&terms.0, &terms.1].map(|side| match side {
                    Self::Attribute(name) if !takes_texts => vec![name.as_str()],
                    other => other.names_of_numbers(),
                });
                sides.concat()
            }
        }
    }

    /// The term's constants, attributes and data, from the left.
    fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Constant(_) | Self::Attribute(_) | Self::Datum(_) => vec![self],
            Self::Not(inner) => inner.leaves(),
            Self::Among(one, others) => [&**one].into_iter().chain(others).flat_map(Self::leaves).collect(),
            Self::Both(_, terms) => [terms.0.leaves(), terms.1.leaves()].concat(),
        }
    }
}

impl Formula {
    fn value(&self, term: &Term, of: &Attributes) -> Value {
        match term {
            Term::Constant(value) => value.clone(),
            Term::Attribute(name) => of.get(name),
            Term::Datum(index) => self.data[*index].clone(),
            Term::Not(inner) => self.value(inner, of).holds().map_or(Value::Unknown, |holds| Value::truth(!holds)),
            Term::Among(one, others) => {
                let one = self.value(one, of);
                let matches = others.iter().map(|other| Operator::Equal.apply(&one, &self.value(other, of)));
                matches.fold(Value::truth(false), |any, next| Operator::Or.apply(&any, &next))
            }
            Term::Both(operator, terms) => operator.apply(&self.value(&terms.0, of), &self.value(&terms.1, of)),
        }
    }

    /// The first clause that is known not to hold.
    pub fn unmet(&self, of: &Attributes) -> Option<&Clause> {
        self.expression.clauses.iter().find(|clause| self.value(&clause.term, of).holds() == Some(false))
    }

    /// The two numbers that the clause compares, if it is such a comparison.
    pub fn sides(&self, clause: &Clause, of: &Attributes) -> Option<(f64, f64)> {
        let Term::Both(operator, terms) = &clause.term else { return None };
        let compares = matches!(
            operator,
            Operator::Equal | Operator::Less | Operator::AtMost | Operator::More | Operator::AtLeast
        );
        self.value(&terms.0, of).as_number().zip(self.value(&terms.1, of).as_number()).filter(|_| compares)
    }

    /// The formula's value as a number, or zero if it has none.
    pub fn number(&self, of: &Attributes) -> f64 {
        let values = self.expression.clauses.iter().map(|clause| self.value(&clause.term, of));
        let value = values.reduce(|all, next| Operator::And.apply(&all, &next));
        value.and_then(|value| value.as_number()).unwrap_or(0.0)
    }

    /// The clause with what it rests on, as in "`memory >= 16G` (memory is 8G)".
    pub fn cite(&self, clause: &Clause, of: &Attributes) -> String {
        let mut facts = Vec::new();
        for leaf in clause.term.leaves() {
            let name = match leaf {
                Term::Attribute(name) => name,
                Term::Datum(index) => &self.expression.holes[*index],
                _ => continue,
            };
            let fact = format!("{name} is {}", self.value(leaf, of));
            if !facts.contains(&fact) {
                facts.push(fact);
            }
        }
        if facts.is_empty() {
            format!("`{}`", clause.text)
        } else {
            format!("`{}` ({})", clause.text, facts.join(", "))
        }
    }
}
