//! `result.json`: a result that has to wait for the service. Each is kept in its attempt's folder, where a later agent
//! finds it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use gleaner_model::Seconds;
use gleaner_protocol::{AttemptReport, Order};
use serde::{Deserialize, Serialize};

const FILE: &str = "result.json";
const VERSION: u32 = 1;

/// An attempt that has ended. A later version of gleaner may find this, so it must stay readable.
#[derive(Serialize, Deserialize)]
pub(crate) struct AttemptResult {
    version: u32,
    order: Arc<Order>,
    report: AttemptReport,
    /// When the attempt ended by this host's clock, with which alone it is compared.
    ended: SystemTime,
}

impl AttemptResult {
    pub(crate) fn new(order: Arc<Order>, report: AttemptReport) -> Self {
        Self { version: VERSION, order, report, ended: SystemTime::now() }
    }

    pub(crate) fn order(&self) -> &Arc<Order> {
        &self.order
    }

    pub(crate) fn report(&self) -> &AttemptReport {
        &self.report
    }

    /// The time since the attempt ended, or zero if the clock has been set back.
    pub(crate) fn age(&self) -> Seconds {
        self.ended.elapsed().unwrap_or_default().into()
    }

    /// Spools the result. The task's files reach the disk first, so that a power cut cannot leave a result without
    /// them.
    pub(crate) fn write(&self) -> io::Result<()> {
        let Self { order, report, .. } = self;
        let files = report.produced.outputs.iter().chain(&report.produced.saved).map(|entry| order.locate(&entry.path));
        for path in files.chain([order.stdout_file()]) {
            // A file that cannot be opened fails to be fetched, which the service reports.
            if let Ok(file) = File::open(path) {
                file.sync_all()?;
            }
        }
        let mut file = File::create(Self::path_in(order.folder.as_ref()))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()
    }

    /// The result in an attempt's folder. `None` if the attempt had not ended, or its agent ended while it wrote the
    /// file.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let result: Self = serde_json::from_slice(&fs::read(Self::path_in(folder)).ok()?).ok()?;
        (result.version <= VERSION).then_some(result)
    }

    /// Where a result is spooled, in its attempt's folder.
    pub(crate) fn path_in(folder: &Path) -> PathBuf {
        folder.join(FILE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// A result with every optional field.
    const VERSION_1: &str = include_str!("result_v1.json");
    const EXITS: [&str; 7] = [
        r#"{"Signal": 9}"#,
        r#""TimedOut""#,
        r#""Stopped""#,
        r#"{"Evicted": "why"}"#,
        r#"{"Refused": "why"}"#,
        r#"{"DiskFull": "/data"}"#,
        r#"{"Incomplete": "why"}"#,
    ];

    /// What this version writes, after it has read the result.
    fn rewritten(result: &Value) -> Value {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("result.json"), result.to_string()).unwrap();
        serde_json::to_value(AttemptResult::read(folder.path()).unwrap()).unwrap()
    }

    #[test]
    fn version_1_of_a_result_is_read_and_written_with_the_same_fields() {
        let mut result: Value = serde_json::from_str(VERSION_1).unwrap();
        assert_eq!(rewritten(&result), result);
        for exit in EXITS {
            result["report"]["exit"] = serde_json::from_str(exit).unwrap();
            assert_eq!(rewritten(&result), result);
        }
    }
}
