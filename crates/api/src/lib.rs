//! The HTTP API as its clients see it: the documents that it takes and gives, and a client.
//!
//! Start at [`client::Client`], which has a method for each route that the command uses. The routes themselves are in
//! `gleaner-http`, and nothing here depends on them or on the service.

pub mod client;
pub mod documents;

/// The start of every route's path.
pub const PREFIX: &str = "/api/v1";

/// The most tasks that the API gives in one page.
pub const LARGEST_PAGE: u32 = 10_000;

/// Something that ssh logs in with, and that may end with the user's own login. Each command tells the service where it
/// has its own, for the sweeps whose have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential {
    SshAgent,
    KerberosTickets,
}

impl Credential {
    pub const ALL: [Self; 2] = [Self::SshAgent, Self::KerberosTickets];

    pub fn variable(self) -> &'static str {
        match self {
            Self::SshAgent => "SSH_AUTH_SOCK",
            Self::KerberosTickets => "KRB5CCNAME",
        }
    }

    pub fn header(self) -> &'static str {
        match self {
            Self::SshAgent => "gleaner-ssh-agent",
            Self::KerberosTickets => "gleaner-kerberos-tickets",
        }
    }
}
