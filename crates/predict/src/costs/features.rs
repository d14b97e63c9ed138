//! How a task's parameters become the terms of a regression on the logarithm of its cost.

use std::ops::Range;
use std::sync::Arc;

use gleaner_model::{Grid, Parameter, Values};

/// The knots of the piecewise linear term that a numeric parameter gets, beside its power law and its exponential.
const KNOTS: usize = 5;
/// A parameter with more labels, such as a file's name, has too few tasks for each to learn from.
const MOST_LABELS: usize = 24;
const MOST_TERMS: usize = 96;

/// Terms that are shrunk towards zero together, and how large they are expected to be.
pub(super) struct TermGroup {
    pub(super) terms: Range<usize>,
    pub(super) deviation: f64,
}

/// Term 0 is the constant, and term 1 marks tasks of earlier sweeps. The parameters' follow.
#[derive(Clone, Debug)]
pub(super) struct Features {
    grid: Option<Arc<Grid>>,
    /// For each parameter that has terms: its position in the grid, its first term, and its shape.
    shapes: Vec<(usize, usize, Shape)>,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    /// The range of the values, and that of their logarithms if they are positive.
    Number {
        range: (f64, f64),
        logs: Option<(f64, f64)>,
    },
    Labels(usize),
}

impl Features {
    pub(super) const CONSTANT: usize = 0;
    pub(super) const EARLIER: usize = 1;

    /// The features of a grid. `earlier` gives the values that a parameter had in earlier sweeps.
    pub(super) fn new(grid: Option<Arc<Grid>>, earlier: impl Fn(&Parameter) -> Vec<f64>) -> Self {
        let mut shapes = Vec::new();
        let mut len = 2;
        for (position, parameter) in grid.iter().flat_map(|grid| &grid.0).enumerate() {
            let widen = |(least, most): (f64, f64), value: f64| (least.min(value), most.max(value));
            let (least, most) = earlier(parameter).into_iter().fold(parameter.extremes(), widen);
            let shape = match &parameter.values {
                Values::Labels(_, names) if names.len() > MOST_LABELS => continue,
                Values::Labels(_, names) => Shape::Labels(names.len()),
                _ => {
                    let logs = Some((least.ln(), most.ln())).filter(|(low, high)| least > 0.0 && low < high);
                    Shape::Number { range: (least, most), logs }
                }
            };
            if least < most && len + shape.len() <= MOST_TERMS {
                shapes.push((position, len, shape));
                len += shape.len();
            }
        }
        Self { grid, shapes, len }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn groups(&self) -> Vec<TermGroup> {
        let groups = self.shapes.iter().flat_map(|&(_, first, shape)| {
            let parts = match shape {
                Shape::Number { .. } => vec![(0..1, 0.5), (1..2, 0.25), (2..2 + KNOTS, 0.15)],
                Shape::Labels(count) => vec![(0..count, 0.5)],
            };
            parts
                .into_iter()
                .map(move |(part, deviation)| TermGroup { terms: first + part.start..first + part.end, deviation })
        });
        groups.collect()
    }

    /// The terms of a task whose parameters have these values, where they are known.
    pub(super) fn terms(&self, value: impl Fn(&Parameter) -> Option<f64>) -> Vec<f64> {
        let mut terms = vec![0.0; self.len];
        self.visit(value, |term, size| terms[term] = size);
        terms
    }

    /// The sum of a point's terms times their weights.
    pub(super) fn weigh(&self, point: u32, weights: &[f64]) -> f64 {
        let mut sum = 0.0;
        self.visit(|parameter| Some(parameter.at(point)), |term, size| sum += weights[term] * size);
        sum
    }

    fn visit(&self, value: impl Fn(&Parameter) -> Option<f64>, mut visit: impl FnMut(usize, f64)) {
        visit(Self::CONSTANT, 1.0);
        let Some(grid) = &self.grid else { return };
        for &(position, first, shape) in &self.shapes {
            let Some(value) = value(&grid.0[position]) else { continue };
            let within = |value: f64, (least, most): (f64, f64)| (value - least) / (most - least);
            match shape {
                Shape::Labels(_) => visit(first + value as usize, 1.0),
                Shape::Number { range, logs } => {
                    let plain = within(value, range);
                    let log = logs.map(|logs| within(value.ln(), logs));
                    visit(first, log.map_or(0.0, |log| 2.0 * log - 1.0));
                    visit(first + 1, 2.0 * plain - 1.0);
                    // Halfway between the two scales, so that knots fall among even steps and among powers of ten.
                    let place = log.map_or(plain, |log| (log + plain) / 2.0) * (KNOTS - 1) as f64;
                    let below = (place as usize).min(KNOTS - 2);
                    visit(first + 2 + below, 1.0 - (place - below as f64));
                    visit(first + 3 + below, place - below as f64);
                }
            }
        }
    }
}

impl Shape {
    fn len(self) -> usize {
        match self {
            Self::Number { .. } => 2 + KNOTS,
            Self::Labels(count) => count,
        }
    }
}
