//! Bringing a successful attempt's outputs to where they belong.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::fs;

use super::attempt::Assignment;
use super::context::{Context, TRANSFERS_AT_ONCE};
use super::inputs::held_path;
use super::publish::{Delivery, Publisher, place};
use super::{blocking, now};
use crate::actuators::Trouble;
use crate::domain::{Bytes, Custody, FileRef, Task, normalize};
use crate::protocol::{Entry, Kind, Order, Report};
use crate::store::{Digest, Finished, Stamp};

impl Assignment {
    /// Also fetches all of its standard output to `stdout` if that is given, and records the task as done.
    pub(super) async fn collect(
        &self,
        task: &Arc<Task>,
        order: &Order,
        report: &Report,
        inputs: Digest,
        stdout: Option<&Path>,
    ) -> Result<(), Trouble> {
        if let Some(local) = stdout {
            self.connection.get(&order.stdout_file(), local, Bytes::default()).await?;
        }
        let incoming = self.context.scratch.incoming().join(self.attempt.0.to_string());
        let collected = self.collect_through(&incoming, task, order, report, inputs).await;
        if !report.harvest.outputs.is_empty() {
            fs::remove_dir_all(incoming).await.ok();
        }
        collected
    }

    async fn collect_through(
        &self,
        incoming: &Path,
        task: &Arc<Task>,
        order: &Order,
        report: &Report,
        inputs: Digest,
    ) -> Result<(), Trouble> {
        let sweep = &self.context.sweep;
        let (mut downloads, mut held, mut remote) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (top, entries)) in by_top(&report.harvest.outputs, order)?.into_iter().enumerate() {
            let custody = sweep.custody(task, &FileRef::literal(&top));
            let is_downloaded = custody.is_none_or(|file| file.download);
            let is_read_later =
                custody.is_some_and(|file| file.transfer) && !sweep.workload.after(self.task).is_empty();
            let delivery =
                Delivery { fetched: incoming.join(index.to_string()), target: normalize(&task.base.join(&top)) };
            if is_downloaded || is_read_later {
                self.fetch(order, &top, &entries, &delivery.fetched).await?;
            }
            if let Some(custody) =
                custody.filter(|file| !order.is_in_place() && (!file.download || !file.copies.is_empty()))
            {
                remote.extend(self.leave_on_disk(order, &top, custody, &delivery.target).await?);
            }
            match (is_downloaded, is_read_later) {
                (true, _) => downloads.push(delivery),
                (false, true) => held.push(delivery),
                (false, false) => {}
            }
        }
        let (this, task, report) = (self.clone(), task.clone(), report.clone());
        let record = move || -> Result<(), Box<dyn std::error::Error>> {
            let Context { store, scratch, identities, force, .. } = &*this.context;
            let identity = identities[this.task.index()];
            held.iter().try_for_each(|file| place(&file.fetched, &held_path(&scratch.held(), &file.target)))?;
            let outputs = task.outputs.iter().map(|output| output.under(&task.base)).collect();
            let publisher = Publisher { task: identity, outputs, sweep: identities, store, force: *force };
            let files =
                [if downloads.is_empty() { Vec::new() } else { publisher.publish(&downloads)? }, remote].concat();
            let host = &this.site().host.name;
            Ok(store.finish(&Finished {
                task: identity,
                name: &task.name,
                inputs,
                host,
                at: now(),
                report: &report,
                files: &files,
            })?)
        };
        blocking(|| record().map_err(|error| Trouble::Failed(error.to_string()))).await
    }

    async fn fetch(&self, order: &Order, top: &str, entries: &[&Entry], into: &Path) -> Result<(), Trouble> {
        let fetch = |Entry { path, kind }: Entry| async move {
            let local: PathBuf =
                into.components().chain(Path::new(&path[top.len()..].trim_start_matches('/')).components()).collect();
            let unwritable =
                |error| Trouble::Failed(format!("cannot fetch `{path}` into {}: {error}", local.display()));
            let Kind::File { size, executable } = kind else {
                return fs::create_dir_all(&local).await.map_err(unwritable);
            };
            fs::create_dir_all(local.parent().unwrap_or(into)).await.map_err(unwritable)?;
            self.connection.get(&order.locate(&path), &local, size).await?;
            if executable {
                let mode = fs::metadata(&local).await.map_err(unwritable)?.permissions().mode();
                fs::set_permissions(&local, Permissions::from_mode(mode | (mode & 0o444) >> 2))
                    .await
                    .map_err(unwritable)?;
            }
            Ok(())
        };
        let entries: Vec<Entry> = entries.iter().map(|&entry| entry.clone()).collect();
        stream::iter(entries).map(fetch).buffer_unordered(TRANSFERS_AT_ONCE).try_collect().await
    }

    /// Moves an output to its lasting place on the host's disk, if it has one there.
    async fn leave_on_disk(
        &self,
        order: &Order,
        path: &str,
        custody: &Custody,
        target: &Path,
    ) -> Result<Option<Stamp>, Trouble> {
        let (site, workspace) = (self.site(), &self.connection.workspace);
        let by_default = || match &workspace.datadir {
            Some(datadir) => normalize(&Path::new(datadir).join(path)).display().to_string(),
            None => format!("{}/files{}", workspace.root, target.display()),
        };
        let Some(place) = site.copy_of(custody).or_else(|| (!custody.download).then(by_default)) else {
            return Ok(None);
        };
        let disk = site.host.disk.as_ref().map_or("", |disk| &disk.name);
        let (stamp, store) = (Stamp::of_name(format!("{disk}:{place}")), &self.context.store);
        let stored = |error: crate::store::StoreError| Trouble::Failed(error.to_string());
        let may_replace = self.context.force || store.wrote(&stamp).map_err(stored)?;
        self.connection.worker.rename(&order.locate(path), &place, may_replace).await.map_err(
            |trouble| match trouble {
                Trouble::Failed(reason) => Trouble::Failed(format!(
                    "cannot leave `{path}` on the host ({reason}); --force replaces a file that is in the way"
                )),
                lost => lost,
            },
        )?;
        store.will_write(&self.context.identities[self.task.index()], std::slice::from_ref(&stamp)).map_err(stored)?;
        Ok(Some(stamp))
    }
}

/// Groups entries under the outermost one that holds them. A host's word is not taken for where a
/// file belongs: each must be one that the task declared.
fn by_top<'a>(entries: &'a [Entry], order: &Order) -> Result<BTreeMap<String, Vec<&'a Entry>>, Trouble> {
    let mut groups: BTreeMap<String, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        let is_declared = |path: &&str| order.outputs.iter().any(|output| output.covers(path));
        let is_normal = normalize(Path::new(&entry.path)).to_str() == Some(&entry.path);
        let top = Path::new(&entry.path)
            .ancestors()
            .filter_map(Path::to_str)
            .filter(is_declared)
            .last()
            .filter(|_| is_normal);
        let top =
            top.ok_or_else(|| Trouble::Failed(format!("the host offered `{}`, which is no output", entry.path)))?;
        groups.entry(top.into()).or_default().push(entry);
    }
    Ok(groups)
}
