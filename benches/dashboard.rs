//! How soon the dashboard shows a sweep of 100,000 tasks on 200 hosts, and how smoothly its Gantt chart zooms.

use rand::{RngExt, SeedableRng};
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::figures::{Random, median, number};
use crate::support::{Browser, Lab};

const TASKS: usize = 100_000;
const HOSTS: usize = 200;
const SLOTS: usize = 4;
const RUNS: usize = 5;
const OPENING_TARGET_MS: f64 = 1000.0;
/// Nineteen frames in twenty come at 30 a second or better.
const FRAME_TARGET_MS: f64 = 34.0;

pub fn measure() -> bool {
    let (lab, mut browser) = (finished_sweep(), Browser::start());
    browser.call("Network.disable", json!({}));
    browser.call("Page.enable", json!({}));
    browser.call("Page.addScriptToEvaluateOnNewDocument", json!({ "source": include_str!("dashboard.js") }));
    let runs = Vec::from_iter((0..RUNS).map(|_| {
        // A new service has nothing of the sweep in memory.
        lab.run(&["shutdown"]).exits(0);
        browser.open(lab.run(&["ui", "1"]).exits(0)["url"].as_str().unwrap());
        browser.value("window.measured")
    }));
    let [gantt, whole, frame, slow] =
        ["gantt", "whole", "frame", "slowFrame"].map(|name| median(runs.iter().map(|run| number(&run[name]))));
    println!(
        "{TASKS} tasks on {HOSTS} hosts: attempts drawn in {gantt:.0} ms, everything in {whole:.0} ms; \
         zooming takes {frame:.1} ms a frame, {slow:.1} ms at p95"
    );
    whole <= OPENING_TARGET_MS && slow <= FRAME_TARGET_MS
}

/// It is submitted for hosts that cannot be reached, and its past is then written into the store.
fn finished_sweep() -> Lab {
    let lab = Lab::new();
    let hosts = (0..HOSTS).map(|host| format!("<host id='ws{host}'><command prefix='false {host}'/></host>"));
    lab.sweep(&format!(
        "<compute>{}</compute><tasks><sweep><param name='seed' range='1..{}'/><param name='size' range='1..100'/>
         <task id='sim-{{seed}}-{{size}}' executable='sim' arguments='{{seed}} {{size}}' cost='1m'/></sweep></tasks>",
        String::from_iter(hosts),
        TASKS / 100
    ));
    for command in [&["submit", "s.xml"][..], &["cancel"], &["wait"], &["shutdown"]] {
        lab.run(command);
    }
    let mut store = Connection::open(lab.state().join("gleaner.db")).unwrap();
    let transaction = store.transaction().unwrap();
    write_past(&transaction).unwrap();
    transaction.commit().unwrap();
    lab
}

fn write_past(db: &Connection) -> rusqlite::Result<()> {
    let submitted: f64 = db.query_row("SELECT record ->> 'submitted' FROM sweeps", [], |row| row.get(0))?;
    let mut insert = db.prepare(
        "INSERT INTO attempts (sweep, task, attempt, host, slots, end_reason, was_last_try, is_copy, wanted, began, exited, closed,
                               yielded, stdout, stderr, stdout_length, stderr_length, has_log)
         VALUES (1, ?1, ?1, ?2, 1, ?3, ?3 = 'failed', ?4, ?5, ?5 + 2, ?6, ?6 + 0.1, ?7, '', '', 0, 0, 0)",
    )?;
    let (mut random, mut free, mut planned) = (Random::seed_from_u64(1), [(0.0, 0.0); HOSTS * SLOTS], Vec::new());
    for task in 0..TASKS {
        let (lane, cost) = (task % free.len(), 30.0 + random.random_range(0.0..60.0_f64).round());
        let ((plan, real), yielded) = (free[lane], cost * random.random_range(-2.0..0.5_f64).max(0.0));
        free[lane] = (plan + cost, real + 2.0 + cost * random.random_range(0.8..1.2) + yielded);
        let (host, outcome) = (format!("ws{}", lane / SLOTS), if task % 997 == 0 { "failed" } else { "succeeded" });
        let (wanted, exited) = (submitted + real, submitted + free[lane].1);
        insert.execute(params![task as u32, host, outcome, task % 211 == 0, wanted, exited, yielded])?;
        planned.push([task, lane / SLOTS, lane % SLOTS, 1, plan as usize, (plan + cost) as usize]);
    }
    let hosts = Vec::from_iter((0..HOSTS).map(|host| format!("ws{host}")));
    let mut plan = json!({ "made": 0, "relative": false, "critical_path": [], "hosts": hosts });
    for (column, name) in ["task", "host", "slot", "slots", "start", "end"].into_iter().enumerate() {
        plan[name] = Value::from_iter(planned.iter().map(|bar| bar[column]));
    }
    db.execute("UPDATE charts SET plan = ?", [plan.to_string()])?;
    let states = (0..TASKS).step_by(997).map(|task| format!("1f{}d", 996.min(TASKS - task - 1)));
    db.execute(
        "UPDATE task_snapshots SET tasks = ?, last_attempt = ?",
        params![String::from_iter(states), TASKS as u32],
    )?;
    let ended = "UPDATE sweeps SET record = json_set(record, '$.end.at', (SELECT max(closed) FROM attempts))";
    db.execute(ended, []).map(drop)
}
