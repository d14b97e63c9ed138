//! Inclusive ranges in decimal arithmetic, so that `0.1..0.3` by `0.1` ends on `0.3`.

use gleaner_model::Values;
use rust_decimal::Decimal;

use crate::Problem;

/// Values are `first + index × step`, in units of the last decimal place.
#[derive(Clone, Debug)]
pub(super) struct DecimalRange {
    first: i128,
    step: i128,
    count: u64,
    /// How many digits are shown after the point.
    places: usize,
    /// How many digits are shown before the point, where the user wrote leading zeros.
    width: usize,
    /// Whether the ends differ, but the first step already passes the last.
    overshoots: bool,
}

impl DecimalRange {
    pub(super) fn parse(range: &str, step: Option<&str>) -> Result<Self, Problem> {
        let Some((from, to)) = range.split_once("..").filter(|(_, to)| !to.starts_with('.')) else {
            return Err(Problem::new(format!("`{range}` is not a range")).suggest("write it like 1..100"));
        };
        let first = decimal(from)?;
        let last = decimal(to)?;
        let given = step.map(decimal).transpose()?;
        let step = given.unwrap_or(if last < first { Decimal::NEGATIVE_ONE } else { Decimal::ONE });
        let scale = first.scale().max(last.scale()).max(step.scale());
        let too_fine = || Problem::new(format!("`{range}` has too many digits")).suggest("list the values instead");
        let units = |number: Decimal| {
            let units = number.mantissa().checked_mul(10_i128.pow(scale - number.scale()));
            units.filter(|units| units.unsigned_abs() < 1 << 120).ok_or_else(too_fine)
        };
        let span = units(last)? - units(first)?;
        let stride = units(step)?;
        if stride == 0 || span.signum() * stride.signum() < 0 {
            let problem = Problem::new(format!("a step of {step} never leads from {first} to {last}"));
            return Err(problem.suggest("count up with a positive step, or down with a negative one"));
        }
        if given.is_none() && span % stride != 0 {
            return Err(
                Problem::new(format!("steps of 1 miss the end of `{range}`")).suggest("give a step, such as 0.1")
            );
        }
        // As with seq(1), the start and the step decide how many places are shown.
        let places = first.scale().max(step.scale());
        let unshown = 10_i128.pow(scale - places);
        Ok(Self {
            first: units(first)? / unshown,
            step: stride / unshown,
            count: u64::try_from(span / stride + 1).unwrap_or(u64::MAX),
            places: places as usize,
            width: padded_width(from).max(padded_width(to)),
            overshoots: span != 0 && span / stride == 0,
        })
    }

    /// Refuses a step longer than the whole range, which was most likely meant as a factor or a count.
    pub(super) fn check_step(&self) -> Result<(), Problem> {
        if !self.overshoots {
            return Ok(());
        }
        Err(Problem::new(format!("the step is longer than the range, which would give only {}", self.value(0)))
            .suggest("a step is added, and is neither a factor nor a count; give a shorter one, or list the values"))
    }

    pub(super) fn len(&self) -> u64 {
        self.count
    }

    pub(super) fn values(&self) -> Values {
        let unit = 10_f64.powi(self.places as i32);
        Values::Steps { first: self.first as f64 / unit, step: self.step as f64 / unit, count: self.count as u32 }
    }

    pub(super) fn value(&self, index: u64) -> String {
        let units = self.first + self.step * i128::from(index);
        let mut text = format!("{:0digits$}", units.abs(), digits = self.width.max(1) + self.places);
        if self.places > 0 {
            text.insert(text.len() - self.places, '.');
        }
        if units < 0 { format!("-{text}") } else { text }
    }
}

fn decimal(text: &str) -> Result<Decimal, Problem> {
    let text = text.trim();
    let number = if text.contains(['e', 'E']) { Decimal::from_scientific(text) } else { Decimal::from_str_exact(text) };
    number.map_err(|_| Problem::new(format!("`{text}` is not a number")).suggest("write it like 10, -2 or 0.25"))
}

fn padded_width(number: &str) -> usize {
    let whole = number.trim().trim_start_matches(['-', '+']).split(['.', 'e', 'E']).next().unwrap_or_default();
    if whole.starts_with('0') { whole.len().min(64) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(range: &str, step: Option<&str>) -> String {
        let range = DecimalRange::parse(range, step).unwrap();
        (0..range.len()).map(|index| range.value(index)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ranges_are_exact_and_keep_their_spelling() {
        assert_eq!(values("0.1..0.3", Some("0.1")), "0.1 0.2 0.3");
        assert_eq!(values("008..011", None), "008 009 010 011");
        assert_eq!(values("-0.5..0.5", Some("0.5")), "-0.5 0.0 0.5");
        assert_eq!(values("3..1", None), "3 2 1");
        assert_eq!(values("1..10", Some("4")), "1 5 9");
        assert_eq!(values("1..2.75", Some("1")), "1 2");
        assert_eq!(values("1e-3..3e-3", Some("1e-3")), "0.001 0.002 0.003");
        assert_eq!(values("7..7", None), "7");
    }

    #[test]
    fn a_range_that_would_surprise_is_refused() {
        for (range, step) in
            [("1..5", Some("0")), ("5..1", Some("1")), ("0.1..0.3", None), ("a..z", None), ("1...5", None), ("5", None)]
        {
            assert!(DecimalRange::parse(range, step).is_err(), "{range}");
        }
    }
}
