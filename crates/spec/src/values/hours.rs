//! `available`: days and times of day, such as `Mon-Fri 19:00-07:00, Sat-Sun`.

use gleaner_model::WeeklyWindow;

use crate::Problem;

/// The days of the week, in the order of `WeeklyWindow::day`.
pub(super) const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_A_DAY: u16 = 24 * 60;

pub(crate) fn parse(text: &str) -> Result<Vec<WeeklyWindow>, Problem> {
    let text = text.to_lowercase().replace(['\u{2013}', '\u{2014}'], "-");
    let text = Vec::from_iter(text.split('-').map(str::trim)).join("-");
    let mut windows = Vec::new();
    let mut days = Vec::new();
    for entry in text.split([',', ';']) {
        let unclear = || {
            Problem::new(format!("`{}` is not a day or a time of day", entry.trim()))
                .suggest("write it like Mon-Fri 19:00-07:00, Sat-Sun")
        };
        let (times, names): (Vec<_>, Vec<_>) =
            entry.split_whitespace().partition(|word| word.starts_with(char::is_numeric));
        // In `Mon 00:00-08:00, 19:00-24:00`, both times are Monday's.
        if !names.is_empty() {
            days = names.into_iter().map(range_of_days).collect::<Option<Vec<_>>>().ok_or_else(unclear)?.concat();
        } else if times.is_empty() {
            return Err(unclear());
        } else if days.is_empty() {
            days = Vec::from_iter(0..7);
        }
        let times = times.into_iter().map(period).collect::<Option<Vec<_>>>().ok_or_else(unclear)?;
        for (from, to) in if times.is_empty() { vec![(0, MINUTES_A_DAY)] } else { times } {
            windows.extend(days.iter().map(|&day| WeeklyWindow { day, from, to }));
        }
    }
    Ok(windows)
}

/// The days that a word such as `mon` or `fri-mon` stands for.
fn range_of_days(word: &str) -> Option<Vec<u8>> {
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 2 && day.starts_with(name)).map(|day| day as u8);
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let (first, last) = (day(first)?, day(last)?);
    Some((0..=(last + 7 - first) % 7).map(|ahead| (first + ahead) % 7).collect())
}

/// The minutes after midnight at which `19:00-07:00` begins and ends. A period that ends no later than it begins runs
/// into the next day.
fn period(word: &str) -> Option<(u16, u16)> {
    let minutes = |time: &str| {
        let (hours, minutes) = time.split_once(':').unwrap_or((time, "0"));
        let (hours, minutes) = (u16::from(hours.parse::<u8>().ok()?), u16::from(minutes.parse::<u8>().ok()?));
        Some(hours * 60 + minutes).filter(|&total| minutes < 60 && total <= MINUTES_A_DAY)
    };
    let (from, to) = word.split_once('-')?;
    let (from, to) = (minutes(from)?, minutes(to)?);
    Some((from, if to > from { to } else { to + MINUTES_A_DAY }))
}

#[cfg(test)]
mod tests {
    use gleaner_model::{Hours, Seconds, Span};
    use jiff::tz::TimeZone;

    use super::*;
    use crate::quantity;

    /// In hours from Friday noon, two days before clocks go forward.
    fn closed(text: &str) -> Vec<(f64, f64)> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let start = quantity::moment("2024-03-29 12:00", &zone).unwrap();
        let closed = Hours { windows: parse(text).unwrap(), zone }
            .closed_within(Span { start, end: start + Seconds::DAY * 4.0 });
        closed.iter().map(|span| ((span.start - start) / Seconds::HOUR, (span.end - start) / Seconds::HOUR)).collect()
    }

    #[test]
    fn nights_run_into_the_next_day_and_follow_the_clock_change() {
        assert_eq!(closed("Mon-Fri 19:00-07:00, Sat-Sun"), [(0.0, 7.0), (59.0, 78.0), (90.0, 96.0)]);
        assert_eq!(closed("saturday \u{2013} Monday"), [(0.0, 12.0), (83.0, 96.0)]);
        assert_eq!(closed("Fri 9-13, 14:30-24:00")[..2], [(1.0, 2.5), (12.0, 96.0)]);
        assert_eq!(closed("0-24"), []);
    }

    #[test]
    fn slips_are_refused() {
        assert!(
            ["", "nights", "Mon 19:00", "Mon 25:00-26:00", "Mon,", "M-F", "7:99-8"]
                .iter()
                .all(|text| parse(text).is_err())
        );
    }
}
