//! The chain of logins that leads to a server, as ssh's own config resolves it, and the commands that follow it.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use gleaner_model::{Environment, Ssh};
use gleaner_protocol::shell::{call, stderr_summary};
use tokio::process::Command;

use super::OPTIONS;
use super::masters::{Master, MasterStore};
use super::proxy::{ProxyTokens, SshCommandLine, write_guards};
use crate::launch::{LOGIN_TIME, in_environment};
use crate::{ConnectError, Retryability};

/// More can only be a loop, as when `Host *` gives the jump host a jump host too.
const MOST_HOPS: usize = 8;
/// The time limit for commands that contact no server, though a `Match exec` may take a moment.
const QUERY_TIME: Duration = Duration::from_secs(30);
/// The time for a server to answer, unless the user's config has its own. A gateway gets longer, as every host behind it
/// depends on it.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const GATEWAY_ANSWER_TIME: Duration = Duration::from_secs(30);
/// The same while the user may be typing at a jump host's prompt.
const ANSWER_TIME_WITH_PROMPTS: Duration = Duration::from_secs(600);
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

    /// Its name as the user's config has it.
    pub(super) fn alias(&self) -> &str {
        &self.command_line.destination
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

    fn server(&self) -> String {
        ["hostname", "port"].map(|it| self.setting(it).unwrap_or_default()).join(":")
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
    masters: MasterStore,
}

/// Whether a command may ask the user for a password.
#[derive(Clone, Copy, PartialEq)]
enum Prompts {
    Never,
    Allowed,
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
        let mut route =
            Self { hops: Vec::new(), environment, guards: folder.join("bin"), masters: MasterStore::new(folder) };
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

    /// A name for the hop that is the same in all routes that pass through it.
    fn identity(&self, position: usize) -> String {
        Vec::from_iter(self.hops[position..].iter().map(Hop::address)).join(" by ")
    }

    /// The host name and port of the route's own server. Behind different gateways, two servers may have the same, and
    /// then only share their turns.
    pub(super) fn server(&self) -> String {
        self.hops[0].server()
    }

    /// The gateways that a login would pass just now, the nearest to this machine first. A hop to which the user has a
    /// master connection needs no login, and neither do those that lead to it.
    pub(super) async fn gateways(&self) -> Result<Vec<Gateway<'_>>, ConnectError> {
        let mut gateways = Vec::new();
        for (position, hop) in self.hops.iter().enumerate() {
            let opaque_proxy = self.opaque_proxy(position);
            let own_master = self.masters.get(&self.identity(position));
            let is_direct = self.hops.len() == 1 && opaque_proxy.is_none();
            if own_master.as_ref().map_or(is_direct, Master::is_open) || self.has_master(hop).await {
                break;
            }
            if let Some(master) = own_master {
                return Err(master.ended());
            }
            if position > 0 {
                gateways.push(Gateway { route: self, identity: self.identity(position), position, is_opaque: false });
            }
            if let Some(command) = opaque_proxy {
                gateways.push(Gateway { route: self, identity: command.into(), position, is_opaque: true });
            }
        }
        gateways.reverse();
        Ok(gateways)
    }

    async fn has_master(&self, hop: &Hop) -> bool {
        hop.setting("controlpath").is_some()
            && query(&self.environment, asking(&hop.command_line, &["-O", "check"]))
                .await
                .is_ok_and(|output| output.status.success())
    }

    fn open_master(&self, position: usize) -> Option<Master> {
        self.masters.get(&self.identity(position)).filter(Master::is_open)
    }

    /// Opens a master at the user's terminal for each hop that a login would pass, the nearest to this machine first.
    pub(super) async fn open_masters(&self, name: &str) -> Result<(), ConnectError> {
        let mut unopened = 0;
        while let Some(hop) = self.hops.get(unopened)
            && self.open_master(unopened).is_none()
            && !self.has_master(hop).await
        {
            unopened += 1;
        }
        let unwritable = |error| ConnectError::cannot_write(self.masters.folder(), &error);
        for position in (0..unopened).rev() {
            let identity = self.identity(position);
            let master = self.masters.prepare(&identity, name, &self.hops[position]).map_err(unwritable)?;
            let SshCommandLine { program, destination, .. } = &self.hops[position].command_line;
            let mut command = Command::new(program);
            for option in ["BatchMode=no", "ControlMaster=yes", "ControlPersist=yes", &master.control_path()] {
                command.args(["-o", option]);
            }
            let mut command = self.command_to(position, command, Prompts::Allowed);
            // The master keeps the standard output that it is given, and would hold a pipe open.
            command.args(["-f", "-N", "--", destination]).stdout(Stdio::null());
            let status = command.status().await.map_err(|error| ConnectError::cannot_run(program, &error))?;
            if !status.success() {
                return Err(ConnectError::new(format!("the login to {destination} failed"), Retryability::Lasting));
            }
            self.masters.record(&identity, &master).map_err(unwritable)?;
        }
        Ok(())
    }

    /// Ends and forgets the masters that `open_masters` has opened for these hops, and says whether there were any.
    pub(super) async fn close_masters(&self) -> Result<bool, ConnectError> {
        let mut had_any = false;
        for (position, hop) in self.hops.iter().enumerate() {
            let identity = self.identity(position);
            let Some(master) = self.masters.get(&identity) else { continue };
            query(&self.environment, asking(&hop.command_line, &["-O", "exit", "-o", &master.control_path()])).await?;
            self.masters
                .forget(&identity)
                .map_err(|error| ConnectError::cannot_write(self.masters.folder(), &error))?;
            had_any = true;
        }
        Ok(had_any)
    }

    /// The time that ssh gives the hop to answer. That includes the logins on the way there.
    fn connect_timeout(&self, position: usize) -> Duration {
        let users = self.hops[position].setting("connecttimeout").and_then(|seconds| seconds.parse().ok());
        let usual = if position == 0 { ANSWER_TIME } else { GATEWAY_ANSWER_TIME };
        let on_the_way = match self.opaque_proxy(position) {
            _ if position + 1 < self.hops.len() => self.time_limit(position + 1),
            Some(_) => GATEWAY_ANSWER_TIME + LOGIN_TIME,
            None => Duration::ZERO,
        };
        // To ssh, 0 means that it waits as long as the system does.
        users.filter(|&seconds: &u32| seconds > 0).map_or(usual, |seconds| Duration::from_secs(seconds.into()))
            + on_the_way
    }

    /// The time for a whole login to the hop.
    pub(super) fn time_limit(&self, position: usize) -> Duration {
        self.connect_timeout(position) + LOGIN_TIME
    }

    /// `ssh` or `scp` with the options for the server, which the caller has yet to name.
    pub(super) fn command(&self, program: &str) -> Command {
        self.command_to(0, Command::new(program), Prompts::Never)
    }

    fn command_to(&self, position: usize, mut command: Command, prompts: Prompts) -> Command {
        command.args(self.options(position, prompts));
        // Each proxy's command is in a variable, and so needs no quoting for the user's shell or for the hops around it.
        for (position, hop) in self.hops.iter().enumerate().skip(position + 1) {
            let SshCommandLine { program, forward, destination, command: remote, .. } = &hop.command_line;
            let mut words = vec![program.clone()];
            words.extend(self.options(position, Prompts::Never));
            if let Some(forward) = forward {
                words.extend(["-W".into(), forward.clone()]);
            }
            words.extend(["--".into(), destination.clone()]);
            words.extend(remote.iter().cloned());
            command.env(proxy_variable(position), call("exec", words));
        }
        if self.opaque_proxy(self.hops.len() - 1).is_some() && prompts == Prompts::Never {
            command.env("GLEANER_GUARDS", &self.guards);
            command.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", self.guards.join("askpass"));
        }
        in_environment(command, &self.environment)
    }

    /// ssh keeps the first value that it gets for an option, so gleaner's come before the user's.
    fn options(&self, position: usize, prompts: Prompts) -> Vec<String> {
        let hop = &self.hops[position];
        let mut options = Vec::from(OPTIONS.map(String::from));
        let timeout = if prompts == Prompts::Never { self.connect_timeout(position) } else { ANSWER_TIME_WITH_PROMPTS };
        options.push(format!("ConnectTimeout={}", timeout.as_secs()));
        for (keyword, harmless) in NEWER_OPTIONS {
            if hop.setting(keyword).is_some_and(|value| value != harmless) {
                options.push(format!("{keyword}={harmless}"));
            }
        }
        if let Some(master) = self.open_master(position) {
            // If the master ends just now, ssh would log in by itself.
            options.extend([master.control_path(), "ProxyCommand=false".into()]);
        } else if let Some(command) = self.opaque_proxy(position).filter(|_| prompts == Prompts::Never) {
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

    /// The config file that the route was given, if any.
    pub(super) fn config(&self) -> Option<&Path> {
        let options = &self.route.hops[0].command_line.options;
        options.iter().skip_while(|&option| option != "-F").nth(1).map(Path::new)
    }

    /// The hop's name as the user's config has it.
    pub(super) fn name(&self) -> &str {
        self.hop().alias()
    }

    /// The host name and port at which logins arrive. For a gateway inside a `ProxyCommand`, that command stands in.
    pub(super) fn server(&self) -> String {
        if self.is_opaque { self.identity.clone() } else { self.hop().server() }
    }

    pub(super) fn time_limit(&self) -> Duration {
        self.route.time_limit(self.position)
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
        let mut command = self.route.command_to(self.position, command, Prompts::Never);
        command.args(["-N", "--", destination]);
        command
    }
}
