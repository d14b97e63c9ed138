//! Worlds whose tasks take GPUs and licences, and whose owners take GPUs too.

use std::collections::BTreeMap;

use gleaner_model::{Attributes, Gpus, MatchTable, Requirements, RequirementsId, Resource, Seconds};
use rand::RngExt;

use super::driver::{Report, Request};
use super::faults::Fault;
use super::sweep::Name;
use super::world::{Event, World};

/// With their counts. The second is valid only on agents of an even number.
const LICENCES: [(&str, u32); 2] = [("anywhere", 3), ("even", 1)];

impl World {
    /// Agent 0 can still run any task.
    pub(super) fn add_resources(&mut self) {
        let required =
            |gpus, uses: &[_]| Requirements { gpus: Gpus(gpus), uses: uses.to_vec(), ..Requirements::default() };
        let mut kinds = Vec::from([300, 500, 1000, 2000].map(|gpus| required(gpus, &[])));
        kinds.extend([
            required(0, &[(0, 1)]),
            required(0, &[(0, 2)]),
            required(0, &[(1, 1)]),
            required(1000, &[(0, 1), (1, 1)]),
        ]);
        kinds.extend(
            [(500, "0"), (1000, "1,2")]
                .map(|(gpus, list)| Requirements { gpu_list: Some(list.into()), ..required(gpus, &[]) }),
        );
        let resources = Vec::from(LICENCES.map(|(name, count)| Resource { name: name.into(), count }));
        for sweep in &mut self.sweeps {
            // What hosts have comes out only on contact.
            let unknown = sweep.agents.iter().map(|_| Attributes::default());
            sweep.matches = MatchTable::new(kinds.clone(), resources.clone(), unknown);
            for task in &mut sweep.tasks {
                let required = RequirementsId::new(self.random.random_range(0..kinds.len()));
                task.needs.requirements = self.random.random_bool(0.7).then_some(required);
            }
            sweep.expand();
        }
        for at in 0..self.agents.len() {
            let gpus = self.random.random_range(if at == 0 { 2..4 } else { 0..3 });
            self.agents[at].gpus = gpus;
            self.agents[at].queue.gpus.set_open((0..gpus).collect());
            for gpu in 0..gpus {
                let [from, length] = [30.0, 10.0].map(|most| Seconds(self.random.random_range(0.0..most)));
                self.at(from, Event::Fault(Fault::UseGpu(at, gpu, true)));
                self.at(from + length, Event::Fault(Fault::UseGpu(at, gpu, false)));
            }
        }
    }

    /// Tasks are cancelled while a host that may be running them is out of reach.
    pub(super) fn add_resources_and_cancel(&mut self) {
        self.add_resources();
        let (agent, time) =
            (self.random.random_range(0..self.agents.len()), Seconds(self.random.random_range(0.5..4.0)));
        let numbers = (0..self.sweeps[0].tasks.len()).filter(|_| self.random.random_bool(0.7)).collect();
        self.at(time, Event::Fault(Fault::Cut(agent, Seconds(8.0))));
        self.at(time + Seconds(1.2), Event::Request(Request::Cancel(0, numbers)));
    }

    pub(super) fn attributes(&self, at: usize) -> Attributes {
        let valid = LICENCES.iter().take(if at.is_multiple_of(2) { 2 } else { 1 });
        let resources = valid.map(|(name, _)| (*name).into()).collect();
        Attributes { gpus: (0..self.agents[at].gpus).collect(), resources, ..Attributes::default() }
    }

    pub(super) fn requirements(&self, Name(sweep, number): Name) -> Requirements {
        let sweep = &self.sweeps[sweep];
        sweep.tasks[number]
            .needs
            .requirements
            .map(|id| sweep.matches.requirements[id.index()].clone())
            .unwrap_or_default()
    }

    pub(super) fn use_gpu(&mut self, at: usize, gpu: u32, is_used: bool) {
        let agent = &mut self.agents[at];
        let _ = if is_used { agent.owned.insert(gpu) } else { agent.owned.remove(&gpu) };
        agent.queue.gpus.set_open((0..agent.gpus).filter(|gpu| !agent.owned.contains(gpu)).collect());
        let guests = agent.queue.gpu_grants().filter(|(_, grant)| is_used && grant.indexes().any(|it| it == gpu));
        Vec::from_iter(guests).into_iter().for_each(|(id, _)| self.evict(at, id));
        self.report_gpus(at);
        self.work(at);
    }

    pub(super) fn report_gpus(&mut self, at: usize) {
        self.report(at, Report::Gpus(self.agents[at].queue.gpus.open()));
    }

    /// Judged by what really runs on the agents, whether or not the service knows of it.
    pub(super) fn check_resources(&self) {
        let mut licences = [0; LICENCES.len()];
        for (at, agent) in self.agents.iter().enumerate() {
            let mut shares = BTreeMap::<u32, u32>::new();
            for (id, job) in agent.running() {
                let (required, grant) = (self.requirements(job.name), agent.queue.gpu_grant(id).unwrap_or_default());
                assert_eq!(grant.indexes().count() as u32, required.gpus.devices(), "the GPUs of {id:?}");
                let is_allowed =
                    |gpu: u32| required.gpu_list.as_ref().is_none_or(|list| list.contains(&gpu.to_string()));
                assert!(grant.indexes().all(is_allowed), "{id:?} has a GPU that it may not use");
                grant.indexes().for_each(|gpu| *shares.entry(gpu).or_default() += required.gpus.share());
                for (licence, count) in required.uses {
                    assert!(licence == 0 || at.is_multiple_of(2), "{id:?} runs where its licence is not valid");
                    licences[licence] += count;
                }
            }
            for (gpu, share) in shares {
                assert!(gpu < agent.gpus && !agent.owned.contains(&gpu), "GPU {gpu} of agent {at} is not for guests");
                assert!(share <= Gpus::ONE.0, "GPU {gpu} of agent {at} is granted twice");
            }
        }
        for ((name, count), used) in LICENCES.into_iter().zip(licences) {
            assert!(used <= count, "the licence `{name}` is granted twice");
        }
    }
}
