//! `gleaner history import` and `gleaner history export`.

mod import;

use std::collections::BTreeMap;

use gleaner_model::{Access, History, Host, Seconds};
use gleaner_report as report;
use gleaner_service::now;
use gleaner_spec::Problem;
use gleaner_store::KnownHost;

use super::flags::Hosts;
use super::output::{self, Output, Refusal, Status};
use super::values::duration;
use super::{load, open_store};

const IMPORT_EXAMPLES: &str = "\
A FILE is a sweep's XML, CSV with `time` and `busy`, the output of `sadf -d`, or Ganglia's XML.
The file - is standard input. With no host named, history goes to the hosts that gleaner knows,
and to those that the files name.

Examples:
  gleaner history import --prometheus http://monitor:9090 --hosts ws1,ws2
  gleaner history import hosts.xml               # from the sources in its <gridinfo>
  gleaner history import load.csv --hosts ws1
  ssh ws1 'ls /var/log/sysstat/sa[0-9]* | xargs -n1 sadf -d' | gleaner history import - --hosts ws1";

const EXPORT_EXAMPLES: &str = "\
With no host named, it prints all that gleaner knows. <trace> and `history import` read the result.

Examples:
  gleaner history export > all.csv
  gleaner history export --hosts ws1 --last 7d > ws1.csv";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add load history from Prometheus, Ganglia, sysstat or CSV, where there is none yet
    #[command(after_help = IMPORT_EXAMPLES, mut_arg("files", |files| files.help("Sweeps' XML, and files of history")))]
    Import(import::Arguments),
    /// Print hosts' load history as CSV
    #[command(after_help = EXPORT_EXAMPLES)]
    Export {
        /// Only this much, back from each host's newest sample
        #[arg(long, value_name = "TIME", value_parser = duration)]
        last: Option<Seconds>,
        #[command(flatten)]
        hosts: Hosts,
    },
}

pub(super) async fn run(command: Command, output: Output) -> Result<Status, Refusal> {
    match command {
        Command::Import(arguments) => import::run(arguments, output).await,
        Command::Export { last, hosts } => export(&hosts, last.unwrap_or(History::KEPT), output),
    }
}

fn export(arguments: &Hosts, span: Seconds, output: Output) -> Result<Status, Refusal> {
    let store = open_store()?;
    let known = store.hosts().known().map_err(Refusal::could_not_run)?;
    let wanted: Vec<(String, Option<&KnownHost>)> = match arguments.files.is_empty() && arguments.hosts.is_empty() {
        true => known.iter().map(|known| (known.host.name.clone(), Some(known))).collect(),
        false => {
            let hosts = load(&arguments.files, &arguments.command_line())?.hosts;
            hosts.iter().map(|host| (host.name.clone(), recall(host, &known))).collect()
        }
    };
    let (mut histories, mut warnings, mut uses) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (name, known) in wanted {
        let history =
            known.map(|known| store.history().of(known.key, span)).transpose().map_err(Refusal::could_not_run)?;
        let Some(history) = history.filter(|history| !history.0.is_empty()) else {
            warnings.push(Problem::new(format!("there is no history of {name}")));
            continue;
        };
        // Two sweeps may give one name to different machines, whose rows must not mix.
        let count = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        histories.push((if count == 1 { name } else { format!("{name}#{count}") }, history));
    }
    output::warn(warnings.iter());
    if histories.is_empty() {
        let problem =
            Problem::new("there is no history to export").suggest("run a sweep, or use `gleaner history import`");
        return Err(Refusal { status: Status::CouldNotRun, problems: vec![problem] });
    }
    output.show(|| report::history::csv(&histories), || report::history::json(&histories, now()))?;
    Ok(Status::Done)
}

/// The known host that is meant. A bare name, as from `--hosts`, may be what some sweep called it.
fn recall<'a>(host: &Host, known: &'a [KnownHost]) -> Option<&'a KnownHost> {
    known.iter().find(|known| known.host.access == host.access).or_else(|| {
        let is_bare = |host: &Host| host.access == Access::ssh(&host.name);
        let mut namesakes = known.iter().filter(|known| match is_bare(host) {
            true => known.host.names().contains(&host.name),
            false => !known.was_contacted && is_bare(&known.host) && host.names().contains(&known.host.name),
        });
        namesakes.next().filter(|_| namesakes.next().is_none())
    })
}
