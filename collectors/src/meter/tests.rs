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
