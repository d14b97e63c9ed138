//! One attempt through plain `sh`.

use std::io;
use std::time::Instant;

use gleaner_model::EndReason;
use gleaner_protocol::shell::DAMAGED_INPUT;
use gleaner_protocol::shell::call;
use gleaner_protocol::{AttemptReport, Baseline, Excerpt, Exit, InputSource, Leftovers, Order, VISIBLE_GPUS};
use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::observing::{observe, provenance_after_run};
use super::records::{listing_of, read_record, scan_of};
use super::runner::ScriptRunner;
use super::watch::{TaskWatch, mark_of};
use crate::RequestError;
use crate::shell::Shell;

/// The record that follows all those about a task's end.
const OVER: &str = "over";

/// Runs an attempt to its end. An error means that nothing is known of the attempt any more.
pub(super) async fn run(
    runner: &ScriptRunner,
    order: &Order,
    setup: &str,
    stop: &CancellationToken,
    watch: TaskWatch<'_>,
) -> Result<AttemptReport, RequestError> {
    let before = match observe(runner, &order.subjects, setup).await {
        Ok(before) => before,
        Err(error) => return as_refusal(error),
    };
    let report = run_task(runner, order, setup, stop, watch).await.or_else(as_refusal)?;
    Ok(AttemptReport { observed: provenance_after_run(runner, &order.subjects, before, setup).await?, ..report })
}

/// A step that fails on a host that is still connected means that the host refuses the attempt.
fn as_refusal(error: RequestError) -> Result<AttemptReport, RequestError> {
    match error {
        // A script's exit status is the same for every failure, so only what it printed tells this one apart.
        RequestError::Failed(reason) if reason.contains(DAMAGED_INPUT) => {
            Ok(AttemptReport::unstarted(Exit::DamagedInput(reason)))
        }
        RequestError::Failed(reason) | RequestError::DiskFull(reason) => {
            Ok(AttemptReport::unstarted(Exit::Refused(reason)))
        }
        RequestError::Lost => Err(error),
    }
}

async fn run_task(
    runner: &ScriptRunner,
    order: &Order,
    setup: &str,
    stop: &CancellationToken,
    watch: TaskWatch<'_>,
) -> Result<AttemptReport, RequestError> {
    let baseline = take_baseline(runner, order).await?;
    let mut shell = runner.start(&script(runner, order, &baseline, setup)).await?;
    let followed = follow(&mut shell, order, &baseline, stop, watch).await;
    let mut printed = Vec::new();
    runner.finish(shell, &mut printed).await?;
    let (mut report, ended) = followed.map_err(|error| runner.lost(error))?;

    let files = listing_of(&printed);
    if let Some(leftovers) = ended {
        report.notes.extend(leftovers.note());
        if let (Exit::Code(_), Some(fault)) = (&report.exit, leftovers.fault(&files)) {
            report.exit = fault;
        }
    }
    let (produced, left_out) = baseline.produced_files(order, &files);
    report.produced = produced;
    report.notes.extend(left_out.filter(|_| matches!(report.exit, Exit::Code(_))));
    if let Some(record) = Baseline::record_path(order) {
        if report.end_reason() == EndReason::Succeeded {
            runner.execute(&call("rm -f", [record])).await?;
        } else if matches!(report.exit, Exit::DiskFull(_) | Exit::Incomplete(_)) {
            runner.execute(&call("true >", [record])).await?;
        }
    }
    Ok(report)
}

async fn take_baseline(runner: &ScriptRunner, order: &Order) -> Result<Baseline, RequestError> {
    let roots = Baseline::roots(order);
    if roots.is_empty() {
        return Ok(Baseline::default());
    }
    let found = listing_of(&runner.execute(&call("survey", roots)).await?);
    let record = match Baseline::record_path(order) {
        Some(path) => match runner.execute(&call("cat", [path])).await {
            // Before a task's first attempt, there is no record.
            Err(RequestError::Failed(_) | RequestError::DiskFull(_)) => None,
            read => Some(read?),
        },
        None => None,
    };
    let baseline = Baseline::new(order, found, record.as_deref()).map_err(RequestError::Failed)?;
    tokio::time::sleep(baseline.settling_time()).await;
    Ok(baseline)
}

/// The shell text that lays out the attempt, runs it, and prints what `follow` reads and then a listing of its files.
fn script(runner: &ScriptRunner, order: &Order, baseline: &Baseline, setup: &str) -> String {
    let mut steps = Vec::new();
    if order.is_in_place() {
        steps.push(call("cd", [&order.cwd]));
    }
    if let Some((path, text)) = baseline.new_record(order) {
        steps.push(call("printf %s", [text]) + &call(" >", [path]));
    }
    steps.extend(order.folders().iter().map(|folder| call("mkdir -p", [folder])));
    for input in &order.inputs {
        let target = order.locate(&input.path);
        let step = match &input.source {
            InputSource::Folder => continue,
            InputSource::Copy { from, executable, modified } => {
                let [exact, rounded] = modified.map(times_for_touch).unwrap_or_default();
                call("copy_input", [from.as_str(), &target, if *executable { "755" } else { "644" }, &exact, &rounded])
            }
            InputSource::Link(original) => call("link_input", [original, &target]),
        };
        steps.push(match baseline.keeps(order, &target) {
            true => format!("{{ {} || {step}; }}", call("test -e", [&target])),
            false => step,
        });
    }
    steps.extend(order.default_env().map(|(name, value)| format!("export {name}=\"${{{name}:-{value}}}\"")));
    let streams = [order.stdout_file(), order.stderr_file()];
    for path in &streams {
        steps.push(call(if baseline.appends_to(order, path) { "true >>" } else { "true >" }, [path]));
    }

    let stdin = order.stdin.as_ref().map_or_else(|| "/dev/null".into(), |path| order.locate(path));
    let mut words =
        vec![setup.into(), order.cwd.clone(), stdin, order.stdout_file(), order.stderr_file(), "env".into()];
    words.push(format!("{VISIBLE_GPUS}="));
    words.extend(order.env.iter().map(|(name, value)| format!("{name}={value}")));
    words.push(mark_of(order.attempt));
    words.extend(order.command_through_sh(|program| runner.expand_home(program)));
    steps.push(call("run_task", words));
    let watched = Vec::from_iter(order.search_roots().into_iter().chain(streams));
    steps.push(call("follow_leftovers", watched));
    steps.push(call("check_disks", Baseline::roots(order).iter().chain([&order.folder])));
    steps.push(format!("echo {OVER}//"));

    let most = (Excerpt::LONGEST + 1).to_string();
    let stdout = if order.stdout.is_none() { order.stdout_file() } else { "/dev/null".into() };
    steps.extend([stdout, order.stderr_file()].map(|file| call("excerpt", [&most, &file])));
    for input in &order.inputs {
        if !order.is_in_place() && matches!(input.source, InputSource::Link(_)) {
            steps.push(call("rm -f", [order.locate(&input.path)]));
        }
    }
    steps.push(call("survey", order.search_roots()));
    steps.join(" &&\n")
}

/// A time as `touch -d` takes it, and in whole seconds of UTC for a `touch` that has only `-t`.
fn times_for_touch(nanoseconds: i64) -> [String; 2] {
    let Ok(time) = Timestamp::from_nanosecond(nanoseconds.into()) else { return Default::default() };
    [time.to_string(), time.strftime("%Y%m%d%H%M.%S").to_string()]
}

/// Follows a running task. Gives its report without its files, and its leftovers if they had to be ended.
async fn follow<'a>(
    shell: &mut Shell,
    order: &'a Order,
    baseline: &'a Baseline,
    stop: &CancellationToken,
    mut watch: TaskWatch<'_>,
) -> io::Result<(AttemptReport, Option<Leftovers<'a>>)> {
    shell.line().await?;
    let began = Instant::now();
    let mut stopped = tokio::select! {
        _ = tokio::io::AsyncBufReadExt::fill_buf(shell.output()) => None,
        () = stop.cancelled() => Some(Exit::Stopped),
        exit = watch.until_out_of_time(began) => Some(exit),
    };
    if stopped.is_some() {
        shell.say("").await?;
    }
    let code = shell.line().await?.parse().map_err(io::Error::other)?;
    let ran = began.elapsed();

    let mut leftovers = Leftovers::new(order, baseline, code == 0, ran);
    let mut are_ended = false;
    let mut fault = None;
    let mut records: Vec<String> = Vec::new();
    loop {
        let record = read_record(shell.output()).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        match record.split_once(' ').unwrap_or((&record, "")) {
            (OVER, _) => break,
            ("cut", _) => fault = Some(Exit::Incomplete("cannot write all that it printed to the host's disk".into())),
            ("full", folder) => fault = Some(Exit::DiskFull(folder.into())),
            ("look", _) if stopped.is_some() || are_ended => records.clear(),
            ("look", _) => {
                let scan = scan_of(std::mem::take(&mut records).iter().map(String::as_str));
                if stop.is_cancelled() {
                    stopped = Some(Exit::Stopped);
                } else if let Some(exit) = watch.verdict(began.elapsed().into()) {
                    stopped = Some(exit);
                } else {
                    are_ended = leftovers.should_end(scan, began.elapsed() - ran);
                }
                if stopped.is_some() || are_ended {
                    shell.say("").await?;
                }
            }
            _ => records.push(record),
        }
    }
    let elapsed = began.elapsed().into();
    let stdout = excerpt(shell).await?;
    let stderr = excerpt(shell).await?;
    let exit = stopped.or(fault).unwrap_or(Exit::Code(code));
    Ok((AttemptReport { elapsed, stdout, stderr, ..AttemptReport::unstarted(exit) }, are_ended.then_some(leftovers)))
}

async fn excerpt(shell: &mut Shell) -> io::Result<Excerpt> {
    let length: u64 = shell.line().await?.parse().map_err(io::Error::other)?;
    let mut bytes = vec![0; length.min(Excerpt::LONGEST + 1) as usize];
    shell.output().read_exact(&mut bytes).await?;
    Ok(Excerpt::of_tail(&bytes, length))
}
