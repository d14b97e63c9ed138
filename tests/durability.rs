//! Nothing is lost when the service, an agent or a connection goes away, or a disk fills.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::soak::{Victim, soak};
use crate::support::{Finished, Lab, Login, Pool, contents, processes_with, wait_until};
use crate::{begun, counts, signal, text};

/// Each task notes that it began, and waits for its own file or for `go`.
fn gated(lab: &Lab, compute: &str, tasks: usize, attributes: &str) {
    lab.write("task", "#!/bin/sh\necho \"$1\" >>\"$LAB/begun\"; until [ -e \"$LAB/go\" ] || [ -e \"$LAB/go$1\" ]; do sleep 0.02; done; echo \"$1\"\n");
    lab.sweep(&format!(
        "{compute}<tasks><env name='LAB' value='${{LAB}}'/><sweep><param name='x' range='1..{tasks}'/>
        <task executable='./task' arguments='{{x}}' stdout='out/{{x}}' {attributes}/></sweep></tasks>"
    ));
}

/// Submits it, and waits until hosts hold all of its tasks.
fn hand_out(lab: &Lab, running: usize, tasks: u64) {
    lab.run(&["submit", "s.xml"]).exits(0);
    let held = || {
        lab.api("GET", "/hosts", "").1["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|host| host["queued"].as_u64().unwrap() + host["running"].as_u64().unwrap())
            .sum::<u64>()
    };
    wait_until("hosts hold every task", || begun(lab) == running && held() == tasks);
}

fn is_quiet(pool: &Pool, host: usize) -> bool {
    processes_with(&format!("HOME={}", pool.home(host).display())).is_empty()
}

#[test]
fn a_short_soak_ends_with_every_output_right_and_no_stray_process() {
    let soaked = soak(300, 15, &[Victim::Service, Victim::Agent, Victim::Connection], 1);
    assert!(soaked.kills.len() >= 10 && soaked.wrong_outputs == 0 && soaked.strays.is_empty(), "{soaked:?}");
}

#[test]
fn killing_only_the_service_repeats_no_task() {
    let soaked = soak(200, 8, &[Victim::Service], 2);
    assert!(
        soaked.kills.len() >= 5 && soaked.wrong_outputs + soaked.repeats == 0 && soaked.strays.is_empty(),
        "{soaked:?}"
    );
}

#[test]
fn hosts_work_on_while_the_service_is_frozen_and_the_results_arrive_afterwards() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    gated(&lab, &pool.compute(&[""; 2]), 20, "");
    hand_out(&lab, 2, 20);
    let service = lab.service().unwrap();
    signal(service, Signal::STOP);
    lab.write("go", "");
    wait_until("every task has run", || begun(&lab) == 20);
    assert!(!lab.folder.join("out").exists());
    signal(service, Signal::CONT);
    assert_eq!(
        (counts(&lab.run(&["wait"]).exits(0)), begun(&lab), lab.read("out/20")),
        ([20, 0, 0, 0], 20, "20\n".into())
    );
}

#[test]
fn questions_are_answered_while_a_commit_waits_and_show_a_change_once_that_is_confirmed() {
    let lab = Lab::new();
    gated(&lab, "<compute><host id='h' cpus='1'/></compute>", 2, "id='t{x}'");
    lab.run(&["submit", "s.xml"]).exits(0);
    let get = |path: &str| {
        let (status, document) = lab.api("GET", path, "");
        assert_eq!(status, 200, "{path}: {document}");
        document
    };
    let status = || get("/sweeps/s");
    wait_until("the first task runs", || begun(&lab) == 1);
    // The plan may put either task first.
    let (done, running) = if lab.read("begun").starts_with('1') { ("t1", "t2") } else { ("t2", "t1") };
    lab.write(&format!("go{}", &done[1..]), "");
    wait_until("one task is done and one runs", || status()["done"] == 1 && status()["running"] == 1);

    let other_writer = rusqlite::Connection::open(lab.state().join("gleaner.db")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut pause = lab.start(&["pause", "s"]);
    wait_until("the loop has stopped publishing", || {
        let before = status();
        std::thread::sleep(Duration::from_millis(1500));
        status() == before
    });
    assert_eq!(lab.run(&["status", "s"]).exits(0)["state"], "running");
    assert_eq!(get("/sweeps")["sweeps"][0]["running"], 1);
    assert_eq!(get("/health")["status"], "ok");
    assert_eq!(get("/hosts")["hosts"][0]["running"], 1);
    assert_eq!(get("/queue")["sweeps"][0]["name"], "s");
    assert_eq!(get("/load")["hosts"][0]["id"], "h");
    assert_eq!(get("/sweeps/s/tasks?state=running")["tasks"][0]["id"], running);
    assert_eq!(get(&format!("/sweeps/s/results?task={done}"))["results"][0]["outcome"], "done");
    assert_eq!(get("/sweeps/s/summary")["done"], 1);
    assert_eq!(get("/sweeps/s/timeline")["running"]["task"].as_array().unwrap().len(), 1);
    assert_eq!(lab.run(&["logs", "s", done]).exits(0)["tasks"][0]["stdout"], format!("{}\n", &done[1..]));
    for path in ["/metrics", "/hosts/h/backtest", "/sweeps/s/layout", "/sweeps/s/report"] {
        get(path);
    }
    for (selection, first) in
        [(String::new(), "s is running.".into()), (format!("?task={running}"), format!("{running} is running."))]
    {
        let reasons = get(&format!("/sweeps/s/why{selection}"))["reasons"].as_array().unwrap().clone();
        assert!(reasons[0] == first && text(reasons.last().unwrap()).contains("is busy"), "{reasons:?}");
    }
    assert!(pause.try_wait().unwrap().is_none(), "the pause was confirmed before it was stored");

    drop(other_writer);
    Finished::of(pause).exits(0);
    assert_eq!(status()["state"], "paused");
    lab.run(&["cancel", "s"]).exits(0);
}

#[test]
fn results_outlast_both_the_service_and_the_agent_and_a_sweep_outlasts_its_files() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    gated(&lab, &pool.compute(&[""]), 5, "");
    hand_out(&lab, 1, 5);
    signal(lab.service().unwrap(), Signal::KILL);
    ["s.xml", "task"].iter().for_each(|name| fs::remove_file(lab.folder.join(name)).unwrap());
    lab.write("go", "");
    wait_until("the agent has done all and left", || begun(&lab) == 5 && is_quiet(&pool, 0));
    assert_eq!(
        (counts(&lab.run(&["wait", "s"]).exits(0)), begun(&lab), contents(&lab.folder.join("out")).len()),
        ([5, 0, 0, 0], 5, 5)
    );
    lab.run(&["shutdown"]).exits(0);
    assert!(
        contents(&pool.home(0)).iter().all(|path| !path.contains("work") && !path.contains("sessions")),
        "{:?}",
        contents(&pool.home(0))
    );
}

#[test]
fn a_cancel_that_starts_the_service_keeps_what_is_done_and_stops_the_rest() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    gated(&lab, &pool.compute(&["cpus='2'"]), 2, "");
    hand_out(&lab, 2, 2);
    signal(lab.service().unwrap(), Signal::KILL);
    lab.write("go1", "");
    let tasks = || processes_with(&format!("LAB={}", lab.folder.display()));
    wait_until("the first has ended", || contents(&pool.home(0)).iter().any(|path| path.ends_with("result.json")));
    let cancelled = lab.run(&["cancel"]).exits(0);
    assert_eq!((&cancelled["done"], &cancelled["cancelled"]), (&1.into(), &1.into()));
    assert!(tasks().iter().all(|task| !task.contains("task 2")), "{:?}", tasks());
}

#[test]
fn the_ssh_agent_of_a_later_login_stands_in_for_one_that_has_gone() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    let (config, key) = (fs::read_to_string(pool.config()).unwrap(), pool.config().with_file_name("client"));
    let by_agent = config.replace("IdentityAgent none", "").replace("/client\n", "/client.pub\n");
    fs::write(pool.config(), by_agent).unwrap();
    lab.sweep(&format!("{}<tasks><task executable='true'/></tasks>", pool.compute(&[""])));
    let with_agent = |socket: &str, arguments: &[&str]| {
        Finished::of(lab.command(arguments).env("SSH_AUTH_SOCK", key.with_file_name(socket)).spawn().unwrap())
    };
    with_agent("gone", &["--json", "submit", "s.xml"]).exits(0);
    wait_until("it is refused", || lab.printed(&["why"]).contains("denied"));

    let (socket, mut agent) = (key.with_file_name("later"), Command::new("ssh-agent"));
    let mut agent = agent.args(["-D", "-a"]).arg(&socket).stdout(Stdio::null()).spawn().unwrap();
    let add = || Command::new("ssh-add").arg(&key).env("SSH_AUTH_SOCK", &socket).output().unwrap().status.success();
    wait_until("it has the key", add);
    let waited = with_agent("later", &["--json", "wait", "--timeout", "30s"]);
    agent.kill().and_then(|()| agent.wait()).unwrap();
    assert_eq!(counts(&waited.exits(0)), [1, 0, 0, 0]);
}

#[test]
fn a_run_that_is_killed_goes_on_and_the_next_joins_it() {
    let lab = Lab::new();
    gated(&lab, "<compute><host id='h' cpus='2'/></compute>", 4, "");
    let mut first = lab.start(&["run", "s.xml"]);
    wait_until("two tasks run", || begun(&lab) == 2);
    first.kill().and_then(|()| first.wait()).unwrap();
    signal(lab.service().unwrap(), Signal::KILL);
    let second = lab.start(&["run", "s.xml"]);
    wait_until("its attempts are adopted", || {
        lab.service().is_some() && lab.run(&["status", "s"]).json["running"] == 2
    });
    lab.write("go", "");
    assert_eq!((counts(&Finished::of(second).exits(0)), begun(&lab)), ([4, 0, 0, 0], 4));
}

#[test]
fn when_its_lease_ends_an_agent_ends_its_guests_and_keeps_its_results() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    gated(&lab, &pool.compute(&["lease='4s' cpus='2'"]), 2, "");
    hand_out(&lab, 2, 2);
    signal(lab.service().unwrap(), Signal::KILL);
    lab.write("go1", "");
    wait_until("the agent has given up", || is_quiet(&pool, 0));
    lab.write("go", "");
    lab.run(&["wait"]).exits(0);
    assert_eq!(Vec::from_iter(lab.read("begun").lines().skip(2)), ["2"]);
}

#[test]
fn a_host_that_vanishes_keeps_its_task_and_rejoins_by_itself() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    let config = fs::read_to_string(pool.config()).unwrap();
    gated(&lab, &pool.compute(&[""]), 2, "replicate='no'");
    hand_out(&lab, 1, 2);
    fs::write(pool.config(), format!("Port 1\n{config}")).unwrap();
    lab.connections().into_iter().for_each(|ssh| signal(ssh, Signal::KILL));
    wait_until("it says why", || lab.printed(&["why"]).contains("Connection refused"));
    assert!(lab.printed(&["why", "task#1"]).contains("h0, which is disconnected"));
    lab.write("go", "");
    fs::write(pool.config(), config).unwrap();
    assert_eq!((counts(&lab.run(&["wait"]).exits(0)), begun(&lab)), ([2, 0, 0, 0], 2));
}

#[test]
fn a_task_that_was_cancelled_out_of_reach_starts_again_only_once_its_host_has_ended_it() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    let config = fs::read_to_string(pool.config()).unwrap();
    gated(&lab, &pool.compute(&[""]), 1, "");
    hand_out(&lab, 1, 1);
    fs::write(pool.config(), format!("Port 1\n{config}")).unwrap();
    lab.connections().into_iter().for_each(|ssh| signal(ssh, Signal::KILL));
    wait_until("it says why", || lab.printed(&["why"]).contains("Connection refused"));
    lab.run(&["cancel"]).exits(0);
    lab.run(&["shutdown"]).exits(0);

    gated(&lab, "", 1, "");
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("it says why", || lab.printed(&["why"]).contains("may still be running on h0, which is out of reach"));
    assert_eq!(begun(&lab), 1);
    fs::write(pool.config(), config).unwrap();
    lab.write("other.xml", &format!("<apst>{}<tasks><task shell='true'/></tasks></apst>", pool.compute(&[""])));
    lab.run(&["run", "other.xml"]).exits(0);
    wait_until("it begins again", || begun(&lab) == 2);
    lab.write("go", "");
}

#[test]
fn a_host_that_is_out_of_reach_holds_a_short_task_for_a_quarter_of_an_hour_even_after_a_restart() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let config = fs::read_to_string(pool.config()).unwrap();
    gated(&lab, &pool.compute(&["cpus='1'"; 2]), 1, "cost='1m'");
    hand_out(&lab, 1, 1);
    fs::write(pool.config(), format!("Port 1\n{config}")).unwrap();
    for is_restarted in [false, true] {
        if is_restarted {
            signal(lab.service().unwrap(), Signal::KILL);
            wait_until("the service is gone", || lab.service().is_none());
        } else {
            lab.connections().into_iter().for_each(|ssh| signal(ssh, Signal::KILL));
        }
        wait_until("it says how long", || {
            let said = lab.printed(&["why", "s", "task#1"]);
            said.contains("waits up to 15m") || said.contains("waits up to 14m")
        });
    }
    lab.write("go", "");
    fs::write(pool.config(), config).unwrap();
    assert_eq!((counts(&lab.run(&["wait"]).exits(0)), begun(&lab)), ([1, 0, 0, 0], 1));
}

#[test]
fn a_broken_host_is_quarantined_and_costs_no_task() {
    let lab = Lab::new();
    lab.sweep(
        r#"<compute cpus="1"><host id="good"/><host id="broken"/></compute><tasks><sweep><param name="x" range="1..30"/>
        <task shell='[ $GLEANER_HOST = good ] || { touch "$LAB/met"; exit 1; }; until [ -e "$LAB/met" ]; do sleep 0.1; done; sleep 0.1'/></sweep></tasks>"#,
    );
    let run = lab.run(&["run", "s.xml"]);
    assert!(run.stderr.contains("succeed elsewhere"), "{}", run.stderr);
    assert_eq!(counts(&run.exits(0)), [30, 0, 0, 0]);
}

#[test]
fn clean_does_not_wait_for_a_store_that_cannot_be_written() {
    let script = r#"mkdir "$GLEANER_HOME" && mount -t tmpfs -o size=16M none "$GLEANER_HOME" || exit
        "$0" submit --shell "touch '$PWD/begun'; until [ -e '$PWD/go' ]; do sleep 0.02; done"
        until [ -e begun ]; do sleep 0.02; done
        cat /dev/zero >"$GLEANER_HOME/junk" 2>/dev/null; touch go
        until "$0" status touch 2>&1 | grep -i 'full'; do sleep 0.1; done
        timeout 40 "$0" clean --logs; echo "clean exits with $?"
        rm "$GLEANER_HOME/junk"; "$0" wait; echo "wait exits with $?"; "$0" shutdown"#;
    let Some(said) = Lab::new().in_namespace(script) else { return };
    assert!(said.contains("clean exits with 0") && said.contains("wait exits with 0"), "{said}");
}

#[test]
fn outputs_wait_on_their_host_while_the_disk_is_full() {
    let script = r#"mkdir out && mount -t tmpfs -o size=256k none out && { cat /dev/zero >out/junk; } 2>/dev/null
        "$0" submit --stdout out/result --shell 'seq 20000' && until "$0" status seq | grep 'is paused.*No space'; do sleep 0.1; done
        rm out/junk && "$0" wait && wc -l <out/result; "$0" shutdown"#;
    let Some(said) = Lab::new().in_namespace(script) else { return };
    assert!(said.contains("no room for its outputs") && said.contains("\n20000\n"), "{said}");
}

#[test]
fn a_damaged_store_is_refused_and_left_as_it_is() {
    let lab = Lab::new();
    lab.run(&["run", "--", "true"]).exits(0);
    let path = lab.state().join("gleaner.db");
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..].fill(0xa5);
    fs::write(&path, &bytes).unwrap();
    assert!(text(&lab.run(&["status"]).exits(3)["errors"][0]["message"]).contains("is damaged"));
    assert!(fs::read(path).unwrap() == bytes);
}
