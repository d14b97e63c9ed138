//! `<sample>`: points drawn from its parameters' distributions, by a scrambled Sobol sequence.
//!
//! A point depends only on the seed, the distributions and its place in the sequence, so a larger sample begins with a
//! smaller one. The points are a stored format: changing how they are drawn or shown would forget their results.

use std::collections::BTreeSet;

use rust_decimal::prelude::ToPrimitive;

use super::column::{Column, ColumnValues};
use super::range::{decimal, ends};
use super::{param, param_name};
use crate::xml::reader::{Reader, about};
use crate::xml::{Attribute, Element};
use crate::{Position, Problem, quantity};

/// The attributes of a sampled `<param>`, which are also the prefixes of a sampled `--param`.
pub(crate) const DISTRIBUTIONS: [&str; 4] = ["loguniform", "uniform", "int", "choice"];
const MOST_POINTS: u32 = 1_000_000;
/// The length of the crate's sequences. After that many draws, a sample goes on with another seed.
const SEQUENCE_LENGTH: u32 = 1 << 16;
/// Repeated points are passed over, but a sample is given up after this many draws for each point.
const MOST_DRAWS_A_POINT: u32 = 32;
/// Real values are rounded to the decimal place that is this many below their range's first.
const DIGITS: i32 = 5;

enum Distribution {
    Uniform(f64, f64),
    LogUniform(f64, f64),
    /// Both ends are included.
    Int(i64, i64),
    Choice(Vec<String>),
}

pub(super) fn read(element: &Element, reader: &mut Reader) -> Vec<Column> {
    let count = reader.required(element, "count", count);
    let seed = reader.optional(&[element], "seed", quantity::count).unwrap_or(0);
    let mut params = Vec::new();
    for child in element.children_named("param") {
        let name = reader.required(child, "name", param_name);
        let source = param::source(child, &DISTRIBUTIONS, &mut reader.problems);
        let distribution = source.and_then(|source| Distribution::read(child, source, reader));
        params.extend(name.map(|name| (name, distribution, &child.position)));
    }
    // A parameter that was meant as a distribution has an error of its own.
    if element.children.is_empty() && reader.problems.errors.is_empty() {
        let problem = element.position.problem("no parameter has a distribution to draw points from");
        reader.problems.error(problem.suggest(if element.position.is_flag() {
            "write one like --param lr=loguniform:1e-5..1e-1, or with uniform:, int: or choice:"
        } else {
            "put one inside, like <param name=\"lr\" loguniform=\"1e-5..1e-1\"/>, or with `uniform`, `int` or `choice`"
        }));
    }
    if params.len() > sobol_burley::NUM_DIMENSIONS as usize {
        let message =
            format!("{} parameters are sampled, and {} is the most", params.len(), sobol_burley::NUM_DIMENSIONS);
        reader.problems.error(element.position.problem(message).suggest("give some of them fixed values"));
        return Vec::new();
    }

    // A parameter's dimension goes by its name, so that the order in which they are written changes no point.
    let names = BTreeSet::from_iter(params.iter().map(|(name, ..)| name));
    let dimensions = params.iter().map(|(name, distribution, _)| {
        Some((names.range::<&String, _>(..name).count() as u32, distribution.as_ref()?))
    });
    let mut points = Vec::new();
    if let (Some(count), Some(dimensions)) = (count, dimensions.collect::<Option<Vec<_>>>()) {
        points = draw(&dimensions, count, seed);
        if points.len() < count as usize && !dimensions.is_empty() {
            let message =
                format!("{count} points were asked for, but the parameters give {} different ones", points.len());
            reader.problems.warn(element.position.problem(message).suggest(
                "each runs once; to repeat them, add a parameter that is not sampled, such as a range of seeds",
            ));
        }
    }
    let column = |(index, (name, _, position)): (usize, &(String, _, &Position))| {
        let values = points.iter().map(|point| point[index].clone()).collect();
        Column::new(name.clone(), position, ColumnValues::List(values))
    };
    params.iter().enumerate().map(column).collect()
}

fn count(text: &str) -> Result<u32, Problem> {
    let count = quantity::count(text).ok().filter(|count| (1..=MOST_POINTS).contains(count));
    count.ok_or_else(|| quantity::refuse(text, &format!("a number of points from 1 to {MOST_POINTS}"), "50"))
}

/// The first `count` different points, or all that there are. Each distribution comes with its dimension.
fn draw(dimensions: &[(u32, &Distribution)], count: u32, seed: u32) -> Vec<Vec<String>> {
    let possible = dimensions.iter().fold(1, |total: u64, (_, it)| total.saturating_mul(it.different_values()));
    let wanted = possible.min(count.into()) as usize;
    let mut seen = BTreeSet::new();
    let mut points = Vec::new();
    for index in 0..(wanted as u32 * MOST_DRAWS_A_POINT).max(SEQUENCE_LENGTH) {
        if points.len() == wanted {
            break;
        }
        let seed = seed ^ (index / SEQUENCE_LENGTH).reverse_bits();
        let share = |dimension| f64::from(sobol_burley::sample(index % SEQUENCE_LENGTH, dimension, seed));
        let point = Vec::from_iter(dimensions.iter().map(|&(dimension, it)| it.quantile(share(dimension))));
        if seen.insert(point.clone()) {
            points.push(point);
        }
    }
    points
}

impl Distribution {
    fn read(param: &Element, source: &Attribute, reader: &mut Reader) -> Option<Self> {
        if reader.problems.errors.has_any_on(&source.position) {
            return None;
        }
        let distribution = if source.name == "choice" {
            let words = reader.words(source);
            let checked = if source.position.is_flag() { Ok(()) } else { param::check_words(source, words.len() == 1) };
            checked.and_then(|()| Self::choice(words))
        } else {
            Self::between(&source.name, &reader.required(param, &source.name, quantity::text)?)
        };
        reader.problems.record(distribution.map_err(|problem| about(source, problem)))
    }

    /// The choices are sorted, numbers by their size, so that the order in which they are written changes no point.
    fn choice(mut words: Vec<String>) -> Result<Self, Problem> {
        let size = |word: &String| word.parse().unwrap_or(f64::INFINITY);
        words.sort_by(|one, other| size(one).total_cmp(&size(other)).then_with(|| one.cmp(other)));
        if words.is_empty() {
            return Err(Problem::new("there is nothing to choose from").suggest("list at least one value"));
        }
        Ok(Self::Choice(words))
    }

    fn between(kind: &str, range: &str) -> Result<Self, Problem> {
        if range.contains(':') {
            let problem = Problem::new(format!("`{range}` has a step, but a distribution has only two ends"));
            return Err(problem.suggest(format!("leave it out, or draw from that range's values with choice:{range}")));
        }
        let (from, to) = ends(range)?;
        let (low, high) = (decimal(from)?, decimal(to)?);
        if low > high {
            let problem = Problem::new(format!("`{range}` ends below its start"));
            return Err(problem.suggest(format!("write it as {}..{}", to.trim(), from.trim())));
        }
        if kind == "int" {
            let [low, high] = [low, high].map(|end| end.to_i64().filter(|_| end.is_integer()));
            let problem =
                || Problem::new(format!("the ends of `{range}` are not both whole numbers of up to 18 digits"));
            let (low, high) = low.zip(high).ok_or_else(|| problem().suggest("for fractions, use `uniform`"))?;
            return Ok(Self::Int(low, high));
        }
        if low == high {
            return Ok(Self::Choice(vec![low.normalize().to_string()]));
        }
        let [low, high] = [low, high].map(|end| end.to_f64().unwrap_or_default());
        match kind {
            "uniform" => Ok(Self::Uniform(low, high)),
            _ if low > 0.0 => Ok(Self::LogUniform(low, high)),
            _ => Err(Problem::new(format!("`{range}` does not lie above zero, so it has no logarithms"))
                .suggest("begin with a small number such as 1e-6, or use `uniform`")),
        }
    }

    /// `u64::MAX` for a continuous distribution.
    fn different_values(&self) -> u64 {
        match self {
            Self::Uniform(..) | Self::LogUniform(..) => u64::MAX,
            Self::Int(low, high) => high.abs_diff(*low).saturating_add(1),
            Self::Choice(words) => BTreeSet::from_iter(words).len() as u64,
        }
    }

    /// The value below which that share of the distribution lies. `share` is at least 0, and below 1.
    fn quantile(&self, share: f64) -> String {
        match *self {
            Self::Uniform(low, high) => rounded(low + share * (high - low), high - low, (low, high)),
            Self::LogUniform(low, high) => {
                let value = low * (high / low).powf(share);
                rounded(value, value * (high / low).ln().min(1.0), (low, high))
            }
            Self::Int(low, _) => {
                low.saturating_add_unsigned((share * self.different_values() as f64) as u64).to_string()
            }
            Self::Choice(ref words) => words[(share * words.len() as f64) as usize].clone(),
        }
    }
}

/// The value with just the digits that tell it from its neighbours among values that spread over `width`. It has a
/// point, as some programs take `1` for a count and `1.0` for a share.
fn rounded(value: f64, width: f64, (low, high): (f64, f64)) -> String {
    let places = (f64::from(DIGITS) - width.log10().floor()).clamp(1.0, 40.0) as usize;
    // Rounding must not take a value past an end. Adding zero turns -0 into 0.
    let value = format!("{value:.places$}").parse().unwrap_or(value).clamp(low, high) + 0.0;
    if value.fract() == 0.0 { format!("{value:.1}") } else { value.to_string() }
}
