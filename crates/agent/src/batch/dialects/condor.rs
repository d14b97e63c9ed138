//! HTCondor, in a pool whose machines share the submitter's disk.

use std::fs;

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, ListedJob, SCRIPT, SiteSurvey, Variables, from_megabytes,
    number,
};

/// The file in a job's folder to which HTCondor writes what becomes of the job.
const EVENTS: &str = "events";
/// The file to which a dry run writes the job as HTCondor would queue it.
const JOB_AD: &str = "job.ad";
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

/// What the job asks for, if the survey lists machines and none has that much.
fn too_large(request: &JobRequest, printed: &str) -> Option<String> {
    let cpus = request.size.cpus;
    let is_own = request.queue.options.iter().any(|line| line.to_lowercase().starts_with("request_memory"));
    let megabytes = request.megabytes(cpus).unwrap_or(if is_own { 0 } else { USUAL_MEGABYTES * u64::from(cpus) });
    let gpus = request.size.gpus.devices();
    let suffices = |machine: &&str| {
        let mut amounts = machine.split_whitespace().zip([cpus.into(), megabytes as f64, gpus.into()]);
        amounts.all(|(has, needed)| has.parse().is_ok_and(|has: f64| has >= needed))
    };
    let machines = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("machine ")));
    (!machines.is_empty() && !machines.iter().any(suffices)).then(|| {
        format!(
            "has what a job asks for, which is cpus={cpus}, memory={megabytes}M and gpus={gpus}; give the queue less"
        )
    })
}

/// The condition at which HTCondor's analysis ends with no machine left. One on an amount shows only that they are busy.
fn unmet_condition(printed: &str) -> Option<String> {
    let mut steps = printed.lines().rev().filter(|line| line.starts_with('[')).filter_map(|line| {
        let (label, rest) = line.split_once(' ')?;
        let (matched, condition) = rest.trim().split_once(' ')?;
        Some((label, matched, condition.trim()))
    });
    let (_, "0", last) = steps.next()? else { return None };
    // A step can be made of earlier ones, as in `[0] || [1]`.
    let condition = steps.fold(last.to_owned(), |condition, (label, _, text)| condition.replace(label, text));
    let advice = if condition.contains("FileSystemDomain") {
        "gleaner needs machines that share the login host's disk"
    } else {
        "see the queue's `options`"
    };
    (!condition.contains("Request")).then(|| format!("meets `{condition}`; {advice}"))
}

impl Dialect for Condor {
    fn submit(&self, request: &JobRequest) -> String {
        condor_submit(request, "-terse")
    }

    fn dry_run(&self, request: &JobRequest) -> String {
        condor_submit(request, &format!("-dry-run {JOB_AD}"))
    }

    fn survey(&self, _: &JobRequest) -> String {
        format!(
            "condor_q -jobads {JOB_AD} -better-analyze; condor_status -af '\"machine\"' TotalCpus TotalMemory 'TotalGPUs ?: 0'"
        )
    }

    /// HTCondor takes a job that no machine matches, and says nothing. That is no refusal here either, as machines join
    /// pools, and jobs flock to others.
    fn read_survey(&self, request: &JobRequest, printed: &str, _: Option<&str>) -> SiteSurvey {
        let obstacle = too_large(request, printed).or_else(|| unmet_condition(printed));
        let obstacle = obstacle.map(|cause| format!("no machine of the pool {cause}"));
        SiteSurvey { advice: Vec::from_iter(obstacle.clone()), obstacle, ..SiteSurvey::default() }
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
