//! OpenPBS, PBS Professional and Torque.

use gleaner_protocol::shell::call;

use super::{Dialect, Listed, Request, SCRIPT, Standing, number};

pub(super) struct Pbs;

/// PBS copies a job's output only after its end, when the folder may be gone, so the script keeps its own log.
fn qsub(request: &Request, resources: &str) -> String {
    let Request { queue, name, .. } = request;
    // These hold plain names only, so they can be split into words.
    let own = [
        Some(format!("-r n -m n -j oe -o /dev/null -N {name} -l {resources},walltime={}", request.walltime())),
        queue.name.as_ref().map(|name| format!("-q {name}")),
        queue.account.as_ref().map(|account| format!("-A {account}")),
        Some(SCRIPT.into()),
    ];
    call("qsub", request.words(own.iter().flatten().flat_map(|words| words.split(' ')).map(|word| Some(word.into()))))
}

impl Dialect for Pbs {
    /// Torque has another way to ask for CPUs, and is told apart by how it gives its version.
    fn submit(&self, request: &Request) -> String {
        let cpus = request.size.cpus;
        let memory = |joint| request.megabytes(cpus).map(|size| format!("{joint}mem={size}mb")).unwrap_or_default();
        let select = qsub(request, &format!("select=1:ncpus={cpus}{}", memory(':')));
        let nodes = qsub(request, &format!("nodes=1:ppn={cpus}{}", memory(',')));
        format!("case $(qstat --version 2>&1) in *pbs_version*) {select} ;; *) {nodes} ;; esac")
    }

    /// There is no dry run, so this only looks for the queue.
    fn try_out(&self, request: &Request) -> String {
        call("qstat -Q", &request.queue.name)
    }

    fn list(&self, _: &str) -> String {
        "qstat -u \"$(id -un)\"".into()
    }

    fn read(&self, line: &str, name: &str) -> Option<Listed> {
        let [id, _user, _queue, own_name, .., state, _elapsed] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let standing = match state {
            "C" | "F" | "X" => return None,
            "Q" | "W" | "T" => Standing::Waiting(None),
            // The server holds a job that it has failed to start.
            "H" => Standing::Stuck("it is held".into()),
            _ => Standing::Started,
        };
        Some(Listed { id: number(id).filter(|_| own_name == name)?, standing })
    }

    fn cancel(&self, ids: &[String]) -> String {
        call("qdel", ids)
    }
}
