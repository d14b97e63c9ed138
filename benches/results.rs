//! How soon the dashboard shows the results of 100,000 tasks, and how quickly it sorts, filters and scrolls them.

use gleaner_model::Environment;
use gleaner_spec::{SourcePart, SweepSource};
use rand::{RngExt, SeedableRng};
use rusqlite::{Connection, params};
use serde_json::json;

use crate::figures::{Random, median, number};
use crate::support::{Browser, Lab};

const TASKS: usize = 100_000;
const RUNS: usize = 3;
/// Each figure that the page's script gives, with its target in milliseconds.
const TARGETS: [(&str, f64); 8] = [
    ("first rows", 1000.0),
    ("all rows and charts", 5000.0),
    ("sort", 500.0),
    ("filter", 500.0),
    ("means", 1000.0),
    ("CSV", 2000.0),
    ("brushing frame at p95", 100.0),
    ("scrolling frame at p95", 34.0),
];

pub fn measure() -> bool {
    let lab = finished_sweep();
    let mut browser = Browser::start();
    browser.call("Network.disable", json!({}));
    browser.call("Page.enable", json!({}));
    browser.call("Page.addScriptToEvaluateOnNewDocument", json!({ "source": include_str!("results.js") }));
    let runs = Vec::from_iter((0..RUNS).map(|_| {
        // A new service has nothing of the sweep in memory.
        lab.run(&["shutdown"]).exits(0);
        let address = lab.run(&["ui"]).exits(0)["url"].take();
        browser.open(&format!("{}#/sweeps/1/results?mean=&value=loss", address.as_str().unwrap()));
        browser.value("window.measured")
    }));
    println!("the results of {TASKS} tasks, with 4 parameters and 3 values:");
    let mut is_met = true;
    for (name, target) in TARGETS {
        let took = median(runs.iter().map(|run| number(&run[name])));
        println!("  {name}: {took:.0} ms (target {target} ms)");
        is_met &= took <= target;
    }
    is_met
}

/// It is submitted for a host that cannot be reached, and its results are then written into the store.
fn finished_sweep() -> Lab {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='ws'><command prefix='false'/></host></compute><tasks><sweep>
         <param name='rate' values='0.0001 0.0003 0.001 0.003 0.01 0.03 0.1 0.3 1 3'/><param name='width' range='1..500'/>
         <param name='method' values='adam sgd lion rmsprop'/><param name='seed' range='1..5'/>
         <task id='fit-{rate}-{width}-{method}-{seed}' executable='fit' arguments='{rate} {width} {method} {seed}' cost='1m'/>
         </sweep></tasks>",
    );
    for command in [&["submit", "s.xml"][..], &["cancel"], &["wait"], &["shutdown"]] {
        lab.run(command);
    }
    let mut store = Connection::open(lab.state().join("gleaner.db")).unwrap();
    let transaction = store.transaction().unwrap();
    write_results(&transaction, &lab).unwrap();
    transaction.commit().unwrap();
    lab
}

fn write_results(db: &Connection, lab: &Lab) -> rusqlite::Result<()> {
    let part = SourcePart { folder: lab.folder.clone(), files: vec!["s.xml".into()], ..SourcePart::default() };
    let sweep = SweepSource::of(part).load(&Environment::new()).unwrap();
    assert_eq!(sweep.workload.len(), TASKS);
    let submitted: f64 = db.query_row("SELECT record ->> 'submitted' FROM sweeps", [], |row| row.get(0))?;
    let mut add_attempt = db.prepare(
        "INSERT INTO attempts (sweep, task, attempt, host, slots, end_reason, was_last_try, is_copy, wanted, began, exited, closed,
                               exit_code, stdout, stderr, stdout_length, stderr_length, has_log)
         VALUES (1, ?1, ?1, 'ws', 1, 'succeeded', 0, 0, ?2, ?2, ?2 + ?3, ?2 + ?3, 0, ?4, '', length(?4), 0, 0)",
    )?;
    let mut add_result = db.prepare(
        "INSERT INTO results (id, task, is_current, name, sweep, attempt, inputs, provenance, host, finished, elapsed, stdout, stderr, has_log)
         VALUES (?1 + 1, ?2, 1, ?3, 1, ?1, zeroblob(32), zeroblob(32), 'ws', ?4 + ?5, ?5, ?6, '', 0)",
    )?;
    db.execute("INSERT INTO provenances VALUES (zeroblob(32), '[]')", [])?;
    let mut random = Random::seed_from_u64(1);
    for id in sweep.workload.tasks() {
        let task = sweep.task(id);
        let [rate, width] = [0, 1].map(|index| task.params[index].1.parse::<f64>().unwrap());
        let loss = (rate.log10() + 2.0).powi(2) / 10.0 + width.powf(-0.3) + random.random_range(0.0..0.3);
        let accuracy = (-loss).exp() * random.random_range(0.9..1.0);
        let printed =
            json!({ "loss": loss, "accuracy": accuracy, "steps": random.random_range(100..10_000) }).to_string();
        let began = submitted + id.index() as f64;
        let elapsed = random.random_range(30.0..90.0);
        add_attempt.execute(params![id.index() as u32, began, elapsed, printed])?;
        add_result.execute(params![id.index() as u32, task.identity(), task.name, began, elapsed, printed])?;
    }
    let states = params![format!("{TASKS}d"), TASKS as u32];
    db.execute("UPDATE task_snapshots SET tasks = ?, last_attempt = ?", states).map(drop)
}
