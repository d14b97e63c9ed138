//! What an import brought in, and history as CSV.

use gleaner_model::{History, Moment, Seconds};
use gleaner_service::monitoring::{ImportReport, SourceImport};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::csv::cell;
use super::text::table;
use super::{document, problems};

pub fn imported(harvest: &ImportReport, zone: &TimeZone) -> String {
    if harvest.intakes.is_empty() {
        return "Nothing was imported.\n".into();
    }
    let date = |moment: Moment| {
        let time = Timestamp::from_second(moment.0 as i64).map(|stamp| stamp.to_zoned_datetime(zone.clone()));
        time.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
    };
    let has_too_old = harvest.intakes.iter().any(|intake| intake.imported.too_old > Seconds::ZERO);
    let header = ["host", "source", "instance", "from", "to", "added", "had already", "too old to keep"];
    let width = header.len() - usize::from(!has_too_old);
    let rows = harvest.intakes.iter().map(|SourceImport { host, source, instance, span, imported }| {
        let names = [host.clone(), source.clone(), instance.clone(), date(span.start), date(span.end)];
        let times = [imported.added, imported.known, imported.too_old].map(|time| time.to_string());
        names.into_iter().chain(times).take(width).collect()
    });
    table(&header[..width], rows)
}

pub fn imported_json(harvest: &ImportReport, at: Moment) -> Value {
    let imports = harvest.intakes.iter().map(|SourceImport { host, source, instance, span, imported }| {
        json!({
            "host": host,
            "source": source,
            "instance": instance,
            "start": span.start - at,
            "end": span.end - at,
            "added": imported.added,
            "known": imported.known,
            "too_old": imported.too_old,
        })
    });
    let warnings = Vec::from_iter(harvest.warnings.iter().map(problems::json));
    document(at, json!({ "imports": Vec::from_iter(imports), "warnings": warnings }))
}

/// Each row says how long it is, so that reading it back needs no guess about gaps.
pub fn csv(hosts: &[(String, History)]) -> String {
    let rounded = |number: f64| (number * 1e6).round() / 1e6;
    let mut text = String::from("host,time,busy,interval,jobs,job_seconds,job_squares\n");
    for (name, history) in hosts {
        let name = cell(name);
        text.extend(history.0.iter().map(|sample| {
            let usage = sample.usage;
            let (time, busy, interval) = (sample.end.0, rounded(usage.utilization()), rounded(usage.seconds).max(1e-6));
            let [jobs, sum, squares] = [usage.jobs, usage.job_seconds, usage.job_squares].map(rounded);
            format!("{name},{time},{busy},{interval},{jobs},{sum},{squares}\n")
        }));
    }
    text
}

pub fn json(hosts: &[(String, History)], at: Moment) -> Value {
    let host = |(name, history): &(String, History)| {
        let samples = history.0.iter().map(|sample| {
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
        json!({ "id": name, "samples": Vec::from_iter(samples) })
    };
    document(at, json!({ "hosts": Vec::from_iter(hosts.iter().map(host)) }))
}
