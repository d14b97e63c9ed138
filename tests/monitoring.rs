//! History from existing monitoring.

// Here and not in `support`, which the benchmarks share.
#[path = "support/monitors.rs"]
mod monitors;

mod files;
mod servers;

use serde_json::Value;

use crate::number;
use crate::support::Lab;

const DAY: f64 = 86400.0;

fn now() -> f64 {
    jiff::Timestamp::now().as_second() as f64
}

fn import(lab: &Lab, arguments: &[&str]) -> Value {
    lab.run(&[&["history", "import"], arguments].concat()).exits(0)["imports"].take()
}

fn export(lab: &Lab, arguments: &[&str]) -> String {
    let output = lab.command(&[&["history", "export"], arguments].concat()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Each sample's end in Unix seconds, its length and its load.
fn samples(lab: &Lab, host: &str) -> Vec<[f64; 3]> {
    let document = lab.run(&["history", "export", "--hosts", host]).exits(0);
    let read = |sample: &Value| {
        [number(&document["at"]) + number(&sample["time"]), number(&sample["interval"]), number(&sample["busy"])]
    };
    document["hosts"][0]["samples"].as_array().unwrap().iter().map(read).collect()
}
