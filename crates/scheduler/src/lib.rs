//! Decides which task runs where and when.

pub mod dispatch;
pub mod engine;
pub mod fairshare;
pub mod forecast;
pub mod policies;
#[cfg(test)]
mod scenario;
pub mod simulate;
pub mod tasks;
