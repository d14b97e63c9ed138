//! Owners and guests on the machine that `tests/virtual-machine` starts, which has an ssh host for each of two users.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use gleaner_collectors::Process;
use rustix::process::{Pid, Signal, kill_process};

use super::{Lab, wait_until};

/// A command that keeps one CPU busy, and whose reads show how fast it goes.
pub const COMPUTING: &str = "sha256sum /dev/zero";
/// One that saves small changes to the disk, as an editor or a database does.
pub const SAVING: &str = "dd if=/dev/zero of=saved bs=4k oflag=dsync";
/// Shell text that writes to the disk as fast as it can, through the page cache.
pub const WRITING: &str = "while dd if=/dev/zero of=large bs=1M count=1000 2>/dev/null; do :; done";

/// One process of an owner's, in a login of its own.
pub struct OwnerProcess {
    pub pid: i32,
    login: Child,
}

impl OwnerProcess {
    pub fn start(user: &str, command: &str) -> Self {
        let mut login = Command::new("ssh");
        login.args([user, &format!("echo $$; exec {command}")]).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut login = login.spawn().unwrap();
        let mut pid = String::new();
        BufReader::new(login.stdout.as_mut().unwrap()).read_line(&mut pid).unwrap();
        Self { pid: pid.trim().parse().unwrap(), login }
    }

    pub fn signal(&self, signal: Signal) {
        // A panic here could hide the failure of a test that is unwinding.
        Pid::from_raw(self.pid).map(|pid| kill_process(pid, signal));
    }
}

impl Drop for OwnerProcess {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.login.wait().ok();
    }
}

/// Submits a task for each shell text to the user `guest`. Gives each task's first process once all have begun.
pub fn start_guests(lab: &Lab, texts: &[&str]) -> Vec<Process> {
    let marks = tempfile::tempdir().unwrap();
    fs::set_permissions(&marks, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let mark = |number: usize| marks.path().join(number.to_string());
    let task = |(number, text)| format!("<task shell='echo $$ >{}; {text}'/>", mark(number).display());
    lab.sweep(&format!(
        "<compute><host id='h' cpus='{}'><ssh server='guest'/></host></compute><tasks>{}</tasks>",
        texts.len(),
        String::from_iter(texts.iter().enumerate().map(task))
    ));
    lab.run(&["submit", "s.xml"]).exits(0);
    let leader = |number| Process::read(fs::read_to_string(mark(number)).ok()?.trim().parse().ok()?);
    wait_until("the guests start", || (0..texts.len()).all(|number| leader(number).is_some()));
    (0..texts.len()).filter_map(leader).collect()
}

pub fn group_of(process: &Process) -> PathBuf {
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", process.pid)).unwrap();
    format!("/sys/fs/cgroup{}", groups.trim().trim_start_matches("0::")).into()
}

/// Whether a signal has stopped the process.
pub fn is_stopped(process: &Process) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process.pid)).is_ok_and(|stat| stat.contains(") T "))
}
