//! Tests that read whole sweeps.

mod fuzz;
mod growth;
mod input;
mod one_liners;

use std::collections::BTreeSet;

use gleaner_model::testing::seeded;
use gleaner_model::{Access, Bytes, Certainty, HostId, Seconds, TaskId};
use proptest::prelude::*;

use crate::testing::{load, sweep};
use crate::*;

fn commands(sweep: &Sweep) -> Vec<String> {
    sweep.workload.tasks().map(|id| sweep.task(id).argv[1..].join("|")).collect()
}

fn lines(findings: &problem::ProblemSet) -> Vec<String> {
    let line = |problem: &Problem| {
        format!(
            "{}: {} ({})",
            problem.position.as_ref().unwrap(),
            problem.message,
            problem.suggestion.as_deref().unwrap_or_default()
        )
    };
    findings.iter().map(line).collect()
}

fn errors(inside: &str) -> Vec<String> {
    lines(&load(inside, &[], &CommandLine::default()).unwrap_err().errors)
}

#[test]
fn costs_are_learned_from_the_sizes_of_the_inputs_that_tell_tasks_apart() {
    let files = [("a.fq", "12345"), ("b.fq", "12"), ("c/1", "123"), ("c/2", "1234"), ("genome", "123456789")];
    let sizes = |tasks: &str| {
        let sweep = load(&format!("<tasks>{tasks}</tasks>"), &files, &CommandLine::default()).unwrap();
        let size = |demand: &gleaner_model::TaskDemand| {
            let texts = demand.needs.grid.as_ref()?.texts(demand.point);
            Some(texts.into_iter().find(|(name, _)| name == "size of inputs")?.1)
        };
        sweep
            .workload
            .demands()
            .iter()
            .map(|demand| size(demand).unwrap_or("none".into()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let params = "<param name='s' values='a b'/><param name='seed' range='1..2'/>";
    assert_eq!(sizes(&format!("<sweep>{params}<task executable='sim' input='{{s}}.fq genome'/></sweep>")), "5 5 2 2");
    assert_eq!(
        sizes(&format!("<sweep>{params}<task executable='sim' input='genome'/></sweep>")),
        "none none none none"
    );
    let listed =
        "<task executable='sim' input='c genome'/><task executable='sim' arguments='--in=a.fq' input='genome'/>";
    assert_eq!(sizes(listed), "7 5");
}

#[test]
fn a_column_that_only_gives_the_cost_is_no_parameter_to_learn_from() {
    let xml =
        "<tasks><sweep><table file='t.csv'/><task executable='sim' arguments='{n}' cost='{took}'/></sweep></tasks>";
    let sweep = load(xml, &[("t.csv", "n,took\n1,5s\n2,9s\n")], &CommandLine::default()).unwrap();
    assert_eq!(sweep.workload.demands()[1].needs.grid.as_ref().unwrap().texts(1), [("n".into(), "2".into())]);
}

#[test]
fn a_sweep_is_the_product_of_params_zips_and_tables() {
    let xml = r#"<tasks><sweep>
        <zip><param name="a" range="0.1..0.2" step="0.1"/><param name="b" lines="b.txt"/></zip>
        <table file="rows.csv"/>
        <param name="f" glob="data/*.dat"/>
        <task executable="sim" arguments="{a} {b} {c}-{d} {f}"/>
    </sweep></tasks>"#;
    let files = [
        ("b.txt", "one two\n\n-x\n"),
        ("rows.csv", "c,d\n1,\"p,q\"\n"),
        ("data/2.dat", ""),
        ("data/1.dat", ""),
        ("data/.h.dat", ""),
    ];
    let expected = [
        "0.1|one two|1-p,q|data/1.dat",
        "0.1|one two|1-p,q|data/2.dat",
        "0.2|-x|1-p,q|data/1.dat",
        "0.2|-x|1-p,q|data/2.dat",
    ];
    assert_eq!(commands(&load(xml, &files, &CommandLine::default()).unwrap()), expected);
}

#[test]
fn words_are_split_before_values_go_in() {
    let sweep = sweep(
        r#"<tasks><sweep><param name="seed" values="'x {seed} *'"/>
        <task executable="e" arguments="{seed} 'a {seed}' {{seed}} {sede} {print} #1 ${USER} $${USER} $1" output="o/{seed}"/></sweep></tasks>"#,
    );
    assert_eq!(commands(&sweep), ["x {seed} *|a x {seed} *|{seed}|{sede}|{print}|#1|a b|${USER}|$1"]);
    assert!(!sweep.task(TaskId::new(0)).outputs[0].is_glob);
    assert_eq!(
        lines(&sweep.notes.warnings),
        ["s.xml:2:30: `{sede}` is not a parameter, and stays as it is (did you mean `{seed}`?)"]
    );
}

#[test]
fn every_error_is_reported_at_once_with_its_position_and_a_suggestion() {
    let xml = r#"
<compute><host id="ws1" cpu="2"/><host id="ws1"><ssh server="-oProxyCommand=x"/></host></compute>
<tasks><taks/>
<task id="é" executable="${NOPE}" timeout="5" host="ws2" after="nobody"/>
<task shell="a && b"/></tasks><task/>"#;
    let expected = [
        "s.xml:2:25: <host> has no attribute `cpu` (did you mean `cpus`?)",
        "s.xml:2:34: host `ws1` is defined twice; the first is at s.xml:2:10 (rename or remove one)",
        "s.xml:2:54: `server`: ssh would read `-oProxyCommand=x` as an option (put options in an ssh config file)",
        "s.xml:3:8: <tasks> cannot hold <taks> (did you mean `task`?)",
        "s.xml:4:14: the environment variable `NOPE` is not set (set it, or write `$${` to keep it as it is)",
        "s.xml:4:35: `timeout`: `5` is not a duration, as it has no unit (give a unit, as in 5s, 5m or 5h)",
        "s.xml:4:47: there is no host `ws2` (did you mean `ws1`?)",
        "s.xml:4:58: there is no task or group `nobody` (choose from: é)",
        "s.xml:5:7: `shell` has an `&` that starts no entity of XML's own (write `&amp;` for `&`, so `&amp;&amp;` for `&&`)",
        "s.xml:5:31: <apst> cannot hold <task> (put it inside <tasks>)",
    ];
    assert_eq!(errors(xml), expected);
}

#[test]
fn faults_of_each_kind_are_named() {
    let in_sweep = |inside: &str| format!("<tasks><sweep><param name='x' range='1..2'/>{inside}</sweep></tasks>");
    for (xml, complaint) in [
        (in_sweep("<task executable='e' output='same'/>"), "two tasks write `same`"),
        (in_sweep("<param name='y' values='010'/><task shell='echo $(({y}))'/>"), "without leading zeros"),
        (
            in_sweep("<task executable='e' input='m/' output='m/{x}'/>"),
            "input `m` takes in the next one's output `m/2`",
        ),
        (in_sweep("<task executable='e' input='{x}/in.csv' output='{x}/*.csv'/>"), "both an input and an output"),
        (in_sweep("<task id='t' executable='e'/>"), "task `t` is defined twice"),
        (in_sweep("<task executable='e' output='/abs/{x}'/>"), "not a relative path"),
        (in_sweep("<task executable='e' cost='{x}y'/>"), "`1y` is not a cost"),
        (in_sweep("<param name='x' values='a'/><task executable='e'/>"), "repeats `x`"),
        (in_sweep("<param name='y' glob='*.none'/><task executable='e'/>"), "no file matches `*.none`"),
        (in_sweep("<param name='y' range='1..99999999999'/><task executable='e'/>"), "more than 20000000 tasks"),
        (
            in_sweep("<zip><param name='y' values='a'/><param name='z' values='a b'/></zip><task executable='e'/>"),
            "differ in length",
        ),
        (in_sweep("<param name='y' values='a[$(id)]'/><task shell='echo $(({y}))'/>"), "not a whole number"),
        (
            "<tasks><task executable='e' output='d'/><task executable='e' output='d/f'/></tasks>".into(),
            "two tasks write `d/f`",
        ),
        ("<tasks><task executable='e' input='f' output='f'/></tasks>".into(), "both an input and an output"),
        ("<tasks><task executable='e' arguments=\"it's\"/></tasks>".into(), "never closed"),
        ("<tasks><task executable='e'></tasks>".into(), "still open"),
        ("<gridinfo><mg1 host='local' utilization='1'/></gridinfo>".into(), "full utilization"),
        (
            "<files><file id='f' transfer='no'/></files><tasks><task executable='e' input='f'/></tasks>".into(),
            "cannot be sent",
        ),
    ] {
        let errors = errors(&xml);
        assert!(errors.iter().any(|error| error.contains(complaint)), "{xml}: {errors:?}");
    }
}

#[test]
fn dependencies_come_from_files_folders_globs_and_after_in_any_order() {
    let sweep = sweep(
        r#"<tasks executable="e">
        <task id="by-glob" input="out/*.csv"/> <task id="by-folder" input="out/" output="out/sum"/> <task id="inside" input="tree/leaf"/>
        <task id="by-name" after="a"/> <task id="of-glob" stdin="part-1"/> <task id="deep" input="t*/leaf"/>
        <task id="a" stdout="out/a.csv"/> <task id="b" output="./out/b.txt tree/ part-*"/></tasks>"#,
    );
    let before = |task| {
        Vec::from_iter(sweep.workload.before(TaskId::new(task)).iter().map(|&earlier| sweep.name(earlier))).join(" ")
    };
    assert_eq!([0, 1, 2, 3, 4, 5, 6].map(before), ["a", "a b", "b", "a", "b", "b", ""]);
    assert!(sweep.notes.obstacles.is_empty());
}

#[test]
fn after_takes_groups_and_sweeps_and_many_readers_share_one_gate() {
    let sweep = sweep(
        r#"<tasks executable="e">
        <sweep id="first"><param name="n" range="1..300"/><task groups="g{n}" output="out/{n}"/></sweep>
        <sweep><param name="n" range="1..300"/><task after="first"/><task input="out/" after="g{n}"/></sweep>
        <task after="g7 g9"/></tasks>"#,
    );
    let before = |task| BTreeSet::from_iter(sweep.workload.before(TaskId::new(task)).iter().map(|it| it.index()));
    assert_eq!([300, 899].map(before), [(); 2].map(|()| BTreeSet::from_iter(0..300)));
    assert_eq!(before(900), [6, 8].into());
    assert_eq!([300, 899].map(|task| sweep.suppliers(TaskId::new(task)).iter().count()), [0, 300]);
    assert!(sweep.workload.graph.size() < 2000, "{}", sweep.workload.graph.size());
    assert!(errors("<tasks executable='e' groups='all'><task/><task after='all'/></tasks>")[0].contains("cycle"));
}

#[test]
fn a_cycle_is_named_without_the_tasks_behind_it() {
    let xml = "<tasks executable='e'><task id='z' after='a'/><task id='a' after='b' output='f'/><task id='b' input='f'/></tasks>";
    assert!(errors(xml)[0].contains("cycle: a -> b -> a "));
}

#[test]
fn files_merge_and_inner_attributes_win() {
    let hosts = "<apst><compute cpus='2' port='22'><host id='a'/><host id='b'><ssh server='b' processors='8' config='cfg'/></host></compute></apst>";
    let xml = r#"<tasks executable="e" retries="1" cost="5m..3h"><sweep retries="2"><param name="n" values="3"/>
        <task host="b" memory="{n}G"/><task retries="0" cost="2"><cost host="a" value="{n}s"/></task></sweep></tasks>"#;
    let sweep = load(xml, &[("pool/hosts.xml", hosts)], &CommandLine::default()).unwrap();
    let Access::Ssh(ssh) = &sweep.hosts[1].access else { panic!("not ssh") };
    assert_eq!((sweep.hosts[0].cpus, sweep.hosts[1].cpus, ssh.port), (Some(2), Some(8), Some(22)));
    assert!(ssh.config.as_ref().unwrap().ends_with("pool/cfg"));
    let [first, second] = [0, 1].map(|task| &sweep.workload.demands()[task].needs);
    assert_eq!((first.retries, first.memory, &first.hosts), (2, Bytes(3 << 30), &Some(vec![HostId::new(1)])));
    assert_eq!(
        (second.retries, second.certainty, second.cost_on(HostId::new(0))),
        (0, Certainty::Exact, Some(Seconds(3.0)))
    );
}

#[test]
fn a_long_list_of_tasks_takes_the_variables_of_its_groups_outermost_first() {
    let listed = "<task/>".repeat(50_000);
    let sweep = sweep(&format!(
        "<tasks executable='e'>{listed}<sweep><task><env name='V' value='task'/></task><env name='V' value='sweep'/>
        </sweep><env name='V' value='tasks'/></tasks>"
    ));
    let values = |task| Vec::from_iter(sweep.task(TaskId::new(task)).env.into_iter().map(|(_, value)| value));
    assert_eq!([0, 50_000].map(values), [vec!["tasks"], vec!["tasks", "sweep", "task"]]);
}

#[test]
fn apst_files_parse_and_retired_services_name_their_replacement() {
    let sweep = sweep(
        "<storage><disk id='d' datadir='/home/${USER}'><gridftp server='g'/></disk></storage>
        <compute><host id='h' disk='d'><globus server='g' processors='4'/></host><host id='c'><ssh server='c'/><lsf/></host></compute>
        <gridinfo><nws server='n'/></gridinfo><files><file id='in' size='2M' transfer='no'><copy disk='d'/></file></files>
        <tasks><task executable='perl' arguments='x.pl' input='in' stdout='o' cost='3'/></tasks>",
    );
    assert!(sweep.hosts[0].unusable.as_ref().unwrap().contains("use <ssh"));
    assert!(sweep.hosts[1].unusable.as_ref().unwrap().contains("<lsf>"));
    assert_eq!(sweep.notes.warnings.iter().count(), 4);
    assert_eq!(sweep.workload.demands()[0].needs.hosts, Some(vec![HostId::new(0)]));
}

#[test]
fn the_command_line_is_taken_word_for_word() {
    let words = |words: &[&str]| Vec::from_iter(words.iter().map(|&word| word.to_owned()));
    let line = CommandLine {
        hosts: words(&["4/me@ws1", "local"]),
        params: words(&["x=1..2:0.5", "y=it's ../a"]),
        command: words(&["./sim", "{x}", "{y}", "${HOME} \\", ""]),
        ..CommandLine::default()
    };
    let sweep = load("", &[], &line).unwrap();
    assert_eq!(commands(&sweep), ["1.0", "1.5", "2.0"].map(|x| format!("{x}|it's ../a|${{HOME}} \\|")));
    assert_eq!(
        (sweep.hosts[0].name.as_str(), sweep.hosts[0].cpus, &sweep.hosts[1].access),
        ("me@ws1", Some(4), &Access::Local)
    );
    assert!(lines(&sweep.notes.obstacles)[0].contains("the input `sim` does not exist"));
}

#[test]
fn a_tables_header_may_have_other_capitals_and_a_doubtful_comma_is_pointed_out() {
    let xml = "<tasks><sweep><table file='t.csv'/><task executable='e' arguments='{rate} {N} {n}'/></sweep></tasks>";
    let sweep = load(xml, &[("t.csv", "RATE\tn\tN\n0,5\t1\t2")], &CommandLine::default()).unwrap();
    assert_eq!(sweep.task(TaskId::new(0)).argv, ["e", "0,5", "2", "1"]);
    assert!(sweep.notes.warnings.iter().any(|warning| warning.message.contains("`0,5` is passed on")));
}

#[test]
fn a_header_may_have_a_unit_and_likely_slips_are_pointed_out() {
    let xml = "<tasks><sweep><table file='t.csv'/>
        <task executable='e' arguments='{dose_mg} > o'/></sweep></tasks>";
    let sweep = load(xml, &[("t.csv", "Dose (mg)\n5")], &CommandLine::default()).unwrap();
    assert_eq!(commands(&sweep), ["5|>|o"]);
    let said = lines(&sweep.notes.warnings).concat();
    assert!(said.contains("`>` is passed to the program"), "{said}");
    for (table, advice) in [("Dose (mg)\n0,5", "write it like 0.5"), ("PK\u{3}\u{4}\0", "save it as CSV")] {
        let said = lines(&load(xml, &[("t.csv", table)], &CommandLine::default()).unwrap_err().errors).concat();
        assert!(said.contains(advice), "{said}");
    }
}

#[test]
fn tasks_that_differ_only_in_arguments_are_still_each_checked_and_costed() {
    let params = "<param name='a' values='1 2'/><param name='c' values='3 4'/><param name='b' values='5 06'/>";
    let of = |task: &str| {
        load(&format!("<tasks><sweep>{params}<task {task}/></sweep></tasks>"), &[], &CommandLine::default())
    };
    let costed = of("executable='e' arguments='{a} {b}' cost='{c}s'").unwrap();
    let costs = Vec::from_iter(costed.workload.demands().iter().map(|demand| (demand.point, demand.cost.0)));
    assert_eq!(costs, Vec::from_iter((0..).zip([3.0, 3.0, 4.0, 4.0, 3.0, 3.0, 4.0, 4.0])));
    assert!(of("shell='echo $(({a}))'").is_ok() && of("shell='echo $(({b}))'").is_err());
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_attribute_value_makes_reading_panic(
        attribute in prop::sample::select(vec!["id", "arguments", "shell", "input", "output", "cost", "memory", "after", "wd"]),
        source in prop::sample::select(vec!["values", "range"]),
        [text, values] in prop::array::uniform2(prop::collection::vec(prop::sample::select(
            vec!["{", "}", "{x}", "$", "${", "'", "`", "\\", "(", ")", "..", ".", "/", "*", "[", "é", " ", "1", "-", "e", "s", "#", "&#10;", "<<"],
        ), 0..8)),
    ) {
        let command = if attribute == "shell" { "" } else { "executable='e'" };
        let xml = format!("<tasks><sweep><param name='x' {source}=\"{}\"/><task {command} {attribute}=\"{}\"/></sweep></tasks>", values.concat(), text.concat());
        match load(&xml, &[], &CommandLine::default()) {
            Ok(sweep) => prop_assert!(!sweep.workload.is_empty()),
            Err(problems) => prop_assert!(problems.errors.iter().all(|error| error.position.is_some() && error.suggestion.is_some())),
        }
    }
}

#[test]
fn a_batch_host_divides_its_cpus_among_jobs() {
    let shape = |host: &str, queue: &str| {
        let xml = format!("<compute><host id='hpc' {host}><slurm {queue}/></host></compute>");
        let host = load(&xml, &[], &CommandLine::default()).unwrap().hosts.remove(0);
        host.batch.map(|queue| (host.cpus.unwrap(), queue.jobs, queue.cpus, queue.walltime.map(|time| time.0))).unwrap()
    };
    assert_eq!(shape("", ""), (10, 10, 1, None));
    assert_eq!(shape("cpus='400'", "walltime='1:30:00'"), (400, 50, 8, Some(5400.0)));
    assert_eq!(shape("cpus='40'", "jobs='3'"), (40, 3, 14, None));
    assert_eq!(shape("cpus='40'", "jobs='2' cpus='4'"), (8, 2, 4, None));

    let with_gpus = |host: &str, queue: &str| {
        let xml = format!("<compute gpus='3'><host id='hpc' {host}><slurm {queue}/></host></compute>");
        let host = load(&xml, &[], &CommandLine::default()).unwrap().hosts.remove(0);
        let queue = host.batch.unwrap();
        assert_eq!(serde_json::json!(queue).get("gpus").is_some(), queue.gpus > 0);
        (host.gpus, queue.jobs, queue.cpus, queue.gpus)
    };
    assert_eq!([with_gpus("", ""), with_gpus("gpus='0'", "gpus='2'")], [(None, 10, 1, 0); 2]);
    assert_eq!(with_gpus("gpus='4' cpus='32'", ""), (Some(4), 4, 8, 1));
    assert_eq!(with_gpus("", "gpus='2'"), (Some(20), 10, 2, 2));
    assert_eq!(with_gpus("", "gpus='8' jobs='100'"), (Some(64), 8, 8, 8));

    let wrong = errors("<compute><host id='a'><pbs queue='a;b' walltime='30:00'/><condor queue='q'/></host></compute>");
    for said in ["not a plain name", "04:00:00", "second batch queue", "<condor> has no attribute `queue`"] {
        assert!(wrong.iter().any(|error| error.contains(said)), "{said}: {wrong:?}");
    }
}
