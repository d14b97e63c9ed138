//! `<slurm>`, `<condor>`, `<sge>` and `<pbs>`.

use gleaner_model::{BatchQueue, BatchSystem, Gpus, Seconds};

use super::declarations;
use crate::xml::Element;
use crate::xml::reader::Reader;
use crate::{Problem, quantity};

/// How many jobs a host may have in the queue if it does not say how many CPUs it may have.
const USUAL_JOBS: u32 = 10;
/// A larger host gets wider jobs, as sites limit how many a user may submit.
const MOST_JOBS_UNASKED: u32 = 50;
const USUAL_IDLE: Seconds = Seconds::MINUTE;

fn system(element: &Element) -> Option<BatchSystem> {
    Some(match element.name.as_str() {
        "slurm" => BatchSystem::Slurm,
        "condor" => BatchSystem::Condor,
        "sge" => BatchSystem::Sge,
        "pbs" => BatchSystem::Pbs,
        _ => return None,
    })
}

/// The host's queue, if it has one, and the most CPUs that it may hold there. `total` is what the host says of that.
pub(super) fn read(host: &Element, total: Option<u32>, reader: &mut Reader) -> Option<(BatchQueue, u32)> {
    let mut elements = host.children.iter().filter_map(|child| Some((child, system(child)?)));
    let (element, system) = elements.next()?;
    if let Some((second, _)) = elements.next() {
        let problem =
            second.position.problem(format!("<{}> is this host's second batch queue, and a host has one", second.name));
        reader.problems.error(problem.suggest("make this a host of its own"));
    }
    for attribute in ["available", "reserve"].into_iter().filter_map(|name| host.attribute(name)) {
        let problem = format!("`{}` has no effect, as a batch job has no owner to make way for", attribute.name);
        reader.problems.warn(attribute.position.problem(problem).suggest("remove it from this host"));
    }
    let scope = &[element];
    let cpus = reader.optional(scope, "cpus", quantity::cpus);
    let jobs = reader.optional(scope, "jobs", job_count);
    let total_gpus = reader.optional(&[host], "gpus", declarations::gpus);
    let gpus = reader.optional(scope, "gpus", declarations::gpus).unwrap_or(total_gpus.map_or(0, |_| 1));
    let gpus = gpus.min(total_gpus.unwrap_or(gpus));
    // Every job has GPUs, so the host's GPUs limit its jobs, and each GPU needs a CPU to be of use.
    let most_jobs = total_gpus.unwrap_or(Gpus::MOST).checked_div(gpus);
    let jobs = match most_jobs {
        Some(most) => Some(jobs.or(total_gpus.map(|_| most)).unwrap_or(USUAL_JOBS).min(most)),
        None => jobs,
    };
    let cpus = cpus.or(most_jobs.map(|_| gpus.max(total.zip(jobs).map_or(0, |(total, jobs)| total / jobs))));
    let total = total.unwrap_or_else(|| cpus.unwrap_or(1).saturating_mul(jobs.unwrap_or(USUAL_JOBS)).min(1 << 16));
    let cpus = cpus.unwrap_or_else(|| total.div_ceil(jobs.unwrap_or(MOST_JOBS_UNASKED))).min(total);
    let jobs = jobs.unwrap_or_else(|| total.div_ceil(cpus));
    let options = element.attribute("options").map(|options| reader.words(options)).unwrap_or_default();
    let queue = BatchQueue {
        system,
        name: reader.optional(scope, "queue", word).or_else(|| reader.optional(scope, "partition", word)),
        account: reader.optional(scope, "account", word),
        walltime: reader.optional(scope, "walltime", walltime),
        cpus,
        memory: reader.optional(scope, "memory", quantity::size).filter(|memory| memory.0 > 0),
        jobs,
        idle: reader.optional(scope, "idle", quantity::positive_duration).unwrap_or(USUAL_IDLE),
        parallel_environment: reader.optional(scope, "pe", word),
        options,
        gpus,
        transfer: reader.optional(scope, "transfer", quantity::yes_or_no),
        setup: reader.optional(scope, "setup", quantity::text).filter(|setup| !setup.trim().is_empty()),
    };
    Some((queue, total.min(cpus.saturating_mul(jobs))))
}

fn job_count(text: &str) -> Result<u32, Problem> {
    quantity::cpus(text).map_err(|_| quantity::refuse(text, "a number of jobs", "8"))
}

/// Checks that a name is one plain word, as some sites' submit commands are scripts that hand it to a shell unquoted.
fn word(text: &str) -> Result<String, Problem> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-.,@:+/".contains(letter);
    let word = quantity::name(text.trim())?;
    if word.chars().all(is_plain) && !word.starts_with('-') {
        Ok(word)
    } else {
        Err(Problem::new(format!("`{word}` is not a plain name")).suggest("put anything else in `options`"))
    }
}

/// A duration, or `hours:minutes:seconds`, which every batch system reads alike.
fn walltime(text: &str) -> Result<Seconds, Problem> {
    let time = match Vec::from_iter(text.trim().split(':'))[..] {
        [hours, minutes, seconds] => quantity::duration(&format!("{hours}h{minutes}m{seconds}s")),
        _ => quantity::duration(text),
    };
    time.ok().filter(|time| time.0 >= 1.0).ok_or_else(|| quantity::refuse(text, "a wall time", "4h or 04:00:00"))
}
