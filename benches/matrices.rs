//! How near each policy comes to the lower bound, on cost matrices made by the method of Braun and others (2001).

use std::fmt::Write;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::support::Lab;

/// For `auto`, on average, at each size.
const TARGET: f64 = 0.015;
const BUDGET: &str = "2s";
/// Tasks and hosts.
const SIZES: [(usize, usize); 3] = [(256, 8), (512, 16), (2048, 32)];
const POLICIES: [&str; 8] = ["auto", "annealing", "genetic", "min-min", "sufferage", "ghs", "max-min", "workqueue"];
/// The range of tasks' sizes, and of each task's times over hosts.
const SPREADS: [(f64, f64); 2] = [(3000.0, 1000.0), (100.0, 10.0)];

#[derive(Clone, Copy)]
enum Consistency {
    /// A host that is faster for one task is faster for all.
    Full,
    /// That holds among half of the hosts.
    Half,
    None,
}

pub fn measure() -> bool {
    let (lab, mut random) = (Lab::new(), Pcg64Mcg::seed_from_u64(1));
    let mut is_met = true;
    println!("over the lower bound, with --budget {BUDGET}: mean (worst)");
    for (tasks, hosts) in SIZES {
        let mut gaps = POLICIES.map(|_| Vec::new());
        for consistency in [Consistency::Full, Consistency::Half, Consistency::None] {
            for spread in SPREADS {
                lab.sweep(&sweep((0..tasks).map(|_| row(hosts, spread, consistency, &mut random)), hosts));
                gaps.iter_mut().zip(POLICIES).for_each(|(gaps, policy)| gaps.push(gap(&lab, policy)));
            }
        }
        for (policy, gaps) in POLICIES.into_iter().zip(gaps) {
            let (mean, worst) = (gaps.iter().sum::<f64>() / gaps.len() as f64, gaps.into_iter().fold(0.0, f64::max));
            println!("{tasks:4} tasks, {hosts:2} hosts  {policy:10} {:7.2}% ({:.2}%)", mean * 100.0, worst * 100.0);
            is_met &= policy != "auto" || mean <= TARGET;
        }
    }
    is_met
}

fn row(hosts: usize, (sizes, times): (f64, f64), consistency: Consistency, random: &mut Pcg64Mcg) -> Vec<f64> {
    let size = random.random_range(1.0..sizes);
    let mut row = Vec::from_iter((0..hosts).map(|_| size * random.random_range(1.0..times)));
    let sorted = match consistency {
        Consistency::Full => hosts,
        Consistency::Half => hosts / 2,
        Consistency::None => 0,
    };
    row[..sorted].sort_by(f64::total_cmp);
    row
}

fn sweep(rows: impl Iterator<Item = Vec<f64>>, hosts: usize) -> String {
    let compute: String = (0..hosts).map(|host| format!("<host id='h{host}' cpus='1'/>")).collect();
    let loads: String = (0..hosts).map(|host| format!("<mg1 host='h{host}' utilization='0'/>")).collect();
    let mut xml = format!("<compute>{compute}</compute><gridinfo>{loads}</gridinfo><tasks>");
    for (task, row) in rows.enumerate() {
        write!(xml, "<task id='t{task}' executable='e'>").unwrap();
        for (host, time) in row.iter().enumerate() {
            write!(xml, "<cost host='h{host}' value='{time:.3}s'/>").unwrap();
        }
        xml += "</task>\n";
    }
    xml + "</tasks>"
}

fn gap(lab: &Lab, policy: &str) -> f64 {
    let plan = lab.run(&["plan", "s.xml", "--policy", policy, "--budget", BUDGET]).exits(0);
    plan["makespan"].as_f64().unwrap() / plan["lower_bound"].as_f64().unwrap() - 1.0
}
