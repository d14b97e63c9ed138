//! Small pieces of text that every report uses.

use comfy_table::{Table, presets};
use gleaner_model::{Moment, Seconds};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::colour;

/// Between the columns of a table.
const GAP: u16 = 2;

/// Turns times after `now` into what a wall clock will say.
#[derive(Clone)]
pub struct Clock {
    pub now: Moment,
    pub zone: TimeZone,
}

impl Clock {
    /// The clock time `after` from now. It is as precise as is useful over `scale`, the time until the things being
    /// compared.
    pub fn at(&self, after: Seconds, scale: Seconds) -> String {
        let format = match scale.0 / Seconds::DAY.0 {
            _ if scale < Seconds::MINUTE * 20.0 => "%H:%M:%S",
            ..6.0 => "%a %H:%M",
            ..300.0 => "%a %-d %b %H:%M",
            _ => "%-d %b %Y",
        };
        let stamp = Timestamp::from_second((self.now + after).0.round() as i64);
        stamp.map_or_else(
            |_| "never".into(),
            |stamp| stamp.to_zoned_datetime(self.zone.clone()).strftime(format).to_string(),
        )
    }

    /// The same for a time that is only rough. It is rounded to a step of up to a tenth of `after`, and never to the other
    /// side of the `deadline`.
    pub(crate) fn roughly_at(&self, after: Seconds, deadline: Option<Seconds>) -> String {
        let rounded = |step: f64| Moment(((self.now + after).0 / step).round() * step) - self.now;
        let is_late = |time: Seconds| deadline.is_some_and(|deadline| time > deadline);
        let fits = |&step: &f64| step * 10.0 <= after.0 && is_late(rounded(step)) == is_late(after);
        let step = [3600.0, 900.0, 300.0, 60.0, 15.0, 5.0].into_iter().find(fits).unwrap_or(1.0);
        self.at(rounded(step), if step < 60.0 { after } else { after.max(Seconds::HOUR) })
    }
}

/// `text` with its control characters escaped. Names and messages come from users' files and from hosts, and must not
/// drive the terminal.
pub fn printable(text: &str) -> String {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let letters = text.chars().map(|letter| match letter {
        '\n' | '\t' => letter.to_string(),
        _ if letter.is_control() => letter.escape_default().to_string(),
        _ => letter.to_string(),
    });
    letters.collect()
}

pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    laid_out(header, rows).trim_fmt() + "\n"
}

/// A table for standard output, with the states in that column coloured.
pub(crate) fn table_of_states(header: &[&str], column: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    if !console::colors_enabled() {
        return table(header, rows);
    }
    // The colours go in afterwards, as they would count towards the widths.
    let table = laid_out(header, rows);
    let widths = table.column_max_content_widths().into_iter().take(column);
    let indent = widths.map(|width| usize::from(width.max(1)) + usize::from(GAP)).sum();
    table.trim_fmt().lines().map(|line| colour::state_at(line, indent) + "\n").collect()
}

fn laid_out(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|name| printable(name)));
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP));
    }
    table
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A ruler `width` columns wide with its ends and its middle labelled.
pub(crate) fn ruler(width: usize, label: impl Fn(f64) -> String) -> String {
    let left = label(0.0);
    let middle = label(0.5);
    let right = label(1.0);
    let side = left.len().max(right.len());
    let half = width.saturating_sub(3) / 2;
    let between = width.saturating_sub(2 * side);
    let line = format!("├{}┼{}┤", "─".repeat(half), "─".repeat(width.saturating_sub(3 + half)));
    format!("{line}\n{left:<side$}{middle:^between$}{right:>side$}")
}

pub(crate) fn indented(text: &str, by: &str) -> String {
    text.lines().map(|line| format!("{by}{line}\n")).collect()
}
