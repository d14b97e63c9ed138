//! What an import brought in, and history as CSV.

use gleaner_model::{History, Moment, Seconds};
use gleaner_service::monitoring::{ImportReport, SourceImport};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::render::csv::cell;
use crate::render::text::table;
use crate::{document, problems};

pub fn imported(report: &ImportReport, zone: &TimeZone) -> String {
    if report.imports.is_empty() {
        return "Nothing was imported.\n".into();
    }
    let date = |moment: Moment| {
        let time = Timestamp::from_second(moment.0 as i64).map(|stamp| stamp.to_zoned_datetime(zone.clone()));
        // A time beyond the calendar's range is left blank.
        time.map(|time| time.strftime("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
    };
    let has_too_old = report.imports.iter().any(|import| import.imported.too_old > Seconds::ZERO);
    let header = ["host", "source", "instance", "from", "to", "added", "had already", "too old to keep"];
    let width = header.len() - usize::from(!has_too_old);
    let rows = report.imports.iter().map(|SourceImport { host, source, instance, span, imported }| {
        let names = [host.clone(), source.clone(), instance.clone(), date(span.start), date(span.end)];
        let times = [imported.added, imported.known, imported.too_old].map(|time| time.to_string());
        names.into_iter().chain(times).take(width).collect()
    });
    table(&header[..width], rows)
}

pub fn imported_json(report: &ImportReport, at: Moment) -> Value {
    let imports = report.imports.iter().map(|SourceImport { host, source, instance, span, imported }| {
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
    let warnings = Vec::from_iter(report.warnings.iter().map(problems::json));
    document(at, json!({ "imports": Vec::from_iter(imports), "warnings": warnings }))
}

/// History as CSV. Each row says how long it is, so that reading it back needs no guess about gaps.
pub fn csv(hosts: &[(String, History)]) -> String {
    let rounded = |number: f64| (number * 1e6).round() / 1e6;
    let mut text = String::from("host,time,busy,interval,jobs,job_seconds,job_squares\n");
    for (name, history) in hosts {
        let name = cell(name);
        text.extend(history.0.iter().map(|sample| {
            let usage = sample.usage;
            let time = sample.end.0;
            let busy = rounded(usage.utilization());
            let interval = rounded(usage.seconds).max(1e-6);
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
