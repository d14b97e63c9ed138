//! Ids are indexes into one sweep's lists. A `TaskId` names its task for as long as the sweep is kept, as `numbering.rs`
//! describes. The other indexes hold for one version of the sweep, and are never stored.

use serde::{Deserialize, Serialize};

macro_rules! index_id {
    ($name:ident) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            pub const fn new(index: usize) -> Self {
                Self(index as u32)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index_id!(TaskId);
index_id!(HostId);
index_id!(GateId);
index_id!(FileId);
index_id!(DiskId);
index_id!(RequirementsId);

/// Tasks that run one program share what is learned about its cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramId(pub u32);

/// A sweep's number in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SweepId(pub i64);

/// One run of a task, numbered in order of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId(pub u64);
