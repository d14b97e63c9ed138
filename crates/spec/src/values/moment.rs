//! Points in time, as people and programs write them.

use gleaner_model::Moment;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::dates::{self, DateOrder};
use crate::Problem;
use crate::quantity::refuse;

/// The time zone that a value of the variable `TZ` names. Without a valid one it is this machine's, or else UTC.
pub fn zone_named(name: Option<&str>) -> TimeZone {
    let named =
        name.and_then(|name| TimeZone::get(name.trim_start_matches(':')).or_else(|_| TimeZone::posix(name)).ok());
    named.or_else(|| TimeZone::tzif("local", &std::fs::read("/etc/localtime").ok()?).ok()).unwrap_or(TimeZone::UTC)
}

/// Unix time, ISO 8601, or a date that can only be read one way. A time with no offset is in `zone`.
pub fn moment(text: &str, zone: &TimeZone) -> Result<Moment, Problem> {
    moment_in_order(text, zone, None)
}

/// As [`moment`], where other dates have shown whether the day or the month comes first.
pub(crate) fn moment_in_order(text: &str, zone: &TimeZone, order: Option<DateOrder>) -> Result<Moment, Problem> {
    let text = text.trim();
    let wrong = || refuse(text, "a time", "1704067200 or 2024-01-01T09:30:00Z");
    if let Ok(number) = text.parse::<f64>() {
        // In a larger unit, so large a number would be after the year 5000.
        let seconds = [1.0, 1e3, 1e6, 1e9].into_iter().map(|unit| number / unit).find(|seconds| *seconds <= 1e11);
        return seconds.filter(|seconds| *seconds >= 0.0).map(Moment).ok_or_else(wrong);
    }
    let stamp = text.parse::<Timestamp>().or_else(|_| {
        let plain = dates::to_iso(text, order).unwrap_or_else(|| Ok(text.replace('/', "-")))?;
        let plain = plain.replace(" UTC", "Z").replace(" GMT", "Z");
        let plain = plain.replace(" +", "+").replace(" -", "-");
        let local = || plain.parse::<civil::DateTime>()?.to_zoned_datetime(zone.clone()).map(|time| time.timestamp());
        plain.parse().or_else(|_| local()).or_else(|_| with_abbreviation(&plain, zone).unwrap_or_else(|| Err(wrong())))
    })?;
    Ok(Moment(stamp.as_duration().as_secs_f64()))
}

/// Parses a time that ends with a zone's abbreviation. Several zones share names such as CST, so only those of `zone`
/// are taken. `None` if the text has no such form.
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
        for text in [
            "1704067200",
            "1704067200000",
            "1704067200000000000",
            "2024-01-01T00:00:00Z",
            "2024-01-01 01:00",
            "2024/01/01 02:00:00+02:00",
            "1.1.2024 1:00",
            "12/31/2023 11:00:00 PM -0100",
            "1 Jan 2024 01:00",
            "Jan 1, 2024 12:00 AM UTC",
            "01-Jan-2024 01:00:00.000",
            "Mon Jan  1 00:00:00 UTC 2024",
            "Mon, 01 Jan 2024 02:00:00 +0200",
        ] {
            assert_eq!(moment(text, &zone), Ok(Moment(1_704_067_200.0)), "{text}");
        }
        assert!(moment("01/02/2024", &zone).unwrap_err().message.contains("its day or its month"));
        assert!(["31/01/24", "31/02/2024", "1 Jan 2024 13:00 PM"].iter().all(|text| moment(text, &zone).is_err()));
    }

    #[test]
    fn only_the_local_zones_abbreviations_are_trusted() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let time = |name| moment(&format!("2024-10-27 02:30:00 {name}"), &zone).map(|time| time.0 - 1_729_987_200.0);
        assert_eq!(["CEST", "CET", "UTC", "+01"].map(time), [Ok(1800.0), Ok(5400.0), Ok(9000.0), Ok(5400.0)]);
        assert!(time("CST").unwrap_err().suggestion.unwrap().contains("TZ"));
    }
}
