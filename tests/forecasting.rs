//! That a forecast describes what would happen: with what is done, live, failing, cached or not yet known.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, Lab, Login, Pool, wait_until};
use crate::{counts, number, signal, text};

/// Two slots on this machine, with no owners to make a forecast uncertain.
const HOST: &str = "<compute><host id='h' cpus='2' cores='2' speed='1'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>";
const UNTIL_GO: &str = r#"until [ -e "$LAB/go" ]; do sleep 0.2; done"#;

fn lab_with_host() -> Lab {
    let lab = Lab::new();
    lab.sweep(HOST);
    lab
}

fn forecast(lab: &Lab, arguments: &[&str]) -> Value {
    lab.run(&[&["forecast"], arguments].concat()).exits(0)
}

#[track_caller]
fn assert_takes(forecast: &Value, least: f64, most: f64) {
    assert!((least..most).contains(&number(&forecast["seconds"]["p50"])), "{forecast}");
}

fn await_status(lab: &Lab, sweep: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    wait_until("the status is as expected", || {
        status = lab.run(&["status", sweep]).exits(0);
        holds(&status)
    });
    status
}

#[test]
fn it_counts_what_a_run_would_do_and_says_how_much_is_done() {
    let lab = lab_with_host();
    let sweep = |range| ["s.xml", "--param", range, "--stdout", "o{x}", "--cost", "1s", "--", "./sim"];
    let tasks = |flags: &[&str], range| {
        let document = forecast(&lab, &[flags, &sweep(range)].concat());
        [&document["task_count"], &document["done"]].map(number)
    };
    lab.write("sim", "#!/bin/sh\n");
    lab.run(&[&["run"], &sweep("x=1..2")[..]].concat()).exits(0);
    assert_eq!(
        [tasks(&[], "x=1..5"), tasks(&["--rerun"], "x=1..5"), tasks(&[], "x=1..2")],
        [[3., 2.], [5., 0.], [0., 2.]]
    );
    let shown = |range| lab.printed(&[&["forecast"], &sweep(range)[..]].concat());
    assert!(shown("x=1..5").starts_with("3 tasks on 1 host, policy auto; 2 more are done already\n"));
    assert!(shown("x=1..2").starts_with("Every task is done already (2)"));
    assert_eq!(forecast(&lab, &sweep("x=1..2"))["seconds"]["p90"], 0.0);

    lab.write("sim", "#!/bin/sh\n:\n");
    assert_eq!([tasks(&["--rerun-changed"], "x=1..5"), tasks(&["--keep"], "x=1..5")], [[5., 0.], [3., 2.]]);
}

#[test]
fn it_is_for_the_live_sweep_joins_that_as_a_run_would_and_counts_it_beside_others() {
    let lab = lab_with_host();
    assert!(lab.run(&["forecast"]).stderr.contains("no sweep is live") && !lab.state().exists());
    let sweep = |range| ["s.xml", "--param", range, "--cost", "1h", "--shell", UNTIL_GO];
    let other = ["s.xml", "--param", "y=1..40", "--cost", "3m", "--", "true"];
    assert_takes(&forecast(&lab, &other), 3599.0, 3601.0);
    lab.run(&[&["submit", "--name", "first"], &sweep("x=1..20")[..]].concat()).exits(0);
    await_status(&lab, "first", |status| status["running"] == 2 && !status["forecast"].is_null());

    for arguments in [&[][..], &["first"], &["1"], &sweep("x=1..20")] {
        let live = forecast(&lab, arguments);
        assert_eq!((&live["sweep"], &live["task_count"]), (&json!("first"), &json!(20)));
        assert_takes(&live, 35_000.0, 36_500.0);
    }
    // A larger sweep takes the live one's place, and so does not share the host with it.
    let larger = forecast(&lab, &sweep("x=1..30"));
    assert!(larger["sweep"] == "first" && text(&larger["basis"]).contains("2 running tasks"), "{larger}");
    assert_takes(&larger, 53_000.0, 54_500.0);
    // Another waits an hour for a slot, and then has half of the host.
    let beside = forecast(&lab, &other);
    assert!(beside["sweep"].is_null() && text(&beside["basis"]).contains("1 other sweep"), "{beside}");
    assert_takes(&beside, 9500.0, 11_500.0);
    assert_takes(&forecast(&lab, &[&["--what-if"], &other[..]].concat())["what_if"]["all_hosts"], 9500.0, 11_500.0);
    // Its plan is of an hour, as if it were alone, and yet has the deadline's true chance.
    let chance = |deadline| {
        lab.run(&[&["plan", "--deadline", deadline], &other[..]].concat()).exits(0)["deadline_probability"].take()
    };
    assert_eq!(["2h", "4h"].map(chance), [0.0, 1.0]);
    // One with some of its tasks waits for its end, and then does the rest.
    let behind = forecast(&lab, &sweep("x=19..24"));
    assert_eq!((&behind["task_count"], &behind["done"]), (&json!(4), &json!(0)));
    assert_takes(&behind, 42_000.0, 44_000.0);

    assert!(lab.run(&["forecast", "frist"]).stderr.contains("did you mean `first`"));
    lab.run(&[&["submit", "--name", "second"], &other[..]].concat()).exits(0);
    assert!(lab.run(&["forecast"]).stderr.contains("name one of first, second"));
}

#[test]
fn a_rival_whose_length_is_unknown_is_not_taken_to_last_for_ever_and_the_forecast_says_so() {
    let lab = lab_with_host();
    lab.run(&["submit", "--name", "unknown", "s.xml", "--param", "x=1..2", "--shell", UNTIL_GO]).exits(0);
    await_status(&lab, "unknown", |status| status["running"] == 2);
    // It takes ten hours alone, and would take twenty with half of the host.
    let own = ["s.xml", "--param", "y=1..20", "--cost", "1h", "--deadline", "15h", "--", "true"];
    let check = |forecast: &Value| {
        assert_takes(forecast, 36_000.0, 42_000.0);
        assert!(number(&forecast["seconds"]["p90"]) > 1.02 * number(&forecast["seconds"]["p10"]), "{forecast}");
        assert!(number(&forecast["deadline_probability"]) > 0.8, "{forecast}");
        assert!(text(&forecast["basis"]).contains("the length of unknown is not known yet"), "{forecast}");
        assert_eq!(forecast["caveat"], "it shares hosts with a sweep whose length is not known yet");
    };
    check(&forecast(&lab, &own));
    lab.run(&[&["submit", "--name", "own"], &own[..]].concat()).exits(0);
    check(&await_status(&lab, "own", |status| !status["forecast"].is_null())["forecast"]);
}

#[test]
fn the_service_stops_a_forecast_whose_client_has_gone() {
    let lab = lab_with_host();
    let submit = ["submit", "--name", "s", "s.xml", "--param", "x=1..200", "--cost", "1m..1h", "--shell", UNTIL_GO];
    Finished::of(lab.command(&[&["--json"], &submit[..]].concat()).env("GLEANER_LOG", "debug").spawn().unwrap())
        .exits(0);
    await_status(&lab, "s", |status| status["running"] == 2);
    // A client may go before its forecast has begun or after it is made, so each waits a little longer than the last.
    let mut patience = (0..10).cycle().map(|doublings| Duration::from_millis(5 << doublings));
    wait_until("a forecast is stopped", || {
        let mut client = UnixStream::connect(lab.state().join("service.sock")).unwrap();
        client.write_all(b"GET /api/v1/sweeps/s/forecast HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        std::thread::sleep(patience.next().unwrap());
        drop(client);
        fs::read_to_string(lab.state().join("service.log")).unwrap().contains("a forecast was stopped")
    });
    assert!(forecast(&lab, &["s"])["seconds"]["p50"].is_number());
}

#[test]
fn the_rest_of_a_pilot_is_forecast_beside_the_live_sweeps() {
    let lab = lab_with_host();
    lab.run(&["run", "--name", "trial", "--pilot", "2", "s.xml", "--param", "y=1..40", "--", "true"]).exits(0);
    lab.run(&["submit", "--name", "long", "s.xml", "--param", "x=1..20", "--cost", "1h", "--shell", UNTIL_GO]).exits(0);
    await_status(&lab, "long", |status| status["running"] == 2 && !status["forecast"].is_null());
    let (_, rest) = lab.api("GET", "/sweeps/trial/rest", "");
    assert!(text(&rest["basis"]).contains("1 other sweep"), "{rest}");
    // It waits an hour for a slot.
    assert_takes(&rest, 3000.0, 5000.0);
}

#[test]
fn hosts_that_are_one_machine_share_its_cpus_and_all_run_tasks() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let lab_with = |ids: &[&str]| {
        let slots = 4 * cpus;
        let host = |id| format!("<host id='{id}' cpus='{slots}' speed='1'><command prefix='env NAME={id}'/></host>");
        let lab = Lab::new();
        lab.sweep(&format!("<compute>{}</compute>", String::from_iter(ids.iter().map(host))));
        lab
    };
    // The forecasts are made at the end of an idle day, so that the load of other tests does not count.
    let at = (jiff::Timestamp::now().as_second() - 3600).to_string();
    let forecast_on = |ids: &[&str]| {
        let lab = lab_with(ids);
        lab.write("idle.csv", &format!("host,time,busy,interval\na,{at},0,86400\nb,{at},0,86400\n"));
        lab.run(&["history", "import", "idle.csv", "s.xml"]).exits(0);
        let tasks = ["--param", "x=1..40000", "--cost", "1m", "--", "true"];
        let made = lab.run(&[&["forecast", "s.xml", "--at", &at, "--model", "mg1"], &tasks[..]].concat());
        assert_eq!(made.stderr.contains("a and b are the same machine"), ids.len() == 2, "{}", made.stderr);
        made.exits(0)
    };
    let [alone, twins] = [&["a"][..], &["a", "b"]].map(forecast_on);
    let ratio = number(&twins["seconds"]["p50"]) / number(&alone["seconds"]["p50"]);
    assert!((0.95..1.05).contains(&ratio), "{} {}", alone["hosts"], twins["hosts"]);

    let lab = lab_with(&["a", "b"]);
    let both = r#"touch "$LAB/ran-$NAME"; until [ -e "$LAB/ran-a" ] && [ -e "$LAB/ran-b" ]; do sleep 0.2; done; : {x}"#;
    let run = lab.run(&["run", "s.xml", "--param", &format!("x=0..{}", 4 * cpus), "--shell", both]);
    assert_eq!(run.stderr.matches("are the same machine").count(), 1, "{}", run.stderr);
    run.exits(0);
}

#[test]
fn a_forecast_counts_the_slots_and_the_sweeps_that_its_machine_has_under_other_names() {
    let lab = Lab::new();
    let slots = 4 * std::thread::available_parallelism().unwrap().get();
    let host = |id: &&str| format!("<host id='{id}' cpus='{slots}' speed='1'><command prefix='env NAME={id}'/></host>");
    let submit = |name: &str, ids: &[&str]| {
        lab.sweep(&format!("<compute>{}</compute>", String::from_iter(ids.iter().map(host))));
        let param = format!("{name}=1..{}", 40 * slots);
        lab.run(&["submit", "--name", name, "s.xml", "--param", &param, "--cost", "1h", "--shell", UNTIL_GO]).exits(0);
    };
    // A slot has at most a quarter of a CPU if its host is alone, and less whatever else the machine does.
    let await_share = |name: &str, hosts: f64| {
        wait_until("the slots share the CPUs", || {
            let made = lab.run(&["forecast", name]).json;
            let is_crowded = |host: &Value| host["utilization"].as_f64() > Some(1.0 - 0.26 / hosts);
            made["hosts"].as_array().is_some_and(|all| all.iter().all(is_crowded))
        });
    };
    submit("x", &["a", "b"]);
    await_share("x", 2.0);

    // A plan of files counts no other sweep. Beside `x`, this one's tasks would have a third of what they have alone.
    lab.sweep(&format!("<compute>{}</compute>", host(&"c")));
    let param = format!("y=1..{}", 4 * slots);
    let files = |verb| lab.run(&[verb, "s.xml", "--param", &param, "--cost", "1m", "--", "true"]).exits(0);
    let counts_the_other = |forecast: &Value| forecast["basis"].as_str().is_some_and(|it| it.contains("1 other sweep"));
    assert!(counts_the_other(&files("forecast")));
    wait_until("the forecast is slowed by the live sweep", || {
        number(&files("forecast")["seconds"]["p50"]) > 2.5 * number(&files("plan")["makespan"])
    });
    submit("y", &["c"]);
    for name in ["x", "y"] {
        await_status(&lab, name, |status| counts_the_other(&status["forecast"]));
    }
}

#[test]
fn without_a_cost_it_offers_a_pilot_that_can_be_pasted_and_then_says_that_little_is_known() {
    let lab = lab_with_host();
    let script = r#"echo "it's {x}, $((1 + 1))!" *"#;
    let arguments = ["forecast", "s.xml", "--param", "x=1..4", "--stdout", "out/{x} a", "--", "sh", "-c", script];
    let shown = lab.printed(&arguments);
    let command = shown.lines().last().unwrap().trim();
    assert!(command.contains(" forecast --pilot 2 s.xml "), "{shown}");
    assert!(text(&lab.run(&arguments).exits(0)["command"]).contains(" --json forecast --pilot 2 s.xml "));

    let after = lab.paste(command);
    assert!(
        after.contains("2 more are done already")
            && after.contains("Little is known, as it rests on only 2 finished tasks"),
        "{after}"
    );
    assert!(after.contains("  about ") && !after.contains("p99"), "{after}");
    // The pasted command has run the very same tasks.
    assert_eq!(counts(&lab.run(&[&["run"], &arguments[1..]].concat()).exits(0)), [2, 2, 0, 0]);
    assert_eq!(lab.read("out/3 a"), "it's 3, 2! out\n");
}

#[test]
fn a_live_forecast_that_rests_on_little_or_is_very_wide_is_given_roughly() {
    let lab = lab_with_host();
    let caveat = |cost| forecast(&lab, &["s.xml", "--cost", cost, "--", "true"])["caveat"].clone();
    assert_eq!([caveat("1m..1h"), caveat("50m..1h")], [json!("the tasks' times are hard to foresee"), Value::Null]);

    let task = format!("[ {{x}} = 1 ] || {UNTIL_GO}");
    let flags = ["--name", "s", "--deadline", "1h", "--policy", "workqueue", "--param", "x=1..900", "--shell", &task];
    lab.run(&[&["submit", "s.xml"], &flags[..]].concat()).exits(0);
    let status = await_status(&lab, "s", |status| !status["forecast"].is_null());
    assert!(text(&status["chance"]["words"]).ends_with("0%") && status["forecast"]["caveat"].is_string(), "{status}");
    for shown in [lab.printed(&["status"]), lab.printed(&["status", "s"])] {
        assert!(shown.contains("roughly ") && shown.contains("ittle is known") && !shown.contains("p50"), "{shown}");
    }
}

#[test]
fn a_sweep_whose_tasks_all_fail_has_no_chance_wherever_one_is_shown() {
    // With a cost there is a forecast, and without one there is none. With retries, no task has failed for good yet.
    for flags in [&["--cost", "1s"][..], &["--retries", "1000"]] {
        let lab = lab_with_host();
        let sweep =
            [flags, &["s.xml", "--deadline", "30d", "--param", "x=1..900", "--shell", "sleep 0.3; false"]].concat();
        let notify = r#"echo "$GLEANER_EVENT: $GLEANER_MESSAGE" >>told"#;
        lab.run(&[&["submit", "--name", "s", "--max-fails", "none", "--notify", notify], &sweep[..]].concat()).exits(0);
        let status = await_status(&lab, "s", |status| status["failing"].is_string());
        assert!(status["chance"]["probability"] == 0.0 && status["chance"]["words"] == "none", "{status}");
        assert!(status["forecast"]["deadline_probability"].as_f64().is_none_or(|chance| chance == 0.0), "{status}");

        // A task that is starved for a moment outlasts the failures, and so gives a moment's hope.
        let says = |arguments: &[&str], words: &str| {
            wait_until(&format!("{arguments:?} says so"), || lab.printed(arguments).contains(words));
        };
        says(&["status"], "all tasks are failing, so it has no chance of meeting its deadline");
        says(&["status", "s"], "): none, as its tasks are all failing");
        says(&["why", "s"], "The chance of meeting its deadline is none, as its tasks are all failing");
        says(&["forecast"], "): none, as its tasks are all failing");
        says(&["plan"], "): none, as its tasks are all failing");
        says(&[&["forecast"], &sweep[..]].concat(), "): none, as its tasks are all failing");
        wait_until("the API says so", || lab.api("GET", "/sweeps/s/forecast", "").1["deadline_probability"] == 0.0);
        wait_until("the user is told", || lab.folder.join("told").exists() && lab.read("told").ends_with('\n'));
        let told = lab.read("told");
        assert!(told.starts_with("deadline_in_doubt: ") && told.contains("Its chance is none, as "), "{told}");
    }
}

#[test]
fn one_failed_task_takes_the_deadlines_chance_away_until_it_is_retried() {
    let lab = lab_with_host();
    let tasks = r#"<task id='bad' shell='test -e "$LAB/mended"' cost='1s'/><task executable='sleep' arguments='600' cost='10m'/>"#;
    lab.sweep(&format!("{HOST}<tasks>{tasks}</tasks>"));
    lab.run(&["submit", "s.xml", "--deadline", "1d"]).exits(0);
    let status = await_status(&lab, "s", |status| status["failed"] == 1 && !status["forecast"].is_null());
    assert!(status["failing"].is_null() && status["forecast"]["deadline_probability"] == 0.0, "{status}");
    assert!(number(&status["chance"]["of_ending"]) > 0.9, "{status}");
    assert!(
        lab.printed(&["status", "s"])
            .contains("none, as 1 task has failed; the chance that the other tasks end by then is over")
    );

    lab.write("mended", "");
    lab.run(&["retry", "s"]).exits(0);
    await_status(&lab, "s", |status| status["chance"]["probability"].as_f64().is_some_and(|chance| chance > 0.9));
}

#[test]
fn failures_that_retries_have_mended_count_during_a_run_and_before_the_next() {
    let lab = lab_with_host();
    let task =
        format!(r#"[ {{x}} -le 6 ] || {UNTIL_GO}; [ -e "$LAB/tried{{x}}" ] || (touch "$LAB/tried{{x}}"; false)"#);
    let sweep = |range| ["s.xml", "--policy", "workqueue", "--retries", "1", "--param", range, "--shell", &task];
    lab.run(&[&["run"], &sweep("x=1..6")[..]].concat()).exits(0);
    let next = forecast(&lab, &[&["--deadline", "30d"], &sweep("x=1..500")[..]].concat());
    assert!(text(&next["basis"]).contains("it counts failures, as 6 of 12 attempts failed"), "{next}");
    // Six retries that succeeded do not show that 494 more will.
    assert!(number(&next["deadline_probability"]) < 0.5 && number(&next["chance"]["of_ending"]) > 0.9, "{next}");
    assert!(text(&next["chance"]["reason"]).contains("tasks are likely to run out of retries"), "{next}");

    lab.run(&[&["submit", "--name", "s"], &sweep("x=1..500")[..]].concat()).exits(0);
    await_status(&lab, "s", |status| {
        status["forecast"]["basis"].as_str().is_some_and(|it| it.contains("it counts failures"))
    });
}

/// One host behind sshd, whose link is declared to carry 1K a second.
fn behind_a_slow_link(lab: &Lab, pool: &Pool) {
    lab.sweep(&format!(
        "<storage><disk id='d' bandwidth='1K'/></storage>{}<gridinfo><mg1 host='h0' utilization='0'/></gridinfo>",
        pool.compute(&["disk='d' speed='1'"])
    ));
}

#[test]
fn inputs_count_unless_the_hosts_cache_holds_them() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet]);
    behind_a_slow_link(&lab, &pool);
    lab.write("data/old", &"o".repeat(3000 << 10));
    let sweep = |command| ["s.xml", "--input", "data", "--cost", "100s", "--", command];
    assert_takes(&forecast(&lab, &sweep("absent")), 3099.0, 3101.0);
    assert!(!pool.log(0).contains("Accepted"), "a host that was never used has no cache to ask about");

    lab.run(&[&["run"], &sweep("true")[..]].concat()).exits(0);
    assert_takes(&forecast(&lab, &sweep("absent")), 99.0, 110.0);
    lab.write("data/new", &"n".repeat(1000 << 10));
    assert_takes(&forecast(&lab, &sweep("absent")), 1099.0, 1110.0);
    lab.run(&["clean", "--cache"]).exits(0);
    assert_takes(&forecast(&lab, &sweep("absent")), 4099.0, 4110.0);
}

#[test]
fn a_live_sweep_counts_no_time_for_inputs_that_are_cached() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet]);
    behind_a_slow_link(&lab, &pool);
    lab.write("model", &"m".repeat(3000 << 10));
    lab.run(&["run", "s.xml", "--input", "model", "--", "true"]).exits(0);
    // The reader is not staged while it waits, so only the cache's listing shows that its input is there.
    let tasks = "<task id='a' executable='sleep' arguments='600' cost='10m'/><task after='a' input='model' executable='cat' cost='10m'/>";
    lab.write("tasks.xml", &format!("<apst><tasks>{tasks}</tasks></apst>"));
    lab.run(&["submit", "s.xml", "tasks.xml", "--name", "s"]).exits(0);
    assert_takes(&await_status(&lab, "s", |status| !status["forecast"].is_null())["forecast"], 1000.0, 1500.0);
}

#[test]
fn outputs_count_at_the_size_that_finished_tasks_have_shown() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet]);
    behind_a_slow_link(&lab, &pool);
    let task = "[ {x} -le 2 ] || sleep 600; head -c 1024000 /dev/zero";
    let sweep =
        ["s.xml", "--policy", "workqueue", "--param", "x=1..12", "--stdout", "o{x}", "--cost", "1m", "--shell", task];
    assert_takes(&forecast(&lab, &sweep), 719.0, 721.0);
    lab.run(&[&["submit", "--name", "s"], &sweep[..]].concat()).exits(0);
    // Ten outputs take 1,000 s each.
    let counts_outputs = |status: &Value| status["forecast"]["seconds"]["p10"].as_f64().is_some_and(|p10| p10 > 9900.0);
    let live = await_status(&lab, "s", |status| status["done"] == 2 && counts_outputs(status));
    assert_takes(&live["forecast"], 9900.0, 12_500.0);
    lab.run(&["cancel", "s"]);
    let next = forecast(&lab, &sweep);
    assert!(text(&next["basis"]).contains("it counts the time to move about 9.8M"), "{next}");
    assert_takes(&next, 10_000.0, 11_000.0);
}

#[test]
fn a_chance_that_is_out_of_date_is_never_shown() {
    let lab = Lab::new();
    let host = |id, cpus| {
        format!("<host id='{id}' cpus='{cpus}' cores='{cpus}' speed='1'><command prefix='env NAME={id}'/></host>")
    };
    let (big, small) = (host("big", 7), host("small", 1));
    let idle = "<mg1 host='big' utilization='0'/><mg1 host='small' utilization='0'/>";
    lab.sweep(&format!("<compute>{big}{small}</compute><gridinfo>{idle}</gridinfo>"));
    let submit = |range| {
        let tasks = ["--param", range, "--cost", "1h", "--shell", UNTIL_GO];
        lab.run(&[&["submit", "--name", "a", "s.xml", "--deadline", "20h"], &tasks[..]].concat()).exits(0);
    };
    let chance = |status: &Value| status["forecast"]["deadline_probability"].as_f64();
    let await_good_chance = || await_status(&lab, "a", |status| chance(status) > Some(0.9));
    let expect_poor_chance = || {
        let status = await_status(&lab, "a", |status| chance(status).is_some());
        assert!(chance(&status) < Some(0.1), "{status}");
    };
    submit("x=1..64");
    await_good_chance();
    lab.run(&["host", "drain", "--now", "big"]).exits(0);
    expect_poor_chance();
    lab.run(&["host", "enable", "big"]).exits(0);
    await_good_chance();
    submit("x=1..640");
    expect_poor_chance();
}

#[test]
fn a_plan_says_that_a_host_is_used_while_the_last_task_runs_there() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='a' cpus='1' speed='1'/><host id='b' cpus='1' speed='1'/></compute>
        <gridinfo><mg1 host='a' utilization='0'/><mg1 host='b' utilization='0'/></gridinfo>",
    );
    lab.run(&["submit", "s.xml", "--name", "s", "--cost", "1h", "--shell", UNTIL_GO]).exits(0);
    await_status(&lab, "s", |status| {
        status["running"] == 1 && status["hosts"].as_array().unwrap().iter().all(|host| host["slots"] == 1)
    });
    let plan = lab.run(&["plan", "s"]).exits(0);
    let mut reasons = Vec::from_iter(plan["hosts"].as_array().unwrap().iter().map(|host| text(&host["reason"])));
    reasons.sort_unstable();
    assert_eq!(reasons, ["left out: the policy gave it no task", "used: its tasks have begun, and it gets no more"]);
    lab.write("go", "");
    lab.run(&["wait", "s", "--timeout", "100s"]).exits(0);
}

#[test]
fn a_sweep_that_tidies_up_has_done_its_tasks_and_has_nothing_left_to_forecast() {
    let lab = Lab::new();
    let pool = Pool::start(&[Login::Quiet; 2]);
    lab.sweep(&format!(
        "{}<tasks><env name='LAB' value='${{LAB}}'/><task shell='{UNTIL_GO}' host='h0'/><task shell='true' host='h1'/></tasks>",
        pool.compute(&["cpus='1'"; 2])
    ));
    lab.run(&["submit", "s.xml", "--name", "s", "--deadline", "1h"]).exits(0);
    await_status(&lab, "s", |status| status["done"] == 1);
    // The sweep waits for a while for a host that does not answer.
    let agents = pool.agents(1);
    agents.iter().for_each(|&agent| signal(agent, Signal::STOP));
    lab.write("go", "");
    let before = await_status(&lab, "s", |status| status["done"] == 2);
    let forecast = lab.run(&["forecast", "s"]);
    let after = lab.run(&["status", "s"]).exits(0);
    agents.iter().for_each(|&agent| signal(agent, Signal::CONT));

    let word = if before["state"] == "stopping" { "tasks done" } else { "met" };
    assert_eq!(before["verdict"]["word"], word, "{before}");
    if after["state"] == "stopping" {
        let forecast = forecast.exits(0);
        assert_eq!([&forecast["task_count"], &forecast["done"]].map(number), [0.0, 2.0], "{forecast}");
    }
    lab.run(&["wait", "s", "--timeout", "100s"]).exits(0);
    let over = lab.run(&["forecast", "s"]).exits(3).to_string();
    assert!(over.contains("is over") && !over.contains("did not finish"), "{over}");
}

#[test]
fn a_sweeps_finished_tasks_are_still_its_own_after_a_restart() {
    let lab = lab_with_host();
    let task = format!("[ {{k}} -le 3 ] || {UNTIL_GO}");
    let submit =
        |name, range| lab.run(&["submit", "s.xml", "--name", name, "--param", range, "--shell", &task]).exits(0);
    submit("earlier", "k=1..1");
    lab.run(&["wait", "earlier", "--timeout", "100s"]).exits(0);
    submit("s", "k=2..4");
    await_status(&lab, "s", |status| status["done"] == 2);
    lab.run(&["shutdown"]).exits(0);
    let status = await_status(&lab, "s", |status| !status["forecast"].is_null());
    assert!(text(&status["forecast"]["basis"]).contains("from 2 finished tasks and 1 of earlier runs"), "{status}");
    lab.write("go", "");
    lab.run(&["wait", "s", "--timeout", "100s"]).exits(0);
}
