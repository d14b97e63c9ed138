//! What a batch system's refusals have shown of the memory that a job may have.
//!
//! A job asks for its largest task's memory on each of its CPUs. Where that is refused, jobs are made narrower, and only a
//! task that is refused in a job of its own size is given up. So one large task does not keep the others from running.

use gleaner_model::{Bytes, PilotSize};

/// How batch systems refuse a job for its memory, in lower case. Any other refusal may pass, and must cost no task.
const SIGNS: [&str; 4] = ["mem", "node configuration", "resource limit", "no machine"];

#[derive(Default)]
pub(super) struct MemoryCeiling {
    /// The least that a refused job has asked for.
    least_refused: Option<Bytes>,
    /// The same among jobs that were no wider than one task, with the refusal.
    too_large: Option<(Bytes, String)>,
}

fn memory_of(size: PilotSize) -> Bytes {
    Bytes(size.memory_a_cpu.0.saturating_mul(size.cpus.max(1).into()))
}

impl MemoryCeiling {
    /// Takes in the refusal of a job for tasks that `need` so much. Says whether a smaller job is now worth a try.
    pub(super) fn note_refusal(&mut self, job: PilotSize, need: PilotSize, said: &str) -> bool {
        let memory = memory_of(job);
        let is_about_memory = SIGNS.iter().any(|sign| said.to_lowercase().contains(sign));
        if !is_about_memory || memory.0 == 0 || job.memory_a_cpu != need.memory_a_cpu {
            return false;
        }
        if job.cpus > need.cpus.max(1) {
            let is_news = self.least_refused.is_none_or(|least| memory < least);
            self.least_refused = self.least_refused.filter(|_| !is_news).or(Some(memory));
            return is_news;
        }
        let is_news = self.too_large.as_ref().is_none_or(|(least, _)| memory < *least);
        if is_news {
            self.too_large = Some((memory, said.into()));
        }
        is_news
    }

    /// The job with few enough CPUs to ask for half of what was refused, but enough for a task that has that `need`.
    pub(super) fn narrowed(&self, job: PilotSize, need: PilotSize) -> PilotSize {
        let Some(refused) = self.least_refused.filter(|&refused| memory_of(job) >= refused) else { return job };
        let cpus = (refused.0 / 2 / job.memory_a_cpu.0.max(1)).min(job.cpus.into()) as u32;
        PilotSize { cpus: cpus.max(need.cpus).max(1), ..job }
    }

    /// The need without its memory, if no job can have that. Such a task is refused as soon as any job runs.
    pub(super) fn within_reach(&self, need: PilotSize) -> PilotSize {
        if self.refusal_of(need).is_some() { PilotSize { memory_a_cpu: Bytes(0), ..need } } else { need }
    }

    /// Why a task with that need can have no job, if it cannot.
    pub(super) fn objection(&self, need: PilotSize) -> Option<String> {
        let (least, said) = self.refusal_of(need)?;
        let memory = memory_of(need);
        Some(format!(
            "it needs {memory}, and with {least}, {said}; lower its `memory`, or give it a queue with larger nodes"
        ))
    }

    fn refusal_of(&self, need: PilotSize) -> Option<&(Bytes, String)> {
        self.too_large.as_ref().filter(|(least, _)| memory_of(need) >= *least)
    }
}
