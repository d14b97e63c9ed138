//! Hours, the owner's wish, memory and disk space.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::{attempts, host, noted, outcomes, submit, wait_to_hear};
use crate::support::cgroup::Cgroup;
use crate::support::{Lab, cannot_run, wait_until};
use crate::{number, text};

const WAITS: &str = r#"<task id='t' shell='echo $$ >>"$LAB/begun"; until [ -e "$LAB/go" ]; do sleep 0.1; done'/>"#;

fn last_reason(lab: &Lab) -> String {
    text(&attempts(lab).last().unwrap()["reason"]).into()
}

#[test]
fn a_file_sends_guests_away_until_its_date() {
    let lab = Lab::new();
    submit(&lab, "", WAITS);
    noted(&lab, "begun");
    let request = File::create(lab.folder.join("no-gleaner.ann")).unwrap();
    wait_to_hear(&lab, "has asked guests to stay away since");
    wait_until("the task is evicted", || outcomes(&lab) == ["evicted"]);
    assert!(last_reason(&lab).contains("no-gleaner.ann"));
    lab.write("go", "");
    request.set_modified(SystemTime::now() + Duration::from_secs(3)).unwrap();
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert_eq!(outcomes(&lab), ["evicted", "done"]);
}

#[test]
fn outside_its_hours_a_host_starts_nothing_and_stops_what_runs() {
    let day = jiff::Timestamp::now().checked_add(jiff::SignedDuration::from_hours(72)).unwrap().strftime("%a");
    let (lab, closed) = (Lab::new(), format!("<host id='h' cpus='2' available='{day}'/>"));
    submit(&lab, "<host id='h' cpus='2'/>", WAITS);
    let stat = format!("/proc/{}/stat", noted(&lab, "begun"));
    // A host keeps to the hours of all its sweeps.
    lab.write(
        "late.xml",
        &format!("<apst><compute>{closed}</compute><tasks><task shell='touch \"$LAB/late\"'/></tasks></apst>"),
    );
    lab.run(&["submit", "late.xml"]).exits(0);
    wait_until("the task stops", || {
        [") T ", ") D "].iter().any(|state| fs::read_to_string(&stat).unwrap().contains(state))
    });
    wait_to_hear(&lab, "outside its available hours");
    lab.write("go", "");
    lab.run(&["cancel", "late"]).exits(0);
    lab.run(&["wait", "s", "--timeout", "100s"]).exits(0);
    assert!(outcomes(&lab) == ["done"] && !lab.folder.join("late").exists());
}

#[test]
fn closed_hours_count_in_forecasts_plans_and_simulations() {
    let lab = Lab::new();
    let rows = String::from_iter((0..600).map(|row| format!("{},0\n", 1_700_000_000 + 600 * row)));
    lab.write("idle.csv", &format!("time,busy\n{rows}"));
    let jobs = "mg1 utilization='0.2' arrival-rate='0.1' service-deviation='1s'";
    // From noon: six hours' wait, a night's work, a day's wait, and the rest.
    for (load, hours) in [("mg1 utilization='0'", 32.0), ("trace file='idle.csv'", 32.0), (jobs, 35.5)] {
        lab.sweep(&format!(
            "<compute><host id='h' cpus='1' available='18:00-06:00'/></compute><gridinfo><{load} host='h'/></gridinfo>
            <tasks><sweep><param name='x' range='1..7'/><task executable='sim' arguments='{{x}}' cost='2h'/></sweep></tasks>"
        ));
        let ask = |command| lab.run(&[command, "s.xml", "--at", "2023-11-16T12:00:00Z"]).exits(0);
        let (plan, forecast) = (ask("plan"), ask("forecast"));
        for end in [&plan["makespan"], &forecast["seconds"]["p50"], &ask("simulate")["makespan"]] {
            assert!((number(end) / 3600.0 - hours).abs() < 0.6, "{load}: {end}, of {plan} and {forecast}");
        }
        assert!((number(&plan["assignments"][0]["start"]) - 6.0 * 3600.0).abs() < 1.0);
    }
}

#[test]
fn nothing_starts_without_the_reserve_and_a_task_that_could_never_leave_it_fails() {
    let lab = Lab::new();
    submit(&lab, "<host id='h' reserve='1000T'/>", WAITS);
    wait_to_hear(&lab, "less memory is available than the reserve");
    assert!(!lab.folder.join("begun").exists());

    let lab = Lab::new();
    submit(&lab, "<host id='h' memory='1000T'/>", "<task id='t' executable='true' memory='900T'/>");
    lab.run(&["wait", "--timeout", "100s"]).exits(1);
    assert!(last_reason(&lab).contains("and guests may have"));
}

#[test]
fn a_guest_is_evicted_when_an_owner_needs_its_memory_and_fails_if_it_never_fits() {
    let Some(group) = Cgroup::new("memory") else { return cannot_run("root, and the version 1 cgroup `memory`") };
    fs::write(group.0.join("memory.limit_in_bytes"), "400M").unwrap();
    let lab = Lab::new();
    // `dd` keeps its buffer for as long as nobody reads it.
    let holds = |size: &str, then: &str| {
        format!("dd if=/dev/zero bs={size} count=1 2>/dev/null | {{ head -c 1 >/dev/null; {then}; }}")
    };
    let waits = |name: &str| format!(r#"echo >"$LAB/begun"; until [ -e "$LAB/{name}" ]; do sleep 0.1; done"#);
    lab.write("task", &format!("#!/bin/sh\n{}\n", holds("150M", &waits("go"))));
    let hosts = host(&lab, "h", "", &group.entry());
    submit(&lab, &hosts, "<task id='t' executable='./task'/>");
    noted(&lab, "begun");
    let script = format!("{}; {}", group.entry(), holds("215M", "read over <&3; :"));
    let mut owner = Command::new("sh");
    let mut owner =
        owner.args(["-c", &format!("exec 3<&0; {script}")]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    wait_to_hear(&lab, "a task needs");
    assert!(outcomes(&lab) == ["evicted"] && last_reason(&lab).contains("memory ran short"));
    lab.write("go", "");
    assert!(owner.wait().unwrap().success());
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    drop(lab);

    for size in ["370M", "500M"] {
        let lab = Lab::new();
        lab.write(
            "task",
            &format!(
                "#!/bin/sh\n{}\n",
                holds(size, "[ $? = 0 ] && sleep 600")
                    .replace("head -c 1 >/dev/null", "[ $(head -c 1 | wc -c) = 1 ] || exit 137")
            ),
        );
        submit(&lab, &host(&lab, "h", "", &group.entry()), "<task id='t' executable='./task'/>");
        lab.run(&["wait", "--timeout", "100s"]).exits(1);
        assert!(last_reason(&lab).contains("too large for the host"), "{:?}", attempts(&lab));
    }
}

#[test]
fn a_full_disk_closes_the_host_until_there_is_room_and_a_task_that_fills_it_fails() {
    if !Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|done| done.status.success()) {
        return cannot_run("root, to mount a small file system");
    }
    // Only that login sees the mount, so it goes when the login does.
    let arrival = r#"mkdir -p "$XDG_CACHE_HOME/gleaner/work"
        set -- unshare --mount sh -c 'mount -t tmpfs -o size=8M small "$XDG_CACHE_HOME/gleaner/work" && exec sh'"#;
    let lab = Lab::new();
    lab.write(
        "task",
        "#!/bin/sh\necho $PPID >\"$LAB/agent\"\nuntil [ -e \"$LAB/go\" ]; do sleep 0.1; done\necho result >out\n",
    );
    submit(&lab, &host(&lab, "h", "", arrival), "<task id='t' executable='./task' output='out'/>");
    let filler = format!("/proc/{}/root{}/../h/gleaner/work/filler", noted(&lab, "agent"), lab.folder.display());
    fs::write(&filler, vec![1; 8 << 20]).unwrap_err();
    lab.write("go", "");
    wait_to_hear(&lab, "is full");
    wait_until("the task is evicted", || outcomes(&lab) == ["evicted"]);
    fs::remove_file(filler).unwrap();
    lab.run(&["wait", "--timeout", "100s"]).exits(0);
    assert_eq!(lab.read("out"), "result\n");

    let lab = Lab::new();
    submit(&lab, &host(&lab, "h", "", arrival), "<task id='t' shell='head -c 20000000 /dev/zero >large'/>");
    lab.run(&["wait", "--timeout", "100s"]).exits(1);
    assert!(outcomes(&lab) == ["evicted", "evicted", "failed"] && last_reason(&lab).contains("the disk filled"));
}
