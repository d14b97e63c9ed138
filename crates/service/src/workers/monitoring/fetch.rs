//! Asking one source about its hosts, within a time limit.

use gleaner_collectors::monitoring::{Failure, Instance, candidates};
use gleaner_model::{Access, Host, LoadRecording, LoadSource, Sample, Seconds, Span};
use gleaner_spec::Problem;
use gleaner_store::{Store, StoreError};
use tokio::time::{Instant, timeout_at};

use super::{Depth, listed, prometheus};
use crate::now;

pub(super) struct Wanted<'a> {
    pub(super) host: &'a Host,
    pub(super) instance: Option<&'a str>,
}

/// What a source has for a host that it knows.
pub(super) struct Catch<'a> {
    pub(super) host: &'a Host,
    pub(super) instance: String,
    pub(super) samples: Vec<Sample>,
    /// Time that need not be asked about again.
    pub(super) asked: Vec<Span>,
    /// The source should have the host's present load, and has not.
    pub(super) is_silent: bool,
}

#[derive(Default)]
pub(super) struct Answer<'a> {
    pub(super) catches: Vec<Catch<'a>>,
    pub(super) unknown: Vec<&'a str>,
    pub(super) ambiguous: Vec<Problem>,
    /// What came before a failure is still good.
    pub(super) failure: Option<Problem>,
}

pub(super) async fn fetch<'a>(
    source: &LoadSource,
    wanted: &[Wanted<'a>],
    store: &Store,
    depth: Depth,
) -> Result<Answer<'a>, StoreError> {
    let limit = |timeout| Limit::new(source, if let Depth::Thorough(patience) = depth { patience } else { timeout });
    Ok(match source {
        LoadSource::File { recordings, .. } => Answer::from_recordings(source, wanted, recordings),
        LoadSource::Ganglia { server, timeout } => match limit(*timeout).on(server.ask(|| now().0)).await {
            Ok(series) => {
                Answer::from_recordings(source, wanted, &Vec::from_iter(series.into_iter().map(LoadRecording::from)))
            }
            Err(problem) => Answer::failed(problem),
        },
        LoadSource::Prometheus { server, timeout } => {
            prometheus::fetch(server, &limit(*timeout), wanted, store, depth).await?
        }
    })
}

impl<'a> Answer<'a> {
    pub(super) fn failed(problem: Problem) -> Self {
        Self { failure: Some(problem), ..Self::default() }
    }

    fn from_recordings(source: &LoadSource, wanted: &[Wanted<'a>], recordings: &[LoadRecording]) -> Self {
        let instances = Vec::from_iter(recordings.iter().map(|recording| &recording.instance));
        Self::matching(source, wanted, &instances, |position| recordings[position].samples.clone())
    }

    /// Finds each host among the instances. `samples` gives those of an instance, by its position.
    pub(super) fn matching(
        source: &LoadSource,
        wanted: &[Wanted<'a>],
        instances: &[&Instance],
        samples: impl Fn(usize) -> Vec<Sample>,
    ) -> Self {
        if instances.is_empty() {
            return Self::failed(Problem::new(format!("{source} holds no CPU load")).suggest(match source {
                LoadSource::Prometheus { .. } => "gleaner reads node_cpu_seconds_total, from node_exporter",
                LoadSource::Ganglia { .. } => "ask a gmond that is not `deaf`, or gmetad",
                LoadSource::File { .. } => "gleaner reads the total of all CPUs, as from `sadf -d -- -u`",
            }));
        }
        let mut answer = Self::default();
        for &Wanted { host, instance } in wanted {
            match candidates(&instance.map_or_else(|| names(host), |name| vec![name.into()]), instances)[..] {
                [] => answer.unknown.push(&host.name),
                [position] => {
                    let (instance, samples) = (instances[position].name.clone(), samples(position));
                    answer.catches.push(Catch {
                        host,
                        instance,
                        is_silent: samples.is_empty(),
                        samples,
                        asked: Vec::new(),
                    });
                }
                ref several => {
                    let several = listed(&Vec::from_iter(several.iter().map(|&position| &instances[position].name)));
                    let problem = Problem::new(format!("in {source}, {} could be any of {several}", host.name));
                    answer.ambiguous.push(problem.suggest("give one of them as the `instance`"));
                }
            }
        }
        answer
    }
}

/// What monitoring may call a host, the likeliest first.
pub fn names(host: &Host) -> Vec<String> {
    let own = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    host.names().into_iter().chain((host.access == Access::Local).then(own)).collect()
}

/// One deadline for all that is asked of a source.
pub(super) struct Limit<'a> {
    pub(super) source: &'a LoadSource,
    patience: Seconds,
    deadline: Instant,
}

impl<'a> Limit<'a> {
    fn new(source: &'a LoadSource, patience: Seconds) -> Self {
        Self { source, patience, deadline: Instant::now() + patience.duration() }
    }

    pub(super) async fn on<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Problem> {
        let Self { source, patience, deadline } = self;
        match timeout_at(*deadline, work).await {
            Ok(result) => result.map_err(|failure| Problem::new(format!("{source} {failure}"))),
            Err(_) => Err(Problem::new(format!("{source} did not finish answering within {patience}"))
                .suggest("what it gave is kept; try again, or give it a longer timeout")),
        }
    }
}
