//! Inclusive ranges in decimal arithmetic, so that `0.1..0.3` by `0.1` ends on `0.3`, and `0.001..1` by `x10` on `1`.

use gleaner_model::Values;
use rust_decimal::Decimal;

use crate::Problem;
use crate::quantity::refuse;

/// A geometric range is written out, and may have this many values.
const LONGEST_GEOMETRIC: usize = 100_000;
/// Powers of a factor such as 1.1 are shown with this many digits.
const GEOMETRIC_DIGITS: u32 = 10;

pub(super) enum Range {
    Arithmetic(DecimalRange),
    /// `overshoots` is whether the ends differ, but the first step already passes the last.
    Geometric {
        values: Vec<String>,
        overshoots: bool,
    },
}

impl Range {
    /// `step` is a number to add, or `x` and a factor.
    pub(super) fn parse(range: &str, step: Option<&str>) -> Result<Self, Problem> {
        match step.and_then(as_factor) {
            Some(factor) => geometric(range, factor),
            None => DecimalRange::parse(range, step).map(Self::Arithmetic),
        }
    }

    /// Refuses a step longer than the whole range, which was most likely meant as a factor or a count.
    pub(super) fn check_step(&self) -> Result<(), Problem> {
        match self {
            Self::Arithmetic(range) if range.overshoots => Err(Problem::new(format!(
                "the step is longer than the range, which would give only {}",
                range.value(0)
            ))
            .suggest("a step is added, and is no count; give a shorter one, or a factor such as x10")),
            Self::Geometric { values, overshoots: true } => {
                let problem =
                    Problem::new(format!("the factor passes the end at once, which would give only {}", values[0]));
                Err(problem.suggest("use one that is closer to 1"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Arithmetic(range) => range.len(),
            Self::Geometric { values, .. } => values.len() as u64,
        }
    }

    pub(super) fn into_values(self) -> Vec<String> {
        match self {
            Self::Arithmetic(range) => (0..range.len()).map(|index| range.value(index)).collect(),
            Self::Geometric { values, .. } => values,
        }
    }
}

/// The number in a step such as `x10`.
pub(super) fn as_factor(step: &str) -> Option<&str> {
    step.trim().strip_prefix(['x', 'X', '×', '*'])
}

/// The two ends of a range, as they were written.
pub(super) fn ends(range: &str) -> Result<(&str, &str), Problem> {
    let ends = range.split_once("..").filter(|(_, to)| !to.starts_with('.'));
    ends.ok_or_else(|| Problem::new(format!("`{range}` is not a range")).suggest("write it like 1..100"))
}

fn geometric(range: &str, factor: &str) -> Result<Range, Problem> {
    let (from, to) = ends(range)?;
    let first = decimal(from)?;
    let last = decimal(to)?;
    let factor = decimal(factor)?;
    if first.is_zero() || last.is_zero() || first.is_sign_negative() != last.is_sign_negative() {
        let problem = Problem::new(format!("no factor leads from {first} to {last}"));
        return Err(
            problem.suggest("keep both ends on one side of zero, and list 0 beside the range, as in 0,1..64:x2")
        );
    }
    let grows = factor > Decimal::ONE;
    let is_past = |value: Decimal| if grows { value.abs() > last.abs() } else { value.abs() < last.abs() };
    if factor <= Decimal::ZERO || factor == Decimal::ONE || is_past(first) {
        let problem = Problem::new(format!("a factor of {factor} never leads from {first} to {last}"));
        return Err(problem.suggest("go up with a factor such as x10, or down with one such as x0.1"));
    }
    let mut values = Vec::new();
    // A product that overflows is past any end.
    for value in std::iter::successors(Some(first), |value| value.checked_mul(factor)).take_while(|&it| !is_past(it)) {
        if values.len() == LONGEST_GEOMETRIC {
            let problem = Problem::new(format!("a factor of {factor} gives `{range}` over {LONGEST_GEOMETRIC} values"));
            return Err(problem.suggest("use a factor that is further from 1"));
        }
        let shown = if value.is_integer() { value } else { value.round_sf(GEOMETRIC_DIGITS).unwrap_or(value) };
        values.push(shown.normalize().to_string());
    }
    Ok(Range::Geometric { overshoots: values.len() == 1 && first != last, values })
}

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
    fn parse(range: &str, step: Option<&str>) -> Result<Self, Problem> {
        let (from, to) = ends(range)?;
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

pub(super) fn decimal(text: &str) -> Result<Decimal, Problem> {
    let text = text.trim();
    let number = if text.contains(['e', 'E']) { Decimal::from_scientific(text) } else { Decimal::from_str_exact(text) };
    number.map_err(|_| refuse(text, "a number", "10, -2 or 0.25"))
}

fn padded_width(number: &str) -> usize {
    let whole = number.trim().trim_start_matches(['-', '+']).split(['.', 'e', 'E']).next().unwrap_or_default();
    if whole.starts_with('0') { whole.len().min(64) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(range: &str, step: Option<&str>) -> String {
        Range::parse(range, step).unwrap().into_values().join(" ")
    }

    #[test]
    fn geometric_ranges_end_on_their_ends_and_print_cleanly() {
        assert_eq!(values("1e-5..1e-1", Some("x10")), "0.00001 0.0001 0.001 0.01 0.1");
        assert_eq!(values("3e-3..1e2", Some("x10")), "0.003 0.03 0.3 3 30");
        assert_eq!(values("1..0.1", Some("x0.5")), "1 0.5 0.25 0.125");
        assert_eq!(values("-1..-9", Some("x3")), "-1 -3 -9");
        assert!(values("1..1e15", Some("x2")).ends_with(" 281474976710656 562949953421312"));
        assert!(values("1..10", Some("x1.1")).ends_with(" 8.954302433 9.849732676"));
        assert_eq!(values("1..7e28", Some("x1e14")), "1 100000000000000 10000000000000000000000000000");
        for (range, factor) in [
            ("0..8", "x2"),
            ("-1..8", "x2"),
            ("1..8", "x1"),
            ("1..8", "x-2"),
            ("8..1", "x2"),
            ("1..8", "x9"),
            ("1..8", "x"),
        ] {
            assert!(Range::parse(range, Some(factor)).and_then(|it| it.check_step()).is_err(), "{range}:{factor}");
        }
        assert!(Range::parse("1..2", Some("x1.0000000001")).is_err());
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
