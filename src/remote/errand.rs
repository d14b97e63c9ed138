//! What each command needs of the machine that it is typed on, when a server carries it out.

use std::env;
use std::path::{Path, PathBuf};

use gleaner_model::{mirror, normalize};
use gleaner_remote::{Errand, Keyboard, Server};
use gleaner_service::own_environment;
use gleaner_spec::{CommandLine, Problem, SourcePart};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::args::{Command, HostCommand, SweepArgs};
use crate::commands::hosts::history::{HistoryCommand, PROMETHEUS_SECRETS};
use crate::commands::planning::backtest::traces_in;
use crate::commands::setup::systemd::ServiceCommand;
use crate::commands::sweeps::run::{RunArgs, SubmitArgs};
use crate::context::{Context, working_folder};
use crate::exit::CommandError;
use crate::terminal::ChartDestination;

pub(super) fn of(command: &Command, server: &Server, context: Context) -> Result<Errand, CommandError> {
    let mut builder = ErrandBuilder { errand: Errand::default(), folder: working_folder()?, context };
    builder.add(command)?;
    let ErrandBuilder { mut errand, folder, .. } = builder;
    let not_text = |what: &str| Problem::new(format!("{what} is not UTF-8, so it cannot go to a server"));
    let words = env::args_os().skip(1).map(|word| word.into_string()).collect::<Result<_, _>>();
    let invocation = &mut errand.invocation;
    invocation.words = words.map_err(|word| not_text(&format!("`{}`", word.display())))?;
    invocation.folder = folder.to_str().ok_or_else(|| not_text(&format!("the name of {}", folder.display())))?.into();
    invocation.zone = Some(portable_zone_name());
    invocation.typed_server = Some(server.name.clone()).filter(|name| env::var("GLEANER_SERVER").as_ref() != Ok(name));
    invocation.has_colors = [console::colors_enabled(), console::colors_enabled_stderr()];
    Ok(Errand { environment: own_environment(), ..errand })
}

/// This machine's time zone, as `TZ` would name it anywhere.
fn portable_zone_name() -> String {
    let zone = TimeZone::system();
    let rule = || env::var("TZ").ok().filter(|rule| TimeZone::posix(rule).is_ok());
    zone.iana_name().map(String::from).or_else(rule).unwrap_or_else(|| {
        // POSIX counts offsets westwards.
        let minutes = -zone.to_offset(Timestamp::now()).seconds() / 60;
        format!("LOCAL{}{}:{:02}", if minutes < 0 { "-" } else { "+" }, minutes.abs() / 60, minutes.abs() % 60)
    })
}

struct ErrandBuilder {
    errand: Errand,
    folder: PathBuf,
    context: Context,
}

impl ErrandBuilder {
    fn add(&mut self, command: &Command) -> Result<(), Problem> {
        match command {
            Command::Run(RunArgs { submit: args, .. }) | Command::Submit(args) => self.add_submission(args),
            Command::Wait(args) => self.errand.is_quiet = args.quiet,
            Command::Fetch(args) => self.errand.is_forced = args.force,
            Command::Check(args) => self.add_sweep(&args.sweep),
            Command::Forecast(args) => self.add_sweep(&args.prediction.sweep),
            Command::Plan(args) => {
                self.add_sweep(&args.prediction.sweep);
                self.add_chart(args.svg.as_ref())?;
            }
            Command::Simulate(args) => {
                self.add_sweep(&args.prediction.sweep);
                self.add_reads(&args.swf);
                self.add_chart(args.svg.as_ref())?;
            }
            Command::Backtest(args) => {
                self.add_reads(&args.sources);
                self.add_reads(&Vec::from_iter(args.sources.iter().flat_map(|it| traces_in(it).unwrap_or_default())));
                self.add_chart(args.svg.as_ref())?;
            }
            Command::Host(HostCommand::List(hosts) | HostCommand::Doctor(hosts))
            | Command::History(HistoryCommand::Export { hosts, .. }) => {
                self.add_part(&hosts.files, hosts.command_line())
            }
            Command::Host(HostCommand::Add(args)) => {
                let (files, flags) = args.files_and_flags();
                self.add_part(&files, flags);
            }
            Command::Host(HostCommand::Login(args) | HostCommand::Logout(args)) => {
                self.add_part(&[], args.flags());
                if matches!(command, Command::Host(HostCommand::Login(_))) {
                    self.errand.keyboard = Keyboard::Prompts;
                }
            }
            Command::History(HistoryCommand::Import(args)) => {
                // Some of the files are history and some are XML, so each is read by itself.
                for file in &args.hosts.files {
                    if file == Path::new("-") || file == Path::new("/dev/stdin") {
                        self.errand.keyboard = Keyboard::StandardInput;
                    } else if mirror::is_stream(file) {
                        let problem = Problem::new(format!("a server cannot read {}", file.display()));
                        return Err(problem.suggest("pipe it to standard input, and name that as -"));
                    } else {
                        self.add_part(std::slice::from_ref(file), CommandLine::default());
                    }
                }
                self.add_part(&[], args.hosts.command_line());
                self.add_reads(&args.certificate);
                let secrets =
                    own_environment().into_iter().filter(|(name, _)| PROMETHEUS_SECRETS.contains(&name.as_str()));
                self.errand.invocation.lookups.variables.extend(secrets.filter(|_| args.prometheus.is_some()));
            }
            Command::Report(args) => {
                self.errand.writes = Some(self.whole(args.output.as_deref().unwrap_or(".".as_ref())))
            }
            Command::Ui(args) => self.errand.tunnel_port = Some(args.port.unwrap_or(0)),
            Command::Shutdown => self.errand.stops_service = true,
            Command::Service(ServiceCommand::Install { .. }) => self.errand.upgrades_service = true,
            _ => {}
        }
        Ok(())
    }

    fn add_submission(&mut self, args: &SubmitArgs) {
        let mut files = args.sweep.hosts.files.clone();
        args.rerun.selection(&mut files);
        self.add_part(&files, args.sweep.command_line());
        self.errand.is_forced = args.force;
        self.errand.is_quiet = args.quiet;
    }

    fn add_sweep(&mut self, sweep: &SweepArgs) {
        self.add_part(&sweep.hosts.files, sweep.command_line());
    }

    fn add_part(&mut self, files: &[PathBuf], flags: CommandLine) {
        if !files.is_empty() || flags != CommandLine::default() {
            self.errand.parts.push(SourcePart { folder: self.folder.clone(), files: files.into(), flags });
        }
    }

    fn add_reads<'a>(&mut self, files: impl IntoIterator<Item = &'a PathBuf>) {
        for file in files {
            self.errand.reads.extend([self.whole(file), self.folder.clone()]);
        }
    }

    fn add_chart(&mut self, svg: Option<&PathBuf>) -> Result<(), Problem> {
        if let ChartDestination::File(file) = ChartDestination::of(svg.cloned(), self.context.output)? {
            self.errand.writes = Some(self.whole(&file));
        }
        Ok(())
    }

    fn whole(&self, path: &Path) -> PathBuf {
        normalize(&self.folder.join(path))
    }
}
