//! One attempt through plain `sh`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::Trouble;
use super::plain::Plain;
use super::shell::Shell;
use crate::domain::{Bytes, Seconds};
use crate::protocol::shell::call;
use crate::protocol::{Excerpt, Exit, Kind, Order, Report, Source, VISIBLE_GPUS};

impl Plain {
    pub(super) async fn run(&self, order: &Order, setup: String, stop: &CancellationToken) -> Result<Report, Trouble> {
        let mut shell = self.begin(&self.script(order, setup)).await?;
        let followed = follow(&mut shell, order, stop).await;
        let mut listing = Vec::new();
        match (Self::end(shell, &mut listing).await, followed) {
            (Ok(()), Ok(report)) => Ok(Report { harvest: order.harvest(entries(&listing)), ..report }),
            (Err(Trouble::Failed(reason)), _) => Ok(Report::unstarted(Exit::Refused(reason))),
            _ => Err(Trouble::Lost),
        }
    }

    fn script(&self, order: &Order, setup: String) -> String {
        let mut steps = Vec::from_iter(order.is_in_place().then(|| call("cd", [&order.cwd])));
        steps.extend(order.folders().iter().map(|folder| call("mkdir -p", [folder])));
        steps.extend(order.inputs.iter().filter_map(|input| match &input.source {
            Source::Folder => None,
            Source::Copy { from, executable, .. } => Some(call(
                "copy_input",
                [from.as_str(), &order.locate(&input.path), if *executable { "755" } else { "644" }],
            )),
            Source::Link(original) => Some(call("link_input", [original, &order.locate(&input.path)])),
        }));
        steps.extend(order.default_env().map(|(name, value)| format!("export {name}=\"${{{name}:-{value}}}\"")));

        let stdin = order.stdin.as_ref().map_or_else(|| "/dev/null".into(), |path| order.locate(path));
        let mut words = vec![setup, order.cwd.clone(), stdin, order.stdout_file(), order.stderr_file(), "env".into()];
        words.push(format!("{VISIBLE_GPUS}="));
        words.extend(order.env.iter().map(|(name, value)| format!("{name}={value}")));
        // `env` would take a program with `=` in its name for a variable.
        words.extend(["sh", "-c", "exec \"$@\"", "sh", &self.at_home(&order.argv[0])].map(String::from));
        words.extend(order.argv[1..].iter().cloned());
        steps.push(call("run_task", words));

        let most = (Excerpt::LONGEST + 1).to_string();
        let stdout = if order.stdout.is_none() { order.stdout_file() } else { "/dev/null".into() };
        steps.extend([stdout, order.stderr_file()].map(|file| call("excerpt", [&most, &file])));
        steps.extend(
            order
                .inputs
                .iter()
                .filter(|input| !order.is_in_place() && matches!(input.source, Source::Link(_)))
                .map(|link| call("rm -f", [order.locate(&link.path)])),
        );
        steps.push(call("survey", order.search_roots()));
        steps.join(" &&\n")
    }
}

async fn follow(shell: &mut Shell, order: &Order, stop: &CancellationToken) -> io::Result<Report> {
    shell.line().await?;
    let began = Instant::now();
    let stopped = tokio::select! {
        _ = tokio::io::AsyncBufReadExt::fill_buf(&mut shell.output) => None,
        () = stop.cancelled() => Some(Exit::Stopped),
        () = tokio::time::sleep(order.timeout.map_or(Duration::MAX, Seconds::duration)) => Some(Exit::TimedOut),
    };
    if stopped.is_some() {
        shell.say("").await?;
    }
    let code = shell.line().await?.parse().map_err(io::Error::other)?;
    let elapsed = began.elapsed().into();
    let (stdout, stderr) = (excerpt(shell).await?, excerpt(shell).await?);
    Ok(Report { elapsed, stdout, stderr, ..Report::unstarted(stopped.unwrap_or(Exit::Code(code))) })
}

async fn excerpt(shell: &mut Shell) -> io::Result<Excerpt> {
    let length: u64 = shell.line().await?.parse().map_err(io::Error::other)?;
    let mut bytes = vec![0; length.min(Excerpt::LONGEST + 1) as usize];
    shell.output.read_exact(&mut bytes).await?;
    Ok(Excerpt::of_tail(&bytes, length))
}

/// Sizes are left at zero: they only choose how a file travels, and here there is one way.
fn entries(listing: &[u8]) -> impl Iterator<Item = (PathBuf, Kind)> {
    listing.split(|&byte| byte == 0).filter_map(|entry| {
        let (&kind, path) = entry.split_first()?;
        let kind = if kind == b'd' {
            Kind::Folder
        } else {
            Kind::File { size: Bytes(0), executable: kind == b'x', modified: None }
        };
        Some((OsStr::from_bytes(path).into(), kind))
    })
}
