//! The rule for results holds on the laptop, and nothing of the user's is lost there.

use std::fs;
use std::io::Write;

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

#[test]
fn a_file_that_is_now_ignored_leaves_the_mirror_when_it_changes_and_a_growing_log_is_no_obstacle() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    let run = || laptop.run(&["run", "--project", "--rerun", "--", "true"]).exits(0);
    lab.write("notes", "public");
    run();
    lab.write(".gitignore", "notes");
    lab.write("notes", "private");
    let mut log = fs::File::create(lab.folder.join("other.log")).unwrap();
    std::thread::scope(|scope| {
        let running = scope.spawn(run);
        while !running.is_finished() {
            log.write_all(b".").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    assert_eq!(mirrored_text(&laptop).trim_end_matches('.'), "notes");
}

#[test]
fn ignored_outputs_reach_a_later_step_after_they_or_their_project_have_been_moved() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("p/.gitignore", "models/");
    lab.write("p/train.sh", "mkdir -p models; echo $1 > models/$1");
    lab.write("p/evaluate.sh", "cat models/* > all");
    let in_folder = |folder: &str, words: &[&str]| {
        let mut command = laptop.command(&[&["--json"], words].concat());
        Finished::of(command.current_dir(lab.folder.join(folder)).spawn().unwrap()).exits(0)
    };
    let train = ["run", "--project", "--param", "s=1,2", "--", "sh", "train.sh", "{s}"];
    in_folder("p", &train);
    lab.paste("mv p/models away");
    in_folder("p", &["check", "--project", "--", "true"]);
    lab.paste("mv away p/models");
    in_folder("p", &["run", "--project", "--", "sh", "evaluate.sh"]);
    assert_eq!(lab.read("p/all"), "1\n2\n");

    lab.write("p/models/1", "edited\n");
    in_folder("p", &["run", "--project", "--rerun-changed", "--", "sh", "evaluate.sh"]);
    assert_eq!(lab.read("p/all"), "edited\n2\n");
    lab.write("p/models/1", "1\n");

    lab.paste("rm p/all; mv p q");
    in_folder("q", &["run", "--project", "--", "sh", "evaluate.sh"]);
    assert_eq!(lab.read("q/all"), "1\n2\n");
    assert_eq!(counts(&in_folder("q", &train)), [0, 2, 0, 0]);
}

#[test]
fn a_file_in_an_outputs_place_is_in_the_way_without_being_sent() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("out/result", "private");
    let sweep = ["--output", "out", "--shell", "mkdir -p out; echo new > out/result"];
    let refused = laptop.run(&[&["run"], &sweep[..]].concat()).exits(2);
    assert!(text(&refused["errors"][0]["message"]).contains("`out/result`"));
    assert_eq!([mirrored_text(&laptop), lab.read("out/result")], ["", "private"]);
    laptop.run(&[&["submit", "--force"], &sweep[..]].concat()).exits(0);
    laptop.run(&["wait"]).exits(0);
    assert_eq!(lab.read("out/result"), "new\n");
}

#[test]
fn a_task_that_lacks_a_file_of_the_laptops_says_how_to_send_it() {
    let laptop = Laptop::with_hosts(0);
    laptop.lab.write("main.sh", "cat table.csv absent.csv");
    laptop.lab.write("table.csv", "");
    laptop.lab.write(".env", "");
    let failed = laptop.run(&["run", "--", "sh", "main.sh"]);
    assert_eq!(failed.stderr.matches("is here but was not sent").count(), 1, "{}", failed.stderr);
    assert!(failed.stderr.contains("add --input table.csv"));
    assert!(laptop.run(&["run", "--project", "--", "true"]).stderr.contains("sent without `.env`"));
}

#[test]
fn what_the_user_types_into_an_ignored_output_stays_on_the_laptop() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write(".gitignore", "cfg/");
    laptop.run(&["run", "--project", "--shell", "mkdir cfg; echo TOKEN= | tee .env > cfg/login"]).exits(0);
    lab.write(".env", "TOKEN=private");
    lab.write("cfg/login", "TOKEN=private");
    laptop.run(&["run", "--project", "--", "true"]).exits(0);
    assert!(!mirrored_text(&laptop).contains("private"));
    assert_eq!(lab.read("cfg/login"), "TOKEN=private");
}

#[test]
fn another_folders_unfetched_output_is_fetched_when_a_sweep_reads_it() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("plot/notes", "");
    lab.write("in", "old");
    copy(&laptop, &["run"]).exits(0);
    lab.write("in", "new");
    copy(&laptop, &["submit", "--rerun-changed"]).exits(0);
    wait_on_server(&laptop);
    let mut plot = laptop.command(&["--json", "run", "--stdout", "figure", "--", "cat", "../out/1"]);
    Finished::of(plot.current_dir(lab.folder.join("plot")).spawn().unwrap()).exits(0);
    assert_eq!(["plot/figure", "out/1"].map(|name| lab.read(name)), ["new"; 2]);
}

#[test]
fn a_file_in_the_place_of_a_folder_of_outputs_is_named_and_is_kept_when_it_is_forced() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    laptop.run(&["submit", "--output", "res", "--shell", "mkdir res; echo new > res/x"]).exits(0);
    wait_on_server(&laptop);
    lab.write("res", "mine");
    assert!(text(&laptop.run(&["fetch"]).exits(3)["errors"][0]["message"]).contains(": `res`;"));
    let forced = laptop.run(&["fetch", "--force"]);
    let kept = forced.stderr.split("yours is kept as ").nth(1).unwrap().trim().to_owned();
    forced.exits(0);
    assert_eq!([fs::read_to_string(kept).unwrap(), lab.read("res/x")], ["mine", "new\n"]);
}
