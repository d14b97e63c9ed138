//! Prometheus's text format.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gleaner_api::documents::{Counts, HostState, HostStatus, SweepStatus};
use gleaner_service::{Metrics, Service, queries};

use crate::error::ApiError;

/// A series' labels, and its value.
type Sample = (Vec<(&'static str, String)>, f64);

/// Metrics of live sweeps and watched hosts, for Prometheus. They are also at `/metrics`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String, content_type = "text/plain")))]
pub(crate) async fn metrics(State(service): State<Service>) -> Result<impl IntoResponse, ApiError> {
    let Metrics { sweeps, mut hosts, ended, is_troubled } = queries::metrics(&service)?;
    // Two sweeps can give different machines one name, and a series must not be repeated.
    hosts.dedup_by(|one, other| one.id == other.id);
    let of_sweeps = |value: fn(&SweepStatus) -> Option<f64>| {
        sweeps.iter().filter_map(|sweep| Some((vec![("sweep", sweep.name.clone())], value(sweep)?))).collect()
    };
    let of_hosts = |value: fn(&HostStatus) -> Option<f64>| {
        hosts.iter().filter_map(|host| Some((vec![("host", host.id.clone())], value(host)?))).collect()
    };
    let tasks = sweeps.iter().flat_map(|sweep| {
        let Counts { waiting, running, done, reused, failed, blocked, cancelled, .. } = sweep.counts;
        let counts = [
            ("waiting", waiting),
            ("running", running),
            ("done", done),
            ("reused", reused),
            ("failed", failed),
            ("blocked", blocked),
            ("cancelled", cancelled),
        ];
        counts.map(|(state, count)| (vec![("sweep", sweep.name.clone()), ("state", state.into())], count as f64))
    });
    let families: [(&str, &str, Vec<Sample>); 13] = [
        ("store_writable", "Whether the service can record what happens.", vec![(Vec::new(), f64::from(!is_troubled))]),
        ("live_sweeps", "Sweeps that are not over.", vec![(Vec::new(), sweeps.len() as f64)]),
        (
            "attempts_total",
            "Attempts that have ended.",
            ended.into_iter().map(|(outcome, count)| (vec![("outcome", outcome)], count as f64)).collect(),
        ),
        ("sweep_tasks", "The tasks of a live sweep.", tasks.collect()),
        (
            "sweep_p50_seconds",
            "The median time until a sweep ends.",
            of_sweeps(|sweep| Some(sweep.forecast.as_ref()?.seconds.p50)),
        ),
        (
            "sweep_p90_seconds",
            "The time by which a sweep ends with a chance of 90%.",
            of_sweeps(|sweep| Some(sweep.forecast.as_ref()?.seconds.p90)),
        ),
        (
            "sweep_deadline_probability",
            "The chance of meeting the deadline.",
            of_sweeps(|sweep| sweep.chance.as_ref()?.probability),
        ),
        (
            "host_in_use",
            "Whether a host is connected and takes work.",
            of_hosts(|host| Some(f64::from(matches!(host.state, HostState::Connected | HostState::Reserved)))),
        ),
        ("host_slots", "The CPUs that guests may use.", of_hosts(|host| Some(host.slots.into()))),
        ("host_running_attempts", "Attempts that run on a host.", of_hosts(|host| Some(host.running as f64))),
        (
            "host_yielding_attempts",
            "Attempts that are stopped for an owner.",
            of_hosts(|host| Some(host.yielding as f64)),
        ),
        (
            "host_queued_attempts",
            "Attempts that a host holds and has not begun.",
            of_hosts(|host| Some(host.queued as f64)),
        ),
        ("host_owner_ratio", "The owners' share of a whole machine.", of_hosts(|host| host.busy)),
    ];
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], families.map(family).concat()))
}

fn family((name, help, samples): (&str, &str, Vec<Sample>)) -> String {
    let label = |(name, value): &(&str, String)| {
        format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    };
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut text = format!("# HELP gleaner_{name} {help}\n# TYPE gleaner_{name} {kind}\n");
    for (labels, value) in samples {
        let labels = Vec::from_iter(labels.iter().map(label)).join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        text += &format!("gleaner_{name}{labels} {value}\n");
    }
    text
}
