//! Placeholders' modifiers, gathers, ranges by row, patterns, samples and files of commands, from flags and from XML.

use std::collections::BTreeSet;

use gleaner_model::{Bytes, Environment, Task, TaskFolder};
use serde_json::{Value, json};

use crate::testing::load;
use crate::*;

const SHEET: (&str, &str) = ("s.csv", "sample,group,r2,n\na,x,a_2.fq,2\nb,y,,1\nc,x,c_2.fq,0\n");

fn tasks(loaded: Result<Sweep, Problems>) -> Vec<Task> {
    let sweep = loaded.unwrap();
    sweep.workload.tasks().map(|id| sweep.task(id)).collect()
}

/// `flags` are as the API takes them.
fn of_flags(flags: Value, files: &[(&str, &str)]) -> Result<Sweep, Problems> {
    load("", files, &serde_json::from_value(flags).unwrap())
}

fn of_xml(inside: &str, files: &[(&str, &str)]) -> Result<Sweep, Problems> {
    load(&format!("<tasks executable='e'><sweep>{inside}</sweep></tasks>"), files, &CommandLine::default())
}

fn arguments(loaded: Result<Sweep, Problems>) -> Vec<String> {
    tasks(loaded).iter().map(|task| task.argv[1..].join("|")).collect()
}

/// The only error, with its position and its advice.
fn error(loaded: Result<Sweep, Problems>) -> String {
    let errors = loaded.unwrap_err().errors;
    let [error] = Vec::from_iter(errors.iter())[..] else { panic!("{errors:#?}") };
    format!("{}: {}; {}", error.position.as_ref().unwrap(), error.message, error.suggestion.as_ref().unwrap())
}

#[test]
fn modifiers_take_parts_of_a_path() {
    let command = ["e", "{f:name}", "{f:stem}", "{f:dir}", "{f:stem:stem}"];
    let found = arguments(of_flags(json!({ "params": ["f=a/b.fq.gz,c,/d/,.rc,"], "command": command }), &[]));
    assert_eq!(found, ["b.fq.gz|b.fq|a|b", "c|c|.|c", "d|d|/|d", ".rc|.rc|.|.rc", "|||"]);
}

#[test]
fn braces_of_other_programs_stay_as_they_are() {
    let command = ["e", "{x:.3f}", "{x:>5}", "{}", "{print $1}", "{{x:stem}}", "{{x/.}}", "{\"x\":{x}}"];
    let sweep = of_flags(json!({ "params": ["x=1"], "command": command }), &[]).unwrap();
    assert!(sweep.notes.warnings.is_empty());
    assert_eq!(arguments(Ok(sweep)), ["{x:.3f}|{x:>5}|{}|{print $1}|{x:stem}|{x/.}|{\"x\":1}"]);
}

#[test]
fn a_blank_optional_cell_gives_no_word_no_file_and_no_setting() {
    let flags = json!({
        "tables": ["s.csv"], "inputs": ["reads/{r2:opt}"], "stdout": "{r2:stem:opt}.log", "env": ["R2={r2:opt}"],
        "command": ["e", "{sample}", "--r2={r2:opt}", "{r2}"],
    });
    let tasks = tasks(of_flags(flags, &[SHEET]));
    let sizes = |task: &Task| [task.argv.len(), task.inputs.len(), task.outputs.len(), task.env.len()];
    assert_eq!([sizes(&tasks[0]), sizes(&tasks[1])], [[4, 1, 1, 1], [3, 0, 0, 0]]);
    assert_eq!((tasks[0].stdout.as_deref(), &*tasks[1].argv.join("|")), (Some("a_2.log"), "e|b|"));

    let sweep = of_xml("<table file='t'/><task cpus='{c:opt}'/>", &[("t", "x,c\na,\nb,2\n")]).unwrap();
    assert_eq!(Vec::from_iter(sweep.workload.demands().iter().map(|demand| demand.needs.cpus)), [1, 2]);
}

#[test]
fn a_wrong_cell_is_named_with_its_line_and_column() {
    for input in ["{r2}", "reads/{r2}", "{r2}/in", "reads/{r2:stem}.txt"] {
        let said = error(of_flags(json!({ "tables": ["s.csv"], "inputs": [input], "command": ["e"] }), &[SHEET]));
        assert!(said.starts_with("s.csv:3:3: ") && said.contains("in --input") && said.contains("{r2:opt}"), "{said}");
    }
    let said = error(of_xml("<table file='s.csv'/><task cpus='{n}'/>", &[SHEET]));
    assert!(said.contains("line 4 of s.csv, column `n`"), "{said}");
    let sweep = of_xml("<table file='s.csv'/><task input='{r2:opt}'/>", &[SHEET, ("a_2.fq", "")]).unwrap();
    assert!(sweep.notes.obstacles.iter().next().unwrap().suggestion.as_ref().unwrap().contains("line 4 of s.csv"));
}

#[test]
fn a_task_that_reads_and_writes_by_one_column_is_made_once_for_each_of_its_values() {
    let xml = "<table file='s.csv'/><task output='c/{group}/{sample}'/><task input='c/{group}/*' output='m/{group}'/>";
    let sweep = of_xml(xml, &[SHEET]).unwrap();
    let waits = Vec::from_iter(sweep.workload.tasks().map(|id| sweep.workload.before(id).iter().count()));
    assert_eq!(waits, [0, 0, 0, 2, 1]);
    assert_eq!(tasks(Ok(sweep))[3].params, [("group".into(), "x".into())]);

    // With no output the rows stay tasks, and a command that names no column may read them all from its environment.
    assert_eq!(arguments(of_xml("<table file='s.csv'/><task arguments='{group}'/>", &[SHEET])), ["x", "y", "x"]);
    assert!(
        error(of_xml("<table file='s.csv'/><task output='m/{group}'/>", &[SHEET])).contains("put `{sample}` in it")
    );
    let forgotten = error(of_xml("<table file='s.csv'/><task input='c/{sample}' output='m/{group}'/>", &[SHEET]));
    assert!(forgotten.contains("`{sample:all}`"), "{forgotten}");
}

#[test]
fn all_repeats_its_word_for_each_gathered_row() {
    let of = |inside: &str| arguments(of_xml(inside, &[SHEET]));
    assert_eq!(of("<table file='s.csv'/><task arguments='{group} c/{sample:all}'/>"), ["x|c/a|c/c", "y|c/b"]);
    assert_eq!(of("<table file='s.csv'/><task arguments='{group:all}'/>"), ["x|y"]);
    assert_eq!(of("<table file='s.csv'/><task arguments='{sample:all} {group:all}'/>"), ["a|b|c|x|y|x"]);
    assert_eq!(of("<table file='s.csv'/><task arguments='{sample:all}={r2:stem:opt:all}'/>"), ["a=a_2|c=c_2"]);
    let two = "<param name='p' values='1 2'/><param name='q' values='u v'/>";
    assert_eq!(of(&format!("{two}<task arguments='{{p}}{{q:all}}'/>")), ["1u|1v", "2u|2v"]);
    assert_eq!(of(&format!("{two}<task arguments='{{p:all}}{{q:all}}'/>")), ["1u|1v|2u|2v"]);
    assert!(error(of_xml(&format!("{two}<task stdout='{{p}}{{q:all}}'/>"), &[])).contains("has to be one"));

    let task = &tasks(of_xml(&format!("{two}<task shell='cat {{p}}/{{q:all}}.txt|wc'/>"), &[]))[0];
    assert_eq!(task.argv[2].matches(".txt").count(), 2);
    assert_eq!(Vec::from_iter(task.env.iter().map(|(_, value)| value)), ["u", "v"]);
    assert_eq!(task.params.len(), 1);
}

#[test]
fn a_range_takes_its_ends_from_each_row() {
    let of = |range: &str, sheet| {
        of_flags(
            json!({ "params": [range], "tables": ["s.csv"], "command": ["e", "{sample}{i}"] }),
            &[("s.csv", sheet)],
        )
    };
    assert_eq!(arguments(of("i=1..{n}", SHEET.1)), ["a1", "a2", "b1"]);
    assert_eq!(
        arguments(of("i={lo}..{hi}:x{f}", "sample,lo,hi,f\na,1,4,2\nb,3,30,10\nc,1,5,10")),
        ["a1", "a2", "a4", "b3", "b30", "c1"]
    );
    assert_eq!(arguments(of("i=0..{n:opt}:5", "sample,n\na,\nb,3\nc,5")), ["b0", "c0", "c5"]);
    assert!(error(of("i=1..{n}", "sample,n\na,1\nb,")).starts_with("s.csv:3:2: `n` is blank"));
    assert!(error(of("i=1..{n}", "sample,n\na,many")).starts_with("s.csv:2:2: `n` is `many`"));
    assert!(error(of("i=3..{n}", "sample,n\na,1")).contains("below its start (from line 2 of s.csv"));
    assert!(error(of("i=1..{count}", SHEET.1)).contains("`{count}` is not a parameter"));
    assert!(error(of("i=1..{n}", "sample,n\na,1e15")).contains("over 1000000 values"));

    let nested =
        "<param name='i' range='1..3'/><sweep><param name='j' range='{i}..2'/><task arguments='{i}{j}'/></sweep>";
    assert_eq!(arguments(of_xml(nested, &[])), ["11", "12", "22"]);
}

#[test]
fn a_pattern_gives_a_row_for_each_file() {
    let files =
        ["r/b_L1_R1.fq", "r/a_L2_R1.fq", "r/a_L1_R1.fq", "r/a_L1_R2.fq", "r/._a_L1_R1.fq"].map(|name| (name, ""));
    let of = |pattern: &str, word: &str| of_flags(json!({ "matches": [pattern], "command": ["e", word] }), &files);
    assert_eq!(arguments(of("r/{s}_{lane}_R1.fq", "{s}{lane}")), ["aL1", "aL2", "bL1"]);
    assert_eq!(arguments(of("./r/{s}_L?_*.fq", "{s}")), ["a", "b"]);
    assert_eq!(arguments(of("{folder}/", "{folder}")), ["r"]);
    assert!(error(of("r/{s}.fastq", "{s}")).starts_with("--match: no file matches `r/{s}.fastq`"));

    let by_sample = "<match pattern='r/{s}_{lane}_R1.fq'/><task arguments='{s} {lane:all}'/>";
    assert_eq!(arguments(of_xml(by_sample, &files)), ["a|L1|L2", "b|L1"]);
    let feeds_itself = of_xml("<match pattern='r/{s}.fq'/><task output='r/{s}.cut.fq'/>", &files).unwrap();
    assert!(feeds_itself.notes.obstacles.iter().any(|problem| problem.message.contains("the glob's own tasks")));
}

fn sample(params: &[&str], count: u32) -> Result<Sweep, Problems> {
    let names = BTreeSet::from_iter(params.iter().map(|param| format!("{{{}}}", param.split('=').next().unwrap())));
    let command = [vec!["e".into()], Vec::from_iter(names)].concat();
    of_flags(json!({ "params": params, "sample": count.to_string(), "command": command }), &[])
}

#[test]
fn a_larger_sample_begins_with_a_smaller_one_in_any_order_of_flags() {
    let params = ["lr=loguniform:1e-5..1e-1", "drop=uniform:0..0.5", "depth=int:2..9", "opt=choice:sgd,adam"];
    let reordered = ["opt=choice:adam,sgd", params[2], params[0], params[1]];
    let larger = arguments(sample(&reordered, 200));
    assert_eq!((larger.len(), &larger[..50]), (200, &arguments(sample(&params, 50))[..]));
    // Results are found by their parameters, so these must never change.
    assert_eq!(larger[..2], ["4|0.268447|0.00728466|sgd", "9|0.230299|0.0000200405|adam"]);

    let xml = |seed| {
        let params = "<param name='opt' choice='adam sgd'/><param name='lr' loguniform='1e-5..1e-1'/>
            <param name='depth' int='2..9'/><param name='drop' uniform='0..0.5'/>";
        let task = "<task arguments='{depth} {drop} {lr} {opt}'/>";
        arguments(of_xml(&format!("<sample count='50' seed='{seed}'>{params}</sample>{task}"), &[]))
    };
    assert_eq!(xml(0), larger[..50]);
    assert!(xml(1).iter().all(|point| !larger.contains(point)));
}

#[test]
fn points_are_evenly_spread_and_other_parameters_multiply_them() {
    let points = arguments(sample(&["a=loguniform:1e-5..1e-1", "b=int:-2..1", "c=uniform:-1..1", "seed=1,2"], 64));
    let mut cells = std::collections::BTreeMap::new();
    for point in &points {
        let [a, b, c, _] = Vec::from_iter(point.split('|').map(|value| value.parse::<f64>().unwrap()))[..] else {
            panic!()
        };
        assert!((-1.0..=1.0).contains(&c) && point.len() < 28, "{point}");
        *cells.entry((a.log10().floor() as i32, b as i32)).or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(cells.into_values()), [8; 16]);
}

#[test]
fn discrete_points_are_not_repeated() {
    let params = ["a=int:1..5", "b=choice:x,y,z"];
    let sweep = sample(&params, 40).unwrap();
    assert!(sweep.notes.warnings.iter().any(|problem| problem.message.contains("give 15 different")));
    let all = arguments(Ok(sweep));
    assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (15, 15));
    assert_eq!(arguments(sample(&params, 12)), all[..12]);
    assert_eq!(arguments(sample(&["a=choice:1..8:x2", "b=uniform:3..3"], 9)).len(), 4);
}

#[test]
fn a_distribution_that_cannot_be_drawn_from_is_refused() {
    for (param, cause) in [
        ("a=loguniform:0..1", "above zero"),
        ("a=uniform:2..1", "1..2"),
        ("a=int:0.5..3", "whole numbers"),
        ("a=int:0..64:8", "choice:0..64:8"),
        ("a=choice:", "nothing to choose"),
        ("a=uniform:0,1", "`0,1` is not a range"),
        ("a=loguniform(1e-5,1)", "loguniform:1..9"),
        ("a=choices:x,y", "choice:a,b"),
        ("a=1..3", "no parameter has a distribution"),
    ] {
        assert!(error(sample(&[param], 5)).contains(cause), "{param}");
    }
    assert!(error(sample(&["a=int:1..3"], 0)).starts_with("--sample: "));
    let unsampled = |param| of_flags(json!({ "params": [param], "command": ["e", "{a}"] }), &[]);
    assert!(error(unsampled("a=uniform:0..1")).contains("--sample N"));
    assert_eq!(arguments(unsampled("a=int:32,float:64")), ["int:32", "float:64"]);
}

#[test]
fn each_line_of_a_file_of_commands_is_a_task_as_it_was_typed() {
    let text = "#!/bin/sh\r\n\r\n  echo {x} {{x}} ${HOME} {x/.}  \r\n#echo no\r\nsort a \\\r\n  >b\r\n";
    let sweep = of_flags(json!({ "commands": "d/c.txt", "cpus": "2", "memory": "1G" }), &[("d/c.txt", text)]).unwrap();
    let needs = &sweep.workload.demands()[1].needs;
    assert_eq!((needs.cpus, needs.memory), (2, Bytes(1 << 30)));
    assert_eq!(sweep.position(sweep.first_task()).to_string(), "d/c.txt:3:1");
    let found = Vec::from_iter(tasks(Ok(sweep)).into_iter().map(|task| (task.name, task.argv[2].clone(), task.folder)));
    let expected = [("c.txt:3", "echo {x} {{x}} ${HOME} {x/.}"), ("c.txt:5", "sort a \\\n  >b")];
    assert_eq!(found, expected.map(|(name, text)| (name.into(), text.into(), TaskFolder::Project)));

    let with_params =
        tasks(of_xml("<param name='x' values='1 2'/><task commands='c' in-place='yes'/>", &[("c", "a {x}")]));
    assert!(
        with_params.len() == 2
            && with_params.iter().all(|it| it.argv[2] == "a {x}" && it.folder == TaskFolder::InPlace)
    );
}

#[test]
fn a_file_of_commands_that_is_a_script_is_refused_at_its_line() {
    let of = |text| of_flags(json!({ "commands": "c" }), &[("c", text)]);
    assert!(error(of("a && b\nc &\nd &\n")).starts_with("c:2:1: this line ends with `&`"));
    assert!(error(of("for x in 1 2; do\n  a $x\ndone\n")).starts_with("c:3:1: `done` goes on"));
    assert!(error(of("# nothing\n")).contains("no command"));
    let warnings = |text| of(text).unwrap().notes.warnings.iter().count();
    assert_eq!(["cd data\na", "N=3\na", "cd data && a\nN=3 a\na 2>&1 # b &"].map(warnings), [1, 1, 0]);
}

#[test]
fn a_source_stored_before_modifiers_keeps_its_tasks() {
    let flags =
        json!({ "params": ["f=choice:a.b,1 2", "g=3 4"], "command": ["e", "{f:stem}", "{f/.}", "{{f:opt}}", "{f}"] });
    let papers =
        json!({ "texts": {}, "matches": {}, "folders": {}, "present": {}, "variables": {}, "rules": "Strict" });
    let parts = [json!({ "folder": "/", "files": [], "flags": flags })];
    let stored = json!({ "parts": parts, "loans": [], "is_local": true, "papers": papers });
    let loaded = serde_json::from_value::<SweepSource>(stored).unwrap().load(&Environment::new());
    assert_eq!(arguments(loaded), ["{f:stem}|{f/.}|{{f:opt}}|choice:a.b", "{f:stem}|{f/.}|{{f:opt}}|1 2"]);
}
