//! What a plan says of dependencies and files: its critical path, its transfers and its duplicates.

use gleaner_model::{Bytes, Shipment, TaskId};
use serde_json::{Value, json};

use super::plan::Planned;
use super::{count, printable};

/// Of a longer path, only both ends are named.
const MOST_NAMED: usize = 12;

impl Planned<'_> {
    pub(super) fn critical_path(&self) -> Vec<TaskId> {
        self.plan.critical_path(&self.sweep.workload)
    }

    fn bytes_moved(&self) -> Bytes {
        self.plan.shipments.iter().map(|shipment| self.freight.file(shipment.transfer.file).size).sum()
    }

    /// A sentence for each thing that there is to say.
    pub(super) fn graph_notes(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.critical_path().into_iter().map(|task| printable(&self.sweep.name(task))));
        if names.len() > MOST_NAMED {
            let middle = MOST_NAMED / 2..names.len() - MOST_NAMED / 2;
            names.splice(middle.clone(), [format!("({} more)", middle.len())]);
        }
        let (transfers, duplicates) = (self.plan.shipments.len(), self.plan.duplicates.len());
        let notes = [
            (!names.is_empty(), format!("The critical path is {}.", names.join(" -> "))),
            (transfers > 0, format!("It moves {} in {}.", self.bytes_moved(), count(transfers, "transfer"))),
            (duplicates > 0, format!("It saves transfers with {}.", count(duplicates, "duplicate task"))),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }

    pub(super) fn add_graph_fields(&self, fields: &mut Value) {
        let disks = self.sweep.disk_names();
        let transfers = self.plan.shipments.iter().map(|&Shipment { transfer, start, arrival, .. }| {
            let (file, disk) = (self.freight.file(transfer.file), disks[transfer.disk.index()]);
            json!({ "file": file.path, "bytes": file.size, "disk": disk, "way": transfer.way, "start": start, "end": arrival })
        });
        fields["transfers"] = transfers.collect();
        fields["bytes_moved"] = json!(self.bytes_moved());
        fields["critical_path"] = self.critical_path().into_iter().map(|task| self.sweep.name(task)).collect();
    }
}
