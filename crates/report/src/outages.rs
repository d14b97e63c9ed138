//! What has been learned of a host's outages, in words and as JSON.

use gleaner_api::documents::count;
use gleaner_model::Seconds;
use gleaner_predict::{AvailabilitySummary, CrashSummary, Routine};
use serde_json::{Value, json};

use crate::render::text::percent;

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MOST_ROUTINES_TOLD: usize = 3;
/// Times of day are told to the nearest so many minutes.
const MINUTES_TOLD: f64 = 5.0;

/// Words that follow a host's name.
pub(crate) fn words(summary: &AvailabilitySummary) -> String {
    let mut parts = Vec::from_iter(summary.routines.iter().take(MOST_ROUTINES_TOLD).map(routine));
    parts.extend(summary.crashes.map(|crashes| self::crashes(crashes, !summary.routines.is_empty())));
    parts.extend(summary.down_for.map(|time| format!("down for {time} when last seen")));
    parts.push(format!("expected to be of use {} of the time", percent(summary.usual_share)));
    parts.join("; ")
}

fn routine(routine: &Routine) -> String {
    let end = routine.start + routine.length;
    let later = match (end / Seconds::DAY) as usize {
        0 => String::new(),
        1 => " the next day".into(),
        days => format!(" {days} days later"),
    };
    let [from, until] = [routine.start, end].map(time_of_day);
    format!("off from about {from} on {} until about {until}{later} ({})", days(routine.days), times(routine.count))
}

fn crashes(CrashSummary { count, uptime, length }: CrashSummary, has_routines: bool) -> String {
    let length = length.map(|length| format!(", {}for {length}", if count > 1 { "typically " } else { "" }));
    let also = if has_routines { "also " } else { "" };
    format!("{also}down at no regular time, {} in {uptime} of uptime{}", times(count), length.unwrap_or_default())
}

fn times(number: usize) -> String {
    if number == 1 { "once".into() } else { count(number, "time") }
}

fn time_of_day(time: Seconds) -> String {
    let minutes = ((time / Seconds::MINUTE / MINUTES_TOLD).round() * MINUTES_TOLD) as u32;
    format!("{:02}:{:02}", minutes / 60 % 24, minutes % 60)
}

/// The days as `available` takes them, such as `Mon-Thu, Sat`.
fn days(days: [bool; 7]) -> String {
    let chosen = Vec::from_iter((0..7).filter(|&day| days[day]));
    let runs = chosen.chunk_by(|day, next| day + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{}-{}", DAYS[*first], DAYS[*last]),
        _ => DAYS[run[0]].into(),
    });
    Vec::from_iter(runs).join(", ")
}

pub(crate) fn json(summary: &AvailabilitySummary) -> Value {
    let routines = summary.routines.iter().map(|Routine { start, length, days, count }| {
        let days = Vec::from_iter(DAYS.iter().zip(days).filter(|&(_, &is_one)| is_one).map(|(name, _)| name));
        json!({ "start": start, "length": length, "days": days, "count": count })
    });
    let crashes = summary.crashes.map(|it| json!({ "count": it.count, "uptime": it.uptime, "length": it.length }));
    json!({
        "summary": words(summary),
        "usable": summary.usual_share,
        "routines": Vec::from_iter(routines),
        "crashes": crashes,
        "down_for": summary.down_for,
    })
}
