//! The vocabulary: ids, units, hosts, tasks, owner load and the Gantt plan.

mod batch;
mod batch_log;
mod file;
mod freight;
mod graph;
mod grid;
mod host;
mod hours;
mod identity;
mod ids;
mod instruction;
mod load;
mod matching;
mod plan;
mod provenance;
mod storage;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod units;
mod walks;
mod workload;

pub use batch::{Backlog, BatchQueue, BatchSystem, Size, usable};
pub use batch_log::{BatchLog, LoggedJob};
pub use file::{Custody, FileRef, normalize};
pub use freight::{File, Freight, Luggage, Transfer, Way};
pub use graph::{Gate, Graph, Neighbours};
pub use grid::{Grid, Parameter, Values, scatter};
pub use host::{Access, Disk, Host, Ssh};
pub use hours::{Hours, Opening};
pub use ids::{AttemptId, DiskId, FileId, GateId, HostId, ProgramId, SweepId, TaskId, WishId};
pub use instruction::{Instruction, Phase, Renewal, RunVerdict, Urgency};
pub use load::{History, Monitor, Owners, Recording, Sample, ServiceTime, Source, Span};
pub use matching::{
    Attributes, Clause, Devices, Expression, Formula, Gpu, GpuGrant, GpuSet, Gpus, HOST_ATTRIBUTES, Kind, Market,
    Mismatch, Offer, Operator, Platform, Resource, Supply, TASK_ATTRIBUTES, Term, Value, Wish,
};
pub use plan::{Bar, Plan, Shipment, Verdict};
pub use provenance::{Meanwhile, Observation, Part, Provenance, Subject, code_ending, is_cache, is_of_the_system};
pub use storage::{Link, Spot, Storage};
pub use task::{Checkpoint, Task, Took};
pub use units::{Bytes, Moment, Probability, Seconds, Speed, Work};
pub use walks::Frontier;
pub use workload::{Certainty, Demand, Needs, Workload};

/// Environment variables by name.
pub type Environment = std::collections::BTreeMap<String, String>;
