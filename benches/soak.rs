//! Whether anything is lost, repeated or left running when processes are killed at random or the service sleeps.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::soak::{Victim, soak};
use crate::support::{Lab, Login, Pool, contents, wait_until};

const ALL: [Victim; 3] = [Victim::Service, Victim::Agent, Victim::Connection];
const ASLEEP: Duration = Duration::from_secs(60);

pub fn measure() -> bool {
    [kill(5000, 200, &ALL), kill(1000, 50, &[Victim::Service]), freeze()] == [true; 3]
}

fn kill(tasks: usize, kills: usize, victims: &[Victim]) -> bool {
    let soaked = soak(tasks, kills, victims, 7);
    let [service, agents, connections] = ALL.map(|kind| soaked.kills.iter().filter(|&&victim| victim == kind).count());
    println!(
        "{tasks} tasks, {service} kills of the service, {agents} of agents, {connections} of connections: {} wrong outputs, {} repeats, strays {:?}",
        soaked.wrong_outputs, soaked.repeats, soaked.strays
    );
    soaked.kills.len() == kills
        && soaked.wrong_outputs == 0
        && soaked.strays.is_empty()
        && (agents > 0 || soaked.repeats == 0)
}

fn freeze() -> bool {
    const TASKS: usize = 500;
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 3]));
    lab.sweep(&format!(
        "{}<tasks><env name='LAB' value='${{LAB}}'/><sweep><param name='x' range='1..{TASKS}'/>
        <task shell='echo >>\"$LAB/begun\"; sleep 0.5; echo {{x}}' stdout='out/{{x}}' replicate='no'/></sweep></tasks>",
        pool.compute(&[""; 3])
    ));
    let begun = || std::fs::read(lab.folder.join("begun")).map_or(0, |lines| lines.len());
    let begun_in = |time: Duration| {
        let before = begun();
        std::thread::sleep(time);
        (begun() - before) as f64 / time.as_secs_f64()
    };
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("it is under way", || begun() > 10);
    let (awake, service) = (begun_in(ASLEEP / 10), Pid::from_raw(lab.service().unwrap().cast_signed()).unwrap());
    kill_process(service, Signal::STOP).unwrap();
    let asleep = begun_in(ASLEEP);
    kill_process(service, Signal::CONT).unwrap();
    lab.run(&["wait"]).exits(0);
    let outputs = contents(&lab.folder.join("out")).len();
    println!(
        "frozen for {ASLEEP:?}: hosts kept {:.2} of their pace; {outputs} of {TASKS} outputs, {} repeats",
        asleep / awake,
        begun() - TASKS
    );
    asleep / awake > 0.85 && outputs == TASKS && begun() == TASKS
}
