//! Grid Engine and its descendants.

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::limits::{Amount, Bound, bytes_in};
use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, LOG, ListedJob, SCRIPT, SiteSurvey, Variables, in_one_line,
    number,
};

const USUAL_PARALLEL_ENVIRONMENT: &str = "smp";
/// Prints the options that ask for the memory by which the site grants or limits jobs, given `slot` and `job` in
/// megabytes. `h_vmem` limits address space, so it is left out where the site does not count it, force it or give a default.
const MEMORY_LIMITS: &str = r#"($1 == "h_vmem" || $1 == "m_mem_free" || $1 == "h_rss") && $5 != "NO" &&
    ($5 == "FORCED" || $6 != "NO" || $7 != "0") { print "-l", $1 "=" ($6 == "JOB" ? job : slot) "M" }"#;
/// How verification's reasons begin, after the job's number and resources.
const REASONS: [&str; 3] = ["cannot run", "has no permission", "does not request"];

pub(super) struct GridEngine;

fn qsub(request: &JobRequest, mode: &str) -> String {
    qsub_with(request, mode, request.megabytes(1))
}

/// With `-notify`, a signal warns the job before it is killed. `free_megabytes` is each slot's `mem_free`.
fn qsub_with(request: &JobRequest, mode: &str, free_megabytes: Option<u64>) -> String {
    let JobRequest { queue, name, size } = request;
    let environment = queue.parallel_environment.as_deref().or((size.cpus > 1).then_some(USUAL_PARALLEL_ENVIRONMENT));
    // Sites have many names for the resource. One in the user's options is the site's.
    let resources = queue.options.iter().flat_map(|option| option.split(','));
    let is_named = resources
        .filter_map(|it| it.split_once('='))
        .any(|(name, count)| name.contains("gpu") && number(count).is_some());
    let own = [
        Some(format!(
            "{mode} -cwd -b n -S /bin/sh -r n -notify -j y -o {LOG} -N {name} -l h_rt={}",
            request.walltime()
        )),
        queue.name.as_ref().map(|name| format!("-q {name}")),
        queue.account.as_ref().map(|account| format!("-A {account}")),
        environment.map(|environment| format!("-pe {environment} {}", size.cpus)),
        request.gpus().filter(|_| !is_named).map(|gpus| format!("-l gpu={gpus}")),
        free_megabytes.map(|megabytes| format!("-l mem_free={megabytes}M")),
    ];
    let limits = request.megabytes(1).zip(request.megabytes(size.cpus)).map(|(slot, job)| {
        let awk = call("awk", ["-v", &format!("slot={slot}"), "-v", &format!("job={job}"), MEMORY_LIMITS]);
        format!("$(qconf -sc 2>/dev/null | {awk})")
    });
    // The limits come first, so that one in the user's options replaces them.
    let qsub = format!("qsub {}", limits.unwrap_or_default());
    format!("{} {SCRIPT}", call(&qsub, request.split_words(&own)))
}

/// Why verification found no queue, if it did. A large cluster gives a reason for each queue on each host.
fn no_suitable_queue(printed: &str) -> Option<String> {
    let said = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("verify ")));
    said.iter().any(|line| line.contains("no suitable queues")).then(|| {
        let mut reasons = said.iter().filter_map(|line| Some(&line[REASONS.iter().find_map(|it| line.find(it))?..]));
        let reason = reasons.next().map(|reason| format!(" (it {})", in_one_line(reason))).unwrap_or_default();
        format!(
            "Grid Engine has no suitable queues for a job{reason}; see the queue's `cpus`, `walltime` and `options`"
        )
    })
}

/// Compares `mem_free` with the largest host in what `qhost` printed.
fn too_little_memory(request: &JobRequest, printed: &str) -> Option<String> {
    let mut rows = printed.lines().filter_map(|line| line.strip_prefix("host ")).map(str::split_whitespace);
    let column = rows.next()?.position(|name| name == "MEMTOT")?;
    let most = rows.filter_map(|mut row| bytes_in(row.nth(column)?)).reduce(f64::max)?;
    Amount::Memory.breach(request, Bound::Most, most, "the largest host")
}

/// Only a resource of the type RSMAP tells a job which GPUs are its own.
fn unnamed_gpus(printed: &str) -> Option<String> {
    let resources = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let gpus = Vec::from_iter(resources.filter(|columns| columns.first().is_some_and(|name| name.contains("gpu"))));
    let are_named = |columns: &Vec<&str>| matches!(columns[..], ["gpu" | "gpu_card", _, "RSMAP", ..]);
    (!gpus.is_empty() && !gpus.iter().any(are_named)).then(|| {
        "the site does not name a job's GPUs in SGE_HGR_gpu; unless its prolog sets CUDA_VISIBLE_DEVICES, the host's `setup` must".into()
    })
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

    /// `-w v` judges an empty cluster but knows no load values, of which `mem_free` is mostly one. `-w p` knows them, but
    /// finds no queue in a full cluster. So a job has no queue only if both say so, and the first also without `mem_free`.
    fn survey(&self, request: &JobRequest) -> String {
        let [empty, present] = ["-w v", "-w p"].map(|mode| qsub(request, mode));
        let without_free_memory = qsub_with(request, "-w v", None);
        let resources = if request.gpus().is_some() { "qconf -sc" } else { "" };
        format!(
            "{{ {empty} || {present}; }} >/dev/null 2>&1 || \
             {{ {without_free_memory} 2>&1 | sed 's/^/verify /'; qhost | sed 's/^/host /'; }}\n{resources}\ntrue"
        )
    }

    fn read_survey(&self, request: &JobRequest, printed: &str, _: Option<&str>) -> SiteSurvey {
        let obstacle = no_suitable_queue(printed).or_else(|| too_little_memory(request, printed));
        let advice = obstacle.clone().into_iter().chain(unnamed_gpus(printed)).collect();
        SiteSurvey { advice, obstacle, ..SiteSurvey::default() }
    }

    fn list(&self, _: &BatchQueue, _: &str) -> String {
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

    fn cancel(&self, _: &BatchQueue, _: &str, ids: &[String]) -> String {
        call("qdel", ids)
    }

    /// The accounts are written every 15 seconds.
    fn account(&self, _: &BatchQueue, id: &str) -> String {
        format!(
            "for try in 1 2 3 4 5 6; do said=$(qacct -j {id} 2>&1); \
             case $said in *'job id '*'not found'*|*'no jobs running'*) sleep 4 ;; *) break ;; esac; done; \
             echo \"$said\" | tr -s ' '"
        )
    }

    /// One message stands for all limits. A pilot leaves before its `h_rt`, so what remains is memory.
    fn kill_signs(&self) -> &'static [(&'static str, KillCause)] {
        &[
            ("enforced h_rt limit", KillCause::Time),
            ("h_vmem limit", KillCause::Memory),
            ("h_rss limit", KillCause::Memory),
        ]
    }

    fn grant(&self, variable: Variables) -> JobGrant {
        JobGrant { cpus: variable("NSLOTS").and_then(|cpus| cpus.parse().ok()), ..JobGrant::default() }
    }
}
