//! The HTTP API as its clients see it: the documents that it takes and gives, and a client.
//!
//! Start at [`client::Client`], which has a method for each route that the command uses. The routes themselves are in
//! `gleaner-http`, and nothing here depends on them or on the service.

pub mod client;
pub mod documents;

/// The start of every route's path.
pub const PREFIX: &str = "/api/v1";

/// The header in which a command names its ssh agent's socket, for hosts whose own agent has gone.
pub const SSH_AGENT_HEADER: &str = "gleaner-ssh-agent";

/// The most tasks that the API gives in one page.
pub const LARGEST_PAGE: u32 = 10_000;
