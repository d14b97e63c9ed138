//! The attempts that each job may be running, on the disk, for the successor of an agent that is killed.
//!
//! A job's ledger is a file of JSON lines in the session's folder, where no node can write. It is not flushed, as that
//! would slow short tasks, and the kernel keeps it when the agent is killed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gleaner_model::AttemptId;
use gleaner_protocol::Order;
use serde::{Deserialize, Serialize};

use crate::files::{entries, remove_or_warn};

const FOLDER: &str = "jobs";
/// A file is written anew once this many of the attempts in it have ended.
const MOST_ENDED: usize = 1000;

#[derive(Serialize, Deserialize)]
enum Line {
    JobFolder(PathBuf),
    Started(Arc<Order>),
    Ended(AttemptId),
}

pub(super) struct JobLedger {
    file: PathBuf,
    job_folder: PathBuf,
    running: BTreeMap<AttemptId, Arc<Order>>,
    unwritten: Vec<Line>,
    /// How many attempts in the file have ended. `None` if there is no file yet, or it may end in half a line.
    ended: Option<usize>,
}

impl JobLedger {
    pub(super) fn new(session: &Path, number: u32, job_folder: &Path) -> Self {
        Self::empty(session.join(FOLDER).join(number.to_string()), job_folder.into())
    }

    fn empty(file: PathBuf, job_folder: PathBuf) -> Self {
        Self { file, job_folder, running: BTreeMap::new(), unwritten: Vec::new(), ended: None }
    }

    /// The ledgers that are in a session's folder.
    pub(super) fn read_all(session: &Path) -> impl Iterator<Item = Self> + use<> {
        entries(session.join(FOLDER)).filter(|file| file.extension().is_none()).filter_map(Self::read)
    }

    fn read(file: PathBuf) -> Option<Self> {
        let bytes = fs::read(&file).ok()?;
        // A last line that is not whole is of an order that was never sent.
        let mut lines = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        let Line::JobFolder(job_folder) = lines.next()? else { return None };
        let mut ledger = Self::empty(file, job_folder);
        for line in lines {
            match line {
                Line::Started(order) => drop(ledger.running.insert(order.attempt, order)),
                Line::Ended(id) => drop(ledger.running.remove(&id)),
                Line::JobFolder(_) => {}
            }
        }
        Some(ledger)
    }

    pub(super) fn job_folder(&self) -> &Path {
        &self.job_folder
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Arc<Order>> {
        self.running.values()
    }

    pub(super) fn note_start(&mut self, order: Arc<Order>) {
        self.running.insert(order.attempt, order.clone());
        self.unwritten.push(Line::Started(order));
    }

    pub(super) fn note_end(&mut self, id: AttemptId) {
        if self.running.remove(&id).is_some() {
            self.unwritten.push(Line::Ended(id));
            self.ended = self.ended.map(|ended| ended + 1);
        }
    }

    /// Writes what has been noted. That must come before the job is sent an order, while an end can wait.
    pub(super) fn write(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        if let Some(ended) = self.ended.take().filter(|&ended| ended < MOST_ENDED) {
            File::options().append(true).open(&self.file)?.write_all(&text_of(&self.unwritten)?)?;
            self.ended = Some(ended);
        } else {
            let mut lines = vec![Line::JobFolder(self.job_folder.clone())];
            lines.extend(self.running().cloned().map(Line::Started));
            let part = self.file.with_extension("part");
            self.file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&part, text_of(&lines)?)?;
            fs::rename(part, &self.file)?;
            self.ended = Some(0);
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Removes the ledger of a job that runs nothing any more.
    pub(super) fn remove(self) {
        remove_or_warn(&self.file);
    }
}

fn text_of(lines: &[Line]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for line in lines {
        serde_json::to_writer(&mut text, line)?;
        text.push(b'\n');
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::order;

    #[test]
    fn a_ledger_keeps_what_runs_and_stays_short() {
        let session = tempfile::tempdir().unwrap();
        let mut ledger = JobLedger::new(session.path(), 7, Path::new("/pilots/7"));
        ledger.note_start(order(0).into());
        for number in 1..=2500 {
            ledger.note_start(order(number).into());
            ledger.write().unwrap();
            ledger.note_end(AttemptId(number));
        }
        File::options().append(true).open(&ledger.file).unwrap().write_all(b"{\"Started\":{\"att").unwrap();

        let [read] = &Vec::from_iter(JobLedger::read_all(session.path()))[..] else { panic!("not one ledger") };
        assert_eq!(Vec::from_iter(read.running().map(|order| order.attempt.0)), [0, 2500]);
        assert_eq!(read.job_folder(), Path::new("/pilots/7"));
        assert!(fs::read_to_string(&ledger.file).unwrap().lines().count() < 2 * MOST_ENDED);
        ledger.remove();
        assert_eq!(JobLedger::read_all(session.path()).count(), 0);
    }
}
