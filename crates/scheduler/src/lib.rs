//! Decides which task runs where and when. The crate does no I/O and reads no clock, and its random draws are seeded.
//!
//! Start with [`tasks`], and then with [`engine::Engine`]. Each module uses only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | [`tasks`] | The state of each task of a sweep, with its transitions, its recovery and its revision |
//! | [`policies`] | A static plan from a workload and a pool of hosts |
//! | [`fairshare`] | Which of several sweeps goes first |
//! | [`leases`] | For how long a host that is out of reach keeps its tasks |
//! | [`engine`] | One sweep as it runs: follows, repairs and improves its plan |
//! | [`simulate`] | An engine with virtual hosts and virtual time |
//! | [`forecast`] | The distribution of a sweep's end, from many simulations |
//! | [`dispatch`] | Several sweeps' engines, and real hosts that may be out of reach |

pub mod dispatch;
pub mod engine;
pub mod fairshare;
pub mod forecast;
pub mod leases;
pub mod policies;
#[cfg(test)]
mod scenario;
pub mod simulate;
pub mod tasks;
