//! The loop of a run: feeds the engine what happens, and does what it says.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;

use super::attempt::{Assignment, Outcome, Stage};
use super::context::Context;
use super::fleet::Fleet;
use super::news::{Failure, News, Progress, Strays, Summary};
use super::outlook::Outlook;
use super::profiles::Recorder;
use crate::domain::{AttemptId, HostId, Seconds, TaskId, Took};
use crate::engine::{Ending, Engine, Fate};
use crate::predict::{Capacity, Placed};
use crate::protocol::{Report, Stride};

const TICK: Duration = Duration::from_millis(200);
/// After an interrupt, finished tasks have this long to bring their outputs back.
const WINDING_DOWN: Duration = Duration::from_secs(10);
const STDERR_LINES_KEPT: usize = 10;

enum Event {
    Reached(AttemptId, Stage),
    Ended(Assignment, Outcome),
}

pub(super) struct Driver<'a, T> {
    context: &'a Arc<Context>,
    fleet: &'a mut Fleet,
    engine: Engine,
    outlook: Outlook,
    recorder: Recorder,
    stops: BTreeMap<AttemptId, CancellationToken>,
    began: Instant,
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    summary: &'a mut Summary,
    tell: &'a mut T,
}

impl<'a, T: FnMut(News)> Driver<'a, T> {
    pub(super) fn new(
        context: &'a Arc<Context>,
        fleet: &'a mut Fleet,
        engine: Engine,
        seed: u64,
        began: Instant,
        summary: &'a mut Summary,
        tell: &'a mut T,
    ) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let (outlook, recorder, stops) =
            (Outlook::new(seed), Recorder::new(engine.situation().workload), BTreeMap::new());
        Self { context, fleet, engine, outlook, recorder, stops, began, sender, events, summary, tell }
    }

    fn now(&self) -> Seconds {
        self.began.elapsed().into()
    }

    pub(super) async fn drive(mut self, interrupt: &CancellationToken) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.outlook.refresh(&self.engine, self.fleet, self.now());
        while !interrupt.is_cancelled() {
            self.start_attempts();
            if self.engine.is_at_rest() && (self.engine.homeless().next().is_none() || !self.fleet.awaits_any()) {
                break;
            }
            tokio::select! {
                () = interrupt.cancelled() => {}
                Some(event) = self.events.recv() => self.handle(event),
                (host, capacity) = self.fleet.next(self.tell) => self.hear_from(host, capacity),
                Some((forecast, made)) = self.outlook.next() => if self.summary.first_forecast.is_none() {
                    self.summary.first_forecast = Some((forecast.clone(), made));
                    (self.tell)(News::Forecast(forecast));
                },
                _ = ticks.tick() => self.report_progress(),
            }
        }
        if interrupt.is_cancelled() {
            (self.tell)(News::Stopping);
            self.context.stop.cancel();
            timeout(WINDING_DOWN, self.wind_down()).await.ok();
        } else if self.summary.first_forecast.is_none() && self.outlook.is_busy() {
            // A sweep can be over before its first forecast is.
            let first = interrupt.run_until_cancelled(self.outlook.next()).await.flatten();
            self.summary.first_forecast = first.map(|(forecast, made)| (forecast.clone(), made));
        }
        self.recorder.save(&self.context.sweep, &self.context.store);
        self.summary.tally = self.engine.tally();
        self.summary.stranded = self.engine.homeless().map(|task| self.context.left[task.index()]).collect();
    }

    async fn wind_down(&mut self) {
        while self.engine.contending().next().is_some()
            && let Some(event) = self.events.recv().await
        {
            self.handle(event);
        }
    }

    fn start_attempts(&mut self) {
        while let Some(attempt) = self.engine.poll_start(self.now()) {
            let Some((connection, key)) = self.fleet.link(attempt.host) else {
                self.engine.handle_host(attempt.host, None, self.now());
                self.engine.handle_end(attempt.id, Ending::Lost, self.now());
                continue;
            };
            let (task, stop) = (self.context.left[attempt.task.index()], self.context.stop.child_token());
            self.stops.insert(attempt.id, stop.clone());
            self.summary.copies += usize::from(self.engine.contenders_of(attempt.task).nth(1).is_some());
            let assignment = Assignment {
                context: self.context.clone(),
                connection,
                key,
                attempt: attempt.id,
                host: attempt.host,
                task,
                stop,
                result: self.context.traffic.result(task),
            };
            let events = self.sender.clone();
            tokio::spawn(async move {
                let outcome =
                    assignment.clone().carry_out(|stage| drop(events.send(Event::Reached(attempt.id, stage)))).await;
                events.send(Event::Ended(assignment, outcome)).ok();
            });
        }
        while let Some(loser) = self.engine.poll_cancel() {
            self.stops.remove(&loser).into_iter().for_each(|stop| stop.cancel());
        }
    }

    fn hear_from(&mut self, host: HostId, capacity: Option<Capacity>) {
        let strides = self.fleet.link(host).map(|(connection, _)| connection.worker.strides());
        for Stride { attempt, ran, held } in strides.into_iter().flatten() {
            self.engine.handle_progress(attempt, ran - held, ran, self.now());
        }
        self.engine.handle_host(host, capacity, self.now());
    }

    fn report_progress(&mut self) {
        let now = self.now();
        self.outlook.refresh(&self.engine, self.fleet, now);
        self.recorder.save(&self.context.sweep, &self.context.store);
        let running = self.engine.contending().filter(|attempt| !attempt.has_exited).count();
        (self.tell)(News::Progress(Progress {
            tally: self.engine.tally(),
            running,
            outlook: self.outlook.latest(now),
        }));
    }

    fn handle(&mut self, event: Event) {
        let (assignment, outcome) = match event {
            Event::Reached(attempt, Stage::Begun) => return self.engine.handle_begin(attempt, self.now()),
            Event::Reached(attempt, Stage::Exited) => return self.engine.handle_exit(attempt),
            Event::Ended(assignment, outcome) => (assignment, outcome),
        };
        let (&Assignment { attempt, host, task, .. }, now) = (&assignment, self.now());
        self.stops.remove(&attempt);
        match outcome {
            Outcome::Done { stdout, report, strays, kept } => {
                let took = self.record(&assignment, &report);
                self.engine.handle_end(attempt, Ending::Done(took), now);
                self.summary.hosts[host.index()].done += 1;
                self.summary.strays.extend(kept.map(|kept| Strays { task, host, names: strays, kept }));
                self.pass_on_streams(task, &report, stdout);
            }
            Outcome::Failed { reason, is_refusal, stderr, kept } => {
                let fate =
                    self.engine.handle_end(attempt, if is_refusal { Ending::Refused } else { Ending::Failed }, now);
                let failure = Failure { task, host, reason, stderr: last_lines(&stderr), kept };
                if fate != Some(Fate::Moot) {
                    (self.tell)(News::Failed { failure: &failure, again: fate == Some(Fate::Again) });
                }
                self.summary.failures.extend((fate == Some(Fate::Failed)).then_some(failure));
            }
            Outcome::Stopped | Outcome::Lost => {
                if matches!(outcome, Outcome::Lost) && self.fleet.drop_link(host, &assignment.connection) {
                    self.engine.handle_host(host, None, now);
                }
                self.engine.handle_end(attempt, Ending::Lost, now);
            }
        }
    }

    fn pass_on_streams(&mut self, task: TaskId, report: &Report, whole_stdout: Option<PathBuf>) {
        let is_shown = !report.stderr.text.is_empty() && self.context.sweep.task(task).stderr.is_none();
        let stderr = if is_shown { &report.stderr.text } else { "" };
        match whole_stdout.as_ref().and_then(|path| File::open(path).ok()) {
            Some(mut file) => (self.tell)(News::Printed { stdout: &mut file, stderr }),
            None if report.stdout.text.is_empty() && !is_shown => {}
            None => (self.tell)(News::Printed { stdout: &mut report.stdout.text.as_bytes(), stderr }),
        }
        whole_stdout.into_iter().for_each(|path| _ = fs::remove_file(path));
    }

    /// Notes what a finished task took, for later sweeps.
    fn record(&mut self, &Assignment { host, task, .. }: &Assignment, report: &Report) -> Option<Took> {
        let (demand, capacity) = (self.context.sweep.workload.demand(task), self.engine.situation().pool.get(host)?);
        let took = report.took(demand.needs.cpus, capacity.spare_now());
        self.recorder.note(&self.context.sweep, task, Placed { demand, host, capacity }, took);
        Some(took)
    }
}

fn last_lines(text: &str) -> String {
    let lines: Vec<&str> = text.trim_end().lines().collect();
    let tail = lines[lines.len().saturating_sub(STDERR_LINES_KEPT)..].join("\n");
    tail[tail.floor_char_boundary(tail.len().saturating_sub(4096))..].to_owned()
}
