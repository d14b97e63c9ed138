//! Slurm. `sacct` is often switched off and `squeue -j` fails on a forgotten job, so jobs are listed by name.

use gleaner_model::Bytes;
use gleaner_protocol::shell::call;

use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, LOG, ListedJob, SCRIPT, Variables, from_megabytes, number,
};

/// Reasons for which a job waits for ever. Limits on one job have `PerJob` in their names.
const HOPELESS: [&str; 9] = [
    "PartitionTimeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "NotAllowed",
    "NeverSatisfied",
    "PerJob",
    "launch failed",
];

pub(super) struct Slurm;

fn sbatch(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let fixed = [mode, "--no-requeue", "--nodes=1", "--ntasks=1", "--open-mode=append"].map(|word| Some(word.into()));
    let own = [
        queue.name.as_ref().map(|name| format!("--partition={name}")),
        queue.account.as_ref().map(|account| format!("--account={account}")),
        request.megabytes(size.cpus).map(|megabytes| format!("--mem={megabytes}M")),
        Some(format!("--cpus-per-task={}", size.cpus)),
        Some(format!("--time={}", request.walltime())),
        Some(format!("--job-name={name}")),
        Some(format!("--output={LOG}")),
        Some(SCRIPT.into()),
    ];
    call("sbatch", request.words(fixed.into_iter().chain(own)))
}

impl Dialect for Slurm {
    fn submit(&self, request: &JobRequest) -> String {
        sbatch(request, "--parsable")
    }

    fn dry_run(&self, request: &JobRequest) -> String {
        sbatch(request, "--test-only")
    }

    fn list(&self, name: &str) -> String {
        // The user's own defaults could hide jobs.
        let unset = "unset SQUEUE_STATES SQUEUE_PARTITION SQUEUE_ACCOUNT SQUEUE_QOS SQUEUE_LICENSES SQUEUE_FORMAT2";
        let options = ["--noheader", "--all", "--states=all", &format!("--name={name}"), "--format=%i|%j|%T|%r"];
        format!("{unset}; {} --user=\"$(id -u)\"", call("squeue", options))
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, own_name, state, reason] = Vec::from_iter(line.trim().splitn(4, '|'))[..] else { return None };
        let state = match state {
            "PENDING" if HOPELESS.iter().any(|sign| reason.contains(sign)) => JobState::Stuck(reason.into()),
            "PENDING" => JobState::Waiting((reason != "None").then(|| reason.into())),
            "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "PREEMPTED" | "OUT_OF_MEMORY" | "NODE_FAIL"
            | "BOOT_FAIL" | "DEADLINE" => JobState::Ended,
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    fn cancel(&self, ids: &[String]) -> String {
        format!("unset SCANCEL_INTERACTIVE SCANCEL_STATE SCANCEL_PARTITION SCANCEL_BATCH; {}", call("scancel", ids))
    }

    fn account(&self, id: &str) -> String {
        format!("tail -n 50 {LOG}; squeue --noheader --states=all --jobs={id} --format='its state is %T'")
    }

    /// A job's log names an earlier task that ran out of memory, whatever the job's own end.
    fn kill_signs(&self) -> &'static [(&'static str, KillCause)] {
        &[
            ("DUE TO PREEMPTION", KillCause::Preemption),
            ("is PREEMPTED", KillCause::Preemption),
            ("DUE TO TIME LIMIT", KillCause::Time),
            ("is TIMEOUT", KillCause::Time),
            ("exceeded memory limit", KillCause::Memory),
            ("oom-kill event", KillCause::Memory),
            ("oom_kill event", KillCause::Memory),
            ("is OUT_OF_MEMORY", KillCause::Memory),
        ]
    }

    fn grant(&self, variable: Variables) -> JobGrant {
        let cpus = variable("SLURM_CPUS_ON_NODE").and_then(|cpus| cpus.parse::<u32>().ok());
        let size = |name| from_megabytes(&variable(name)?);
        let by_cpu = || Some(Bytes(size("SLURM_MEM_PER_CPU")?.0.saturating_mul(cpus?.into())));
        JobGrant { memory: size("SLURM_MEM_PER_NODE").or_else(by_cpu) }
    }
}
