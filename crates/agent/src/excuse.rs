//! Failures that are the host's doing, and so use up no retry.

use std::path::{Path, PathBuf};

use gleaner_protocol::{AttemptReport, Exit, Order};

use super::disk;
use super::house::House;

/// Turns a failure for want of disk space or memory into an eviction, unless the task keeps causing that itself.
pub(super) fn review(house: &House, order: &Order, mut report: AttemptReport) -> AttemptReport {
    if report.fault().is_none() || matches!(report.exit, Exit::Stopped | Exit::TimedOut) {
        return report;
    }
    if let Exit::Evicted(_) = report.exit {
        // It may have saved only as much as there was room for.
        if !report.harvest.saved.is_empty() && disk::full_for(order).is_some() {
            report.harvest.saved.clear();
        }
    } else if let Some(folder) = full_folder(order, &report.exit) {
        let written = disk::clear(order);
        // The room that this has made must not hide from other attempts that there was none.
        disk::note_full(&folder);
        (report.exit, report.harvest) = (house.state().disks.blame(order, folder, written), Default::default());
    } else if matches!(report.exit, Exit::Signal(libc::SIGKILL) | Exit::Code(137)) {
        let mut state = house.state();
        if state.kills.has_just_happened() {
            report.exit = state.budget.blame(order, report.peak_memory.unwrap_or(order.memory), true);
            report.harvest.saved.clear();
        }
    }
    report
}

/// A folder on the disk that was full for the attempt. It lies outside the attempt's own, which is about to go.
fn full_folder(order: &Order, exit: &Exit) -> Option<PathBuf> {
    let Exit::DiskFull(folder) = exit else { return disk::full_for(order) };
    Path::new(folder).ancestors().find(|folder| !folder.starts_with(&order.folder)).map(PathBuf::from)
}
