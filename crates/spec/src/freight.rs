//! What a sweep would have to move, by the sizes that `<files>` gives or that files have here.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Bytes, FileRef, Task, Workload};
use walkdir::WalkDir;

use super::{Sweep, packer};

impl Sweep {
    /// Its workload with its freight. To find that takes a look at every file, so it is left out if no link takes time
    /// and it is not wanted `regardless`.
    pub fn laden(&self, regardless: bool) -> Arc<Workload> {
        let is_wanted = regardless || self.hosts.iter().flat_map(|host| &host.disk).any(|disk| disk.link.takes_time());
        let freight = is_wanted.then(|| packer::pack(self)).filter(|freight| !freight.files.is_empty());
        let mut workload = self.workload.clone();
        freight.into_iter().for_each(|freight| Arc::make_mut(&mut workload).file_graph = freight);
        workload
    }

    /// By disk. A host that names none has its own, of its own name.
    pub fn disk_names(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let firsts = self.hosts.iter().filter(|host| host.disk.as_ref().is_none_or(|disk| seen.insert(&disk.name)));
        firsts.map(|host| host.disk.as_ref().map_or(&host.name, |disk| &disk.name).as_str()).collect()
    }

    pub(super) fn size(&self, task: &Task, file: &FileRef) -> Option<Bytes> {
        let on_disk = || {
            let whole = file.under(&task.base);
            let paths = if whole.is_glob {
                Vec::from_iter(glob::glob_with(&whole.path, FileRef::GLOBBING).into_iter().flatten().flatten())
            } else {
                vec![Path::new(&whole.path).into()]
            };
            let entries = paths.into_iter().flat_map(|path| WalkDir::new(path).follow_links(true)).flatten();
            let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|file| file.is_file());
            Bytes(files.map(|file| file.len()).sum())
        };
        Some(self.custody(task, file).and_then(|file| file.size).unwrap_or_else(on_disk)).filter(|size| size.0 > 0)
    }
}
