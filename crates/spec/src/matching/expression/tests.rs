use gleaner_model::{HostId, TaskId};

use crate::testing::{load, sweep};
use crate::{CommandLine, Problems};

const HOSTS: &str = r#"<compute><attribute name="site" value="lab"/>
<host id="ws1" cpus="4" memory="8G" gpus="1"><attribute name="python" value="3.10"/><attribute name="ssd" value="yes"/></host>
<host id="ws2" cpus="2" memory="32G"><attribute name="site" value="home"/><attribute name="arch" value="aarch64"/></host></compute>"#;

/// For each task, the numbers of the hosts that can have it.
fn homes(inside: &str) -> Vec<String> {
    let sweep = sweep(inside);
    let allows = |task, host: &usize| sweep.workload.allows(&sweep.workload.demand(task).needs, HostId::new(host - 1));
    let homes = |task| (1..=sweep.hosts.len()).filter(|host| allows(task, host)).map(|host| host.to_string()).collect();
    sweep.workload.tasks().map(homes).collect()
}

fn first_error(problems: &Problems) -> String {
    let problem = problems.errors.iter().next().unwrap();
    format!("{}: {} ({})", problem.position.as_ref().unwrap(), problem.message, problem.suggestion.as_ref().unwrap())
}

/// The task's attributes begin line 4.
fn error(attributes: &str) -> String {
    let inside = format!(
        "{HOSTS}<tasks><sweep><param name='size' values='big'/><task shell='true'\n{attributes}/></sweep></tasks>"
    );
    first_error(&load(&inside, &[], &CommandLine::default()).unwrap_err())
}

#[test]
fn expressions_mean_what_they_say() {
    for (expression, hosts) in [
        ("memory >= 16G", "2"),
        ("memory / cpus < 4G and gpus > 0", "1"),
        ("cpus == 4 or cpus == 2 and site == 'home'", "12"),
        ("(cpus == 4 or cpus == 2) AND site == 'home'", "2"),
        ("not site == 'home' and 1 + 2 * 3 - -1e-1 * 10 == 8", "1"),
        ("site in ('lab', 'office') and name not in ('ws2')", "1"),
        ("name like 'w?[2-9]'", "2"),
        ("python == '3.10' and python != '3.1' and python == 3.1", "1"),
        ("5m == 300 and 5M == 5 * 1024K", "12"),
        // An attribute that a host lacks.
        ("ssd", "1"),
        ("not ssd and python != '3.10'", "2"),
        ("python < 4 or python >= 4", "1"),
        ("cpus / gpus > 0", "1"),
        // One that only contact would show.
        ("arch == 'x86_64'", "1"),
        ("not arch == 'x86_64' and speed > 99", "12"),
        ("os == 'linux' and cpus > 2", "1"),
    ] {
        assert_eq!(
            homes(&format!("{HOSTS}<tasks><task shell='true' requires=\"{expression}\"/></tasks>")),
            [hosts],
            "{expression}"
        );
    }
}

#[test]
fn a_parameters_value_is_data() {
    let tasks = |values: &str, requires: &str| {
        homes(&format!(
            r#"{HOSTS}<tasks><sweep><param name="a-b" values="{values}"/><task shell="true" requires="{requires}"/></sweep></tasks>"#
        ))
    };
    let sly = r"home &quot;x' or 'a' == 'a&quot; 'site' '1 or true' *";
    assert_eq!(tasks(sly, "site == '{a-b}'"), ["2", "", "", "", ""]);
    assert_eq!(tasks(sly, "site == {a-b}"), ["2", "", "", "", ""]);
    assert_eq!(tasks("ho l *", "site like '{a-b}*'"), ["2", "1", ""]);
    assert_eq!(tasks("4 16 64", "memory >= {a-b}G"), ["12", "2", ""]);
}

#[test]
fn tasks_that_ask_for_the_same_share_their_requirements() {
    let sweep = sweep(&format!(
        "{HOSTS}<tasks requires='memory > {{size}}'><sweep><param name='n' range='1..500'/><param name='size' values='1G 9G'/>
         <task id='a{{n}}{{size}}' shell='true'/><task shell='false'/><task shell='date' requires='' gpus='0'/></sweep></tasks>"
    ));
    assert_eq!(sweep.workload.matches.requirements.len(), 2);
    assert!(sweep.workload.requirements(TaskId::new(2000)).is_none());
}

#[test]
fn mistakes_have_their_position_and_a_cause() {
    let (deep, long) = (format!("rank='{}1'", "(".repeat(40)), format!("rank='{}1'", "1+".repeat(600)));
    for (attributes, position, words) in [
        ("requires='cpus > 1 and memroy > 1G'", "4:24", "`memroy` (did you mean `memory`?)"),
        ("requires='cpus &gt; 1 and\n  sitte == 1'", "5:3", "did you mean `site`?"),
        ("requires = 'cpus &lt; 1 &amp;&amp; ssd'", "4:25", "there is no `&&` (write `and`)"),
        ("requires='arch == x86_64'", "4:19", "if it is text, write 'x86_64'"),
        ("requires='cpus = 2'", "4:16", "write `==`"),
        ("requires=\"memory > '16G'\"", "4:20", "`'16G'` is text, where a number is needed"),
        ("requires='memory'", "4:11", "where a condition is needed"),
        ("requires='memory > 16X'", "4:20", "`16X` is not a number"),
        ("requires='memory >'", "4:19", "found the end"),
        ("requires='(ssd'", "4:15", "expected `)`"),
        ("requires='1 < cpus < 3'", "4:20", "found `<`"),
        ("requires=\"name == 'a\"", "4:19", "never closed"),
        ("requires=\"name like '[a'\"", "4:21", "bad pattern"),
        ("requires='memory > {size}'", "4:20", "`{size}` is `big`, where a number is needed"),
        ("requires='memory > {sise}'", "4:20", "did you mean `size`?"),
        ("rank='arch'", "4:7", "where a number is needed"),
        (&deep, "4:40", "nests more than 32 deep"),
        (&long, "4:1007", "more than 1000 parts"),
        ("gpus='1.5'", "4:1", "a share of one GPU"),
        ("uses='matlab'", "4:1", "there is no resource `matlab`"),
    ] {
        let error = error(attributes);
        assert!(error.starts_with(&format!("s.xml:{position}: ")) && error.contains(words), "{attributes}: {error}");
    }
    let flags = CommandLine { requires: Some("gpu > 0".into()), shell: Some("true".into()), ..CommandLine::default() };
    let error = first_error(&load("", &[], &flags).unwrap_err());
    assert_eq!(error, "--requires: at character 1: no host has the attribute `gpu` (did you mean `gpus`?)");
}

#[test]
fn hosts_limit_what_they_accept_and_where_resources_are_valid() {
    let inside = r#"<compute gpus="1"><host id="a" accepts="cost <= 1h and gpus < 1"/><host id="b" accepts="program != 'spin' or checkpoint"/>
        <resource id="cad" count="2" host="b"/></compute>
        <tasks executable="sim" cost="1m"><task/><task cost="2h"/><task cost="1"/><task gpus="1"/><task gpus="0.5"/><task gpus="2"/>
        <task executable="/bin/spin"/><task executable="spin" checkpoint="state"/><task uses="cad=2"/></tasks>"#;
    assert_eq!(homes(inside), ["12", "2", "2", "2", "12", "", "1", "12", "2"]);
    let refusal = sweep(inside).refusal(TaskId::new(1), HostId::new(0));
    assert_eq!(refusal.unwrap(), "it accepts only `cost <= 1h` (cost is 2h00m)");
    let greedy = load(&inside.replace("cad=2", "cad=2 cad"), &[], &CommandLine::default()).unwrap_err();
    assert!(first_error(&greedy).contains("this uses 3 of `cad`, whose count is 2"));
}
