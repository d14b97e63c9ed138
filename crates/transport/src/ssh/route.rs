//! The chain of logins that leads to a server, as ssh's own config resolves it, and the commands that follow it.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{Environment, Ssh};
use gleaner_protocol::shell::{call, last_words};
use tokio::process::Command;

use super::OPTIONS;
use super::proxy::{Invocation, Tokens, write_guards};
use crate::launch::in_environment;
use crate::{ConnectError, Retryability};

/// More can only be a loop, as when `Host *` gives the jump host a jump host too.
const MOST_HOPS: usize = 8;
/// For commands that contact no server, though a `Match exec` may take a moment.
const QUERY_TIME: Duration = Duration::from_secs(30);
/// Settings that would break a session, each with its harmless value. An older ssh refuses to be given them, so they
/// are given only where it prints another value.
const NEWER_OPTIONS: [(&str, &str); 3] =
    [("forkafterauthentication", "no"), ("sessiontype", "default"), ("stdinnull", "no")];

/// One login on the way.
pub(super) struct Hop {
    pub(super) invocation: Invocation,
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

    /// The account and the server, whatever alias led to them.
    fn address(&self) -> String {
        let [user, hostname, port] = ["user", "hostname", "port"].map(|it| self.setting(it).unwrap_or_default());
        format!("{user}@{hostname}:{port}")
    }

    /// The ssh that this one is reached through, if it has a proxy that can be taken apart.
    fn proxy(&self, environment: &Environment) -> Option<Invocation> {
        let destination = &self.invocation.destination;
        let tokens = Tokens {
            hostname: self.setting("hostname")?,
            port: self.setting("port")?,
            user: self.setting("user")?,
            alias: destination.rsplit('@').next()?,
            home: environment.get("HOME").map(String::as_str),
        };
        match self.setting("proxyjump") {
            Some(jumps) => Some(self.invocation.jump(jumps, &tokens)),
            None => Invocation::parse(self.setting("proxycommand")?, &tokens),
        }
    }
}

pub(super) struct Route {
    /// The server comes first, and each is reached through the next. The last may have an opaque `ProxyCommand`.
    hops: Vec<Hop>,
    pub(super) environment: Arc<Environment>,
    /// The folder of `write_guards`.
    guards: PathBuf,
}

/// A login that other hosts' routes may share.
pub(super) struct Gateway<'a> {
    pub(super) route: &'a Route,
    /// The same for all routes that pass through it.
    pub(super) identity: String,
    position: usize,
    /// It is somewhere inside the `ProxyCommand` of that hop, and can be tried only by logging in to the hop.
    pub(super) is_opaque: bool,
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
        let server =
            Invocation { program: "ssh".into(), options, destination: ssh.server.clone(), ..Invocation::default() };
        let mut route = Self { hops: Vec::new(), environment, guards: folder.join("bin") };
        let mut next = Some(server);
        while let Some(invocation) = next {
            if route.hops.len() == MOST_HOPS {
                let fix = format!("in your ssh config, give {} `ProxyJump none`", invocation.destination);
                return Err(ConnectError {
                    fix: Some(fix),
                    ..ConnectError::new("its jump hosts form a loop", Retryability::Lasting)
                });
            }
            let hop = route.resolve(invocation).await?;
            next = hop.proxy(&route.environment);
            route.hops.push(hop);
        }
        if route.opaque_proxy(route.hops.len() - 1).is_some() {
            let cannot = |error| {
                ConnectError::new(format!("cannot write to {}: {error}", folder.display()), Retryability::Passing)
            };
            write_guards(&route.guards).map_err(cannot)?;
        }
        Ok(route)
    }

    async fn resolve(&self, invocation: Invocation) -> Result<Hop, ConnectError> {
        let output = self.query(asking(&invocation, &["-G"])).await?;
        if !output.status.success() {
            return Err(ConnectError::new(last_words(&String::from_utf8_lossy(&output.stderr)), Retryability::Passing));
        }
        Ok(Hop { invocation, settings: String::from_utf8_lossy(&output.stdout).into_owned() })
    }

    /// Runs a command that contacts no server.
    pub(super) async fn query(&self, command: Command) -> Result<Output, ConnectError> {
        let mut command = in_environment(command, &self.environment);
        let program = command.as_std().get_program().display().to_string();
        let output = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output();
        match tokio::time::timeout(QUERY_TIME, output).await {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(error)) => Err(ConnectError::new(format!("cannot run `{program}`: {error}"), Retryability::Lasting)),
            Err(_) => {
                Err(ConnectError::new(format!("`{program}` took over {QUERY_TIME:?} to start"), Retryability::Passing))
            }
        }
    }

    fn opaque_proxy(&self, position: usize) -> Option<&str> {
        self.hops[position].setting("proxycommand").filter(|_| position + 1 == self.hops.len())
    }

    /// Those that a login would pass just now, the nearest to this machine first. A hop to which the user has a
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
            && self.query(asking(&hop.invocation, &["-O", "check"])).await.is_ok_and(|output| output.status.success())
    }

    /// `ssh` or `scp` with the options for the server, which the caller has yet to name.
    pub(super) fn command(&self, program: &str) -> Command {
        self.command_to(0, Command::new(program))
    }

    fn command_to(&self, position: usize, mut command: Command) -> Command {
        command.args(self.options(position));
        // Each proxy's command is in a variable, and so needs no quoting for the user's shell or for the hops around it.
        for (position, hop) in self.hops.iter().enumerate().skip(position + 1) {
            let Invocation { program, forward, destination, command: remote, .. } = &hop.invocation;
            let mut words = vec![program.clone()];
            words.extend(self.options(position));
            words.extend(forward.iter().flat_map(|forward| ["-W".into(), forward.clone()]));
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
        own.chain(hop.invocation.options.iter().cloned()).collect()
    }
}

fn proxy_variable(position: usize) -> String {
    format!("GLEANER_PROXY_{position}")
}

/// The invocation as the user's config has it, with flags that make ssh answer a question instead of logging in.
fn asking(invocation: &Invocation, question: &[&str]) -> Command {
    let mut command = Command::new(&invocation.program);
    command.args(question).args(["-o", "RemoteCommand=none"]).args(&invocation.options);
    if let Some(jumps) = &invocation.jumps {
        command.args(["-J", jumps]);
    }
    // Nothing is run, but with `ForkAfterAuthentication` ssh insists on a command.
    command.args(["--", &invocation.destination, "true"]);
    command
}

impl Gateway<'_> {
    pub(super) fn hop(&self) -> &Hop {
        &self.route.hops[self.position]
    }

    /// What the user would type after `ssh` to log in to the hop.
    pub(super) fn target(&self) -> String {
        let Invocation { options, jumps, destination, .. } = &self.hop().invocation;
        let jumps = jumps.iter().map(|jumps| format!("-J {jumps}"));
        Vec::from_iter(options.iter().cloned().chain(jumps).chain([destination.clone()])).join(" ")
    }

    /// Logs in to the hop and runs nothing. It prints `Authenticated to` on stderr once it is in.
    pub(super) fn probe(&self) -> Command {
        let Invocation { program, destination, .. } = &self.hop().invocation;
        let mut command = Command::new(program);
        command.args(["-o", "LogLevel=VERBOSE"]);
        let mut command = self.route.command_to(self.position, command);
        command.args(["-N", "--", destination]);
        command
    }
}
