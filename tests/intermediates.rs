//! Files that pass from task to task without being downloaded.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::sharing::upload_agents;
use crate::support::{Lab, Login, Pool, Wire, contents, wait_until};
use crate::{counts, signal, text};

/// Those that stay on the host, by name.
fn remote(pool: &Pool, host: usize) -> Vec<String> {
    let folder = pool.home(host).join(".cache/gleaner/files");
    let files = contents(&folder).into_iter().filter(|path| folder.join(path).is_file());
    files.map(|path| path.rsplit('/').next().unwrap().into()).collect()
}

#[test]
fn a_file_moves_only_for_a_reader_on_another_disk_and_goes_after_its_last() {
    const SIZE: u64 = 8_000_000;
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    upload_agents(&lab, &pool, 2);
    let wires = [0, 1].map(|host| Wire::to(&pool, host));
    lab.sweep(&format!(
        "{}<files><file id='near' download='no'/><file id='far' download='no'/><file id='final' download='no'/></files><tasks>
        <task host='h0' shell='mkdir far; head -c {SIZE} /dev/urandom >near; head -c {SIZE} /dev/urandom >far/x; : >final' output='near far final'/>
        <task host='h0' shell='wc -c &lt;near' input='near' stdout='1'/><task host='h1' shell='wc -c &lt;far/x' input='far' stdout='2'/></tasks>",
        pool.compute(&[""; 2])
    ));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!([lab.read("1"), lab.read("2")], [format!("{SIZE}\n"), format!("{SIZE}\n")]);
    assert_eq!(wires.map(|wire| wire.carried() / SIZE), [1, 1]);
    assert_eq!([remote(&pool, 0), remote(&pool, 1)], [vec!["final"], vec![]]);
}

/// `a` leads to `b`, which the last task reads on `h1` once `go` exists. Each maker notes where it ran.
fn chain(lab: &Lab, pool: &Pool, link: &str) {
    lab.write("make", "#!/bin/sh\necho $1 $GLEANER_HOST >>\"$LAB/ran\"; cat $2 </dev/null; echo $1\n");
    lab.sweep(&format!(
        "<storage><disk id='d' {link}/></storage>{}<files><file id='a' download='no'/><file id='b' download='no' size='1M'/></files>
        <tasks replicate='no'><env name='LAB' value='${{LAB}}'/>
        <task executable='./make' arguments='a' stdout='a'/><task executable='./make' arguments='b a' input='a' stdout='b'/>
        <task id='gate' host='h1' shell='until [ -e \"$LAB/go\" ]; do sleep 0.05; done'/>
        <task host='h1' after='gate' shell='cat b' input='b' stdout='result'/></tasks>",
        pool.compute(&["lease='3s' disk='d'", ""])
    ));
}

#[test]
fn a_workflow_ends_right_after_losing_the_only_host_that_holds_a_file() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let wires = [0, 1].map(|host| Wire::to(&pool, host));
    chain(&lab, &pool, "");
    wires[1].cut_after(0);
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("only `b` is left on h0", || remote(&pool, 0) == ["b"]);
    wires[0].cut_after(0);
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the service is gone", || lab.service().is_none());
    wires[1].mend();
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!([lab.read("result"), lab.read("ran")], ["a\nb\n", "a h0\nb h0\na h1\nb h1\n"]);
}

#[test]
fn a_file_that_was_changed_on_its_host_is_made_again_even_across_a_restart() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    chain(&lab, &pool, "bandwidth='1M'");
    lab.write("s.xml", &lab.read("s.xml").replace("<task executable", "<task host='h0' executable"));
    lab.write("make", &(lab.read("make") + "while [ -e \"$LAB/hold\" ]; do sleep 0.05; done\n"));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("only `b` is left on h0", || remote(&pool, 0) == ["b"]);
    fs::write(format!("{}/.cache/gleaner/files{}/b", pool.home(0).display(), lab.folder.display()), "x\ny\n").unwrap();
    lab.write("hold", "");
    lab.write("go", "");
    wait_until("`a` is being made again", || lab.read("ran").lines().count() == 3);
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the service is gone", || lab.service().is_none());
    fs::remove_file(lab.folder.join("hold")).unwrap();
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!(lab.read("result"), "a\nb\n");
}

#[test]
fn a_real_run_keeps_readers_beside_their_data_and_runs_no_duplicate() {
    for policy in ["auto", "xsufferage", "heft"] {
        let lab = Lab::new();
        lab.sweep(
            "<storage><disk id='d' datadir='d' bandwidth='1M'/><disk id='e' datadir='e' bandwidth='1M'/></storage>
            <compute cpus='1' speed='1'><host id='far' disk='d'/><host id='near' disk='e'/></compute>
            <gridinfo><mg1 host='far' utilization='0'/><mg1 host='near' utilization='0'/></gridinfo>
            <files><file id='big' download='no' size='1G'/></files><tasks cost='10s'><env name='LAB' value='${LAB}'/>
            <task shell='echo $GLEANER_HOST | tee -a \"$LAB/made\"; until [ -e \"$LAB/go\" ]; do sleep 0.05; done' stdout='big'/>
            <sweep><param name='n' range='1..4'/><task shell='echo $GLEANER_HOST' input='big' stdout='{n}'/></sweep></tasks>",
        );
        let sweep = lab.run(&["submit", "s.xml", "--policy", policy]).exits(0);
        wait_until("the maker runs", || lab.folder.join("made").exists());
        ["plan", "forecast"].iter().for_each(|command| drop(lab.run(&[command, text(&sweep["name"])]).exits(0)));
        lab.write("go", "");
        assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [5, 0, 0, 0]);
        assert_eq!(["1", "2", "3", "4"].map(|name| lab.read(name)), [(); 4].map(|()| lab.read("made")), "{policy}");
    }
}

/// `mesh` is read by a task for each `n`, of which all but the first wait for `go`.
fn meshing(lab: &Lab, maker: &str, readers: u32) {
    lab.sweep(&format!(
        "<compute><host id='h' cpus='4'/></compute><files><file id='mesh' download='no'/></files>
        <tasks replicate='no'><task shell='echo mesh >>\"$LAB/ran\"; {maker}' stdout='mesh'/><sweep><param name='n' range='1..{readers}'/>
        <task id='s{{n}}' shell='echo {{n}} >>\"$LAB/ran\"; until [ {{n}} = 1 -o -e \"$LAB/go\" ]; do sleep 0.05; done; cat mesh'
              input='mesh' stdout='{{n}}'/></sweep></tasks>"
    ));
}

#[test]
fn joining_a_live_workflow_keeps_its_files_and_their_running_readers() {
    let lab = Lab::new();
    meshing(&lab, "date +%N", 2);
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("both readers have begun", || lab.folder.join("1").exists() && lab.read("ran").contains('2'));
    meshing(&lab, "date +%N", 3);
    assert_eq!(lab.run(&["submit", "s.xml"]).exits(0)["joined"], true);
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!((lab.read("ran").lines().count(), lab.read("3")), (4, lab.read("1")));
}

#[test]
fn earlier_readers_are_outdated_only_by_a_file_that_comes_out_different() {
    for (maker, outdated) in [("echo same", json!([])), ("date +%N", json!(["s1"]))] {
        let lab = Lab::new();
        lab.write("go", "");
        meshing(&lab, maker, 1);
        lab.run(&["run", "s.xml"]).exits(0);
        meshing(&lab, maker, 2);
        let is_random = outdated != json!([]);
        assert_eq!(lab.run(&["run", "s.xml"]).exits(if is_random { 4 } else { 0 })["outdated"], outdated);
        lab.run(&["run", "s.xml"]).exits(if is_random { 2 } else { 0 });
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        assert_eq!(lab.read("1"), lab.read("2"));
    }
}

#[test]
fn a_retry_uses_a_file_that_is_still_there_and_one_that_is_wanted_here_is_made_again() {
    for (is_removed, outdated) in [(false, json!([])), (true, json!(["s1"]))] {
        let lab = Lab::new();
        meshing(&lab, "date +%N", 2);
        lab.run(&["submit", "s.xml"]).exits(0);
        wait_until("the first reader is done", || lab.run(&["status", "s"]).json["done"] == 2);
        lab.run(&["cancel"]).exits(0);
        is_removed.then(|| fs::remove_dir_all(lab.state().join("local/files")).unwrap());
        lab.write("go", "");
        lab.run(&["retry"]).exits(0);
        assert_eq!(lab.run(&["wait"]).exits(if is_removed { 4 } else { 0 })["outdated"], outdated);
        assert_eq!(lab.read("1") != lab.read("2"), is_removed);

        lab.write("s.xml", &lab.read("s.xml").replace("download='no'", ""));
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        assert_eq!([lab.read("1"), lab.read("2")], [lab.read("mesh"), lab.read("mesh")]);
    }
}
