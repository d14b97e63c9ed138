//! The chain of logins that leads to a server, as ssh's own config resolves it, and the commands that follow it.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{Environment, Ssh};
use gleaner_protocol::shell::{call, stderr_summary};
use tokio::process::Command;

use super::OPTIONS;
use super::proxy::{ProxyTokens, SshCommandLine, write_guards};
use crate::launch::in_environment;
use crate::{ConnectError, Retryability};

/// More can only be a loop, as when `Host *` gives the jump host a jump host too.
const MOST_HOPS: usize = 8;
/// The time limit for commands that contact no server, though a `Match exec` may take a moment.
const QUERY_TIME: Duration = Duration::from_secs(30);
/// Settings that would break a session, each with its harmless value. An older ssh refuses to be given them, so they
/// are given only where it prints another value.
const NEWER_OPTIONS: [(&str, &str); 3] =
    [("forkafterauthentication", "no"), ("sessiontype", "default"), ("stdinnull", "no")];

/// One login on the way.
pub(super) struct Hop {
    command_line: SshCommandLine,
    /// What `ssh -G` prints: a keyword in lower case and its value, on each line.
    settings: String,
}

impl Hop {
    pub(super) fn settings<'a>(&'a self, keyword: &str) -> impl Iterator<Item = &'a str> {
        self.settings.lines().filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }

    pub(super) fn setting(&self, keyword: &str) -> Option<&str> {
        self.settings(keyword).next().filter(|&value| value != "none" || keyword == "sessiontype")
    }

    /// The config file that is named with `-F`, if one is.
    pub(super) fn config_file(&self) -> Option<&str> {
        self.command_line.config()
    }

    /// The account and the server, whatever alias led to them.
    fn address(&self) -> String {
        let [user, hostname, port] = ["user", "hostname", "port"].map(|it| self.setting(it).unwrap_or_default());
        format!("{user}@{hostname}:{port}")
    }

    /// The ssh that this one is reached through, if it has a proxy that can be taken apart.
    fn proxy(&self, environment: &Environment) -> Option<SshCommandLine> {
        let destination = &self.command_line.destination;
        let tokens = ProxyTokens {
            hostname: self.setting("hostname")?,
            port: self.setting("port")?,
            user: self.setting("user")?,
            alias: destination.rsplit('@').next()?,
            home: environment.get("HOME").map(String::as_str),
        };
        match self.setting("proxyjump") {
            Some(jumps) => Some(self.command_line.jump(jumps, &tokens)),
            None => SshCommandLine::parse(self.setting("proxycommand")?, &tokens),
        }
    }
}

pub(super) struct Route {
    /// The server comes first, and each is reached through the next. The last may have an opaque `ProxyCommand`.
    hops: Vec<Hop>,
    environment: Arc<Environment>,
    /// The folder of `write_guards`.
    guards: PathBuf,
}

/// A login that other hosts' routes may share.
pub(super) struct Gateway<'a> {
    route: &'a Route,
    /// A name that is the same in all routes that pass through the gateway.
    identity: String,
    position: usize,
    /// The gateway is somewhere inside the `ProxyCommand` of its hop, and can be tried only by logging in to the hop.
    is_opaque: bool,
}

impl Route {
    /// `folder` is where programs that the route needs may be kept.
    pub(super) async fn find(ssh: &Ssh, environment: Arc<Environment>, folder: &Path) -> Result<Self, ConnectError> {
        let given = [
            ("-F", ssh.config.as_ref().map(|config| config.display().to_string())),
            ("-o", ssh.account.as_ref().map(|account| format!("User={account}"))),
            ("-o", ssh.port.map(|port| format!("Port={port}"))),
        ];
        let options = given.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect();
        let server = SshCommandLine {
            program: "ssh".into(),
            options,
            destination: ssh.server.clone(),
            ..SshCommandLine::default()
        };
        let mut route = Self { hops: Vec::new(), environment, guards: folder.join("bin") };
        let mut next = Some(server);
        while let Some(command_line) = next {
            if route.hops.len() == MOST_HOPS {
                let fix = format!("in your ssh config, give {} `ProxyJump none`", command_line.destination);
                return Err(ConnectError {
                    fix: Some(fix),
                    ..ConnectError::new("its jump hosts form a loop", Retryability::Lasting)
                });
            }
            let hop = route.resolve(command_line).await?;
            next = hop.proxy(&route.environment);
            route.hops.push(hop);
        }
        if route.opaque_proxy(route.hops.len() - 1).is_some() {
            write_guards(&route.guards).map_err(|error| ConnectError::cannot_write(folder, &error))?;
        }
        Ok(route)
    }

    async fn resolve(&self, command_line: SshCommandLine) -> Result<Hop, ConnectError> {
        let output = query(&self.environment, asking(&command_line, &["-G"])).await?;
        if !output.status.success() {
            return Err(ConnectError::new(
                stderr_summary(&String::from_utf8_lossy(&output.stderr)),
                Retryability::Passing,
            ));
        }
        Ok(Hop { command_line, settings: String::from_utf8_lossy(&output.stdout).into_owned() })
    }

    fn opaque_proxy(&self, position: usize) -> Option<&str> {
        self.hops[position].setting("proxycommand").filter(|_| position + 1 == self.hops.len())
    }

    /// The gateways that a login would pass just now, the nearest to this machine first. A hop to which the user has a
    /// master connection needs no login, and neither do those that lead to it.
    pub(super) async fn gateways(&self) -> Vec<Gateway<'_>> {
        let mut gateways = Vec::new();
        for (position, hop) in self.hops.iter().enumerate() {
            let opaque_proxy = self.opaque_proxy(position);
            if self.hops.len() == 1 && opaque_proxy.is_none() || self.has_master(hop).await {
                break;
            }
            if position > 0 {
                let identity = Vec::from_iter(self.hops[position..].iter().map(Hop::address)).join(" by ");
                gateways.push(Gateway { route: self, identity, position, is_opaque: false });
            }
            if let Some(command) = opaque_proxy {
                gateways.push(Gateway { route: self, identity: command.into(), position, is_opaque: true });
            }
        }
        gateways.reverse();
        gateways
    }

    async fn has_master(&self, hop: &Hop) -> bool {
        hop.setting("controlpath").is_some()
            && query(&self.environment, asking(&hop.command_line, &["-O", "check"]))
                .await
                .is_ok_and(|output| output.status.success())
    }

    /// `ssh` or `scp` with the options for the server, which the caller has yet to name.
    pub(super) fn command(&self, program: &str) -> Command {
        self.command_to(0, Command::new(program))
    }

    fn command_to(&self, position: usize, mut command: Command) -> Command {
        command.args(self.options(position));
        // Each proxy's command is in a variable, and so needs no quoting for the user's shell or for the hops around it.
        for (position, hop) in self.hops.iter().enumerate().skip(position + 1) {
            let SshCommandLine { program, forward, destination, command: remote, .. } = &hop.command_line;
            let mut words = vec![program.clone()];
            words.extend(self.options(position));
            if let Some(forward) = forward {
                words.extend(["-W".into(), forward.clone()]);
            }
            words.extend(["--".into(), destination.clone()]);
            words.extend(remote.iter().cloned());
            command.env(proxy_variable(position), call("exec", words));
        }
        if self.opaque_proxy(self.hops.len() - 1).is_some() {
            command.env("GLEANER_GUARDS", &self.guards);
            command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", self.guards.join("askpass"));
        }
        in_environment(command, &self.environment)
    }

    /// ssh keeps the first value that it gets for an option, so gleaner's come before the user's.
    fn options(&self, position: usize) -> Vec<String> {
        let hop = &self.hops[position];
        let mut options = Vec::from(OPTIONS.map(String::from));
        for (keyword, harmless) in NEWER_OPTIONS {
            if hop.setting(keyword).is_some_and(|value| value != harmless) {
                options.push(format!("{keyword}={harmless}"));
            }
        }
        if let Some(command) = self.opaque_proxy(position) {
            // The quotes are in two pairs, as tcsh would take a colon after a variable for a modifier.
            options.push(format!(r#"ProxyCommand=env "PATH=$GLEANER_GUARDS"":$PATH" {command}"#));
        } else if position + 1 < self.hops.len() {
            options.push(format!(r#"ProxyCommand=sh -c "${}""#, proxy_variable(position + 1)));
            options.push("ProxyUseFdpass=no".into());
            // A newer ssh has the ProxyJump in the hash `%C`, and would look for the user's master under another name.
            options.extend(hop.setting("controlpath").map(|path| format!(r#"ControlPath="{path}""#)));
        }
        let own = options.into_iter().flat_map(|option| ["-o".into(), option]);
        own.chain(hop.command_line.options.iter().cloned()).collect()
    }
}

/// Runs a command that contacts no server.
pub(super) async fn query(environment: &Environment, command: Command) -> Result<Output, ConnectError> {
    let mut command = in_environment(command, environment);
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output();
    match tokio::time::timeout(QUERY_TIME, output).await {
        Ok(output) => output.map_err(|error| ConnectError::cannot_run(&program, &error)),
        Err(_) => {
            Err(ConnectError::new(format!("`{program}` took over {QUERY_TIME:?} to start"), Retryability::Passing))
        }
    }
}

fn proxy_variable(position: usize) -> String {
    format!("GLEANER_PROXY_{position}")
}

/// The command as the user's config has it, with flags that make ssh answer a question instead of logging in.
fn asking(command_line: &SshCommandLine, question: &[&str]) -> Command {
    let mut command = Command::new(&command_line.program);
    command.args(question).args(["-o", "RemoteCommand=none"]).args(&command_line.options);
    if let Some(jumps) = &command_line.jumps {
        command.args(["-J", jumps]);
    }
    // Nothing is run, but with `ForkAfterAuthentication` ssh insists on a command.
    command.args(["--", &command_line.destination, "true"]);
    command
}

impl Gateway<'_> {
    pub(super) fn identity(&self) -> &str {
        &self.identity
    }

    pub(super) fn is_opaque(&self) -> bool {
        self.is_opaque
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.route.environment
    }

    /// The hop's name as the user's config has it.
    pub(super) fn name(&self) -> &str {
        &self.hop().command_line.destination
    }

    pub(super) fn hop(&self) -> &Hop {
        &self.route.hops[self.position]
    }

    /// What the user would type after `ssh` to log in to the hop.
    pub(super) fn target(&self) -> String {
        let SshCommandLine { options, jumps, destination, .. } = &self.hop().command_line;
        let jumps = jumps.iter().map(|jumps| format!("-J {jumps}"));
        Vec::from_iter(options.iter().cloned().chain(jumps).chain([destination.clone()])).join(" ")
    }

    /// Logs in to the hop and runs nothing. It prints `Authenticated to` on stderr once it is in.
    pub(super) fn probe(&self) -> Command {
        let SshCommandLine { program, destination, .. } = &self.hop().command_line;
        let mut command = Command::new(program);
        command.args(["-o", "LogLevel=VERBOSE"]);
        let mut command = self.route.command_to(self.position, command);
        command.args(["-N", "--", destination]);
        command
    }
}
