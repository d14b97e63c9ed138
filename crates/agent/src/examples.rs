//! Ordinary values for tests to start from.

use gleaner_model::{AttemptId, BatchQueue, BatchSystem, Seconds};
use gleaner_protocol::Order;

pub(crate) fn batch_queue() -> BatchQueue {
    let (name, account, memory, parallel_environment, options, setup) = Default::default();
    let (system, walltime, cpus, jobs, idle) = (BatchSystem::Slurm, Some(Seconds(1000.0)), 1, 8, Seconds(60.0));
    BatchQueue { system, name, account, walltime, cpus, memory, jobs, idle, parallel_environment, options, setup }
}

pub(crate) fn order(number: u64) -> Order {
    Order {
        attempt: AttemptId(number),
        sweep: Default::default(),
        slots: 1,
        limit: 1,
        is_urgent: false,
        folder: String::new(),
        cwd: String::new(),
        argv: vec![number.to_string()],
        is_shell: false,
        env: Vec::new(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        stdin: None,
        stdout: None,
        stderr: None,
        timeout: None,
        expected: None,
        lease: None,
        cpus: 1,
        gpus: None,
        allowed_gpus: None,
        memory: gleaner_model::Bytes(0),
        checkpoint: None,
        digest: String::new(),
        provenance: None,
        commit: None,
        subjects: Vec::new(),
    }
}
