//! `gleaner host login` and `logout`.

use std::env;
use std::fs::File;

use clap::Args;
use gleaner_api::documents::HostState;
use gleaner_model::{Access, Ssh};
use gleaner_report::printable;
use gleaner_service::own_environment;
use gleaner_spec::{CommandLine, Problem};
use gleaner_store::Store;
use gleaner_transport::ConnectError;
use serde_json::json;

use crate::args::load_sweep;
use crate::context::{Context, open_store};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::document;

#[derive(Args)]
pub(crate) struct LoginArgs {
    /// A host that has been used, or an ssh server or alias. If only a gateway asks, name that
    #[arg(value_name = "HOST")]
    name: String,
    #[arg(from_global)]
    ssh_config: Option<String>,
}

impl LoginArgs {
    pub(crate) fn flags(&self) -> CommandLine {
        CommandLine { hosts: vec![self.name.clone()], ssh_config: self.ssh_config.clone(), ..CommandLine::default() }
    }

    /// How the host of that name was reached, or else how `--hosts` would reach it.
    fn server(&self, store: &Store) -> Result<Ssh, CommandError> {
        let known = store.hosts().known()?.into_iter().map(|known| known.host);
        let mut named = known.filter(|host| self.ssh_config.is_none() && host.names().contains(&self.name));
        let access = match named.find(|host| matches!(host.access, Access::Ssh(_))) {
            Some(host) => Some(host.access),
            None => {
                let ssh_config =
                    self.ssh_config.clone().or_else(|| gleaner_transport::config_of_login(&self.name, store.home()));
                let flags = CommandLine { ssh_config, ..self.flags() };
                load_sweep(&[], flags)?.hosts.first().map(|host| host.access.clone())
            }
        };
        match access {
            Some(Access::Ssh(ssh)) => Ok(ssh),
            _ => Err(Problem::new(format!("`{}` is not reached by ssh, so it has no login", self.name)).into()),
        }
    }
}

pub(crate) async fn log_in(args: LoginArgs, context: Context) -> CommandResult {
    // With nobody to ask, ssh would send empty passwords, and those can get an account locked.
    if File::open("/dev/tty").is_err() && env::var_os("SSH_ASKPASS").is_none() {
        let problem = Problem::new("there is no terminal at which to ask for a password or a code");
        return Err(problem.suggest("run this at one, or with `ssh -t`").into());
    }
    let store = open_store()?;
    let logged_in =
        gleaner_transport::log_in(&args.server(&store)?, &args.name, own_environment().into(), store.home()).await;
    logged_in.map_err(failure)?;
    try_hosts_again(context).await?;
    let name = &args.name;
    let text = format!(
        "Logged in to {name}. Sweeps use this connection until it breaks, or until `gleaner host logout {name}`.\n"
    );
    context.output.show(|| printable(&text), || document(json!({ "host": name, "logged_in": true })))
}

pub(crate) async fn log_out(args: LoginArgs, context: Context) -> CommandResult {
    let store = open_store()?;
    let ended = gleaner_transport::log_out(&args.server(&store)?, own_environment().into(), store.home()).await;
    let name = &args.name;
    let text = match ended.map_err(failure)? {
        true => format!("Logged out of {name}. It is tried with your keys from now on.\n"),
        false => format!("gleaner keeps no login to {name}.\n"),
    };
    context.output.show(|| printable(&text), || document(json!({ "host": name, "logged_in": false })))
}

fn failure(error: ConnectError) -> CommandError {
    CommandError::could_not_run(error)
}

/// Any host that is out of reach may be behind the server, and would otherwise wait for up to an hour.
async fn try_hosts_again(context: Context) -> Result<(), CommandError> {
    let client = context.client()?;
    if client.is_running().await {
        for host in client.hosts().await?.hosts {
            if matches!(host.state, HostState::Lost | HostState::Disconnected) {
                client.enable(&host.id).await?;
            }
        }
    }
    Ok(())
}
