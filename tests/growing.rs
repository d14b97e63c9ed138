//! Sweeps that grow as they run: parameters over outputs, `expands`, `if` and `<repeat>`.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Finished, Lab, Pool, contents, wait_until};
use crate::{begun, counts, signal, text};

const HOSTS: &str = "<compute><host id='here' cpus='2'><local/></host></compute>";
const GO: &str = r#"until [ -e "$LAB/go" ]; do sleep 0.05; done"#;

/// Writes each line of `words` to a file in `parts`, doubles each of those, and joins them.
fn split_and_merge(lab: &Lab, hosts: &str, before_each: &str) {
    lab.write("split.sh", "mkdir parts; while read -r word; do echo $word > parts/${word%%:*}; done < words");
    lab.write("double.sh", &format!("echo >> \"$LAB/begun\"; {before_each}\ncat $1 $1"));
    lab.sweep(&format!(
        "{hosts}<tasks><task id='split' shell='sh split.sh' input='words' output='parts'/>
        <sweep><param name='f' glob='parts/*'/>
        <task id='double-{{f:name}}' shell='sh double.sh {{f}}' stdout='out/{{f:name}}.txt'/></sweep>
        <task id='merge' shell='cat out/*.txt' input='out/*.txt' stdout='all.txt'/></tasks>"
    ));
}

fn run(lab: &Lab, flags: &[&str]) -> Finished {
    lab.run(&[&["run", "s.xml"], flags].concat())
}

fn outcomes(lab: &Lab) -> String {
    let results = lab.run(&["results"]).exits(0);
    let rows = results["results"].as_array().unwrap().iter();
    Vec::from_iter(rows.map(|row| format!("{}:{}", text(&row["task"]), text(&row["outcome"])))).join(" ")
}

fn why(lab: &Lab, selection: &[&str]) -> String {
    lab.printed(&[&["why"], selection].concat())
}

fn status(lab: &Lab) -> Value {
    lab.run(&["status", "s"]).exits(0)
}

#[test]
fn tasks_over_an_output_follow_it_to_more_fewer_and_other_files() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 2);
    split_and_merge(&lab, "", "");
    lab.write("double.sh", "cat $1 $1");
    let flags = pool.flags();
    let run = |more: &[&str]| run(&lab, &[&flags.each_ref().map(String::as_str)[..], more].concat());
    lab.write("words", "a\nb\n");
    assert!(lab.printed(&["check", "s.xml"]).contains("the tasks for `parts/*`"));
    assert_eq!(counts(&run(&[]).exits(0)), [4, 0, 0, 0]);
    assert_eq!(lab.read("all.txt"), "a\na\nb\nb\n");
    assert_eq!(counts(&run(&[]).exits(0)), [0, 4, 0, 0]);
    assert_eq!(lab.run(&["check", "s.xml"]).exits(0)["task_count"], 4);

    lab.write("words", "a\nb:2\nc\n");
    assert!(run(&[]).exits(2).to_string().contains("the input `words` has changed"));
    assert_eq!(counts(&run(&["--rerun-changed"]).exits(0)), [4, 1, 0, 0], "an unchanged part is not done again");
    assert_eq!(lab.read("all.txt"), "a\na\nb:2\nb:2\nc\nc\n");

    lab.write("words", "c\n");
    assert_eq!(counts(&run(&["--rerun-changed"]).exits(0)), [2, 1, 0, 0]);
    assert_eq!(lab.read("all.txt"), "c\nc\n");
    assert_eq!(counts(&run(&["--rerun"]).exits(0)), [3, 0, 0, 0]);
    assert_eq!(counts(&run(&["--rerun", "double-c"]).exits(0)), [2, 1, 0, 0]);

    lab.write("double.sh", "cat $1");
    assert!(run(&[]).exits(2).to_string().contains("`double.sh` has changed"));
    lab.write("words", "");
    assert_eq!(run(&["--rerun-changed"]).exits(0)["skipped"], 1);
    assert!(!lab.folder.join("all.txt").exists(), "a run from nothing would not have it");
}

#[test]
fn a_growing_sweep_outlasts_a_restart_a_failure_a_join_and_an_edit() {
    let lab = Lab::new();
    split_and_merge(&lab, HOSTS, &format!(r#"{GO}; [ $1 != parts/b ] || [ -e "$LAB/mended" ] || exit 1"#));
    lab.write("split.sh", &format!("{}\n{}", GO.replace("go", "split"), lab.read("split.sh")));
    lab.write("words", "a\nb\nc\n");
    lab.run(&["submit", "s.xml"]).exits(0);
    let script = lab.read("double.sh");
    lab.write("double.sh", "echo edited after it was submitted");
    assert_eq!(status(&lab)["unknown"], "the tasks for `parts/*`");
    assert!(why(&lab, &[]).contains("To know the tasks for `parts/*`, at s.xml:2:"), "{}", why(&lab, &[]));
    assert!(why(&lab, &["s", "merge"]).contains("merge needs the tasks for `parts/*`, and so waits for split"));
    signal(lab.service().unwrap(), Signal::KILL);
    lab.write("split", "");
    lab.run(&["resume", "s"]).exits(0);
    wait_until("the sweep has grown", || status(&lab)["total"] == 5 && begun(&lab) == 2);

    lab.write("double.sh", &script);
    assert_eq!(lab.run(&["submit", "s.xml"]).exits(0)["joined"], true);
    signal(lab.service().unwrap(), Signal::KILL);
    lab.write("go", "");
    assert_eq!(counts(&lab.run(&["wait"]).exits(1)), [3, 0, 1, 1]);
    lab.write("mended", "");
    lab.run(&["retry"]).exits(0);
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [5, 0, 0, 0]);
    assert_eq!((lab.read("all.txt").as_str(), begun(&lab)), ("a\na\nb\nb\nc\nc\n", 4));
}

#[test]
fn a_part_whose_task_fails_or_is_cancelled_does_not_end_well() {
    let lab = Lab::new();
    split_and_merge(&lab, HOSTS, "");
    lab.write("words", "a\n");
    let script = lab.read("split.sh");
    lab.write("split.sh", "exit 1");
    assert_eq!(counts(&run(&lab, &[]).exits(1)), [0, 0, 1, 1]);
    assert!(why(&lab, &["s", "merge"]).contains("split, which has failed"));

    lab.write("split.sh", &format!("{GO}\n{script}"));
    lab.run(&["retry"]).exits(0);
    lab.run(&["cancel", "s"]).exits(0);
    wait_until("it is over", || status(&lab)["state"] == "cancelled");
    lab.write("go", "");
    lab.run(&["retry"]).exits(0);
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [3, 0, 0, 0]);
}

#[test]
fn a_file_in_the_way_of_a_new_task_or_a_bad_table_stops_the_growth_and_nothing_is_lost() {
    let lab = Lab::new();
    split_and_merge(&lab, HOSTS, "");
    lab.write("words", "a\n");
    lab.write("out/a.txt", "mine");
    assert!(run(&lab, &[]).exits(2).to_string().contains("files that gleaner did not write"));
    assert_eq!(lab.read("out/a.txt"), "mine");
    fs::remove_dir_all(lab.folder.join("parts")).unwrap();
    assert_eq!(counts(&run(&lab, &["--force"]).exits(0)), [3, 0, 0, 0]);

    let table = |column: &str| {
        lab.sweep(&format!(
            "{HOSTS}<tasks><task id='rows' shell='printf \"x,n\\\\n1,1\\\\n2,many\\\\n\"' stdout='t.csv'/>
            <sweep><table file='t.csv'/><task shell='echo {{x}}' cpus='{column}'/></sweep></tasks>"
        ));
    };
    table("{n}");
    assert!(run(&lab, &[]).exits(2).to_string().contains("from line 3 of t.csv"));
    table("1");
    assert_eq!(counts(&run(&lab, &[]).exits(0)), [2, 1, 0, 0]);
}

#[test]
fn a_task_expands_to_others_and_fails_for_their_errors() {
    let lab = Lab::new();
    lab.sweep(&format!(
        "{HOSTS}<tasks><task id='gen' executable='cat' arguments='plan' stdout='more.xml' expands='more.xml'/>
        <task id='sum' after='gen' shell='cat out/*' input='out' stdout='sum'/></tasks>"
    ));
    let plan = |range: &str| {
        let sweep =
            format!("<sweep><param name='x' range='{range}'/>\n<task shell='echo {{x}}' stdout='out/{{x}}'/></sweep>");
        lab.write("plan", &format!("<apst><tasks>\n{sweep}</tasks></apst>"));
    };
    plan("1..x");
    let failed = run(&lab, &[]).exits(1);
    assert_eq!(counts(&failed), [0, 0, 1, 1]);
    assert!(text(&failed["failures"][0]["reason"]).starts_with("more.xml:2:"), "{failed}");
    plan("1..3");
    lab.run(&["retry"]).exits(0);
    assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [5, 0, 0, 0]);
    assert_eq!(lab.read("sum"), "1\n2\n3\n");
    plan("2..2");
    assert_eq!(counts(&run(&lab, &["--rerun-changed"]).exits(0)), [2, 1, 0, 0]);
    assert_eq!(lab.read("sum"), "2\n");
}

#[test]
fn a_condition_chooses_a_branch_and_leaves_nothing_of_the_other() {
    let lab = Lab::new();
    lab.sweep(&format!(
        "{HOSTS}<tasks><task id='check' executable='cat' arguments='loss'/>
        <task id='refine' after='check' if='check.loss > 0.1' shell='mkdir r; echo refined | tee r/a > best' output='r/a best'/>
        <task id='accept' after='check' if='not check.loss > 0.1' shell='mkdir r; echo as is | tee r/b > best' output='r/b best'/>
        <task id='plot' shell='cat r/a' input='r/a' stdout='plot'/>
        <task id='report' shell='cat r/* best' input='r best' stdout='report'/></tasks>"
    ));
    lab.write("loss", "loss=0.5\n");
    assert_eq!(run(&lab, &[]).exits(0)["skipped"], 1);
    assert_eq!(outcomes(&lab), "check:done refine:done accept:skipped plot:done report:done");
    assert_eq!(lab.read("report"), "refined\nrefined\n");

    lab.write("loss", r#"{"loss": 0.05}"#);
    run(&lab, &["--rerun-changed"]).exits(0);
    assert_eq!(outcomes(&lab), "check:done refine:skipped accept:done plot:skipped report:done");
    assert_eq!(lab.read("report"), "as is\nas is\n");
    assert!(!lab.folder.join("plot").exists() && !lab.folder.join("r/a").exists());
    assert!(contents(&lab.state().join("set-aside")).iter().any(|path| path.ends_with("/plot")));
    assert!(why(&lab, &["s", "refine"]).contains("`check.loss > 0.1` (check.loss is 0.05) does not hold"));
    assert_eq!(counts(&run(&lab, &[]).exits(0)), [0, 3, 0, 0]);

    lab.write("loss", "accuracy=1\n");
    let failed = run(&lab, &["--rerun-changed"]).exits(1);
    assert!(text(&failed["failures"][0]["reason"]).contains("`check` has no value `loss`"), "{failed}");
}

#[test]
fn rounds_go_on_from_where_they_were_and_print_in_order() {
    let lab = Lab::new();
    let sweep = |least: u32| {
        lab.sweep(&format!(
            "{HOSTS}<tasks><repeat until='fit.loss &lt;= {least}' most='6'>
            <task id='fit' shell='sh fit.sh {{previous}} {{round}}' input='m{{previous}}' output='m{{round}}'/></repeat>
            <task shell='echo best $(cat m{{rounds}})' input='m{{rounds}}'/><task shell='echo last'/></tasks>"
        ));
    };
    lab.write("fit.sh", r#"echo >> "$LAB/begun"; n=$(($(cat m$1) / 2)); echo $n > m$2; echo loss=$n"#);
    lab.write("m0", "64");
    let printed = |flags: &[&str]| lab.printed(&[&["run", "s.xml", "--keep-order", "--quiet"], flags].concat());
    sweep(10);
    assert_eq!(printed(&[]), "loss=32\nloss=16\nloss=8\nbest 8\nlast\n");
    sweep(2);
    assert_eq!(printed(&[]), "loss=32\nloss=16\nloss=8\nloss=4\nloss=2\nbest 2\nlast\n");
    assert_eq!(begun(&lab), 5);
    sweep(16);
    assert_eq!(printed(&[]), "loss=32\nloss=16\nbest 16\nlast\n");

    lab.write("m0", "4096");
    run(&lab, &[]).exits(2);
    let capped = run(&lab, &["--rerun-changed"]);
    assert!(capped.stderr.contains("Round 6 is the last that `most` allows"), "{}", capped.stderr);
    assert_eq!((counts(&capped.exits(0)), lab.read("m6").as_str()), ([7, 1, 0, 0], "64\n"));
}

#[test]
fn a_forecast_says_what_it_leaves_out_and_learns_the_fan_out_and_the_rounds() {
    let lab = Lab::new();
    lab.sweep(&format!(
        "<compute><host id='here' cpus='1' speed='1'><local/></host></compute>
        <gridinfo><mg1 host='here' utilization='0'/></gridinfo><tasks cost='100s'>
        <task id='list' shell='{GO}; cat words' stdout='list'/>
        <repeat until='fit.round == 3' after='list'><sweep><param name='w' lines='list'/><task shell='true'/></sweep>
        <task id='fit' shell='echo round={{round}}'/></repeat></tasks>"
    ));
    lab.write("words", "a\nb\n");
    let forecast = || lab.run(&["forecast", "s.xml", "--deadline", "1h"]).exits(0);
    let first = forecast();
    assert!(first.to_string().contains("it covers only known tasks, and leaves out the tasks for `list`"), "{first}");
    assert!(first["task_count"] == 2 && first["chance"]["probability"].is_null(), "{first}");
    lab.write("go", "");
    assert_eq!(counts(&run(&lab, &[]).exits(0)), [10, 0, 0, 0]);

    fs::remove_file(lab.folder.join("go")).unwrap();
    lab.run(&["submit", "s.xml", "--rerun"]).exits(0);
    let guess = "it counts 8 tasks yet to come, going by the last run";
    wait_until("it has a forecast", || status(&lab)["forecast"]["basis"].as_str().is_some_and(|it| it.contains(guess)));
    assert!(text(&lab.run(&["forecast", "s"]).exits(0)["basis"]).contains(guess));
    assert!(text(&forecast()["basis"]).contains(guess));
}

#[test]
fn what_a_sweep_has_outgrown_is_no_input_even_if_nothing_else_is_there() {
    let lab = Lab::new();
    lab.write("split.sh", "mkdir parts; while read -r sample part; do mkdir -p parts/$sample; echo $part > parts/$sample/$part; done < rows");
    lab.write(
        "gen.sh",
        "for x in $(cat names); do echo \"<tasks><task shell='echo $x' stdout='made/$x'/></tasks>\"; done",
    );
    lab.sweep(&format!(
        "{HOSTS}<tasks><task id='split' shell='sh split.sh' input='rows' output='parts'/>
        <sweep><match pattern='parts/{{s}}/{{p}}'/><task id='c-{{p}}' shell='cat parts/{{s}}/{{p}}' stdout='c/{{s}}/{{p}}'/></sweep>
        <sweep><param name='s' values='a b'/><task id='m-{{s}}' shell='cat c/{{s}}/*' input='c/{{s}}' stdout='m/{{s}}'/></sweep>
        <task id='go' shell='cat go'/>
        <task id='gen' after='go' if='go.on' shell='sh gen.sh' input='names' stdout='more.xml' expands='more.xml'/>
        <task id='use' after='gen' shell='cat made/*' input='made' stdout='m/made'/>
        <task id='all' shell='cat m/*' input='m' stdout='all'/></tasks>"
    ));
    for (rows, on, names, all) in [
        ("a 1\nb 2\n", "true", "x", "1\n2\nx\n"),
        ("a 1\n", "true", "", "1\n"),
        ("b 2\n", "true", "x", "2\nx\n"),
        ("b 2\n", "false", "x", "2\n"),
    ] {
        for (name, text) in [("rows", rows), ("go", &format!("on={on}")), ("names", names)] {
            lab.write(name, text);
        }
        run(&lab, &["--rerun-changed"]).exits(0);
        assert_eq!(lab.read("all"), all);
        assert_eq!(run(&lab, &[]).exits(0)["done"], 0);
    }
    assert_eq!(
        outcomes(&lab),
        "split:reused c-2:reused m-a:skipped m-b:reused go:reused gen:skipped use:skipped all:reused"
    );
}

#[test]
fn growth_keeps_a_hosts_setup_and_what_was_set_for_the_whole_sweep() {
    let lab = Lab::new();
    lab.write("flaky.sh", &format!(r#"{GO}; echo >> "$LAB/begun"; [ -e "$LAB/tried$1" ] || ! touch "$LAB/tried$1""#));
    lab.sweep(
        "<compute><host id='here' setup='echo >> \"$LAB/set-up\"'><local/></host></compute>
        <tasks><repeat most='4'><task executable='sh' arguments='flaky.sh {round}'/></repeat></tasks>",
    );
    lab.run(&["submit", "s.xml"]).exits(0);
    lab.run(&["set", "s", "--retries", "1"]).exits(0);
    lab.write("go", "");
    assert_eq!((counts(&lab.run(&["wait"]).exits(0)), begun(&lab)), ([4, 0, 0, 0], 8));
    assert!(lab.read("set-up").lines().count() <= 2, "once for the submission, and once for `set`");
}

#[test]
fn a_project_grows_by_what_its_tasks_write_undeclared() {
    let lab = Lab::new();
    lab.write("split.sh", "mkdir -p parts; for word in $(cat words); do echo $word > parts/$word; done");
    lab.write("work.sh", r#"mkdir -p out; [ -e "out/$2" ] || cat $1 factor > "out/$2""#);
    lab.sweep(&format!(
        "{HOSTS}<tasks project='.'><task id='split' shell='sh split.sh'/>
        <sweep id='work' after='split'><param name='f' glob='parts/*'/><task shell='sh work.sh {{f}} {{f:name}}'/></sweep>
        <task after='work' shell='cat out/* > all'/></tasks>"
    ));
    for (words, factor, all) in [("a b", "1\n", "a\n1\nb\n1\n"), ("b c", "2\n", "b\n2\nc\n2\n")] {
        lab.write("words", words);
        lab.write("factor", factor);
        assert_eq!(counts(&run(&lab, &["--rerun-changed"]).exits(0)), [4, 0, 0, 0]);
        assert_eq!(lab.read("all"), all);
        assert_eq!(counts(&run(&lab, &[]).exits(0)), [0, 4, 0, 0]);
    }
}
