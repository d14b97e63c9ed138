//! A process that exists while guests are paused, and kills them if their agent dies. Nobody else would resume them.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use gleaner_collectors::Process;
use rustix::process::Signal;

use crate::diagnostics::warn_on_error;
use crate::platform::processes::signal_each;
use crate::platform::shell::own_program;

pub(crate) struct Watchdog(Child);

impl Watchdog {
    pub(super) fn start() -> io::Result<Self> {
        let mut command = Command::new(own_program()?);
        command.args(["agent", "guard"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self)
    }

    /// Adds to the processes that the watchdog is to kill.
    pub(super) fn watch(&mut self, processes: &[Process]) {
        let lines = String::from_iter(processes.iter().map(|process| format!("{} {}\n", process.pid, process.started)));
        if let Some(pipe) = &mut self.0.stdin {
            warn_on_error(pipe.write_all(lines.as_bytes()), "cannot tell the watchdog of paused tasks");
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the watchdog's pipe, which it must not live to see. It only reaps a process that is dying.
        if self.0.kill().is_ok() {
            self.0.wait().ok();
        }
    }
}

/// Runs `gleaner agent guard`, the watchdog itself. Its input ends when the agent does.
pub fn run_watchdog() -> io::Result<()> {
    let named = |line: String| {
        let (pid, started) = line.split_once(' ')?;
        Some(Process { pid: pid.parse().ok()?, started: started.parse().ok()?, ..Process::default() })
    };
    signal_each(&Vec::from_iter(io::stdin().lines().map_while(Result::ok).filter_map(named)), Signal::KILL);
    Ok(())
}
