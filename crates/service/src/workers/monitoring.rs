//! Imports hosts' load history from other monitoring: Prometheus, Ganglia, or recorded files.
//!
//! Start at `gather`, which stores what the sources give and words the warnings. `fetch` asks one source.

mod fetch;
mod prometheus;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use fetch::names;
use fetch::{HostLoad, MonitoredHost, SourceReply, fetch};
use futures_util::future::join_all;
use gleaner_model::{History, Host, LoadSource, Moment, Outage, Sample, Seconds, Span};
use gleaner_predict::{AvailabilitySummary, Observed};
use gleaner_spec::{Problem, Sweep};
use gleaner_store::{Imported, Store, StoreError};

use crate::now;

/// Clocks that differ by less than this are not worth a warning.
const SKEW: Seconds = Seconds::MINUTE;

/// How much history is asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum ImportDepth {
    /// What forecasts use, and a server has not been asked for yet.
    Routine,
    /// All that the store would keep, with this long for each server to give it.
    Thorough(Seconds),
}

/// What one source gave for one host.
pub struct SourceImport {
    pub host: String,
    pub source: String,
    /// The source's name for the host.
    pub instance: String,
    pub span: Span,
    pub imported: Imported,
    /// The part of the added time in which the host was down.
    pub down: Seconds,
    /// What is now known of the host's outages, if the source has told of any.
    pub availability: Option<AvailabilitySummary>,
}

#[derive(Default)]
pub struct ImportReport {
    pub imports: Vec<SourceImport>,
    pub warnings: Vec<Problem>,
    /// Some source failed, or gave nothing for any host.
    pub is_incomplete: bool,
}

/// Adds what the sweep's monitoring knows to its hosts' stored history. Gives a warning for each source that failed.
pub async fn import_for_sweep(sweep: &Sweep, store: &Store) -> Vec<Problem> {
    let hosts = Vec::from_iter(sweep.hosts.iter().filter(|host| !host.is_described() && host.unusable.is_none()));
    match gather(&hosts, store, ImportDepth::Routine).await {
        Ok(report) => report.warnings,
        Err(error) => vec![Problem::new(format!("history from monitoring was not stored: {error}"))],
    }
}

/// Asks all the hosts' sources at once, and stores what they give.
pub async fn gather(hosts: &[&Host], store: &Store, depth: ImportDepth) -> Result<ImportReport, StoreError> {
    let mut sources: Vec<(&Arc<LoadSource>, Vec<MonitoredHost>)> = Vec::new();
    for &host in hosts {
        for monitor in &host.monitors {
            let wanted = MonitoredHost { host, instance: monitor.instance.as_deref() };
            match sources.iter_mut().find(|(source, _)| Arc::ptr_eq(source, &monitor.source)) {
                Some((_, all)) => all.push(wanted),
                None => sources.push((&monitor.source, vec![wanted])),
            }
        }
    }
    let replies = join_all(sources.iter().map(|(source, wanted)| fetch(source, wanted, store, depth))).await;

    let mut report = ImportReport::default();
    let mut known = BTreeSet::new();
    // For each host that some sources do not know, those sources.
    let mut unknown_to: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for ((source, _), reply) in sources.iter().zip(replies) {
        let SourceReply { loads, unknown, ambiguous, failure } = reply?;
        let imports_before = report.imports.len();
        if loads.is_empty() && !unknown.is_empty() {
            report.warnings.push(nothing_known(&unknown, &source.to_string()));
        } else {
            for host in unknown {
                unknown_to.entry(host).or_default().push(source.to_string());
            }
        }
        known.extend(loads.iter().map(|load| load.host.name.as_str()));
        let silent = Vec::from_iter(loads.iter().filter(|load| load.is_silent).map(|load| load.host.name.as_str()));
        if !silent.is_empty() && failure.is_none() {
            let problem = Problem::new(format!("{source} has no recent load for {}", listed(&silent)));
            report.warnings.push(problem.suggest("check that monitoring still runs there"));
        }
        for load in loads {
            report.import(load, source, store)?;
        }
        report.is_incomplete |= failure.is_some() || report.imports.len() == imports_before;
        report.warnings.extend(ambiguous.into_iter().chain(failure));
    }
    // Each source may cover a part of the pool, so one that knows some hosts need not know all.
    unknown_to.retain(|host, _| !known.contains(host));
    report.warnings.extend(missed(&unknown_to));
    Ok(report)
}

impl ImportReport {
    /// Stores what the source has for one host, and reports on it.
    fn import(&mut self, load: HostLoad, source: &LoadSource, store: &Store) -> Result<(), StoreError> {
        let HostLoad { host, instance, mut samples, outages, asked, .. } = load;
        let now = now();
        let ends = samples.iter().map(|sample| sample.end).chain(outages.iter().map(|outage| outage.span.end));
        let ahead = ends.map(|end| end - now).max().filter(|&ahead| ahead > SKEW);
        if let Some(ahead) = ahead {
            let problem =
                Problem::new(format!("{source} runs {ahead} into the future for {}, and that is left out", host.name));
            self.warnings.push(problem.suggest("check its clock and its time zone"));
        }
        samples.retain(|sample| sample.end <= now);
        let past = Span { start: Moment(f64::MIN), end: now };
        let outages =
            Vec::from_iter(outages.iter().filter_map(|&it| Some(Outage { span: it.span.within(past)?, ..it })));
        let key = store.hosts().register(host)?;
        if let Some(span) = samples.iter().map(Sample::span).chain(outages.iter().map(|it| it.span)).reduce(Span::hull)
        {
            let of_load = store.history().import(key, samples)?;
            let has_outages = !outages.is_empty();
            let of_outages = store.history().import_outages(key, outages)?;
            let history = has_outages.then(|| store.history().of(key, History::RECALLED)).transpose()?;
            let summary = |history: History| AvailabilitySummary::of(&Observed::of(host, &history, now));
            self.imports.push(SourceImport {
                host: host.name.clone(),
                source: source.to_string(),
                instance: instance.clone(),
                span,
                imported: of_load.and(of_outages),
                down: of_outages.added,
                availability: history.and_then(summary),
            });
        }
        store.history().add_asked(key, &prometheus::topic(source, &instance), &asked)
    }
}

/// One warning for all the hosts that the same sources do not know.
fn missed(unknown_to: &BTreeMap<&str, Vec<String>>) -> Vec<Problem> {
    let mut hosts: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (host, sources) in unknown_to {
        hosts.entry(listed(sources)).or_default().push(host);
    }
    hosts.iter().map(|(sources, hosts)| nothing_known(hosts, sources)).collect()
}

fn nothing_known(hosts: &[&str], sources: &str) -> Problem {
    Problem::new(format!("nothing is known of {} in {sources}", listed(hosts)))
        .suggest("if a host has another name there, give that as its `instance`")
}

/// The first few names, and how many more there are.
fn listed(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 8;
    let shown = Vec::from_iter(names.iter().take(MOST).map(AsRef::as_ref)).join(", ");
    if names.len() > MOST { format!("{shown} and {} more", names.len() - MOST) } else { shown }
}
