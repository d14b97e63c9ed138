//! Words for a forecast: where its spread comes from, and round figures for when little is known.

use gleaner_model::{Probability, Seconds};

/// One source dominates when it gives this share of the variance.
const MOSTLY: f64 = 2.0 / 3.0;

/// Where most of a forecast's spread comes from: a word for programs, and words for people. `None` if the time is certain.
pub fn dominant(cost_share: Option<f64>) -> Option<(&'static str, &'static str)> {
    Some(match cost_share? {
        MOSTLY.. => ("cost", "mostly task cost"),
        share if share <= 1.0 - MOSTLY => ("load", "mostly owner load"),
        _ => ("both", "owner load and task cost alike"),
    })
}

pub fn lines(basis: &str, cost_share: Option<f64>) -> String {
    let spread = dominant(cost_share).map(|(_, words)| format!("Spread: {words}.\n"));
    format!("Basis: {basis}.\n{}", spread.unwrap_or_default())
}

/// A time with no more digits than a rough forecast has earned, such as `8s`, `40m` or `3h`.
pub fn rough_time(time: Seconds) -> String {
    let (unit, letter) = match time.0 {
        ..55.0 => (1.0, 's'),
        ..3300.0 => (60.0, 'm'),
        ..129_600.0 => (3600.0, 'h'),
        _ => (86_400.0, 'd'),
    };
    let units = (time.0 / unit).round().max(1.0);
    let step = if units > 10.0 { 10_f64.powf(units.log10().floor()) / 2.0 } else { 1.0 };
    format!("{}{letter}", (units / step).round() * step)
}

/// A chance to the nearest tenth.
pub fn rough_chance(chance: Probability) -> String {
    match (chance.value() * 10.0).round() as u32 {
        0 => "under 10%".into(),
        10 => "over 90%".into(),
        tenths => format!("about {tenths}0%"),
    }
}

/// The time left from p10 to p90, such as "2m to 15m".
pub fn rough_range(p10: Seconds, p90: Seconds) -> String {
    match [p10, p90].map(rough_time) {
        [low, high] if low == high => low,
        [low, high] => format!("{low} to {high}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rough_figures_are_round() {
        let times = [0.061, 8.4, 23.0, 58.0, 437.0, 2530.0, 3400.0, 66_000.0, 1_100_000.0];
        assert_eq!(times.map(Seconds).map(rough_time), ["1s", "8s", "25s", "1m", "7m", "40m", "1h", "20h", "15d"]);
        let chances = [0.01, 0.67, 0.93, 0.999].map(Probability::new).map(rough_chance);
        assert_eq!(chances, ["under 10%", "about 70%", "about 90%", "over 90%"]);
    }
}
