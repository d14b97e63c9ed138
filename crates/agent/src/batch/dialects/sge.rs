//! Grid Engine and its descendants.

use gleaner_protocol::shell::call;

use super::{Dialect, JobRequest, JobState, LOG, ListedJob, SCRIPT, number};

const USUAL_PARALLEL_ENVIRONMENT: &str = "smp";

pub(super) struct GridEngine;

/// With `-notify`, a signal warns the job before it is killed.
fn qsub(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let environment = queue.parallel_environment.as_deref().or((size.cpus > 1).then_some(USUAL_PARALLEL_ENVIRONMENT));
    let own = [
        Some(format!(
            "{mode} -cwd -b n -S /bin/sh -r n -notify -j y -o {LOG} -N {name} -l h_rt={}",
            request.walltime()
        )),
        queue.name.as_ref().map(|name| format!("-q {name}")),
        queue.account.as_ref().map(|account| format!("-A {account}")),
        environment.map(|environment| format!("-pe {environment} {}", size.cpus)),
        request.megabytes(1).map(|megabytes| format!("-l mem_free={megabytes}M")),
        Some(SCRIPT.into()),
    ];
    call("qsub", request.split_words(&own))
}

impl Dialect for GridEngine {
    fn submit(&self, request: &JobRequest) -> String {
        qsub(request, "-terse")
    }

    /// Verification leaves load values out, and so finds no queue for some jobs that would run.
    fn dry_run(&self, request: &JobRequest) -> String {
        let verify = qsub(request, "-w v");
        format!(
            "said=$({verify} 2>&1); code=$?; echo \"$said\"; case $said in *'no suitable queues'*) ;; *) exit $code ;; esac"
        )
    }

    fn list(&self, _: &str) -> String {
        "qstat -u \"$(id -un)\"".into()
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, _priority, own_name, _user, state, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let state = match state {
            _ if state.contains('E') => JobState::Stuck(format!("its state is {state}; `qacct -j {id}` may say why")),
            _ if state.ends_with("qw") => JobState::Waiting(state.contains('h').then(|| "held".into())),
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    fn cancel(&self, ids: &[String]) -> String {
        call("qdel", ids)
    }
}
