//! A process that exists while guests are stopped, and ends them if their agent dies. Nobody else would wake them.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use gleaner_collectors::Process;
use rustix::process::Signal;

use super::family::signal_each;
use super::setting::own_program;

pub(super) struct Guard(Child);

impl Guard {
    pub(super) fn post() -> io::Result<Self> {
        let mut guard = Command::new(own_program()?);
        guard.args(["agent", "guard"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        guard.spawn().map(Self)
    }

    pub(super) fn entrust(&mut self, processes: &[Process]) {
        let lines = String::from_iter(processes.iter().map(|process| format!("{} {}\n", process.pid, process.started)));
        self.0.stdin.iter_mut().for_each(|pipe| drop(pipe.write_all(lines.as_bytes())));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Waiting closes its pipe, which it must not live to see.
        if self.0.kill().is_ok() {
            self.0.wait().ok();
        }
    }
}

/// The guard's own life. Its input ends when the agent does.
pub fn keep_guard() -> io::Result<()> {
    let named = |line: String| {
        let (pid, started) = line.split_once(' ')?;
        Some(Process { pid: pid.parse().ok()?, started: started.parse().ok()?, ..Process::default() })
    };
    signal_each(&Vec::from_iter(io::stdin().lines().map_while(Result::ok).filter_map(named)), Signal::KILL);
    Ok(())
}
