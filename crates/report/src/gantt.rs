//! Bars on slots over time, from a plan or a simulated run, and their chart in the terminal.

use std::borrow::Cow;
use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str};
use gleaner_model::{Bar, HostId, Seconds};
use gleaner_predict::Pool;
use gleaner_spec::Sweep;

use super::printable;
use super::text::{indented, ruler};

/// With more slots than this, each host gets one row.
const MOST_ROWS: usize = 48;

pub(super) struct Gantt<'a> {
    pub(super) sweep: &'a Sweep,
    pub(super) pool: &'a Pool,
    pub(super) bars: Cow<'a, [Bar]>,
    /// One for each.
    pub(super) marks: Vec<Mark>,
    /// If not, its lengths are only in proportion.
    pub(super) is_timed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    Plain,
    Critical,
    Duplicate,
    /// It came to nothing.
    Dropped,
}

impl Gantt<'_> {
    pub(super) fn end(&self) -> Seconds {
        self.bars.iter().map(|bar| bar.end).max().unwrap_or_default()
    }

    pub(super) fn time(&self, time: Seconds) -> String {
        if self.is_timed { time.to_string() } else { format!("{}", (time.0 * 10.0).round() / 10.0) }
    }

    /// Each slot's bars in order of time.
    pub(super) fn lanes(&self) -> BTreeMap<(HostId, u32), Vec<(&Bar, Mark)>> {
        let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (bar, &mark) in self.bars.iter().zip(&self.marks) {
            (bar.slot..bar.slot + bar.width)
                .for_each(|slot| lanes.entry((bar.host, slot)).or_default().push((bar, mark)));
        }
        lanes.values_mut().for_each(|bars| bars.sort_by_key(|(bar, _)| (bar.start, bar.end)));
        lanes
    }

    pub(super) fn text(&self, columns: usize) -> String {
        let mut lanes = Vec::from_iter(self.lanes());
        let is_crowded = lanes.len() > MOST_ROWS;
        if is_crowded {
            lanes.sort_by_key(|((host, _), bars)| (*host, std::cmp::Reverse(bars.last().map(|(bar, _)| bar.end))));
            lanes.dedup_by_key(|((host, _), _)| *host);
        }
        let label = |&(host, slot): &(HostId, u32)| {
            let name = printable(&self.sweep.hosts[host.index()].name);
            if is_crowded || self.pool.get(host).is_some_and(|capacity| capacity.slots == 1) {
                name
            } else {
                format!("{name}/{slot}")
            }
        };
        let margin = lanes.iter().map(|(lane, _)| measure_text_width(&label(lane))).max().unwrap_or(0).min(24);
        let (width, makespan) = (columns.saturating_sub(margin + 2).clamp(30, 160), self.end());
        let (mut text, mut drawn) = (String::new(), String::new());
        for (lane, bars) in &lanes {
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
            text += &format!("{} {cells}\n", pad_str(&label(lane), margin, Alignment::Left, Some("…")));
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
