//! Hosts that go off: what the service records, and what commands make of `down` in a trace.

use std::fmt::Write;
use std::fs;

use serde_json::Value;

use crate::support::{Lab, wait_until};
use crate::{number, text};

const MONDAY: u32 = 1_704_067_200;

/// Half-hourly rows of an idle machine that is off from 18:00 to 08:30, and at weekends.
fn office(days: u32) -> String {
    let mut csv = String::from("time,busy\n");
    for row in 0..days * 48 {
        let is_on = row / 48 % 7 < 5 && (17..36).contains(&(row % 48));
        writeln!(csv, "{},{}", MONDAY + 1800 * (row + 1), if is_on { "0" } else { "Down" }).unwrap();
    }
    csv
}

fn on_the_office_machine(lab: &Lab, attributes: &str, tasks: u32, cost: &str) {
    lab.write("ws.csv", &office(21));
    lab.sweep(&format!(
        "<compute><host id='ws' cpus='1' speed='1' {attributes}/></compute><gridinfo><trace host='ws' file='ws.csv'/></gridinfo>
        <tasks><sweep><param name='x' range='1..{tasks}'/><task executable='e' arguments='{{x}}' cost='{cost}'/></sweep></tasks>"
    ));
}

fn outages(lab: &Lab, host: &str) -> Vec<Value> {
    let export = lab.run(&["history", "export", "--hosts", host]);
    export.json["hosts"][0]["outages"].as_array().cloned().unwrap_or_default()
}

/// A host on this machine whose connections break, and which cannot be reached, while the file `off-ID` exists.
fn switchable(lab: &Lab, id: &str) -> String {
    let login = format!(
        r#"#!/bin/bash
        [ -e "$LAB/off-{id}" ] && {{ echo . >>"$LAB/tries-{id}"; exit 255; }}
        export XDG_CACHE_HOME="$LAB/../{id}"
        carry() {{ cat <&0 & while [ ! -e "$LAB/off-{id}" ] && kill -0 $!; do sleep 0.1; done; kill $!; }}
        exec "$@" > >(carry 2>/dev/null)"#
    );
    lab.write(&format!("login-{id}"), &login);
    format!("<host id='{id}' cpus='1' speed='1'><command prefix='\"{}/login-{id}\"'/></host>", lab.folder.display())
}

/// Submits tasks that wait for the file `go`, and returns once the hosts `a` and `b` have been measured.
fn two_hosts_at_work(lab: &Lab) {
    lab.sweep(&format!(
        r#"<compute>{}{}</compute><tasks><sweep><param name='x' range='1..40'/>
        <task shell='until [ -e "$LAB/go" ]; do sleep 0.1; done; : {{x}}' cost='1h' replicate='yes'/></sweep></tasks>"#,
        switchable(lab, "a"),
        switchable(lab, "b")
    ));
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("both hosts are measured", || {
        lab.api("GET", "/hosts", "").1["hosts"].as_array().unwrap().iter().filter(|it| it["busy"].is_number()).count()
            == 2
    });
}

fn switch_off(lab: &Lab, hosts: &[&str]) {
    for id in hosts {
        lab.write(&format!("off-{id}"), "");
    }
}

/// Cuts short the pause before the next try to connect.
fn try_again(lab: &Lab, id: &str) {
    lab.run(&["host", "enable", id]).exits(0);
}

fn switch_on(lab: &Lab, hosts: &[&str]) {
    for id in hosts {
        fs::remove_file(lab.folder.join(format!("off-{id}"))).unwrap();
        try_again(lab, id);
    }
    wait_until("the hosts are back", || {
        lab.api("GET", "/hosts", "").1["hosts"].as_array().unwrap().iter().all(|it| it["state"] == "connected")
    });
}

#[test]
fn a_host_that_goes_away_alone_has_an_outage_and_hosts_that_vanish_at_once_have_none() {
    let lab = Lab::new();
    two_hosts_at_work(&lab);
    switch_off(&lab, &["a", "b"]);
    let tries = |id| fs::read_to_string(lab.folder.join(format!("tries-{id}"))).unwrap_or_default().lines().count();
    wait_until("both have been tried again and again", || tries("a").min(tries("b")) >= 3);
    switch_on(&lab, &["a", "b"]);
    assert_eq!([outages(&lab, "a"), outages(&lab, "b")], [Vec::<Value>::new(), Vec::new()]);

    switch_off(&lab, &["a"]);
    wait_until("the outage is stored", || {
        try_again(&lab, "a");
        !outages(&lab, "a").is_empty()
    });
    switch_on(&lab, &["a"]);
    let [outage] = &outages(&lab, "a")[..] else { panic!("{:?}", outages(&lab, "a")) };
    assert_eq!(outage["cause"], "unreachable");
    assert!(outages(&lab, "b").is_empty());
    assert_eq!(lab.printed(&["history", "export", "--hosts", "a"]).matches(",down,").count(), 1);
    lab.write("go", "");
}

#[test]
fn a_host_that_its_owner_closes_has_an_outage_and_is_counted_on_to_return() {
    let lab = Lab::new();
    two_hosts_at_work(&lab);
    let close = |is_closed: bool| {
        let request = lab.folder.join("no-gleaner");
        if is_closed { fs::write(request, "") } else { fs::remove_file(request) }.unwrap();
        wait_until("the hosts heed it", || {
            let hosts = lab.api("GET", "/hosts", "").1["hosts"].take();
            hosts.as_array().unwrap().iter().all(|host| (host["state"] == "closed") == is_closed)
        });
    };
    close(true);
    close(false);
    assert_eq!(outages(&lab, "a")[0]["cause"], "closed");
    let listed = lab.printed(&["host", "list"]);
    assert!(listed.contains("a: down at no regular time, once in") && !listed.contains("when last seen"), "{listed}");

    close(true);
    let (status, forecast) = lab.api("GET", "/sweeps/s/forecast", "");
    assert_eq!(status, 200, "{forecast}");
    assert!(number(&forecast["seconds"]["p50"]) > 19.0 * 3600.0, "{forecast}");
    lab.write("go", "");
}

#[test]
fn outages_are_imported_told_and_exported() {
    let lab = Lab::new();
    lab.write("ws.csv", &office(17));
    let habit = "ws: off from about 18:00 on Mon-Thu until about 08:30 the next day (10 times); \
                 off from about 18:00 on Fri until about 08:30 3 days later (2 times)";
    let imported = lab.printed(&["history", "import", "ws.csv", "--hosts", "ws"]);
    assert!(imported.contains(habit), "{imported}");
    assert!(lab.printed(&["host", "list"]).contains(habit));
    let listed = lab.run(&["host", "list"]).exits(0)["hosts"][0].take();
    assert_eq!(number(&listed["utilization"]), 0.0);
    assert!((0.26..0.33).contains(&number(&listed["outages"]["usable"])), "{listed}");
    let again = lab.run(&["history", "import", "ws.csv", "--hosts", "ws"]).exits(0);
    assert_eq!(number(&again["imports"][0]["added"]), 0.0);

    let exported = lab.printed(&["history", "export"]);
    assert_eq!(exported.matches(",down,").count(), 14);
    let other = Lab::new();
    other.write("all.csv", &exported);
    other.run(&["history", "import", "all.csv"]).exits(0);
    assert_eq!(other.printed(&["history", "export"]), exported);
}

#[test]
fn a_long_task_waits_for_the_morning_in_plans_forecasts_and_simulations() {
    let lab = Lab::new();
    on_the_office_machine(&lab, "", 1, "6h");
    let run = |verb| lab.run(&[verb, "s.xml", "--at", "2024-01-16T17:00"]).exits(0);
    let hours = |value: &Value| (number(value) / 1800.0).round() / 2.0;
    assert_eq!(hours(&run("plan")["assignments"][0]["start"]), 15.5);
    assert_eq!(hours(&run("forecast")["seconds"]["p50"]), 21.5);
    let simulated = run("simulate");
    assert_eq!([hours(&simulated["makespan"]), number(&simulated["lost"])], [21.5, 0.0]);
    assert_eq!(simulated["outrun"], Value::Array(Vec::new()));

    // On the first day, nothing is known yet.
    let first_day = lab.run(&["simulate", "s.xml", "--at", "2024-01-01T17:00"]).exits(0);
    let outcomes = first_day["attempts"].as_array().unwrap().iter().map(|attempt| text(&attempt["outcome"]));
    assert_eq!(Vec::from_iter(outcomes), ["lost", "done"]);
}

#[test]
fn a_task_that_outlasts_every_stretch_in_which_its_host_is_up_is_promised_no_end() {
    let lab = Lab::new();
    for (cost, is_too_long) in [("12h", true), ("6h", false)] {
        on_the_office_machine(&lab, "", 1, cost);
        for verb in ["plan", "forecast"] {
            let said = lab.printed(&[verb, "s.xml", "--at", "2024-01-16T17:00"]);
            assert_eq!(said.contains("longer than any of its hosts is likely to stay up"), is_too_long, "{said}");
            assert_eq!(said.contains("it ends in"), verb == "plan" && !is_too_long, "{said}");
        }
        let plan = lab.run(&["plan", "s.xml", "--at", "2024-01-16T17:00"]).exits(0);
        assert_eq!([plan["makespan"].is_null(), plan["obstacle"].is_string()], [is_too_long; 2], "{plan}");
    }
}

#[test]
fn a_hosts_own_zone_holds_for_its_hours() {
    let lab = Lab::new();
    let start = |attributes: &str| {
        on_the_office_machine(&lab, &format!("available='12:00-18:00' {attributes}"), 1, "5m");
        lab.run(&["simulate", "s.xml", "--at", "2024-01-16T09:00"])
    };
    let hours = |attributes| (number(&start(attributes).exits(0)["makespan"]) / 3600.0).round();
    assert_eq!([hours(""), hours("timezone='CET-1CEST,M3.5.0,M10.5.0/3'")], [3.0, 2.0]);
    assert!(text(&start("timezone='Mars/Olympus'").exits(2)["errors"][0]["message"]).contains("is no time zone"));
}

#[test]
fn a_backtest_counts_the_nights_in_its_outcomes_and_its_forecasts() {
    let lab = Lab::new();
    lab.write("ws.csv", &office(21));
    let auto = lab.run(&["backtest", "ws.csv", "--work", "12h"]).exits(0)["single"]["auto"].take();
    // No stretch of load alone is as long as the work.
    assert!(number(&auto["median_error"]) < 0.05 && number(&auto["coverage"]) > 0.7, "{auto}");
}
