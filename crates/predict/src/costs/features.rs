//! How a task's parameters become the terms of a model of the logarithm of its cost.
//!
//! Every term has the same form: it puts a task in one of its *levels*, and adds that level's weight times a number. So
//! a slope has one level, and a label has one for each of its values.

use std::f64::consts::PI;
use std::sync::Arc;

use gleaner_model::{Grid, HostId, Parameter, Values};

/// Only so many parameters have terms, and only so many of them are paired.
const MOST_PARAMETERS: usize = 48;
const MOST_PAIRED: usize = 12;
/// A number with no more values than this is paired as if they were labels.
const FEW_VALUES: usize = 6;
/// A number with more values than this also has a level for each of so many bands, which can follow a step.
const BANDS: usize = 8;
/// A value must be shared by this many tasks on average, or it says nothing about any other task.
const LEAST_SHARING: f64 = 1.5;
/// A term with this prior chance or more is tried first when a fit begins.
const LIKELY: f64 = 0.3;
/// How far a host's speed for one program is expected to be from its speed in the benchmark.
const HOST_DEVIATION: f64 = 0.1;

/// What is assumed of a term's *size*, which is the deviation of its weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct SizePrior {
    /// The chance that the term matters at all.
    pub(super) chance: f64,
    /// The median size, if it does.
    pub(super) median: f64,
}

/// A task, as the terms see it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) values: ParameterValues<'a>,
    pub(super) host: Option<HostId>,
    pub(super) is_of_this_sweep: bool,
}

#[derive(Clone, Copy)]
pub(super) enum ParameterValues<'a> {
    Point(&'a Grid, u32),
    /// A value for each of the grid's parameters. One that is not known is NaN.
    Listed(&'a [f64]),
}

/// A term is the product of two factors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    factors: [Factor; 2],
    pub(super) prior: SizePrior,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Factor {
    One,
    /// Tells this sweep's tasks from those of earlier ones.
    ThisSweep,
    Host,
    /// A level for each value of the parameter at that position.
    Value(usize),
    Curve(usize, Range, Curve),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Curve {
    /// A power law, or an exponential if some values are not positive.
    Slope,
    /// What turns a power law into an exponential.
    Steepening,
    /// A cosine of so many half periods.
    Wave(u8),
    Bands,
}

/// The least and the greatest value of a number, and their logarithms if they are positive.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Range {
    plain: (f64, f64),
    logs: Option<(f64, f64)>,
}

/// The terms that a program's parameters give.
#[derive(Debug)]
pub(super) struct Features {
    grid: Option<Arc<Grid>>,
    terms: Vec<Term>,
}

/// How one parameter enters a pair, and how many levels it brings.
type PairedFactor = (Factor, usize);

impl Features {
    /// The features of a grid. `earlier` gives the values that a parameter had in earlier sweeps.
    pub(super) fn new(grid: Option<Arc<Grid>>, earlier: impl Fn(&Parameter) -> Vec<f64>) -> Self {
        let points = grid.as_ref().map_or(1, |grid| grid.points()) as f64;
        let mut terms = Vec::new();
        let mut paired = Vec::new();
        for (position, parameter) in grid.iter().flat_map(|grid| &grid.0).enumerate() {
            if paired.len() < MOST_PARAMETERS {
                paired.extend(add_terms(position, parameter, &earlier(parameter), points, &mut terms));
            }
        }
        paired.truncate(MOST_PAIRED);
        let pairs = paired.iter().enumerate().flat_map(|(at, one)| paired[..at].iter().map(move |other| (one, other)));
        let pairs = Vec::from_iter(pairs.filter(|(one, other)| (one.1 * other.1) as f64 * LEAST_SHARING <= points));
        let prior = SizePrior { chance: (1.0 / pairs.len() as f64).min(0.2), median: 0.4 };
        terms.extend(pairs.into_iter().map(|(one, other)| Term { factors: [one.0, other.0], prior }));
        Self { grid, terms }
    }

    pub(super) fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub(super) fn points(&self) -> usize {
        self.grid.as_ref().map_or(1, |grid| grid.points())
    }

    /// The task of this sweep at that point, on no host in particular.
    pub(super) fn subject(&self, point: u32) -> Subject<'_> {
        let values = self.grid.as_ref().map_or(ParameterValues::Listed(&[]), |it| ParameterValues::Point(it, point));
        Subject { values, host: None, is_of_this_sweep: true }
    }

    /// The values for [`ParameterValues::Listed`].
    pub(super) fn values(&self, value: impl Fn(&Parameter) -> Option<f64>) -> Vec<f64> {
        self.grid.iter().flat_map(|grid| &grid.0).map(|parameter| value(parameter).unwrap_or(f64::NAN)).collect()
    }
}

/// Adds the terms of one parameter of a grid with so many `points`. `None` if it can tell nothing.
fn add_terms(
    position: usize,
    parameter: &Parameter,
    earlier: &[f64],
    points: f64,
    terms: &mut Vec<Term>,
) -> Option<PairedFactor> {
    let mut add = |factor, chance, median| terms.push(Term::alone(factor, SizePrior { chance, median }));
    let distinct = parameter.values.distinct();
    let is_shared = distinct as f64 * LEAST_SHARING <= points || !earlier.is_empty();
    let by_value = (Factor::Value(position), distinct);
    if let Values::Labels(..) = parameter.values {
        return (distinct > 1 && is_shared).then(|| {
            add(by_value.0, 0.75, 0.8);
            by_value
        });
    }
    let range = Range::of(parameter, earlier)?;
    let curve = |curve| Factor::Curve(position, range, curve);
    add(curve(Curve::Slope), 0.35, 0.5);
    let values = distinct + earlier.len();
    if values > 2 && range.logs.is_some() {
        add(curve(Curve::Steepening), 0.1, 0.5);
    }
    if values > FEW_VALUES {
        add(curve(Curve::Wave(2)), 0.05, 0.3);
        add(curve(Curve::Wave(3)), 0.05, 0.2);
    }
    if values > BANDS {
        add(curve(Curve::Bands), 0.05, 0.4);
    }
    // A number may be only a name, such as that of an instance.
    if distinct > 2 && is_shared {
        add(by_value.0, 0.15, 0.5);
    }
    Some(if (3..=FEW_VALUES).contains(&distinct) { by_value } else { (curve(Curve::Slope), 1) })
}

impl Term {
    fn alone(factor: Factor, prior: SizePrior) -> Self {
        Self { factors: [factor, Factor::One], prior }
    }

    /// What all tasks have in common, which is expected to be about that far from zero.
    pub(super) fn constant(deviation: f64) -> Self {
        Self::alone(Factor::One, SizePrior { chance: 1.0, median: deviation })
    }

    /// What has changed since earlier sweeps.
    pub(super) fn drift(deviation: f64) -> Self {
        Self::alone(Factor::ThisSweep, SizePrior { chance: 1.0, median: deviation })
    }

    /// Each host's speed for the program.
    pub(super) fn host() -> Self {
        Self::alone(Factor::Host, SizePrior { chance: 0.8, median: HOST_DEVIATION })
    }

    pub(super) fn is_of_hosts(&self) -> bool {
        self.factors[0] == Factor::Host
    }

    /// Whether the term follows a law that also holds where no task has been.
    pub(super) fn extrapolates(&self) -> bool {
        let is_smooth =
            |factor: &Factor| !matches!(factor, Factor::Host | Factor::Value(_) | Factor::Curve(.., Curve::Bands));
        self.factors.iter().all(is_smooth)
    }

    /// Whether the term is among the first things to try, as a power law or a factor for each label is.
    pub(super) fn is_likely(&self) -> bool {
        self.prior.chance >= LIKELY
    }

    /// Whether the term is one curve for all tasks, so that its mean can be left to the constant.
    pub(super) fn is_curve(&self) -> bool {
        self.extrapolates() && matches!(self.factors[0], Factor::Curve(..))
    }

    /// The task's level, and the number that multiplies that level's weight. `None` if the term does not apply.
    pub(super) fn at(&self, subject: Subject) -> Option<(u64, f64)> {
        let (level, size) = self.factors[0].at(subject)?;
        let (other_level, other_size) = self.factors[1].at(subject)?;
        Some((level ^ other_level.rotate_left(29), size * other_size))
    }
}

impl Factor {
    fn at(&self, subject: Subject) -> Option<(u64, f64)> {
        let value = |position: usize| {
            let value = match subject.values {
                ParameterValues::Point(grid, point) => grid.0[position].at(point),
                ParameterValues::Listed(values) => values[position],
            };
            (!value.is_nan()).then_some(value)
        };
        match *self {
            Self::One => Some((0, 1.0)),
            Self::ThisSweep => subject.is_of_this_sweep.then_some((0, 1.0)),
            Self::Host => Some((subject.host?.index() as u64, 1.0)),
            Self::Value(position) => Some((value(position)?.to_bits(), 1.0)),
            Self::Curve(position, range, curve) => Some(range.follow(curve, value(position)?)),
        }
    }
}

impl Range {
    /// `None` if the parameter has only ever had one value.
    fn of(parameter: &Parameter, earlier: &[f64]) -> Option<Self> {
        let widen = |(least, most): (f64, f64), &value: &f64| (least.min(value), most.max(value));
        let (least, most) = earlier.iter().fold(parameter.extremes(), widen);
        let logs = Some((least.ln(), most.ln())).filter(|(low, high)| least > 0.0 && low < high);
        (least < most).then_some(Self { plain: (least, most), logs })
    }

    fn follow(self, curve: Curve, value: f64) -> (u64, f64) {
        let within = |value: f64, (least, most): (f64, f64)| (value - least) / (most - least);
        let plain = within(value, self.plain);
        let log = self.logs.map_or(plain, |logs| within(value.ln(), logs));
        // Halfway between the two scales, so that bends fall among even steps and among powers of ten.
        let place = (log + plain) / 2.0;
        match curve {
            Curve::Slope => (0, 2.0 * log - 1.0),
            Curve::Steepening => (0, 2.0 * (plain - log)),
            Curve::Wave(half_periods) => (0, (PI * f64::from(half_periods) * place).cos()),
            Curve::Bands => (((place * BANDS as f64) as u64).min(BANDS as u64 - 1), 1.0),
        }
    }
}
