//! Sweeps over real sshd hosts.

mod gateways;
mod logins;

use std::fs;

use rustix::process::Signal;

use crate::support::{Finished, Lab, Login, Pool, contents, wait_until};
use crate::{AWKWARD, counts, processes_with, signal, text};

/// Only the cached agent and inputs may stay.
#[track_caller]
fn assert_nothing_is_left(pool: &Pool, hosts: usize) {
    for home in (0..hosts).map(|host| pool.home(host)) {
        assert_eq!(processes_with(&format!("HOME={}", home.display())), [""; 0]);
        let is_litter = |path: &String| {
            !path.contains("/agents")
                && !path.contains("gleaner/cache")
                && ![".cache", ".cache/gleaner", ".bashrc"].contains(&path.as_str())
        };
        assert_eq!(Vec::from_iter(contents(&home).into_iter().filter(is_litter)), [""; 0]);
    }
}

/// Each awkward value goes to each host as an argument, in shell text, in the environment and in a file name.
fn awkward_sweep(lab: &Lab, compute: &str, hosts: &str, values: &[&str]) {
    lab.write("values.txt", &values.join("\n"));
    lab.write("data/deep/shared file", "shared\n");
    lab.write(
        "bin/show",
        "#!/bin/sh\n{ printf '%s\\n' \"$1\" \"$GLEANER_PARAM_v\" \"$HOME\"; cat data/deep/*; } >\"$2\"\n",
    );
    lab.sweep(&format!(
        r#"{compute}<tasks><sweep host="{{h}}"><param name="h" values="{hosts}"/><param name="v" lines="values.txt"/>
        <task executable="bin/show" arguments="{{v}} out/{{h}}/{{v}}.txt" input="data/" output="out/{{h}}/{{v}}.txt"/>
        <task shell="printf '%s|' {{v}} '{{v}}' &quot;{{v}}&quot;" stdout="shell/{{h}}/{{v}}"/>
        </sweep></tasks>"#
    ));
}

fn assert_awkward_outputs(lab: &Lab, pool: &Pool, hosts: usize, values: &[&str]) {
    for (host, value) in (0..hosts).flat_map(|host| values.iter().map(move |value| (host, value))) {
        assert_eq!(
            lab.read(&format!("out/h{host}/{value}.txt")),
            format!("{value}\n{value}\n{}\nshared\n", pool.home(host).display())
        );
        assert_eq!(lab.read(&format!("shell/h{host}/{value}")), format!("{value}|").repeat(3));
    }
    assert_nothing_is_left(pool, hosts);
}

#[test]
fn awkward_values_reach_three_kinds_of_host_and_nothing_is_left_behind() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet, Login::Noisy, Login::Tcsh]));
    awkward_sweep(&lab, &pool.compute(&["cpus='3'"; 3]), "h0 h1 h2", &AWKWARD);
    let run = lab.run(&["run", "s.xml"]);
    assert!(!run.stderr.contains("plain sh"), "{}", run.stderr);
    assert_eq!(counts(&run.exits(0)), [54, 0, 0, 0]);
    assert_awkward_outputs(&lab, &pool, 3, &AWKWARD);
    assert_eq!(contents(&lab.state().join("runs")), [""; 0]);
    assert_eq!(pool.log(0).matches("Accepted publickey").count(), 1, "one session carries everything");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 54, 0, 0]);
}

#[test]
fn plain_sh_stands_in_where_the_agent_cannot_run() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Noisy, Login::Tcsh]));
    lab.write("foreign", "\x7fELF\x01 for another machine");
    let values = [AWKWARD.join(" ")];
    awkward_sweep(&lab, &pool.compute(&["agent='foreign' cpus='2'"; 2]), "h0 h1", &[&values[0]]);
    let run = lab.run(&["run", "s.xml"]);
    assert!(
        run.stderr.contains("h0: no agent can run there") && run.stderr.contains("its load is not measured"),
        "{}",
        run.stderr
    );
    assert_eq!(counts(&run.exits(0)), [4, 0, 0, 0]);
    assert_awkward_outputs(&lab, &pool, 2, &[&values[0]]);
}

#[test]
fn large_files_go_once_to_each_disk_by_scp_or_else_over_the_session() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet, Login::Quiet, Login::Noisy]));
    let big: String = (0..700_000).map(|line| format!("{line}\n")).collect();
    lab.write("big", &big);
    let (shared, compute) = (lab.folder.with_file_name("shared"), pool.compute(&["disk='d'", "disk='d'", ""]));
    lab.sweep(&format!(
        r#"<storage><disk id="d" datadir="{}"/></storage>{compute}<tasks><sweep host="{{h}}"><param name="h" values="h0 h1 h2"/>
        <param name="n" range="1..2"/><task shell="wc -l &lt;big; echo spoiled >big" input="big" stdout="{{h}}-{{n}}"/></sweep>
        <task host="h2" executable="cp" arguments="big back" input="big" output="back"/></tasks>"#,
        shared.display()
    ));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [7, 0, 0, 0]);
    assert!(["h0-1", "h0-2", "h1-1", "h1-2", "h2-1", "h2-2"].iter().all(|name| lab.read(name) == "700000\n"));
    assert!(lab.read("back") == big);
    let copies = |host| pool.log(host).matches("Accepted publickey").count() - 1;
    assert_eq!([copies(0) + copies(1), copies(2)], [1, 1], "the noisy host's scp is tried once");
    assert_eq!(contents(&shared).len(), 4, "only the cache stays, with its marker and one entry");
}

#[test]
fn hosts_that_cannot_be_used_are_named_and_the_rest_carry_on() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    lab.write("tools/only-here", "#!/bin/sh\necho ran\n");
    let config = fs::read_to_string(pool.config()).unwrap();
    let port = config.lines().nth(1).unwrap();
    lab.write("config", &format!("Host stranger\n{port}\n  HostKeyAlias unknown\nHost down\n  Port 1\n{config}"));
    let hosts =
        ["h1", "down", "stranger"].map(|name| format!("<host id='{name}'><ssh server='{name}'/></host>")).concat();
    lab.sweep(&format!(
        r#"<compute config="config"><host id="h0" setup="source /dev/null; PATH='${{LAB}}/tools':$PATH"><ssh server="h0"/></host>{hosts}
        <host id="broken" setup="echo no such module >&amp;2; false"><ssh server="h1"/></host></compute>
        <tasks><sweep><param name="n" range="1..4"/><task executable="only-here" stdout="{{n}}"/></sweep></tasks>"#
    ));
    // A fixed plan waits to hear from every host.
    let run = lab.run(&["run", "s.xml", "--policy", "ghs"]).exits(0);
    assert_eq!((counts(&run), lab.read("4").as_str()), ([4, 0, 0, 0], "ran\n"));
    for (host, complaint) in
        (1..).zip(["`only-here` is not installed", "Connection refused", "accept its host key", "no such module"])
    {
        assert!(text(&run["hosts"][host]["problem"]).contains(complaint), "{}", run["hosts"]);
    }

    let doctor = lab.run(&["host", "doctor", "s.xml"]).exits(3);
    assert_eq!((&doctor["hosts"][0]["agent"], &doctor["hosts"][0]["problem"]), (&true.into(), &().into()));
    assert!(doctor["hosts"][1]["warnings"].to_string().contains("`only-here` is not installed"));
    let nobody = lab.run(&["run", "--hosts", "down", "--ssh-config", "config", "--", "true"]).exits(3);
    assert!(text(&nobody["errors"][0]["message"]).contains("Connection refused"));
}

#[test]
fn an_idle_host_takes_the_work_of_one_that_is_stuck() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    // Each host starts one task. h1's then lasts until h0 has done all the others.
    let script = r#"touch "$LAB/$GLEANER_HOST"; until [ -e "$LAB/h1" ]; do sleep 0.05; done
        while [ $GLEANER_HOST = h1 ] &amp;&amp; [ $(ls "$LAB/out" | wc -l) -lt 9 ]; do sleep 0.05; done; echo $GLEANER_HOST"#;
    lab.sweep(&format!(
        "{}<tasks><env name='LAB' value='${{LAB}}'/><sweep><param name='n' range='1..10'/><task shell='{}' stdout='out/{{n}}' replicate='no'/></sweep></tasks>",
        pool.compute(&[""; 2]),
        script.replace('\n', ";")
    ));
    fs::create_dir(lab.folder.join("out")).unwrap();
    let run = lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!([0, 1].map(|host| run["hosts"][host]["done"].as_u64().unwrap()), [9, 1]);
}

#[test]
fn a_killed_agent_leaves_nothing_and_its_task_runs_again_without_a_retry() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    lab.write("task", "#!/bin/sh\nif mkdir \"$LAB/first\"; then setsid sleep 600 & echo $PPID >\"$LAB/agent\"; sleep 600; fi 2>/dev/null; echo ok\n");
    lab.sweep(&format!(
        "{}<tasks><task executable='./task' stdout='out'><env name='LAB' value='${{LAB}}'/></task></tasks>",
        pool.compute(&[""])
    ));
    let run = lab.start(&["run", "s.xml"]);
    let agent = || fs::read_to_string(lab.folder.join("agent")).ok()?.trim().parse().ok();
    wait_until("the task runs", || agent().is_some());
    signal(agent().unwrap(), Signal::KILL);
    let run = Finished::of(run);
    assert!(run.stderr.contains("h0: disconnected"), "{}", run.stderr);
    assert_eq!((counts(&run.exits(0)), lab.read("out").as_str()), ([1, 0, 0, 0], "ok\n"));
    assert_nothing_is_left(&pool, 1);
}
