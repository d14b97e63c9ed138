//! Graphs and files as commands show them, and other systems' workflows.

use serde_json::{Value, json};

use crate::support::Lab;
use crate::{AWKWARD, number, text};

/// Two disks that take 100 bytes a second, each with one idle host.
const HOSTS: &str = "<storage><disk id='a' bandwidth='100'/><disk id='b' bandwidth='100'/></storage>
    <compute><host id='a1' disk='a'/><host id='b1' disk='b'/></compute>
    <gridinfo><mg1 host='a1' utilization='0'/><mg1 host='b1' utilization='0'/></gridinfo>";

/// A diamond. Both halves write a file of one name.
const DAX: &str = r#"<adag xmlns="http://pegasus.isi.edu/schema/DAX" version="3.6">
  <job id="split" name="split" runtime="30"><argument>-i <file name="/raw/*.in"/></argument>
    <uses name="/raw/*.in" link="input" size="1000"/><uses file="parts" link="output" size="100"/></job>
  <job id="left" name="work"><profile namespace="pegasus" key="runtime">50</profile>
    <uses name="parts" link="input"/><uses name="half" link="output" size="200"/></job>
  <job id="it's ${right}" name="work" runtime="40"><uses name="parts" link="input"/><uses name="half" link="output" size="200"/></job>
  <job id="join" name="join" runtime="10"><uses name="half" link="input"/><uses name="whole" link="output" size="300"/></job>
  <child ref="left"><parent ref="split"/></child>
  <child ref="it's ${right}"><parent ref="split"/></child>
  <child ref="join"><parent ref="left"/><parent ref="it's ${right}"/></child>
</adag>"#;

/// The same.
fn wfformat() -> String {
    let right = "it's ${right}";
    let tasks = json!([
        { "id": "split", "name": "split", "parents": [], "children": ["left", right], "inputFiles": ["/raw/*.in"], "outputFiles": ["parts"] },
        { "id": "left", "name": "work", "parents": ["split"], "inputFiles": ["parts"], "outputFiles": ["half"] },
        { "id": right, "name": "work", "inputFiles": ["parts"], "outputFiles": ["half"] },
        { "id": "join", "name": "join", "parents": ["left", right], "inputFiles": ["half"], "outputFiles": ["whole"] },
    ]);
    let files = [("/raw/*.in", 1000), ("parts", 100), ("half", 200), ("whole", 300)]
        .map(|(id, size)| json!({ "id": id, "sizeInBytes": size }));
    let runs = [("split", 30), ("left", 50), (right, 40), ("join", 10)]
        .map(|(id, time)| json!({ "id": id, "runtimeInSeconds": time }));
    format!(
        "{:#}",
        json!({ "workflow": { "specification": { "tasks": tasks, "files": files }, "execution": { "tasks": runs } } })
    )
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.sweep(HOSTS);
    lab.write("w.dax", DAX);
    lab.write("w.json", &wfformat());
    lab
}

#[test]
fn both_formats_are_planned_forecast_and_simulated_alike_and_never_run() {
    let lab = lab();
    for file in ["w.dax", "w.json"] {
        let run = |command| lab.run(&[command, file, "s.xml"]);
        assert_eq!(run("check").exits(0)["tasks"][3]["after"], json!(["left", "it's ${right}"]));
        let plan = run("plan").exits(0);
        // 10 s for the input, 90 s on the critical path, and 3 s for the result.
        let times =
            [&plan["makespan"], &run("forecast").exits(0)["seconds"]["p50"], &run("simulate").exits(0)["makespan"]];
        assert_eq!(times.map(|time| number(time).round()), [103.0; 3], "{file}");
        assert_eq!((&plan["critical_path"], &plan["bytes_moved"]), (&json!(["split", "left", "join"]), &json!(1900)));
        assert!(text(&run("run").exits(2)["errors"][0]["message"]).contains("cannot be run"));
    }
    let shown = lab.printed(&["plan", "w.dax", "s.xml", "--svg", "plan.svg"]);
    assert!(shown.contains("The critical path is split -> left -> join.") && shown.contains("###"), "{shown}");
    assert_eq!(lab.read("plan.svg").matches("on the critical path").count(), 3);
}

#[test]
fn a_fault_in_a_workflow_is_given_with_its_line() {
    let (lab, json) = (lab(), wfformat());
    for (file, from, to, cause) in [
        ("w.dax", "runtime=\"10\"", "runtime=\"1,5\"", "`1,5` is not a plain number"),
        ("w.dax", "<parent ref=\"left\"/>", "<parent ref=\"lift\"/>", "there is no job `lift`"),
        ("w.dax", "link=\"input\"", "link=\"inptu\"", "not a kind of link"),
        ("w.dax", "<job id=\"join\" ", "<job ", "<job> needs `id`"),
        ("w.json", "Seconds\": 40", "Seconds\": \"slow\"", "expected a number"),
        ("w.json", "Bytes\": 200", "Bytes\": 2 00", "malformed JSON"),
    ] {
        let whole = if file == "w.dax" { DAX } else { &json };
        lab.write(file, &whole.replacen(from, to, 1));
        let error = &lab.run(&["check", file]).exits(2)["errors"][0];
        let line = whole[..whole.find(from).unwrap()].lines().count();
        assert!(text(&error["message"]).contains(cause) && error["line"] == line && error["file"] == file, "{error}");
    }
    lab.write("old.json", r#"{"workflow": {"tasks": []}}"#);
    assert!(text(&lab.run(&["check", "old.json"]).exits(2)["errors"][0]["message"]).contains("older than"));
}

#[test]
fn a_graph_is_drawn_with_its_sweeps_collapsed_and_its_names_as_text() {
    let lab = Lab::new();
    lab.write("names", &AWKWARD[..8].join("\n"));
    lab.sweep(
        "<tasks executable='e'><task id='first \\N &amp;lt;'/>
        <sweep id='big' after='first\\ \\\\N\\ &amp;lt;'><param name='n' range='1..5000'/><task id='s{n}'/></sweep>
        <sweep after='big'><param name='v' lines='names'/><task id='{v}'/></sweep></tasks>",
    );
    let dot = lab.printed(&["check", "s.xml", "--dot"]);
    assert_eq!((dot.matches("label=").count(), dot.matches(" -> ").count()), (10, 9), "{dot}");
    for label in [r#"first \\N &amp;lt;"#, r#"s1\n...\ns5000\n5000 tasks"#, r#"say \"hi\""#] {
        assert!(dot.contains(&format!("label=\"{label}\"")), "{dot}");
    }
}

#[test]
fn a_folder_that_many_write_and_many_read_is_sent_once_to_each_disk() {
    let lab = Lab::new();
    (1..=400).for_each(|part| lab.write(&format!("out/{part}"), "12345"));
    lab.sweep(&format!(
        "{HOSTS}<tasks executable='e' cost='10s'><sweep><param name='n' range='1..400'/><task output='out/{{n}}'/><task input='out/'/></sweep></tasks>"
    ));
    let [plan, run] = ["plan", "simulate"].map(|command| lab.run(&[command, "s.xml", "--policy", "heft"]).exits(0));
    assert_eq!([&plan["bytes_moved"], &run["bytes_moved"]], [6000; 2]);
    assert!((number(&plan["makespan"]) - number(&run["makespan"])).abs() < 1.0);
    assert_eq!(lab.run(&["check", "s.xml"]).exits(0)["gathers"][0]["after"].as_array().unwrap().len(), 400);
}

#[test]
fn a_comparison_begins_with_the_chosen_policy() {
    let run = lab().run(&["simulate", "w.dax", "s.xml", "--compare", "mcp,dsc", "--policy", "heft"]).exits(0);
    let names =
        Vec::from_iter(run["policies"].as_array().unwrap().iter().map(|policy: &Value| text(&policy["policy"])));
    assert_eq!(names, ["heft", "mcp", "dsc"]);
}
