//! A folder to work in, the built `gleaner`, and real sshd hosts. The benchmarks use these too.

pub mod browser;
pub mod cgroup;
#[allow(dead_code, reason = "tests and benchmarks each use a part of it")]
pub mod machine;
pub mod projects;
pub mod server;
pub mod sharing;
pub mod slurm;
pub mod soak;
mod sshd;
mod wire;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use browser::Browser;
use serde_json::Value;
pub use sshd::{Login, Pool};
use tempfile::TempDir;
pub use wire::Wire;

/// A user's working folder, with a state folder of its own beside it.
pub struct Lab {
    root: TempDir,
    state_name: &'static str,
    pub folder: PathBuf,
}

pub struct Finished {
    pub code: i32,
    pub json: Value,
    pub stderr: String,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_state_name("state")
    }

    /// A lab whose state folder has this name.
    pub fn with_state_name(state_name: &'static str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().canonicalize().unwrap().join("my sweep");
        fs::create_dir(&folder).unwrap();
        Self { root, state_name, folder }
    }

    pub fn state(&self) -> PathBuf {
        self.root.path().join(self.state_name)
    }

    /// The pid of its service, if one is running.
    pub fn service(&self) -> Option<u32> {
        let lock =
            fs::File::open(self.state().join("service.lock")).ok().filter(|lock| lock.try_lock_shared().is_err())?;
        Some(serde_json::from_reader::<_, Value>(lock).ok()?["pid"].as_u64()? as u32)
    }

    /// The pids of its service's `ssh` commands.
    pub fn connections(&self) -> Vec<u32> {
        let Some(service) = self.service() else { return Vec::new() };
        let pids =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let parent = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/stat"))
                .ok()?
                .split_once(" (ssh) ")?
                .1
                .split(' ')
                .nth(1)?
                .parse()
                .ok()
        };
        pids.filter(|pid| parent(pid) == Some(service)).collect()
    }

    /// Asks its running service, under `/api/v1`.
    #[allow(dead_code, reason = "benchmarks do not use it")]
    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let socket = UnixStream::connect(self.state().join("service.sock")).unwrap();
        let (status, body) = exchange(socket, "", method, &format!("/api/v1{path}"), body);
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    /// A file that begins with `#!` is made executable.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// Writes `s.xml`.
    pub fn sweep(&self, inside: &str) {
        self.write("s.xml", &format!("<apst>{inside}</apst>"));
    }

    /// Runs a script in a namespace of its own, where it can mount a small disk without being root. `$0` is gleaner.
    /// Gives its standard output and then its errors, or `None` if there are no user namespaces.
    pub fn in_namespace(&self, script: &str) -> Option<String> {
        let mut inside = Command::new("unshare");
        inside.args([
            "--map-root-user",
            "--mount",
            "timeout",
            "100",
            "sh",
            "-c",
            script,
            env!("CARGO_BIN_EXE_gleaner"),
        ]);
        let done = inside.current_dir(&self.folder).env("GLEANER_HOME", self.state()).output().unwrap();
        let [said, complained] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if complained.starts_with("unshare:") {
            cannot_run(&format!("user namespaces: {complained}"));
            return None;
        }
        Some(said + &complained)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gleaner"));
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env("GLEANER_HOME", self.state())
            .env("GLEANER_AWAY_FOLDER", &self.folder)
            .env("LAB", &self.folder)
            .env("NO_PROXY", "127.0.0.1")
            .env("TZ", "UTC")
            .env_remove("GLEANER_SERVER");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a line as if it were pasted into a shell, with this `gleaner` on the PATH. Gives what it printed.
    #[allow(dead_code, reason = "benchmarks do not use it")]
    #[track_caller]
    pub fn paste(&self, line: &str) -> String {
        let model = self.command(&[]);
        let folder = Path::new(model.get_program()).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(&self.folder).env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        let done = shell.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap();
        assert!(done.status.success(), "{line}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    /// With `--json`.
    pub fn start(&self, arguments: &[&str]) -> Child {
        self.command(&[&["--json"], arguments].concat()).spawn().unwrap()
    }

    /// Without `--json`.
    #[track_caller]
    pub fn printed(&self, arguments: &[&str]) -> String {
        let done = self.command(arguments).output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.start(arguments))
    }
}

impl Drop for Lab {
    /// A test that fails must not leave its sweeps running.
    fn drop(&mut self) {
        if self.service().is_some() {
            let sweeps = self
                .command(&["--json", "status"])
                .output()
                .ok()
                .and_then(|done| serde_json::from_slice::<Value>(&done.stdout).ok());
            let live = sweeps
                .iter()
                .filter_map(|list| list["sweeps"].as_array())
                .flatten()
                .filter(|sweep| sweep["ended"].is_null());
            live.for_each(|sweep| drop(self.command(&["cancel", &sweep["number"].to_string()]).output()));
            self.command(&["shutdown"]).output().ok();
        }
    }
}

impl Finished {
    pub fn of(child: Child) -> Self {
        let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        let json = serde_json::from_slice(&stdout).unwrap_or_else(|error| panic!("{error}\n{stderr}"));
        Self { code: status.code().unwrap(), json, stderr }
    }

    /// Checks the exit status, and gives the document.
    #[track_caller]
    pub fn exits(self, code: i32) -> Value {
        assert_eq!(self.code, code, "{}\n{}", self.stderr, self.json);
        self.json
    }
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    let mut asked = began;
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        // A check that runs a command must leave CPU time over, since tasks get only what nothing else wants.
        std::thread::sleep((4 * asked.elapsed()).clamp(Duration::from_millis(10), Duration::from_millis(100)));
        asked = Instant::now();
    }
}

/// Says that a test has been passed over. This is written past the test harness, which would hide it.
pub fn cannot_run(without: &str) {
    let test = std::thread::current();
    writeln!(std::io::stderr(), "NOT RUN: {} needs {without}", test.name().unwrap_or_default()).ok();
}

/// Every file and folder under `folder`, by its path from there.
pub fn contents(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten();
    entries.map(|entry| entry.path().strip_prefix(folder).unwrap().display().to_string()).collect()
}

/// By its full path, which sshd insists on. Panics if it is missing, so that no suite can pass by not running.
pub fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path)
        .chain(["/usr/sbin", "/usr/lib/sysstat", "/usr/libexec/sysstat"].map(PathBuf::from));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("this suite cannot run without `{name}`; tests/run installs it"))
}

/// Living processes that have `entry` in their environment.
pub fn processes_with(entry: &str) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|process| process.path());
    let has_entry = |environment: Vec<u8>| environment.split(|&byte| byte == 0).any(|found| found == entry.as_bytes());
    let found = processes.filter(|process| fs::read(process.join("environ")).is_ok_and(has_entry));
    found.map(|process| fs::read_to_string(process.join("cmdline")).unwrap_or_default()).collect()
}

/// One HTTP request, with `headers` as whole lines. Gives the status and the body.
pub fn exchange(mut stream: impl Read + Write, headers: &str, method: &str, path: &str, body: &str) -> (u16, String) {
    stream
        .write_all(
            format!("{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )
        .unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// In bytes.
pub fn peak_memory(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
