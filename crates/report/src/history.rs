//! What an import brought in, and history as CSV.

use std::collections::BTreeMap;

use gleaner_model::{History, Moment, Outage, Seconds};
use gleaner_service::monitoring::{ImportReport, SourceImport};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::render::csv::cell;
use crate::render::text::table;
use crate::{document, outages, printable, problems};

pub fn imported(report: &ImportReport, zone: &TimeZone) -> String {
    if report.imports.is_empty() {
        return "Nothing was imported, as no source had load for these hosts.\n".into();
    }
    let date = |moment: Moment| {
        let time = Timestamp::from_second(moment.0 as i64).map(|stamp| stamp.to_zoned_datetime(zone.clone()));
        // A time beyond the calendar's range is left blank.
        time.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
    };
    let has_too_old = report.imports.iter().any(|import| import.imported.too_old > Seconds::ZERO);
    let header = ["host", "source", "instance", "from", "to", "added", "had already", "too old to keep"];
    let width = header.len() - usize::from(!has_too_old);
    let rows = report.imports.iter().map(|SourceImport { host, source, instance, span, imported, .. }| {
        let names = [host.clone(), source.clone(), instance.clone(), date(span.start), date(span.end)];
        let times = [imported.added, imported.known, imported.too_old].map(|time| time.to_string());
        names.into_iter().chain(times).take(width).collect()
    });
    // Where several sources have told of one host, the last knows most.
    let learned = report.imports.iter().filter_map(|import| Some((&import.host, import.availability.as_ref()?)));
    let learned =
        BTreeMap::from_iter(learned).into_iter().map(|(host, it)| format!("{host}: {}\n", outages::words(it)));
    table(&header[..width], rows) + &printable(&learned.collect::<String>())
}

pub fn imported_json(report: &ImportReport, at: Moment) -> Value {
    let imports =
        report.imports.iter().map(|SourceImport { host, source, instance, span, imported, down, availability }| {
            json!({
                "host": host,
                "source": source,
                "instance": instance,
                "start": span.start - at,
                "end": span.end - at,
                "added": imported.added,
                "known": imported.known,
                "too_old": imported.too_old,
                "down": down,
                "outages": availability.as_ref().map(outages::json),
            })
        });
    let warnings = Vec::from_iter(report.warnings.iter().map(problems::json));
    document(at, json!({ "imports": Vec::from_iter(imports), "warnings": warnings }))
}

/// History as CSV. Each row says how long it is, so that reading it back needs no guess about gaps. An outage is
/// one row.
pub fn csv(hosts: &[(String, History)]) -> String {
    let rounded = |number: f64| (number * 1e6).round() / 1e6;
    let mut text = String::from("host,time,busy,interval,jobs,job_seconds,job_squares\n");
    for (name, history) in hosts {
        let name = cell(name);
        let mut rows = Vec::from_iter(history.usable_samples().iter().map(|sample| {
            let usage = sample.usage;
            let time = sample.end.0;
            let busy = rounded(usage.utilization());
            let interval = rounded(usage.seconds).max(1e-6);
            let [jobs, sum, squares] = [usage.jobs, usage.job_seconds, usage.job_squares].map(rounded);
            (time, format!("{name},{time},{busy},{interval},{jobs},{sum},{squares}\n"))
        }));
        rows.extend(history.outages.iter().map(|Outage { span, .. }| {
            (span.end.0, format!("{name},{},down,{},0,0,0\n", span.end.0, rounded(span.length().0).max(1e-6)))
        }));
        rows.sort_by(|one, other| one.0.total_cmp(&other.0));
        text.extend(rows.into_iter().map(|(_, row)| row));
    }
    text
}

pub fn json(hosts: &[(String, History)], at: Moment) -> Value {
    let host = |(name, history): &(String, History)| {
        let samples = history.samples.iter().map(|sample| {
            let usage = sample.usage;
            json!({
                "time": sample.end - at,
                "busy": usage.utilization(),
                "interval": usage.seconds,
                "jobs": usage.jobs,
                "job_seconds": usage.job_seconds,
                "job_squares": usage.job_squares,
            })
        });
        let outages = history.outages.iter().map(
            |Outage { span, cause }| json!({ "start": span.start - at, "end": span.end - at, "cause": cause.name() }),
        );
        json!({ "id": name, "samples": Vec::from_iter(samples), "outages": Vec::from_iter(outages) })
    };
    document(at, json!({ "hosts": Vec::from_iter(hosts.iter().map(host)) }))
}
