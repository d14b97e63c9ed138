//! `--deadline`, and the ends of a period: a duration, a day and time of day, or a full date.

use gleaner_model::{Moment, Seconds};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::hours::DAYS;
use crate::{Problem, quantity};

/// A bare number below this is a duration that lacks its unit, not a Unix time.
const EARLIEST_UNIX_TIME: f64 = 1e8;

/// The time from `now` until the deadline. A day without a time means its end.
pub fn parse(text: &str, now: Moment, zone: &TimeZone) -> Result<Seconds, Problem> {
    time_until("--deadline", text, Time::MAX, now, zone)
}

/// The moment that `--at` names: any date and time, or the next `17:00` or `fri 17:00`. A day alone means its start.
pub fn taken_as_now(text: &str, now: Moment, zone: &TimeZone) -> Result<Moment, Problem> {
    next_occurrence(&text.to_lowercase(), Time::MIN, now, zone).map_or_else(|| quantity::moment(text, zone), Ok)
}

/// What is left of a period. Days without a time count whole, and its end is read as of its beginning.
pub fn period(from: Option<&str>, until: &str, now: Moment, zone: &TimeZone) -> Result<(Moment, Moment), Problem> {
    let from = now + from.map(|from| time_until("--from", from, Time::MIN, now, zone)).transpose()?.unwrap_or_default();
    let is_from_now = ["today", "tomorrow"].iter().any(|day| until.to_lowercase().contains(day));
    let origin = if is_from_now { now } else { from };
    let until = origin + time_until("--until", until, Time::MAX, origin, zone)?;
    if until <= from {
        return Err(
            Problem::new("the period ends before it begins").suggest("give --until a time after that of --from")
        );
    }
    if until <= now {
        return Err(Problem::new("the period is over already").suggest("give --until a time that is still to come"));
    }
    Ok((if from > now { from } else { now }, until))
}

/// The time from `now` until what `text` names. A day alone stands for its `usual` time.
fn time_until(flag: &str, text: &str, usual: Time, now: Moment, zone: &TimeZone) -> Result<Seconds, Problem> {
    if let Ok(duration) = quantity::duration(text) {
        return Ok(duration);
    }
    if let Some(moment) = next_occurrence(&text.to_lowercase(), usual, now, zone) {
        return Ok(moment - now);
    }
    let is_date_alone = text.trim().len() == "2027-01-15".len() && text.contains('-');
    let dated = if is_date_alone { format!("{text}{}", usual.strftime(" %H:%M:%S")) } else { text.to_owned() };
    match quantity::moment(&dated, zone) {
        Ok(moment) if moment.0 >= EARLIEST_UNIX_TIME => Ok(moment - now),
        _ => {
            let problem = Problem::new(format!("{flag}: `{text}` is not a time"));
            Err(problem.suggest("write it like 8h, 17:00, 'fri 17:00' or 2027-01-15T17:00"))
        }
    }
}

/// The next moment that a day, a time of day or both name, as in `fri 17:00`.
fn next_occurrence(text: &str, usual: Time, now: Moment, zone: &TimeZone) -> Option<Moment> {
    let (day, time) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [day, time] => (Some(day), time_of_day(time)?),
        [word] => time_of_day(word).map_or((Some(word), usual), |time| (None, time)),
        _ => return None,
    };
    let today = Timestamp::from_second(now.0 as i64).ok()?.to_zoned_datetime(zone.clone()).date();
    let dates = std::iter::successors(Some(today), |date| date.tomorrow().ok()).take(8).enumerate();
    let mut moments = dates.filter_map(|(ahead, date)| {
        let moment =
            Moment(date.to_datetime(time).to_zoned_datetime(zone.clone()).ok()?.timestamp().as_second() as f64);
        let is_meant = match day {
            Some("today") => ahead == 0,
            Some("tomorrow") => ahead == 1,
            Some(day) => {
                day.len() >= 3 && DAYS[date.weekday().to_monday_zero_offset() as usize].starts_with(day) && moment > now
            }
            None => moment > now,
        };
        is_meant.then_some(moment)
    });
    moments.next()
}

fn time_of_day(text: &str) -> Option<Time> {
    ["%H:%M", "%H:%M:%S", "%I%P", "%I:%M%P"].iter().find_map(|format| Time::strptime(format, text).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_are_read_in_local_time_across_a_clock_change() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        // A Friday, two days before clocks go forward.
        let now = quantity::moment("2024-03-29 12:00", &zone).unwrap();
        let hours = |text| parse(text, now, &zone).map(|time| (time / Seconds::HOUR).round());
        let cases = [
            ("8h", 8.0),
            ("fri 17:00", 5.0),
            ("Friday 9:00", 164.0),
            ("5pm", 5.0),
            ("11:00", 23.0),
            ("tomorrow", 36.0),
            ("mon 12:00", 71.0),
        ];
        for (text, expected) in
            cases.into_iter().chain([("2024-03-29T17:00Z", 6.0), ("2024-03-29", 12.0), ("2024-03-29 10:00", -2.0)])
        {
            assert_eq!(hours(text), Ok(expected), "{text}");
        }
        assert!(["soon", "fri 25:00", "90", "f 10:00", ""].iter().all(|text| hours(text).is_err()));
    }

    #[test]
    fn a_period_ends_as_of_its_beginning_and_has_whole_days() {
        let now = quantity::moment("2024-03-20 12:00", &TimeZone::UTC).unwrap();
        let hours = |from, until| {
            let (from, until) = period(from, until, now, &TimeZone::UTC).ok()?;
            Some([from, until].map(|end| ((end - now) / Seconds::HOUR).round()))
        };
        assert_eq!(hours(Some("fri 9:00"), "17:00"), Some([45.0, 53.0]));
        assert_eq!(hours(Some("1h"), "2h"), Some([1.0, 3.0]));
        assert_eq!(hours(Some("tomorrow"), "tomorrow"), Some([12.0, 36.0]));
        assert_eq!(hours(Some("2024-03-20"), "2024-03-21"), Some([0.0, 36.0]));
        assert_eq!([hours(Some("fri"), "today"), hours(Some("2024-03-19"), "1h"), hours(None, "0s")], [None; 3]);
    }
}
