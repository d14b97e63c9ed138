//! Tests with an owner who takes every CPU. `tests/run` gives each of them the machine to itself.

mod restarts;
mod yielding;

use std::process::{Child, Command};

use super::checkpoints::{result, task};
use super::{attempts, host, noted, outcomes, submit};
use crate::support::{Lab, wait_until};

/// Busy processes in this test's own session and cgroup.
struct Owner(Vec<Child>);

impl Owner {
    fn of_every_cpu() -> Self {
        let burn = |_| Command::new("sh").args(["-c", "while :; do :; done"]).spawn().unwrap();
        Self((0..std::thread::available_parallelism().unwrap().get()).map(burn).collect())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        for burner in &mut self.0 {
            // A panic here would hide the failure of the test that is unwinding.
            burner.kill().and_then(|()| burner.wait()).ok();
        }
    }
}

/// Starves the running tasks, and offers them the host `b` until the task `t` has left. Both hosts are this machine, so
/// `b` is declared to be idle.
fn starve_until_evicted(lab: &Lab, cpus: u32) {
    let _owner = Owner::of_every_cpu();
    let idle = host(lab, "b", &format!("cpus='{cpus}' speed='1'"), "");
    lab.write(
        "b.xml",
        &format!("<apst><compute>{idle}</compute><gridinfo><mg1 host='b' utilization='0'/></gridinfo></apst>"),
    );
    lab.run(&["host", "add", "b.xml", "--sweep", "s"]).exits(0);
    wait_until("it has left", || outcomes(lab)[0] == "evicted");
}

#[test]
fn a_starved_task_moves_by_itself() {
    let lab = Lab::new();
    submit(
        &lab,
        &host(&lab, "a", "cpus='1' speed='1'", ""),
        &task(&lab, "echo saved >state; exit 0", "cost='10m' replicate='no'"),
    );
    noted(&lab, "begun");
    starve_until_evicted(&lab, 1);
    assert_eq!((result(&lab), &attempts(&lab)[1]["host"]), ("saved\n".into(), &"b".into()));
}
