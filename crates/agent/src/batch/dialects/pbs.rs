//! OpenPBS, PBS Professional and Torque.

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, ListedJob, SCRIPT, SiteSurvey, Variables, number, pbs_queue,
};

pub(super) struct Pbs;

/// The user's options, with any `select` or `nodes` taken apart. A job has only one of those, and gleaner makes it.
struct UserOptions<'a> {
    /// What the user wants of the node, such as `ngpus=1` or a property, without what gleaner itself decides.
    chunk: Vec<&'a str>,
    others: Vec<String>,
}

impl<'a> UserOptions<'a> {
    fn of(request: &JobRequest<'a>) -> Self {
        let is_decided = |part: &str| {
            number(part).is_some()
                || ["ncpus=", "ppn="].iter().any(|name| part.starts_with(name))
                || ["ngpus=", "gpus="].iter().any(|name| part.starts_with(name)) && request.gpus().is_some()
                || part.starts_with("mem=") && request.megabytes(1).is_some()
        };
        let mut options = Self { chunk: Vec::new(), others: Vec::new() };
        let mut words = request.queue.options.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let Some(resources) = (if word == "-l" { words.next() } else { word.strip_prefix("-l") }) else {
                options.others.push(word.into());
                continue;
            };
            let mut kept = Vec::new();
            for resource in resources.split(',') {
                match resource.strip_prefix("select=").or(resource.strip_prefix("nodes=")) {
                    Some(chunk) => options.chunk.extend(chunk.split(':').filter(|part| !is_decided(part))),
                    None => kept.push(resource),
                }
            }
            if !kept.is_empty() {
                options.others.extend(["-l".into(), kept.join(",")]);
            }
        }
        options
    }
}

/// PBS copies a job's output only after its end, when the folder may be gone, so the script keeps its own log.
fn qsub(request: &JobRequest, options: &[String], resources: &str) -> String {
    let JobRequest { queue, name, .. } = request;
    let resources = format!("{resources},walltime={}", request.walltime());
    let mut words = Vec::from_iter(options.iter().map(String::as_str));
    words.extend(["-r", "n", "-m", "n", "-j", "oe", "-o", "/dev/null", "-N", name, "-l", &resources]);
    words.extend(queue.name.iter().flat_map(|name| ["-q", name]));
    words.extend(queue.account.iter().flat_map(|account| ["-A", account]));
    words.push(SCRIPT);
    call("qsub", words)
}

impl Dialect for Pbs {
    /// Torque has another way to ask for CPUs, and is told apart by how it gives its version. Some sites forbid `select`,
    /// and PBS itself does beside a resource such as `-l ngpus=1`. Both name it as they refuse, and are then asked without.
    fn submit(&self, request: &JobRequest) -> String {
        let UserOptions { chunk, others } = UserOptions::of(request);
        let cpus = request.size.cpus;
        let memory = |joint| request.megabytes(cpus).map(|size| format!("{joint}mem={size}mb")).unwrap_or_default();
        let gpus = |name| request.gpus().map(|count| format!("{name}={count}")).unwrap_or_default();
        let wishes = |joint: char| String::from_iter(chunk.iter().map(|part| format!("{joint}{part}")));
        let select =
            qsub(request, &others, &format!("select=1:ncpus={cpus}{}{}{}", gpus(":ngpus"), memory(':'), wishes(':')));
        let job_wide = qsub(request, &others, &format!("ncpus={cpus}{}{}{}", gpus(",ngpus"), memory(','), wishes(',')));
        let nodes =
            qsub(request, &others, &format!("nodes=1:ppn={cpus}{}{}{}", gpus(":gpus"), wishes(':'), memory(',')));
        format!(
            "case $(qstat --version 2>&1) in *pbs_version*) ;; *) {nodes}; exit ;; esac\n\
             said=$({select} 2>&1); code=$?; echo \"$said\"\n\
             case $code:$said in 0:*) ;; *select*) {job_wide} ;; *) exit $code ;; esac"
        )
    }

    /// There is no dry run, so this only looks for the queue.
    fn dry_run(&self, request: &JobRequest) -> String {
        call("qstat -Q", &request.queue.name)
    }

    fn survey(&self, request: &JobRequest) -> String {
        pbs_queue::survey(request)
    }

    fn read_survey(&self, request: &JobRequest, printed: &str, _: Option<&str>) -> SiteSurvey {
        let advice = pbs_queue::advice(request, printed);
        SiteSurvey { obstacle: advice.first().cloned(), advice, ..SiteSurvey::default() }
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
