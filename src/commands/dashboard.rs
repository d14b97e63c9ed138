//! `gleaner ui` and `gleaner report`.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::Args;
use gleaner_api::client::Client;
use gleaner_api::documents::charts::Dashboard;
use gleaner_home::private_file;
use gleaner_service::blocking;
use serde_json::json;
use url::Url;

use crate::args::{DefaultSweep, resolve_sweep, values};
use crate::context::{Context, state_folder, write_file};
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::remote::relayed;
use crate::terminal::{document, say, to_stderr};

const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(crate) struct UiArgs {
    /// Begin with this sweep, by name or number
    sweep: Option<String>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// Listen on this loopback port; by default any that is free
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) port: Option<u16>,
}

#[derive(Args)]
pub(crate) struct ReportArgs {
    /// Its name or number; by default the latest
    sweep: Option<String>,
    /// Where to write it, or - for stdout; by default NAME-report.html
    #[arg(short, long, value_name = "FILE", value_parser = values::path())]
    pub(crate) output: Option<PathBuf>,
}

pub(super) async fn ui(UiArgs { sweep, no_open, port }: UiArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let first_view = match sweep {
        Some(name) => Some(format!("/sweeps/{}", client.sweep(&name).await?.number)),
        None => None,
    };
    let dashboard = client.open_dashboard(port.filter(|_| relayed::get().is_none())).await?;
    let mut url = Url::parse(&dashboard.url).map_err(CommandError::could_not_run)?;
    // Paths in XML that is pasted into the page are relative to this folder. The page cannot reach a client's files.
    if let Some(folder) = env::current_dir().ok().filter(|_| relayed::get().is_none()).as_deref().and_then(Path::to_str)
    {
        url.query_pairs_mut().append_pair("folder", folder);
    }
    url.set_fragment(first_view.as_deref());
    let dashboard = Dashboard { url: url.into(), ..dashboard };
    if let Some(relayed) = relayed::get() {
        blocking(|| relayed.show(dashboard)).await?;
        return keep_service(&client).await;
    }
    context.output.show(|| format!("{}\n", dashboard.url), || &dashboard)?;
    if !(no_open || context.output.is_json)
        && let Err(reason) = open_browser(&dashboard.url, &state_folder()?)
    {
        let port = dashboard.port;
        to_stderr(&format!(
            "No browser was opened: {reason}. From another machine, run `ssh -L {port}:127.0.0.1:{port}` to this one, \
             and open that address.\n"
        ));
    }
    Ok(ExitStatus::Done)
}

/// Keeps a service that is idle from ending while a client has a tunnel to it.
async fn keep_service(client: &Client) -> CommandResult {
    while client.is_running().await {
        client.sweeps(0).await?;
        tokio::time::sleep(SIGN_OF_LIFE_EVERY).await;
    }
    Err(CommandError::could_not_run(
        "the service has stopped, and so has its dashboard; `gleaner ui` starts both again",
    ))
}

/// What `ui` does on a client, once its tunnel is open.
pub(crate) fn show_tunnel(dashboard: &Dashboard, args: &UiArgs, server: &str, context: Context) {
    // The tunnel is of use even if its address cannot be printed.
    context.output.show(|| format!("{}\n", dashboard.url), || dashboard).ok();
    let opened = match state_folder() {
        Ok(home) if !(args.no_open || context.output.is_json) => open_browser(&dashboard.url, &home),
        _ => Ok(()),
    };
    if let Err(reason) = opened {
        say(&format!("No browser was opened: {reason}."));
    }
    say(&format!("The tunnel to {server} stays open until Ctrl-C."));
}

/// Other users can read a command line, so the browser is given a private file that leads to the address.
fn open_browser(url: &str, home: &Path) -> io::Result<()> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let chosen = variable("BROWSER").and_then(|list| shlex::split(list.split(':').next()?));
    let words = match chosen.filter(|words| !words.is_empty()) {
        Some(words) => words,
        None if cfg!(target_os = "macos") => vec!["open".into()],
        None if variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() => vec!["xdg-open".into()],
        None => return Err(io::Error::other("there is no display")),
    };
    let path = home.join("dashboard.html");
    let mut file = private_file(&path)?;
    file.set_len(0)?;
    writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={}">"#, url.replace('&', "&amp;"))?;
    let mut browser = Command::new(&words[0]);
    browser.args(words[1..].iter().filter(|word| *word != "%s")).arg(path);
    let started = browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    started.map(drop).map_err(|error| io::Error::other(format!("{}: {error}", words[0])))
}

pub(super) async fn report(ReportArgs { sweep, output: file }: ReportArgs, context: Context) -> CommandResult {
    let client = context.client()?;
    let sweep = resolve_sweep(&client, sweep, DefaultSweep::Latest).await?;
    let html = client.report(&sweep).await?;
    let file = match file {
        Some(file) => file,
        None => format!("{}-report.html", client.sweep(&sweep).await?.name).into(),
    };
    if file == Path::new("-") {
        return context.output.show(|| html.clone(), || document(json!({ "html": html })));
    }
    write_file(&file, html)?;
    let name = file.display().to_string();
    context.output.show(|| format!("Wrote {name}\n"), || document(json!({ "file": name })))
}
