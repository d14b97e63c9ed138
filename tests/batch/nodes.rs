//! What depends on the nodes: their state, their size and their number.

use rustix::process::Signal;

use super::{GATED, asks_about_the_nodes_program, slurm, starts, tasks};
use crate::support::slurm::Partition;
use crate::support::{Lab, wait_until};
use crate::{counts, signal};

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
fn a_whole_node_is_used_in_full_unless_the_host_has_a_limit_of_its_own() {
    for (limit, running) in [("", 8), ("cpus='2'", 2)] {
        let (partition, lab) = (Partition::new(&["Nodes=whole", "OverSubscribe=EXCLUSIVE"]), Lab::new());
        let host = slurm(&partition, "jobs='1'");
        lab.sweep(&format!("<compute {limit}>{host}</compute>{}", tasks(&lab, 9, "memory='100M'", GATED)));
        let doctor = lab.printed(&["host", "doctor", "s.xml"]);
        assert_eq!(doctor.contains("may use only 2"), !limit.is_empty(), "{doctor}");
        lab.run(&["submit", "s.xml"]).exits(0);
        wait_until("the tasks run", || starts(&lab).len() >= running);
        signal(lab.service().unwrap(), Signal::KILL);
        wait_until("a new service has adopted just those", || {
            let status = lab.run(&["status", "s"]);
            status.code == 0 && status.exits(0)["hosts"][0]["running"] == running
        });
        assert_eq!(partition.jobs("", "%m"), [format!("{running}00M")]);
        lab.write("open", "");
        assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [9, 0, 0, 0]);
        assert_eq!(starts(&lab).len(), 9);
    }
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

#[test]
fn a_sweep_with_files_spans_two_nodes_and_a_restart_of_the_service() {
    let (partition, lab) = (Partition::new(&["Nodes=node,second", "MaxCPUsPerNode=1"]), Lab::new());
    (1..=6).for_each(|x| lab.write(&format!("in/{x}"), &format!("word {x}\n")));
    let gated = GATED.replace("${SLURM_JOB_ID:-none}", "$SLURMD_NODENAME");
    let shell = format!("{gated}; mkdir -p loud; sed s/word/WORD/ in/{{x}} >loud/{{x}}");
    let join = "<task id='join' shell='cat loud/*' input='loud/1 loud/6' stdout='joined'/></tasks>";
    let tasks = tasks(&lab, 6, "input='in/{x}' output='loud/{x}'", &shell).replace("</tasks>", join);
    lab.sweep(&format!("<compute>{}</compute>{tasks}", slurm(&partition, "jobs='2'")));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("two tasks run", || starts(&lab).len() == 2);
    let mut nodes = starts(&lab);
    nodes.sort();
    assert_eq!(nodes, ["node", "second"]);

    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("a new service has adopted both", || {
        let status = lab.run(&["status", "s"]);
        status.code == 0 && status.exits(0)["hosts"][0]["running"] == 2
    });
    lab.write("open", "");
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [7, 0, 0, 0]);
    (1..=6).for_each(|x| assert_eq!(lab.read(&format!("loud/{x}")), format!("WORD {x}\n")));
    assert_eq!((lab.read("joined").as_str(), starts(&lab).len()), ("WORD 1\nWORD 6\n", 6));
    wait_until("the queue is empty", || partition.jobs("", "%i").is_empty());
}

#[test]
fn a_program_that_only_the_nodes_have_is_not_taken_on_trust() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    if lab.in_namespace("true").is_none() {
        return;
    }
    // Each job gets a mount of its own, by which it sees `software` at `opt`.
    let folder = lab.folder.display();
    let mount = format!(r#"mount --bind "{folder}/software" "{folder}/opt" && exec "$@""#);
    lab.write("bin/on-node", &format!("#!/bin/sh\nexec unshare --map-root-user --mount sh -c '{mount}' sh \"$@\"\n"));
    let rewrite = format!(r#"sed -i 's|exec |exec "{folder}/bin/on-node" |' job.sh"#);
    lab.write("bin/sbatch", &format!("#!/bin/sh\n{rewrite}\nPATH=${{PATH#*:}} exec sbatch \"$@\"\n"));
    lab.write("opt/empty", "");
    lab.write("software/tool", "#!/bin/sh\necho first\n");
    let host = slurm(&partition, "jobs='1'").replace("setup='", &format!("setup='PATH=\"{folder}/bin:$PATH\"; "));
    lab.sweep(&format!("<compute>{host}</compute>{}", tasks(&lab, 2, "", &format!("\"{folder}/opt/tool\""))));
    let run = |flags: &[&str]| lab.run(&[&["run", "s.xml"], flags].concat());
    run(&[]).exits(0);
    assert_eq!(lab.read("out/2"), "first\n2\n");
    asks_about_the_nodes_program(&lab, "out/2", run, |script| lab.write("software/tool", script));
}
