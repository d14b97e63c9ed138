//! How `run` prints what tasks print: `--keep-order`, `--tag` and `--quiet`.

use std::io::{BufRead, BufReader, Read};

use crate::support::{Lab, wait_until};
use crate::{begun, text};

#[test]
fn the_order_is_kept_across_failures_reused_results_and_long_output() {
    let lab = Lab::new();
    // The first task ends last.
    let script = "[ {x} != 1 ] || until [ -e \"$LAB/6\" ]; do sleep 0.02; done; touch \"$LAB/{x}\"
        case {x} in 2) exit 1 ;; 3) ;; 4) seq 20000 ;; *) echo {x} ;; esac";
    let run = |values| {
        let flags = ["run", "-k", "--hosts", "2/local", "--policy", "workqueue", "--param", values, "--shell", script];
        String::from_utf8(lab.command(&flags).output().unwrap().stdout).unwrap()
    };
    let long = String::from_iter((1..=20000).map(|number| format!("{number}\n")));
    assert!(run("x=1..6") == format!("1\n{long}5\n6\n"));
    assert!(run("x=7,6,8,4,1") == format!("7\n6\n8\n{long}1\n"));
    assert_eq!(lab.run(&["status"]).code, 0);
    let (_, page) = lab.api("GET", "/sweeps/1/printed?after=3", "");
    assert_eq!((text(&page["tasks"][0]["stdout"]), text(&page["tasks"][1]["tag"])), ("5\n", "6"));
}

#[test]
fn output_in_order_does_not_wait_for_the_end_and_outlasts_a_killed_service() {
    let lab = Lab::new();
    let script = "echo >>\"$LAB/begun\"; [ {x} != 2 ] || until [ -e \"$LAB/go\" ]; do sleep 0.02; done; echo {x}";
    let flags = ["run", "--keep-order", "--hosts", "2/local", "--param", "x=1..4", "--shell", script];
    let mut run = lab.command(&flags).spawn().unwrap();
    let mut stdout = BufReader::new(run.stdout.take().unwrap());
    let mut printed = String::new();
    stdout.read_line(&mut printed).unwrap();
    wait_until("all have begun", || begun(&lab) == 4);
    crate::signal(lab.service().unwrap(), rustix::process::Signal::KILL);
    lab.write("go", "");
    stdout.read_to_string(&mut printed).unwrap();
    assert_eq!((printed.as_str(), run.wait().unwrap().code()), ("1\n2\n3\n4\n", Some(0)));
}

#[test]
fn a_task_that_failed_on_a_broken_host_keeps_its_place() {
    let lab = Lab::new();
    lab.sweep("<compute cpus='1'><host id='good'/><host id='broken'/></compute>");
    let script = "[ $GLEANER_HOST = good ] && sleep 0.1 && echo {x}";
    let printed =
        lab.printed(&["run", "s.xml", "-k", "--policy", "workqueue", "--param", "x=1..20", "--shell", script]);
    assert_eq!(printed, String::from_iter((1..=20).map(|number| format!("{number}\n"))));
}

#[test]
fn each_line_of_both_streams_is_tagged_and_quiet_says_only_what_goes_wrong() {
    let lab = Lab::new();
    let run = |script| {
        let flags = ["run", "-k", "--tag", "--quiet", "--param", "a=x,y z", "--param", "n=1", "--shell", script];
        let done = lab.command(&flags).output().unwrap();
        [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    // The second time, the results are reused.
    for _ in 0..2 {
        let printed = run("echo a {a}; printf b; echo err >&2");
        assert_eq!(printed, ["x 1\ta x\nx 1\tb\ny z 1\ta y z\ny z 1\tb\n", "x 1\terr\ny z 1\terr\n"]);
    }
    let [_, said] = run("echo 'Error: no mesh' >&2; false");
    assert!(said.contains("no mesh") && said.contains("2 failed") && !said.contains("Running"), "{said}");
    assert_eq!(lab.printed(&["run", "--tag", "--", "echo", "a b"]), "echo 'a b'\ta b\n");
}
