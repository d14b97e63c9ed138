//! A task gets just its `retries`, whatever happens to the service or the sweep between its attempts.

use std::fs;

use crate::begun;
use crate::support::{Lab, wait_until};

/// Each attempt adds its host to `begun`. The one with the number in `$1` then waits for `go`.
const COUNT_AND_WAIT: &str = r#"#!/bin/sh
echo "$GLEANER_HOST" >>"$LAB/begun"
number=$(wc -l <"$LAB/begun")
until [ "$number" != "$1" ] || [ -e "$LAB/go" ]; do sleep 0.02; done
"#;

/// Submits a task, and waits for the attempt that is `held`. `ending` is the rest of its script.
fn submit(lab: &Lab, compute: &str, retries: usize, held: usize, ending: &str) {
    lab.write("task", &format!("{COUNT_AND_WAIT}{ending}"));
    lab.sweep(&format!(
        "{compute}<tasks><env name='LAB' value='${{LAB}}'/>
        <task id='t' executable='./task' arguments='{held}' retries='{retries}'/></tasks>"
    ));
    lab.run(&["submit", "s.xml", "--name", "a"]).exits(0);
    wait_until("the held attempt begins", || begun(lab) == held);
}

#[test]
fn a_refusal_uses_no_retry_even_after_a_restart() {
    let lab = Lab::new();
    let host = |name: &str| {
        fs::create_dir(lab.folder.join(name)).unwrap();
        format!("<host id='{name}'><command prefix=\"env HOME='${{LAB}}/{name}' XDG_CACHE_HOME=\"/></host>")
    };
    let compute = format!("<compute cpus='1'>{}{}</compute>", host("one"), host("two"));
    // The first host to be tried lacks the program. On the other, the task fails once.
    let ending = r#"[ "$GLEANER_HOST" != "$(head -n 1 "$LAB/begun")" ] || exit 127; [ "$number" != 2 ]"#;
    submit(&lab, &compute, 1, 2, ending);
    lab.run(&["shutdown"]).exits(0);
    lab.write("go", "");
    assert_eq!(lab.run(&["wait", "a"]).exits(0)["done"], 1);
}

#[test]
fn neither_an_addition_nor_a_restart_gives_a_task_new_retries() {
    let addition = ["submit", "--name", "a", "--", "true"];
    for steps in [&[&addition[..]][..], &[&["shutdown"]], &[&addition, &["shutdown"]]] {
        let lab = Lab::new();
        submit(&lab, "", 2, 3, "exit 1");
        for step in steps {
            lab.run(step).exits(0);
        }
        lab.write("go", "");
        assert_eq!(lab.run(&["wait", "a"]).exits(1)["failed"], 1);
        assert_eq!(begun(&lab), 3, "after {steps:?}");
    }
}

#[test]
fn a_retry_in_the_midst_of_failures_leaves_none_of_the_old_script() {
    let lab = Lab::new();
    lab.sweep("<compute><host id='h' cpus='4'/></compute>");
    // The first task keeps the sweep live, however soon the others have all failed.
    lab.write("task", "#!/bin/sh\nwhile [ $1 = 1 ]; do sleep 0.1; done\nsleep 0.03; exit 1\n");
    let tasks = ["--param", "x=1..150", "--max-fails", "none", "--", "./task", "{x}"];
    lab.run(&[&["submit", "--name", "a", "s.xml"], &tasks[..]].concat()).exits(0);
    wait_until("tasks are failing", || lab.run(&["status", "a"]).json["failed"].as_u64() > Some(8));
    lab.write("task", "#!/bin/sh\n");
    lab.run(&["retry", "a", "--rerun-changed"]).exits(0);
    assert_eq!(lab.run(&["wait", "a"]).exits(0)["done"], 150);
}
