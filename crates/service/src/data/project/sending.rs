//! Getting a project's snapshot to a host's disk. The host says which files it lacks, and small ones travel in packs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use gleaner_model::Bytes;
use gleaner_protocol::{Assembly, CachedFile, Request, hash_of};
use gleaner_transport::{Connection, RequestError, Workspace};
use tempfile::NamedTempFile;

use super::{Project, archive};
use crate::submit::version::SweepVersion;
use crate::{Service, blocking};

/// A pack is full at this size, and a file of a quarter of it travels by itself.
const PACK: u64 = 64 << 20;
const PARCELS_AT_ONCE: usize = 3;
/// The host asks for the listing, then for files, and again if an earlier snapshot is evicted meanwhile.
const MOST_ROUNDS: usize = 5;

/// Why a host with plain `sh` is of no use to a project.
pub(crate) const NEEDS_AN_AGENT: &str = "a project needs gleaner's agent, and none can run there; give the host an \
    `agent` that is built for it, or use --in-place or --input";

/// Where the project in `base` has its snapshot on that disk.
pub(crate) fn snapshot_folder(project: &Project, base: &Path, to: &Workspace) -> String {
    format!("{}/projects/{}/{}", to.root, archive::key_of(base), project.listing().1)
}

/// Makes the project's snapshot whole in that folder on the host's disk, unless the sweep has done so already.
pub(crate) async fn send_project(
    service: &Service,
    (project, snapshot): (&Project, &str),
    version: &SweepVersion,
    connection: &Connection,
    to: &Workspace,
) -> Result<(), RequestError> {
    let (listing, name) = project.listing();
    let pin = format!("snapshot-{name}");
    if version.pins.has(&to.disk, &pin) {
        return Ok(());
    }
    // Other sweeps of the project wait too, as they can then use most of this snapshot.
    let key = snapshot.rsplit('/').nth(1).unwrap_or_default();
    let _lock = service.transfer_locks().lock(format!("{}:{key}", to.disk)).await;
    if version.pins.has(&to.disk, &pin) {
        return Ok(());
    }
    let arrivals = format!("{}/project", to.inputs);
    let assembly =
        Assembly { snapshot: snapshot.into(), arrivals: arrivals.clone(), pin: format!("{}/{pin}", to.inputs) };
    let sender = Sender { connection, to, arrivals, copies: version.scratch.snapshots() };
    let sizes = BTreeMap::from_iter(project.files.values().map(|(_, file)| (&file.hash, file.size)));
    for _ in 0..MOST_ROUNDS {
        let lacking = connection.executor.ask(Request::Assemble(assembly.clone())).await?;
        if lacking.is_empty() {
            version.pins.add(&to.disk, pin, project.size());
            return Ok(());
        }
        if lacking.contains(name) {
            let mut file = NamedTempFile::new_in(&sender.copies)?;
            file.write_all(listing)?;
            sender.put(file.path(), name, listing.len() as u64).await?;
            continue;
        }
        // A host's word is not taken for what may be sent to it.
        let parcels = parcels(lacking.into_iter().filter_map(|hash| Some((hash.clone(), *sizes.get(&hash)?))));
        let sent = stream::iter(parcels).map(|parcel| sender.send(parcel));
        sent.buffer_unordered(PARCELS_AT_ONCE).try_collect::<()>().await?;
    }
    Err(RequestError::Failed(format!("the project's files keep vanishing from {snapshot}")))
}

/// Groups files, each by its hash and size, into those that travel together.
fn parcels(files: impl Iterator<Item = (String, u64)>) -> Vec<Vec<(String, u64)>> {
    let mut parcels = Vec::new();
    let mut pack = Vec::new();
    let mut packed = 0;
    for (hash, size) in files {
        if size >= PACK / 4 {
            parcels.push(vec![(hash, size)]);
            continue;
        }
        pack.push((hash, size));
        packed += size;
        if packed >= PACK {
            parcels.push(std::mem::take(&mut pack));
            packed = 0;
        }
    }
    parcels.extend((!pack.is_empty()).then_some(pack));
    parcels
}

struct Sender<'a> {
    connection: &'a Connection,
    to: &'a Workspace,
    /// Where files arrive on the host, and where they are here. In both folders each is under its hash.
    arrivals: String,
    copies: PathBuf,
}

impl Sender<'_> {
    async fn send(&self, files: Vec<(String, u64)>) -> Result<(), RequestError> {
        if let [(hash, size)] = &files[..] {
            return self.put(&self.copies.join(hash), hash, *size).await;
        }
        let copies = self.copies.clone();
        let hashes = Vec::from_iter(files.iter().map(|(hash, _)| hash.clone()));
        let (pack, hash) = blocking(move || pack(&copies, &hashes)).await?;
        // A pack of one file and some empty ones has that file's hash, so it needs another name.
        let name = format!("{hash}.pack");
        self.put(pack.path(), &name, files.iter().map(|(_, size)| size).sum()).await?;
        self.connection.executor.ask(Request::Unpack { pack: format!("{}/{name}", self.arrivals), files }).await?;
        Ok(())
    }

    /// `name` is the file's hash, perhaps with an ending.
    async fn put(&self, local: &Path, name: &str, size: u64) -> Result<(), RequestError> {
        let pin = format!("{}/{name}", self.arrivals);
        let sum = name.split('.').next().unwrap_or(name).into();
        let file = CachedFile { part: format!("{pin}.part"), pin, entry: None, origin: None, sum };
        self.connection.put(local, file, Bytes(size), self.to).await
    }
}

/// The files with those hashes, one after another, and the hash of the whole.
fn pack(copies: &Path, hashes: &[String]) -> io::Result<(NamedTempFile, String)> {
    let pack = NamedTempFile::new_in(copies)?;
    let mut writer = BufWriter::new(pack.as_file());
    for hash in hashes {
        io::copy(&mut File::open(copies.join(hash))?, &mut writer)?;
    }
    writer.flush()?;
    drop(writer);
    let hash = hash_of(pack.path())?;
    Ok((pack, hash))
}
