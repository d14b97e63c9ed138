//! Carrying changes from one end to the other. Only what that end lacks of a file's bytes travels.

use std::collections::BTreeMap;

use gleaner_api::documents::count;
use gleaner_model::Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::RemoteError;
use crate::client::link::Link;
use crate::tree::{Change, Outcome, Tree};
use crate::wire::{MOST_LISTED, Remainder, Reply, Request, ToServer};

#[derive(Clone, Copy, Default)]
pub(in crate::client) struct Traffic {
    /// How many files have got new contents.
    pub(super) files: usize,
    pub(super) bytes: u64,
}

impl Traffic {
    pub(in crate::client) fn in_words(self) -> Option<String> {
        (self.files > 0).then(|| format!("{} ({})", count(self.files, "file"), Bytes(self.bytes)))
    }
}

pub(super) struct Transfer<'a> {
    pub(super) link: &'a Link,
    pub(super) tree: &'a mut Tree,
    pub(super) traffic: &'a mut Traffic,
    pub(super) shows_progress: bool,
}

impl Transfer<'_> {
    /// Makes the changes in the mirror.
    pub(super) fn send(&mut self, changes: &[Change]) -> Result<Vec<Outcome>, RemoteError> {
        let mut received = Vec::new();
        let contents = new_contents(changes);
        for some in contents.chunks(MOST_LISTED) {
            let request = Request::Prepare(some.iter().map(|(file, size)| (file.hash.clone(), *size)).collect());
            self.link.request(request, |reply, _| {
                if let Reply::Received(offsets) = reply {
                    received.extend(offsets);
                }
                Ok(())
            })?;
        }
        let (remainders, bar) = self.remainders("Sending", contents, received);
        for file in &remainders {
            self.tree.send(file, |offset, data| {
                bar.inc(data.len() as u64);
                self.link.sender().send_with(ToServer::Mirror(Request::Piece { hash: file.hash.clone(), offset }), data)
            })?;
        }
        let mut outcomes = Vec::new();
        for some in changes.chunks(MOST_LISTED) {
            self.link.request(Request::Place(some.into()), |reply, _| {
                if let Reply::Placed(placed) = reply {
                    outcomes.extend(placed);
                }
                Ok(())
            })?;
        }
        self.count(changes, &outcomes, &bar);
        Ok(outcomes)
    }

    /// Makes the changes here. All files arrive before any is placed, so a broken transfer leaves no mixture.
    pub(super) fn fetch(&mut self, changes: &[Change]) -> Result<Vec<Outcome>, RemoteError> {
        let contents = new_contents(changes);
        let received = contents.iter().map(|(file, size)| self.tree.received(&file.hash, *size));
        let received = received.collect::<Result<_, _>>()?;
        let (mut remainders, bar) = self.remainders("Fetching", contents, received);
        while !remainders.is_empty() {
            let some = remainders.split_off(remainders.len().saturating_sub(MOST_LISTED));
            self.link.request(Request::Send(some), |reply, data| {
                bar.inc(data.len() as u64);
                if let Reply::Piece { hash, offset } = reply { self.tree.receive(&hash, offset, data) } else { Ok(()) }
            })?;
        }
        let outcomes = self.tree.place(changes)?;
        self.count(changes, &outcomes, &bar);
        Ok(outcomes)
    }

    /// What is left of each file after the bytes that are `received`, and a bar for all of that.
    fn remainders(
        &self,
        verb: &str,
        contents: Vec<(Remainder, u64)>,
        received: Vec<u64>,
    ) -> (Vec<Remainder>, ProgressBar) {
        let lacking = Vec::from_iter(contents.into_iter().zip(received).filter(|((_, size), offset)| offset < size));
        let bytes = lacking.iter().map(|((_, size), offset)| size - offset).sum();
        let bar = if self.shows_progress && bytes > 0 { ProgressBar::new(bytes) } else { ProgressBar::hidden() };
        if let Ok(style) =
            ProgressStyle::with_template(&format!("{verb} {{wide_bar}} {{bytes}} of {{total_bytes}}, {{eta}} to go"))
        {
            bar.set_style(style);
        }
        let remainders = lacking.into_iter().map(|((file, _), offset)| Remainder { offset, ..file }).collect();
        (remainders, bar.with_finish(ProgressFinish::AndClear))
    }

    fn count(&mut self, changes: &[Change], outcomes: &[Outcome], bar: &ProgressBar) {
        let done = changes.iter().zip(outcomes).filter(|(_, outcome)| **outcome == Outcome::Done);
        self.traffic.files += done.filter(|(change, _)| change.new_file().is_some()).count();
        self.traffic.bytes += bar.position();
    }
}

/// One file for each content that the changes bring, with its size.
fn new_contents(changes: &[Change]) -> Vec<(Remainder, u64)> {
    let files = changes
        .iter()
        .filter_map(|change| Some((&change.new_file()?.content, (&change.path, change.new_file()?.size))));
    let whole = |(hash, (path, size)): (&String, (&String, u64))| {
        (Remainder { path: path.clone(), hash: hash.clone(), offset: 0 }, size)
    };
    BTreeMap::from_iter(files).into_iter().map(whole).collect()
}

/// Puts changes in the order in which they can be made. A folder comes before what it holds, and goes after it. Removals
/// come last, so that a file which has been moved is copied and need not travel.
pub(super) fn in_order(changes: Vec<Change>) -> Vec<Change> {
    let (mut additions, mut removals): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| change.to.is_some());
    additions.sort_by(|one, other| one.path.cmp(&other.path));
    removals.sort_by(|one, other| other.path.cmp(&one.path));
    [additions, removals].concat()
}
