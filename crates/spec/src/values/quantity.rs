//! Numbers, durations, sizes, costs and times, as people write them.

use gleaner_model::{Bytes, Certainty, Seconds, Timeout, Work};

use crate::Problem;
pub use crate::values::moment::moment;

/// Keeps sums and products of any values finite.
const LARGEST: f64 = 1e12;
const MOST_CPUS: u32 = 4096;
/// Standard deviations from p10 to p90 of a normal distribution.
const P10_TO_P90: f64 = 2.563_103_131_089_2;

pub(crate) fn refuse(text: &str, wanted: &str, example: &str) -> Problem {
    let shown = if text.is_empty() { "an empty value".into() } else { format!("`{text}`") };
    Problem::new(format!("{shown} is not {wanted}")).suggest(format!("write it like {example}"))
}

pub(crate) fn text(text: &str) -> Result<String, Problem> {
    Ok(text.to_owned())
}

/// Any text that is not blank.
pub(crate) fn name(text: &str) -> Result<String, Problem> {
    if text.trim().is_empty() { Err(Problem::new("it is empty").suggest("give it a value")) } else { Ok(text.into()) }
}

/// A number that is zero or more.
pub(crate) fn number(text: &str) -> Result<f64, Problem> {
    let number = text.trim().parse().ok().filter(|number| (0.0..=LARGEST).contains(number));
    number.map(f64::abs).ok_or_else(|| refuse(text, "a number from 0 up", "2 or 0.25"))
}

pub(crate) fn speed(text: &str) -> Result<f64, Problem> {
    let speed = number(text).ok().filter(|speed| (1e-6..=1e6).contains(speed));
    speed.ok_or_else(|| refuse(text, "a speed from 0.000001 to 1000000", "1.5"))
}

/// A share from 0 to 1, which may be written as a percentage.
pub(crate) fn share(text: &str) -> Result<f64, Problem> {
    let share = text.trim().strip_suffix('%').map_or_else(|| number(text), |percent| Ok(number(percent)? / 100.0));
    share.ok().filter(|&share| share <= 1.0).ok_or_else(|| refuse(text, "a share from 0 to 1", "0.3 or 30%"))
}

pub(crate) fn count(text: &str) -> Result<u32, Problem> {
    text.trim().parse().map_err(|_| refuse(text, "a whole number from 0 up", "2"))
}

/// The number of failed tasks at which a sweep stops, or 0 for `none`. People mean opposite things by a written 0.
pub fn max_fails(text: &str) -> Result<u32, Problem> {
    match count(text) {
        Ok(fails @ 1..) => Ok(fails),
        _ if text.trim().eq_ignore_ascii_case("none") => Ok(0),
        _ => Err(refuse(text, "a number of failed tasks from 1 up", "1 to stop at the first, or `none` never to stop")),
    }
}

pub(crate) fn cpus(text: &str) -> Result<u32, Problem> {
    let cpus = count(text).ok().filter(|cpus| (1..=MOST_CPUS).contains(cpus));
    cpus.ok_or_else(|| refuse(text, &format!("a number of CPUs from 1 to {MOST_CPUS}"), "4"))
}

pub(crate) fn integer(text: &str) -> Result<i32, Problem> {
    text.trim().parse().map_err(|_| refuse(text, "a whole number", "10 or -1"))
}

pub(crate) fn port(text: &str) -> Result<u16, Problem> {
    text.trim().parse().ok().filter(|&port| port > 0).ok_or_else(|| refuse(text, "a port from 1 to 65535", "2222"))
}

pub(crate) fn yes_or_no(text: &str) -> Result<bool, Problem> {
    match text.trim().to_lowercase().as_str() {
        "yes" | "true" => Ok(true),
        "no" | "false" => Ok(false),
        _ => Err(refuse(text, "yes or no", "\"yes\"")),
    }
}

/// A duration of one or more parts with units, as in `1h30m`. Only zero needs no unit.
pub fn duration(text: &str) -> Result<Seconds, Problem> {
    const UNITS: [(&str, f64); 6] =
        [("ms", 1e-3), ("min", 60.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let wrong = || refuse(text, "a duration", "90s, 5m or 1h30m; the units are ms, s, m, h and d");
    match number(text) {
        Ok(0.0) => return Ok(Seconds::ZERO),
        Ok(bare) => {
            let problem = Problem::new(format!("`{text}` is not a duration, as it has no unit"));
            return Err(problem.suggest(format!("give a unit, as in {bare}s, {bare}m or {bare}h")));
        }
        Err(_) => {}
    }
    let mut rest = text.trim();
    let mut total = 0.0;
    loop {
        let (amount, tail) = rest.split_at(rest.find(['m', 's', 'h', 'd']).ok_or_else(wrong)?);
        let (tail, unit) =
            UNITS.iter().find_map(|&(name, unit)| Some((tail.strip_prefix(name)?, unit))).ok_or_else(wrong)?;
        total += number(amount).map_err(|_| wrong())? * unit;
        rest = tail;
        if rest.is_empty() {
            return if total <= LARGEST { Ok(Seconds(total)) } else { Err(wrong()) };
        }
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Seconds, Problem> {
    let time = duration(text)?;
    if time.0 >= 1e-6 { Ok(time) } else { Err(refuse(text, "a duration above zero", "90s")) }
}

/// A duration, or a multiple of the predicted time. GNU parallel writes `5x` as `500%`.
pub(crate) fn timeout(text: &str) -> Result<Timeout, Problem> {
    let factor = match (text.trim().strip_suffix(['x', 'X', '×']), text.trim().strip_suffix('%')) {
        (Some(factor), _) => number(factor),
        (_, Some(percent)) => number(percent).map(|percent| percent / 100.0),
        _ => return positive_duration(text).map(Timeout::Fixed),
    };
    // A smaller factor would end tasks that take just as long as was predicted.
    let factor = factor.ok().filter(|&factor| factor > 1.0);
    factor.map(Timeout::Relative).ok_or_else(|| refuse(text, "a multiple above 1 of the predicted time", "5x or 2.5x"))
}

/// A sum of measurements, which may be of squares, or hold corrections to an earlier sum.
pub(crate) fn sum(text: &str) -> Result<f64, Problem> {
    text.trim()
        .parse()
        .ok()
        .filter(|sum: &f64| sum.abs() <= LARGEST * LARGEST)
        .ok_or_else(|| refuse(text, "a number", "2.5"))
}

/// Seconds, with or without a unit.
pub(crate) fn interval(text: &str) -> Result<f64, Problem> {
    let seconds = number(text).or_else(|_| duration(text).map(|time| time.0)).ok();
    seconds.filter(|seconds| (1e-6..=1e7).contains(seconds)).ok_or_else(|| refuse(text, "an interval", "300 or 5m"))
}

/// A number of bytes, with an optional unit. Units are powers of 1024, however they are spelled.
pub(crate) fn size(text: &str) -> Result<Bytes, Problem> {
    let upper = text.trim().to_ascii_uppercase();
    let bare = upper.strip_suffix("IB").or_else(|| upper.strip_suffix('B')).unwrap_or(&upper);
    let mut units = ['K', 'M', 'G', 'T'].into_iter().zip(1..);
    let (amount, power) = units.find_map(|(unit, power)| Some((bare.strip_suffix(unit)?, power))).unwrap_or((bare, 0));
    let amount = number(amount).map_err(|_| refuse(text, "a size", "500M or 1.5G; the units are K, M, G and T"))?;
    Ok(Bytes((amount * 1024_f64.powi(power)) as u64))
}

/// A cost's mean, and how far to trust it.
pub(crate) fn cost(text: &str) -> Result<(Work, Certainty), Problem> {
    let wrong = |_| refuse(text, "a cost", "90s, the range 5m..3h, or a bare number that compares tasks");
    let Some((low, high)) = text.split_once("..") else {
        let relative = number(text).map(|cost| (Work(cost), Certainty::Relative));
        return relative.or_else(|_| duration(text).map(|time| (Work(time.0), Certainty::Exact))).map_err(wrong);
    };
    let (low, high) = (positive_duration(low).map_err(wrong)?.0, positive_duration(high).map_err(wrong)?.0);
    if low > high || high > 1e6 * low {
        return Err(refuse(text, "a range from a low guess up to a high one, at most a million times it", "5m..3h"));
    }
    let spread = (high / low).ln() / P10_TO_P90;
    Ok((Work((low * high).sqrt() * (spread * spread / 2.0).exp()), Certainty::Guess(spread)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit() {
        for (text, seconds) in
            [("90s", 90.0), ("250ms", 0.25), ("1h 30m", 5400.0), ("1.5d", 129_600.0), ("0", 0.0), ("1e-2s", 0.01)]
        {
            assert_eq!(duration(text), Ok(Seconds(seconds)), "{text}");
        }
        for text in ["90", "", "s", "-5s", "5 weeks", "infs", "NaNs", "1h30", "1e12d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timeout_is_a_duration_or_a_multiple() {
        assert_eq!(timeout("5m"), Ok(Timeout::Fixed(Seconds(300.0))));
        for text in ["2.5x", " 2.5 X ", "2.5×", "250%"] {
            assert_eq!(timeout(text), Ok(Timeout::Relative(2.5)), "{text}");
        }
        for text in ["x", "1x", "0.5x", "-5x", "50%", "infx", "5sx", "x5", "5"] {
            assert!(timeout(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        let sizes = ["12", "1K", "1.5m", "2 GiB", "1TB"].map(|text| size(text).unwrap().0);
        assert_eq!(sizes, [12, 1024, 3 << 19, 2 << 30, 1 << 40]);
        assert!(size("1X").is_err());
    }

    #[test]
    fn a_cost_range_is_p10_to_p90_of_a_lognormal() {
        let Ok((mean, Certainty::Guess(spread))) = cost("5m..3h") else { panic!("not a guess") };
        let median = mean.0 / (spread * spread / 2.0).exp();
        assert!((median * (spread * P10_TO_P90 / 2.0).exp() - 10800.0).abs() < 1e-6);
        assert!((median / (spread * P10_TO_P90 / 2.0).exp() - 300.0).abs() < 1e-6);
        assert_eq!(cost("3"), Ok((Work(3.0), Certainty::Relative)));
        assert!(cost("3h..5m").is_err());
    }
}
