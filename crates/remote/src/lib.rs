//! `--server`: a command that is typed on a *client* runs on a *server*, in a *mirror* of the client's files.
//!
//! ```text
//!  client                           server
//! ┌────────┐          ┌───────┐     ┌─────────┐     ┌─────────┐
//! │ client │── ssh ──▶│ relay │────▶│ command │────▶│ service │
//! └────────┘          └───────┘     └─────────┘     └─────────┘
//!   files               mirror ◀──── inputs and outputs ───┘
//! ```
//!
//! The service treats the mirror as any other folder, so the rules for results hold there as they are. What is left to
//! this crate is to keep the mirror and the client's files alike. The client decides all of that, and the relay only
//! does as it is told, so a server can neither read nor write a file that the user's sweeps do not name.
//!
//! Start at [`Visit`], in `client`. `server` is the relay, `wire` has the messages, and `tree` is what both ends do with
//! files. [`Relayed`] is the command's way to ask its client for something.

mod client;
mod error;
mod relayed;
mod server;
mod tree;
mod tunnel;
mod wire;

pub use client::{Errand, Keyboard, Server, Visit};
pub use error::RemoteError;
pub use relayed::Relayed;
pub use server::attend;
pub use wire::{FetchMode, Fetched, GREETING, Invocation};
