//! `check`, `forecast`, `plan` and `host list`.

use serde_json::json;

use crate::support::Lab;
use crate::{number, text};

const AT: &str = "2024-01-05T09:00:00Z";

/// The host's way in leaves a mark if it is ever used.
fn described(lab: &Lab, load: &str, tasks: &str) {
    let host = "<host id='a&lt;b' cpus='1' speed='2'><command prefix='touch contacted'/></host>";
    lab.sweep(&format!("<compute>{host}</compute><gridinfo>{load}</gridinfo><tasks>{tasks}</tasks>"));
}

#[test]
fn check_expands_or_lists_every_error() {
    let lab = Lab::new();
    let check = lab.run(&["check", "--param", "x=0.1..0.3:0.1", "--", "sim", "-x={x}"]).exits(0);
    assert_eq!(
        (&check["version"], &check["task_count"], &check["hosts"]),
        (&json!(1), &json!(3), &json!([{ "id": "local" }]))
    );
    assert_eq!(
        (&check["tasks"][2]["argv"], &check["tasks"][2]["params"]),
        (&json!(["sim", "-x=0.3"]), &json!({ "x": "0.3" }))
    );

    lab.sweep("\n<tasks><task executable='e' otput='o'\n  cost='soon'/></tasks>");
    let errors = &lab.run(&["check", "s.xml"]).exits(2)["errors"];
    assert_eq!(
        [0, 1].map(|error| ["file", "line", "column"].map(|field| errors[error][field].to_string()).join(" ")),
        ["\"s.xml\" 2 29", "\"s.xml\" 3 3"]
    );
    assert_eq!(errors[0]["suggestion"], "did you mean `output`?");
    assert!(
        text(&lab.run(&["plan", "s.xml", "--policy", "best"]).exits(2)["errors"][0]["message"]).contains("ghs-optimal")
    );
}

#[test]
fn a_forecast_gives_the_queues_moments_clock_times_and_the_deadlines_chance() {
    let lab = Lab::new();
    described(
        &lab,
        "<mg1 host='a&lt;b' utilization='0.25' arrival-rate='0.0001' service-deviation='0s'/>",
        "<task executable='absent' cost='2h'/>",
    );
    let forecast = lab.run(&["forecast", "s.xml", "--at", AT, "--deadline", "fri 10:30"]).exits(0);
    assert_eq!((number(&forecast["at"]), number(&forecast["seconds"]["p50"])), (1_704_445_200.0, 3600.0));
    assert!((number(&forecast["seconds"]["mean"]) - 3600.0 / 0.75).abs() < 1e-6);
    // One owner job of 2,500 s would miss the deadline.
    assert!((number(&forecast["deadline_probability"]) - (-0.36_f64).exp()).abs() < 1e-6);

    let shown = lab.printed(&["forecast", "s.xml", "--at", AT, "--deadline", "fri 10:30"]);
    assert!(shown.contains("Fri 10:00  1h00m") && shown.contains("(Fri 10:30): 70%") && shown.contains('█'), "{shown}");
    assert!(!lab.folder.join("contacted").exists() && !lab.state().exists());
}

#[test]
fn a_trace_is_read_only_up_to_now() {
    let lab = Lab::new();
    described(&lab, "<trace host='a&lt;b' file='load.csv'/>", "<task executable='e' cost='200s'/>");
    let rows =
        (-24..24_i64).map(|hour| format!("{},{}\n", 1_704_445_200 + 3600 * hour, if hour <= 0 { 0.5 } else { 0.9 }));
    lab.write("load.csv", &format!("time,busy\n{}", rows.collect::<String>()));
    assert_eq!(lab.run(&["plan", "s.xml", "--at", AT, "--model", "mg1"]).exits(0)["makespan"], 200.0);
}

#[test]
fn an_unknown_cost_gives_a_plan_in_proportion_and_no_forecast() {
    let lab = Lab::new();
    described(
        &lab,
        "<mg1 host='a&lt;b' utilization='0'/>",
        "<task id='&lt;script>' executable='e' cost='6'/><task id='t' executable='e'/>",
    );
    let forecast = lab.run(&["forecast", "s.xml"]).exits(0);
    assert!(forecast["seconds"].is_null() && text(&forecast["reason"]).contains("no unit"));

    let plan = lab.run(&["plan", "s.xml", "--svg", "plan.svg"]).exits(0);
    assert_eq!(
        plan["assignments"][1],
        json!({ "task": "t", "host": "a<b", "slot": 0, "slots": 1, "start": 3.0, "end": 3.5 })
    );
    assert!(lab.read("plan.svg").contains("&lt;script&gt;") && !lab.read("plan.svg").contains("a<b"));
    assert!(lab.printed(&["plan", "s.xml"]).contains("used: some tasks can run nowhere else"));
    lab.run(&["plan", "plan.svg", "--svg", "s.xml"]).exits(2);
    assert!(lab.read("s.xml").starts_with("<apst>"));
}

#[test]
fn a_host_with_no_history_is_probed_for_a_wide_estimate_and_remembered() {
    let lab = Lab::new();
    let forecast = lab.run(&["forecast", "--param", "x=1..500", "--cost", "10m", "--", "absent"]).exits(0);
    assert!(number(&forecast["seconds"]["p90"]) > 1.1 * number(&forecast["seconds"]["p10"]), "{forecast}");
    assert!(text(&forecast["basis"]).contains("short probe"));
    let host = &lab.run(&["host", "list"]).exits(0)["hosts"][0];
    assert!(
        number(&host["history"]) >= 3.0 && number(&host["memory"]) > 1e8 && number(&host["speed"]) > 0.01,
        "{host}"
    );
}

#[test]
fn more_guests_than_cores_share_them() {
    let lab = Lab::new();
    lab.sweep(
        "<compute><host id='h' cpus='8' cores='2'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>
        <tasks><sweep><param name='x' range='1..8'/><task executable='e' cost='1h'/></sweep></tasks>",
    );
    assert_eq!(lab.run(&["forecast", "s.xml"]).exits(0)["seconds"]["p50"], 4.0 * 3600.0);
}
