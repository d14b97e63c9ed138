//! What a sweep would have to move, by the sizes that `<files>` gives or that files have here.

use std::collections::BTreeMap;
use std::path::Path;

use walkdir::WalkDir;

use super::Sweep;
use crate::domain::{Bytes, FileRef, Freight, Luggage, Task};

impl Sweep {
    pub(crate) fn freight(&self) -> Freight {
        let mut freight = Freight::default();
        let mut disks = BTreeMap::new();
        for host in &self.hosts {
            let next = freight.links.len();
            let disk = host.disk.as_ref().map_or(next, |disk| *disks.entry(disk.name.as_str()).or_insert(next));
            freight.links.extend((disk == next).then(|| host.disk.as_ref().map(|disk| disk.link).unwrap_or_default()));
            freight.disks.push(disk);
        }
        let mut numbers: BTreeMap<FileRef, Option<usize>> = BTreeMap::new();
        for id in self.workload.tasks().filter(|&id| self.block(id).form.names_files()) {
            let task = self.task(id);
            let mut number = |file: &FileRef| {
                *numbers.entry(file.under(&task.base)).or_insert_with(|| {
                    let number = freight.sizes.len();
                    freight.sizes.push(self.size(&task, file)?);
                    let copies = self
                        .custody(&task, file)
                        .filter(|_| !self.is_product(&task, file))
                        .into_iter()
                        .flat_map(|file| &file.copies);
                    freight.copies.extend(copies.filter_map(|(disk, _)| Some((*disks.get(disk.as_str())?, number))));
                    Some(number)
                })
            };
            let is_sent = |file: &&FileRef| self.custody(&task, file).is_none_or(|file| file.transfer);
            let is_read_later = !self.workload.after(id).is_empty();
            let is_fetched = |file: &&FileRef| {
                self.custody(&task, file).is_none_or(|file| file.download || file.transfer && is_read_later)
            };
            let luggage = Luggage {
                sent: task.inputs.iter().filter(is_sent).filter_map(&mut number).collect(),
                fetched: task.outputs.iter().filter(is_fetched).filter_map(&mut number).collect(),
            };
            freight.luggage.extend((luggage != Luggage::default()).then_some((id, luggage)));
        }
        freight
    }

    fn size(&self, task: &Task, file: &FileRef) -> Option<Bytes> {
        let on_disk = || {
            let whole = file.under(&task.base);
            let paths = if whole.is_glob {
                Vec::from_iter(glob::glob_with(&whole.path, FileRef::GLOBBING).into_iter().flatten().flatten())
            } else {
                vec![Path::new(&whole.path).into()]
            };
            let entries = paths.into_iter().flat_map(|path| WalkDir::new(path).follow_links(true)).flatten();
            Bytes(
                entries
                    .filter_map(|entry| entry.metadata().ok())
                    .filter(|file| file.is_file())
                    .map(|file| file.len())
                    .sum(),
            )
        };
        Some(self.custody(task, file).and_then(|file| file.size).unwrap_or_else(on_disk)).filter(|size| size.0 > 0)
    }
}
