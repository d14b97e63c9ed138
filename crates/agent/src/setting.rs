//! What a sweep's `setup` leaves behind for its tasks: variables, limits and the file mode mask.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use gleaner_protocol::shell::{call, functions, last_words};
use gleaner_protocol::{SweepSetup, find_program};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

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
pub(super) struct Setting {
    variables: BTreeMap<OsString, OsString>,
    /// Unless they are the agent's own.
    pub(super) bounds: Option<Bounds>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Bounds {
    limits: [(Option<u64>, Option<u64>); LIMITS.len()],
    mask: u32,
}

type Description = (Vec<(OsString, OsString)>, Bounds);

/// Prints this process's own setting. It has only one thread, so it can read the mask by changing it.
pub fn describe() -> io::Result<()> {
    let limits = LIMITS.map(getrlimit).map(|limit| (limit.current, limit.maximum));
    let description: Description =
        (env::vars_os().collect(), Bounds { limits, mask: umask(Mode::empty()).as_raw_mode() as _ });
    io::stdout().write_all(&serde_json::to_vec(&description)?)
}

/// Its file may have been replaced since it started.
pub(super) fn own_program() -> io::Result<PathBuf> {
    let running = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    if running.exists() { Ok(running) } else { env::current_exe() }
}

/// Runs shell text with the functions of `host.sh`, and gives what it prints. `$0` is this program.
pub(super) fn execute(script: &str, variables: Option<&BTreeMap<OsString, OsString>>) -> Result<Vec<u8>, String> {
    let failed = |error: io::Error| format!("cannot run sh: {error}");
    let itself = own_program().map_err(failed)?;
    // Not pipes: something that `setup` starts may hold them open.
    let [mut stdout, mut stderr] = [scratch().map_err(failed)?, scratch().map_err(failed)?];
    let mut shell = Command::new("/bin/sh");
    if let Some(variables) = variables {
        shell.env_clear().envs(variables);
    }
    shell.arg("-c").arg(format!("{}cd 2>/dev/null\n{script}", functions())).arg(itself).stdin(Stdio::null());
    let status = shell.stdout(stdout.try_clone().map_err(failed)?).stderr(stderr.try_clone().map_err(failed)?).status();
    let [stdout, stderr] = [&mut stdout, &mut stderr].map(|file| {
        let mut bytes = Vec::new();
        io::Seek::rewind(file).and_then(|()| io::Read::read_to_end(file, &mut bytes)).ok();
        bytes
    });
    if status.map_err(failed)?.success() { Ok(stdout) } else { Err(last_words(&String::from_utf8_lossy(&stderr))) }
}

#[cfg(target_os = "linux")]
pub(super) fn scratch() -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("gleaner", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn scratch() -> io::Result<std::fs::File> {
    tempfile::tempfile()
}

impl Setting {
    pub(super) fn of(admission: &SweepSetup) -> Result<Self, String> {
        let variables = match &admission.environment {
            Some(given) => given.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            None => env::vars_os().collect(),
        };
        let Some(setup) = &admission.setup else { return Ok(Self { variables, bounds: None }) };
        let after = |setup: &str| {
            let printed =
                execute(&format!("{} \"$0\" agent describe", call("after_setup", [setup])), Some(&variables))?;
            serde_json::from_slice::<Description>(&printed).map_err(|_| "setup ends the shell that runs it".to_owned())
        };
        let ((_, own), (variables, bounds)) = (after("")?, after(setup)?);
        Ok(Self { variables: variables.into_iter().collect(), bounds: Some(bounds).filter(|&bounds| bounds != own) })
    }

    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(OsStr::new(name)).cloned()
    }

    pub(super) fn lacks(&self, program: &str) -> bool {
        find_program(program, Path::new("/"), self.variable("PATH")).is_none()
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }
}

impl Bounds {
    /// The soft limit on the size of a file, in bytes.
    pub(super) fn file_size(self) -> Option<u64> {
        LIMITS.into_iter().zip(self.limits).find(|(resource, _)| *resource == Resource::Fsize)?.1.0
    }

    /// On this process. It makes only system calls, and allocates nothing.
    pub(super) fn impose(&self) -> io::Result<()> {
        umask(Mode::from_raw_mode(self.mask as _));
        let mut limits = LIMITS.into_iter().zip(self.limits);
        Ok(limits.try_for_each(|(resource, (current, maximum))| setrlimit(resource, Rlimit { current, maximum }))?)
    }
}
