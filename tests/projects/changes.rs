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

    let moved = lab.folder.with_file_name("moved");
    fs::rename(&lab.folder, &moved).unwrap();
    lab.folder = moved;
    assert_eq!(counts(&lab.run(&["run", "sweeps/s.xml"]).exits(0)), [0, 5, 0, 0]);
    assert_eq!(counts(&lab.run(&["run", "sweeps/s.xml", "--rerun"]).exits(0)), [5, 0, 0, 0]);
}
