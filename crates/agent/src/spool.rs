//! Results that have to wait for the service. Each is kept in its attempt's folder, where a later agent finds it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use gleaner_model::Seconds;
use gleaner_protocol::{AttemptReport, Order};
use serde::{Deserialize, Serialize};

const FILE: &str = "result.json";
const VERSION: u32 = 1;

/// A later version may find this, so it must stay readable.
#[derive(Serialize, Deserialize)]
pub(super) struct Finished {
    version: u32,
    pub(super) order: Arc<Order>,
    pub(super) report: AttemptReport,
    /// On this host's clock, and only ever compared with that.
    ended: SystemTime,
}

impl Finished {
    pub(super) fn new(order: Arc<Order>, report: AttemptReport) -> Self {
        Self { version: VERSION, order, report, ended: SystemTime::now() }
    }

    pub(super) fn age(&self) -> Seconds {
        self.ended.elapsed().unwrap_or_default().into()
    }

    /// Its files reach the disk first, so that a power cut cannot leave a result without them.
    pub(super) fn write(&self) -> io::Result<()> {
        let Self { order, report, .. } = self;
        let files = report.harvest.outputs.iter().chain(&report.harvest.saved).map(|entry| order.locate(&entry.path));
        files
            .chain([order.stdout_file()])
            .filter_map(|path| File::open(path).ok())
            .try_for_each(|file| file.sync_all())?;
        let mut file = File::create(Path::new(&order.folder).join(FILE))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()
    }

    /// `None` if the attempt had not ended, or that was being written just as its agent did.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok().filter(|found: &Self| found.version <= VERSION)
    }
}

pub(super) fn remove(folder: &str) {
    fs::remove_file(Path::new(folder).join(FILE)).ok();
}
