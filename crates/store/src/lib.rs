//! What outlasts the service, in one SQLite file: sweeps and their attempts, hosts and their history, results and
//! costs.
//!
//! Start at `database`, which opens the file and holds its connections, and then at `tables`, which leads to each group
//! of tables. `store.results().current(..)` reads or writes at once. `batch.results().finish(..)` adds to a
//! [`WriteBatch`], which [`Store::commit`] stores whole or not at all. The `.sql` files have the schema, and
//! `migrations` their order.

mod attempts;
mod batch;
mod charts;
mod costs;
mod database;
mod error;
mod grants;
mod growth;
mod history;
mod hosts;
mod intermediates;
mod machine_lock;
mod migrations;
mod outputs;
mod pool;
mod results;
mod runs;
mod sharing;
mod splits;
mod sweeps;
mod tables;

pub use attempts::{AssignmentRow, AttemptFilter, AttemptOutcome, AttemptRow};
pub use batch::WriteBatch;
pub use costs::FirstForecast;
pub use database::Store;
pub use error::StoreError;
pub use grants::GrantRow;
pub use history::Imported;
pub use hosts::{HostKey, KnownHost};
pub use intermediates::Fingerprint;
pub use migrations::StoreVintage;
pub use outputs::{FileStamp, FolderMark, OutputFile, PublishStage};
pub use results::{CarryOverTarget, CurrentResult, Digest, NewResult, StdoutLog};
pub use runs::{PastResult, ResultVersion, RunRecord};
pub use sharing::{AccountRecord, ReservationRecord, UsageRecord};
pub use splits::Contribution;
pub use sweeps::{Description, Flaws, StoredSweep, SweepEnd, SweepRecord, SweepSettings};
