//! Tasks that hang: how they are named and ended, and timeouts such as `5x`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{Lab, Login, Pool, wait_until};
use crate::{counts, number, text};

const AGENT_OR_NONE: [&str; 2] = ["cpus='6'", "cpus='6' agent='/bin/false'"];

fn hanging(lab: &Lab, sweep: &str) -> Vec<String> {
    let status = lab.run(&["status", sweep]).exits(0);
    let mut tasks = Vec::from_iter(status["hanging"].as_array().unwrap().iter().map(|it| text(&it["task"]).to_owned()));
    tasks.sort();
    tasks
}

fn running(lab: &Lab, sweep: &str) -> Vec<Value> {
    lab.run(&["status", sweep, "--state", "running"]).exits(0)["tasks"].as_array().unwrap().clone()
}

#[test]
fn a_task_far_beyond_its_prediction_is_named_everywhere_with_a_command_that_ends_it() {
    let lab = Lab::new();
    lab.sweep(
        r#"<compute><host id='h' cpus='2' speed='1'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>
        <tasks><task id="-it's#1" executable='sleep' arguments='600' cost='1s'/><task executable='true' cost='1s'/></tasks>"#,
    );
    let notify = r#"echo "$GLEANER_EVENT: $GLEANER_MESSAGE" >>told"#;
    lab.run(&["submit", "s.xml", "--name", "s", "--deadline", "1h", "--notify", notify]).exits(0);
    wait_until("it is named", || hanging(&lab, "s") == ["-it's#1"]);

    let status = lab.run(&["status", "s"]).exits(0);
    let command = text(&status["hanging"][0]["command"]);
    assert!(status["forecast"].is_null() && status["chance"]["probability"].is_null(), "{status}");
    let mut waiter = lab.command(&["wait", "s"]).spawn().unwrap();
    let mut lines = BufReader::new(waiter.stderr.take().unwrap()).lines().map(Result::unwrap);
    let progress = lines.find(|line| line.starts_with("1/2 ")).unwrap();
    let views: [&[&str]; 7] = [
        &["status"],
        &["status", "s"],
        &["status", "s", "--state", "running"],
        &["why", "s"],
        &["why", "s", "--", "-it's#1"],
        &["forecast"],
        &["plan"],
    ];
    for shown in views.map(|view| lab.printed(view)).into_iter().chain([progress]) {
        assert!(shown.contains("may hang") && shown.contains(command), "{shown}");
        assert!(!shown.contains("to go") && !shown.contains("ends in") && !shown.contains("99%"), "{shown}");
    }
    let attempt = &running(&lab, "s")[0]["attempts"][0];
    assert!(number(&attempt["elapsed"]) >= 10.0 && number(&attempt["cpu"]) < 1.0, "{attempt}");
    assert_eq!((&attempt["predicted"], &attempt["may_hang"]), (&json!(1.0), &json!(true)));
    let table = lab.printed(&["status", "s", "--state", "running"]);
    assert!(table.lines().next().unwrap().split_whitespace().skip(4).eq(["time", "predicted", "CPU"]), "{table}");
    wait_until("the user is told", || lab.folder.join("told").exists() && lab.read("told").contains(command));

    lab.paste(command);
    let ended = lab.run(&["wait", "s", "--timeout", "100s"]).json;
    assert_eq!((&ended["done"], &ended["interrupted"]), (&json!(1), &json!(1)));
    waiter.wait().unwrap();
}

#[test]
fn a_silent_task_is_named_unless_it_sleeps_as_its_siblings_do() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet; 2]);
    // This one prints, and that one writes a file. Neither takes any CPU time to speak of.
    lab.write(
        "work",
        "#!/bin/sh\ncase $1 in mute) sleep 600 ;; printer) while sleep 2; do echo; done ;;\n\
         writer) while sleep 2; do echo >>notes; done ;; esac\n",
    );
    lab.sweep(&format!(
        "{}<tasks cost='1h' host='{{h}}'>
        <sweep><param name='h' values='h0 h1'/><param name='kind' values='mute printer writer'/>
            <task id='{{h}}-{{kind}}' executable='./work' arguments='{{kind}}'/></sweep>
        <sweep><param name='h' values='h0 h1'/><param name='n' range='1..2'/><task executable='sleep' arguments='600'/></sweep>
        </tasks>",
        pool.compute(&AGENT_OR_NONE)
    ));
    lab.run(&["submit", "s.xml", "--name", "s"]).exits(0);
    wait_until("both mute tasks are named", || {
        hanging(&lab, "s").iter().filter(|it| it.ends_with("mute")).count() == 2
    });
    assert_eq!((hanging(&lab, "s"), running(&lab, "s").len()), (vec!["h0-mute".into(), "h1-mute".into()], 10));
    assert!(lab.printed(&["why", "s"]).contains("h1-mute may hang on h1: it has used no CPU and written nothing for"));
}

#[test]
fn a_relative_timeout_ends_a_task_that_began_before_anything_was_predicted() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet; 2]);
    // The others end only once both hanging tasks have begun.
    let task = r#"if [ {x} = 1 ]; then touch "$LAB/{h}"; sleep 600; fi; until [ -e "$LAB/{h}" ]; do sleep 0.1; done"#;
    lab.sweep(&format!(
        "{}<tasks><env name='LAB' value='${{LAB}}'/><sweep><param name='x' range='1..8'/><param name='h' values='h0 h1'/>
        <task id='{{h}}-{{x}}' shell='{task}' host='{{h}}' timeout='5x'/></sweep></tasks>",
        pool.compute(&AGENT_OR_NONE)
    ));
    lab.run(&["submit", "s.xml", "--policy", "workqueue"]).exits(0);
    let ended = lab.run(&["wait", "--timeout", "400s"]).exits(1);
    assert_eq!(counts(&ended), [14, 0, 2, 0]);
    for failure in ended["failures"].as_array().unwrap() {
        let reason = text(&failure["reason"]);
        assert!(text(&failure["task"]).ends_with("-1"), "{failure}");
        assert!(reason.starts_with("timed out after ") && reason.contains("5x its predicted time of "), "{reason}");
    }
}

#[test]
fn a_relative_timeout_has_a_floor_and_needs_no_service_once_it_is_known() {
    let lab = Lab::new();
    let task = r#"trap 'touch "$LAB/ended"; exit 1' TERM; touch "$LAB/begun"; sleep 600 & wait"#;
    let flags = json!({ "cost": "10ms", "timeout": "5x", "shell": task });
    let environment = json!({ "LAB": lab.folder, "PATH": "/usr/bin:/bin" });
    lab.run(&["status"]).exits(0);
    let body = json!({ "sweep": { "folder": lab.folder, "flags": flags, "environment": environment } });
    assert!(lab.api("POST", "/sweeps", &body.to_string()).0 < 300);
    wait_until("it runs", || lab.folder.join("begun").exists());
    lab.run(&["shutdown"]).exits(0);
    wait_until("its host has ended it", || lab.folder.join("ended").exists());
    let ended = lab.run(&["wait", "--timeout", "100s"]).exits(1);
    assert!(
        text(&ended["failures"][0]["reason"]).starts_with("timed out after 10s, the least limit, as 5x"),
        "{ended}"
    );

    let errors = &lab.run(&["check", "--timeout", "0.5x", "--", "true"]).exits(2)["errors"];
    assert!(text(&errors[0]["message"]).contains("`0.5x` is not a multiple above 1"), "{errors}");
}

#[test]
fn a_task_that_is_paused_neither_hangs_nor_times_out() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='h' cpus='1' speed='1'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>",
    );
    let until = |file| format!(r#"until [ -e "$LAB/{file}" ]; do sleep 0.2; done"#);
    lab.run(&["submit", "s.xml", "--name", "s", "--cost", "6s", "--timeout", "3x", "--shell", &until("go")]).exits(0);
    wait_until("it runs", || running(&lab, "s").len() == 1);
    lab.run(&["submit", "s.xml", "--name", "urgent", "--urgent", "--shell", &until("over")]).exits(0);
    wait_until("it has been paused for longer than its limit", || {
        assert_eq!(hanging(&lab, "s"), [""; 0]);
        running(&lab, "s")[0]["attempts"][0]["yielded"].as_f64().is_some_and(|yielded| yielded > 20.0)
    });
    lab.write("go", "");
    lab.write("over", "");
    assert_eq!(counts(&lab.run(&["wait", "s", "--timeout", "100s"]).exits(0)), [1, 0, 0, 0]);
}
