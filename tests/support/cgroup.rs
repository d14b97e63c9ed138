//! A version 1 cgroup of one's own, inside the one that this process is in.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// `None` without root, or without that hierarchy.
    pub fn new(controller: &str) -> Option<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, own) = entries.find(|(names, _)| names.split(',').any(|name| name == controller))?;
        let name = format!("gleaner-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let folder = PathBuf::from(format!("/sys/fs/cgroup/{controller}{own}")).join(name);
        fs::create_dir(&folder).ok().map(|()| Self(folder))
    }

    /// Shell text that moves its shell in.
    pub fn entry(&self) -> String {
        format!("echo $$ >{}/cgroup.procs", self.0.display())
    }
}

impl Drop for Cgroup {
    /// Its last processes may take a moment to end.
    fn drop(&mut self) {
        for _ in 0..200 {
            fs::remove_dir(self.0.join("gleaner-idle")).ok();
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
