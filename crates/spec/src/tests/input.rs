//! Input is read as it was meant, or refused with the cause.

use gleaner_model::{Environment, FileRef, TaskId};

use crate::testing::load;
use crate::*;

fn arguments(sweep: &Sweep) -> Vec<String> {
    sweep.workload.tasks().map(|id| sweep.task(id).argv[1..].join(" ")).collect()
}

/// The first argument of each task, or else the first error with its position.
fn outcome(loaded: Result<Sweep, Problems>) -> String {
    match loaded {
        Ok(sweep) => arguments(&sweep).join("|"),
        Err(problems) => {
            let first = problems.errors.iter().next().unwrap();
            format!("{}: {}", first.position.as_ref().unwrap(), first.message)
        }
    }
}

fn of_xml(param: &str, files: &[(&str, &str)]) -> String {
    let xml = format!("<tasks><sweep>{param}<task executable='e' arguments='{{x}}'/></sweep></tasks>");
    outcome(load(&xml, files, &CommandLine::default()))
}

fn of_flag(param: &str, files: &[(&str, &str)]) -> String {
    let line =
        CommandLine { params: vec![param.into()], command: vec!["e".into(), "{x}".into()], ..Default::default() };
    outcome(load("", files, &line))
}

#[test]
fn a_flag_is_a_list_a_range_or_a_glob() {
    let files = [("a1.in", ""), ("a2.in", ""), ("a3.in", "")];
    assert_eq!(of_flag("x=[1,2],[3,4]", &files), "[1,2]|[3,4]");
    assert_eq!(of_flag("x=a[1,3].*", &files), "a1.in|a3.in");
    assert_eq!(of_flag("x='a*'", &files), "a*");
    assert_eq!(of_flag("x=1..2,9", &files), "1|2|9");
    assert!(of_flag("x=1e-5..1e-1:10", &files).contains("only 0.00001"));
    assert!(of_flag("x=1e-5..1e-1:log", &files).contains("looks like a range"));
    assert_eq!(of_flag("x=1e-3..1e-1:x10", &files), "0.001|0.01|0.1");
}

#[test]
fn a_word_of_values_that_was_meant_as_several_is_refused_unless_it_is_quoted() {
    let of = |values: &str| of_xml(&format!("<param name='x' values=\"{values}\"/>"), &[]);
    for (values, cause) in
        [("0 1..9", "range"), ("1-3", "range"), ("a, b", "comma"), ("1,2", "comma"), ("[1, 2]", "comma")]
    {
        assert!(of(values).starts_with("s.xml:1:") && of(values).contains(cause), "{values}");
        assert_eq!(of(&format!("'{values}'")), values);
    }
    assert_eq!([of("[1,2]"), of("0,1 2,3"), of("1-5 6-9")], ["[1,2]", "0,1|2,3", "1-5|6-9"]);
    assert!(of_xml("<param name='x' range='1..5' step='10'/>", &[]).contains("step is longer"));
}

#[test]
fn comments_make_no_tasks_and_a_doubtful_one_is_refused() {
    let table = |text| of_xml("<table file='t'/>", &[("t", text)]);
    assert_eq!(table("# made today\nx,y\nA,1\n# B,2\n#not now\n\"#C\",3\n"), "A|#C");
    assert_eq!(table("# x,y\nA,a\nB,b\n"), "t:1:1: this comment seems to be the table's header");
    assert_eq!(table("# x,z\nx,y\nA,a\n"), "A");
    assert_eq!(table("#x,y\nA,1\n"), "A");
    assert_eq!(table("x,y\nA,1\n# \"\n\n#B,2\n"), "t:5:1: `#B` may begin a comment or a row of values");
    let lines = |text| of_flag("x=@l", &[("l", text)]);
    assert_eq!(lines("# colours\nred\n  # blue\n\\#fff\nC#\n"), "red|#fff|C#");
    assert_eq!(lines("a\n#b\n"), "l:2:1: `#b` may be a comment or a value");
}

#[test]
fn a_name_that_exists_is_that_file() {
    let files = ["r[12].in", "r1.in", "r[1].in", "d[old]/a.in", "do/b.in", "what?"].map(|name| (name, ""));
    let input = |name: &str| {
        let xml =
            format!("<tasks><sweep><param name='n' values='1'/><task executable='e' input='{name}'/></sweep></tasks>");
        let sweep = load(&xml, &files, &CommandLine::default()).unwrap();
        assert!(sweep.notes.obstacles.is_empty(), "{name}");
        sweep.task(TaskId::new(0)).inputs.remove(0)
    };
    for name in ["r[12].in", "r[1].in", "d[old]/a.in", "what?"] {
        assert_eq!(input(name), FileRef::literal(name));
    }
    assert_eq!(input("r[{n}].in"), FileRef::literal("r[1].in"));
    assert!(input("r[13].in").covers("r1.in") && input("r[[]1].in").covers("r[1].in"));
    assert_eq!(["d[old]/a.in", "do/b.in"].map(|path| input("d[old]/*.in").covers(path)), [true, false]);

    let glob = |pattern: &str| of_xml(&format!("<param name='x' glob='{pattern}'/>"), &files);
    assert_eq!(["r[12].in", "r[13].in", "d[old]/*"].map(glob), ["r[12].in", "r1.in", "d[old]/a.in"]);
}

/// Why the sweep cannot run, if it cannot.
fn refusal(tasks: &str, files: &[&str]) -> Option<String> {
    let files = Vec::from_iter(files.iter().map(|&name| (name, "f\na")));
    match load(&format!("<tasks executable='e'>{tasks}</tasks>"), &files, &CommandLine::default()) {
        Ok(sweep) => sweep.notes.obstacles.iter().next().map(|problem| problem.message.clone()),
        Err(problems) => problems.errors.iter().next().map(|problem| problem.message.clone()),
    }
}

fn over_glob(glob: &str, own_output: &str, other_output: &str) -> String {
    format!(
        "<sweep><param name='f' glob='{glob}'/><task output='{own_output}'/></sweep><task output='{other_output}'/>"
    )
}

#[test]
fn a_parameter_over_another_tasks_output_is_late_and_one_over_its_own_tasks_is_refused() {
    for (tasks, files) in [
        (over_glob("c/*", "", "c/"), &["c/aa"][..]),
        (over_glob("c/*", "", "c/"), &[]),
        (over_glob("c/*.csv", "", "c/new.csv"), &["c/old.csv"]),
        (over_glob("c/*.csv", "", "c/part-*"), &["c/old.csv"]),
        (over_glob("**/*.csv", "", "c/d/new.csv"), &["old.csv"]),
        (over_glob("*/in.csv", "", "made"), &[]),
        (over_glob("runs/*", "", "runs/new/log"), &["runs/a/in"]),
        (over_glob("runs/*", "", "runs/made/log"), &["runs/made/log"]),
        ("<sweep><param name='f' lines='l'/><task/></sweep><task stdout='l'/>".into(), &["l"]),
        ("<sweep><table file='d/t'/><task/></sweep><task output='d/'/>".into(), &[]),
    ] {
        let files = Vec::from_iter(files.iter().map(|&name| (name, "f\na")));
        let sweep = load(&format!("<tasks executable='e'>{tasks}</tasks>"), &files, &CommandLine::default()).unwrap();
        assert_eq!((sweep.workload.len(), sweep.pending_parts().len()), (1, 1), "{tasks}");
    }
    let gather = "<task input='o/*' output='all.txt'/>";
    for (tasks, file) in [
        (over_glob("*.txt", "{f}.out.txt", ""), "a.txt"),
        (over_glob("data/*", "{f}.*", ""), "data/a"),
        (over_glob("*.txt", "o/{f}", "") + gather, "a.txt"),
    ] {
        let refusal = refusal(&tasks, &[file]).unwrap_or_default();
        assert!(refusal.contains("the glob's own tasks"), "{tasks}: {refusal}");
    }
}

#[test]
fn outputs_beside_a_glob_or_inside_its_folders_are_no_obstacle() {
    for (tasks, files) in [
        (over_glob("*.txt", "{f}.out", "out/all.txt"), &["a.txt", "a.txt.out"][..]),
        (over_glob("*.txt", "{f}.*", "plots/*.txt"), &["a.txt"]),
        (over_glob("c/*.csv", "", "c/*.png c/.hidden.csv"), &["c/a.csv"]),
        (over_glob("*/in.csv", "", "summary"), &["a/in.csv", "summary"]),
        (over_glob("runs/*", "{f}/result", "runs/a/extra"), &["runs/a/in", "runs/a/extra", "runs/b/result"]),
    ] {
        assert_eq!(refusal(&tasks, files), None, "{tasks}");
    }
}

#[test]
fn a_source_stored_before_rules_were_recorded_keeps_its_tasks_until_it_is_read_afresh() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("r[12].in"), "").unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let stored = |params: &[&str], tables: &[&str]| -> SweepSource {
        let flags = serde_json::json!({
            "params": params, "tables": tables, "inputs": ["r[12].in"], "outputs": ["o[1]{x}.txt"], "command": ["e", "{x}"],
        });
        let papers = serde_json::json!({
            "texts": { path("t"): "x,y\n#B,2\n# C,3\né,4\n", path("l"): "#a\n# b\n\\#c\n" },
            "matches": { format!("{}\n*.txt", folder.path().display()): ["a.txt"] },
            "folders": {}, "present": {}, "variables": {},
        });
        let parts = [serde_json::json!({ "folder": folder.path(), "files": [], "flags": flags })];
        serde_json::from_value(serde_json::json!({ "parts": parts, "loans": [], "is_local": true, "papers": papers }))
            .unwrap()
    };
    for (mut source, tasks) in [
        (stored(&["x=[1,2],\"a\",1..2"], &[]), "[1|2]|\"a\"|1..2"),
        (stored(&["x=1e-5..1e-1:x10"], &[]), "1e-5..1e-1:x10"),
        (stored(&["x=1..5:10"], &[]), "1"),
        (stored(&["x=*.txt"], &[]), "a.txt"),
        (stored(&["x=@l"], &[]), "#a|# b|\\#c"),
        (stored(&[], &["t"]), "#B|# C|é"),
    ] {
        for _ in 0..2 {
            let sweep = source.load(&Environment::new()).unwrap();
            let first = sweep.task(TaskId::new(0));
            assert_eq!(arguments(&sweep).join("|"), tasks);
            assert!(first.inputs[0].is_glob && first.outputs[0].is_glob);
            source = serde_json::from_str(&serde_json::to_string(&source).unwrap()).unwrap();
        }
    }
    let mut source = stored(&["x=(1,2)"], &[]);
    source.forget_files();
    assert_eq!(outcome(source.load(&Environment::new())), "(1,2)");

    std::fs::remove_file(folder.path().join("r[12].in")).unwrap();
    let mut source: SweepSource = serde_json::from_str(&serde_json::to_string(&source).unwrap()).unwrap();
    assert_eq!(source.load(&Environment::new()).unwrap().task(TaskId::new(0)).inputs, [FileRef::literal("r[12].in")]);
}

#[test]
fn the_replicate_flag_is_the_attribute() {
    let line = CommandLine { replicate: true, command: vec!["e".into()], ..Default::default() };
    assert!(load("", &[], &line).unwrap().workload.demands()[0].needs.may_copy);
}
