//! What clients can have the service do. Each function checks its arguments, does any slow work itself, and sends the
//! loop a request (`core/requests.rs`). Once it has returned, the change outlasts the service.

mod clean;
mod hosts;
mod settings;
mod sharing;
mod sweeps;

pub use clean::{clean, remove_logs};
pub use hosts::{add_hosts, drain, enable, remove_host};
pub use settings::change_settings;
pub use sharing::{change_account, change_sharing, release, remove_account, reserve};
pub use sweeps::{cancel, forget, pause, retry};

pub use crate::submit::intake::submit;
