//! What a sweep's `setup` leaves behind for its tasks: variables, limits and the file mode mask.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;

use gleaner_protocol::shell::call;
use gleaner_protocol::{RemoteError, SweepSetup, find_program};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

use crate::platform::shell::execute;

const LIMITS: [Resource; 8] = [
    Resource::Stack,
    Resource::Core,
    Resource::Nofile,
    Resource::As,
    Resource::Data,
    Resource::Fsize,
    Resource::Cpu,
    Resource::Nproc,
];

#[derive(Default)]
pub(crate) struct TaskEnvironment {
    variables: BTreeMap<OsString, OsString>,
    /// The limits and the mask, unless they are the agent's own.
    limits: Option<ProcessLimits>,
}

/// What `ulimit` and `umask` set.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct ProcessLimits {
    /// The soft and the hard limit on each of `LIMITS`.
    limits: [(Option<u64>, Option<u64>); LIMITS.len()],
    mask: u32,
}

type Description = (Vec<(OsString, OsString)>, ProcessLimits);

/// Runs `gleaner agent describe`, which prints its own variables, limits and mask. That process has only one thread, so
/// it can read the mask by changing it.
pub fn describe_environment() -> io::Result<()> {
    let limits = LIMITS.map(getrlimit).map(|limit| (limit.current, limit.maximum));
    let description: Description =
        (env::vars_os().collect(), ProcessLimits { limits, mask: umask(Mode::empty()).as_raw_mode() as _ });
    io::stdout().write_all(&serde_json::to_vec(&description)?)
}

impl TaskEnvironment {
    /// Runs the sweep's `setup`, if it has one, and then `describe` in the shell that it leaves.
    pub(crate) fn after_setup(sweep: &SweepSetup) -> Result<Self, RemoteError> {
        let variables = match &sweep.environment {
            Some(given) => given.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            None => env::vars_os().collect(),
        };
        let Some(setup) = &sweep.setup else { return Ok(Self { variables, limits: None }) };
        let after = |setup: &str| {
            let printed =
                execute(&format!("{} \"$0\" agent describe", call("after_setup", [setup])), Some(&variables))?;
            serde_json::from_slice::<Description>(&printed)
                .map_err(|_| RemoteError::other("setup ends the shell that runs it; take `exit` and `exec` out of it"))
        };
        let (_, own) = after("")?;
        let (variables, limits) = after(setup)?;
        Ok(Self { variables: variables.into_iter().collect(), limits: Some(limits).filter(|&limits| limits != own) })
    }

    pub(super) fn limits(&self) -> Option<ProcessLimits> {
        self.limits
    }

    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(OsStr::new(name)).cloned()
    }

    pub(crate) fn lacks(&self, program: &str) -> bool {
        find_program(program, Path::new("/"), self.variable("PATH")).is_none()
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl ProcessLimits {
    /// The soft limit on the size of a file, in bytes.
    pub(super) fn file_size(self) -> Option<u64> {
        LIMITS.into_iter().zip(self.limits).find(|(resource, _)| *resource == Resource::Fsize)?.1.0
    }

    /// Sets the limits and the mask on this process. This makes only system calls, and allocates nothing.
    pub(super) fn impose(&self) -> io::Result<()> {
        umask(Mode::from_raw_mode(self.mask as _));
        for (resource, (current, maximum)) in LIMITS.into_iter().zip(self.limits) {
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}
