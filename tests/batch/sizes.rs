//! Wall time, and how many jobs there are and how wide.

use super::{GATED, slurm, starts, tasks};
use crate::counts;
use crate::support::slurm::Partition;
use crate::support::{Lab, wait_until};

#[test]
fn jobs_follow_the_work_and_are_as_wide_as_its_tasks() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    let last = format!(
        "<task id='last' cpus='2' after='t1 t2 t3' shell='{}'/></tasks>",
        GATED.replace("{x}", "last").replace("open", "end")
    );
    let tasks = tasks(&lab, 3, "cost='10m'", GATED).replace("</tasks>", &last);
    lab.sweep(&format!("<compute cpus='8'>{}</compute>{tasks}", slurm(&partition, "")));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("three tasks run", || starts(&lab).len() == 3);
    assert!((3..8).contains(&partition.jobs("", "%C").iter().filter(|width| *width == "1").count()));

    lab.write("open", "");
    wait_until("the wide task runs", || starts(&lab).len() == 4);
    lab.write("end", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!(partition.jobs("all", "%C").iter().max().unwrap(), "2");
}

#[test]
fn an_idle_job_goes_while_the_sweep_lasts() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    let tasks = tasks(&lab, 2, "cost='10m'", &GATED.replace("open", "open-{x}"));
    lab.sweep(&format!("<compute>{}</compute>{tasks}", slurm(&partition, "jobs='2' idle='5s'")));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("both tasks run", || starts(&lab).len() == 2);
    lab.write("open-1", "");
    wait_until("only the busy job is left", || partition.jobs("", "%i") == [lab.read("started-2").trim()]);
    lab.write("open-2", "");
    lab.run(&["wait", "s"]).exits(0);
}

#[test]
fn a_task_goes_on_from_its_checkpoint_in_the_next_job() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    // It can end only in a second job.
    let shell = r#"[ ! -e state ] || exec cat state; trap "echo saved >state; exit" TERM; while :; do sleep 0.1; done"#;
    let tasks = tasks(&lab, 1, "checkpoint='state' checkpoint-signal='TERM'", shell);
    lab.sweep(&format!("<compute>{}</compute>{tasks}", slurm(&partition, "jobs='1' walltime='20s'")));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [1, 0, 0, 0]);
    assert_eq!(lab.read("out/1"), "saved\n");
}

#[test]
fn a_task_that_no_job_is_long_enough_for_fails_and_says_why() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    let tasks = tasks(&lab, 1, "", GATED).replace("</tasks>", "<task id='long' executable='true' cost='1h'/></tasks>");
    lab.sweep(&format!("<compute>{}</compute>{tasks}", slurm(&partition, "jobs='1' walltime='3s'")));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 2, 0]);
    let why = lab.printed(&["why", "s", "long"]);
    assert!(why.contains("it should take") && why.contains("raise `walltime`"), "{why}");
}

#[test]
fn no_more_cpus_are_asked_for_than_a_limit_or_a_licence_allows() {
    for (flags, uses) in [(&["--limit", "1"][..], ""), (&[], "uses='licence'")] {
        let (partition, lab) = (Partition::new(&[]), Lab::new());
        let (host, tasks) = (slurm(&partition, ""), tasks(&lab, 6, &format!("cost='10m' {uses}"), GATED));
        lab.sweep(&format!("<compute cpus='8'><resource id='licence' count='1'/>{host}</compute>{tasks}"));
        lab.run(&[&["submit", "s.xml"], flags].concat()).exits(0);
        wait_until("a task runs", || !starts(&lab).is_empty());
        lab.write("open", "");
        assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [6, 0, 0, 0]);
        assert!(partition.jobs("all", "%C").len() <= 2, "{flags:?} {uses}");
    }
}

#[test]
fn a_task_that_gets_its_job_killed_for_memory_gets_more_or_fails_and_says_why() {
    let (partition, lab) = (Partition::new(&["DefMemPerCPU=150"]), Lab::new());
    // In a small job the task holds 200M until Slurm notices.
    let shell = r#"[ -n "$SLURM_MEM_PER_NODE" ] && [ "$SLURM_MEM_PER_NODE" -gt 150 ] || dd if=/dev/zero bs=200M count=1 | sleep 999"#;
    let with = |attributes: &str| {
        let host = slurm(&partition, &format!("jobs='1' options='--acctg-freq=task=1' {attributes}"));
        lab.sweep(&format!("<compute>{host}</compute>{}", tasks(&lab, 1, "", shell)));
    };
    with("memory='150M'");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 1, 0]);
    let why = lab.printed(&["why", "s", "t1"]);
    assert!(why.contains("exceeded memory limit") && why.contains("raise the queue's `memory`"), "{why}");

    with("");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [1, 0, 0, 0]);
    assert!(partition.jobs("all", "%m").contains(&"1G".into()));
}

#[test]
fn a_job_is_narrowed_for_its_tasks_memory_and_a_task_that_no_node_can_hold_fails_alone() {
    // The node has 100,000M.
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    let task = |id: &str, memory: &str| format!("<task id='{id}' {memory} shell='true'/>");
    let tasks = [task("huge", "memory='900G'"), task("large", "memory='30G'"), task("small", "")].concat();
    let host = slurm(&partition, "jobs='1' cpus='4'");
    lab.sweep(&format!("<compute>{host}</compute><tasks>{tasks}</tasks>"));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [2, 0, 1, 0]);
    let why = lab.printed(&["why", "s", "huge"]);
    assert!(why.contains("it needs 900G") && why.contains("lower its `memory`"), "{why}");
}
