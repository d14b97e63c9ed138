//! Divisible loads. No test depends on where chunks are cut, but `--max-chunk` makes sure that there are several.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::server::Laptop;
use crate::support::sharing::upload_agents;
use crate::support::{Finished, Lab, Pool, Wire, wait_until};
use crate::{counts, number, signal, text};

/// Doubles each number. Its chunk's lines are added to `seen` if it succeeds. At 700, it fails while the lab has a file
/// `broken`, and waits while it has one called `closed`.
const DOUBLE: &str = r#"#!/bin/sh
lines=$(cat)
if echo "$lines" | grep -qx 700; then
    touch "$LAB/reached"
    while [ -e "$LAB/closed" ]; do sleep 0.05; done
    if [ -e "$LAB/broken" ]; then echo 'cannot do 700' >&2; exit 3; fi
fi
echo "$lines" | awk '{ print 2 * $1 }'
echo "$lines" >>"$LAB/seen"
"#;
const DOUBLING: [&str; 9] = ["run", "--split", "in", "--max-chunk", "500", "--stdout", "out", "--", "./double"];

fn lines(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn doubled(last: u32) -> String {
    lines((1..=last).map(|number| 2 * number))
}

fn lab_with_numbers() -> Lab {
    let lab = Lab::new();
    lab.write("double", DOUBLE);
    lab.write("in", &lines(1..=1000));
    lab
}

fn with(command: &[&'static str], flags: &[&'static str]) -> Vec<&'static str> {
    [&command[..1], flags, &command[1..]].concat()
}

fn remove(lab: &Lab, name: &str) {
    fs::remove_file(lab.folder.join(name)).unwrap();
}

/// How many different records have run since this was last asked. A slow chunk may be taken back, and so run twice.
fn take_seen(lab: &Lab) -> u64 {
    let seen = BTreeSet::from_iter(lab.read("seen").lines()).len();
    lab.write("seen", "");
    seen as u64
}

/// Starts the command, and gives the split's progress once the chunk with 700 waits and some other is finished.
fn start_and_hold(lab: &Lab, command: &[&str]) -> (std::process::Child, Value) {
    lab.write("closed", "");
    let run = lab.start(command);
    let mut progress = Value::Null;
    wait_until("a chunk waits, and another is finished", || {
        if lab.folder.join("reached").exists() {
            progress = lab.run(&["status", "double"]).json["splits"][0].clone();
        }
        progress["done"].as_u64() > Some(0)
    });
    (run, progress)
}

/// Quality lines begin with `@`, as headers do.
fn reads(count: usize) -> String {
    let read = |index: usize| {
        let bases = "ACGTTGCAGGCA".repeat(1 + index % 9);
        format!("@read{index}\n{bases}\n+\n{}\n", "@".repeat(bases.len()))
    };
    (0..count).map(read).collect()
}

#[test]
fn a_file_crosses_the_network_once_and_its_output_is_that_of_one_process() {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, 2);
    upload_agents(&lab, &pool, 2);
    let wires = [0, 1].map(|host| Wire::to(&pool, host));
    lab.write("reads.fq", &reads(40_000));
    lab.write("names", "#!/bin/sh\nawk 'NR % 4 == 1 && /00$/; END { exit NR % 4 }'\n");
    let flags = pool.flags();
    let command = ["run", "--split", "reads.fq", "--record-lines", "4", "--max-chunk", "200K", "--", "./names"];
    let command = [&command[..1], &flags.each_ref().map(String::as_str), &command[1..]].concat();
    let expected = lab.paste("./names <reads.fq");
    assert_eq!(lab.printed(&command), expected);
    let copies = wires.iter().map(Wire::carried).sum::<u64>() as f64 / lab.read("reads.fq").len() as f64;
    // A chunk that is taken back from a slow host is sent twice.
    assert!((1.0..1.9).contains(&copies), "{copies}");

    assert_eq!(lab.printed(&command), expected);
    assert_eq!(counts(&lab.run(&command).exits(0)), [0, 1, 0, 0]);
}

#[test]
fn no_kind_of_record_is_cut() {
    let lab = Lab::new();
    let fasta = String::from_iter((0..60).map(|id| format!(">s{id}\n{}", "ACGT\n".repeat(1 + id % 7))));
    let table = String::from_iter((0..99).map(|id| format!("{id},\"two\nlines\"\n")));
    let headed = format!("n,square\r\n{}", String::from_iter((1..200).map(|n| format!("{n},{}\r\n", n * n))));
    let long = format!("a\n{}\nb\nno newline", "x".repeat(5000));
    let cases: [(&str, &str, &[&str], &str); 9] = [
        ("a.fq", &reads(40), &["--record-start", "@"], "paste - - - -"),
        ("s_1_sequence.txt", &reads(40), &[], "paste - - - -"),
        ("pairs", &lines(1..=500), &["--record-lines", "2"], "paste - -"),
        ("b.txt", &fasta, &["--record-start", ">"], "awk '/^>/ { name = $0; n = 0; next } { print name, ++n }'"),
        ("c.csv", &table, &["--header-lines", "0"], "paste - -"),
        ("d.csv", &headed, &["--header-lines", "1"], "awk -F, 'NR == 1 { print; key = $1; next } { print key, $2 }'"),
        ("long", &long, &[], "tr x '\\377' | tr a '\\000'"),
        ("empty", "", &[], "wc -l"),
        ("few", &lines(1..=500), &[], "grep 77"),
    ];
    for (name, content, flags, filter) in cases {
        lab.write(name, content);
        let run =
            ["run", "--name", &format!("of-{name}"), "--split", name, "--max-chunk", "300", "--stdout", "{x}.out"];
        lab.run(&[&run, flags, &["--param", &format!("x={name}"), "--shell", filter]].concat()).exits(0);
        lab.write("filter", filter);
        lab.paste(&format!("sh filter <{name} | cmp - {name}.out"));
    }
}

#[test]
fn a_gzip_file_of_several_members_is_divided_as_its_text() {
    let lab = lab_with_numbers();
    lab.paste("(head -n 300 in | gzip; tail -n +301 in | gzip) >in.gz; head -c 900 in.gz >cut.gz");
    assert_eq!(lab.printed(&["run", "--split", "in.gz", "--max-chunk", "500", "--", "./double"]), doubled(1000));
    let damaged = lab.run(&["run", "--split", "cut.gz", "--stdout", "out", "--", "./double"]).exits(1);
    assert!(text(&damaged["failures"][0]["reason"]).contains("`cut.gz`: its gzip data is damaged"), "{damaged}");
    assert!(!lab.folder.join("out").exists());
}

#[test]
fn a_header_that_comes_only_with_rows_is_asked_about_and_then_kept_once() {
    let lab = lab_with_numbers();
    let filter = "awk 'NR == 2 { print \"twice\" } NR > 1 { print 2 * $1 }'";
    let command = ["run", "--split", "in", "--header-lines", "1", "--max-chunk", "500", "--stdout", "out"];
    let refused = lab.run(&[&command[..], &["--shell", filter]].concat()).exits(1);
    assert!(text(&refused["failures"][0]["reason"]).contains("--output-header-lines 1"), "{refused}");
    lab.run(&[&command[..], &["--output-header-lines", "1", "--shell", filter]].concat()).exits(0);
    assert_eq!(lab.read("out"), doubled(1000).replacen('2', "twice", 1));
}

#[test]
fn a_header_is_not_guessed_from_two_chunks_or_from_output_that_only_the_header_gave() {
    let lab = lab_with_numbers();
    for (filter, cause) in [
        ("awk 'NR == 1 { h = $0; next } $1 == 2 || $1 == 999 { if (!n++) print h; print }'", "begins with `1`"),
        ("awk 'NR > 1; END { if (NR == 1) print \"no rows\" }'", "does not begin with what the header alone gave"),
    ] {
        let command = ["run", "--split", "in", "--header-lines", "1", "--max-chunk", "500", "--stdout", "out"];
        let refused = lab.run(&[&command[..], &["--shell", filter]].concat()).exits(1);
        assert!(text(&refused["failures"][0]["reason"]).contains(cause), "{refused}");
        assert!(!lab.folder.join("out").exists());
    }
}

#[test]
fn chunks_that_were_kept_in_spite_of_an_edit_still_run_again_on_request() {
    let lab = lab_with_numbers();
    lab.write("broken", "");
    lab.run(&DOUBLING).exits(1);
    remove(&lab, "broken");
    lab.write("double", &DOUBLE.replace("2 *", "3 *"));
    let tripled = lines((1..=1000).map(|number| 3 * number));
    lab.run(&with(&DOUBLING, &["--keep"])).exits(0);
    assert_eq!(counts(&lab.run(&DOUBLING).exits(0)), [0, 1, 0, 0]);
    assert_ne!(lab.read("out"), tripled);
    lab.run(&with(&DOUBLING, &["--rerun-changed"])).exits(0);
    assert_eq!(lab.read("out"), tripled);
}

#[test]
fn each_number_of_a_range_is_in_just_one_chunk() {
    let printed = Lab::new().printed(&["run", "--split-range", "1..5000", "--", "seq", "{first}", "{last}"]);
    assert_eq!(printed, lines(1..=5000));
}

#[test]
fn a_failure_names_its_records_and_only_what_is_missing_runs_again() {
    for again in [&["retry", "double"][..], &DOUBLING] {
        let lab = lab_with_numbers();
        lab.write("broken", "");
        let failed = lab.run(&DOUBLING).exits(1);
        let reason = text(&failed["failures"][0]["reason"]);
        let numbers = reason.split(|letter: char| !letter.is_ascii_digit()).filter_map(|word| word.parse().ok());
        let numbers: Vec<u32> = numbers.collect();
        let is_named = numbers.contains(&700) || numbers.windows(2).any(|it| (it[0]..it[1]).contains(&700));
        assert!(is_named && reason.contains("record") && !lab.folder.join("out").exists(), "{reason}");
        let done = failed["splits"][0]["done"].as_u64().unwrap();
        assert!(
            (1..=take_seen(&lab)).contains(&done) && failed["hosts"][0]["records"].as_u64() >= Some(done),
            "{failed}"
        );
        assert!(lab.printed(&["why", "double"]).contains(reason));
        let dry_run = lab.run(&with(&DOUBLING, &["--dry-run"])).exits(0);
        assert!(text(&dry_run["tasks"][0]["why"]).contains(&format!("{done} of 1000 records")), "{dry_run}");

        remove(&lab, "broken");
        lab.run(again).exits(0);
        lab.run(&["wait", "double"]).exits(0);
        assert_eq!((lab.read("out"), take_seen(&lab)), (doubled(1000), 1000 - done));
    }
}

#[test]
fn chunks_of_an_older_program_or_file_are_never_joined_with_new_ones() {
    for (name, edited, expected) in [
        ("double", DOUBLE.replace("2 *", "3 *"), lines((1..=1000).map(|number| 3 * number))),
        ("in", lines((1..=1000).rev()), lines((1..=1000).rev().map(|number| 2 * number))),
    ] {
        let lab = lab_with_numbers();
        lab.write("broken", "");
        lab.run(&DOUBLING).exits(1);
        remove(&lab, "broken");
        lab.write(name, &edited);
        lab.run(&with(&DOUBLING, &["--rerun-changed"])).exits(0);
        assert_eq!(lab.read("out"), expected);

        lab.write(name, &format!("{edited}#\n"));
        let refused = lab.run(&DOUBLING);
        assert!(refused.code != 0 && refused.json.to_string().contains("--rerun-changed"), "{}", refused.json);
    }
}

#[test]
fn a_killed_service_goes_on_with_the_chunks_that_are_missing() {
    let lab = lab_with_numbers();
    let (mut run, progress) = start_and_hold(&lab, &DOUBLING);
    assert!(progress["total"] == 1000 && number(&progress["share"]) < 1.0 && !lab.folder.join("out").exists());
    assert!(lab.printed(&["why", "double"]).contains("of 1000 records"));
    run.kill().unwrap();
    run.wait().unwrap();
    signal(lab.service().unwrap(), Signal::KILL);
    take_seen(&lab);
    remove(&lab, "closed");
    lab.run(&["wait", "double"]).exits(0);
    assert_eq!(lab.read("out"), doubled(1000));
    assert!(take_seen(&lab) <= 1000 - progress["done"].as_u64().unwrap());
}

#[test]
fn a_cancelled_load_keeps_its_finished_chunks() {
    let lab = lab_with_numbers();
    let (run, _) = start_and_hold(&lab, &DOUBLING);
    lab.run(&["cancel", "double"]).exits(0);
    assert_ne!(Finished::of(run).code, 0);
    let done = number(&lab.run(&["status", "double"]).json["splits"][0]["done"]) as u64;
    remove(&lab, "closed");
    take_seen(&lab);
    lab.run(&DOUBLING).exits(0);
    assert!(done > 0 && take_seen(&lab) <= 1000 - done);
    assert_eq!(lab.read("out"), doubled(1000));
}

#[test]
fn an_edit_of_the_file_during_the_run_is_not_mixed_in_and_does_not_pass_unseen() {
    let lab = lab_with_numbers();
    let (run, _) = start_and_hold(&lab, &DOUBLING);
    lab.write("in", &lines(1..=600));
    remove(&lab, "closed");
    assert_ne!(Finished::of(run).code, 0);
    assert_eq!(lab.read("out"), doubled(1000));
    lab.run(&with(&DOUBLING, &["--rerun-changed"])).exits(0);
    assert_eq!(lab.read("out"), doubled(600));
}

#[test]
fn a_load_can_divide_one_tasks_output_and_be_anothers_input_but_replaces_no_file_of_the_users() {
    let lab = lab_with_numbers();
    lab.sweep(
        "<tasks><task id='sum' shell='paste -sd+ doubled' input='doubled' stdout='sum'/>
         <task id='double' executable='./double' split='made' max-chunk='500' stdout='doubled'/>
         <task id='make' executable='seq' arguments='1000' stdout='made'/></tasks>",
    );
    lab.write("doubled", "mine");
    assert_ne!(lab.run(&["run", "s.xml"]).code, 0);
    assert_eq!(lab.read("doubled"), "mine");
    remove(&lab, "doubled");
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(lab.read("sum").trim(), doubled(1000).trim().replace('\n', "+"));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [0, 3, 0, 0]);
}

#[test]
fn a_pilot_runs_only_the_first_chunks_and_none_of_what_reads_their_output() {
    let lab = Lab::new();
    lab.sweep(
        "<tasks><task id='list' shell='sleep $(({last} - {first}))e-4; seq {first} {last}' split-range='1..20000' stdout='all'/>
         <task id='count' shell='wc -l &lt;all' input='all' stdout='count' cost='1s'/></tasks>",
    );
    let pilot = lab.run(&["run", "s.xml", "--pilot", "2"]).exits(0);
    assert!(number(&pilot["forecast"]["seconds"]["p50"]) > 0.0 && !lab.folder.join("count").exists(), "{pilot}");
    // Where times are too noisy to learn from, a pilot goes on to the end.
    assert!(pilot["postponed"] == 2 && number(&pilot["splits"][0]["done"]) > 0.0 || pilot["done"] == 1, "{pilot}");
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!((lab.read("all"), lab.read("count").trim()), (lines(1..=20000), "20000"));
}

#[test]
fn a_project_is_sent_without_the_file_that_is_divided() {
    let lab = lab_with_numbers();
    lab.write("factor", "2");
    lab.write("scale", "#!/bin/sh\n! ls | grep -qx in && awk -v by=$(cat factor) '{ print by * $1 }'\n");
    let command = ["run", "--project", "--split", "in", "--max-chunk", "900", "--stdout", "out", "--", "./scale"];
    lab.run(&command).exits(0);
    assert_eq!((lab.read("out"), counts(&lab.run(&command).exits(0))), (doubled(1000), [0, 1, 0, 0]));
    lab.write("in", &lines(1..=9));
    lab.run(&with(&command, &["--rerun-changed"])).exits(0);
    assert_eq!(lab.read("out"), doubled(9));
}

#[test]
fn a_sweep_grows_by_loads_while_another_is_under_way() {
    let lab = lab_with_numbers();
    lab.sweep(
        "<tasks max-chunk='500'><task executable='./double' split='in' stdout='out'/>
         <task shell='mkdir parts; seq 300 >parts/a; seq 600 >parts/b' output='parts/'/>
         <sweep><param name='f' glob='parts/*'/><task executable='./double' split='{f}' stdout='{f:name}.out'/></sweep></tasks>",
    );
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(["a.out", "b.out", "out"].map(|name| lab.read(name)), [300, 600, 1000].map(doubled));
}

#[test]
fn what_cannot_be_divided_is_refused_before_anything_runs() {
    let lab = lab_with_numbers();
    lab.paste("mkfifo pipe; cp in in.CSV; printf '\\3757zXZ\\0' >in.xz");
    for (flags, cause) in [
        (&["--split", "pipe", "--", "cat"][..], "pipe"),
        (&["--split", "-", "--", "cat"], "is a stream"),
        (&["--split", "in.xz", "--", "cat"], "compressed with xz"),
        (&["--split", "in.CSV", "--", "cat"], "give --header-lines 1, or 0"),
        (&["--split", "in", "--", "cat", "in"], "gets its chunks on standard input"),
        (&["--split", "in", "--output", "x", "--", "cat"], "cannot go with --split"),
        (&["--split", "in", "--record-lines", "0", "--", "cat"], "a number of lines"),
        (&["--record-lines", "4", "--", "cat"], "nothing is divided"),
        (&["--split-range", "9..1", "--", "seq", "{first}", "{last}"], "has no numbers"),
    ] {
        for command in ["check", "run"] {
            let refusal = lab.run(&[&[command], flags].concat()).exits(2).to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}

#[test]
fn plans_forecasts_and_simulations_share_a_load_by_speed() {
    let lab = Lab::new();
    lab.sweep(
        "<compute cpus='1'><host id='slow' speed='1'/><host id='fast' speed='3'/></compute>
         <gridinfo><mg1 host='slow' utilization='0'/><mg1 host='fast' utilization='0'/></gridinfo>
         <tasks><task executable='seq' arguments='{first} {last}' split-range='1..1e6' cost='4000s' startup='1s'/></tasks>",
    );
    let is_near_bound = |seconds: &Value| (1000.0..1050.0).contains(&number(seconds));
    let (plan, forecast) = (lab.run(&["plan", "s.xml"]).exits(0), lab.run(&["forecast", "s.xml"]).exits(0));
    assert!(is_near_bound(&plan["makespan"]) && is_near_bound(&forecast["seconds"]["p50"]), "{plan}\n{forecast}");

    let simulated = lab.run(&["simulate", "s.xml", "--hide-costs"]).exits(0);
    assert!(is_near_bound(&simulated["makespan"]), "{simulated}");
    let chunks_on = |host: &str| {
        let attempts = simulated["attempts"].as_array().unwrap().iter();
        Vec::from_iter(attempts.filter(|it| it["host"] == host).map(|it| number(&it["records"])))
    };
    let [slow, fast] = ["slow", "fast"].map(chunks_on);
    assert_eq!(slow.iter().chain(&fast).sum::<f64>(), 1e6);
    let largest = fast.iter().copied().fold(0.0, f64::max);
    assert!(fast[0] < largest / 4.0 && fast[fast.len() - 1] < largest / 2.0, "{fast:?}");

    let with_failures = lab.run(&["simulate", "s.xml", "--fail-every", "5m"]).exits(0);
    let done = with_failures["attempts"].as_array().unwrap().iter().filter(|it| it["outcome"] == "done");
    assert!(number(&with_failures["lost"]) > 0.0 && done.map(|it| number(&it["records"])).sum::<f64>() == 1e6);
}

#[test]
fn a_load_runs_through_a_server() {
    let laptop = Laptop::with_hosts(0);
    let lab = &laptop.lab;
    lab.write("in", &lines(1..=30_000));
    let command = ["run", "--hosts", "2/local", "--split", "in", "--", "awk", "{ print 2 * $1 }"];
    for _ in 0..2 {
        let done = laptop.command(&command).output().unwrap();
        assert!(done.stdout == doubled(30_000).as_bytes(), "{}", String::from_utf8_lossy(&done.stderr));
    }
    lab.write("in", &lines(1..=50));
    laptop.run(&with(&command, &["--stdout", "out"])).exits(0);
    assert_eq!(lab.read("out"), doubled(50));
}
