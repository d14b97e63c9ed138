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

#[test]
fn a_job_hands_out_the_gpus_that_slurm_gives_it() {
    let (partition, lab) = (Partition::new(&["Nodes=gpus"]), Lab::new());
    // Another job has the node's first GPU.
    partition.run("sbatch", &["-p", &partition.name, "--gres=gpu:1", "--output=/dev/null", "--wrap=sleep 999"]);
    wait_until("that job runs", || partition.jobs("R", "%i").len() == 1);
    let shell = GATED.replace("${SLURM_JOB_ID:-none}", "[$CUDA_VISIBLE_DEVICES]");
    let plain = format!("<task id='plain' shell='{}'/></tasks>", shell.replace("{x}", "plain"));
    let tasks = tasks(&lab, 3, "gpus='1'", &shell).replace("</tasks>", &plain);
    lab.sweep(&format!("<compute>{}</compute>{tasks}", slurm(&partition, "jobs='1' cpus='4' gpus='2'")));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("three tasks run", || starts(&lab).len() >= 3);
    let mut given = starts(&lab);
    given.sort();
    assert_eq!(given, ["[1]", "[2]", "[]"]);
    lab.write("open", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [4, 0, 0, 0]);
}
