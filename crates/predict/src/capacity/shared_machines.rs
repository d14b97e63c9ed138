//! Which hosts are one machine under several names, ports or logins, and so share its CPUs.

use std::collections::BTreeMap;

use gleaner_model::{Host, HostId, Moment, Seconds};

use super::Measured;
use crate::load::{latest, total};

/// The machine of each of a sweep's hosts that is in use.
#[derive(Default)]
pub struct SharedMachines {
    machines: BTreeMap<HostId, String>,
    /// The hosts on each machine, with their slots.
    hosts: BTreeMap<String, BTreeMap<HostId, u32>>,
}

impl Measured {
    /// The id of the machine whose CPUs the host's guests use. `None` if that is unknown or does not matter: the host's
    /// `cores` or its load are declared as its own, or its guests run in a batch queue.
    pub fn machine_id(&self, host: &Host) -> Option<&str> {
        let is_on_its_own = host.cores.is_some() || host.is_described() || host.batch.is_some();
        self.platform.machine_id.as_deref().filter(|_| !is_on_its_own)
    }

    /// The CPUs that owners have left free in the last hour that was watched.
    pub fn spare_cpus(&self, now: Moment) -> f64 {
        let usage = total(latest(self.history.until(now), Seconds::HOUR));
        f64::from(self.machine.cores) * if usage.seconds > 0.0 { 1.0 - usage.share_denied() } else { 1.0 }
    }
}

impl SharedMachines {
    /// Takes in what is measured of a host, or `None` while it is not in use. Returns the other hosts for which that
    /// changes [`other_slots`](Self::other_slots).
    pub fn note(&mut self, id: HostId, host: &Host, measured: Option<&Measured>) -> Vec<HostId> {
        let new = measured.and_then(|it| Some((it.machine_id(host)?, host.slots(Some(it.machine.usable_cpus)))));
        let old = self.machines.get(&id).and_then(|it| Some((it.as_str(), *self.hosts.get(it)?.get(&id)?)));
        if new == old {
            return Vec::new();
        }
        let mut affected = Vec::from_iter(self.others(id).map(|(other, _)| other));
        if let Some(hosts) = self.machines.remove(&id).and_then(|machine| self.hosts.get_mut(&machine)) {
            hosts.remove(&id);
        }
        if let Some((machine, slots)) = new {
            self.machines.insert(id, machine.into());
            self.hosts.entry(machine.into()).or_default().insert(id, slots);
        }
        affected.extend(self.others(id).map(|(other, _)| other));
        affected
    }

    /// The slots that other hosts have on this one's machine.
    pub fn other_slots(&self, id: HostId) -> u32 {
        self.others(id).fold(0, |sum, (_, slots)| sum.saturating_add(slots))
    }

    /// The first of the other hosts on this one's machine, if together they have more slots than its `cores`.
    pub fn crowded_by(&self, id: HostId, cores: u32) -> Option<HostId> {
        let own = *self.hosts.get(self.machines.get(&id)?)?.get(&id)?;
        self.others(id).next().filter(|_| self.other_slots(id).saturating_add(own) > cores).map(|(other, _)| other)
    }

    fn others(&self, id: HostId) -> impl Iterator<Item = (HostId, u32)> {
        let hosts = self.machines.get(&id).and_then(|machine| self.hosts.get(machine));
        hosts.into_iter().flatten().map(|(&other, &slots)| (other, slots)).filter(move |&(other, _)| other != id)
    }
}
