//! What counts as a change of a project.

use std::fs;

use super::{run_here, says};
use crate::counts;
use crate::support::Lab;

#[test]
fn logs_results_and_a_longer_sheet_with_its_data_leave_results_valid() {
    let lab = Lab::new();
    lab.write(
        "count.py",
        "import sys\nprint('size=' + str(len(open(sys.argv[1]).read())), file=open(sys.argv[2], 'w'))",
    );
    lab.write("sheet.csv", "name\na\n");
    lab.write("reads/a.fq", "1");
    let line = "gleaner run --project --table sheet.csv -- /usr/bin/python3 count.py 'reads/{name}.fq' '{name}.size'";
    lab.paste(&format!("{line} > printed.txt 2>&1; gleaner results --csv > best.csv; echo done >> run.log"));
    lab.write("README.md", "How this was run");
    lab.write("sheet.csv", "name\na\nb\n");
    lab.write("reads/b.fq", "22");
    let run = |flags: &[&str]| {
        let command = [
            "--project",
            "--table",
            "sheet.csv",
            "--",
            "/usr/bin/python3",
            "count.py",
            "reads/{name}.fq",
            "{name}.size",
        ];
        lab.run(&[&["run"], flags, &command].concat())
    };
    assert_eq!(counts(&run(&[]).exits(0)), [1, 1, 0, 0]);
    assert_eq!(lab.read("b.size"), "size=2\n");

    lab.write("reads/b.fq", "333");
    says(run(&[]), 2, "what 1 task ran with has changed: `reads/b.fq` has changed in the project");
    assert_eq!(counts(&run(&["--keep"]).exits(0)), [0, 2, 0, 0]);
    lab.write("run.log", "more");
    assert_eq!(counts(&run(&[]).exits(0)), [0, 2, 0, 0]);
    lab.write("settings.ini", "a task may look for this");
    says(run(&[]), 2, "what 2 tasks ran with has changed: `settings.ini` is new in the project");
}

#[test]
fn a_log_that_a_task_reads_counts_as_any_file_does() {
    let lab = Lab::new();
    lab.write("sum.sh", "wc -c < server.log > total");
    lab.write("server.log", "1");
    run_here(&lab, &[], "sh sum.sh").exits(0);
    lab.write("server.log", "22");
    says(run_here(&lab, &[], "sh sum.sh"), 2, "`server.log` has changed in the project");
}

#[test]
fn another_sweeps_outputs_count_only_for_the_tasks_that_read_them() {
    let lab = Lab::new();
    lab.write("make.sh", "mkdir -p out; echo $1 > out/$1");
    lab.write("gather.sh", "cat out/* > all");
    let make = |values| run_here(&lab, &["--param", values], "sh make.sh {x}");
    let gather = |flags| run_here(&lab, flags, "sh gather.sh");
    make("x=1..2").exits(0);
    gather(&[]).exits(0);
    assert_eq!(lab.read("all"), "1\n2\n");

    assert_eq!(counts(&make("x=1..3").exits(0)), [1, 2, 0, 0]);
    says(gather(&[]), 2, "`out/3` is new in the project");
    gather(&["--rerun-changed"]).exits(0);
    assert_eq!(lab.read("all"), "1\n2\n3\n");
    assert_eq!(counts(&make("x=1..3").exits(0)), [0, 3, 0, 0]);
    assert_eq!(counts(&gather(&[]).exits(0)), [0, 1, 0, 0]);

    let list = || run_here(&lab, &[], "sh -c 'l=$(echo ls); $l ou$(echo t)'");
    list().exits(0);
    fs::remove_file(lab.folder.join("out/2")).unwrap();
    says(list(), 2, "`out/2` is gone from the project");
}

#[test]
fn a_task_finds_what_those_that_it_waits_for_have_written_and_the_project_may_be_moved() {
    let mut lab = Lab::new();
    let sweep = |last| {
        format!(
            "<apst><tasks project='..'><sweep id='make'><param name='x' range='1..{last}'/>
                <task shell='mkdir parts; echo {{x}} > parts/{{x}}'/></sweep>
            <task id='join' after='make' shell='cat parts/* > all'/>
            <task after='join' shell='cat all parts/1 > last'/></tasks></apst>"
        )
    };
    lab.write("sweeps/s.xml", &sweep(2));
    lab.run(&["run", "sweeps/s.xml"]).exits(0);
    assert_eq!(lab.read("last"), "1\n2\n1\n");

    lab.write("sweeps/s.xml", &sweep(3));
    says(lab.run(&["run", "sweeps/s.xml"]), 2, "what 2 tasks ran with has changed");
    assert_eq!(counts(&lab.run(&["run", "sweeps/s.xml", "--rerun-changed"]).exits(0)), [3, 2, 0, 0]);
    assert_eq!(lab.read("last"), "1\n2\n3\n1\n");

    lab.write("sweeps/s.xml", &sweep(2));
    lab.run(&["run", "sweeps/s.xml", "--rerun-changed"]).exits(0);
    assert_eq!(lab.read("last"), "1\n2\n1\n", "the file of a task that was taken out is not gathered");
    lab.write("sweeps/s.xml", &sweep(3));
    lab.run(&["run", "sweeps/s.xml", "--rerun-changed"]).exits(0);

    let moved = lab.folder.with_file_name("moved");
    fs::rename(&lab.folder, &moved).unwrap();
    lab.folder = moved;
    assert_eq!(counts(&lab.run(&["run", "sweeps/s.xml"]).exits(0)), [0, 5, 0, 0]);
    assert_eq!(counts(&lab.run(&["run", "sweeps/s.xml", "--rerun"]).exits(0)), [5, 0, 0, 0]);
}

#[test]
fn a_file_that_a_task_only_tests_for_or_measures_counts() {
    let lab = Lab::new();
    lab.write("tools/check.sh", "mark=stop.log\nif [ -e $mark ]; then echo stopped; else echo going; fi > state");
    lab.write("report.sh", "test -e notes.md");
    let check = |flags| run_here(&lab, flags, "sh tools/check.sh");
    check(&[]).exits(0);
    lab.write("notes.md", "Only a script that did not run asks for this");
    assert_eq!(counts(&check(&[]).exits(0)), [0, 1, 0, 0]);
    lab.write("stop.log", "1");
    says(check(&[]), 2, "`stop.log` is new in the project");
    check(&["--rerun-changed"]).exits(0);
    assert_eq!(lab.read("state"), "stopped\n");
    fs::remove_file(lab.folder.join("stop.log")).unwrap();
    says(check(&[]), 2, "`stop.log` is gone from the project");

    lab.write("size.sh", "ls -l logs > sizes");
    lab.write("logs/a.log", "1");
    run_here(&lab, &[], "sh size.sh").exits(0);
    lab.write("logs/a.log", "22");
    says(run_here(&lab, &[], "sh size.sh"), 2, "`logs/a.log` has changed in the project");
}

#[test]
fn a_corrected_command_does_not_find_what_the_earlier_one_wrote() {
    let lab = Lab::new();
    let script = "[ ! -d runs/$1 ] || exit 0\nmkdir -p runs/$1; echo $2 > runs/$1/model; echo $2 >> settings";
    lab.write("train.sh", script);
    lab.write("gather.sh", "cat runs/*/model settings > all");
    lab.write("settings", "mine\n");
    let train = |epochs| run_here(&lab, &["--param", "x=1..2"], &format!("sh train.sh {{x}} {epochs}"));
    train(10).exits(0);
    says(train(20), 0, "Tasks begin without `runs/1/model` and 1 more, which an earlier command of `train.sh` wrote");
    run_here(&lab, &[], "sh gather.sh").exits(0);
    assert_eq!(lab.read("all"), "20\n20\nmine\n20\n");
    assert_eq!(counts(&train(20).exits(0)), [0, 2, 0, 0]);
    train(10).exits(0);
    assert_eq!([lab.read("runs/2/model"), lab.read("settings")], ["10\n", "mine\n10\n"]);
}

#[test]
fn a_command_is_corrected_in_a_folder_that_was_moved_or_copied_too() {
    let mut lab = Lab::new();
    lab.write("train.sh", "[ -e model ] || echo $1 > model");
    run_here(&lab, &[], "sh train.sh 1").exits(0);
    for (epochs, tool, flags) in [("2", "mv", &[][..]), ("3", "cp -a", &["--param", "x=1"])] {
        lab.paste(&format!("{tool} \"$PWD\" ../{epochs}"));
        lab.folder.set_file_name(epochs);
        run_here(&lab, flags, &format!("sh train.sh {epochs}")).exits(0);
        assert_eq!(lab.read("model").trim(), epochs);
    }
}

#[test]
fn a_later_step_is_not_given_a_result_that_is_out_of_date_and_could_not_be_made_again() {
    let lab = Lab::new();
    lab.write("gather.sh", "cat runs/* > all");
    let make = |script: &str, flags: &[&str]| {
        lab.write("make.sh", &format!("mkdir -p runs; {script} > runs/$1"));
        run_here(&lab, &[&["--param", "x=1..2"], flags].concat(), "sh make.sh {x}")
    };
    make("echo old", &[]).exits(0);
    make("[ $1 = 1 ] && echo new", &["--rerun-changed"]).exits(1);
    says(run_here(&lab, &[], "sh gather.sh"), 0, "Tasks begin without `runs/2`, as those results are out of date");
    assert_eq!(lab.read("all"), "new\n");
}

#[test]
fn a_script_that_could_either_skip_or_gather_has_to_be_told() {
    let lab = Lab::new();
    lab.write(
        "main.sh",
        "[ $1 = fit ] || exec cat runs/* > all\n[ -e runs/$2 ] || { mkdir -p runs; echo $2 > runs/$2; }",
    );
    run_here(&lab, &["--param", "x=1..2"], "sh main.sh fit {x}").exits(0);
    says(run_here(&lab, &[], "sh main.sh sum"), 2, "add --input runs if tasks are to read them");
    run_here(&lab, &["--input", "runs"], "sh main.sh sum").exits(0);
    assert_eq!(lab.read("all"), "1\n2\n");
}

#[test]
fn a_gather_is_not_given_a_mixture_of_a_corrected_commands_results_and_the_earlier_ones() {
    let lab = Lab::new();
    lab.write("make.sh", "mkdir -p runs; [ $1$2 != 2new ] && echo $2 > runs/$1");
    lab.write("gather.sh", "cat runs/* > all");
    run_here(&lab, &["--param", "x=1..2"], "sh make.sh {x} old").exits(0);
    run_here(&lab, &["--param", "x=1..2"], "sh make.sh {x} new").exits(1);
    says(run_here(&lab, &[], "sh gather.sh"), 2, "an earlier command of `make.sh` wrote `runs/2`");
    run_here(&lab, &["--input", "runs"], "sh gather.sh").exits(0);
    assert_eq!(lab.read("all"), "new\nold\n");
}

/// Compiles C source to the program `sim`.
fn compile(lab: &Lab, main: &str) {
    lab.write("sim.c", &format!("#include <stdio.h>\n#include <unistd.h>\nint main(int n, char **word) {{ {main} }}"));
    lab.paste("cc sim.c -o sim");
}

#[test]
fn a_file_that_a_compiled_program_only_tests_for_counts() {
    let lab = Lab::new();
    compile(
        &lab,
        r#"char mark[99], table[99];
        sprintf(mark, "marks/%s.done", word[1]);
        sprintf(table, "%s.csv", word[1]);
        fprintf(fopen(table, "w"), "%d %d", !access("STOP", F_OK), !access(mark, F_OK));"#,
    );
    let run = |flags: &[&str]| run_here(&lab, flags, "./sim a");
    run(&[]).exits(0);
    lab.write("tables/results.csv", "It holds this ending only for its own output");
    lab.write("notes.md", "It does not ask for this");
    assert_eq!(counts(&run(&[]).exits(0)), [0, 1, 0, 0]);
    for (mark, seen) in [("STOP", "1 0"), ("marks/a.done", "1 1")] {
        lab.write(mark, "");
        says(run(&[]), 2, &format!("`{mark}` is new in the project"));
        run(&["--rerun-changed"]).exits(0);
        assert_eq!(lab.read("a.csv"), seen);
    }
}

#[test]
fn a_program_with_another_first_word_never_passes_off_the_earlier_ones_work() {
    let lab = Lab::new();
    lab.write("fit.sh", "(set -C; echo $1 > model) 2>/dev/null; cat model > copy");
    run_here(&lab, &[], "sh fit.sh svm").exits(0);
    run_here(&lab, &[], "sh fit.sh forest").exits(0);
    assert_eq!(lab.read("copy"), "forest\n");

    let lab = Lab::new();
    compile(&lab, r#"if (access("model", F_OK)) fputs(word[1], fopen("model", "w"));"#);
    run_here(&lab, &[], "./sim euler").exits(0);
    says(run_here(&lab, &[], "./sim rk"), 2, "add `/model` to .gleanerignore");
    lab.write(".gleanerignore", "/model");
    run_here(&lab, &[], "./sim rk").exits(0);
    assert_eq!(lab.read("model"), "rk");
}

#[test]
fn neither_a_word_that_looks_like_a_later_step_nor_another_script_passes_off_earlier_work() {
    let lab = Lab::new();
    lab.write("fit.sh", "[ -e model ] || echo $1 > model; cp model copy");
    lab.write("grow.sh", "if test -s model; then exit; fi\necho forest > model");
    run_here(&lab, &[], "sh fit.sh train").exits(0);
    for command in ["sh fit.sh valid", "sh grow.sh"] {
        says(run_here(&lab, &[], command), 2, "an earlier command of `fit.sh` wrote");
    }
    run_here(&lab, &[], "sh fit.sh testnet").exits(0);
    assert_eq!(lab.read("copy"), "testnet\n");
}

#[test]
fn subcommands_that_are_plainly_later_steps_get_the_earlier_ones_files() {
    let lab = Lab::new();
    let script =
        "case $1 in fit) echo 1 > model ;; evaluate) [ -e model ] && cp model score ;; plot) ls; cp score plot ;; esac";
    lab.write("main.sh", script);
    for expected in [[1, 0, 0, 0], [0, 1, 0, 0]] {
        for subcommand in ["fit", "evaluate", "plot"] {
            assert_eq!(counts(&run_here(&lab, &[], &format!("sh main.sh {subcommand}")).exits(0)), expected);
        }
    }
}

#[test]
fn a_gather_is_not_given_the_results_that_a_mended_script_has_not_made_again() {
    let lab = Lab::new();
    lab.write("gather.sh", "cat runs/* > all");
    let make = |word: &str, values: &str| {
        lab.write("make.sh", &format!("mkdir -p runs; echo {word} > runs/$1"));
        run_here(&lab, &["--param", values, "--rerun-changed"], "sh make.sh {x}").exits(0)
    };
    make("old", "x=1..3");
    make("new", "x=1..2");
    for gather in ["sh gather.sh", "cat runs/* > all"] {
        says(run_here(&lab, &[], gather), 2, "an earlier command of `make.sh` wrote `runs/3`");
    }
    says(run_here(&lab, &["--input", "runs"], "cat runs/3"), 0, "Tasks are given `runs/3` as asked");
    make("new", "x=1..3");
    run_here(&lab, &[], "sh gather.sh").exits(0);
    assert_eq!(lab.read("all"), "new\nnew\nnew\n");
}

#[test]
fn a_file_that_a_task_did_without_counts_once_another_step_has_written_it() {
    for (script, settings) in [
        ("for m in svm knn; do cat runs/$m.txt || true; done > table", ""),
        ("for f in runs/*.txt; do cat $f; done > table; true", ""),
        ("f=$(cut -d'\"' -f4 best.json); if [ -e $f ]; then cat $f; fi > table", r#"{"file": "runs/knn.txt"}"#),
    ] {
        let lab = Lab::new();
        lab.write("look.sh", script);
        lab.write("best.json", settings);
        lab.write("make.sh", "mkdir -p runs; echo $1 > runs/$1.txt");
        run_here(&lab, &[], "sh look.sh").exits(0);
        run_here(&lab, &[], "sh make.sh knn").exits(0);
        says(run_here(&lab, &[], "sh look.sh"), 2, "`runs/knn.txt` is new in the project");
        run_here(&lab, &["--rerun-changed"], "sh look.sh").exits(0);
        assert_eq!(lab.read("table"), "knn\n");
    }
}

#[test]
fn more_seeds_leave_the_results_of_a_step_that_reads_its_own_seeds_file() {
    let lab = Lab::new();
    lab.write("train.sh", "mkdir -p runs; echo $1 > runs/$1.txt");
    lab.write("score.sh", "mkdir -p scores; cp runs/$1.txt scores/$1.csv || exit 1");
    for (seeds, expected) in [("s=1..2", [2, 0, 0, 0]), ("s=1..3", [1, 2, 0, 0])] {
        for step in ["sh train.sh {s}", "sh score.sh {s}"] {
            assert_eq!(counts(&run_here(&lab, &["--param", seeds], step).exits(0)), expected);
        }
    }
}

#[test]
fn a_later_step_gets_the_results_that_it_speaks_of_although_git_ignores_them() {
    let lab = Lab::new();
    lab.write(".gitignore", "models/\ndumps/");
    lab.write("train.sh", "mkdir -p models dumps; echo svm > models/a.txt; echo big > dumps/a.bin");
    lab.write("evaluate.sh", "cat models/*.txt > table; ls > seen");
    run_here(&lab, &[], "sh train.sh").exits(0);
    says(run_here(&lab, &[], "sh evaluate.sh"), 0, "Tasks begin without `dumps/a.bin`");
    assert_eq!(lab.read("table"), "svm\n");
    assert!(!lab.read("seen").contains("dumps"));
    lab.write(".gleanerignore", "models");
    run_here(&lab, &["--rerun"], "sh evaluate.sh").exits(0);
    assert_eq!(lab.read("table"), "");
}

#[test]
fn neither_an_input_folder_nor_an_edit_brings_back_what_a_corrected_command_wrote() {
    let lab = Lab::new();
    lab.write("work/data", "d");
    lab.write("fit.sh", "[ -e work/model ] || echo $1 $(cat work/data) > work/model");
    for epochs in [1, 2] {
        run_here(&lab, &["--input", "work"], &format!("sh fit.sh {epochs}")).exits(0);
        assert_eq!(lab.read("work/model"), format!("{epochs} d\n"));
    }
    lab.write("work/model", "2 d\na note\n");
    says(run_here(&lab, &[], "sh fit.sh 3"), 3, "--force");
    assert_eq!(lab.read("work/model"), "2 d\na note\n");
    run_here(&lab, &["--force"], "sh fit.sh 3").exits(0);
    assert_eq!(lab.read("work/model"), "3 d\n");
}
