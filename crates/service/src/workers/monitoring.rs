//! History from the monitoring that hosts are known to.

mod fetch;
mod prometheus;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use fetch::names;
use fetch::{Answer, Catch, Wanted, fetch};
use futures_util::future::join_all;
use gleaner_model::{Host, LoadSource, Moment, Sample, Seconds, Span};
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Imported, Store, StoreError};

use crate::now;

/// Clocks that differ by less than this are not worth a warning.
const SKEW: Seconds = Seconds::MINUTE;
const OTHER_NAME: &str = "if a host has another name there, give that as its `instance`";

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// What forecasts use, and a server has not been asked for yet.
    Routine,
    /// All that the store would keep, with this long for each server to give it.
    Thorough(Seconds),
}

/// What one source gave for one host.
pub struct SourceImport {
    pub host: String,
    pub source: String,
    pub instance: String,
    pub span: Span,
    pub imported: Imported,
}

#[derive(Default)]
pub struct ImportReport {
    pub intakes: Vec<SourceImport>,
    pub warnings: Vec<Problem>,
    /// Some source failed, or gave nothing for any host.
    pub is_incomplete: bool,
}

/// Adds what the sweep's monitoring knows to its hosts' stored history. Gives a warning for each source that failed.
pub async fn consult(sweep: &Sweep, store: &Store) -> Vec<Problem> {
    let hosts = Vec::from_iter(sweep.hosts.iter().filter(|host| !host.is_described() && host.unusable.is_none()));
    match gather(&hosts, store, Depth::Routine).await {
        Ok(harvest) => harvest.warnings,
        Err(error) => vec![Problem::new(format!("history from monitoring was not stored: {error}"))],
    }
}

/// Asks all the hosts' sources at once, and stores what they give.
pub async fn gather(hosts: &[&Host], store: &Store, depth: Depth) -> Result<ImportReport, StoreError> {
    let mut sources: Vec<(&Arc<LoadSource>, Vec<Wanted>)> = Vec::new();
    for (host, monitor) in hosts.iter().flat_map(|&host| host.monitors.iter().map(move |monitor| (host, monitor))) {
        let wanted = Wanted { host, instance: monitor.instance.as_deref() };
        match sources.iter_mut().find(|(source, _)| Arc::ptr_eq(source, &monitor.source)) {
            Some((_, all)) => all.push(wanted),
            None => sources.push((&monitor.source, vec![wanted])),
        }
    }
    let answers = join_all(sources.iter().map(|(source, wanted)| fetch(source, wanted, store, depth))).await;

    let (mut harvest, mut known) = (ImportReport::default(), BTreeSet::new());
    let mut strangers: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for ((source, _), answer) in sources.iter().zip(answers) {
        let (Answer { catches, unknown, ambiguous, failure }, intakes) = (answer?, harvest.intakes.len());
        if catches.is_empty() && !unknown.is_empty() {
            let problem = Problem::new(format!("nothing is known of {} in {source}", listed(&unknown)));
            harvest.warnings.push(problem.suggest(OTHER_NAME));
        } else {
            unknown.iter().for_each(|host| strangers.entry(host).or_default().push(source.to_string()));
        }
        known.extend(catches.iter().map(|catch| catch.host.name.as_str()));
        let silent =
            Vec::from_iter(catches.iter().filter(|catch| catch.is_silent).map(|catch| catch.host.name.as_str()));
        if !silent.is_empty() && failure.is_none() {
            let problem = Problem::new(format!("{source} has no recent load for {}", listed(&silent)));
            harvest.warnings.push(problem.suggest("check that monitoring still runs there"));
        }
        catches.into_iter().try_for_each(|catch| harvest.keep(catch, source, store))?;
        harvest.is_incomplete |= failure.is_some() || harvest.intakes.len() == intakes;
        harvest.warnings.extend(ambiguous.into_iter().chain(failure));
    }
    // Each source may cover a part of the pool, so one that knows some hosts need not know all.
    strangers.retain(|host, _| !known.contains(host));
    harvest.warnings.extend(missed(&strangers));
    Ok(harvest)
}

impl ImportReport {
    fn keep(&mut self, catch: Catch, source: &LoadSource, store: &Store) -> Result<(), StoreError> {
        let (Catch { host, instance, mut samples, asked, .. }, now) = (catch, now());
        let ahead = samples.iter().map(|sample| sample.end - now).max().filter(|&ahead| ahead > SKEW);
        self.warnings.extend(ahead.map(|ahead| {
            Problem::new(format!("{source} runs {ahead} into the future for {}, and that is left out", host.name))
                .suggest("check its clock and its time zone")
        }));
        samples.retain(|sample| sample.end <= now);
        let (key, span) = (store.hosts().enrol(host)?, extent(&samples));
        if let Some(span) = span {
            let imported = store.history().import(key, samples)?;
            self.intakes.push(SourceImport {
                host: host.name.clone(),
                source: source.to_string(),
                instance: instance.clone(),
                span,
                imported,
            });
        }
        store.note_asked(key, &prometheus::topic(source, &instance), &asked)
    }
}

fn extent(samples: &[Sample]) -> Option<Span> {
    let spans = samples.iter().map(Sample::span);
    spans.reduce(|one, other| Span {
        start: Moment(one.start.0.min(other.start.0)),
        end: Moment(one.end.0.max(other.end.0)),
    })
}

/// One warning for all the hosts that the same sources do not know.
fn missed(strangers: &BTreeMap<&str, Vec<String>>) -> Vec<Problem> {
    let mut hosts: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    strangers.iter().for_each(|(host, sources)| hosts.entry(listed(sources)).or_default().push(host));
    let warning = |(sources, hosts): (String, Vec<&str>)| {
        Problem::new(format!("nothing is known of {} in {sources}", listed(&hosts))).suggest(OTHER_NAME)
    };
    hosts.into_iter().map(warning).collect()
}

fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 8;
    let shown = Vec::from_iter(names.iter().take(MOST).map(AsRef::as_ref)).join(", ");
    if names.len() > MOST { format!("{shown} and {} more", names.len() - MOST) } else { shown }
}
