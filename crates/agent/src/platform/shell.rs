//! Running other programs, and taking what they print.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use gleaner_protocol::RemoteError;
use gleaner_protocol::shell::{functions, stderr_summary};

/// A path that runs this very program, even if its file has been replaced since it started.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    let running = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    if running.exists() { Ok(running) } else { std::env::current_exe() }
}

/// Runs shell text with the functions of `host.sh`, and gives what it prints. `$0` is this program. `variables`, if
/// given, replace the agent's own.
pub(crate) fn execute(script: &str, variables: Option<&BTreeMap<OsString, OsString>>) -> Result<Vec<u8>, RemoteError> {
    let output = run_sh(script, variables).map_err(|error| RemoteError::io("cannot run sh", &error))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(RemoteError::from_printed(stderr_summary(&String::from_utf8_lossy(&output.stderr))))
}

fn run_sh(script: &str, variables: Option<&BTreeMap<OsString, OsString>>) -> io::Result<Output> {
    let stdout = Capture::new()?;
    let stderr = Capture::new()?;
    let mut shell = Command::new("/bin/sh");
    if let Some(variables) = variables {
        shell.env_clear().envs(variables);
    }
    shell.arg("-c").arg(format!("{}cd 2>/dev/null\n{script}", functions())).arg(own_program()?);
    let status = shell.stdin(Stdio::null()).stdout(stdout.writer()?).stderr(stderr.writer()?).status()?;
    Ok(Output { status, stdout: stdout.into_bytes()?, stderr: stderr.into_bytes()? })
}

/// A nameless file that takes what a program prints. A pipe would not do, as something that the program starts, such as
/// a server from `setup`, may hold it open.
pub(super) struct Capture(File);

impl Capture {
    #[cfg(target_os = "linux")]
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create("gleaner", rustix::fs::MemfdFlags::CLOEXEC)?.into()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    pub(super) fn writer(&self) -> io::Result<File> {
        self.0.try_clone()
    }

    pub(super) fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.rewind()?;
        self.0.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
