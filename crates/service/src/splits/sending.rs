//! Putting a chunk on its host, ahead of its attempt or for it, and taking it away afterwards.

use std::sync::Arc;

use gleaner_model::{Bytes, Chunk, HostId, TaskId};
use gleaner_protocol::{Input, InputSource, Order};
use gleaner_scheduler::dispatch::Assignment;
use gleaner_transport::{Connection, RequestError, Workspace};
use tracing::debug;

use super::source::SplitFile;
use crate::context::Context;
use crate::data::host_cache::{FileToSend, SendError, send_file};
use crate::submit::version::SweepVersion;
use crate::sweeps::live::LiveSweep;
use crate::workers::Workers;
use crate::{Service, blocking};

/// What a chunk is called in its attempt's folder.
const CHUNK_NAME: &str = ".gleaner-chunk";

/// The chunk's own folder among the sweep's inputs on a disk, so that it can go when it is done.
fn folder_of(chunk: Chunk) -> String {
    format!("chunk-{}-{}-{}", chunk.edition, chunk.start.offset, chunk.end.offset)
}

/// Puts the chunk among the sweep's inputs on the host's disk, unless it is there already. Gives its path there.
pub(crate) async fn send_chunk(
    service: &Service,
    (file, chunk): (&Arc<SplitFile>, Chunk),
    version: &SweepVersion,
    connection: &Connection,
    to: &Workspace,
) -> Result<String, SendError> {
    let folder = folder_of(chunk);
    let _lock = service.transfer_locks().lock(format!("{}:{folder}", to.disk)).await;
    let known = file.hash_of(chunk).map(|hash| format!("{folder}/{hash}"));
    if let Some(name) = known.filter(|name| version.pins.has(&to.disk, name)) {
        return Ok(format!("{}/{name}", to.inputs));
    }
    let (file, scratch) = (file.clone(), version.scratch.chunks());
    let cut = blocking(move || file.cut(chunk, &scratch)).await.map_err(RequestError::from)?;
    let name = format!("{folder}/{}", cut.hash);
    let size = Bytes(cut.size);
    let to_send = FileToSend { hash: cut.hash, size, is_lasting: false, local: cut.path.to_path_buf(), remote: None };
    send_file(service, (name.clone(), to_send), version, connection, to).await?;
    Ok(format!("{}/{name}", to.inputs))
}

/// Makes the chunk at that path on its host the order's standard input.
pub(crate) fn read_chunk_from(path: String, order: &mut Order) {
    // Attempts that run in place share their working folder.
    let name = if order.is_in_place() { format!("{}/{CHUNK_NAME}", order.folder) } else { CHUNK_NAME.into() };
    let source = InputSource::Copy { from: path, executable: false, modified: None };
    order.inputs.push(Input { path: name.clone(), source });
    order.stdin = Some(name);
}

/// Begins to send a chunk for which the host will soon have a slot. If that fails, its attempt tries again.
pub(crate) fn send_ahead(
    live: &LiveSweep,
    (task, host, chunk): (TaskId, HostId, Chunk),
    workers: &Workers,
    cx: &Context,
) {
    let Some(Ok(Some(file))) = live.splits().file(task).cloned() else { return };
    let Some(used) = live.hosts().get(host) else { return };
    let Some((workspace, connection)) = used.workspace().cloned().zip(workers.connection(used.worker()).cloned())
    else {
        return;
    };
    let (service, version) = (cx.service.clone(), live.version().clone());
    tokio::spawn(async move {
        if send_chunk(&service, (&file, chunk), &version, &connection, &workspace).await.is_err() {
            debug!(host = %version.sweep.hosts[host.index()].name, "a chunk could not be sent ahead");
        }
    });
}

/// Removes the chunk of an attempt that has ended from its host.
pub(crate) fn remove_chunk(live: &LiveSweep, assignment: &Assignment, workers: &Workers, cx: &mut Context) {
    let workspace = live.hosts().get(assignment.host).and_then(|host| host.workspace());
    let Some((chunk, workspace)) = assignment.chunk.zip(workspace) else { return };
    let Some(Ok(Some(file))) = live.splits().file(assignment.task) else { return };
    let folder = folder_of(chunk);
    if let Some(hash) = file.forget(chunk) {
        live.version().pins.remove(&workspace.disk, &format!("{folder}/{hash}"));
    }
    if let Some(connection) = workers.connection(assignment.worker) {
        cx.journal.remove_on_host_after_commit(connection.clone(), vec![format!("{}/{folder}", workspace.inputs)]);
    }
}
