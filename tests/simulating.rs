//! `simulate`, and forecasts' what-if answers.

use serde_json::{Value, json};

use crate::support::Lab;
use crate::{number, text};

const MONDAY: u32 = 1_704_067_200;

/// Hourly rows from `MONDAY` on.
fn trace(hours: u32, busy: impl Fn(u32) -> f64) -> String {
    (0..hours).fold("time,busy\n".into(), |rows, hour| format!("{rows}{},{}\n", MONDAY + 3600 * (hour + 1), busy(hour)))
}

fn at(hour: u32) -> String {
    (MONDAY + 3600 * hour).to_string()
}

fn two_traced_hosts(lab: &Lab, task: &str) {
    lab.sweep(&format!(
        "<compute><host id='a'/><host id='&lt;b'/></compute><gridinfo><trace host='a' file='a.csv'/><trace host='&lt;b' file='b.csv'/></gridinfo>
        <tasks><sweep><param name='x' range='1..8'/><task id='t{{x}}' executable='absent' {task}/></sweep></tasks>"
    ));
}

fn modelled_pool(lab: &Lab) {
    let hosts = (0..4).map(|id| format!("<host id='h{id}' disk='lab'/>"));
    let loads = (0..4)
        .map(|id| format!("<mg1 host='h{id}' utilization='0.4' service='pareto' shape='1.1' min='2s' max='1h'/>"));
    lab.write("mesh", &"x".repeat(1000));
    lab.sweep(&format!(
        "<storage><disk id='lab' bandwidth='1K'/></storage><compute>{}</compute><gridinfo>{}</gridinfo>
        <tasks><sweep><param name='x' range='1..20'/><task executable='e' input='mesh' stdout='{{x}}' cost='100s'/></sweep></tasks>",
        String::from_iter(hosts),
        String::from_iter(loads)
    ));
}

#[test]
fn replicate_says_what_becomes_of_a_starved_task_in_a_simulation() {
    let lab = Lab::new();
    lab.write("a.csv", &trace(999, |_| 0.5));
    lab.write("b.csv", &trace(999, |hour| if (50..150).contains(&hour) { 1.0 } else { 0.0 }));
    let fate = |attributes: &str| {
        two_traced_hosts(&lab, &format!("cost='50m' output='o{{x}}' {attributes}"));
        let run = lab.run(&["simulate", "s.xml", "--at", &at(48)]).exits(0);
        let mut outcomes = run["attempts"].as_array().unwrap().iter().map(|attempt| text(&attempt["outcome"]));
        (outcomes.find(|&outcome| outcome != "done").map(String::from), number(&run["makespan"]) < 12.0 * 3600.0)
    };
    assert_eq!(fate("replicate='yes'"), (Some("cancelled".into()), true));
    assert_eq!(fate(""), (Some("stopped".into()), true));
    assert_eq!([fate("replicate='no'"), fate("wd='.'")], [(None, false), (None, false)]);
}

#[test]
fn a_trace_is_played_back_and_decisions_do_not_see_its_future() {
    let lab = Lab::new();
    two_traced_hosts(&lab, "cost='50m' replicate='yes'");
    lab.write("a.csv", &trace(99, |_| 0.5));
    let starts_when = |busy_from: u32| {
        lab.write("b.csv", &trace(99, |hour| if hour < busy_from { 0.0 } else { 1.0 }));
        lab.run(&["simulate", "s.xml", "--at", &at(48), "--svg", "run.svg"]).exits(0)
    };
    let (calm, taken) = (starts_when(99), starts_when(50));
    let early = |run: &Value| {
        let attempts = run["attempts"].as_array().unwrap().iter().filter(|attempt| number(&attempt["start"]) <= 7200.0);
        Vec::from_iter(attempts.map(|attempt| ["task", "host", "start"].map(|field| attempt[field].clone())))
    };
    assert_eq!(early(&calm), early(&taken));
    assert_eq!((number(&calm["waste"]), &calm["outrun"]), (0.0, &json!([])));
    // Two tasks are done on `b` before it is taken, and `a` needs 100 minutes for each of the others.
    assert_eq!(number(&taken["makespan"]).round(), 6.0 * 6000.0);
    assert!(taken["attempts"].as_array().unwrap().iter().any(|attempt| attempt["outcome"] == "cancelled"));
    assert!(lab.read("run.svg").contains("&lt;b") && !lab.state().exists());
}

#[test]
fn guests_on_a_traced_host_share_what_its_owners_leave() {
    let lab = Lab::new();
    lab.write("a.csv", &trace(9, |_| 0.5));
    lab.sweep(
        "<compute><host id='a' cpus='2'/></compute><gridinfo><trace host='a' file='a.csv'/></gridinfo>
        <tasks><task executable='e' cost='100s'/><task executable='e' cost='300s'/></tasks>",
    );
    // Both run at half speed until the short one ends, and then the other has a CPU to itself.
    assert_eq!(
        number(&lab.run(&["simulate", "s.xml", "--at", &at(2), "--policy", "workqueue"]).exits(0)["makespan"]),
        400.0
    );
}

#[test]
fn a_simulation_that_outruns_its_trace_says_so() {
    let lab = Lab::new();
    two_traced_hosts(&lab, "cost='2h'");
    lab.write("a.csv", &trace(50, |_| 0.5));
    lab.write("b.csv", &trace(99, |_| 0.5));
    let finished = lab.run(&["simulate", "s.xml", "--at", &at(48)]);
    assert!(finished.stderr.contains("outruns the trace of a after 2h00m"), "{}", finished.stderr);
    assert_eq!(finished.exits(0)["outrun"], json!([{ "host": "a", "after": 7200.0 }]));
}

#[test]
fn a_seed_repeats_a_run_with_failures_and_another_seed_does_not() {
    let lab = Lab::new();
    modelled_pool(&lab);
    let run = |seed| {
        lab.run(&["simulate", "s.xml", "--at", &at(0), "--fail-every", "5m", "--repair", "1m", "--seed", seed]).exits(0)
    };
    let first = run("1");
    assert!(first == run("1") && first["makespan"] != run("2")["makespan"]);
    assert!(number(&first["lost"]) > 0.0 && first["bytes_moved"] == 1000, "{first}");
    assert!(
        text(&lab.run(&["simulate", "s.xml", "--fail-every", "1s", "--repair", "1s"]).exits(3)["errors"][0]["message"])
            .contains("too often")
    );
}

#[test]
fn a_forecast_counts_on_restarts_just_as_simulations_make_them() {
    let lab = Lab::new();
    let p90 = |attribute: &str| {
        modelled_pool(&lab);
        lab.write("s.xml", &lab.read("s.xml").replace("<tasks>", &format!("<tasks {attribute}>")));
        let simulated = lab.run(&["simulate", "s.xml", "--runs", "400"]).exits(0);
        [simulated, lab.run(&["forecast", "s.xml"]).exits(0)].map(|document| number(&document["seconds"]["p90"]))
    };
    let [simulated, forecast] = p90("");
    let [_, pinned] = p90("replicate='no'");
    assert!((forecast / simulated - 1.0).abs() < 0.07 && forecast < 0.9 * pinned, "{simulated} {forecast} {pinned}");
}

#[test]
fn policies_are_compared_over_many_runs_and_the_forecast_agrees() {
    let lab = Lab::new();
    modelled_pool(&lab);
    lab.write("s.xml", &lab.read("s.xml").replace("<tasks>", "<tasks replicate='yes'>"));
    let document =
        lab.run(&["simulate", "s.xml", "--runs", "200", "--compare", "auto,min-min,workqueue-replicated"]).exits(0);
    let figure = |policy: usize, name: &str| number(&document["policies"][policy][name]);
    assert!(
        figure(0, "makespan") < 0.8 * figure(1, "makespan") && figure(0, "waste") < figure(2, "waste"),
        "{}",
        document["policies"]
    );
    let forecast = lab.run(&["forecast", "s.xml"]).exits(0);
    assert!((number(&forecast["seconds"]["p50"]) / number(&document["seconds"]["p50"]) - 1.0).abs() < 0.07);

    let shown = lab.printed(&["simulate", "--compare", "s.xml", "--runs", "2", "--budget", "10ms"]);
    assert!(shown.contains("bytes moved") && shown.matches("annealing").count() == 2 && shown.contains('█'), "{shown}");
    assert!(
        text(&lab.run(&["simulate", "s.xml", "--compare", "auto,best"]).exits(2)["errors"][0]["message"])
            .contains("`best`")
    );
}

#[test]
fn the_best_time_to_start_is_when_the_office_empties() {
    let lab = Lab::new();
    two_traced_hosts(&lab, "cost='30m'");
    for name in ["a.csv", "b.csv"] {
        lab.write(name, &trace(24 * 21, |hour| if (9..18).contains(&(hour % 24)) { 0.8 } else { 0.05 }));
    }
    let answer = &lab.run(&["forecast", "s.xml", "--at", &at(24 * 20 + 10), "--what-if"]).exits(0)["what_if"];
    assert!((7.0..10.0).contains(&(number(&answer["best_start"]["start"]) / 3600.0)), "{answer}");
    assert!(number(&answer["best_start"]["seconds"]["p50"]) < 0.5 * number(&answer["all_hosts"]["seconds"]["p50"]));

    let frugal = lab.run(&["plan", "s.xml", "--at", &at(24 * 20 + 20), "--deadline", "10h", "--frugal"]).exits(0);
    assert!(text(&frugal["hosts"][1]["reason"]).contains("can be met without it"), "{frugal}");
}
