//! Hosts: what was measured, and what is wrong.

use std::collections::BTreeSet;

use gleaner_api::documents::{HostState, HostStatus, count};
use gleaner_model::{Access, Attributes, BatchQueue, Host, Moment, Seconds};
use gleaner_predict::{AvailabilitySummary, Capacity, Evidence};
use gleaner_service::HostProbe;
use gleaner_service::queries::basis::queue_wait;
use gleaner_transport::ConnectError;
use serde_json::{Value, json};

use crate::render::text::{percent, table};
use crate::{document, outages, printable};

/// The attributes that have a column of their own in the table of hosts.
const IN_COLUMNS: [&str; 5] = ["name", "cpus", "cores", "memory", "speed"];

/// What is known about one host.
pub struct HostRow<'a> {
    pub host: &'a Host,
    pub cores: Option<u32>,
    /// The host's attributes, once it has been contacted.
    pub attributes: Option<Attributes>,
    /// Whether the host itself was measured. If not, only its load is known, from imported history.
    pub is_measured: bool,
    /// The host's capacity, or `None` if it could not be reached.
    pub capacity: Option<Capacity>,
    /// What is known of the host's outages, if it has had any.
    pub availability: Option<AvailabilitySummary>,
    /// What contacting the host showed, or `None` if it was not contacted.
    pub probe_result: Option<&'a Result<HostProbe, ConnectError>>,
}

impl HostRow<'_> {
    fn connect_error(&self) -> Option<&ConnectError> {
        self.probe_result?.as_ref().err()
    }

    fn probe(&self) -> Option<&HostProbe> {
        self.probe_result?.as_ref().ok()
    }

    fn warnings(&self) -> Vec<String> {
        let Some(probe) = self.probe() else { return Vec::new() };
        let missing = probe.missing_programs.iter().map(|program| format!("`{program}` is not installed there"));
        probe.fallback.iter().chain(&probe.warnings).cloned().chain(missing).collect()
    }

    /// The attributes that have no column of their own, as an expression would name them.
    fn attributes(&self) -> Option<String> {
        let attributes = self.attributes.as_ref().filter(|_| self.is_measured)?;
        let shown = attributes.values.iter().filter(|(name, _)| !IN_COLUMNS.contains(&name.as_str()));
        let values = shown.map(|(name, value)| format!("{name} = {value}"));
        let resources = self.host.resources.iter().map(|it| format!("resource {} ({})", it.name, it.count));
        Some(Vec::from_iter(values.chain(resources)).join(", "))
    }

    /// The owners' utilization, arrivals a second, mean job and its deviation, and what those rest on.
    fn load(capacity: &Capacity) -> [String; 5] {
        let queue = capacity.queue;
        let of_jobs =
            |figure: String| if queue.utilization() > 0.0 && queue.has_measured_jobs() { figure } else { "-".into() };
        let history = match capacity.evidence {
            Evidence::Declared => "declared".into(),
            Evidence::Watched { span, age, .. } if age < Seconds::MINUTE => span.to_string(),
            Evidence::Watched { span, age, .. } => format!("{span}, {age} ago"),
            Evidence::Nothing => "none".into(),
            queued @ Evidence::Queued { .. } => {
                let wait = format!("queue wait {}", queue_wait(queued).unwrap_or_default());
                return ["-", "-", "-", "-", &wait].map(String::from);
            }
        };
        let rate = if queue.arrival_rate() < 0.01 {
            format!("{:.1}/h", queue.arrival_rate() * 3600.0)
        } else {
            format!("{:.2}/s", queue.arrival_rate())
        };
        [
            percent(queue.utilization()),
            of_jobs(rate),
            of_jobs(queue.service_mean().to_string()),
            of_jobs(queue.service_deviation().to_string()),
            history,
        ]
    }
}

pub fn list(entries: &[HostRow]) -> String {
    let rows = entries.iter().map(|entry| {
        let mut row = vec![entry.host.name.clone()];
        match &entry.capacity {
            Some(capacity) if !entry.is_measured => {
                row.extend(["-"; 4].map(String::from).into_iter().chain(HostRow::load(capacity)))
            }
            Some(capacity) => {
                let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".into());
                row.extend([capacity.slots.to_string(), or_dash(entry.cores.map(|cores| cores.to_string()))]);
                row.extend([
                    or_dash(capacity.memory.map(|memory| memory.to_string())),
                    format!("{:.2}", capacity.speed.0),
                ]);
                row.extend(HostRow::load(capacity));
            }
            None => row.extend(["-"; 8].map(String::from).into_iter().chain(["unreachable".into()])),
        }
        row
    });
    let attributes =
        entries.iter().filter_map(|entry| Some(printable(&format!("{}: {}\n", entry.host.name, entry.attributes()?))));
    let learned = entries.iter().filter_map(|entry| {
        Some(printable(&format!("{}: {}\n", entry.host.name, outages::words(entry.availability.as_ref()?))))
    });
    let faults = entries
        .iter()
        .filter_map(|entry| Some(printable(&format!("{}: {}\n", entry.host.name, entry.connect_error()?))));
    table(
        &["host", "slots", "cores", "memory", "speed", "owners", "arrivals", "mean job", "deviation", "history"],
        rows,
    ) + &attributes.chain(learned).chain(faults).collect::<String>()
}

pub fn doctor(entries: &[HostRow]) -> String {
    let mut text = String::new();
    for entry in entries {
        let system = entry.host.batch.as_ref().map(|queue| format!("{} on ", queue.system)).unwrap_or_default();
        text += &format!("{} ({system}{})\n", entry.host.name, access_method(&entry.host.access));
        if let Some(ConnectError { reason, fix, .. }) = entry.connect_error() {
            text += &format!("  FAILED   {reason}\n");
            if let Some(fix) = fix {
                text += &format!("  fix      {fix}\n");
            }
        }
        if let (Some(probe), Some(capacity), Some(queue)) = (entry.probe(), &entry.capacity, &entry.host.batch) {
            text += &batch_host(probe, capacity, queue);
        } else if let (Some(probe), Some(capacity)) = (entry.probe(), &entry.capacity) {
            let machine = probe.measured.machine;
            let memory = capacity.memory.map_or_else(|| "unknown".into(), |memory| memory.to_string());
            let [utilization, rate, mean, deviation, history] = HostRow::load(capacity);
            let shares = |other: &&HostRow| {
                other.host.name != entry.host.name && other.probe().is_some_and(|other| other.disk == probe.disk)
            };
            let sharers: Vec<&str> = entries.iter().filter(shares).map(|other| other.host.name.as_str()).collect();
            text += &format!("  ok       connected; starting a task takes {}\n", probe.measured.launch);
            text += &format!(
                "  machine  {} cores, {} for guests, memory {memory}, speed {:.2}\n",
                machine.cores, capacity.slots, capacity.speed.0
            );
            if let Some(attributes) = entry.attributes() {
                text += &format!("  offers   {attributes}\n");
            }
            text += &format!(
                "  owners   {utilization} busy; arrivals {rate}, mean job {mean}, deviation {deviation} (history: {history})\n"
            );
            text += &format!(
                "  files    {}{}{}\n",
                probe.folder,
                if sharers.is_empty() { "" } else { ", shared with " },
                sharers.join(", ")
            );
            if probe.fallback.is_none() && probe.warnings.is_empty() {
                text += "  ok       the agent runs, and guests get idle priority\n";
            }
        }
        text.extend(entry.availability.iter().map(|summary| format!("  outages  {}\n", outages::words(summary))));
        text.extend(entry.warnings().iter().map(|warning| format!("  WARNING  {warning}\n")));
    }
    printable(&text)
}

fn batch_host(probe: &HostProbe, capacity: &Capacity, queue: &BatchQueue) -> String {
    let jobs = count(queue.jobs as usize, "pilot job");
    let mut cpus = count(queue.cpus as usize, "CPU");
    if queue.gpus > 0 {
        cpus += &format!(", {}", count(queue.gpus as usize, "GPU"));
    }
    let reach = match probe.transfers_files {
        true => "from which HTCondor transfers them, as the nodes share no disk; the pool must allow Chirp",
        false => "which the nodes must see under the same path",
    };
    let lines = [
        format!("ok       {} answers, and has no objection to a job; none was submitted", queue.system),
        format!(
            "jobs     up to {jobs} of {cpus} and {}, with {} in all",
            queue.usual_walltime(),
            count(capacity.slots as usize, "CPU")
        ),
        format!("wait     {}", queue_wait(capacity.evidence).unwrap_or_default()),
        format!("files    {}, {reach}", probe.folder),
    ];
    lines.map(|line| format!("  {line}\n")).concat()
}

fn access_method(access: &Access) -> String {
    match access {
        Access::Local => "this machine".into(),
        Access::Ssh(ssh) => format!("ssh {}", ssh.server),
        Access::Command { prefix } => prefix.join(" "),
    }
}

pub(super) fn capacity_fields(capacity: &Capacity) -> Value {
    let Capacity { slots, speed, memory, queue, doubt, evidence, .. } = capacity;
    json!({
        "slots": slots,
        "speed": speed,
        "memory": memory,
        "utilization": queue.utilization(),
        "utilization_sd": doubt,
        "arrival_rate": queue.arrival_rate(),
        "service_mean": queue.service_mean(),
        "service_deviation": queue.service_deviation(),
        "queue_wait": if let Evidence::Queued { wait, .. } = evidence { Some(wait) } else { None },
        "history": if let Evidence::Watched { span, .. } = evidence { *span } else { Seconds::ZERO },
    })
}

/// Adds what the service says of each host, and the hosts that only it knows.
pub fn with_states(mut document: Value, watched: &[HostStatus], drained: &BTreeSet<String>) -> Value {
    let is_called = |live: &HostStatus, host: &Value| host["id"].as_str().is_some_and(|name| live.goes_by(name));
    let Some(hosts) = document["hosts"].as_array_mut() else { return document };
    let unlisted = Vec::from_iter(
        watched
            .iter()
            .filter(|live| hosts.iter().all(|host| !is_called(live, host)))
            .map(|live| json!({ "id": live.id })),
    );
    hosts.extend(unlisted);
    for host in hosts {
        let live =
            watched.iter().find(|live| host["id"] == live.id).or(watched.iter().find(|live| is_called(live, host)));
        let is_drained = drained.iter().any(|name| host["id"] == *name);
        host["state"] = json!(live.map(|live| live.state).or(is_drained.then_some(HostState::Drained)));
        if let Some(HostStatus { problem, reason, aliases, pooled, running, pilots, .. }) = live {
            host["pilots"] = json!(pilots);
            host["problem"] = json!(problem);
            host["reason"] = json!(reason);
            host["aliases"] = json!(aliases);
            host["pooled"] = json!(pooled);
            host["running"] = json!(running);
        }
    }
    document
}

pub fn json(entries: &[HostRow], at: Moment) -> Value {
    let hosts = entries.iter().map(|entry| {
        let mut fields = entry.capacity.as_ref().map_or_else(|| json!({}), capacity_fields);
        fields["id"] = json!(entry.host.name);
        fields["cores"] = json!(entry.cores);
        if !entry.is_measured {
            for unknown in ["slots", "cores", "speed"] {
                fields[unknown] = Value::Null;
            }
        }
        let attributes = entry.attributes.iter().filter(|_| entry.is_measured).flat_map(|it| &it.values);
        let attributes =
            attributes.map(|(name, it)| (name, it.as_number().map_or(json!(it.to_string()), |it| json!(it))));
        fields["attributes"] = Value::from_iter(attributes);
        fields["outages"] = json!(entry.availability.as_ref().map(outages::json));
        fields["agent"] = json!(entry.probe().map(|probe| probe.fallback.is_none()));
        if entry.host.batch.is_some() {
            fields["transfers_files"] = json!(entry.probe().map(|probe| probe.transfers_files));
        }
        fields["problem"] = json!(entry.connect_error().map(ConnectError::to_string));
        fields["warnings"] = json!(entry.warnings());
        fields
    });
    document(at, json!({ "hosts": Vec::from_iter(hosts) }))
}
