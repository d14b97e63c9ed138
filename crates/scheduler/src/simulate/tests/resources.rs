//! Plans, simulations and forecasts of tasks that ask for more than a slot.

use gleaner_model::{Bar, Gpus, HostId, Workload};
use gleaner_spec::testing::sweep;
use rand::RngExt;

use super::*;
use crate::forecast::{ForecastOptions, forecast};

/// On idle hosts of speed 1, each with its number of slots and its further attributes.
fn scenario(hosts: &[(u32, &str)], resources: &str, tasks: &str) -> Scenario {
    let described = hosts.iter().enumerate().map(|(id, (_, more))| format!("<host id='h{id}' {more}/>"));
    let sweep = sweep(&format!("<compute>{}{resources}</compute><tasks>{tasks}</tasks>", String::from_iter(described)));
    let idle = hosts.iter().map(|&(slots, _)| host(slots, 1.0, 0.0));
    Scenario { workload: Workload::clone(&sweep.workload), ..Scenario::on(idle) }
}

fn tasks(count: usize, attributes: &str) -> String {
    format!("<sweep><param name='n' range='1..{count}'/><task shell='true' {attributes}/></sweep>")
}

fn attempts(log: &SimulationLog) -> Vec<Bar> {
    let bar = |it: &log::SimulatedAttempt| Bar {
        task: it.task,
        host: it.host,
        slot: 0,
        width: 1,
        start: it.start,
        end: it.end,
    };
    log.attempts.iter().flatten().map(bar).collect()
}

fn check(workload: &Workload, bars: &[Bar], policy: &str) {
    for bar in bars {
        assert!(workload.allows(&workload.demand(bar.task).needs, bar.host), "{policy}");
        let running = || bars.iter().filter(|other| other.start <= bar.start && bar.start < other.end);
        let gpus: u32 = running().filter(|other| other.host == bar.host).map(|it| workload.gpus(it.task).0).sum();
        assert!(gpus <= workload.matches.hosts[bar.host.index()].gpus.count() * Gpus::ONE.0, "{policy}");
        let licences: u32 = running().filter_map(|it| Some(workload.requirements(it.task)?.uses.first()?.1)).sum();
        assert!(licences <= workload.matches.resources[0].count, "{policy}");
    }
}

#[test]
fn no_policy_plans_or_runs_more_than_there_is() {
    const ASKS: [&str; 7] =
        ["", "gpus='1'", "gpus='0.5'", "gpus='2' cpus='2'", "uses='l'", "uses='l=2' gpus='0.3'", "requires='gpus > 1'"];
    for seed in 0..u64::from(gleaner_model::testing::cases_to_run(12)) {
        let random = &mut Random::seed_from_u64(seed);
        let task = |id| {
            let (cost, asks) = (random.random_range(1..60), ASKS[random.random_range(0..ASKS.len())]);
            let after =
                if seed % 2 == 0 && id > 3 { format!("t{}", random.random_range(0..id)) } else { String::new() };
            format!(
                "<task id='t{id}' shell='true' cost='{cost}s' replicate='yes' rank='-gpus' after='{after}' {asks}/>"
            )
        };
        let tasks = String::from_iter((0..3 + 2 * seed).map(task));
        let scenario =
            scenario(&[(4, "gpus='1'"), (3, "gpus='2'"), (2, "")], "<resource id='l' count='2' host='h1 h2'/>", &tasks);
        for policy in POLICIES {
            let case = scenario.case(policy.name);
            let (plan, log) =
                (case.engine().unwrap().1, Conditions { cost_error: 0.5, ..Conditions::default() }.run(&case));
            assert_eq!([plan.bars.len(), log.unfinished], [scenario.workload.len(), 0], "{}", policy.name);
            check(&scenario.workload, &plan.bars, policy.name);
            check(&scenario.workload, &attempts(&log), policy.name);
        }
    }
}

#[test]
fn plans_and_forecasts_agree_on_what_is_scarce() {
    let mixed = tasks(10, "cost='10s' gpus='1' host='h0'") + &tasks(90, "cost='10s'");
    for (tasks, makespan) in [
        (tasks(24, "cost='10s' gpus='1'"), 80.0),
        (tasks(6000, "cost='1s' gpus='0.5'"), 1200.0),
        (tasks(24, "cost='10s' uses='l'"), 120.0),
        (tasks(24, "cost='10s' requires='gpus == 2'"), 80.0),
        (tasks(2000, "cost='1s' uses='l'"), 1000.0),
        (mixed, 100.0),
    ] {
        let scenario = scenario(&[(7, "gpus='1'"), (3, "gpus='2'")], "<resource id='l' count='2'/>", &tasks);
        for policy in ["auto", "workqueue", "ghs"] {
            let case = scenario.case(policy);
            let (engine, plan) = case.engine().unwrap();
            let forecast = forecast(
                engine,
                &case.load_forecasts(),
                Seconds::ZERO,
                ForecastOptions { effort: 2000, ..ForecastOptions::live(0) },
            );
            let expected = forecast.unwrap().distribution.mean();
            assert!(plan.lower_bound > plan.makespan() * 0.8, "{} for {tasks}", plan.lower_bound);
            for time in [plan.makespan(), expected] {
                assert!((time.0 / makespan - 1.0).abs() < 0.05, "{policy} gives {time} for {tasks}");
            }
        }
    }
}

#[test]
fn rank_chooses_among_free_hosts_and_makes_no_task_wait() {
    let hosts = [(2, "memory='4G'"), (2, "memory='64G'"), (2, "memory='16G'")];
    for policy in ["auto", "workqueue", "min-min"] {
        let used = |bars: &[Bar]| [0, 1, 2].map(|host| bars.iter().filter(|bar| bar.host == HostId::new(host)).count());
        let case = |tasks: &str| scenario(&hosts, "", tasks).case(policy);
        let run = |tasks: &str| used(&attempts(&Conditions::default().run(&case(tasks))));
        assert_eq!(used(&case(&tasks(2, "cost='10s' rank='memory'")).engine().unwrap().1.bars), [0, 2, 0], "{policy}");
        assert_eq!(run(&tasks(3, "cost='10s' rank='memory'"))[0], 0, "{policy}");
        assert_eq!(run(&tasks(12, "cost='10s' rank='memory'")), [4, 4, 4], "{policy}");
        let step = |id| format!("<task id='t{id}' shell='true' cost='9s' rank='memory' after='t{}'/>", id - 1);
        let chain =
            format!("<task id='t0' shell='true' cost='9s' rank='memory'/>{}", String::from_iter((1..9).map(step)));
        assert_eq!(run(&chain), [0, 9, 0], "{policy}");
    }
}
