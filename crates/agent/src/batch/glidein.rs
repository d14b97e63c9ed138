//! The inside of a pilot job. It runs what it is sent at full priority, as the batch system has given it the CPUs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use gleaner_collectors::{Machine, Snapshot, Usage};
use gleaner_model::{Seconds, SweepId, usable};
use gleaner_protocol::{AttemptReport, Exit, Order, SweepSetup, VISIBLE_GPUS};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use super::mail::{FromGlidein, Mailbox, PULSE, ToGlidein};
use super::timekeeper::OUT_OF_TIME;
use crate::attempt;
use crate::clock::uptime;
use crate::guests::{GRACE, Guests};
use crate::house::SHUTDOWN_LAG;
use crate::setting::Setting;

/// It counts as orphaned after this long without a letter. With tasks to lose, it sits out a file server's restart.
const ORPHANED_IDLE: Seconds = Seconds(20.0);
pub(super) const ORPHANED_BUSY: Seconds = Seconds(300.0);
/// Batch systems kill a job about half a minute after telling it to end.
pub(super) const LAST_CHECKPOINTS: Seconds = Seconds(20.0);
pub(super) const ENDED_BY_THE_SYSTEM: &str = "the batch system ended its pilot job";
/// Variables that begin like this describe the job, so they replace the submitter's.
const OF_THE_JOB: [&str; 11] =
    ["SLURM", "PBS_", "SGE_", "_CONDOR_", "JOB_ID", "NSLOTS", "NCPUS", "TMP", "TEMP", "HOSTNAME", "ROCR_VISIBLE"];

/// A sweep, and its setting once the first task has needed that.
type Preparation = Arc<(Arc<SweepSetup>, OnceLock<Result<Setting, String>>)>;

struct Glidein {
    mailbox: Mailbox<FromGlidein, ToGlidein>,
    guests: Arc<Guests>,
    sweeps: BTreeMap<SweepId, Preparation>,
    /// Attempts' threads have their letters posted through this.
    post: (mpsc::Sender<FromGlidein>, mpsc::Receiver<FromGlidein>),
    running: usize,
    is_signalled: Arc<AtomicBool>,
    is_dismissed: bool,
    /// Its folder has been removed, as by the successor of an agent that was killed.
    is_orphaned: bool,
    fault: Option<String>,
    heard: Seconds,
    pulsed: Seconds,
}

/// Serves the login host's agent through the working folder, and leaves before `walltime` is up.
pub fn glide_in(walltime: Seconds) -> io::Result<()> {
    let (folder, closing) = (&env::current_dir()?, uptime() + usable(walltime));
    match File::create_new(folder.join("started")) {
        // HTCondor starts a pre-empted job again, and its orders have gone to others by then.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
        started => drop(started?),
    }
    let is_signalled = Arc::new(AtomicBool::new(false));
    // Grid Engine announces a kill with USR2, and a suspension with USR1.
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGUSR2] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    signal_hook::flag::register(SIGUSR1, Arc::default())?;
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).ok();

    let mut glidein = Glidein {
        mailbox: Mailbox::of_glidein(folder),
        guests: Arc::default(),
        sweeps: BTreeMap::new(),
        post: mpsc::channel(),
        running: 0,
        is_signalled,
        is_dismissed: false,
        is_orphaned: false,
        fault: None,
        heard: uptime(),
        pulsed: uptime(),
    };
    glidein.mailbox.send([FromGlidein::Hello { speed: Machine::measure().speed }])?;
    let reason = loop {
        glidein.read_mail();
        match glidein.reason_to_leave(closing) {
            Some(reason) => break reason,
            None => glidein.write_mail(glidein.mailbox.rest()),
        }
    };
    let grace = match reason {
        OUT_OF_TIME => (walltime - usable(walltime)) * 0.8,
        // No agent is left to take a checkpoint, and the tasks are about to start elsewhere.
        _ if glidein.is_orphaned => Seconds::ZERO,
        _ => LAST_CHECKPOINTS,
    };
    glidein.leave(reason, grace)
}

impl Glidein {
    fn reason_to_leave(&self, closing: Seconds) -> Option<&'static str> {
        let patience = if self.running > 0 { ORPHANED_BUSY } else { ORPHANED_IDLE };
        let reasons = [
            (self.is_signalled.load(Ordering::SeqCst), ENDED_BY_THE_SYSTEM),
            (self.is_dismissed || self.fault.is_some(), "its pilot job had to leave"),
            (uptime() >= closing, OUT_OF_TIME),
            (uptime() - self.heard > patience, "its pilot job lost touch with the login host"),
        ];
        reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)
    }

    fn read_mail(&mut self) {
        let letters = self.mailbox.receive().unwrap_or_else(|error| {
            self.is_orphaned |= matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle);
            Vec::new()
        });
        // A job that was suspended may find orders that have since gone to others.
        self.is_dismissed |= self.is_orphaned || letters.iter().any(|letter| matches!(letter, ToGlidein::Leave));
        for letter in letters {
            self.heard = uptime();
            match letter {
                ToGlidein::Admit(admission) => {
                    self.sweeps.insert(admission.sweep, Arc::new((admission, OnceLock::new())));
                }
                ToGlidein::Start(order) if !self.is_dismissed => self.start(order),
                ToGlidein::Stop(id) => self.guests.stop(id, Exit::Stopped),
                ToGlidein::Evict(id) => self.guests.evict_as_told(id),
                ToGlidein::Start(_) | ToGlidein::Pulse | ToGlidein::Leave => {}
            }
        }
    }

    fn start(&mut self, order: Arc<Order>) {
        let Some(sweep) = self.sweeps.get(&order.sweep).cloned() else { return };
        let (guests, post, is_signalled) = (self.guests.clone(), self.post.0.clone(), self.is_signalled.clone());
        guests.admit(&order, 0);
        let work = move || {
            let letter = match sweep.1.get_or_init(|| setting_in_this_job(&sweep.0)) {
                Ok(setting) => FromGlidein::Ended(order.attempt, run(&order, setting, &guests, &is_signalled).into()),
                Err(fault) => FromGlidein::Farewell(Some(fault.clone())),
            };
            post.send(letter).ok();
        };
        match thread::Builder::new().spawn(work) {
            Ok(_) => self.running += 1,
            Err(error) => self.fault = Some(format!("cannot start a thread: {error}")),
        }
        self.mailbox.stir();
    }

    /// Waits up to that long for an attempt to end.
    fn write_mail(&mut self, wait: Duration) {
        let mut letters = Vec::new();
        for letter in self.post.1.recv_timeout(wait).into_iter().chain(self.post.1.try_iter()) {
            self.running -= 1;
            self.mailbox.stir();
            match letter {
                FromGlidein::Farewell(fault) => self.fault = fault,
                letter => letters.push(letter),
            }
        }
        self.guests.stop_overdue();
        if uptime() - self.pulsed >= PULSE {
            if let Ok(snapshot) = Snapshot::take() {
                self.guests.follow(&snapshot, &Usage::default());
                self.guests.reap_orphans(&snapshot);
            }
            self.pulsed = uptime();
            letters.push(FromGlidein::Strides(self.guests.strides()));
        }
        self.mailbox.send(letters).ok();
    }

    fn leave(mut self, reason: &str, grace: Seconds) -> io::Result<()> {
        self.guests.attempts(|_| true).into_iter().for_each(|id| self.guests.evict(id, reason, grace.duration()));
        let limit = uptime() + grace + (2 * GRACE).into();
        while self.running > 0 && uptime() < limit {
            self.write_mail(GRACE / 10);
        }
        self.guests.end_all();
        self.mailbox.send([FromGlidein::Farewell(self.fault)])
    }
}

fn setting_in_this_job(admission: &SweepSetup) -> Result<Setting, String> {
    let mut environment = admission.environment.clone().unwrap_or_default();
    for (name, value) in variables() {
        if !environment.contains_key(&name) || OF_THE_JOB.iter().any(|start| name.starts_with(start)) {
            environment.insert(name, value);
        }
    }
    Setting::of(&SweepSetup { environment: Some(environment), ..admission.clone() })
}

/// Those of this process that are text.
pub(super) fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

fn run(order: &Order, setting: &Setting, guests: &Guests, is_signalled: &AtomicBool) -> AttemptReport {
    // The job's GPUs are its tasks', as the batch system has set them aside.
    let gpus = env::var(VISIBLE_GPUS).ok().map(|gpus| (VISIBLE_GPUS.into(), gpus));
    let order = &Order { env: gpus.into_iter().chain(order.env.clone()).collect(), ..order.clone() };
    let mut report = attempt::run(order, setting, guests, &mpsc::channel().0);
    // The batch system signals every process of a job, in any order, and a task may answer that with any exit code.
    if matches!(report.exit, Exit::Signal(_) | Exit::Code(129..)) {
        thread::sleep(SHUTDOWN_LAG);
    }
    if is_signalled.load(Ordering::SeqCst) && !matches!(report.exit, Exit::Evicted(_)) {
        (report.exit, report.harvest) = (Exit::Evicted(ENDED_BY_THE_SYSTEM.into()), Default::default());
    }
    AttemptReport { held: Some(Seconds::ZERO), ..report }
}
