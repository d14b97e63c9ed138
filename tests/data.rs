//! Each disk's cache of inputs, and the transfers that fill it.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::support::sharing::{share, upload_agents, write_noise};
use crate::support::{Lab, Login, Pool, Wire, contents, wait_until};
use crate::{counts, number, signal};

const WORKERS: [&str; 2] = ["", "agent='/bin/false'"];
const MEGABYTE: u64 = 1 << 20;

/// On this machine, with a disk whose cache has that limit.
fn on_disk(lab: &Lab, limit: &str, worker: &str, tasks: &str) {
    lab.sweep(&format!(
        "<storage><disk id='d' datadir='disk' cache='{limit}'/></storage><compute><host id='h' cpus='1' disk='d' {worker}/></compute>
        <tasks><env name='LAB' value='${{LAB}}'/>{tasks}</tasks>"
    ));
}

fn entries(disk: &Path) -> Vec<PathBuf> {
    let is_entry = |path: &String| path.split_once("/cache/").is_some_and(|(_, name)| name.len() == 64);
    contents(disk).into_iter().filter(is_entry).map(|path| disk.join(path)).collect()
}

/// The first letter of each entry.
fn cached(lab: &Lab) -> String {
    let mut letters = Vec::from_iter(entries(&lab.folder.join("disk")).iter().map(|entry| fs::read(entry).unwrap()[0]));
    letters.sort();
    String::from_utf8(letters).unwrap()
}

#[test]
fn a_shared_input_goes_once_to_each_disk_and_not_at_all_for_a_second_sweep() {
    let shared = share(12, 16 * MEGABYTE);
    assert!((2.0..2.1).contains(&shared.copies[0]) && shared.copies[1] < 0.1, "{shared:?}");
}

#[test]
fn the_least_recently_used_entry_is_evicted_but_none_that_a_sweep_needs() {
    for worker in WORKERS {
        let lab = Lab::new();
        ["a", "b", "c"].iter().for_each(|name| lab.write(name, &name.repeat(4 << 20)));
        let read = |inputs: &str| {
            on_disk(&lab, "9M", worker, &format!("<task shell='cat {inputs} | wc -c' input='{inputs}' stdout='out'/>"));
            lab.run(&["run", "s.xml", "--rerun"]).exits(0);
            cached(&lab)
        };
        assert_eq!(["a", "b", "a", "c"].map(read), ["a", "ab", "ab", "ac"]);
        assert_eq!((read("a b c").len(), lab.read("out").trim()), (2, "12582912"));
        lab.run(&["clean"]).exits(0);
        assert_eq!(cached(&lab).len(), 2);
        lab.run(&["clean", "--cache"]).exits(0);
        assert_eq!(cached(&lab), "");
    }
}

#[test]
fn a_damaged_entry_is_sent_again_and_no_task_sees_it() {
    for worker in ["", "agent='foreign'"] {
        let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
        lab.write("foreign", "for another machine");
        lab.write("in", "sound");
        lab.write(
            "spoil",
            "#!/bin/sh\ncat in; for it in ~/.cache/gleaner/cache/?????*; do chmod u+w $it; printf wrong >$it; done",
        );
        lab.sweep(&format!(
            "{}<tasks input='in spoil' executable='sh' arguments='spoil'><task id='1' stdout='1'/><task after='1' stdout='2'/></tasks>",
            pool.compute(&[worker])
        ));
        // The second task meets the damage in the middle of a sweep, and the second sweep at its start.
        for _ in 0..2 {
            assert_eq!(counts(&lab.run(&["run", "s.xml", "--rerun"]).exits(0)), [2, 0, 0, 0]);
            assert_eq!([lab.read("1"), lab.read("2")], ["sound"; 2]);
            assert_eq!(fs::read_to_string(&entries(&pool.home(0))[0]).unwrap(), "wrong");
        }
    }
}

#[test]
fn a_large_input_goes_on_to_the_next_attempt_only_if_it_is_untouched() {
    let lab = Lab::new();
    lab.write("big", &"a".repeat(4 << 20));
    let deeds = [
        ":",
        "printf b 1&lt;>big",
        "touch -r big .t; printf b 1&lt;>big; touch -r .t big; rm .t",
        "ln big ../../../held",
        ":",
    ];
    let task = |(n, deed): (usize, &&str)| {
        let after = if n > 0 { format!("after='t{}'", n - 1) } else { String::new() };
        format!(
            "<task id='t{n}' {after} input='big' stdout='{n}' shell='head -c 1 big; stat -c \" %i %w\" big; sleep 0.05; {deed}'/>"
        )
    };
    on_disk(&lab, "1G", "", &deeds.iter().enumerate().map(task).collect::<String>());
    lab.run(&["run", "s.xml"]).exits(0);
    let seen = [0, 1, 2, 3, 4].map(|task| lab.read(&task.to_string()));
    assert!(seen.iter().all(|it| it.starts_with("a ")) && seen[0] == seen[1] && seen[3] != seen[4], "{seen:?}");
}

#[test]
fn transfers_go_on_from_where_they_broke_off_and_teach_plans_the_link() {
    const SIZE: u64 = 24 * MEGABYTE;
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    upload_agents(&lab, &pool, 1);
    write_noise(&lab, "big", SIZE);
    let (wire, compute) = (Wire::to(&pool, 0), pool.compute(&[""]));
    lab.write(
        "huge.xml",
        &format!("<apst>{compute}<files><file id='big' size='1T'/></files><tasks><task executable='true' input='big' cost='1s'/></tasks></apst>"),
    );
    let planned = || number(&lab.run(&["plan", "huge.xml"]).exits(0)["makespan"]);
    let unmeasured = planned();

    lab.sweep(&format!("{compute}<tasks><task shell='cp big back' input='big' output='back'/></tasks>"));
    wire.cut_after(SIZE * 2 / 3);
    lab.run(&["submit", "s.xml"]).exits(0);
    // Once on the way there, and once on the way back.
    for allowance in [SIZE, u64::MAX] {
        wait_until("the wire is cut", || wire.is_cut());
        signal(lab.service().unwrap(), Signal::KILL);
        wait_until("the service is gone", || lab.service().is_none());
        wire.cut_after(allowance);
        lab.run(&["status"]).exits(0);
    }
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [1, 0, 0, 0]);
    assert!(fs::read(lab.folder.join("back")).unwrap() == fs::read(lab.folder.join("big")).unwrap());
    assert!(wire.carried() < SIZE * 5 / 2, "{} bytes were carried", wire.carried());
    assert!(planned() > unmeasured + 100.0);
}
