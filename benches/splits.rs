//! Divisible loads: simulated on recorded load, for real beside GNU parallel, and with a large file.

use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::figures::{Random, each, mean, median, number};
use crate::support::sharing::upload_agents;
use crate::support::{Finished, Lab, Login, Pool, peak_memory};
use crate::takeover::multiplexed_ssh;
use crate::traces::{self, DAY, Trace};

/// Hosts, the seconds of work for each at a speed of 1, and the seconds of a start-up.
const SHAPES: [(usize, f64, f64); 3] = [(8, 3600.0, 1.0), (20, 14400.0, 5.0), (40, 43200.0, 10.0)];
const POOLS: u64 = 60;
/// The fixed sizes that are tried, as chunks for each host.
const FIXED_CHUNKS: [usize; 14] = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256];
const SIMULATED_FILE: u64 = 16 << 20;
/// What each real host's filter gets through, in bytes a second.
const RATES: [u64; 4] = [4_000_000, 2_000_000, 1_000_000, 500_000];
const RACED_FILE: u64 = 120_000_000;
const LARGE_FILE: u64 = 5_000_000_000;
const MOST_MEMORY: u64 = 100_000_000;

/// Writes FASTQ records of about so many bytes in all. Some of their quality lines begin with `@`.
fn write_reads(path: &Path, size: u64) {
    let random = &mut Random::seed_from_u64(1);
    let mut line = |letters: &[u8]| String::from_iter((0..100).map(|_| char::from(*letters.choose(random).unwrap())));
    let bodies = Vec::from_iter((0..10_007).map(|_| format!("{}\n+\n{}\n", line(b"ACGT"), line(b"@5AFI"))));
    let mut file = BufWriter::new(File::create(path).unwrap());
    for (read, body) in (0..size / 220).zip(bodies.iter().cycle()) {
        write!(file, "@read{read:010}\n{body}").unwrap();
    }
    file.flush().unwrap();
}

/// The sizing rule's constants were tried on every other trace, so the target is judged on the rest.
pub fn simulate(folder: &Path) -> bool {
    let traces = traces::read_all(folder);
    let held_out = Vec::from_iter(traces.iter().skip(1).step_by(2));
    let runs = each(POOLS, |seed| simulate_pool(&held_out, seed));
    let [divided, fixed] = [0, 1].map(|which| mean(runs.iter().map(|run| run[which].ln())).exp());
    let worst = runs.iter().map(|run| run[0]).fold(0.0, f64::max);
    let wins = runs.iter().filter(|run| run[0] <= run[1]).count();
    println!(
        "on {} traces, a divisible load ends at {divided:.3} of the bound, and {worst:.3} at worst",
        held_out.len()
    );
    println!("each pool's best fixed size ends at {fixed:.3}, and no sooner in {wins} of {POOLS} pools");
    divided <= 1.03 && divided <= fixed
}

/// The makespans of a divisible load and of the best fixed size, over the bound. In half of the pools, the load is a file
/// whose chunks take up to half as long to send as to compute. The bound and the fixed sizes pay nothing for that.
/// Chunks of a fixed size are ordinary tasks whose costs are known, under the better of two policies.
fn simulate_pool(traces: &[&Trace], seed: u64) -> [f64; 2] {
    let (lab, random) = (Lab::new(), &mut Random::seed_from_u64(seed));
    let (hosts, work_each, startup) = SHAPES[seed as usize % SHAPES.len()];
    let chosen = Vec::from_iter(traces.sample(random, hosts));
    let pool = Vec::from_iter(chosen.into_iter().map(|&trace| (random.random_range(1.0..3.0), trace)));
    let work = work_each * pool.len() as f64;
    let start = (traces[0].1[0].0 + DAY * random.random_range(7.0..18.0)).round();
    let bound = traces::clairvoyant_bound(&pool, start, work);

    let [mut disks, mut compute, mut loads] = [const { String::new() }; 3];
    for (id, (speed, (path, _))) in pool.iter().enumerate() {
        let bandwidth = (SIMULATED_FILE as f64 / work * speed * random.random_range(2.0..20.0)).ceil();
        disks += &format!("<disk id='d{id}' bandwidth='{bandwidth}' latency='50ms'/>");
        compute += &format!("<host id='h{id}' cpus='1' speed='{speed}' disk='d{id}'/>");
        loads += &format!("<trace host='h{id}' file='{}'/>", path.display());
    }
    let makespan = |tasks: &str, flags: &[&str]| {
        lab.sweep(&format!(
            "<storage>{disks}</storage><compute>{compute}</compute><gridinfo>{loads}</gridinfo>\
             <tasks executable='sim'>{tasks}</tasks>"
        ));
        let (at, seed) = (start.to_string(), seed.to_string());
        let run = lab.run(&[&["simulate", "s.xml", "--at", &at, "--seed", &seed], flags].concat()).exits(0);
        let policies = run["policies"].as_array().map_or(std::slice::from_ref(&run), Vec::as_slice);
        policies.iter().map(|policy| number(&policy["makespan"]) / bound).fold(f64::INFINITY, f64::min)
    };
    let whole = if seed.is_multiple_of(2) {
        write_reads(&lab.folder.join("reads.fq"), SIMULATED_FILE);
        "split='reads.fq'"
    } else {
        "split-range='1..1e9' arguments='{first} {last}'"
    };
    let divided = makespan(&format!("<task {whole} cost='{work}s' startup='{startup}s'/>"), &["--hide-costs"]);
    let fixed = FIXED_CHUNKS.map(|each| {
        let (chunks, cost) = (each * pool.len(), startup + work_each / each as f64);
        let tasks =
            format!("<sweep><param name='n' range='1..{chunks}'/><task arguments='{{n}}' cost='{cost}s'/></sweep>");
        makespan(&tasks, &["--compare", "workqueue,auto", "--runs", "1"])
    });
    [divided, fixed.into_iter().fold(f64::INFINITY, f64::min)]
}

/// This program as a filter that keeps the reads rich in G and C, at the rate that the host's `~/rate` gives. It waits
/// rather than computes, so that two cores can play four hosts.
pub fn filter() {
    let rate = PathBuf::from(std::env::var_os("HOME").unwrap()).join("rate");
    let rate: f64 = fs::read_to_string(rate).unwrap().parse().unwrap();
    let (began, mut input, mut output) = (Instant::now(), io::stdin().lock(), BufWriter::new(io::stdout().lock()));
    let (mut record, mut bytes) = (Vec::new(), 0);
    loop {
        record.clear();
        let [name, bases, ..] = [(); 4].map(|()| input.read_until(b'\n', &mut record).unwrap());
        if name == 0 {
            break;
        }
        bytes += record.len();
        if record[name..name + bases].iter().filter(|base| b"GC".contains(base)).count() > 55 {
            output.write_all(&record).unwrap();
        }
    }
    output.flush().unwrap();
    thread::sleep(Duration::from_secs_f64(bytes as f64 / rate).saturating_sub(began.elapsed()));
}

/// Whole commands, in turn on the same hosts. gleaner starts its service each time, and knows nothing of the hosts' rates.
pub fn race() -> bool {
    let pool = Pool::start(&[Login::Quiet; RATES.len()]);
    for (host, rate) in RATES.iter().enumerate() {
        fs::write(pool.home(host).join("rate"), rate.to_string()).unwrap();
    }
    upload_agents(&Lab::new(), &pool, RATES.len());
    let program = std::env::current_exe().unwrap().display().to_string();
    let rounds = [(); 3].map(|()| {
        let lab = Lab::new();
        write_reads(&lab.folder.join("reads.fq"), RACED_FILE);
        let mut gleaner = lab.command(&["run", "--split", "reads.fq", "--record-lines", "4"]);
        gleaner.args(pool.flags()).args(["--", &program, "filter"]);
        let mut parallel = Command::new("parallel");
        parallel.current_dir(&lab.folder).env("PARALLEL_HOME", &lab.folder);
        parallel.args(["--will-cite", "--pipepart", "-a", "reads.fq", "--recstart", "@read", "--keep-order"]);
        parallel.args(["--sshlogin", &pool.flags()[1], "--ssh", &multiplexed_ssh(&pool), &program, "filter"]);
        let [(ours, printed), (theirs, expected)] = [gleaner, parallel].map(|mut command| {
            let (began, done) = (Instant::now(), command.output().unwrap());
            assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
            (began.elapsed().as_secs_f64(), done.stdout)
        });
        assert!(!printed.is_empty() && printed == expected, "the outputs differ");
        println!("gleaner {ours:.1} s, GNU parallel {theirs:.1} s");
        ours / theirs
    });
    let (ratio, bound) = (median(rounds), RACED_FILE as f64 / RATES.iter().sum::<u64>() as f64);
    println!("gleaner took {ratio:.2} of parallel's time, with the same output; the bound is {bound:.1} s");
    ratio < 1.0
}

/// All of a large file goes to two hosts through `cat`, and comes back joined. It needs about 16 GB of disk.
pub fn pass_large_file() -> bool {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let [input, output] = ["reads.fq", "joined.fq"].map(|name| lab.folder.join(name));
    write_reads(&input, LARGE_FILE);
    let mut command = lab.command(&["--json", "run", "--split", "reads.fq", "--stdout", "joined.fq"]);
    let (began, mut run) = (Instant::now(), command.args(pool.flags()).args(["--", "cat"]).spawn().unwrap());
    let mut peak = 0;
    while run.try_wait().unwrap().is_none() {
        peak = peak.max(lab.service().and_then(peak_memory).unwrap_or(0));
        thread::sleep(Duration::from_millis(50));
    }
    Finished::of(run).exits(0);
    println!("5 GB took {:.0} s, and the service {:.0} MB", began.elapsed().as_secs_f64(), peak as f64 / 1e6);
    assert!(Command::new("cmp").args([input, output]).status().unwrap().success(), "the joined file differs");
    (1..MOST_MEMORY).contains(&peak)
}
