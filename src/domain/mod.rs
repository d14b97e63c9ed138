//! The vocabulary: ids, units, hosts, tasks, owner load and the Gantt plan.

mod file;
mod freight;
mod grid;
mod host;
mod hours;
mod ids;
mod load;
mod plan;
mod task;
mod units;
mod workload;

pub(crate) use file::{Custody, FileRef, normalize};
pub(crate) use freight::{Freight, Link, Luggage};
pub(crate) use grid::{Grid, Parameter, Values, scatter};
pub(crate) use host::{Access, Disk, Host, Ssh};
pub(crate) use hours::{Hours, Opening};
pub(crate) use ids::{AttemptId, HostId, ProgramId, SweepId, TaskId};
pub(crate) use load::{History, Owners, Sample, ServiceTime};
pub(crate) use load::{Monitor, Recording, Source, Span};
pub(crate) use plan::{Bar, Plan, Verdict};
pub(crate) use task::{Checkpoint, Task, Took};
pub(crate) use units::{Bytes, Moment, Probability, Seconds, Speed, Work};
pub(crate) use workload::{Certainty, Demand, Needs, Workload};
