//! Asking one source about its hosts, within a time limit.

use gleaner_collectors::monitoring::{Instance, MonitoringError, candidates};
use gleaner_model::{Access, Host, LoadRecording, LoadSource, Outage, Sample, Seconds, Span};
use gleaner_spec::Problem;
use gleaner_store::{Store, StoreError};
use tokio::time::{Instant, timeout_at};

use super::{ImportDepth, listed, prometheus};
use crate::now;

/// A host that a source is asked about.
pub(super) struct MonitoredHost<'a> {
    pub(super) host: &'a Host,
    /// The source's name for the host, if the user has given it.
    pub(super) instance: Option<&'a str>,
}

/// What a source has for a host that it knows.
pub(super) struct HostLoad<'a> {
    pub(super) host: &'a Host,
    pub(super) instance: String,
    pub(super) samples: Vec<Sample>,
    pub(super) outages: Vec<Outage>,
    /// Time that need not be asked about again.
    pub(super) asked: Vec<Span>,
    /// The source should have the host's present load, and has not.
    pub(super) is_silent: bool,
}

/// What one source has said of all the hosts that it was asked about.
#[derive(Default)]
pub(super) struct SourceReply<'a> {
    pub(super) loads: Vec<HostLoad<'a>>,
    /// The names of the hosts that the source does not know.
    pub(super) unknown: Vec<&'a str>,
    /// A warning for each host that fits several of the source's instances.
    pub(super) ambiguous: Vec<Problem>,
    /// Why the source stopped answering. What came before is still good.
    pub(super) failure: Option<Problem>,
}

pub(super) async fn fetch<'a>(
    source: &LoadSource,
    wanted: &[MonitoredHost<'a>],
    store: &Store,
    depth: ImportDepth,
) -> Result<SourceReply<'a>, StoreError> {
    let limit =
        |timeout| TimeLimit::new(source, if let ImportDepth::Thorough(longer) = depth { longer } else { timeout });
    Ok(match source {
        LoadSource::File { recordings, .. } => SourceReply::from_recordings(source, wanted, recordings),
        LoadSource::Ganglia { server, timeout } => match limit(*timeout).run(server.ask(|| now().0)).await {
            Ok(series) => SourceReply::from_recordings(
                source,
                wanted,
                &Vec::from_iter(series.into_iter().map(LoadRecording::from)),
            ),
            Err(problem) => SourceReply::failed(problem),
        },
        LoadSource::Prometheus { server, timeout } => {
            prometheus::fetch(server, &limit(*timeout), wanted, store, depth).await?
        }
    })
}

impl<'a> SourceReply<'a> {
    pub(super) fn failed(problem: Problem) -> Self {
        Self { failure: Some(problem), ..Self::default() }
    }

    fn from_recordings(source: &LoadSource, wanted: &[MonitoredHost<'a>], recordings: &[LoadRecording]) -> Self {
        let instances = Vec::from_iter(recordings.iter().map(|recording| &recording.instance));
        Self::matching(source, wanted, &instances, |position| recordings.get(position))
    }

    /// Finds each host among the instances. `recording` gives that of an instance by its position, if it is at hand.
    pub(super) fn matching<'r>(
        source: &LoadSource,
        wanted: &[MonitoredHost<'a>],
        instances: &[&Instance],
        recording: impl Fn(usize) -> Option<&'r LoadRecording>,
    ) -> Self {
        if instances.is_empty() {
            return Self::failed(Problem::new(format!("{source} holds no CPU load")).suggest(match source {
                LoadSource::Prometheus { .. } => "gleaner reads node_cpu_seconds_total, from node_exporter",
                LoadSource::Ganglia { .. } => "ask a gmond that is not `deaf`, or gmetad",
                LoadSource::File { .. } => "gleaner reads the total of all CPUs, as from `sadf -d -- -u`",
            }));
        }
        let mut reply = Self::default();
        for &MonitoredHost { host, instance } in wanted {
            match candidates(&instance.map_or_else(|| names(host), |name| vec![name.into()]), instances)[..] {
                [] => reply.unknown.push(&host.name),
                [position] => {
                    let instance = instances[position].name.clone();
                    let (samples, outages) =
                        recording(position).map(|it| (it.samples.clone(), it.outages.clone())).unwrap_or_default();
                    reply.loads.push(HostLoad {
                        host,
                        instance,
                        is_silent: samples.is_empty() && outages.is_empty(),
                        samples,
                        outages,
                        asked: Vec::new(),
                    });
                }
                ref several => {
                    let several = listed(&Vec::from_iter(several.iter().map(|&position| &instances[position].name)));
                    let problem = Problem::new(format!("in {source}, {} could be any of {several}", host.name));
                    reply.ambiguous.push(problem.suggest("give one of them as the `instance`"));
                }
            }
        }
        reply
    }
}

/// What monitoring may call a host, the likeliest first.
pub fn names(host: &Host) -> Vec<String> {
    let mut names = Vec::from_iter(host.names());
    if host.access == Access::Local {
        names.push(rustix::system::uname().nodename().to_string_lossy().into_owned());
    }
    names
}

/// One deadline for all that is asked of a source.
pub(super) struct TimeLimit<'a> {
    pub(super) source: &'a LoadSource,
    timeout: Seconds,
    deadline: Instant,
}

impl<'a> TimeLimit<'a> {
    fn new(source: &'a LoadSource, timeout: Seconds) -> Self {
        Self { source, timeout, deadline: Instant::now() + timeout.duration() }
    }

    /// Runs `work` until the deadline, and words its failure for the user.
    pub(super) async fn run<T>(&self, work: impl Future<Output = Result<T, MonitoringError>>) -> Result<T, Problem> {
        let Self { source, timeout, deadline } = self;
        match timeout_at(*deadline, work).await {
            Ok(result) => result.map_err(|failure| Problem::new(format!("{source} {failure}"))),
            Err(_) => Err(Problem::new(format!("{source} did not finish answering within {timeout}"))
                .suggest("what it gave is kept; try again, or give it a longer timeout")),
        }
    }
}
