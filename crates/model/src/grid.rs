//! A sweep's parameters, in the form that costs are learned from.

use std::collections::BTreeMap;

/// What tells a program's tasks apart: the parameters of one `<task>` or the arguments of listed ones, and the size of
/// their inputs. Each of those tasks is a numbered point in the grid.
#[derive(Debug)]
pub struct Grid(pub Vec<Parameter>);

/// Each grid is made once and shared, so it equals only itself.
impl PartialEq for Grid {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Grid {
    /// The number of points.
    pub fn points(&self) -> usize {
        self.0.iter().map(|parameter| parameter.stride as usize * parameter.values.count()).max().unwrap_or(1)
    }

    /// The parameters' names and values at a point, as [`Parameter::read`] takes them.
    pub fn texts(&self, point: u32) -> Vec<(String, String)> {
        self.0.iter().map(|parameter| (parameter.name.clone(), parameter.text(point))).collect()
    }
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    /// How many neighbouring points have one value.
    pub stride: u32,
    pub values: Values,
}

/// The values of a parameter. There is at least one.
#[derive(Debug)]
pub enum Values {
    Steps {
        first: f64,
        step: f64,
        count: u32,
    },
    /// A value that is missing is NaN.
    Numbers(Vec<f64>),
    /// Each value's number among the distinct labels, and the number of each distinct label.
    Labels(Vec<u32>, BTreeMap<String, u32>),
}

impl Values {
    pub fn of(texts: &[String]) -> Self {
        let number_or_blank = |text: &String| if text.trim().is_empty() { Some(f64::NAN) } else { number(text) };
        if let Some(numbers) = texts.iter().map(number_or_blank).collect() {
            return Self::Numbers(numbers);
        }
        let mut names = BTreeMap::new();
        let label = |text: &String| {
            let next = names.len() as u32;
            *names.entry(text.clone()).or_insert(next)
        };
        Self::Labels(texts.iter().map(label).collect(), names)
    }

    /// The number of values, with repeats.
    pub fn count(&self) -> usize {
        match self {
            Self::Steps { count, .. } => *count as usize,
            Self::Numbers(numbers) => numbers.len(),
            Self::Labels(labels, _) => labels.len(),
        }
    }

    /// The number of different values.
    pub fn distinct(&self) -> usize {
        match self {
            Self::Steps { count, .. } => *count as usize,
            Self::Numbers(numbers) => {
                let mut bits = Vec::from_iter(numbers.iter().map(|number| number.to_bits()));
                bits.sort_unstable();
                bits.dedup();
                bits.len()
            }
            Self::Labels(_, names) => names.len(),
        }
    }
}

impl Parameter {
    /// The parameter's value at a point of the grid: a number, or a label's number.
    pub fn at(&self, point: u32) -> f64 {
        let index = point / self.stride;
        match &self.values {
            Values::Steps { first, step, count } => first + step * f64::from(index % count),
            Values::Numbers(numbers) => numbers[index as usize % numbers.len()],
            Values::Labels(labels, _) => f64::from(labels[index as usize % labels.len()]),
        }
    }

    fn text(&self, point: u32) -> String {
        let value = self.at(point);
        match &self.values {
            Values::Labels(_, names) => {
                let name = names.iter().find(|&(_, &label)| f64::from(label) == value);
                name.map(|(name, _)| name.clone()).unwrap_or_default()
            }
            _ if value.is_nan() => String::new(),
            _ => value.to_string(),
        }
    }

    /// What [`Self::at`] gives for a value that is written so. The value may come from another sweep.
    pub fn read(&self, text: &str) -> Option<f64> {
        match &self.values {
            Values::Labels(_, names) => names.get(text).copied().map(f64::from),
            _ => number(text),
        }
    }

    /// The least and the greatest value.
    pub fn extremes(&self) -> (f64, f64) {
        match &self.values {
            Values::Steps { first, step, count } => {
                let last = first + step * f64::from(count - 1);
                (first.min(last), first.max(last))
            }
            Values::Numbers(numbers) => numbers
                .iter()
                .fold((f64::MAX, f64::MIN), |(least, most), &number| (least.min(number), most.max(number))),
            Values::Labels(_, names) => (0.0, names.len() as f64 - 1.0),
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.abs() < 1e100)
}

/// Tasks taken in the order of this key are spread evenly over their sweep, however few are taken.
/// Multiples of the golden ratio leave gaps of three sizes, so they fall in step with no parameter.
pub fn scatter(point: u32) -> u32 {
    point.wrapping_mul(0x9e37_79b9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_scattered_points_meet_every_value_of_each_parameter() {
        let mut points = Vec::from_iter(0..5 * 40 * 3);
        points.sort_by_key(|&point| scatter(point));
        let distinct = |value: fn(u32) -> u32| {
            std::collections::BTreeSet::from_iter(points[..12].iter().copied().map(value)).len()
        };
        assert_eq!([distinct(|point| point / 120), distinct(|point| point % 3)], [5, 3]);
    }
}
