//! Batch hosts. The agent on the login host holds the queue, the files and the results as on any host, but hands each
//! attempt to one of its *glideins*: pilot jobs, in which this program runs tasks until its wall time is up.
//!
//! `Fleet` is the state, and knows no clock, file or command. The courier carries its mail, and the clerk runs the batch
//! system's commands.

mod clerk;
mod courier;
mod dialects;
mod fleet;
mod foreman;
mod glidein;
mod job;
mod mail;
mod placing;
mod sizing;
mod timekeeper;

pub(super) use foreman::Foreman;
pub use glidein::glide_in;

#[cfg(test)]
mod tests;
