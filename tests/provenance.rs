//! Whatever a result was made from is noticed when it changes, and nothing else is.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Lab, Login, Pool, contents, wait_until};
use crate::{counts, text};

const UNTIL_GO: &str = r#"echo >>"$LAB/begun"; until [ -e "$LAB/go" ]; do sleep 0.02; done"#;

/// Checks that the run stops to ask, and gives its message.
#[track_caller]
fn question(run: Finished) -> String {
    let error = run.exits(2)["errors"][0].clone();
    assert!(text(&error["suggestion"]).contains("--keep"), "{error}");
    text(&error["message"]).into()
}

fn with<'a>(command: &[&'a str], flag: &'a str) -> Vec<&'a str> {
    [&command[..1], &[flag], &command[1..]].concat()
}

fn in_environment(lab: &Lab, arguments: &[&str], name: &str, value: &str) -> Finished {
    Finished::of(lab.command(&[&["--json"], arguments].concat()).env(name, value).spawn().unwrap())
}

#[test]
fn an_edited_program_is_noticed_however_it_was_named() {
    let lab = Lab::new();
    let (bin, sim) = (lab.folder.join("bin").display().to_string(), lab.folder.join("bin/sim").display().to_string());
    lab.write("wd.xml", "<apst><tasks><task wd='bin' executable='sh' arguments='sim' stdout='wd.txt'/></tasks></apst>");
    let ways: [&[&str]; 7] = [
        &["--", "./bin/sim"],
        &["--", &sim],
        &["--", "sh", &sim],
        &["--", "sim"],
        &["--shell", "true && nice sim | cat"],
        &["--shell", "cd \"$LAB\"/bin; sh <sim"],
        &["wd.xml"],
    ];
    for (number, way) in ways.into_iter().enumerate() {
        let output = if way == ["wd.xml"] { "wd.txt".into() } else { format!("{number}.txt") };
        let command =
            [if way == ["wd.xml"] { vec!["run"] } else { vec!["run", "--stdout", &output] }, way.to_vec()].concat();
        let run = |command: &[&str]| in_environment(&lab, command, "PATH", &format!("{bin}:/usr/bin:/bin"));
        lab.write("bin/sim", "#!/bin/sh\necho old\n");
        run(&command).exits(0);
        assert_eq!(counts(&run(&command).exits(0)), [0, 1, 0, 0], "{way:?}");
        lab.write("bin/sim", "#!/bin/sh\necho new\n");
        let said = question(run(&command));
        assert!(said.contains("bin/sim") && said.contains("1 task"), "{way:?}: {said}");
        run(&with(&command, "--rerun-changed")).exits(0);
        assert_eq!(lab.read(&output), "new\n", "{way:?}");
    }
}

#[test]
fn a_program_on_a_host_is_checked_there_with_or_without_an_agent() {
    for agent in ["", "agent='/bin/false'"] {
        let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
        let write = |word: &str| fs::write(pool.home(0).join("model.sh"), format!("echo {word} $MODE")).unwrap();
        let describe = |mode: &str| {
            let host = format!("{agent} setup='export MODE={mode} SCRATCH=$$'");
            lab.sweep(&format!(
                "{}<tasks><task shell='sh ~/model.sh $SCRATCH' stdout='o'/></tasks>",
                pool.compute(&[&host])
            ));
        };
        write("old");
        describe("a");
        lab.run(&["run", "s.xml"]).exits(0);
        assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 1, 0, 0], "{agent}");
        write("new");
        assert!(question(lab.run(&["run", "s.xml"])).contains("model.sh has changed on h0"), "{agent}");
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        describe("b");
        assert!(question(lab.run(&["run", "s.xml"])).contains("`setup` has changed"), "{agent}");
        assert_eq!(lab.read("o"), "new a\n");
    }
}

#[test]
fn a_module_that_a_script_loads_counts_and_its_neighbour_does_not() {
    for (agent, command) in [("", "sim.py"), ("", "-m sim"), ("agent='/bin/false'", "sim.py")] {
        let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
        fs::create_dir(pool.home(0).join("lib")).unwrap();
        let write = |name: &str, text: &str| fs::write(pool.home(0).join(name), text).unwrap();
        write("sim.py", "import model\nprint(model.WORD)\n");
        write("model.py", "from lib.words import WORD\n");
        write("lib/words.py", "WORD = 'old'\n");
        let task = format!("<task wd='~' executable='python3' arguments='{command}' stdout='o'/>");
        lab.sweep(&format!("{}<tasks>{task}</tasks>", pool.compute(&[agent])));
        lab.run(&["run", "s.xml"]).exits(0);
        write("plot.py", "import model\n");
        assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 1, 0, 0], "{agent}");
        write("lib/words.py", "WORD = 'newer'\n");
        assert!(question(lab.run(&["run", "s.xml"])).contains("`lib/words.py`, which"), "{agent}");
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        assert_eq!(lab.read("o"), "newer\n");
    }
}

#[test]
fn a_folder_that_an_argument_names_counts_unless_tasks_write_in_it() {
    for (agent, other_files) in [("", 0), ("", 1001), ("agent='/bin/false'", 0)] {
        let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
        let write = |name: &str, text: &str| fs::write(pool.home(0).join(name), text).unwrap();
        for folder in ["data", "traces"] {
            fs::create_dir(pool.home(0).join(folder)).unwrap();
            (0..other_files).for_each(|number| write(&format!("{folder}/{number}"), ""));
        }
        write("data/a", "old");
        lab.write("sim", "#!/bin/sh\ncat \"$1/a\"; sleep 0.05; echo $$ >\"$2/of-$3\"\n");
        let task = "<task shell='./sim ~/data ~/traces {x}' input='sim' stdout='o{x}'/>";
        let compute = pool.compute(&[agent]);
        lab.sweep(&format!("{compute}<tasks><sweep><param name='x' values='1 2'/>{task}</sweep></tasks>"));
        lab.run(&["run", "s.xml"]).exits(0);
        assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 2, 0, 0], "{agent}");
        write("data/a", "new");
        let said = question(lab.run(&["run", "s.xml"]));
        assert!(
            said.contains("/data has changed on h0; add") && !said.contains("traces"),
            "{agent} {other_files}: {said}"
        );
        lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
        assert_eq!(lab.read("o1"), "new");
    }
    let lab = Lab::new();
    lab.write("out/notes", "mine");
    let command = ["run", "--stdout", "out/o", "--shell", "ls \"$LAB\" \"$LAB/out\""];
    lab.run(&command).exits(0);
    assert_eq!(counts(&lab.run(&command).exits(0)), [0, 1, 0, 0]);
}

#[test]
fn a_file_on_a_host_that_cannot_be_asked_is_not_taken_on_trust() {
    let lab = Lab::new();
    lab.write("via", "#!/bin/sh\n[ ! -e \"$LAB/down\" ] && HOME=$LAB/home exec \"$@\"\n");
    lab.write("home/data", "1");
    lab.sweep("<compute><host id='h'><command prefix='\"${LAB}/via\"'/></host></compute><tasks><task shell='cat ~/data'/></tasks>");
    lab.run(&["run", "s.xml"]).exits(0);
    lab.write("down", "");
    assert!(question(lab.run(&["run", "s.xml"])).contains("data cannot be checked on h"));
    assert_eq!(lab.printed(&["run", "s.xml", "--keep"]), "1");
}

#[test]
fn a_variable_that_shell_text_names_counts_and_keep_is_remembered_for_that_change() {
    let lab = Lab::new();
    let command = ["run", "--stdout", "o", "--shell", "echo $RATE"];
    let run = |command: &[&str], rate| in_environment(&lab, command, "RATE", rate);
    run(&command, "secret-1").exits(0);
    assert!(question(run(&command, "2")).contains("$RATE has changed"));
    run(&with(&command, "--keep"), "2").exits(0);
    for rate in ["2", "secret-1"] {
        assert_eq!(counts(&run(&command, rate).exits(0)), [0, 1, 0, 0]);
    }
    question(run(&command, "3"));
    assert!(!lab.run(&["results"]).exits(0).to_string().contains("secret-1"));
}

#[test]
fn caches_and_files_that_tasks_write_are_no_change() {
    let lab = Lab::new();
    lab.write("model/run", "#!/bin/sh\necho $1 >>\"$2\"\n");
    lab.write("db", "");
    let db = lab.folder.join("db").display().to_string();
    let run = |values| {
        lab.run(&["run", "--hosts", "1/local", "--param", values, "--input", "model", "--", "model/run", "{x}", &db])
    };
    run("x=1,2").exits(0);
    for cache in ["model/__pycache__/a.pyc", "model/.run.swp", "model/run~"] {
        lab.write(cache, "");
    }
    assert_eq!(counts(&run("x=1..3").exits(0)), [1, 2, 0, 0]);
    lab.write("model/lib.py", "");
    assert!(question(run("x=1..3")).contains("what 3 tasks ran with has changed: the input `model/lib.py` is new"));
}

#[test]
fn a_named_file_counts_if_it_comes_later_or_is_edited_under_its_only_task_but_not_if_the_task_made_it() {
    let lab = Lab::new();
    lab.write("sim", &format!("#!/bin/sh\ncat \"$1\"; echo $$ >\"$2\"; {UNTIL_GO}\n"));
    let [options, made] = ["options", "made"].map(|name| lab.folder.join(name).display().to_string());
    let command = ["run", "--stdout", "o", "--", "./sim", &options, &made];
    lab.write("go", "");
    lab.run(&command).exits(0);
    lab.run(&with(&command, "--rerun")).exits(0);
    lab.write("options", "first");
    assert!(question(lab.run(&command)).contains("options is new"));
    ["go", "begun", "o"].iter().for_each(|name| fs::remove_file(lab.folder.join(name)).unwrap());
    let run = lab.start(&command);
    wait_until("it runs", || lab.folder.join("begun").exists());
    lab.write("options", "other");
    lab.write("go", "");
    assert!(text(&Finished::of(run).exits(4)["changes"]).ends_with("options has changed"));
    lab.run(&with(&command, "--rerun-changed")).exits(0);
    assert_eq!(lab.read("o"), "other");
}

#[test]
fn an_edit_that_a_task_may_have_read_counts_even_after_it_is_undone() {
    for edited in ["options", "tool"] {
        let lab = Lab::new();
        let write = |name: &str, word: &str| lab.write(name, &format!("#!/bin/sh\necho {word}\n"));
        ["options", "tool"].iter().for_each(|name| write(name, "old"));
        let [options, tool] = ["options", "tool"].map(|name| format!("'{}/{name}'", lab.folder.display()));
        let script = format!("chmod a+r {options}; {UNTIL_GO}; tail -n1 {options}; {tool}");
        let command = ["run", "--stdout", "o", "--shell", &script];
        let run = lab.start(&command);
        wait_until("it runs", || lab.folder.join("begun").exists());
        write(edited, "new");
        lab.write("go", "");
        Finished::of(run).exits(4);
        write(edited, "old");
        assert!(question(lab.run(&command)).contains(&format!("{edited} was edited while the task ran")));
        lab.run(&with(&command, "--keep")).exits(0);
        assert_eq!(counts(&lab.run(&command).exits(0)), [0, 1, 0, 0]);
        lab.run(&with(&command, "--rerun-changed")).exits(0);
        assert_eq!(lab.read("o"), "echo old\nold\n");
    }
}

#[test]
fn a_run_that_waited_for_another_notices_an_edit_from_that_time() {
    let (lab, script) = (Lab::new(), format!("{UNTIL_GO}; cat in"));
    let start =
        |verb, values| lab.start(&[verb, "--param", values, "--input", "in", "--stdout", "o{x}", "--shell", &script]);
    lab.write("in", "old");
    Finished::of(start("submit", "x=1,2")).exits(0);
    let run = start("run", "x=1");
    wait_until("it waits", || lab.run(&["status", "2"]).json["state"] == "waiting");
    lab.write("in", "new");
    lab.write("go", "");
    Finished::of(run).exits(4);
}

#[test]
fn a_checkpoint_is_dropped_for_an_edit_only_if_that_is_asked_for() {
    for (flag, expected) in [("--keep", "saved\n"), ("--rerun-changed", "")] {
        let lab = Lab::new();
        let script = format!("#!/bin/sh\ncat state; trap 'echo saved >state; exit 0' USR1; {UNTIL_GO}\n");
        lab.write("sim", &script);
        lab.run(&["submit", "--checkpoint", "state USR1", "--stdout", "o", "--", "./sim"]).exits(0);
        wait_until("it runs", || lab.folder.join("begun").exists());
        lab.run(&["cancel"]).exits(0);
        lab.write("sim", &(script + "# mended\n"));
        lab.write("go", "");
        assert!(question(lab.run(&["retry"])).contains("since a checkpoint was saved"));
        lab.run(&["retry", flag]).exits(0);
        lab.run(&["wait"]).exits(0);
        assert_eq!(lab.read("o"), expected);
    }
}

#[test]
fn an_output_that_was_replaced_is_noticed_and_is_never_lost_without_force() {
    let lab = Lab::new();
    lab.sweep("<tasks><task shell='echo 111' stdout='o'/><task shell='cat o' input='o' stdout='copy'/></tasks>");
    lab.run(&["run", "s.xml"]).exits(0);
    let time = fs::metadata(lab.folder.join("o")).unwrap().modified().unwrap();
    lab.write("copy", "111\n");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 2, 0, 0]);
    lab.write("o", "222\n");
    fs::File::open(lab.folder.join("o")).unwrap().set_modified(time).unwrap();
    assert!(question(lab.run(&["run", "s.xml"])).contains("the output `o` was replaced or edited"));
    question(lab.run(&["run", "s.xml", "--rerun-changed"]));
    lab.run(&["run", "s.xml", "--keep"]).exits(0);
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 2, 0, 0]);
    lab.run(&["run", "s.xml", "--rerun"]).exits(2);
    lab.run(&["run", "s.xml", "--rerun-changed", "--force"]).exits(0);
    assert_eq!(lab.read("o"), "111\n");
}

#[test]
fn a_changed_command_is_explained_once_for_all_of_its_outputs() {
    let lab = Lab::new();
    let run = |word| lab.run(&["run", "--param", "x=1..5", "--stdout", "out/{x}", "--", "echo", word, "{x}"]);
    run("old").exits(0);
    let again = run("new");
    let reason = "outputs such as `out/1` came from another command, other parameters or another folder";
    assert!(again.stderr.contains(&format!("Running 5 tasks again: {reason}\n")), "{}", again.stderr);
    assert_eq!((again.code, lab.read("out/5").as_str()), (0, "new 5\n"));
}

#[test]
fn a_missing_output_hides_no_change_above_or_below_it() {
    let lab = Lab::new();
    lab.sweep(
        "<tasks><task executable='./make' stdout='mid'/><task executable='./plot' input='mid' stdout='fig'/></tasks>",
    );
    lab.write("make", "#!/bin/sh\necho 1\n");
    lab.write("plot", "#!/bin/sh\necho old $(cat mid)\n");
    lab.run(&["run", "s.xml"]).exits(0);
    for (script, body, expected) in [("plot", "echo new $(cat mid)", "new 1\n"), ("make", "echo 2", "new 2\n")] {
        fs::remove_file(lab.folder.join("mid")).unwrap();
        lab.write(script, &format!("#!/bin/sh\n{body}\n"));
        question(lab.run(&["run", "s.xml"]));
        let run = lab.run(&["run", "s.xml", "--rerun-changed"]);
        assert!(run.stderr.contains("Running 2 tasks again: the output `mid` is gone"), "{}", run.stderr);
        assert_eq!((run.code, lab.read("fig").as_str()), (0, expected));
    }
}

#[test]
fn files_that_stay_on_a_host_are_checked_too() {
    let lab = Lab::new();
    let describe = |datadir: &str| {
        lab.sweep(&format!(
            "<storage><disk id='d' datadir='{datadir}'/></storage><compute><host id='h' disk='d'/></compute>
            <files><file id='set' transfer='no'><copy disk='d'/></file><file id='big' download='no'/></files>
            <tasks><task shell='cat set/* | tee big' input='set' output='big'/></tasks>"
        ));
    };
    describe("data");
    lab.write("data/set/a", "old");
    lab.run(&["run", "s.xml"]).exits(0);
    fs::remove_file(lab.folder.join("data/big")).unwrap();
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [1, 0, 0, 0]);
    lab.write("data/set/a", "new");
    assert!(question(lab.run(&["run", "s.xml"])).contains("data/set has changed"));
    lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
    lab.write("data/big", "mine");
    assert!(question(lab.run(&["run", "s.xml"])).contains("big on h was replaced or edited"));
    lab.run(&["run", "s.xml", "--force"]).exits(0);
    assert_eq!(lab.read("data/big"), "new");
    lab.write("other/set/a", "other");
    describe("other");
    assert!(question(lab.run(&["run", "s.xml"])).contains("the copy of `set` is now another file"));
}

#[test]
fn a_retry_reads_the_files_again_and_asks_about_finished_tasks() {
    let lab = Lab::new();
    let describe = |word: &str| {
        lab.sweep(&format!(
            "<tasks input='in'><task id='a' shell='cat in' stdout='a'/><task id='b' shell='{word} in' stdout='b'/></tasks>"
        ));
    };
    lab.write("in", "old");
    describe("false");
    lab.run(&["run", "s.xml"]).exits(1);
    describe("cat");
    lab.write("in", "new");
    assert!(question(lab.run(&["retry"])).contains("the input `in` has changed"));
    assert!(lab.run(&["retry", "--rerun-changed"]).stderr.contains("s.xml has changed"));
    lab.run(&["wait"]).exits(0);
    assert_eq!([lab.read("a"), lab.read("b")], ["new", "new"]);
}

#[test]
fn a_join_asks_about_running_tasks_and_an_edit_during_a_run_is_no_success() {
    let lab = Lab::new();
    let script = format!("{UNTIL_GO}; cat in");
    let command = ["run", "--input", "in", "--stdout", "o", "--shell", &script];
    lab.write("in", "old");
    let first = lab.start(&command);
    wait_until("it runs", || lab.folder.join("begun").exists() && lab.run(&["status", "1"]).json["running"] == 1);
    lab.write("in", "new");
    assert!(question(lab.run(&command)).contains("the input `in` has changed"));
    lab.write("go", "");
    assert!(text(&Finished::of(first).exits(4)["changes"]).contains("the input `in` has changed"));
    assert_eq!(lab.run(&["wait"]).exits(0)["mixed"], false);
}

#[test]
fn a_script_that_is_edited_in_place_between_two_tasks_gives_no_mixture() {
    for (flag, status) in [("--force", 4), ("--rerun-changed", 0)] {
        let lab = Lab::new();
        lab.write("say.sh", "echo old");
        let script = format!("[ {{x}} = 1 ] || {{ {UNTIL_GO}; }}; sh \"$LAB/say.sh\"");
        let run =
            lab.start(&["run", flag, "--hosts", "1/local", "--param", "x=1,2", "--stdout", "o{x}", "--shell", &script]);
        wait_until("the second runs", || lab.folder.join("begun").exists() && lab.folder.join("o1").exists());
        lab.write("say.sh", "echo new");
        lab.write("go", "");
        Finished::of(run).exits(status);
        lab.run(&["wait"]).exits(status);
        assert_eq!(lab.read("o1") == lab.read("o2"), status == 0);
    }
}

#[test]
fn adding_by_name_runs_each_task_once() {
    for outputs in [&[][..], &["--stdout", "o{x}"]] {
        let (lab, script) = (Lab::new(), format!("{UNTIL_GO}; echo {{x}}"));
        for values in ["x=1..4", "x=3..6", "x=6,1,7"] {
            lab.run(&[&["submit", "--name", "a", "--param", values, "--shell", &script], outputs].concat()).exits(0);
        }
        lab.write("go", "");
        assert_eq!(counts(&lab.run(&["wait"]).exits(0)), [7, 0, 0, 0]);
        let rows = lab.run(&["results"]).exits(0)["results"].clone();
        let values = Vec::from_iter(rows.as_array().unwrap().iter().map(|row| text(&row["params"]["x"])));
        assert_eq!((values.concat().as_str(), lab.read("begun").len()), ("1234567", 7));
    }
}

#[test]
fn an_unused_column_is_no_change_unless_the_task_may_read_it() {
    for (body, is_in_doubt) in [("echo $1", false), ("echo $1 $GLEANER_PARAM_notes", true)] {
        let lab = Lab::new();
        lab.write("sim", &format!("#!/bin/sh\n{body}\n"));
        let command = ["run", "--table", "t.csv", "--stdout", "{id}.txt", "--", "./sim", "{id}"];
        lab.write("t.csv", "id\na\nb\n");
        lab.run(&command).exits(0);
        for table in ["id,notes\na,fine\nb,odd\n", "id,notes\na,fine\nb,redo\n", "id\nb\na\n"] {
            lab.write("t.csv", table);
            if is_in_doubt {
                assert!(question(lab.run(&command)).contains("the column `notes` has changed"));
                lab.run(&with(&command, "--rerun-changed")).exits(0);
                assert_eq!(lab.read("b.txt").contains("redo"), table.contains("redo"));
            } else {
                assert_eq!(counts(&lab.run(&command).exits(0)), [0, 2, 0, 0], "{table}");
            }
        }
    }
}

#[test]
fn a_finished_table_never_changes_and_each_row_says_what_made_it() {
    let lab = Lab::new();
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=a", "-c", "user.email=a@example.org"]).args(arguments).current_dir(&lab.folder);
        String::from_utf8(git.output().unwrap().stdout).unwrap()
    };
    git(&["init"]);
    git(&["commit", "--allow-empty", "-m", "Begin"]);
    let run =
        |values, flag| lab.run(&["run", flag, "--param", values, "--stdout", "o{x}", "--", "./m", "{x}"]).exits(0);
    let table = |sweep| lab.run(&["results", sweep, "--all-values"]).exits(0)["results"].clone();
    let versions =
        |rows: &Value| Vec::from_iter(rows.as_array().unwrap().iter().map(|row| text(&row["version"]).to_owned()));
    lab.write("m", "#!/bin/sh\necho score=$1\n");
    run("x=1", "--force");
    lab.write("m", "#!/bin/sh\necho score=${1}00\n");
    run("x=1..3", "--keep");
    let before = table("2");
    run("x=1..3", "--rerun-changed");
    lab.run(&["clean", "1", "--forget"]).exits(0);
    assert_eq!(
        (table("2"), &before[0]["values"], &table("3")[0]["values"]),
        (before.clone(), &json!({"score": 1}), &json!({"score": 100}))
    );
    let (mixed, renewed) = (versions(&before), versions(&table("3")));
    assert!(mixed[0] != mixed[1] && mixed[1] == mixed[2] && renewed.iter().all(|version| *version == mixed[1]));
    assert_eq!(
        (text(&before[0]["commit"]), &before[0]["provenance"][0]["name"]),
        (git(&["rev-parse", "HEAD"]).trim(), &json!("m"))
    );
}

#[test]
fn a_forecast_and_a_plan_are_of_what_a_run_would_do() {
    let lab = Lab::new();
    let describe = |last: u32| {
        lab.sweep(&format!(
            "<compute><host id='h' cpus='1' speed='1'/></compute><gridinfo><mg1 host='h' utilization='0'/></gridinfo>
            <tasks><sweep><param name='x' range='1..{last}'/><task executable='./sim' stdout='o{{x}}' cost='1s'/></sweep></tasks>"
        ));
    };
    let planned = |flags: &[&str]| {
        lab.run(&[&["plan", "s.xml"], flags].concat()).exits(0)["assignments"].as_array().unwrap().len()
    };
    lab.write("sim", "#!/bin/sh\n");
    describe(2);
    lab.run(&["run", "s.xml"]).exits(0);
    describe(5);
    assert_eq!([planned(&[]), planned(&["--rerun"])], [3, 5]);
    lab.write("sim", "#!/bin/sh\n:\n");
    assert_eq!([planned(&[]), planned(&["--keep"])], [5, 3]);
    assert!(lab.run(&["forecast", "s.xml"]).stderr.contains("the input `sim` has changed"));
    question(lab.run(&["forecast", "s.xml", "--pilot", "1"]));
}

#[test]
fn a_virtual_environment_is_used_in_place() {
    let lab = Lab::new();
    let python =
        Command::new("python3").args(["-m", "venv", "--without-pip", ".venv"]).current_dir(&lab.folder).status();
    assert!(python.unwrap().success());
    let packages = contents(&lab.folder).into_iter().find(|path| path.ends_with("site-packages")).unwrap();
    lab.write(&format!("{packages}/mine.py"), "print('inside')");
    assert_eq!(lab.printed(&["run", "--", ".venv/bin/python", "-c", "import mine"]), "inside\n");
    assert_eq!(lab.printed(&["run", "--shell", "./.venv/bin/python3 -c 'import mine'"]), "inside\n");
    assert!(lab.folder.join(".venv/pyvenv.cfg").exists());
}
