//! The types that every layer shares: ids, units, hosts, tasks, owner load and the Gantt plan. Nothing here does I/O.
//!
//! Start with [`Task`] (what to run) and [`Host`] (where). A scheduler sees tasks only as a [`Workload`], and answers
//! with a [`Plan`]. [`MatchTable`] says which hosts meet which tasks' requirements, and [`Provenance`] what a result
//! was made from.

mod attempt;
mod batch_log;
mod file;
mod file_graph;
mod graph;
mod grid;
mod host;
mod ids;
mod instruction;
mod load;
mod matching;
pub mod mirror;
mod numbering;
mod plan;
mod provenance;
mod records;
mod split;
mod storage;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod units;
mod walks;
mod workload;

pub use attempt::{AttemptEnd, EndReason};
pub use batch_log::{BatchLog, LoggedJob};
pub use file::{FilePlacement, FileRef, normalize};
pub use file_graph::{DataFile, Direction, FileGraph, TaskFiles, Transfer};
pub use graph::{Gate, Graph, Neighbours};
pub use grid::{Grid, Parameter, Values, scatter};
pub use host::{
    Access, BatchBacklog, BatchQueue, BatchSystem, ClockChange, Credential, Disk, Host, Hours, PilotSize, Ssh,
    WeeklyWindow, Zone, usable_walltime,
};
pub use ids::{AttemptId, DiskId, FileId, GateId, HostId, ProgramId, RequirementsId, SweepId, TaskId};
pub use instruction::{Instruction, Phase, Renewal, Urgency};
pub use load::{
    History, LoadRecording, LoadSource, Monitor, Outage, OutageCause, OwnerLoad, Sample, ServiceTime, Span,
};
pub use matching::{
    Attributes, Clause, Expression, Formula, FreeResources, Gpu, GpuAllocator, GpuGrant, GpuSet, Gpus, HOST_ATTRIBUTES,
    HostMatch, MatchTable, Mismatch, Operator, Platform, Requirements, Resource, TASK_ATTRIBUTES, Term, Value,
    ValueKind,
};
pub use numbering::Numbering;
pub use plan::{Bar, HostSelection, Plan, PlannedTransfer};
pub use provenance::{
    ChangeDuringRun, Observation, Provenance, ProvenanceEntry, Subject, code_ending, is_cache, is_of_the_system,
};
pub use records::{RecordScanner, ScannedFile};
pub use split::{Chunk, Cut, Division, Extent, RecordBoundary, RecordFormat, Split, merge_spans};
pub use storage::{Link, Location, Storage};
pub use task::{Checkpoint, ResourceUsage, Task, TaskFolder, Timeout};
pub use units::{Bytes, Moment, Probability, Seconds, Speed, Work};
pub use walks::Frontier;
pub use workload::{Certainty, Needs, TaskDemand, Workload};

/// Environment variables by name.
pub type Environment = std::collections::BTreeMap<String, String>;
