//! The hours of the week in which a host takes guests.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::{Moment, Seconds, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct Hours {
    pub windows: Vec<WeeklyWindow>,
    pub zone: TimeZone,
}

/// A period in one day of the week. `from` and `to` are minutes after that day's midnight, and may run into the next
/// day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeeklyWindow {
    /// Monday is 0.
    pub day: u8,
    pub from: u16,
    pub to: u16,
}

impl Hours {
    /// The parts of `span` in which guests are not welcome, in order.
    pub fn closed_within(&self, span: Span) -> Vec<Span> {
        let date = |moment: Moment| Some(self.zone.to_datetime(Timestamp::from_second(moment.0 as i64).ok()?).date());
        let first = date(span.start).and_then(|date| date.yesterday().ok());
        let days =
            std::iter::successors(first, |day| day.tomorrow().ok()).take_while(|&day| Some(day) <= date(span.end));
        let mut open = Vec::new();
        for day in days {
            let at = |minutes: u16| {
                let time = day.at(0, 0, 0, 0).checked_add(SignedDuration::from_mins(minutes.into())).ok()?;
                Some(Moment(self.zone.to_timestamp(time).ok()?.as_second() as f64))
            };
            let weekday = day.weekday().to_monday_zero_offset();
            let today = self.windows.iter().filter(|window| window.day as i8 == weekday);
            open.extend(today.filter_map(|window| Some(Span { start: at(window.from)?, end: at(window.to)? })));
        }
        open.sort_by(|one, other| one.start.0.total_cmp(&other.start.0));
        span.without(&Span::joined(open, Seconds::ZERO))
    }
}
