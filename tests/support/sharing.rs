//! Two sweeps whose tasks share one large input, on three hosts with two disks.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::{Finished, Lab, Login, Pool, Wire};

#[derive(Debug)]
#[allow(dead_code, reason = "only benchmarks read all of it")]
pub struct Shared {
    /// For each sweep: all that crossed the network over the input's size, and its seconds.
    pub copies: [f64; 2],
    pub seconds: [f64; 2],
    /// The most that the service and any agent held, in bytes.
    pub peaks: [u64; 2],
}

/// It holds bytes that do not repeat.
pub fn write_noise(lab: &Lab, name: &str, size: u64) {
    let mut noise = io::Read::take(blake3::Hasher::new().update(name.as_bytes()).finalize_xof(), size);
    io::copy(&mut noise, &mut File::create(lab.folder.join(name)).unwrap()).unwrap();
}

/// So that what is counted afterwards does not include the agent.
pub fn upload_agents(lab: &Lab, pool: &Pool, hosts: usize) {
    lab.sweep(&format!("{}<tasks><task executable='true'/></tasks>", pool.compute(&vec![""; hosts])));
    lab.run(&["host", "doctor", "s.xml"]).exits(0);
}

pub fn share(tasks: usize, size: u64) -> Shared {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 3]));
    upload_agents(&lab, &pool, 3);
    write_noise(&lab, "big", size);
    let (wires, mut peaks) = ([0, 1, 2].map(|host| Wire::to(&pool, host)), [0; 2]);
    let carried = || wires.iter().map(Wire::carried).sum::<u64>();
    let sweeps = ["first", "second"].map(|name| {
        // The first three tasks make sure that each host is used.
        lab.sweep(&format!(
            "<storage><disk id='d' datadir='{}'/></storage>{}<tasks shell='wc -c &lt;big' input='big'>
            <sweep><param name='h' values='h0 h1 h2'/><task host='{{h}}' stdout='{name}/{{h}}'/></sweep>
            <sweep><param name='n' range='4..{tasks}'/><task stdout='{name}/{{n}}'/></sweep></tasks>",
            lab.folder.with_file_name("shared").display(),
            pool.compute(&["disk='d'", "disk='d'", ""])
        ));
        let (before, began, mut run) = (carried(), Instant::now(), lab.start(&["run", "s.xml"]));
        while run.try_wait().unwrap().is_none() {
            let processes = [Vec::from_iter(lab.service()), (0..3).flat_map(|host| pool.agents(host)).collect()];
            for (most, pids) in peaks.iter_mut().zip(processes) {
                *most = pids.into_iter().filter_map(super::peak_memory).fold(*most, u64::max);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(Finished::of(run).exits(0)["done"], tasks);
        assert!((4..=tasks).all(|task| lab.read(&format!("{name}/{task}")).trim() == size.to_string()));
        ((carried() - before) as f64 / size as f64, began.elapsed().as_secs_f64())
    });
    Shared { copies: sweeps.map(|sweep| sweep.0), seconds: sweeps.map(|sweep| sweep.1), peaks }
}
