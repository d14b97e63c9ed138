//! The way to each group of tables: `store.sweeps().find(..)` reads, and `batch.sweeps().put(..)` adds to a commit.
//!
//! A `…Tables` type borrows the store. Its methods read, or write at once in a transaction of their own. A `…Writes`
//! type borrows a batch, and what its methods add is stored when the batch is committed.
//!
//! | Group | Tables |
//! |---|---|
//! | `attempts` | `attempts`, `assignments` |
//! | `charts` | `charts` |
//! | `costs` | `costs`, `forecasts` |
//! | `grants` | `grants` |
//! | `history` | `samples`, `asked` |
//! | `hosts` | `hosts`, `platforms`, `kept` |
//! | `intermediates` | `intermediates`, `fingerprints`, `links` |
//! | `outputs` | `written`, `replaceable`, `parked`, `folders` |
//! | `pool` | `pool`, `drained`, `notifications` |
//! | `results` | `results`, `provenances`, `listings`, `side_files`, `families`, `unread_sweeps` |
//! | `runs` | Reads `attempts` and `results` |
//! | `sharing` | `accounts`, `reservations` |
//! | `sweeps` | `sweeps`, `descriptions`, `task_snapshots`, `notes`, `checkpoints`, `identity` |
//! | `waits` | `waits` |

use crate::{
    Store, WriteBatch, attempts, charts, costs, grants, history, hosts, intermediates, outputs, pool, results, runs,
    sharing, splits, sweeps,
};

impl Store {
    pub fn attempts(&self) -> attempts::AttemptTables<'_> {
        attempts::AttemptTables { store: self }
    }

    pub fn charts(&self) -> charts::ChartTables<'_> {
        charts::ChartTables { store: self }
    }

    pub fn costs(&self) -> costs::CostTables<'_> {
        costs::CostTables { store: self }
    }

    pub fn intermediates(&self) -> intermediates::IntermediateTables<'_> {
        intermediates::IntermediateTables { store: self }
    }

    pub fn grants(&self) -> grants::GrantTables<'_> {
        grants::GrantTables { store: self }
    }

    pub fn growth(&self) -> crate::growth::GrowthTables<'_> {
        crate::growth::GrowthTables { store: self }
    }

    pub fn history(&self) -> history::HistoryTables<'_> {
        history::HistoryTables { store: self }
    }

    pub fn hosts(&self) -> hosts::HostTables<'_> {
        hosts::HostTables { store: self }
    }

    pub fn pool(&self) -> pool::PoolTables<'_> {
        pool::PoolTables { store: self }
    }

    pub fn results(&self) -> results::ResultTables<'_> {
        results::ResultTables { store: self }
    }

    pub fn runs(&self) -> runs::RunTables<'_> {
        runs::RunTables { store: self }
    }

    pub fn sharing(&self) -> sharing::SharingTables<'_> {
        sharing::SharingTables { store: self }
    }

    pub fn splits(&self) -> splits::SplitTables<'_> {
        splits::SplitTables { store: self }
    }

    pub fn sweeps(&self) -> sweeps::SweepTables<'_> {
        sweeps::SweepTables { store: self }
    }

    pub fn waits(&self) -> hosts::WaitTables<'_> {
        hosts::WaitTables { store: self }
    }

    pub fn outputs(&self) -> outputs::OutputTables<'_> {
        outputs::OutputTables { store: self }
    }
}

impl WriteBatch {
    pub fn attempts(&mut self) -> attempts::AttemptWrites<'_> {
        attempts::AttemptWrites { batch: self }
    }

    pub fn charts(&mut self) -> charts::ChartWrites<'_> {
        charts::ChartWrites { batch: self }
    }

    pub fn intermediates(&mut self) -> intermediates::IntermediateWrites<'_> {
        intermediates::IntermediateWrites { batch: self }
    }

    pub fn grants(&mut self) -> grants::GrantWrites<'_> {
        grants::GrantWrites { batch: self }
    }

    pub fn hosts(&mut self) -> hosts::HostWrites<'_> {
        hosts::HostWrites { batch: self }
    }

    pub fn pool(&mut self) -> pool::PoolWrites<'_> {
        pool::PoolWrites { batch: self }
    }

    pub fn results(&mut self) -> results::ResultWrites<'_> {
        results::ResultWrites { batch: self }
    }

    pub fn sharing(&mut self) -> sharing::SharingWrites<'_> {
        sharing::SharingWrites { batch: self }
    }

    pub fn splits(&mut self) -> splits::SplitWrites<'_> {
        splits::SplitWrites { batch: self }
    }

    pub fn sweeps(&mut self) -> sweeps::SweepWrites<'_> {
        sweeps::SweepWrites { batch: self }
    }

    pub fn outputs(&mut self) -> outputs::OutputWrites<'_> {
        outputs::OutputWrites { batch: self }
    }
}
