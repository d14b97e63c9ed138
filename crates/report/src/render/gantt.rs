//! Bars on slots over time, from a plan or a simulated run, and their chart in the terminal.

use std::borrow::Cow;
use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str};
use gleaner_model::{Bar, HostId, Seconds};
use gleaner_predict::Pool;
use gleaner_spec::Sweep;

use super::text::{indented, ruler};
use crate::printable;

/// With more slots than this, each host gets one row.
const MOST_ROWS: usize = 48;

/// A Gantt chart's content, which `text` draws in the terminal and `svg::gantt` as a file.
pub(crate) struct Gantt<'a> {
    sweep: &'a Sweep,
    pool: &'a Pool,
    bars: Cow<'a, [Bar]>,
    marks: Vec<Mark>,
    is_timed: bool,
}

/// How a bar is drawn.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Plain,
    Critical,
    Duplicate,
    /// An attempt that came to nothing.
    Dropped,
}

impl<'a> Gantt<'a> {
    /// `marks` has one entry for each bar. Unless `is_timed`, lengths are only in proportion.
    pub(crate) fn new(
        sweep: &'a Sweep,
        pool: &'a Pool,
        bars: Cow<'a, [Bar]>,
        marks: Vec<Mark>,
        is_timed: bool,
    ) -> Self {
        Self { sweep, pool, bars, marks, is_timed }
    }

    pub(crate) fn sweep(&self) -> &'a Sweep {
        self.sweep
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.is_timed
    }

    pub(crate) fn marked_bars(&self) -> impl Iterator<Item = (&Bar, Mark)> {
        self.bars.iter().zip(self.marks.iter().copied())
    }

    pub(crate) fn end(&self) -> Seconds {
        self.bars.iter().map(|bar| bar.end).max().unwrap_or_default()
    }

    pub(crate) fn time(&self, time: Seconds) -> String {
        if self.is_timed { time.to_string() } else { format!("{}", (time.0 * 10.0).round() / 10.0) }
    }

    /// Each slot's bars in order of time.
    pub(crate) fn rows(&self) -> BTreeMap<(HostId, u32), Vec<(&Bar, Mark)>> {
        let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (bar, mark) in self.marked_bars() {
            for slot in bar.slot..bar.slot + bar.width {
                rows.entry((bar.host, slot)).or_default().push((bar, mark));
            }
        }
        for bars in rows.values_mut() {
            bars.sort_by_key(|(bar, _)| (bar.start, bar.end));
        }
        rows
    }

    pub(crate) fn text(&self, columns: usize) -> String {
        let mut rows = Vec::from_iter(self.rows());
        let is_crowded = rows.len() > MOST_ROWS;
        if is_crowded {
            rows.sort_by_key(|((host, _), bars)| (*host, std::cmp::Reverse(bars.last().map(|(bar, _)| bar.end))));
            rows.dedup_by_key(|((host, _), _)| *host);
        }
        let label = |&(host, slot): &(HostId, u32)| {
            let name = printable(&self.sweep.hosts[host.index()].name);
            if is_crowded || self.pool.get(host).is_some_and(|capacity| capacity.slots == 1) {
                name
            } else {
                format!("{name}/{slot}")
            }
        };
        let margin = rows.iter().map(|(slot, _)| measure_text_width(&label(slot))).max().unwrap_or(0).min(24);
        let width = columns.saturating_sub(margin + 2).clamp(30, 160);
        let makespan = self.end();
        let mut text = String::new();
        let mut drawn = String::new();
        for (slot, bars) in &rows {
            let cells = (0..width).map(|column| {
                let time = makespan * ((column as f64 + 0.5) / width as f64);
                let index = bars.partition_point(|(bar, _)| bar.end <= time);
                match bars.get(index).filter(|(bar, _)| bar.start <= time) {
                    None => '·',
                    Some((_, Mark::Dropped)) => '×',
                    Some((_, Mark::Critical)) => '#',
                    Some((_, Mark::Duplicate)) => '=',
                    // Shades that alternate faster than the columns would only make noise.
                    Some((bar, _)) if (bar.end - bar.start) * width as f64 <= makespan => '▓',
                    Some(_) => ['█', '▒'][index % 2],
                }
            });
            let cells = String::from_iter(cells);
            text += &format!("{} {cells}\n", pad_str(&label(slot), margin, Alignment::Left, Some("…")));
            drawn += &cells;
        }
        let notes = [
            (is_crowded, "Each row is the host's slot that ends last.\n"),
            (drawn.contains('×'), "× is an attempt that was cancelled or lost.\n"),
            (drawn.contains('#'), "# is on the critical path.\n"),
            (drawn.contains('='), "= is a duplicate, which saves a transfer.\n"),
        ];
        text += &indented(&ruler(width, |share| self.time(makespan * share)), &" ".repeat(margin + 1));
        text + &notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect::<String>()
    }
}
