//! The dispatcher's decisions. Each reads the [`Cluster`](super::cluster::Cluster) and says what should be done, and the
//! dispatcher then does it.

pub(super) mod availability;
pub(super) mod leases;
pub(super) mod preemption;
pub(super) mod prefetch;
pub(super) mod projection;
