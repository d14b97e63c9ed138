//! HTCondor, whose machines may share the login host's disk or have jobs' files transferred.

use std::fs;
use std::path::Path;

use gleaner_model::BatchQueue;
use gleaner_protocol::shell::call;

use super::{
    Dialect, JobGrant, JobRequest, JobState, KillCause, LOG, ListedJob, PROGRAM, SCRIPT, SYSTEM, SiteSurvey, Variables,
    from_megabytes, number,
};

/// The file in a job's folder to which HTCondor writes what becomes of the job.
const EVENTS: &str = "events";
/// The file to which a dry run writes the job as HTCondor would queue it.
const JOB_AD: &str = "job.ad";
/// The memory for each CPU where nothing says how much tasks need. HTCondor's own default is 128 MB for the whole job.
const USUAL_MEGABYTES: u64 = 1024;
/// The scratch space for each CPU of a job whose files are transferred. HTCondor's own default holds only this program.
const USUAL_DISK_MEGABYTES: u64 = 2048;
/// Prints the login host's name and domains, and then each slot's CPUs and domains.
const DOMAINS: &str = "echo login $(condor_config_val FULL_HOSTNAME FILESYSTEM_DOMAIN UID_DOMAIN)
    condor_status -af '\"slot\"' Cpus FileSystemDomain UidDomain; true";
/// Prints where jobs' folders are, the folders to which the site limits Chirp, and whether three of the machines allow it.
/// A machine that is behind a firewall gives no answer.
const CHIRP_SETTINGS: &str = r#"echo folder "$(pwd -P)"; echo limit "$(condor_config_val LIMIT_DIRECTORY_ACCESS 2>/dev/null)"
    condor_status -af MyAddress | sort -u | head -n 3 | { while read -r address; do
        echo chirp $(timeout 3 condor_config_val -address "$address" -startd ENABLE_CHIRP ENABLE_CHIRP_IO 2>/dev/null) &
    done; wait; }"#;
/// The folder above a job's own, as an entry of a list that HTCondor splits at each comma. An entry can hold one `*`, which
/// stands for the part of the path that has commas. The rest still ends in the session's name, which is unique.
const FOLDER_FOR_JOBS: &str =
    r#"regexp(",", Iwd) ? regexps("^([^,*]*).*[,*](.*)/", Iwd, "\1*\2") : strcat(Iwd, "/..")"#;

pub(super) struct Condor;

/// The lines of the submit description that say how a job gets at its files.
fn file_lines(request: &JobRequest) -> Vec<String> {
    if request.queue.transfer != Some(true) {
        return vec!["should_transfer_files = NO".into(), "transfer_executable = false".into()];
    }
    vec![
        "should_transfer_files = YES".into(),
        "when_to_transfer_output = ON_EXIT".into(),
        "transfer_executable = true".into(),
        format!("transfer_input_files = ../{PROGRAM}, {SYSTEM}"),
        "transfer_output_files = \"\"".into(),
        format!("output = {LOG}"),
        format!("error = {LOG}"),
        "+WantIOProxy = true".into(),
        // Chirp would otherwise let whoever controls a node read and write all of the user's files.
        format!("+LimitDirectoryAccess = {FOLDER_FOR_JOBS}"),
    ]
}

/// Whether most of the pool's CPUs lack the login host's disk or accounts, judging by what `DOMAINS` printed.
fn is_mostly_foreign(printed: &str) -> bool {
    let printed = printed.to_lowercase();
    let rows = |label| {
        printed.lines().filter_map(move |line| match Vec::from_iter(line.split_whitespace())[..] {
            [own, first, files, accounts] if own == label => Some((first, [files, accounts])),
            _ => None,
        })
    };
    let Some((name, own)) = rows("login").next() else { return true };
    let (mut shared, mut foreign) = (0.0, 0.0);
    for (cpus, domains) in rows("slot") {
        *if domains == own { &mut shared } else { &mut foreign } += cpus.parse::<f64>().unwrap_or_default();
    }
    // A pool may hide its machines, or have none until jobs wait. By default each machine is a domain of its own.
    if shared + foreign > 0.0 { foreign > shared } else { own.contains(&name) }
}

/// Each of the user's options is one line of the submit description.
fn condor_submit(request: &JobRequest, mode: &str) -> String {
    let JobRequest { queue, name, size } = request;
    let own = [
        Some("notification = never".into()),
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
    let disk = disk_megabytes(request).map(|megabytes| format!("request_disk = {megabytes}M"));
    let fixed = file_lines(request).into_iter().map(Some).chain(own);
    let lines = defaults.into_iter().chain(disk).chain(request.words(fixed));
    format!("{} >job.sub && condor_submit {mode} job.sub", call("printf '%s\\n'", lines))
}

fn has_option(request: &JobRequest, key: &str) -> bool {
    request.queue.options.iter().any(|line| line.to_lowercase().starts_with(key))
}

/// The scratch space to ask for, unless the job needs none or the user's options say.
fn disk_megabytes(request: &JobRequest) -> Option<u64> {
    (request.queue.transfer == Some(true) && !has_option(request, "request_disk"))
        .then(|| USUAL_DISK_MEGABYTES * u64::from(request.size.cpus))
}

/// What the job asks for, if the survey lists machines and none has that much.
fn too_large(request: &JobRequest, printed: &str) -> Option<String> {
    let cpus = request.size.cpus;
    let is_own = has_option(request, "request_memory");
    let megabytes = request.megabytes(cpus).unwrap_or(if is_own { 0 } else { USUAL_MEGABYTES * u64::from(cpus) });
    let gpus = request.size.gpus.devices();
    let disk = disk_megabytes(request);
    let suffices = |machine: &&str| {
        let needed = [cpus.into(), megabytes as f64, gpus.into(), disk.unwrap_or(0) as f64 * 1024.0];
        let mut amounts = machine.split_whitespace().zip(needed);
        amounts.all(|(has, needed)| has.parse().is_ok_and(|has: f64| has >= needed))
    };
    let machines = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("machine ")));
    (!machines.is_empty() && !machines.iter().any(suffices)).then(|| {
        let disk = disk.map(|disk| format!(", with `request_disk = {disk}M`")).unwrap_or_default();
        format!(
            "has what a job asks for, which is cpus={cpus}, memory={megabytes}M and gpus={gpus}{disk}; give the queue less"
        )
    })
}

/// What the site must change for jobs to reach their folders, judging by what `CHIRP_SETTINGS` printed.
fn chirp_advice(printed: &str) -> Vec<String> {
    let values = |label| printed.lines().filter_map(move |line| line.strip_prefix(label));
    let mut advice = Vec::new();
    let forbidding = values("chirp ").filter(|settings| settings.to_lowercase().contains("false")).count();
    if forbidding > 0 {
        advice.push(format!(
            "{forbidding} of the {} machines that answered forbid Chirp, which gleaner needs without a shared disk; \
             ask the site for ENABLE_CHIRP and ENABLE_CHIRP_IO, or keep jobs off them with `requirements` in the queue's `options`",
            values("chirp ").count()
        ));
    }
    if let Some((folder, limit)) = values("folder ").zip(values("limit ")).next()
        && !limit.trim().is_empty()
        && !limit.split(',').map(str::trim).any(|allowed| {
            let real = fs::canonicalize(allowed).is_ok_and(|allowed| Path::new(folder).starts_with(allowed));
            real || allowed.split_once('*').is_some_and(|(start, _)| folder.starts_with(start))
        })
    {
        advice.push(format!(
            "the site's LIMIT_DIRECTORY_ACCESS lets jobs reach only {limit}; give the host a `disk` whose `datadir` is in there"
        ));
    }
    advice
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
        "give the queue `transfer=\"yes\"` to use machines that do not share the login host's disk"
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

    fn needs_transfer(&self, run: &dyn Fn(&str) -> String) -> bool {
        is_mostly_foreign(&run(DOMAINS))
    }

    fn survey(&self, request: &JobRequest) -> String {
        let chirp = if request.queue.transfer == Some(true) { CHIRP_SETTINGS } else { "" };
        format!(
            "{chirp}\ncondor_q -jobads {JOB_AD} -better-analyze; condor_status -af '\"machine\"' TotalCpus TotalMemory 'TotalGPUs ?: 0' TotalDisk"
        )
    }

    /// HTCondor takes a job that no machine matches, and says nothing. That is no refusal here either, as machines join
    /// pools, and jobs flock to others.
    fn read_survey(&self, request: &JobRequest, printed: &str, _: Option<&str>) -> SiteSurvey {
        let obstacle = too_large(request, printed).or_else(|| unmet_condition(printed));
        let obstacle = obstacle.map(|cause| format!("no machine of the pool {cause}"));
        SiteSurvey {
            advice: obstacle.clone().into_iter().chain(chirp_advice(printed)).collect(),
            obstacle,
            ..SiteSurvey::default()
        }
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
            ("request_disk", KillCause::Unknown),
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
