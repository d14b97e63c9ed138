//! A laptop and its server, which share no files.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;

use super::{Finished, Lab, Pool};

/// The lab is the laptop, and the pool's `h0` is the server.
pub struct Laptop {
    pub lab: Lab,
    pub pool: Pool,
}

impl Laptop {
    /// With so many hosts besides the server.
    pub fn with_hosts(hosts: usize) -> Self {
        let lab = Lab::new();
        Self { pool: Pool::apart_from(&lab, 1 + hosts), lab }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab.command(arguments);
        command.env("GLEANER_SERVER", "h0").env("GLEANER_SERVER_CONFIG", self.pool.config());
        command
    }

    /// With `--json`.
    pub fn start(&self, arguments: &[&str]) -> Child {
        self.command(&[&["--json"], arguments].concat()).spawn().unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.start(arguments))
    }

    /// The server's state folder.
    pub fn server_state(&self) -> PathBuf {
        self.pool.home(0).join(".local/state/gleaner")
    }

    /// The pid of the server's service, if one is running.
    pub fn service(&self) -> Option<u32> {
        let lock = File::open(self.server_state().join("service.lock")).ok()?;
        lock.try_lock_shared().err()?;
        Some(serde_json::from_reader::<_, Value>(lock).ok()?["pid"].as_u64()? as u32)
    }

    /// The command as it would be typed on the server itself.
    pub fn on_server(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab.command(arguments);
        command.current_dir(self.pool.home(0)).env("GLEANER_HOME", self.server_state());
        command
    }
}

impl Drop for Laptop {
    /// A test that fails must not leave its sweeps running.
    fn drop(&mut self) {
        if self.service().is_some() {
            let listed = self.on_server(&["--json", "status"]).output().map(|done| done.stdout).unwrap_or_default();
            let listed: Value = serde_json::from_slice(&listed).unwrap_or_default();
            for sweep in listed["sweeps"].as_array().into_iter().flatten().filter(|sweep| sweep["ended"].is_null()) {
                self.on_server(&["cancel", &sweep["number"].to_string()]).output().ok();
            }
            self.on_server(&["shutdown"]).output().ok();
        }
    }
}
