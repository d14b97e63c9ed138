//! A real run of 200 tasks that share a 1 GB input, and then another.

use crate::support::sharing::{Shared, share};

const MOST_MEMORY: u64 = 100_000_000;

pub fn measure() -> bool {
    let Shared { copies: [first, second], seconds, peaks } = share(200, 1 << 30);
    let [service, agent] = peaks.map(|peak| peak as f64 / 1e6);
    println!("the first sweep moved {first:.3} times the input in {:.0} s", seconds[0]);
    println!("the second sweep moved {second:.3} times the input in {:.0} s", seconds[1]);
    println!("peak memory: service {service:.0} MB, agent {agent:.0} MB");
    first < 2.05 && second < 0.01 && peaks.iter().all(|peak| (1..MOST_MEMORY).contains(peak))
}
