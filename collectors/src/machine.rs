//! What a machine is: cores, memory and speed.

use std::fs;
use std::hint::black_box;

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::snapshot::{CpuTicks, seconds_on};

/// Benchmark rounds a second at speed 1, about a 2.6 GHz Xeon of 2021. Users' costs are stated
/// against this, so neither it nor the benchmark may change.
const ROUNDS_AT_SPEED_ONE: f64 = 3.3e8;
const ROUNDS: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cores: u32,
    /// The CPUs that this account may use: fewer than `cores` under an affinity mask or a quota.
    pub usable_cpus: u32,
    /// The machine's memory in bytes, if it is known.
    pub memory: Option<u64>,
    pub speed: f64,
    /// The owners' share of the machine since it booted.
    pub busy_since_boot: Option<f64>,
}

impl Machine {
    /// Measures this machine, which takes about 20 ms of CPU time.
    pub fn measure() -> Self {
        // Without `/proc`, the usable CPUs stand for the cores, and past load is unknown.
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let usable_cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
        Self {
            cores: CpuTicks::parse(&stat).map_or(usable_cpus, |ticks| ticks.cores.max(usable_cpus)),
            usable_cpus,
            memory: memory(),
            speed: (0..5).map(|_| speed()).fold(0.0, f64::max),
            busy_since_boot: busy_since_boot(&stat),
        }
    }
}

/// The owners' share of the time counted in the text of `/proc/stat`. Niced time is left out,
/// because earlier guests are in it.
pub fn busy_since_boot(stat: &str) -> Option<f64> {
    let ticks = CpuTicks::parse(stat).filter(|ticks| ticks.total > 0.0)?;
    Some((ticks.total - ticks.idle - ticks.nice) / ticks.total)
}

fn memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<u64>().ok()? * 1024)
}

/// Chains of dependent integer and floating-point steps, which a compiler can neither shorten nor
/// vectorise. Timed in CPU seconds, so that owner load does not count as slowness.
fn speed() -> f64 {
    let began = seconds_on(ClockId::ThreadCPUTime);
    let (mut bits, mut real) = black_box((0x9e37_79b9_7f4a_7c15_u64, 0.5_f64));
    for _ in 0..ROUNDS {
        bits = (bits ^ (bits >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        real = 3.9 * real * (1.0 - real);
    }
    black_box((bits, real));
    let seconds = seconds_on(ClockId::ThreadCPUTime) - began;
    // A clock too coarse to time this says nothing about speed.
    if seconds > 0.0 { f64::from(ROUNDS) / seconds / ROUNDS_AT_SPEED_ONE } else { 1.0 }
}
