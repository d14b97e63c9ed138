//! A laptop and a server with different builds of gleaner.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use rusqlite::Connection;

use super::{Gate, wait_for_running};
use crate::support::server::Laptop;
use crate::support::{Finished, contents};
use crate::{counts, text};

#[test]
fn the_build_that_has_live_sweeps_keeps_them_and_a_new_one_takes_over_afterwards() {
    let laptop = Laptop::with_hosts(0);
    let gate = Gate::of(&laptop);
    let other = laptop.lab.folder.with_file_name("other");
    fs::copy(env!("CARGO_BIN_EXE_gleaner"), &other).unwrap();
    File::options().append(true).open(&other).unwrap().write_all(b"another build").unwrap();
    let with_other = |words: &[&str]| {
        Finished::of(
            laptop.command(&[&["--json"], words].concat()).env("GLEANER_SERVER_PROGRAM", &other).spawn().unwrap(),
        )
    };
    let serving = || fs::read_link(format!("/proc/{}/exe", laptop.service().unwrap())).unwrap();

    laptop.run(&["submit", "--stdout", "out", "--shell", &format!("{}; echo whole", gate.waiting())]).exits(0);
    wait_for_running(&laptop);
    let first = serving();
    with_other(&["shutdown"]).exits(0);
    with_other(&["status"]).exits(0);
    assert_eq!(serving(), first);
    gate.open();
    assert_eq!(counts(&with_other(&["wait"]).exits(0)), [1, 0, 0, 0]);
    assert_eq!(laptop.lab.read("out"), "whole\n");

    with_other(&["shutdown"]).exits(0);
    with_other(&["status"]).exits(0);
    assert_ne!(serving(), first);
    with_other(&["clean", "--cache"]).exits(0);
    assert!(!first.exists());
}

#[test]
fn a_store_that_the_first_release_has_yet_to_finish_is_left_as_it_is() {
    let laptop = Laptop::with_hosts(0);
    let state = laptop.server_state();
    fs::create_dir_all(&state).unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2.tar.gz");
    assert!(Command::new("tar").args(["-xzf", archive, "-C"]).arg(laptop.pool.home(0)).status().unwrap().success());
    for name in contents(&laptop.pool.home(0).join("state")).iter().filter(|name| name.starts_with("gleaner.db")) {
        fs::copy(laptop.pool.home(0).join("state").join(name), state.join(name)).unwrap();
    }
    let store = Connection::open(state.join("gleaner.db")).unwrap();
    let format = || store.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0)).unwrap();

    let refused = laptop.run(&["run", "--", "true"]).exits(3);
    assert!(text(&refused["errors"][0]["message"]).contains("until its live sweeps are over"), "{refused}");
    assert_eq!(format(), 2);
}

#[test]
fn a_server_that_cannot_run_the_laptops_build_uses_its_own_or_says_what_to_do() {
    let laptop = Laptop::with_hosts(0);
    laptop.lab.write("foreign", "#!/bin/sh\necho wrong machine");
    let status = || {
        let mut command = laptop.command(&["--json", "status"]);
        Finished::of(command.env("GLEANER_SERVER_PROGRAM", laptop.lab.folder.join("foreign")).spawn().unwrap())
    };
    assert!(text(&status().exits(3)["errors"][0]["message"]).contains("`wrong machine`; install gleaner there"));
    fs::create_dir_all(laptop.pool.home(0).join(".local/bin")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_gleaner"), laptop.pool.home(0).join(".local/bin/gleaner")).unwrap();
    status().exits(0);
}
