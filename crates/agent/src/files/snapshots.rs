//! Putting the snapshots of projects together on a disk, from earlier snapshots and from the files that were lacking.
//!
//! A snapshot appears by one rename, so agents that share the disk need no lock. Eviction is `trim_projects` in
//! `host.sh`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gleaner_protocol::{Assembly, FileStatus, SnapshotFile, SnapshotListing, hash_of};

use super::staging::time_of;
use super::{close, entries, remove, remove_or_warn};

/// The names in a snapshot's folder.
const FILES: &str = "files";
const LISTING: &str = "listing";
const WATCHED: &str = "watched";
const SECOND: i64 = 1_000_000_000;

/// A whole snapshot on this host's disk.
pub(crate) struct StoredSnapshot<'a>(pub(crate) &'a Path);

impl StoredSnapshot<'_> {
    /// The folder that holds the project's files.
    pub(crate) fn files(&self) -> PathBuf {
        self.0.join(FILES)
    }

    /// The folders in which reads are to be noted. This fails if the snapshot is gone.
    pub(crate) fn watched(&self) -> io::Result<Vec<String>> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(WATCHED))?)?)
    }

    pub(crate) fn listing_file(&self) -> PathBuf {
        self.0.join(LISTING)
    }

    pub(crate) fn listing(&self) -> Option<SnapshotListing> {
        read_listing(&self.listing_file(), self.0)
    }

    fn is_whole(&self, listing: &SnapshotListing) -> bool {
        let files = self.files();
        self.watched().is_ok()
            && listing.files.iter().all(|(path, file)| is_sound(&files.join(path), file))
            && listing.folders.iter().all(|path| files.join(path).is_dir())
    }
}

/// The listing at `path`, if it is the one that the snapshot is named after.
fn read_listing(path: &Path, snapshot: &Path) -> Option<SnapshotListing> {
    let text = fs::read(path).ok().filter(|text| snapshot.ends_with(blake3::hash(text).to_string()))?;
    serde_json::from_slice(&text).ok()
}

/// Whether the file has the size and the time that it was given. Some file systems keep only even seconds.
fn is_sound(path: &Path, file: &SnapshotFile) -> bool {
    let Ok(found) = fs::symlink_metadata(path) else { return false };
    let has_its_time = match (FileStatus::of(&found).modified, file.modified) {
        (Some(found), Some(given)) => found.abs_diff(given) < if found % SECOND == 0 { 2_000_000_000 } else { 1000 },
        _ => true,
    };
    found.is_file() && found.len() == file.size && has_its_time
}

/// Splits a pack into files that are named by their hashes, and removes it. `files` are their hashes and sizes.
pub(crate) fn unpack(pack: &Path, files: &[(String, u64)]) -> io::Result<()> {
    let folder = pack.parent().unwrap_or(pack);
    let mut packed = BufReader::new(File::open(pack)?);
    let partial = pack.with_extension("piece");
    for (hash, size) in files {
        let mut piece = File::create(&partial)?;
        io::copy(&mut (&mut packed).take(*size), &mut piece)?;
        close(piece)?;
        if hash_of(&partial)? != *hash {
            return Err(io::Error::other("a file is not what its hash says; `gleaner clean --cache` may mend that"));
        }
        fs::rename(&partial, folder.join(hash))?;
    }
    fs::remove_file(pack)
}

/// Makes the snapshot whole and pins it, or else gives the hashes of the files that have yet to arrive for that.
pub(crate) fn assemble(assembly: &Assembly) -> io::Result<Vec<String>> {
    let folder = Path::new(&assembly.snapshot);
    let snapshot = StoredSnapshot(folder);
    let arrivals = Path::new(&assembly.arrivals);
    let name = folder.file_name().unwrap_or_default();
    fs::create_dir_all(arrivals)?;
    pin(assembly);
    let mut places = [folder.join(LISTING), arrivals.join(name)].into_iter();
    let Some((listing, listing_file)) = places.find_map(|path| Some((read_listing(&path, folder)?, path))) else {
        return Ok(vec![name.to_string_lossy().into_owned()]);
    };
    if listing_file.starts_with(folder) && snapshot.is_whole(&listing) {
        return Ok(Vec::new());
    }

    let mut stock = Stock::for_listing(&listing, folder.parent().unwrap_or(folder), arrivals);
    let lacking = BTreeSet::from_iter(listing.files.values().map(|file| &file.hash).filter(|hash| !stock.has(hash)));
    if !lacking.is_empty() {
        return Ok(lacking.into_iter().cloned().collect());
    }
    let workshop = tempfile::tempdir_in(arrivals)?;
    let new = workshop.path().join("new");
    let files = StoredSnapshot(&new).files();
    fs::create_dir_all(&files)?;
    for path in &listing.folders {
        fs::create_dir_all(files.join(path))?;
    }
    for (path, file) in &listing.files {
        stock.put(path, file, &files.join(path))?;
    }
    fs::write(new.join(WATCHED), serde_json::to_vec(&listing.watched)?)?;
    fs::write(new.join(LISTING), fs::read(&listing_file)?)?;
    // Another submitter may have sent the same snapshot meanwhile, and its tasks may be using that.
    if snapshot.listing().is_none() || !snapshot.is_whole(&listing) {
        remove(folder)?;
        fs::create_dir_all(folder.parent().unwrap_or(folder))?;
        fs::rename(&new, folder)?;
    }
    pin(assembly);
    for hash in stock.arrived {
        remove_or_warn(&arrivals.join(hash));
    }
    Ok(Vec::new())
}

/// The listing's time is that of the snapshot's last use. If this fails, as where there are no hard links, the snapshot
/// may be evicted too early, and is then sent again.
fn pin(Assembly { snapshot, pin, .. }: &Assembly) {
    let listing = Path::new(snapshot).join(LISTING);
    if File::open(&listing).and_then(|file| file.set_modified(SystemTime::now())).is_ok() {
        // The pin may be that of a snapshot which was damaged, and has been replaced.
        fs::remove_file(pin).ok();
        fs::hard_link(&listing, pin).ok();
    }
}

/// The files on the disk that a new snapshot can be made of.
struct Stock<'a> {
    /// Files of earlier snapshots that are in all respects what the new one has at the same path, by that path.
    same: BTreeMap<String, PathBuf>,
    /// A file with each content that may be copied, by its hash.
    by_hash: BTreeMap<String, PathBuf>,
    arrivals: &'a Path,
    /// The hashes of the files that have arrived.
    arrived: BTreeSet<String>,
}

impl<'a> Stock<'a> {
    /// `project` is the folder of the project's snapshots.
    fn for_listing(wanted: &SnapshotListing, project: &Path, arrivals: &'a Path) -> Self {
        let hashes = BTreeSet::from_iter(wanted.files.values().map(|file| &file.hash));
        let names = entries(arrivals).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let arrived = names.filter(|name| hashes.contains(name)).collect();
        let mut stock = Self { same: BTreeMap::new(), by_hash: BTreeMap::new(), arrivals, arrived };
        for folder in entries(project) {
            let earlier = StoredSnapshot(&folder);
            for (path, file) in earlier.listing().unwrap_or_default().files {
                let whole = earlier.files().join(&path);
                if stock.same.contains_key(&path) || !hashes.contains(&file.hash) || !is_sound(&whole, &file) {
                    continue;
                }
                if wanted.files.get(&path) == Some(&file) {
                    stock.same.insert(path, whole.clone());
                }
                stock.by_hash.insert(file.hash, whole);
            }
        }
        stock
    }

    fn has(&self, hash: &str) -> bool {
        self.by_hash.contains_key(hash) || self.arrived.contains(hash)
    }

    /// Makes the file at `target`. No two paths of one snapshot are links to one file, as programs would notice that.
    fn put(&mut self, path: &str, file: &SnapshotFile, target: &Path) -> io::Result<()> {
        if self.same.get(path).is_some_and(|same| fs::hard_link(same, target).is_ok()) {
            return Ok(());
        }
        if let Some(original) = self.by_hash.get(&file.hash) {
            fs::copy(original, target)?;
        } else {
            let arrival = self.arrivals.join(&file.hash);
            fs::hard_link(&arrival, target).or_else(|_| fs::copy(&arrival, target).map(drop))?;
            self.by_hash.insert(file.hash.clone(), target.into());
        }
        fs::set_permissions(target, Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }))?;
        file.modified.map_or(Ok(()), |time| File::open(target)?.set_modified(time_of(time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Assembles a snapshot of those files and texts, and gives its folder and the texts that had to be sent.
    fn send(root: &Path, files: &[(&str, &str)]) -> (PathBuf, Vec<String>) {
        let hash = |text: &str| blake3::hash(text.as_bytes()).to_string();
        let file = |text: &str| SnapshotFile {
            hash: hash(text),
            size: text.len() as u64,
            executable: false,
            modified: Some(7),
        };
        let listed = files.iter().map(|&(path, text)| (path.to_owned(), file(text))).collect();
        let listing = serde_json::to_string(&SnapshotListing { files: listed, ..SnapshotListing::default() }).unwrap();
        let path = |name: &str| root.join(name).display().to_string();
        let name = hash(&listing);
        let assembly = Assembly { snapshot: path(&format!("p/{name}")), arrivals: path("in"), pin: path(&name) };
        let mut sent = Vec::new();
        while let [lacking, ..] = &assemble(&assembly).unwrap()[..] {
            let text = files.iter().map(|&(_, text)| text).chain([&*listing]).find(|text| hash(text) == *lacking);
            let text = text.unwrap();
            fs::write(root.join("in/pack"), text).unwrap();
            unpack(&root.join("in/pack"), &[(lacking.clone(), text.len() as u64)]).unwrap();
            sent.extend((text != listing).then(|| text.to_owned()));
        }
        sent.sort();
        (StoredSnapshot(assembly.snapshot.as_ref()).files(), sent)
    }

    #[test]
    fn only_what_is_new_or_damaged_is_asked_for() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(send(root.path(), &[("a", "one"), ("b", "two"), ("c", "two")]).1, ["one", "two"]);
        let changed = [("a", "one"), ("moved", "two"), ("c", "three")];
        let (files, sent) = send(root.path(), &changed);
        assert_eq!(sent, ["three"]);
        assert!(send(root.path(), &changed).1.is_empty());

        fs::write(files.join("a"), "eno").unwrap();
        fs::remove_file(files.join("moved")).unwrap();
        assert_eq!(send(root.path(), &changed).1, ["one"]);
        for (path, text) in changed {
            assert_eq!(fs::read_to_string(files.join(path)).unwrap(), text);
        }
    }
}
