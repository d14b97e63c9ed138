//! The pool in virtual time.

use gleaner_model::{BatchBacklog, Bytes, EndReason};
use gleaner_protocol::Exit;

use super::*;
use crate::batch::dialects::JobGrant;

/// A pool, with a batch system that takes every job or gives one refusal.
struct Site {
    pool: PilotPool,
    queue: Vec<String>,
    submitted: u32,
    in_transit: u32,
    refusal: Option<String>,
    /// What it says of every job that has gone with tasks.
    kill: KillCause,
    now: Seconds,
}

fn tasks(count: u32, seconds: f64) -> BatchBacklog {
    BatchBacklog::of(
        count.into(),
        PilotSize { cpus: 1, time: Seconds(seconds), ..PilotSize::default() },
        Some(Seconds(seconds)),
    )
}

fn order(number: u64, expected: Option<f64>) -> Arc<Order> {
    Order { expected: expected.map(Seconds), ..crate::examples::order(number) }.into()
}

impl Site {
    fn new(queue: BatchQueue) -> Self {
        Self {
            pool: PilotPool::new(queue, Seconds::ZERO),
            queue: Vec::new(),
            submitted: 0,
            in_transit: 0,
            refusal: None,
            kill: KillCause::Unknown,
            now: Seconds::ZERO,
        }
    }

    /// Runs commands for so many seconds, while a job is expected to wait for 100. Gives the length of the queue.
    fn work(&mut self, backlog: BatchBacklog, seconds: u32) -> usize {
        for _ in 0..seconds {
            self.now += Seconds(1.0);
            let demand = PilotDemand { backlog, in_transit: self.in_transit, wait: Seconds(100.0) };
            while let Some(command) = self.pool.next_command(demand, 6, self.now) {
                match command {
                    BatchCommand::Submit(size) => {
                        self.submitted += 1;
                        let id = self.refusal.clone().map_or(Ok(self.submitted.to_string()), Err);
                        self.queue.extend(id.clone());
                        self.pool.handle_submission(self.submitted, size, id, self.now);
                    }
                    BatchCommand::Cancel(ids) => self.queue.retain(|id| !ids.contains(id)),
                    BatchCommand::Inquire { number, .. } => {
                        self.pool.handle_inquiry(number, Kill { cause: self.kill, said: None })
                    }
                    BatchCommand::List => {
                        let listed = |id: &String| ListedJob { id: id.clone(), state: JobState::Started };
                        self.pool.handle_listing(Ok(self.queue.iter().map(listed).collect()), self.now);
                    }
                }
            }
            let gone =
                Vec::from_iter(self.pool.jobs.iter().filter(|(_, job)| job.is_gone()).map(|(&number, _)| number));
            for number in gone {
                self.pool.remove_job(number, None, self.now);
            }
        }
        self.queue.len()
    }

    fn with_one_job(queue: BatchQueue) -> Self {
        let mut site = Self::new(queue);
        site.work(tasks(1, 50.0), 1);
        site.pool.handle_message(1, FromPilot::Hello { speed: 1.0, grant: JobGrant::default() }, site.now);
        site
    }

    /// Starts a job with what it can take of the orders, and kills it. Gives its memory for each CPU in gigabytes and how
    /// many tasks it had, or why the first order was refused.
    fn kill_a_job(&mut self, orders: &[Arc<Order>]) -> Result<(u64, usize), String> {
        let setup = SweepSetup {
            sweep: SweepId::default(),
            folder: String::new(),
            setup: None,
            environment: None,
            programs: Vec::new(),
        };
        self.pool.add_sweep(setup, self.now);
        while self.work(tasks(1, 50.0), 1) == 0 {}
        let number = self.submitted;
        self.pool.handle_message(number, FromPilot::Hello { speed: 1.0, grant: JobGrant::default() }, self.now);
        let mut started = 0;
        while let Some((order, place)) = self.pool.place_next(orders[started..].iter(), self.now) {
            self.pool.start(place?, order, self.now);
            started += 1;
        }
        let memory = self.pool.jobs[&number].size().memory_a_cpu.0 >> 30;
        self.queue.clear();
        self.work(tasks(0, 0.0), 300);
        Ok((memory, started))
    }

    fn next(&self, orders: &[Arc<Order>], later: f64) -> Option<(u64, Result<u32, String>)> {
        self.pool.place_next(orders.iter(), self.now + Seconds(later)).map(|(order, place)| (order.attempt.0, place))
    }
}

#[test]
fn jobs_are_asked_for_only_for_work_that_will_be_left_when_they_start() {
    let jobs = |backlog| Site::new(crate::examples::batch_queue()).work(backlog, 5);
    assert_eq!([tasks(0, 50.0), tasks(3, 50.0), tasks(900, 50.0), tasks(900, 0.01)].map(jobs), [0, 3, 6, 1]);
    assert_eq!(jobs(BatchBacklog { has_unknown_costs: true, ..tasks(900, 0.0) }), 6);

    let beside_one = |backlog| Site::with_one_job(crate::examples::batch_queue()).work(backlog, 1);
    assert_eq!([tasks(10, 9.0), tasks(10, 12.0), tasks(10, 90.0)].map(beside_one), [1, 3, 6]);
}

#[test]
fn a_waiting_job_keeps_its_place_through_a_lull_and_a_stray_is_cancelled() {
    let mut site = Site::new(crate::examples::batch_queue());
    site.queue.push("77".into());
    assert_eq!(site.work(tasks(4, 50.0), 100), 4);
    assert_eq!([site.work(tasks(1, 50.0), 50), site.work(tasks(1, 50.0), 20)], [4, 1]);
    assert_eq!(site.queue, ["1"]);
    assert_eq!(site.pool.take_status(site.now).waits.len(), 3);
}

#[test]
fn an_idle_job_stays_for_a_task_whose_inputs_are_on_their_way() {
    let jobs_left =
        |in_transit| Site { in_transit, ..Site::with_one_job(crate::examples::batch_queue()) }.work(tasks(0, 0.0), 99);
    assert_eq!([0, 1].map(jobs_left), [0, 1]);
}

#[test]
fn a_task_starts_only_where_it_has_time_and_shorter_ones_go_ahead() {
    let site = Site::with_one_job(crate::examples::batch_queue());
    let orders = [order(1, Some(600.0)), order(2, Some(100.0))];
    assert_eq!([0.0, 400.0, 800.0].map(|later| site.next(&orders, later)), [Some((1, Ok(1))), Some((2, Ok(1))), None]);
    assert!(site.next(&[order(3, Some(950.0))], 0.0).unwrap().1.unwrap_err().contains("should take 15m50s"));
}

#[test]
fn a_wide_task_keeps_a_job_from_those_behind_it() {
    let mut site = Site::with_one_job(BatchQueue { cpus: 2, ..crate::examples::batch_queue() });
    site.pool.start(1, order(1, None), site.now);
    let wide = |slots| Arc::new(Order { slots, ..crate::examples::order(2) });
    assert_eq!([2, 3].map(|slots| site.next(&[wide(slots), order(3, None)], 0.0)), [None, Some((3, Ok(1)))]);
}

#[test]
fn a_task_that_ran_out_of_time_needs_more_and_is_refused_once_it_has_had_all() {
    let overrun = |walltime, seconds| {
        let mut site = Site::with_one_job(BatchQueue { walltime, ..crate::examples::batch_queue() });
        site.pool.start(1, order(1, None), site.now);
        let report =
            AttemptReport { elapsed: Seconds(seconds), ..AttemptReport::unstarted(LeaveReason::OutOfWalltime.exit()) };
        site.pool.handle_message(1, FromPilot::Ended(AttemptId(1), report.into()), site.now);
        let need = site.pool.walltimes.need(&order(1, None));
        (site.next(&[order(1, None)], 500.0).map(|(_, place)| place.is_ok()), site.pool.job_for(need).time.0)
    };
    let outcomes = [100.0, 300.0, 890.0].map(|seconds| overrun(Some(Seconds(1000.0)), seconds).0);
    assert_eq!(outcomes, [Some(true), None, Some(false)]);
    assert_eq!(overrun(None, 3300.0), (None, 11880.0));
}

#[test]
fn the_tasks_of_a_job_that_vanishes_or_falls_silent_are_evicted() {
    for is_silent in [false, true] {
        let mut site = Site::with_one_job(crate::examples::batch_queue());
        site.pool.start(1, order(1, None), site.now);
        assert!(site.pool.check_heartbeats(Seconds(200.0)).is_empty());
        let ends = if is_silent {
            site.pool.check_heartbeats(Seconds(400.0))
        } else {
            site.pool.remove_job(1, None, site.now)
        };
        let verdicts = Vec::from_iter(ends.iter().map(|(_, report)| report.end_reason()));
        assert_eq!((verdicts, site.pool.take_status(site.now).cpus), (vec![EndReason::Evicted], 0));
    }
}

#[test]
fn a_job_that_ends_unheard_shows_what_it_printed() {
    let mut site = Site::new(crate::examples::batch_queue());
    site.work(tasks(1, 50.0), 1);
    site.pool.remove_job(1, Some("Exec format error".into()), site.now);
    assert!(site.pool.take_status(site.now).last_error.unwrap().ends_with("heard from: Exec format error"));
}

#[test]
fn a_system_that_refuses_is_asked_less_and_less_often() {
    let mut site = Site { refusal: Some("no such account".into()), ..Site::new(crate::examples::batch_queue()) };
    site.work(tasks(5, 50.0), 30);
    let status = site.pool.take_status(site.now);
    assert_eq!(
        (status.has_given_up, status.last_error.unwrap()),
        (true, "Slurm refuses the job: no such account".into())
    );
    site.work(tasks(5, 50.0), 3600);
    assert!(site.submitted < 15);
    site.refusal = None;
    assert_eq!(site.work(tasks(5, 50.0), 700), 5);
}

#[test]
fn a_task_that_gets_its_jobs_killed_asks_for_more_and_fails_only_for_a_job_of_its_own() {
    let queue = BatchQueue { cpus: 2, ..crate::examples::batch_queue() };
    let orders =
        [1, 2].map(|number| Arc::new(Order { argv: vec![number.to_string()], ..crate::examples::order(number) }));
    let jobs = |queue: &BatchQueue, kill| {
        let mut site = Site { kill, ..Site::new(queue.clone()) };
        let mut jobs = Vec::new();
        while jobs.len() < 20 {
            match site.kill_a_job(&orders) {
                Ok(job) => jobs.push(job),
                Err(reason) => return (jobs, reason),
            }
        }
        (jobs, String::new())
    };
    let (grown, reason) = jobs(&queue, KillCause::Memory);
    assert_eq!(grown, [(0, 2), (2, 2), (4, 2), (8, 2), (8, 1)]);
    assert!(reason.contains("in 5 pilot jobs") && reason.contains("ran out of memory"), "{reason}");

    let (fixed, reason) = jobs(&BatchQueue { memory: Some(Bytes(2 << 30)), ..queue.clone() }, KillCause::Memory);
    assert_eq!(fixed, [(1, 2), (1, 1)]);
    assert!(reason.ends_with("raise the queue's `memory`"), "{reason}");
    let counts = [KillCause::Time, KillCause::Unknown, KillCause::Preemption].map(|kill| jobs(&queue, kill).0.len());
    assert_eq!(counts, [4, 11, 20]);
}

#[test]
fn a_job_that_is_refused_for_having_grown_costs_the_task_and_not_the_host() {
    let refuse = |site: &mut Site| {
        site.refusal = Some("too much".into());
        site.work(tasks(1, 50.0), 9);
        let size = site.pool.job_for(PilotSize::default());
        assert_eq!((size.memory_a_cpu, size.time), (Bytes(0), Seconds::HOUR));
        let order = order(1, None);
        site.pool.walltimes.objection(&order).or(site.pool.kills.objection(&order)).unwrap()
    };
    let queue = BatchQueue { walltime: None, ..crate::examples::batch_queue() };
    let mut site = Site { kill: KillCause::Memory, ..Site::new(queue.clone()) };
    site.kill_a_job(&[order(1, None)]).unwrap();
    assert!(refuse(&mut site).ends_with("more memory, since Slurm refuses the job: too much"));

    let mut site = Site::new(queue);
    let report =
        AttemptReport { elapsed: Seconds(3300.0), ..AttemptReport::unstarted(LeaveReason::OutOfWalltime.exit()) };
    site.pool.walltimes.note(&order(1, None), &report);
    assert!(refuse(&mut site).starts_with("it was not done after 55m00s, and Slurm refuses the job: too much"));
}

#[test]
fn a_job_is_gone_only_when_listings_keep_missing_it_and_it_is_not_heard() {
    // Gives after how many seconds of empty listings the job counts as gone.
    let gone_after = |was_listed: bool, is_running: bool, is_heard: bool| {
        let mut job = PilotJob::queued("1".into(), PilotSize::default(), Seconds::ZERO);
        job.note_listing(was_listed.then_some(&JobState::Started), Seconds::ZERO);
        if is_running {
            job.mark_running(1.0, JobGrant::default(), Seconds::ZERO);
        }
        (1..1000).find(|&second| {
            let now = Seconds(second.into());
            if is_heard {
                job.mark_heard(now);
            }
            job.note_listing(None, now);
            job.is_gone()
        })
    };
    assert_eq!([gone_after(false, false, false), gone_after(true, false, false)], [Some(150), Some(6)]);
    assert_eq!([gone_after(true, true, false), gone_after(true, true, true)], [Some(16), None]);
}

#[test]
fn a_silent_job_that_htcondor_has_put_back_in_the_queue_is_given_up() {
    let is_given_up = |system, silence| {
        let mut site = Site::with_one_job(BatchQueue { system, ..crate::examples::batch_queue() });
        let listed = ListedJob { id: "1".into(), state: JobState::Waiting(None) };
        site.pool.handle_listing(Ok(vec![listed]), site.now + Seconds(silence));
        site.pool.jobs[&1].is_leaving()
    };
    assert!(is_given_up(BatchSystem::Condor, 20.0));
    assert!(!is_given_up(BatchSystem::Condor, 5.0) && !is_given_up(BatchSystem::Pbs, 20.0));
}

#[test]
fn a_waiting_job_is_given_up_only_for_a_reason_that_stays() {
    let is_given_up = |states: &[(f64, JobState)]| {
        let mut site = Site::new(crate::examples::batch_queue());
        site.work(tasks(1, 50.0), 1);
        for (time, state) in states {
            site.pool.handle_listing(Ok(vec![ListedJob { id: "1".into(), state: state.clone() }]), Seconds(*time));
        }
        site.pool.jobs[&1].is_leaving()
    };
    let stuck = |time| (time, JobState::Stuck(String::new()));
    let blocked = |time| (time, JobState::Blocked(String::new()));
    assert!(!is_given_up(&[stuck(10.0), (20.0, JobState::Waiting(None)), stuck(30.0)]));
    assert!(is_given_up(&[stuck(10.0), stuck(20.0)]));
    assert!(!is_given_up(&[blocked(10.0), blocked(200.0)]));
    assert!(is_given_up(&[blocked(10.0), blocked(400.0)]));
}

#[test]
fn a_job_asks_for_a_whole_node_unless_that_is_refused() {
    let mut site = Site::new(crate::examples::batch_queue());
    let mut survey = SiteSurvey::default();
    survey.whole_node = Some(NodeSize { cpus: 4, memory: Bytes(8 << 30) });
    site.pool.set_survey(survey);
    let cpus = |site: &Site, gigabytes: u64| {
        site.pool.job_for(PilotSize { memory_a_cpu: Bytes(gigabytes << 30), ..PilotSize::default() }).cpus
    };
    assert_eq!([cpus(&site, 0), cpus(&site, 3)], [4, 2]);
    site.refusal = Some("too wide".into());
    site.work(tasks(900, 50.0), 1);
    site.refusal = None;
    // A second node would be more than the host's six CPUs.
    assert_eq!((cpus(&site, 0), site.work(tasks(900, 50.0), 9)), (1, 1));
}

#[test]
fn a_job_uses_the_cpus_that_it_was_given_and_has_memory_for() {
    // Gives the CPUs in use, and the jobs that stay of the six that were asked for.
    let given = |cpus, gigabytes: u64| {
        let mut site = Site::new(BatchQueue { memory: Some(Bytes(1 << 30)), ..crate::examples::batch_queue() });
        assert_eq!(site.work(tasks(900, 50.0), 5), 6);
        let grant = JobGrant { cpus: Some(cpus), memory: Some(Bytes(gigabytes << 30)) };
        site.pool.handle_message(1, FromPilot::Hello { speed: 1.0, grant }, site.now);
        (site.pool.take_status(site.now).cpus, site.work(tasks(900, 50.0), 5))
    };
    assert_eq!([given(1, 1), given(8, 64), given(8, 3)], [(1, 6), (8, 1), (3, 1)]);
}

#[test]
fn jobs_follow_the_gpus_that_tasks_need_and_hand_out_each_once() {
    let queue = BatchQueue { cpus: 3, gpus: 1, jobs: 2, ..crate::examples::batch_queue() };
    let jobs = |count, gpus| {
        let size = PilotSize { cpus: 1, gpus: Gpus(gpus), ..PilotSize::default() };
        Site::new(queue.clone()).work(BatchBacklog::of(count, size, None), 5)
    };
    assert_eq!([jobs(2.0, 500), jobs(2.0, 1000), jobs(9.0, 2000)], [1, 2, 1]);

    let mut site = Site::with_one_job(queue);
    let with_gpu = |number| Arc::new(Order { gpus: Some(Gpus::ONE), ..crate::examples::order(number) });
    site.pool.start(1, with_gpu(1), site.now);
    assert_eq!(site.next(&[with_gpu(2), order(3, None)], 0.0), Some((3, Ok(1))));
    site.pool.handle_message(
        1,
        FromPilot::Ended(AttemptId(1), AttemptReport::unstarted(Exit::Code(0)).into()),
        site.now,
    );
    assert_eq!(site.next(&[with_gpu(2), order(3, None)], 0.0), Some((2, Ok(1))));
}
