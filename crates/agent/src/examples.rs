//! Ordinary values for tests to start from.

use gleaner_model::{AttemptId, BatchQueue, BatchSystem, Seconds};
use gleaner_protocol::Order;

pub(crate) fn batch_queue() -> BatchQueue {
    BatchQueue {
        system: BatchSystem::Slurm,
        name: None,
        account: None,
        walltime: Some(Seconds(1000.0)),
        cpus: 1,
        memory: None,
        jobs: 8,
        idle: Seconds(60.0),
        parallel_environment: None,
        options: Vec::new(),
        setup: None,
        gpus: 0,
        transfer: None,
    }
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
        timeout_factor: None,
        time_limit: None,
        expected: None,
        lease: None,
        cpus: 1,
        gpus: None,
        allowed_gpus: None,
        memory: gleaner_model::Bytes(0),
        launcher: Vec::new(),
        project: None,
        checkpoint: None,
        digest: String::new(),
        provenance: None,
        commit: None,
        subjects: Vec::new(),
    }
}
