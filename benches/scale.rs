//! Time and memory at a million tasks, at 200 agents and at gigabytes of output, each beside a tenth of that or less.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::figures::{described, median, number};
use crate::support::{Finished, Lab, Login, Pool, peak_memory, wait_until};

const MILLION: usize = 1_000_000;
/// Ten times the work may cost this many times as much.
const LINEAR: f64 = 13.0;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    megabytes: f64,
}

pub fn measure() -> bool {
    let is_within = |name: &str, [small, large]: [Cost; 2], seconds: f64, megabytes: f64| {
        let (slower, larger) = (large.seconds / small.seconds, large.megabytes / small.megabytes);
        println!(
            "{name}: {:.2} s and {:.0} MB, {slower:.1} and {larger:.1} times a tenth of it",
            large.seconds, large.megabytes
        );
        large.seconds <= seconds && large.megabytes <= megabytes && slower.max(larger) <= LINEAR
    };
    let sizes = [MILLION / 10, MILLION];
    let (plain, with_outputs) =
        (sizes.map(|tasks| submit(tasks, &[])), sizes.map(|tasks| submit(tasks, &["--stdout", "out/{x}"])));
    let mut met = vec![
        is_within("submit 1,000,000 tasks", plain.map(|costs| costs[0]), 0.3, 50.0),
        is_within("  until the first is done", plain.map(|costs| costs[1]), f64::MAX, f64::MAX),
        is_within("  with an output each", with_outputs.map(|costs| costs[0]), f64::MAX, f64::MAX),
        is_within(
            "forecast 1,000,000 tasks on 1,000 hosts",
            sizes.map(|tasks| study("forecast", tasks, tasks / 1000)),
            2.0,
            150.0,
        ),
    ];
    let [few, many] = [10, 1000].map(|hosts| study("simulate", MILLION, hosts).seconds);
    println!("a simulated task on 1,000 hosts: {:.2} times the time on 10", many / few);
    let [(few_real, _), (many_real, status)] = [10, 200].map(agents);
    println!(
        "a task on 200 agents: {:.2} times the time on 10; status in {:.0} ms",
        many_real / few_real,
        status * 1e3
    );
    let [little, much] = [200 << 20, 2 << 30].map(printing);
    println!(
        "a task that prints 2 GB: service {:.0} MB and agent {:.0} MB; at 200 MB, {:.0} and {:.0}",
        much[0], much[1], little[0], little[1]
    );
    met.extend([many <= 2.0 * few, many_real <= 2.0 * few_real, status <= 0.05]);
    met.extend((0..2).map(|part| much[part] <= 1.2 * little[part]));
    met.into_iter().all(|met| met)
}

fn cost_of(command: &mut Command) -> Cost {
    let began = Instant::now();
    let (child, mut status) = (command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), -1);
    // SAFETY: a zeroed `rusage` is valid, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(child.id().cast_signed(), &raw mut status, 0, &raw mut usage);
        usage
    };
    assert_eq!(status, 0, "{command:?}");
    Cost { seconds: began.elapsed().as_secs_f64(), megabytes: usage.ru_maxrss as f64 * 1024e-6 }
}

fn megabytes(pid: u32) -> f64 {
    peak_memory(pid).unwrap() as f64 / 1e6
}

/// From a cold start, until the sweep is stored and until a task is done. Memory is the service's peak.
fn submit(tasks: usize, flags: &[&str]) -> [Cost; 2] {
    let (lab, began, values) = (Lab::new(), Instant::now(), format!("x=1..{tasks}"));
    let command = cost_of(&mut lab.command(&[&["submit", "--param", &values], flags, &["--", "true", "{x}"]].concat()));
    let service = lab.service().unwrap();
    assert!(command.megabytes < megabytes(service));
    let stored = Cost { megabytes: megabytes(service), ..command };
    wait_until("a task is done", || lab.api("GET", "/sweeps/1", "").1["done"] != 0);
    [stored, Cost { seconds: began.elapsed().as_secs_f64(), megabytes: megabytes(service) }]
}

fn study(verb: &str, tasks: usize, hosts: usize) -> Cost {
    let load =
        |host: usize| format!("mg1 utilization='0.{}' arrival-rate='0.002' service-deviation='60s'", 1 + host % 5);
    let hosts = Vec::from_iter((0..hosts).map(|host| (1.0 + (host % 7) as f64 / 4.0, load(host))));
    let lab = Lab::new();
    lab.sweep(&format!(
        "{}<tasks><sweep><param name='n' range='1..{}'/><param name='c' range='51..150'/>
        <task executable='sim' arguments='{{n}} {{c}}' cost='{{c}}s'/></sweep></tasks>",
        described(&hosts),
        tasks / 100
    ));
    cost_of(&mut lab.command(&[verb, "s.xml"]))
}

/// Seconds for each empty task once all agents are up, and for `status` meanwhile. As on machines of their own, each
/// agent sees only its own processes, and they leave the service a CPU.
fn agents(count: usize) -> (f64, f64) {
    const TASKS: usize = 20_000;
    let lab = Lab::new();
    let host = |id| {
        format!(
            "<host id='h{id}' cpus='1'><command prefix='taskset -c 1 unshare -Urpf --mount-proc env HOME=\"${{LAB}}\" N={id}'/></host>"
        )
    };
    lab.sweep(&format!("<compute>{}</compute>", String::from_iter((0..count).map(host))));
    lab.run(&["host", "add", "s.xml"]).exits(0);
    let is_up = |host: &serde_json::Value| host["state"] == "connected";
    wait_until("all are up", || lab.api("GET", "/hosts", "").1["hosts"].as_array().unwrap().iter().all(is_up));
    let run = lab.start(&["run", "--param", &format!("x=1..{TASKS}"), "--", "true", "{x}"]);
    wait_until("it is under way", || lab.api("GET", "/sweeps/1", "").1["done"].as_u64() > Some(TASKS as u64 / 10));
    let status = median((0..21).map(|_| cost_of(&mut lab.command(&["status", "1"])).seconds));
    (number(&Finished::of(run).exits(0)["elapsed"]) / TASKS as f64, status)
}

/// The peaks of the service and of the agent.
fn printing(bytes: u64) -> [f64; 2] {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    lab.sweep(&format!("{}<tasks><task shell='head -c {bytes} /dev/zero' stdout='out'/></tasks>", pool.compute(&[""])));
    lab.run(&["submit", "s.xml"]).exits(0);
    lab.run(&["wait"]).exits(0);
    assert_eq!(fs::metadata(lab.folder.join("out")).unwrap().len(), bytes);
    [lab.service().unwrap(), pool.agents(0)[0]].map(megabytes)
}
