//! What the first release stored opens whole, and nothing runs again. `fixtures/make-format-2` says what that is.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::Finished;
use crate::{counts, text};

/// Tasks' identities hold their folder's path, so the archive is unpacked where it was made.
const ROOT: &str = "/tmp/gleaner-format-2";

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gleaner"));
    command
        .args(arguments)
        .current_dir(Path::new(ROOT).join("project"))
        .env("GLEANER_HOME", Path::new(ROOT).join("state"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn gleaner(arguments: &[&str]) -> Finished {
    Finished::of(command(&[&["--json"], arguments].concat()).spawn().unwrap())
}

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// The archive, unpacked for one test run at a time.
struct Unpacked {
    _turn: File,
}

impl Unpacked {
    fn new() -> Self {
        let turn = File::open("/tmp").unwrap();
        turn.lock().unwrap();
        fs::remove_dir_all(ROOT).ok();
        fs::create_dir(ROOT).unwrap();
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2.tar.gz");
        assert!(Command::new("tar").args(["-xzf", archive, "-C", ROOT]).status().unwrap().success());
        Self { _turn: turn }
    }
}

impl Drop for Unpacked {
    fn drop(&mut self) {
        for verb in ["cancel", "shutdown"] {
            command(&[verb]).output().ok();
        }
        fs::remove_dir_all(ROOT).ok();
    }
}

#[test]
fn a_store_of_format_2_opens_whole_and_nothing_runs_again() {
    let _unpacked = Unpacked::new();
    let sweeps = gleaner(&["status"]).exits(0)["sweeps"].clone();
    let states =
        Vec::from_iter(sweeps.as_array().unwrap().iter().map(|sweep| (text(&sweep["name"]), text(&sweep["state"]))));
    assert_eq!(states, [("finished", "done"), ("again", "done"), ("failed", "failed"), ("live", "paused")]);
    let history = String::from_utf8(command(&["history", "export"]).output().unwrap().stdout).unwrap();
    assert_eq!(history.lines().filter(|row| row.contains("ws1")).count(), 3, "{history}");
    let tables =
        || ["1", "2"].map(|sweep| gleaner(&["results", sweep, "--value", "score"]).exits(0)["results"].clone());
    let before = tables();
    for table in &before {
        let scores = Value::from_iter(table.as_array().unwrap().iter().map(|row| row["values"]["score"].clone()));
        assert_eq!(scores, json!([10, 20, 30, null, 10, 40]));
    }

    let again = gleaner(&["run", "finished.xml"]);
    assert!(again.stderr.contains("score=40"), "{}", again.stderr);
    assert_eq!(counts(&again.exits(0)), [0, 6, 0, 0]);
    fs::write(Path::new(ROOT).join("go"), "").unwrap();
    gleaner(&["retry", "failed"]).exits(0);
    assert_eq!(counts(&gleaner(&["wait", "failed"]).exits(0)), [2, 0, 0, 0]);
    gleaner(&["resume", "live"]).exits(0);
    assert_eq!(counts(&gleaner(&["wait", "live"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!([read("ran"), read("project/live/last")], ["6\ncount from 7\n", "score=70\n7\n"]);

    fs::write(Path::new(ROOT).join("project/lib/factor"), "100").unwrap();
    assert!(gleaner(&["run", "finished.xml"]).exits(2).to_string().contains("`lib/factor` has changed"));
    assert_eq!(counts(&gleaner(&["run", "finished.xml", "--rerun-changed"]).exits(0)), [6, 0, 0, 0]);
    assert_eq!((tables(), read("project/out/1").as_str()), (before, "score=100\n"));
}
