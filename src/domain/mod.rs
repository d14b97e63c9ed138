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
mod load;
mod matching;
mod plan;
mod provenance;
mod storage;
mod task;
mod units;
mod walks;
mod workload;

pub(crate) use batch::{Backlog, BatchQueue, BatchSystem, Size, usable};
pub(crate) use batch_log::{BatchLog, LoggedJob};
pub(crate) use file::{Custody, FileRef, normalize};
pub(crate) use freight::{File, Freight, Luggage, Transfer, Way};
pub(crate) use graph::{Gate, Graph, Neighbours};
pub(crate) use grid::{Grid, Parameter, Values, scatter};
pub(crate) use host::{Access, Disk, Host, Ssh};
pub(crate) use hours::{Hours, Opening};
pub(crate) use ids::{AttemptId, DiskId, FileId, GateId, HostId, ProgramId, SweepId, TaskId, WishId};
pub(crate) use load::{History, Owners, Sample, ServiceTime};
pub(crate) use load::{Monitor, Recording, Source, Span};
pub(crate) use matching::{Attributes, Clause, Expression, Formula, Kind, Operator, Term, Value};
pub(crate) use matching::{Devices, Gpu, GpuGrant, GpuSet, Gpus, HOST_ATTRIBUTES, Platform, TASK_ATTRIBUTES};
pub(crate) use matching::{Market, Mismatch, Offer, Resource, Supply, Wish};
pub(crate) use plan::{Bar, Plan, Shipment, Verdict};
pub(crate) use provenance::{
    Meanwhile, Observation, Part, Provenance, Subject, code_ending, is_cache, is_of_the_system,
};
pub(crate) use storage::{Link, Spot, Storage};
pub(crate) use task::{Checkpoint, Task, Took};
pub(crate) use units::{Bytes, Moment, Probability, Seconds, Speed, Work};
pub(crate) use walks::Frontier;
pub(crate) use workload::{Certainty, Demand, Needs, Workload};
