//! Decides which files are an attempt's outputs, and whether they are whole. Nothing here touches a disk: the caller
//! gives a [`Listing`], from `stat` or from a shell. Start reading at [`Baseline`].

mod baseline;
mod leftovers;
mod listing;

pub use baseline::Baseline;
pub use leftovers::{LeftoverScan, Leftovers};
pub use listing::{FileStatus, Listing, nanoseconds};
