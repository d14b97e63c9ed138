//! A sweep in one form: all that its attempts share, and that stays the same until tasks or hosts are added.

use std::sync::Arc;

use gleaner_model::{Environment, SweepId, TaskId};
use gleaner_predict::Costs;
use gleaner_scheduler::dispatch::{Standing, Standings};
use gleaner_spec::Sweep;
use gleaner_store::{Store, StoreError, SweepRecord};

use super::cargo::Pins;
use super::folders::Folders;
use super::identity::Identities;
use super::inputs::Inputs;
use super::now;
use super::profiles::recall;
use super::scratch::Scratch;
use super::survey::programs;

pub(super) struct SweepVersion {
    pub(super) id: SweepId,
    /// The name of its folders on hosts.
    pub(super) run: String,
    pub(super) sweep: Arc<Sweep>,
    pub(super) identities: Arc<Identities>,
    pub(super) inputs: Arc<Inputs>,
    pub(super) folders: Folders,
    /// The git commit that its inputs were taken at.
    pub(super) commit: Option<String>,
    pub(super) scratch: Scratch,
    pub(super) environment: Arc<Environment>,
    /// What earlier sweeps have shown.
    pub(super) costs: Costs,
    /// Programs that hosts should have, and whether those are all that the tasks use.
    pub(super) programs: (Vec<String>, bool),
    /// How many CPUs its open tasks could keep busy at once.
    pub(super) most_guests: u32,
    pub(super) pins: Pins,
}

pub(super) fn run_name(identity: &str, sweep: SweepId) -> String {
    format!("{identity}-{}", sweep.0)
}

/// A loaded sweep, with each task's identity.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) sweep: Arc<Sweep>,
    pub(super) identities: Arc<Identities>,
}

impl Loaded {
    pub(super) fn of(sweep: Arc<Sweep>) -> Self {
        Self { identities: Identities::new(sweep.clone()).into(), sweep }
    }
}

impl SweepVersion {
    pub(super) fn new(
        record: &SweepRecord,
        loaded: Loaded,
        standings: &Standings,
        inputs: Arc<Inputs>,
        environment: Environment,
        store: &Store,
    ) -> Result<Self, StoreError> {
        let (Loaded { sweep, identities }, open) = (loaded, || standings.tasks(Standing::Open));
        let id = record.id;
        Ok(Self {
            id,
            folders: Folders::of(&sweep),
            commit: record.commit.clone(),
            run: run_name(&store.identity()?, id),
            scratch: Scratch::of(store.home(), id),
            environment: environment.into(),
            costs: recall(&sweep, &sweep.workload, TaskId::new, store, now()),
            programs: programs(&sweep, open()),
            most_guests: open().fold(0, |cpus, task| sweep.workload.demand(task).needs.cpus.saturating_add(cpus)),
            pins: Pins::default(),
            sweep,
            identities,
            inputs,
        })
    }

    pub(super) fn loaded(&self) -> Loaded {
        Loaded { sweep: self.sweep.clone(), identities: self.identities.clone() }
    }
}
