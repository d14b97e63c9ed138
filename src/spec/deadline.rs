//! `--deadline`: a duration, a day and time of day, or a full date.

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::hours::DAYS;
use super::{Problem, quantity};
use crate::domain::{Moment, Seconds};

/// A bare number below this is a duration that lacks its unit, not a Unix time.
const EARLIEST_UNIX_TIME: f64 = 1e8;

/// The time from `now` until the deadline. A day without a time means its end.
pub(crate) fn parse(text: &str, now: Moment, zone: &TimeZone) -> Result<Seconds, Problem> {
    let is_date_alone = text.trim().len() == 10 && text.contains('-');
    let dated = || quantity::moment(&format!("{text}{}", if is_date_alone { " 23:59:59" } else { "" }), zone).ok();
    let moment = || {
        next_occurrence(&text.to_lowercase(), now, zone)
            .or_else(|| dated().filter(|moment| moment.0 >= EARLIEST_UNIX_TIME))
    };
    quantity::duration(text).ok().or_else(|| Some(moment()? - now)).ok_or_else(|| {
        Problem::new(format!("--deadline: `{text}` is not a time"))
            .suggest("write it like 8h, 17:00, 'fri 17:00' or 2027-01-15T17:00")
    })
}

fn next_occurrence(text: &str, now: Moment, zone: &TimeZone) -> Option<Moment> {
    let (day, time) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [day, time] => (Some(day), time_of_day(time)?),
        [word] => time_of_day(word).map_or((Some(word), Time::MAX), |time| (None, time)),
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
}
