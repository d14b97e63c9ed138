//! Logging in to a server, and starting a relay there.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::{env, fs, ptr};

use gleaner_protocol::shell::{call, functions};
use rustix::process::Pid;

use super::signals::SignalRoute;
use crate::{GREETING, RemoteError};

const MARK: &str = "gleaner: the login is over";
const LONGEST_LINE: u64 = 1 << 16;
/// The user is at their terminal, so ssh may prompt and may share their connections. These only keep their config from
/// breaking the connection, and notice within a minute that it has broken.
const OPTIONS: [&str; 5] = [
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
];

pub struct Server {
    /// An ssh server or alias.
    pub name: String,
    pub ssh_config: Option<PathBuf>,
    /// A build of gleaner for the server, to be installed there in place of this one.
    pub program: Option<PathBuf>,
}

/// An ssh, at whose other end is first a shell and then a relay.
pub(super) struct Login {
    pub(super) input: ChildStdin,
    pub(super) output: BufReader<ChildStdout>,
    pub(super) ssh: Ssh,
}

/// The process, which ends with this.
pub(super) struct Ssh(Child);

impl Drop for Ssh {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Server {
    /// Gives a relay that has greeted. If it `stays`, it is this release's even if the server runs another.
    pub(super) fn log_in(&self, stays: bool, signals: &SignalRoute, say: fn(&str)) -> Result<Login, RemoteError> {
        let program =
            self.program.clone().map_or_else(env::current_exe, Ok).and_then(|file| {
                fs::read(&file).map_err(|error| io::Error::other(format!("{}: {error}", file.display())))
            });
        let program = program.map_err(RemoteError::cannot("read the program for the server"))?;
        let mut login = self.start_ssh().map_err(RemoteError::cannot("run ssh"))?;
        signals.end_with_client(Pid::from_child(&login.ssh.0));
        match self.start_relay(&mut login, &program, stays, say) {
            Ok(Ok(())) => Ok(login),
            Ok(Err(reason)) => Err(RemoteError::Failed(format!("cannot run gleaner on {}: {reason}", self.name))),
            Err(_) => {
                // ssh has said why on standard error.
                let config = self.ssh_config.as_ref().map(|it| format!("-F {} ", it.display())).unwrap_or_default();
                let name = &self.name;
                Err(RemoteError::Failed(format!(
                    "cannot reach the server {name}; check that `ssh {config}{name}` works"
                )))
            }
        }
    }

    fn start_ssh(&self) -> io::Result<Login> {
        let mut ssh = Command::new("ssh");
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        if let Some(config) = &self.ssh_config {
            ssh.arg("-F").arg(config);
        }
        // The remote command is one word, which every login shell reads alike.
        ssh.args(["-T", "--", &self.name, "sh"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // ssh stays in the terminal's process group, so that it can prompt. Ctrl-C has to reach the command through it.
        let block_interrupts = || {
            let mut set = MaybeUninit::uninit();
            // SAFETY: `sigemptyset` initializes the set.
            unsafe {
                libc::sigemptyset(set.as_mut_ptr());
                libc::sigaddset(set.as_mut_ptr(), libc::SIGINT);
                libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
            }
            Ok(())
        };
        // SAFETY: `block_interrupts` calls only what is safe after a fork.
        let mut child = unsafe { ssh.pre_exec(block_interrupts) }.spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Login { input, output: BufReader::new(output), ssh: Ssh(child) })
    }

    /// The inner error says why no relay can run there, and the outer one that the shell was lost.
    fn start_relay(
        &self,
        login: &mut Login,
        program: &[u8],
        stays: bool,
        say: fn(&str),
    ) -> io::Result<Result<(), String>> {
        let hash = &blake3::hash(program).to_hex()[..16];
        let lines = [functions(), include_str!("login.sh").into(), "use_relays".into(), call("mark", [MARK])];
        login.say(&(lines.join("\n") + "\n" + &call("try_agent", [hash])))?;
        while login.line()? != MARK {}
        let (system, mut greeting) = (login.line()?, login.line()?);
        let own_system = gleaner_home::this_system();
        let may_run = system == own_system || self.program.is_some();
        if greeting != gleaner_protocol::GREETING && may_run {
            say(&format!("Installing gleaner on {}", self.name));
            login.say(&call("install_relay", [hash, &program.len().to_string(), &std::process::id().to_string()]))?;
            login.line()?;
            login.input.write_all(program)?;
            (_, greeting) = (login.line()?, login.line()?);
        }
        if greeting != gleaner_protocol::GREETING {
            login.say(&call("find_installed", [GREETING]))?;
            if login.line()? != "found" {
                let reason = match may_run {
                    true => format!("trying it gave `{greeting}`"),
                    false => format!("it is {system}, and this gleaner is built for {own_system}"),
                };
                return Ok(Err(format!(
                    "{reason}; install gleaner there, or name a build for it in GLEANER_SERVER_PROGRAM"
                )));
            }
        }
        login.say(&format!("exec \"$agent\" agent attend{}", if stays { " --stay" } else { "" }))?;
        let greeting = login.line()?;
        Ok(if greeting == GREETING { Ok(()) } else { Err(format!("it answers `{greeting}`, and not `{GREETING}`")) })
    }
}

impl Login {
    fn say(&mut self, line: &str) -> io::Result<()> {
        self.input.write_all(format!("{line}\n").as_bytes())
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        if (&mut self.output).take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }
}
