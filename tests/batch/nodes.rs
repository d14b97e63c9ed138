//! What depends on the nodes: their state, their size and their number.

use super::{GATED, slurm, starts, tasks};
use crate::counts;
use crate::support::slurm::Partition;
use crate::support::{Lab, wait_until};

#[test]
fn a_job_waits_out_maintenance_and_uses_the_whole_node_that_it_is_given() {
    let (partition, lab) = (Partition::new(&["Nodes=small", "OverSubscribe=EXCLUSIVE"]), Lab::new());
    partition.run("scontrol", &["update", "NodeName=small", "State=DRAIN", "Reason=maintenance"]);
    let host = slurm(&partition, "options='--mem-per-cpu=200M'");
    lab.sweep(&format!("<compute cpus='5'>{host}</compute>{}", tasks(&lab, 3, "memory='300M'", GATED)));
    let doctor = lab.printed(&["host", "doctor", "s.xml"]);
    assert!(doctor.contains("those that could are drained"), "{doctor}");

    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("a job waits", || !partition.jobs("PD", "%i").is_empty());
    partition.run("scontrol", &["update", "NodeName=small", "State=RESUME"]);
    wait_until("three tasks run", || starts(&lab).len() == 3);
    lab.write("open", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!(partition.jobs("all", "%C %m"), ["3 300M"]);
}
