//! Outputs that stay on their host's disk: moving them to their lasting place, without replacing a file of the user's.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_model::{Environment, FilePlacement, Host, Subject, SweepId, normalize};
use gleaner_protocol::Request;
use gleaner_protocol::shell::call;
use gleaner_store::{FileStamp, OutputFile, PublishStage};
use gleaner_transport::RequestError;

use crate::attempts::orders::copy_of;
use crate::data::fetch::{FetchError, Fetcher};
use crate::now;

impl Fetcher {
    pub(crate) fn host(&self) -> &Host {
        &self.version.sweep.hosts[self.assignment.host.index()]
    }

    /// An output's lasting place on the host's disk, if it has one there.
    pub(super) fn place_on_disk(&self, path: &str, placement: &FilePlacement, target: &Path) -> Option<String> {
        if self.order.is_in_place() {
            return (!placement.download).then(|| self.order.locate(path));
        }
        let root = self.order.root_and_run().map_or(Path::new("/"), |(root, _)| root);
        let has_datadir = self.host().disk.as_ref().is_some_and(|disk| disk.datadir.is_some());
        let datadir = root.parent().and_then(Path::to_str).filter(|_| has_datadir);
        let by_default = || match datadir {
            Some(datadir) => normalize(&Path::new(datadir).join(path)).display().to_string(),
            None => format!("{}/files{}", root.display(), target.display()),
        };
        copy_of(placement, self.host(), datadir.unwrap_or(self.connection.home()))
            .or_else(|| (!placement.download).then(by_default))
    }

    /// Whether the output is at `place`, after a try to move it there. A move that is asked for again succeeds, and one
    /// onto another file does not.
    pub(super) async fn has_moved(&self, path: &str, place: &str) -> bool {
        !self.order.is_in_place() && self.move_to(path, place, false).await.is_ok()
    }

    async fn move_to(&self, path: &str, place: &str, replace: bool) -> Result<(), RequestError> {
        self.connection
            .executor
            .ask(Request::Move { from: self.order.locate(path), to: place.into(), replace })
            .await?;
        Ok(())
    }

    /// Moves the attempt's output `path` to `place` on the host's disk, and gives its record. `output` is where the
    /// file would be on the submitter.
    pub(super) async fn leave_on_disk(&self, path: &str, place: &str, output: &str) -> Result<OutputFile, FetchError> {
        let mut file = OutputFile {
            stamp: FileStamp::of_name(format!("{}:{place}", self.host().disk.as_ref().map_or("", |disk| &disk.name))),
            task: self.identity(),
            content: None,
            changed: None,
            output: Some(output.into()),
            stage: PublishStage::Published,
        };
        let earlier = self.store.outputs().at_path(&file.stamp.path)?;
        let will_write = || {
            let replaced = BTreeSet::from_iter(earlier.iter().map(|old| old.task).chain([file.task]));
            self.store.outputs().will_write(std::slice::from_ref(&file), &replaced)
        };
        let moved = if self.order.is_in_place() { Ok(()) } else { self.move_to(path, place, false).await };
        match moved {
            Ok(()) => will_write()?,
            // Something may be there already. It is replaced only if it is gleaner's, or was there at --force.
            Err(RequestError::Failed(reason) | RequestError::DiskFull(reason)) => {
                let state = self.state_of(place).await?;
                let is_ours = |old: &OutputFile| {
                    old.stage != PublishStage::Kept && (old.content.is_none() || old.content == state)
                };
                let host = &self.host().name;
                if state.is_none() {
                    return Err(FetchError::InTheWay(format!("`{path}` cannot be left on {host}: {reason}")));
                }
                if !earlier.iter().any(is_ours) && !self.was_there_when_forced(place).await? {
                    let advice = "move it away, or submit the sweep again with --force";
                    return Err(FetchError::InTheWay(format!(
                        "{place} is in the way on {host}, and gleaner did not write it as it is; {advice}"
                    )));
                }
                will_write()?;
                self.move_to(path, place, true).await?;
            }
            Err(lost) => return Err(lost.into()),
        }
        // An intermediate file is checked by its hash when it is read, and is gone soon after.
        if !self.version.sweep.is_temporary(output) {
            file.content = self.state_of(place).await?;
        }
        Ok(file)
    }

    /// The state of what is at that path on the host, if anything is.
    async fn state_of(&self, place: &str) -> Result<Option<String>, RequestError> {
        let host = Host { setup: None, ..self.host().clone() };
        let subjects = vec![Subject::Resident(Subject::host_text(place))];
        let seen = self.connection.inspect(SweepId::default(), &host, &Environment::new(), subjects).await?;
        Ok(seen.into_iter().flatten().next().map(|seen| seen.state))
    }

    /// Whether the files at `place` are older than the sweep's --force. This goes by their age, as the host's clock may
    /// differ from this machine's.
    async fn was_there_when_forced(&self, place: &str) -> Result<bool, RequestError> {
        let Some(forced) = self.forced else { return Ok(false) };
        let minutes = (now() - forced).0 / 60.0;
        // Only GNU's `find` takes a fraction.
        let [exact, rounded] = [format!("-{minutes:.5}"), format!("-{}", minutes.ceil())]
            .map(|age| call("find", [place, "-type", "f", "-cmin", &age]));
        let newer = self.connection.executor.ask(Request::Execute(format!("{exact} 2>/dev/null || {rounded}"))).await?;
        Ok(newer.is_empty())
    }
}
