//! Points in time, as people and programs write them.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::Problem;
use super::quantity::refuse;
use crate::domain::Moment;

/// Unix seconds or milliseconds, or ISO 8601. A time with no offset is in `zone`.
pub(crate) fn moment(text: &str, zone: &TimeZone) -> Result<Moment, Problem> {
    let wrong = || refuse(text, "a time", "1704067200 or 2024-01-01T09:30:00Z");
    let text = text.trim();
    if let Ok(number) = text.parse::<f64>() {
        // As seconds, so large a number would be after the year 5000.
        let seconds = if number > 1e11 { number / 1000.0 } else { number };
        return if (0.0..=1e11).contains(&seconds) { Ok(Moment(seconds)) } else { Err(wrong()) };
    }
    let stamp = text.parse::<Timestamp>().or_else(|_| {
        let plain = text.replace('/', "-").replace(" UTC", "Z").replace(" GMT", "Z");
        let plain = plain.replace(" +", "+").replace(" -", "-");
        let local = || plain.parse::<civil::DateTime>()?.to_zoned_datetime(zone.clone()).map(|time| time.timestamp());
        plain.parse().or_else(|_| local()).or_else(|_| with_abbreviation(&plain, zone).unwrap_or_else(|| Err(wrong())))
    })?;
    Ok(Moment(stamp.as_duration().as_secs_f64()))
}

/// Several zones share names such as CST, so only those of `zone` are taken. `None` if the text has no such form.
fn with_abbreviation(text: &str, zone: &TimeZone) -> Option<Result<Timestamp, Problem>> {
    let (time, name) =
        text.rsplit_once(' ').filter(|(_, name)| name.len() > 2 && name.chars().all(char::is_uppercase))?;
    let time = zone.to_ambiguous_timestamp(time.parse().ok()?);
    let mut meanings = [time.earlier(), time.later()].into_iter().flatten();
    Some(meanings.find(|&stamp| zone.to_offset_info(stamp).abbreviation() == name).ok_or_else(|| {
        Problem::new(format!("`{text}` is not in this machine's time zone, and `{name}` can mean several"))
            .suggest("write times in UTC, or set TZ to the zone that is meant")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_agree_in_every_spelling() {
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        for text in
            ["1704067200", "1704067200000", "2024-01-01T00:00:00Z", "2024-01-01 01:00", "2024/01/01 02:00:00+02:00"]
        {
            assert_eq!(moment(text, &zone), Ok(Moment(1_704_067_200.0)), "{text}");
        }
        assert!(moment("01/02/2024", &zone).is_err());
    }

    #[test]
    fn only_the_local_zones_abbreviations_are_trusted() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let time = |name| moment(&format!("2024-10-27 02:30:00 {name}"), &zone).map(|time| time.0 - 1_729_987_200.0);
        assert_eq!(["CEST", "CET", "UTC", "+01"].map(time), [Ok(1800.0), Ok(5400.0), Ok(9000.0), Ok(5400.0)]);
        assert!(time("CST").unwrap_err().suggestion.unwrap().contains("TZ"));
    }
}
