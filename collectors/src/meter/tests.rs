use super::*;
use crate::snapshot::Process;

/// A two-core machine whose processes are moved by hand, one second at a step.
struct Scene {
    snapshot: Snapshot,
    meter: Meter,
    total: Usage,
}

const AGENT: i32 = 10;

impl Scene {
    fn new() -> Self {
        let agent = Process { pid: AGENT, parent: 1, gleaner: true, ..Process::default() };
        let snapshot = Snapshot { at: 0.0, cores: 2, idle: 0.0, processes: vec![agent] };
        Self { meter: Meter::new(&snapshot), snapshot, total: Usage::default() }
    }

    fn process(&mut self, pid: i32) -> &mut Process {
        self.snapshot.processes.iter_mut().find(|process| process.pid == pid).unwrap()
    }

    fn start(&mut self, pid: i32, parent: i32) {
        self.snapshot.processes.push(Process { pid, parent, runnable: true, ..Process::default() });
    }

    fn burn(&mut self, pid: i32, cpu: f64) {
        self.process(pid).own += cpu;
        self.snapshot.idle -= cpu;
    }

    fn exit(&mut self, pid: i32) -> f64 {
        let gone = *self.process(pid);
        self.snapshot.processes.retain(|process| process.pid != pid);
        gone.own + gone.reaped
    }

    fn step(&mut self) {
        self.snapshot.at += 1.0;
        self.snapshot.idle += 2.0;
        self.total += self.meter.advance(&self.snapshot);
    }
}

#[test]
fn guests_and_their_exited_children_are_not_owners() {
    let mut scene = Scene::new();
    scene.start(11, AGENT);
    scene.start(12, 11);
    scene.burn(12, 1.0);
    scene.step();
    scene.burn(12, 0.5);
    scene.process(11).reaped += scene.exit(12);
    scene.start(13, 11);
    scene.burn(13, 0.5);
    scene.process(11).reaped += scene.exit(13);
    scene.step();
    assert_eq!(scene.total, Usage { seconds: 2.0, ..Usage::default() });
}

#[test]
fn a_guest_that_exits_during_a_scan_hides_no_owner_later() {
    let mut scene = Scene::new();
    scene.start(11, AGENT);
    scene.burn(11, 1.0);
    scene.step();
    let late = scene.exit(11);
    scene.step();
    scene.process(AGENT).reaped += late;
    scene.start(20, 1);
    scene.burn(20, 1.0);
    scene.step();
    assert_eq!(scene.total.busy, 0.5);
}

#[test]
fn a_job_is_followed_across_samples_to_its_exit() {
    let mut scene = Scene::new();
    scene.start(20, 1);
    for _ in 0..2 {
        scene.burn(20, 1.0);
        scene.step();
    }
    scene.burn(20, 0.5);
    scene.exit(20);
    scene.step();
    assert_eq!((scene.total.jobs, scene.total.service_time()), (0.5, Some((2.5, 0.0))));
}

#[test]
fn a_job_between_two_samples_is_counted() {
    let mut scene = Scene::new();
    scene.start(20, 1);
    scene.burn(20, 0.25);
    scene.exit(20);
    scene.step();
    assert_eq!(scene.total.service_time(), Some((0.25, 0.0)));
}

#[test]
fn a_process_on_two_cpus_is_a_job_on_each() {
    let mut scene = Scene::new();
    scene.start(20, 1);
    for _ in 0..3 {
        scene.burn(20, 2.0);
        scene.step();
    }
    assert_eq!((scene.total.jobs, scene.total.service_time()), (1.0, Some((3.0, 0.0))));
}

/// Replays a recording from a two-core machine on which guests wanted every CPU. A line is a
/// snapshot: `at cores idle`, then `;pid parent runnable gleaner own reaped` for each process.
fn replay(recording: &str) -> Usage {
    let numbers = |part: &str| part.split(' ').map(|number| number.parse().unwrap()).collect::<Vec<f64>>();
    let process = |row: Vec<f64>| {
        let (pid, parent, runnable, gleaner) = (row[0] as i32, row[1] as i32, row[2] > 0.0, row[3] > 0.0);
        Process { pid, parent, runnable, gleaner, own: row[4], reaped: row[5], ..Process::default() }
    };
    let mut snapshots = recording.lines().map(|line| {
        let mut rows = line.split(';').map(numbers);
        let head = rows.next().unwrap();
        Snapshot { at: head[0], cores: head[1] as u32, idle: head[2], processes: rows.map(process).collect() }
    });
    let mut meter = Meter::new(&snapshots.next().unwrap());
    let mut total = Usage::default();
    for snapshot in snapshots {
        total += meter.advance(&snapshot);
    }
    total
}

#[test]
fn recorded_owners_are_measured_to_their_known_parameters() {
    let processes = (include_str!("../../recordings/processes-with-guests.txt"), 0.8, 0.6, 0.6);
    let server = (include_str!("../../recordings/server-with-guests.txt"), 0.5, 0.7, 0.5);
    for (recording, rate, mean, deviation) in [processes, server] {
        let usage = replay(recording);
        let (measured_mean, measured_deviation) = usage.service_time().unwrap();
        assert!((usage.utilization() - rate * mean / 2.0).abs() < 0.03, "{usage:?}");
        assert!((2.0 * usage.utilization() / measured_mean / rate - 1.0).abs() < 0.25, "{usage:?}");
        assert!((measured_deviation / deviation - 1.0).abs() < 0.25, "{usage:?}");
    }
}
