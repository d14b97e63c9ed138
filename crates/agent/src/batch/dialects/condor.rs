//! HTCondor, in a pool whose machines share the submitter's disk.

use std::fs;

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::{Dialect, JobGrant, JobRequest, JobState, KillCause, ListedJob, SCRIPT, Variables, from_megabytes, number};

/// The file in a job's folder to which HTCondor writes what becomes of the job.
const EVENTS: &str = "events";
/// The memory for each CPU where nothing says how much tasks need. HTCondor's own default is 128 MB for the whole job.
const USUAL_MEGABYTES: u64 = 1024;

pub(super) struct Condor;

/// Each of the user's options is one line of the submit description.
fn condor_submit(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let fixed = ["should_transfer_files = NO", "transfer_executable = false", "notification = never"];
    let own = [
        queue.account.as_ref().map(|account| format!("accounting_group = {account}")),
        request.megabytes(size.cpus).map(|megabytes| format!("request_memory = {megabytes}M")),
        Some(format!("request_cpus = {}", size.cpus)),
        request.gpus().map(|gpus| format!("request_gpus = {gpus}")),
        Some(format!("batch_name = {name}")),
        Some(format!("executable = {SCRIPT}")),
        Some("queue".into()),
    ];
    // Of two lines for one key the later wins, so the user's options can replace these. Pools that limit a job's time
    // often go by `MaxRuntime`.
    let seconds = size.time.0.ceil();
    let defaults = [
        format!("request_memory = {}M", USUAL_MEGABYTES * u64::from(size.cpus)),
        format!("allowed_execute_duration = {seconds}"),
        format!("+MaxRuntime = {seconds}"),
        format!("log = {EVENTS}"),
    ];
    let lines = defaults.into_iter().chain(request.words(fixed.map(|line| Some(line.into())).into_iter().chain(own)));
    format!("{} >job.sub && condor_submit {mode} job.sub", call("printf '%s\\n'", lines))
}

impl Dialect for Condor {
    fn submit(&self, request: &JobRequest) -> String {
        condor_submit(request, "-terse")
    }

    fn dry_run(&self, request: &JobRequest) -> String {
        condor_submit(request, "-dry-run /dev/null")
    }

    fn list(&self, _: &BatchQueue, name: &str) -> String {
        let constraint = format!("JobBatchName == \"{name}\"");
        call("condor_q", ["-constraint", &constraint, "-af", "ClusterId", "JobBatchName", "JobStatus", "HoldReason"])
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, own_name, status, reason] = Vec::from_iter(line.trim().splitn(4, ' '))[..] else { return None };
        let state = match status {
            "1" => JobState::Waiting(None),
            "4" => JobState::Ended,
            "5" => JobState::Stuck(reason.into()),
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    fn cancel(&self, _: &BatchQueue, _: &str, ids: &[String]) -> String {
        call("condor_rm", ids)
    }

    fn account(&self, _: &BatchQueue, _: &str) -> String {
        format!("cat {EVENTS}")
    }

    /// A job that is held or removed is evicted first, so that word alone means a pre-emption only if no other is there.
    fn kill_signs(&self) -> &'static [(&'static str, KillCause)] {
        &[
            ("memory limit", KillCause::Memory),
            ("Memory usage", KillCause::Memory),
            ("request_memory", KillCause::Memory),
            ("exceeded allowed", KillCause::Time),
            ("wall time", KillCause::Time),
            ("Job was held", KillCause::Unknown),
            ("SYSTEM_PERIODIC_REMOVE", KillCause::Unknown),
            ("Job was evicted", KillCause::Preemption),
        ]
    }

    fn grant(&self, variable: Variables) -> JobGrant {
        let slot = variable("_CONDOR_MACHINE_AD").and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let attribute = |name: &str| slot.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
        JobGrant {
            cpus: attribute("Cpus").and_then(|cpus| cpus.parse().ok()),
            memory: attribute("Memory").and_then(from_megabytes),
        }
    }
}
