//! `gleaner history export`, and what it shares with `gleaner history import`.

mod import;

use std::collections::BTreeMap;

use gleaner_model::{Access, History, Host, Seconds};
use gleaner_report as report;
use gleaner_service::now;
use gleaner_spec::Problem;
use gleaner_store::KnownHost;

pub(crate) use self::import::PROMETHEUS_SECRETS;
use crate::args::HostArgs;
use crate::args::values::duration;
use crate::context::{Context, open_store};
use crate::exit::{CommandError, CommandResult, ExitStatus};
use crate::terminal::{self, Output};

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
pub(crate) enum HistoryCommand {
    /// Add load history from Prometheus, Ganglia, sysstat or CSV, where there is none yet
    #[command(after_help = IMPORT_EXAMPLES, mut_arg("files", |files| files.help("Sweeps' XML, and files of history")))]
    Import(import::ImportArgs),
    /// Print hosts' load history and outages as CSV
    #[command(after_help = EXPORT_EXAMPLES)]
    Export {
        /// Only this much, back from each host's newest sample
        #[arg(long, value_name = "TIME", value_parser = duration)]
        last: Option<Seconds>,
        #[command(flatten)]
        hosts: HostArgs,
    },
}

pub(crate) async fn run(command: HistoryCommand, context: Context) -> CommandResult {
    match command {
        HistoryCommand::Import(args) => import::import(args, context.output).await,
        HistoryCommand::Export { last, hosts } => export(&hosts, last.unwrap_or(History::KEPT), context.output),
    }
}

fn export(args: &HostArgs, span: Seconds, output: Output) -> CommandResult {
    let store = open_store()?;
    let known = store.hosts().known()?;
    let wanted: Vec<(String, Option<&KnownHost>)> = if args.is_empty() {
        known.iter().map(|known| (known.host.name.clone(), Some(known))).collect()
    } else {
        args.load()?.hosts.iter().map(|host| (host.name.clone(), find_known(host, &known))).collect()
    };
    let mut histories = Vec::new();
    let mut uses_of_name = BTreeMap::new();
    for (name, known) in wanted {
        let history = known.map(|known| store.history().of(known.key, span)).transpose()?;
        let Some(history) = history.filter(|history| history.extent().is_some()) else {
            let problem = Problem::new(format!("there is no history of {name} in that time, so it is left out"));
            terminal::warn([&problem.suggest("run a sweep on it, or use `gleaner history import`")]);
            continue;
        };
        // Two sweeps may give one name to different machines, whose rows must not mix.
        let uses = uses_of_name.entry(name.clone()).or_insert(0);
        *uses += 1;
        histories.push((if *uses == 1 { name } else { format!("{name}#{uses}") }, history));
    }
    if histories.is_empty() {
        let problem =
            Problem::new("there is no history to export").suggest("run a sweep, or use `gleaner history import`");
        return Err(CommandError::new(ExitStatus::CouldNotRun, problem));
    }
    output.show(|| report::history::csv(&histories), || report::history::json(&histories, now()))
}

/// The known host that is reached as `host` is, or else the only one that goes by its name.
fn find_known<'a>(host: &Host, known: &'a [KnownHost]) -> Option<&'a KnownHost> {
    if let Some(same) = known.iter().find(|known| known.host.access == host.access) {
        return Some(same);
    }
    let mut namesakes = known.iter().filter(|known| {
        if is_bare_name(host) {
            known.host.names().contains(&host.name)
        } else {
            !known.was_contacted && is_bare_name(&known.host) && host.names().contains(&known.host.name)
        }
    });
    let first = namesakes.next();
    if namesakes.next().is_none() { first } else { None }
}

/// Whether all that is known of a host is a name, as from `--hosts`. That may be what some sweep called it.
fn is_bare_name(host: &Host) -> bool {
    host.access == Access::ssh(&host.name)
}
