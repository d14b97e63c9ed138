//! What ssh logs in with.

/// Something that ssh logs in with, and that may end with the user's own login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Credential {
    SshAgent,
    KerberosTickets,
}

impl Credential {
    pub const ALL: [Self; 2] = [Self::SshAgent, Self::KerberosTickets];

    /// The environment variable that says where the credential is.
    pub fn variable(self) -> &'static str {
        match self {
            Self::SshAgent => "SSH_AUTH_SOCK",
            Self::KerberosTickets => "KRB5CCNAME",
        }
    }
}
