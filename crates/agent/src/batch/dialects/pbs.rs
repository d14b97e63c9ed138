//! OpenPBS, PBS Professional and Torque.

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::{Dialect, JobGrant, JobRequest, JobState, KillCause, ListedJob, SCRIPT, Variables, number};

pub(super) struct Pbs;

/// PBS copies a job's output only after its end, when the folder may be gone, so the script keeps its own log.
fn qsub(request: &JobRequest, resources: &str) -> String {
    let JobRequest { queue, name, .. } = request;
    let own = [
        Some(format!("-r n -m n -j oe -o /dev/null -N {name} -l {resources},walltime={}", request.walltime())),
        queue.name.as_ref().map(|name| format!("-q {name}")),
        queue.account.as_ref().map(|account| format!("-A {account}")),
        Some(SCRIPT.into()),
    ];
    call("qsub", request.split_words(&own))
}

impl Dialect for Pbs {
    /// Torque has another way to ask for CPUs, and is told apart by how it gives its version.
    fn submit(&self, request: &JobRequest) -> String {
        let cpus = request.size.cpus;
        let memory = |joint| request.megabytes(cpus).map(|size| format!("{joint}mem={size}mb")).unwrap_or_default();
        let select = qsub(request, &format!("select=1:ncpus={cpus}{}", memory(':')));
        let nodes = qsub(request, &format!("nodes=1:ppn={cpus}{}", memory(',')));
        format!("case $(qstat --version 2>&1) in *pbs_version*) {select} ;; *) {nodes} ;; esac")
    }

    /// There is no dry run, so this only looks for the queue.
    fn dry_run(&self, request: &JobRequest) -> String {
        call("qstat -Q", &request.queue.name)
    }

    fn list(&self, _: &BatchQueue, _: &str) -> String {
        "qstat -u \"$(id -un)\"".into()
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, _user, _queue, own_name, .., state, _elapsed] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let state = match state {
            "C" | "F" | "X" => JobState::Ended,
            "Q" | "W" | "T" => JobState::Waiting(None),
            // The server holds a job that it has failed to start, and some sites hold every job for a moment.
            "H" => JobState::Blocked("it is held".into()),
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    fn cancel(&self, _: &BatchQueue, _: &str, ids: &[String]) -> String {
        call("qdel", ids)
    }

    /// A finished job is listed only at a site that keeps a history.
    fn account(&self, _: &BatchQueue, id: &str) -> String {
        format!("qstat -x -f {id} | sed -n 's/.*xit_status = \\(.*\\)/exit status \\1./p'")
    }

    /// These are OpenPBS's codes for `vmem`, `mem` and `walltime`.
    fn kill_signs(&self) -> &'static [(&'static str, KillCause)] {
        &[
            ("exit status -26.", KillCause::Memory),
            ("exit status -27.", KillCause::Memory),
            ("exit status -29.", KillCause::Time),
        ]
    }

    fn grant(&self, variable: Variables) -> JobGrant {
        let cpus = variable("NCPUS").or_else(|| variable("PBS_NUM_PPN"));
        JobGrant { cpus: cpus.and_then(|cpus| cpus.parse().ok()), ..JobGrant::default() }
    }
}
