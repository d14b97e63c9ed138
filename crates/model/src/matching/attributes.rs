//! What expressions can ask about a host or a task.

use std::collections::{BTreeMap, BTreeSet};

use gleaner_collectors::Machine;
use serde::{Deserialize, Serialize};

use super::ValueKind::{Number, Text, Truth};
use super::{GpuSet, Value, ValueKind};
use crate::{Bytes, Host};

/// The built-in attributes of a host, for `requires` and `rank`. Users' files hold these names, so they never change.
pub const HOST_ATTRIBUTES: [(&str, ValueKind); 10] = [
    ("name", Text),
    ("arch", Text),
    ("os", Text),
    ("cpus", Number),
    ("cores", Number),
    ("memory", Number),
    ("speed", Number),
    ("gpus", Number),
    ("gpu_memory", Number),
    ("gpu_model", Text),
];

/// The attributes of a task, for `accepts`. These names never change either.
pub const TASK_ATTRIBUTES: [(&str, ValueKind); 8] = [
    ("program", Text),
    ("cpus", Number),
    ("memory", Number),
    ("gpus", Number),
    ("cost", Number),
    ("timeout", Number),
    ("priority", Number),
    ("checkpoint", Truth),
];

/// What a host says of itself, apart from its size and speed. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    /// The system and the architecture, as `uname -s` and `uname -m` print them.
    pub os: String,
    pub arch: String,
    /// What tells this machine from all others until it is restarted, if the host can say: its kernel's boot id, and
    /// its namespace of processes. Containers on one kernel differ, as they take each other's guests for owners.
    pub machine_id: Option<String>,
    pub gpus: Vec<Gpu>,
    /// The values of `CUDA_VISIBLE_DEVICES` that hold there. Guests may use only the GPUs that all of them name.
    pub gpu_lists: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    #[serde(default)]
    pub uuid: String,
    pub model: String,
    pub memory: Option<Bytes>,
}

/// What an expression is evaluated against: the attributes of one host, or of one task.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub values: BTreeMap<String, Value>,
    /// The GPUs that guests may use.
    pub gpus: GpuSet,
    /// How many GPUs guests could use without `CUDA_VISIBLE_DEVICES`.
    pub gpus_unlimited: u32,
    pub detected_gpus: Vec<Gpu>,
    /// The names of the counted resources that are valid on the host.
    pub resources: BTreeSet<String>,
}

impl Attributes {
    /// A host's attributes. What was declared wins over what was `found`. Without contact, the rest is unknown.
    pub fn of(host: &Host, found: Option<(&Machine, &Platform)>) -> Self {
        let (machine, platform) = found.unzip();
        // A login host's own GPUs say nothing of those that its jobs get.
        let with_gpus = platform.filter(|_| host.batch.is_none());
        let detected = with_gpus.map_or(&[][..], |platform| &platform.gpus);
        // Where none is found, the host is taken to have as many as it declares, under any indexes.
        let present = if detected.is_empty() { GpuSet::ALL } else { detected.iter().map(|gpu| gpu.index).collect() };
        let gpus_unlimited = host.gpus.unwrap_or(detected.len() as u32).min(present.count());
        let lists = with_gpus.into_iter().flat_map(|platform| &platform.gpu_lists);
        let allowed = lists.fold(present, |allowed, list| allowed & GpuSet::named_by(list, detected));
        let gpus = GpuSet::from_iter(allowed.indexes().take(gpus_unlimited as usize));
        let usable = || detected.iter().filter(|gpu| gpus.contains(gpu.index));
        let models = Vec::from_iter(BTreeSet::from_iter(usable().map(|gpu| gpu.model.as_str()))).join(", ");
        let text = |text: &str| (!text.is_empty()).then(|| Value::text(text));
        let knows_cpus = machine.is_some() || host.cpus.or(host.cores).is_some();
        let own = [
            ("name", text(&host.name)),
            ("arch", platform.and_then(|platform| text(&platform.arch))),
            ("os", platform.and_then(|platform| text(&platform.os.to_lowercase()))),
            ("cpus", knows_cpus.then(|| Value::number(host.slots(machine.map(|machine| machine.usable_cpus))))),
            ("cores", host.cores.or(machine.map(|machine| machine.cores)).map(Value::number)),
            ("memory", host.memory.or(machine.and_then(|machine| machine.memory).map(Bytes)).map(Value::size)),
            ("speed", host.speed.map(|speed| speed.0).or(machine.map(|machine| machine.speed)).map(Value::number)),
            ("gpus", Some(Value::number(gpus.count()))),
            ("gpu_memory", usable().map(|gpu| gpu.memory).min().flatten().map(Value::size)),
            ("gpu_model", text(&models)),
        ];
        let unknown = found.is_none().then_some(Value::Unknown);
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.or(unknown.clone())?)));
        let resources = host.resources.iter().map(|resource| resource.name.clone()).collect();
        let values = own.chain(host.attributes.clone()).collect();
        Self { values, gpus, gpus_unlimited, detected_gpus: detected.to_vec(), resources }
    }

    pub fn get(&self, name: &str) -> Value {
        self.values.get(name).cloned().unwrap_or(Value::Absent)
    }
}
