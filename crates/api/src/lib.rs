//! The HTTP API as its clients see it: the documents that it takes and gives, and a client.
//!
//! Start at [`client::Client`], which has a method for each route that the command uses. The routes themselves are in
//! `gleaner-http`, and nothing here depends on them or on the service.

pub mod client;
pub mod documents;

use gleaner_model::Credential;

/// The start of every route's path.
pub const PREFIX: &str = "/api/v1";

/// The most tasks that the API gives in one page.
pub const LARGEST_PAGE: u32 = 10_000;

/// The header in which each command tells the service where it has this credential, for the sweeps whose own has gone.
pub fn credential_header(credential: Credential) -> &'static str {
    match credential {
        Credential::SshAgent => "gleaner-ssh-agent",
        Credential::KerberosTickets => "gleaner-kerberos-tickets",
    }
}
