//! Real HTCondor and Grid Engine, which `tests/batch-systems` sets up.

use std::process::Command;

use super::{GATED, LISTLIKE, explains_endless_wait, starts, tasks};
use crate::support::{Finished, Lab, processes_with, wait_until};
use crate::{counts, text};

/// What differs between the two, as XML and as shell text.
struct System {
    element: &'static str,
    /// In a task.
    job_id: &'static str,
    /// Takes the job `$1` from its node.
    preempt: &'static str,
    /// Prints each job's CPUs.
    list: &'static str,
    /// Attributes that make the system refuse a job, and what it then says.
    refusals: [(&'static str, &'static str); 2],
}

const CONDOR: System = System {
    element: "condor",
    job_id: r#"$(sed -n "s/^ClusterId = //p" "$_CONDOR_JOB_AD")"#,
    preempt: r#"condor_vacate_job "$1""#,
    list: "condor_q -af RequestCpus",
    refusals: [("options=\"'requirements = (('\"", "Parse error"), ("options='hold=true'", "submitted on hold")],
};

const GRID_ENGINE: System = System {
    element: "sge",
    job_id: "$JOB_ID",
    preempt: r#"qdel "$1""#,
    list: "qstat | awk 'NR > 2 { print $NF }'",
    refusals: [("queue='nowhere'", "unknown queue \"nowhere\""), ("options='-e /nowhere/log -i /nowhere/in'", "Eqw")],
};

fn shell(text: &str, argument: &str) -> String {
    let done = Command::new("sh").args(["-c", text, "sh", argument]).output().unwrap();
    assert!(done.status.success(), "{text}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

fn exercise(system: &System) {
    let sweep = |attributes: &str| {
        let lab = Lab::with_state_name(LISTLIKE);
        let tasks = tasks(&lab, 20, "", &GATED.replace("${SLURM_JOB_ID:-none}", system.job_id));
        lab.sweep(&format!("<compute><host id='hpc'><{} {attributes}/></host></compute>{tasks}", system.element));
        lab
    };
    let is_clear = |lab: &Lab| {
        shell(system.list, "").is_empty() && processes_with(&format!("GATES={}", lab.folder.display())).is_empty()
    };

    let lab = sweep("jobs='2' cpus='2' memory='200M' walltime='10m' account='physics'");
    assert_eq!(lab.run(&["host", "doctor", "s.xml"]).exits(0)["hosts"][0]["transfers_files"], false);
    let run = lab.start(&["run", "s.xml"]);
    wait_until("four tasks run", || starts(&lab).len() == 4);
    assert_eq!(shell(system.list, ""), "2\n2\n");
    shell(system.preempt, &starts(&lab)[0]);
    wait_until("another job has taken its place", || starts(&lab).len() == 6);
    lab.write("open", "");
    assert_eq!(counts(&Finished::of(run).exits(0)), [20, 0, 0, 0]);
    assert_eq!(starts(&lab).len(), 22);
    wait_until("the queue is empty", || is_clear(&lab));

    // There are more jobs than the node has CPUs for.
    let lab = sweep("jobs='3' cpus='4'");
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("eight tasks run, and a job waits", || {
        starts(&lab).len() == 8 && shell(system.list, "").lines().count() == 3
    });
    lab.run(&["cancel", "s"]).exits(0);
    lab.run(&["wait", "s"]).exits(130);
    wait_until("the queue is empty", || is_clear(&lab));

    for (attributes, said) in system.refusals {
        let lab = sweep(&format!("jobs='1' {attributes}"));
        let refusal = lab.run(&["run", "s.xml"]).exits(3);
        assert!(text(&refusal["errors"][0]["message"]).contains(said), "{refusal}");
        wait_until("the queue is empty", || is_clear(&lab));
    }
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn htcondor_explains_a_job_that_cannot_match_and_a_task_gets_its_own_threads() {
    for (attributes, said) in [("cpus='99'", "cpus=99"), ("options=\"'requirements = HasMoon'\"", "HasMoon")] {
        let lab = Lab::new();
        lab.sweep(&format!(
            "<compute><host id='hpc'><condor jobs='1' {attributes}/></host></compute>{}",
            tasks(&lab, 1, "", "true")
        ));
        explains_endless_wait(&lab, &["no machine of the pool", said]);
    }
    let lab = Lab::new();
    let tasks = tasks(
        &lab,
        1,
        "",
        r#"echo $OMP_NUM_THREADS $GOMAXPROCS; grep -E "^(Cpus|Memory) " "$_CONDOR_MACHINE_AD" | sort"#,
    );
    lab.sweep(&format!("<compute><host id='hpc'><condor jobs='1' cpus='3'/></host></compute>{tasks}"));
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(lab.read("out/1"), "1 1\nCpus = 3\nMemory = 3072\n1\n");
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn grid_engine_explains_a_job_that_has_no_suitable_queue() {
    let lab = Lab::new();
    let with = |attributes: &str| {
        let tasks = tasks(&lab, 1, "", "true");
        lab.sweep(&format!("<compute><host id='hpc'><sge jobs='1' {attributes}/></host></compute>{tasks}"));
    };
    for (attributes, said) in [
        ("cpus='99'", ["no suitable queues", "PE \"smp\""]),
        ("options='-l arch=moon'", ["no suitable queues", "offers only hl:arch"]),
        ("memory='9000G'", ["the largest host", "less `memory`"]),
    ] {
        with(attributes);
        explains_endless_wait(&lab, &said);
    }

    // Neither `mem_free` nor a full cluster is a cause for that.
    let job = shell("qsub -terse -b y -j y -o /dev/null -pe smp 8 sleep 999", "");
    wait_until("the cluster is full", || !shell("qstat -s r", "").is_empty());
    with("cpus='2' memory='200M'");
    let doctor = lab.printed(&["host", "doctor", "s.xml"]);
    shell("qdel $1", job.trim());
    assert!(!doctor.contains("suitable") && !doctor.contains("a job asks"), "{doctor}");
    wait_until("the queue is empty", || shell(GRID_ENGINE.list, "").is_empty());
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn grid_engine_says_that_it_killed_a_job_for_its_memory() {
    let lab = Lab::new();
    // `h_vmem` limits each process too, so it takes several to get the job killed.
    let tasks = tasks(&lab, 1, "", "for _ in 1 2 3 4 5 6; do dd if=/dev/zero bs=300M count=1 | sleep 999 & done; wait");
    let queue = "<sge jobs='1' memory='1G' options='-l h_vmem=1G'/>";
    lab.sweep(&format!("<compute><host id='hpc'>{queue}</host></compute>{tasks}"));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 1, 0]);
    let why = lab.printed(&["why", "s", "t1"]);
    assert!(why.contains("ran out of memory") && why.contains("h_vmem limit"), "{why}");
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn htcondor_runs_preempts_cancels_and_refuses() {
    exercise(&CONDOR);
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn grid_engine_runs_preempts_cancels_and_refuses() {
    exercise(&GRID_ENGINE);
}
