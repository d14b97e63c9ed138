//! Slurm. `sacct` is often switched off and `squeue -j` fails on a forgotten job, so jobs are listed by name.

use gleaner_model::{BatchQueue, Bytes, PilotSize, Seconds};
use gleaner_protocol::shell::{call, quote};

use super::limits::time_in;
use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, LOG, ListedJob, NodeSize, SCRIPT, SiteSurvey, Variables,
    from_megabytes, number, slurm_limits,
};

/// Parts of the reasons which say that a job breaks a limit on one job, so that waiting cannot help.
const HOPELESS: [&str; 8] = [
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "MaxMemPerLimit",
    "PerJob",
    "PerNode",
    "QOSMin",
    "NeverSatisfied",
    "launch failed",
];
/// Parts of the reasons that mostly stay, but also come and go while nodes or the accounts' database are away.
const DOUBTFUL: [&str; 6] =
    ["PartitionConfig", "BadConstraints", "InvalidAccount", "InvalidQOS", "NotAllowed", "JobHeldAdmin"];
/// Parts of the states of a node that takes no jobs for now.
const OUT_OF_SERVICE: [&str; 7] = ["drain", "down", "maint", "fail", "reboot", "reserved", "*"];

pub(super) struct Slurm;

/// The value of the last of the user's options with one of these names, as in `--name=value`, `--name value` or `-Nvalue`.
pub(super) fn option<'a>(queue: &'a BatchQueue, names: &[&str]) -> Option<&'a str> {
    let value_at = |index: usize, name: &str| match queue.options[index].strip_prefix(name)? {
        "" => queue.options.get(index + 1).map(String::as_str),
        rest if name.starts_with("--") => rest.strip_prefix('='),
        rest => Some(rest),
    };
    (0..queue.options.len()).rev().find_map(|index| names.iter().find_map(|name| value_at(index, name)))
}

/// The megabytes in a size as Slurm reads it.
fn megabytes_in(size: &str) -> Option<u64> {
    let (digits, unit) = size.split_at(size.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(size.len()));
    let unit = unit.chars().next().map_or(Some(1), |unit| "KMGT".find(unit.to_ascii_uppercase()))?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << (10 * unit)).div_ceil(1 << 10))
}

/// Slurm takes only one kind of option for memory, so this keeps to the user's kind, and only ever raises it.
fn memory_option(request: &JobRequest) -> Option<String> {
    let queue = request.queue;
    let (name, cpus) = match option(queue, &["--mem-per-cpu"]) {
        Some(_) => ("--mem-per-cpu", 1),
        None if option(queue, &["--mem-per-gpu"]).is_some() => return None,
        None => ("--mem", request.size.cpus),
    };
    let needed = request.megabytes(cpus)?;
    // Zero asks for all of a node's memory.
    let is_enough = option(queue, &[name]).and_then(megabytes_in).is_some_and(|given| given == 0 || given >= needed);
    (!is_enough).then(|| format!("{name}={needed}M"))
}

/// Asks for the job's GPUs in the user's way, with the type and the other resources that the user's option names.
fn gpu_option(request: &JobRequest) -> Option<String> {
    let count = request.gpus()?;
    let counted = |given: &str| {
        let names = given.split(':').filter(|part| number(part).is_none());
        String::from_iter(names.map(|name| format!("{name}:"))) + &count.to_string()
    };
    for names in [&["--gpus", "-G"][..], &["--gpus-per-node"], &["--gpus-per-task"]] {
        if let Some(given) = option(request.queue, names) {
            return Some(format!("{}={}", names[0], counted(given)));
        }
    }
    let given = option(request.queue, &["--gres"]).into_iter().flat_map(|list| list.split(','));
    let (gpus, mut resources): (Vec<_>, Vec<_>) = given.partition(|resource| resource.split(':').next() == Some("gpu"));
    let gpus = counted(gpus.first().unwrap_or(&"gpu"));
    resources.push(&gpus);
    Some(format!("--gres={}", resources.join(",")))
}

/// Text that sets `$clusters` to those that `sbatch` submits to, or to nothing for this one. The other commands do not
/// read `sbatch`'s variable.
pub(super) fn set_clusters(queue: &BatchQueue) -> String {
    let named = option(queue, &["--clusters", "--cluster", "-M"]);
    format!("clusters={}", named.map_or("${SBATCH_CLUSTERS:-${SLURM_CLUSTERS-}}".into(), quote))
}

/// Text that runs a command which reads about jobs or nodes, on the clusters that have the queue's jobs.
fn on_clusters(queue: &BatchQueue, command: &str) -> String {
    format!("{}; {command} ${{clusters:+\"--clusters=$clusters\"}}", set_clusters(queue))
}

pub(super) fn partition(queue: &BatchQueue) -> Option<&str> {
    queue.name.as_deref().or(option(queue, &["--partition", "-p"]))
}

fn sbatch(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let fixed = [mode, "--no-requeue", "--nodes=1", "--ntasks=1", "--open-mode=append"].map(|word| Some(word.into()));
    let own = [
        queue.name.as_ref().map(|name| format!("--partition={name}")),
        queue.account.as_ref().map(|account| format!("--account={account}")),
        memory_option(request),
        gpu_option(request),
        Some(format!("--cpus-per-task={}", size.cpus)),
        Some(format!("--time={}", request.walltime())),
        Some(format!("--job-name={name}")),
        Some(format!("--output={LOG}")),
        Some(SCRIPT.into()),
    ];
    call("sbatch", request.words(fixed.into_iter().chain(own)))
}

/// Nodes that are alike, as one line of `sinfo` has them.
struct NodeGroup<'a> {
    is_in_default_partition: bool,
    is_exclusive: bool,
    cpus: u32,
    memory: Bytes,
    state: &'a str,
    /// The partition's limit on a job's wall time, if it has one.
    time_limit: Option<Seconds>,
}

impl<'a> NodeGroup<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let [partition, sharing, cpus, memory, state, ref rest @ ..] = Vec::from_iter(line.trim().split('|'))[..]
        else {
            return None;
        };
        Some(Self {
            is_in_default_partition: partition.ends_with('*'),
            is_exclusive: sharing == "EXCLUSIVE",
            cpus: cpus.parse().ok()?,
            memory: from_megabytes(memory)?,
            state,
            time_limit: rest.first().copied().and_then(time_in),
        })
    }
}

impl Dialect for Slurm {
    fn submit(&self, request: &JobRequest) -> String {
        sbatch(request, "--parsable")
    }

    fn dry_run(&self, request: &JobRequest) -> String {
        sbatch(request, "--test-only")
    }

    fn survey(&self, request: &JobRequest) -> String {
        let named = partition(request.queue).map(|name| format!("--partition={name}"));
        let nodes = on_clusters(request.queue, &call("sinfo --noheader --exact '--format=%P|%h|%c|%m|%T|%l'", named));
        format!("{nodes}\n({}) 2>/dev/null; true", slurm_limits::survey(request))
    }

    /// The dry run uses the same words for nodes that are too small and for nodes that are out of service, though a real
    /// job waits for the latter.
    fn read_survey(&self, request: &JobRequest, printed: &str, refusal: Option<&str>) -> SiteSurvey {
        let is_named = partition(request.queue).is_some();
        let groups = printed.lines().filter_map(NodeGroup::read);
        let groups = Vec::from_iter(groups.filter(|group| is_named || group.is_in_default_partition));
        let mut survey = SiteSurvey::default();
        let would_do = |group: &&NodeGroup| {
            group.cpus >= request.size.cpus
                && group.memory.0 >> 20 >= request.megabytes(request.size.cpus).unwrap_or(0)
                && OUT_OF_SERVICE.iter().any(|sign| group.state.contains(sign))
        };
        if refusal.is_some_and(|said| {
            said.contains("node configuration is not available") || said.contains("node not available")
        }) && let Some(group) = groups.iter().find(would_do)
        {
            survey.excuses_refusal = true;
            survey.advice.push(format!(
                "no node can take a job just now, as those that could are {}; jobs will wait for them",
                group.state
            ));
        }
        // The dry run passes such a job, which then waits for ever. A QOS can lift the limit, so this is no refusal.
        let longest =
            groups.iter().map(|group| group.time_limit).collect::<Option<Vec<_>>>().into_iter().flatten().max();
        if let Some(longest) = longest.filter(|&longest| longest < request.size.time) {
            survey.advice.push(format!(
                "a job asks for {}, and the partition allows {longest}; give the queue a shorter `walltime`",
                request.size.time
            ));
        }
        let is_exclusive = request.queue.options.iter().any(|option| option == "--exclusive")
            || groups.iter().all(|group| group.is_exclusive);
        let cpus = groups.iter().map(|group| group.cpus).min().filter(|&cpus| is_exclusive && cpus > 0);
        let memory = groups.iter().map(|group| group.memory).min();
        survey.whole_node = cpus.zip(memory).map(|(cpus, memory)| NodeSize { cpus, memory });
        // A job counts against a limit with all the CPUs that it is given.
        let size = PilotSize { cpus: cpus.unwrap_or(0).max(request.size.cpus), ..request.size };
        survey.advice.extend(slurm_limits::advice(&JobRequest { size, ..*request }, printed));
        survey
    }

    fn list(&self, queue: &BatchQueue, name: &str) -> String {
        // The user's own defaults could hide jobs.
        let unset = "unset SQUEUE_STATES SQUEUE_PARTITION SQUEUE_ACCOUNT SQUEUE_QOS SQUEUE_LICENSES SQUEUE_FORMAT2";
        let options = ["--noheader", "--all", "--states=all", &format!("--name={name}"), "--format=%i|%j|%T|%P|%r"];
        format!("{unset}; {} --user=\"$(id -u)\"", on_clusters(queue, &call("squeue", options)))
    }

    fn read(&self, line: &str, name: &str) -> Option<ListedJob> {
        let [id, own_name, state, partitions, reason] = Vec::from_iter(line.trim().splitn(5, '|'))[..] else {
            return None;
        };
        // A job that waits in several partitions shows the reason of any one of them.
        let is_conclusive = !partitions.contains(',') || reason.to_lowercase().contains("held");
        let shows = |signs: &[&str]| is_conclusive && signs.iter().any(|sign| reason.contains(sign));
        let state = match state {
            "PENDING" if shows(&HOPELESS) => JobState::Stuck(reason.into()),
            "PENDING" if shows(&DOUBTFUL) => JobState::Blocked(reason.into()),
            "PENDING" => JobState::Waiting((reason != "None").then(|| reason.into())),
            "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "PREEMPTED" | "OUT_OF_MEMORY" | "NODE_FAIL"
            | "BOOT_FAIL" | "DEADLINE" => JobState::Ended,
            _ => JobState::Started,
        };
        Some(ListedJob { id: number(id).filter(|_| own_name == name)?, state })
    }

    /// `scancel` takes one cluster at a time. The name keeps it from another job that has the same number there.
    fn cancel(&self, queue: &BatchQueue, name: &str, ids: &[String]) -> String {
        let scancel = call(&format!("scancel ${{cluster:+\"--clusters=$cluster\"}} --name={name}"), ids);
        format!(
            "unset SCANCEL_INTERACTIVE SCANCEL_STATE SCANCEL_PARTITION SCANCEL_BATCH; {}\n\
             [ \"$clusters\" != all ] || clusters=$(sacctmgr -nP list clusters format=cluster)\n\
             echo \"$clusters\" | tr , '\\n' | while read -r cluster; do {scancel}; done",
            set_clusters(queue)
        )
    }

    fn account(&self, queue: &BatchQueue, id: &str) -> String {
        let squeue = format!("squeue --noheader --states=all --jobs={id} --format='its state is %T'");
        format!("tail -n 50 {LOG}; {}", on_clusters(queue, &squeue))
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
        JobGrant { cpus, memory: size("SLURM_MEM_PER_NODE").or_else(by_cpu) }
    }
}
