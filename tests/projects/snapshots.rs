//! What tasks find in a project, and what is sent for that.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::{run_here, run_on, says};
use crate::support::projects::run_project;
use crate::support::slurm::Partition;
use crate::support::{Finished, Lab, Pool, contents, wait_until};
use crate::{counts, signal};

/// The inode of that file in each snapshot on the host.
fn inodes_on(pool: &Pool, host: usize, name: &str) -> Vec<u64> {
    let projects = pool.home(host).join(".cache/gleaner/projects");
    let copies = contents(&projects).into_iter().filter(|path| path.ends_with(&format!("/files/{name}")));
    copies.map(|path| fs::metadata(projects.join(path)).unwrap().ino()).collect()
}

#[test]
fn a_project_runs_on_hosts_that_share_nothing_and_is_extended_and_then_corrected() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 2);
    lab.write(
        "train.py",
        "import os, sys, model.fit\nos.makedirs('out', exist_ok=True)\nassert not os.listdir('out')\n\
         print(f'loss={model.fit.loss(int(sys.argv[1]))}', file=open(f'out/{sys.argv[1]}.txt', 'w'))\n\
         assert sorted(os.listdir()) == ['.gitignore', '.gleanerignore', 'data', 'model', 'out', 'train.py'], os.listdir()",
    );
    lab.write("model/fit.py", "def loss(x): return x * int(open('data/factor').read())");
    lab.write("data/factor", "10");
    lab.write(".gitignore", "*.bin\nout/\n");
    lab.write(".gleanerignore", "drafts\n");
    for unsent in ["huge.bin", "drafts/a", ".git/config", ".venv/pyvenv.cfg", ".env"] {
        lab.write(unsent, "private");
    }
    lab.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\n");
    let run = |values, flags: &[&str]| {
        run_on(&pool, &lab, &[flags, &["--project", "--param", values, "--", "python3", "train.py", "{x}"]].concat())
    };
    let first = says(run("x=1..4", &[]), 0, "sent without `.env`, `deploy`, which may hold secrets");
    assert_eq!(counts(&first), [4, 0, 0, 0]);
    assert_eq!(contents(&lab.folder.join("out")), ["1.txt", "2.txt", "3.txt", "4.txt"]);
    assert_eq!(contents(&lab.folder.join("model")), ["fit.py"], "__pycache__ does not come back");
    assert_eq!(lab.run(&["results", "--value", "loss"]).exits(0)["results"][2]["values"]["loss"], 30);

    assert_eq!(counts(&run("x=1..6", &[]).exits(0)), [2, 4, 0, 0]);
    fs::remove_file(lab.folder.join("out/2.txt")).unwrap();
    assert_eq!(counts(&says(run("x=1..6", &[]), 0, "the output `out/2.txt` is gone")), [1, 5, 0, 0]);

    lab.write("model/fit.py", "def loss(x): return x + int(open('data/factor').read())");
    says(run("x=1..6", &[]), 2, "`model/fit.py` has changed in the project");
    assert_eq!(counts(&run("x=1..6", &["--rerun-changed"]).exits(0)), [6, 0, 0, 0]);
    assert_eq!(lab.read("out/3.txt"), "loss=13\n");
    // A file that has not changed is the very one that the disk had.
    let of_each_host = [0, 1].map(|host| inodes_on(&pool, host, "data/factor"));
    assert!(of_each_host.iter().any(|inodes| inodes.len() == 2), "{of_each_host:?}");
    assert!(of_each_host.iter().all(|inodes| inodes.iter().all(|&inode| inode == inodes[0])), "{of_each_host:?}");

    lab.run(&["clean", "--cache"]).exits(0);
    assert_eq!([0, 1].map(|host| pool.home(host).join(".cache/gleaner/projects").exists()), [false; 2]);
    assert!(!contents(&lab.state().join("projects")).iter().any(|path| path.contains("copies")));
}

#[test]
fn what_a_task_does_to_the_projects_files_no_other_task_sees_with_an_overlay_or_without() {
    for overlay in ["yes", "no"] {
        let lab = Lab::new();
        lab.write("data/a", "a\n");
        lab.write("data/b", "b\n");
        lab.write("data/c", "c\n");
        lab.write("bin/spoil", "#!/bin/sh\ncat data/* > seen$1; touch -r data/a time; chmod 666 data/*; echo x >> data/a\n\
            echo X > data/b; touch -r time data/b; sleep 0.2; rm -r time data/a data/b; mv data/c moved; rm moved bin/spoil");
        lab.sweep(&format!(
            "<compute><host id='here' cpus='2'/></compute><tasks project='.'><env name='GLEANER_OVERLAY' value='{overlay}'/>
            <env name='PATH' value='bin:/usr/bin:/bin'/>
            <sweep><param name='x' range='1..6'/><task executable='spoil' arguments='{{x}}'/></sweep></tasks>"
        ));
        assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [6, 0, 0, 0]);
        for x in 1..=6 {
            assert_eq!(lab.read(&format!("seen{x}")), "a\nb\nc\n", "task {x}, overlay {overlay}");
        }
        assert_eq!(["data/a", "data/b", "data/c"].map(|name| lab.read(name)), ["a\n", "b\n", "c\n"]);
    }
}

#[test]
fn a_sweep_keeps_its_snapshot_through_an_edit_and_a_restart_and_a_damaged_one_is_sent_again() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 1);
    let gate = pool.home(0);
    lab.write("work.sh", "touch ~/begun; until [ -e ~/go ]; do sleep 0.05; done; cat value > out$1");
    lab.write("value", "old");
    let flags = pool.flags();
    let command = ["--project", "--param", "x=1..3", "--", "sh", "work.sh", "{x}"];
    lab.run(&[&["submit"], &flags.each_ref().map(String::as_str)[..], &command].concat()).exits(0);
    wait_until("a task has begun", || gate.join("begun").exists());
    lab.write("value", "new");
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the service has gone", || lab.service().is_none());
    let waiting = lab.start(&["wait"]);
    fs::write(gate.join("go"), "").unwrap();
    says(Finished::of(waiting), 0, "`value` has changed in the project");
    assert_eq!(["out1", "out2", "out3"].map(|name| lab.read(name)), ["old"; 3]);

    let projects = gate.join(".cache/gleaner/projects");
    for path in contents(&projects).iter().filter(|path| path.ends_with("/work.sh")) {
        fs::write(projects.join(path), "exit 1").unwrap();
    }
    run_on(&pool, &lab, &[&["--rerun-changed"], &command[..]].concat()).exits(0);
    assert_eq!(["out1", "out2", "out3"].map(|name| lab.read(name)), ["new"; 3]);
}

#[test]
fn an_ignored_file_is_sent_if_a_word_names_it_and_a_task_that_lacks_it_says_so() {
    let lab = Lab::new();
    lab.write(".gitignore", "data/\nresults/\n");
    lab.write("data/a", "a");
    lab.write("data/b", "b");
    lab.write("results/.keep", "");
    lab.write("../beside", "!");
    lab.write("hidden.sh", "cat data/b");
    run_here(&lab, &[], "cat data/a ../beside > results/all; [ ! -e data/b ]").exits(0);
    assert_eq!(lab.read("results/all"), "a!");
    says(run_here(&lab, &[], "sh hidden.sh"), 1, "`data/b` is here but not in the project's snapshot");
    run_here(&lab, &["--input", "data/b"], "sh hidden.sh").exits(0);
}

#[test]
fn the_home_folder_is_no_project_and_a_host_with_no_agent_says_why_it_is_left_out() {
    let lab = Lab::new();
    lab.write("diary", "private");
    let mut at_home = lab.command(&["--json", "run", "--project", "--", "true"]);
    says(Finished::of(at_home.env("HOME", &lab.folder).spawn().unwrap()), 2, "holds all of your home folder");
    lab.run(&["shutdown"]);

    lab.sweep("<compute><host id='p' agent='/bin/false'/></compute><tasks><task project='.' shell='true'/></tasks>");
    says(lab.run(&["run", "s.xml"]), 3, "a project needs gleaner's agent");
}

#[test]
fn a_project_goes_once_to_each_disk_and_afterwards_only_what_has_changed() {
    let runs = run_project(300, 34 << 20, 1);
    assert!((2.0..2.1).contains(&runs.copies[0]) && runs.copies[1] < 0.02 && runs.copies[2] < 0.02, "{runs:?}");
}

#[test]
fn a_project_runs_in_pilot_jobs() {
    let partition = Partition::new(&[]);
    let lab = Lab::new();
    lab.write("work.sh", "echo $(cat data/a) ${SLURM_JOB_ID:+in a job} > out$1");
    lab.write("data/a", "ran");
    lab.sweep(&format!(
        "<compute><host id='hpc'><slurm {}/></host></compute>
        <tasks project='.'><sweep><param name='x' range='1..2'/><task shell='sh work.sh {{x}}'/></sweep></tasks>",
        partition.attributes()
    ));
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(["out1", "out2"].map(|name| lab.read(name)), ["ran in a job\n"; 2]);
}
