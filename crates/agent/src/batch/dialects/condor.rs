//! HTCondor, in a pool whose machines share the submitter's disk. It knows no wall time, so the job keeps to its own.

use gleaner_protocol::shell::call;

use super::{Dialect, JobRequest, JobState, ListedJob, SCRIPT, number};

pub(super) struct Condor;

/// Each of the user's options is one line of the submit description.
fn condor_submit(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let fixed = ["should_transfer_files = NO", "transfer_executable = false", "notification = never"];
    let own = [
        queue.account.as_ref().map(|account| format!("accounting_group = {account}")),
        request.megabytes(size.cpus).map(|megabytes| format!("request_memory = {megabytes}M")),
        Some(format!("request_cpus = {}", size.cpus)),
        Some(format!("batch_name = {name}")),
        Some(format!("executable = {SCRIPT}")),
        Some("queue".into()),
    ];
    let lines = request.words(fixed.map(|line| Some(line.into())).into_iter().chain(own));
    format!("{} >job.sub && condor_submit {mode} job.sub", call("printf '%s\\n'", lines))
}

impl Dialect for Condor {
    fn submit(&self, request: &JobRequest) -> String {
        condor_submit(request, "-terse")
    }

    fn dry_run(&self, request: &JobRequest) -> String {
        condor_submit(request, "-dry-run /dev/null")
    }

    fn list(&self, name: &str) -> String {
        let constraint = format!("JobBatchName == \"{name}\"");
        call("condor_q", ["-constraint", &constraint, "-af", "ClusterId", "JobBatchName", "JobStatus", "HoldReason"])
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, own_name, status, reason] = Vec::from_iter(line.trim().splitn(4, ' '))[..] else { return None };
        let state = match status {
            "1" => JobState::Waiting(None),
            "4" => return None,
            "5" => JobState::Stuck(reason.into()),
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    fn cancel(&self, ids: &[String]) -> String {
        call("condor_rm", ids)
    }
}
