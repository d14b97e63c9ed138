//! The memory that a program was seen to use counts like memory that its tasks declare.

use std::sync::Arc;

use gleaner_model::{Bytes, Needs, ProgramId, Seconds};
use gleaner_predict::Capacity;

use super::{Engine, State};

impl Engine {
    /// The most that one of the program's tasks has held. More than the largest host has counts as all of that.
    pub fn handle_memory(&mut self, program: ProgramId, peak: Bytes, now: Seconds) {
        let known = self.peaks.entry(program).or_default();
        if peak > *known {
            let before = std::mem::replace(known, peak);
            let width = |capacity: &Capacity, memory| capacity.width(&Needs { memory, ..Needs::default() });
            // Going through all tasks is worth it only if some host now has room for fewer.
            if self.pool.usable().any(|(_, capacity)| width(capacity, before) != width(capacity, peak)) {
                self.apply_peak(program, now);
            }
        }
    }

    /// A host that has just joined may have less room than any so far.
    pub(super) fn apply_peaks(&mut self, now: Seconds) {
        Vec::from_iter(self.peaks.keys().copied()).into_iter().for_each(|program| self.apply_peak(program, now));
    }

    fn apply_peak(&mut self, program: ProgramId, now: Seconds) {
        let largest = self.pool.usable().map(|(_, capacity)| capacity.memory.unwrap_or(Bytes(u64::MAX))).max();
        let memory = self.peaks[&program].min(largest.unwrap_or_default());
        let grows = |task| {
            let needs = &self.workload.demand(task).needs;
            needs.program == program && needs.memory < memory
        };
        let growing = Vec::from_iter(self.unfinished().filter(|&task| grows(task)));
        if growing.is_empty() {
            return;
        }
        let running = self.attempts.values().filter(|attempt| !attempt.has_exited && grows(attempt.task));
        let running = Vec::from_iter(running.map(|attempt| (attempt.host, attempt.id)));
        let ready = Vec::from_iter(growing.into_iter().filter(|task| self.tasks[task.index()].state == State::Ready));
        ready.iter().for_each(|&task| _ = self.unseat(task));
        Arc::make_mut(&mut self.workload).raise_memory(program, memory);
        // Those that are running take the further slots that their memory stands for, as these come free.
        self.unhoused.extend(&running);
        running.into_iter().for_each(|(host, _)| self.house(host));
        self.drop_duplicates();
        self.supply_all(now);
        self.seat_anew(ready, now);
    }
}
