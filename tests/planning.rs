//! `plan` under each policy.

use serde_json::Value;

use crate::support::Lab;
use crate::text;

/// Idle hosts of one CPU, and a task for each row with those times on them.
fn matrix(rows: &[Vec<u32>]) -> Lab {
    let hosts = 0..rows[0].len();
    let compute: String = hosts.clone().map(|host| format!("<host id='h{host}' cpus='1'/>")).collect();
    let loads: String = hosts.map(|host| format!("<mg1 host='h{host}' utilization='0'/>")).collect();
    let tasks = rows.iter().enumerate().map(|(task, row)| {
        let costs = row.iter().enumerate().map(|(host, time)| format!("<cost host='h{host}' value='{time}s'/>"));
        format!("<task id='t{task}' executable='e'>{}</task>", costs.collect::<String>())
    });
    let lab = Lab::new();
    lab.sweep(&format!(
        "<compute>{compute}</compute><gridinfo>{loads}</gridinfo><tasks>{}</tasks>",
        tasks.collect::<String>()
    ));
    lab
}

fn plan(lab: &Lab, flags: &[&str]) -> Value {
    lab.run(&[&["plan", "s.xml"], flags].concat()).exits(0)
}

#[test]
fn each_policy_gives_its_own_plan_and_the_same_bound() {
    let lab = matrix(&[vec![2, 3], vec![4, 20], vec![7, 8]]);
    let makespans = [
        ("auto", 8),
        ("min-min", 8),
        ("max-min", 11),
        ("sufferage", 11),
        ("workqueue", 20),
        ("workqueue-replicated", 8),
        ("apples", 8),
        ("genetic", 8),
        ("annealing", 8),
    ];
    for (policy, makespan) in makespans {
        let plan = plan(&lab, &["--policy", policy]);
        assert_eq!((text(&plan["policy"]), &plan["makespan"]), (policy, &f64::from(makespan).into()));
        assert_eq!(plan["lower_bound"], 7.0, "{policy}");
    }
    let shown = lab.command(&["plan", "s.xml", "--policy", "workqueue"]).output().unwrap().stdout;
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("The plan is 185.71% over the lower bound of 7s."), "{shown}");
}

#[test]
fn a_budget_shortens_the_plan_and_a_seed_repeats_it() {
    let time = |task: u32, host: u32| (10 + task * 37 % 90) * (1 + (task * task + 7) * (host + 3) * 31 % 23);
    let lab = matrix(&Vec::from_iter((0..120).map(|task| (0..6).map(|host| time(task, host)).collect())));
    let [hasty, careful, again] = ["0s", "50ms", "50ms"].map(|budget| plan(&lab, &["--budget", budget, "--seed", "3"]));
    let over_bound = |plan: &Value| plan["makespan"].as_f64().unwrap() / careful["lower_bound"].as_f64().unwrap();
    assert!(over_bound(&careful) < 1.03 && over_bound(&hasty) > 1.1, "{} {}", over_bound(&careful), over_bound(&hasty));
    assert_eq!(careful["assignments"], again["assignments"]);
}
