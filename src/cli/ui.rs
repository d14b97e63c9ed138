//! `gleaner ui` and `gleaner report`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use clap::Args;
use gleaner_api::documents::SweepStatus;
use gleaner_api::documents::charts::{Dashboard, DashboardWanted};
use gleaner_home::private_file;
use gleaner_report as report;
use gleaner_service::now;
use reqwest::{Method, Url};
use serde_json::json;

use super::client::Client;
use super::output::{Output, Refusal, Status, to_stderr};
use super::steer::pick;

#[derive(Args)]
pub(super) struct Ui {
    /// Begin with this sweep, by name or number
    sweep: Option<String>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    /// Listen on this loopback port, as for an ssh tunnel; by default any that is free
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
}

#[derive(Args)]
pub(super) struct Report {
    /// Its name or number; by default the latest
    sweep: Option<String>,
    /// Where to write it, or - for stdout; by default NAME-report.html
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) async fn ui(Ui { sweep, no_open, port }: Ui, output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let view = match sweep {
        Some(_) => Some(format!("/sweeps/{}", pick(&client, sweep, false).await?)),
        None => None,
    };
    let dashboard: Dashboard = client.post(&["dashboard"], &DashboardWanted { port }).await?;
    let mut url = Url::parse(&dashboard.url).map_err(Refusal::could_not_run)?;
    // Paths in pasted XML are relative to it.
    if let Some(folder) = env::current_dir().ok().as_deref().and_then(Path::to_str) {
        url.query_pairs_mut().append_pair("folder", folder);
    }
    url.set_fragment(view.as_deref());
    let dashboard = Dashboard { url: url.into(), ..dashboard };
    output.show(|| format!("{}\n", dashboard.url), || &dashboard)?;
    if !(no_open || output.is_json)
        && let Err(reason) = browse(&dashboard.url, &client.quarters.home)
    {
        let port = dashboard.port;
        to_stderr(&format!(
            "No browser was opened: {reason}. From another machine, run `ssh -L {port}:127.0.0.1:{port}` to this one, \
             and open that address.\n"
        ));
    }
    Ok(Status::Done)
}

/// Other users can read a command line, so the browser is given a private file that leads to the address.
fn browse(url: &str, home: &Path) -> io::Result<()> {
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

pub(super) async fn report(Report { sweep, output: file }: Report, output: Output) -> Result<Status, Refusal> {
    let client = Client::new()?;
    let number = pick(&client, sweep, false).await?;
    let status: SweepStatus = client.get(&["sweeps", &number], &[]).await?;
    let html = client.bytes(client.request(Method::GET, &["sweeps", &number, "report"])).await?;
    let file = file.unwrap_or_else(|| format!("{}-report.html", status.name).into());
    if file == Path::new("-") {
        let html = String::from_utf8_lossy(&html);
        output.show(|| html.to_string(), || report::document(now(), json!({ "html": html })))?;
        return Ok(Status::Done);
    }
    let name = file.display().to_string();
    fs::write(&file, html).map_err(|error| Refusal::could_not_run(format!("cannot write {name}: {error}")))?;
    output.show(|| format!("Wrote {name}\n"), || report::document(now(), json!({ "file": name })))?;
    Ok(Status::Done)
}
