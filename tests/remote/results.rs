//! The rule for results holds on the laptop, and nothing of the user's is lost there.

use std::fs;

use super::{Gate, mirrored_text, wait_for_running};
use crate::support::server::Laptop;
use crate::support::{Finished, contents, wait_until};
use crate::{counts, text};

const COPY: [&str; 7] = ["--param", "x=1,2", "--stdout", "out/{x}", "--", "cat", "in"];

fn copy(laptop: &Laptop, words: &[&str]) -> Finished {
    laptop.run(&[words, &COPY].concat())
}

fn wait_on_server(laptop: &Laptop) {
    assert!(laptop.on_server(&["wait"]).output().unwrap().status.success());
}

#[test]
fn edits_and_removals_on_the_laptop_count_as_they_do_without_a_server() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("in", "old");
    copy(&laptop, &["run"]).exits(0);
    fs::remove_file(lab.folder.join("out/1")).unwrap();
    assert_eq!(counts(&copy(&laptop, &["run"]).exits(0)), [1, 1, 0, 0]);

    lab.write("in", "new");
    assert!(text(&copy(&laptop, &["run"]).exits(2)["errors"][0]["message"]).contains("`in` has changed"));
    lab.write("out/2", "mine");
    assert!(text(&copy(&laptop, &["run", "--rerun-changed"]).exits(2)["errors"][0]["message"]).contains("--force"));
    assert_eq!(lab.read("out/2"), "mine");
    copy(&laptop, &["run", "--rerun-changed", "--force"]).exits(0);
    assert_eq!(["out/1", "out/2"].map(|name| lab.read(name)), ["new"; 2]);

    // The word then names no file, so the server's copy must not stand in for it.
    fs::remove_file(lab.folder.join("in")).unwrap();
    copy(&laptop, &["run", "--rerun"]).exits(1);
}

#[test]
fn fetching_replaces_no_edit_unless_it_is_forced() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("in", "old");
    copy(&laptop, &["run"]).exits(0);
    lab.write("in", "new");
    copy(&laptop, &["submit", "--rerun-changed"]).exits(0);
    wait_on_server(&laptop);
    lab.write("out/2", "mine");
    lab.write("in", "newer");

    for command in ["wait", "fetch"] {
        let refused = laptop.run(&[command]);
        assert!(refused.stderr.contains("changed here since it was sent: `in`"), "{}", refused.stderr);
        assert!(text(&refused.exits(3)["errors"][0]["message"]).contains("`out/2`"));
    }
    assert!(text(&copy(&laptop, &["run", "--keep"]).exits(2)["errors"][0]["message"]).contains("`out/2`"));
    assert_eq!(["out/1", "out/2"].map(|name| lab.read(name)), ["new", "mine"]);
    laptop.run(&["fetch", "--force"]).exits(0);
    assert_eq!(lab.read("out/2"), "new");

    lab.write("out/2", "mine again");
    fs::remove_file(lab.folder.join("out/1")).unwrap();
    assert_eq!(laptop.run(&["fetch"]).exits(0)["edited"][0], "out/2");
    assert_eq!(["out/1", "out/2"].map(|name| lab.read(name)), ["new", "mine again"]);
}

#[test]
fn a_new_result_removes_the_files_of_the_last_and_a_loss_on_the_server_removes_nothing() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    let split = [
        "run",
        "--rerun-changed",
        "--output",
        "parts",
        "--shell",
        "mkdir parts; for p in $(cat < names); do echo $p > parts/$p; done",
        "--input",
        "names",
    ];
    lab.write("names", "a b");
    laptop.run(&split).exits(0);
    lab.write("parts/notes", "mine");
    lab.write("names", "b c");
    laptop.run(&split).exits(0);
    assert_eq!(contents(&lab.folder.join("parts")), ["b", "c", "notes"]);

    let mirrors = laptop.server_state().join("mirrors");
    for name in contents(&mirrors).iter().filter(|name| name.contains("my sweep/")) {
        fs::remove_file(mirrors.join(name)).ok();
    }
    laptop.run(&["fetch"]).exits(0);
    assert_eq!(contents(&lab.folder), ["names", "parts", "parts/b", "parts/c", "parts/notes"]);
    assert_eq!(counts(&laptop.run(&split).exits(0)), [0, 1, 0, 0]);
}

#[test]
fn an_edit_during_a_run_makes_it_out_of_date_and_a_log_does_not() {
    let laptop = Laptop::with_hosts(0);
    let (lab, gate) = (&laptop.lab, Gate::of(&laptop));
    let run_while_writing = |name: &str| {
        lab.write("work", &format!("#!/bin/sh\n{}; echo done > out", gate.waiting()));
        let run = laptop.start(&["run", "--project", "--rerun", "--", "./work"]);
        wait_for_running(&laptop);
        lab.write(name, "#!/bin/sh\n");
        gate.open();
        let finished = Finished::of(run);
        fs::remove_file(&gate.0).unwrap();
        finished
    };
    run_while_writing("run.log").exits(0);
    assert!(text(&run_while_writing("work").exits(4)["changes"]).contains("`work`"));
    assert_eq!(lab.read("out"), "done\n");
}

#[test]
fn a_retry_sends_the_mended_files_and_a_later_sweep_finds_outputs_that_were_never_fetched() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.sweep(
        "<tasks><sweep><param name='x' values='a b'/><task executable='./make' stdout='made/{x}.txt'/></sweep></tasks>",
    );
    lab.write("make", "#!/bin/sh\nexit 1");
    laptop.run(&["run", "s.xml"]).exits(1);
    lab.write("make", "#!/bin/sh\necho made");
    laptop.run(&["retry"]).exits(0);
    wait_on_server(&laptop);

    lab.write("a.cfg", "for a\n");
    lab.write("b.cfg", "for b\n");
    laptop
        .run(&["run", "--param", "f=made/*.txt", "--stdout", "{f:stem}.all", "--", "cat", "{f}", "{f:stem}.cfg"])
        .exits(0);
    assert_eq!(lab.read("b.all"), "made\nfor b\n");
}

#[test]
fn a_file_of_the_project_that_a_task_rewrites_is_kept_on_the_laptop() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("table", "mine\n");
    laptop.run(&["run", "--project", "--shell", "echo more >> table"]).exits(0);
    assert_eq!(lab.read("table"), "mine\nmore\n");
    let kept = contents(&lab.state()).into_iter().find(|name| name.ends_with("/table")).unwrap();
    assert_eq!(fs::read_to_string(lab.state().join(kept)).unwrap(), "mine\n");
}

#[test]
fn cleaning_spares_live_sweeps_and_what_is_not_fetched() {
    let laptop = Laptop::with_hosts(0);
    let (lab, gate) = (&laptop.lab, Gate::of(&laptop));
    lab.write("in", "sent;");
    copy(&laptop, &["run"]).exits(0);
    laptop.run(&["submit", "--stdout", "late", "--shell", &format!("{}; printf unfetched", gate.waiting())]).exits(0);
    laptop.run(&["clean", "--cache"]).exits(0);
    assert_eq!(mirrored_text(&laptop), "sent;sent;sent;");
    gate.open();
    wait_until("the sweep is over", || laptop.run(&["status", "2"]).json["state"] == "done");
    laptop.run(&["clean", "--cache"]).exits(0);
    assert_eq!(mirrored_text(&laptop), "unfetched");

    laptop.run(&["fetch"]).exits(0);
    assert_eq!(["late", "out/1"].map(|name| lab.read(name)), ["unfetched", "sent;"]);
    assert_eq!(counts(&copy(&laptop, &["run"]).exits(0)), [0, 2, 0, 0]);
}
