//! However a sweep or a process ends, no job is left in the queue.

use std::fs;

use rustix::process::Signal;

use super::{GATED, slurm, starts, tasks};
use crate::support::slurm::Partition;
use crate::support::{Lab, contents, processes_with, wait_until};
use crate::{counts, signal};

/// A sweep with one job running and another kept waiting.
fn under_way() -> (Partition, Lab) {
    let (partition, lab) = (Partition::new(&["MaxCPUsPerNode=1"]), Lab::new());
    lab.sweep(&format!("<compute>{}</compute>{}", slurm(&partition, "jobs='2'"), tasks(&lab, 5, "", GATED)));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("one job runs a task and another waits", || {
        starts(&lab).len() == 1 && partition.jobs("PD", "%i").len() == 1
    });
    (partition, lab)
}

pub(super) fn login_agent(lab: &Lab) -> u32 {
    let sessions = lab.state().join("local/sessions");
    let record = contents(&sessions).into_iter().find(|name| name.ends_with("agent.json")).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&fs::read(sessions.join(record)).unwrap()).unwrap();
    record["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_cancel_empties_the_queue() {
    let (partition, lab) = under_way();
    lab.run(&["cancel", "s"]).exits(0);
    lab.run(&["wait", "s"]).exits(130);
    assert_eq!(partition.jobs("", "%i"), [""; 0]);
    assert_eq!(processes_with(&format!("GATES={}", lab.folder.display())), [""; 0]);
}

#[test]
fn a_restarted_service_adopts_its_jobs_and_they_finish_without_one() {
    let (partition, lab) = under_way();
    let jobs = partition.jobs("", "%i");
    lab.run(&["shutdown"]).exits(0);
    let is_adopted = || lab.run(&["status", "s"]).exits(0)["hosts"][0]["running"] == 1;
    wait_until("a new service has adopted the task", is_adopted);
    assert_eq!(partition.jobs("", "%i"), jobs);

    wait_until("the agent holds the other tasks", || lab.api("GET", "/hosts", "").1["hosts"][0]["queued"] == 4);
    signal(lab.service().unwrap(), Signal::KILL);
    lab.write("open", "");
    wait_until("the work is done and the queue is empty", || partition.jobs("", "%i").is_empty());
    assert_eq!(starts(&lab).len(), 5);
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [5, 0, 0, 0]);
    assert_eq!((starts(&lab).len(), partition.jobs("all", "%i").len()), (5, 2));
}

#[test]
fn a_new_agent_cancels_the_jobs_of_one_that_was_killed() {
    let (partition, lab) = under_way();
    let jobs = partition.jobs("", "%i");
    signal(login_agent(&lab), Signal::KILL);
    wait_until("its jobs have gone", || partition.jobs("", "%i").iter().all(|job| !jobs.contains(job)));
    lab.write("open", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [5, 0, 0, 0]);
    assert_eq!(partition.jobs("", "%i"), [""; 0]);
}

#[test]
fn orphaned_jobs_leave_by_themselves() {
    let (partition, lab) = (Partition::new(&["State=DOWN"]), Lab::new());
    lab.sweep(&format!("<compute>{}</compute>{}", slurm(&partition, "jobs='1'"), tasks(&lab, 1, "", "true")));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("a job waits", || !partition.jobs("PD", "%i").is_empty());
    [lab.service().unwrap(), login_agent(&lab)].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    partition.set("State=UP");
    wait_until("it has come and gone", || partition.jobs("all", "%T") == ["COMPLETED"]);
}

#[test]
fn a_job_outlives_listings_that_miss_it() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    // This stands for a site's cache that is older than the job.
    lab.write("bin/squeue", &format!("#!/bin/sh\necho >>'{}/listings'\n", lab.folder.display()));
    let path = format!("setup='PATH=\"{}/bin:$PATH\"; ", lab.folder.display());
    lab.write("listings", "");
    let host = slurm(&partition, "jobs='1'").replace("setup='", &path);
    lab.sweep(&format!("<compute>{host}</compute>{}", tasks(&lab, 1, "", GATED)));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("the task runs, and listings have missed it", || {
        !starts(&lab).is_empty() && lab.read("listings").len() >= 5
    });
    lab.write("open", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [1, 0, 0, 0]);
    assert_eq!((starts(&lab).len(), partition.jobs("all", "%i").len()), (1, 1));
}
