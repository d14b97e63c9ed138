//! `auto` against the rules for graphs, on other people's workflows, over 16 mixed hosts on 4 disks.

use std::fs;
use std::path::Path;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::figures::{Random, each, mean, median, number};
use crate::support::Lab;
use crate::traces::{DAY, Trace, read_all};

const RULES: &str = "heft,mcp,dsc,min-min,max-min,sufferage,xsufferage";
/// From 100 Mbit/s to 1 Gbit/s.
const BANDWIDTHS: [&str; 4] = ["12M", "25M", "60M", "125M"];
const HOSTS: usize = 16;
/// For each workflow.
const IDLE_POOLS: u64 = 2;
const LOADED_POOLS: u64 = 10;

/// `folder` has WfFormat and DAX files, and `traces` is as for the benchmark of that name.
pub fn measure(folder: &Path, traces: &Path) -> bool {
    let files = fs::read_dir(folder.canonicalize().unwrap()).unwrap().map(|file| file.unwrap().path());
    let mut files = Vec::from_iter(files.filter(|path| path.extension().is_some_and(|it| it == "json" || it == "xml")));
    files.sort();
    let (traces, mut all, mut is_never_worse) = (read_all(traces), Vec::new(), true);
    println!("auto's time as a share of the best rule's on idle hosts, and of heft's under load");
    for (file, first) in files.iter().zip((0..).step_by(100)) {
        let idle = each(IDLE_POOLS, |seed| once(file, RULES, None, first + seed));
        let loaded = each(LOADED_POOLS, |seed| once(file, "heft", Some(&traces), first + seed));
        is_never_worse &= idle.iter().all(|&share| share <= 1.0 + 1e-9);
        let (name, worst) = (file.file_name().unwrap().display(), idle.iter().copied().fold(0.0, f64::max));
        println!("  {name:<42} idle {:.3} (worst {worst:.3}), loaded {:.3}", mean(idle), mean(loaded.clone()));
        all.extend(loaded);
    }
    let worst = all.iter().copied().fold(0.0, f64::max);
    println!("under load: mean {:.3}, median {:.3}, worst {worst:.3}", mean(all.clone()), median(all.clone()));
    is_never_worse && mean(all) <= 0.8
}

/// `auto`'s makespan over the shortest of its rivals'.
fn once(workflow: &Path, rivals: &str, traces: Option<&[Trace]>, seed: u64) -> f64 {
    let (lab, random) = (Lab::new(), &mut Random::seed_from_u64(seed));
    let [mut disks, mut hosts, mut loads] = [const { String::new() }; 3];
    for (id, bandwidth) in BANDWIDTHS.iter().enumerate() {
        disks += &format!("<disk id='d{id}' bandwidth='{bandwidth}' latency='5ms'/>");
    }
    for id in 0..HOSTS {
        let (disk, speed) = (id % BANDWIDTHS.len(), random.random_range(1.0..3.0));
        hosts += &format!("<host id='h{id}' cpus='1' disk='d{disk}' speed='{speed}'/>");
    }
    let mut drawn = Vec::from_iter(traces.unwrap_or_default().sample(random, HOSTS)).into_iter();
    for id in 0..HOSTS {
        let load =
            drawn.next().map_or("mg1 utilization='0'".into(), |(path, _)| format!("trace file='{}'", path.display()));
        loads += &format!("<{load} host='h{id}'/>");
    }
    lab.sweep(&format!("<storage>{disks}</storage><compute>{hosts}</compute><gridinfo>{loads}</gridinfo>"));
    let start = (traces.map_or(0.0, |traces| traces[0].1[0].0) + DAY * random.random_range(7.0..18.0)).round();
    let flags = ["--at", &start.to_string(), "--policy", "auto", "--compare", rivals];
    let run = lab.run(&[&["simulate", "s.xml", workflow.to_str().unwrap()], &flags[..]].concat()).exits(0);
    let times = Vec::from_iter(run["policies"].as_array().unwrap().iter().map(|policy| number(&policy["makespan"])));
    times[0] / times[1..].iter().copied().fold(f64::INFINITY, f64::min)
}
