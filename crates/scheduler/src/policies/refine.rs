//! Evens out a partition of independent tasks, by moving or swapping tasks off the slot that ends last.

use gleaner_model::{Bar, HostId, Seconds};

use super::PlanningInput;
use super::timeline::Timeline;

struct Lane {
    host: HostId,
    slot: u32,
    /// When what is running there ends.
    opens: Seconds,
    end: Seconds,
    /// Positions in the list of bars.
    bars: Vec<usize>,
}

/// Gives the last lane's `given`-th task to lane `to`, perhaps for its `taken`-th.
struct Trade {
    given: usize,
    to: usize,
    taken: Option<usize>,
    ends: (Seconds, Seconds),
}

/// Returns the steps used, which are about `most_steps` at the most.
pub(super) fn refine(situation: &PlanningInput, hosts: &[HostId], bars: &mut [Bar], most_steps: u64) -> u64 {
    let mut lanes = lanes(situation, hosts, bars);
    let time =
        |bar: usize, host: HostId| situation.run(bars[bar].task, host).filter(|run| run.width == 1).map(|run| run.mean);
    let mut steps = 0;
    while let Some(last) =
        (0..lanes.len()).filter(|&lane| !lanes[lane].bars.is_empty()).max_by_key(|&lane| lanes[lane].end)
    {
        let runs: u64 = lanes[last].bars.iter().map(|&bar| situation.steps_a_run(bars[bar].task)).sum();
        steps += runs * (bars.len() + lanes.len()) as u64;
        let trade = if steps <= most_steps { best_trade(&lanes, last, time) } else { None };
        let Some(Trade { given, to, taken, ends }) = trade else { break };
        let given = lanes[last].bars.swap_remove(given);
        let taken = taken.map(|taken| lanes[to].bars.swap_remove(taken));
        lanes[last].bars.extend(taken);
        lanes[to].bars.push(given);
        (lanes[last].end, lanes[to].end) = ends;
    }

    for Lane { host, slot, opens, bars: mut members, .. } in lanes {
        members.sort_unstable();
        let mut start = opens;
        for bar in members {
            let end = start + situation.run(bars[bar].task, host).map_or(Seconds::ZERO, |run| run.mean);
            bars[bar] = Bar { host, slot, start, end, ..bars[bar] };
            start = end;
        }
    }
    steps.min(most_steps)
}

/// `hosts` is sorted, and so are the lanes.
fn lanes(situation: &PlanningInput, hosts: &[HostId], bars: &[Bar]) -> Vec<Lane> {
    let timeline = Timeline::new(situation);
    let empty = |host| {
        timeline.slots(host).iter().zip(0..).map(move |(&opens, slot)| Lane {
            host,
            slot,
            opens,
            end: opens,
            bars: Vec::new(),
        })
    };
    let mut lanes: Vec<Lane> = hosts.iter().copied().flat_map(empty).collect();
    for (position, bar) in bars.iter().enumerate() {
        let lane = lanes.partition_point(|lane| (lane.host, lane.slot) < (bar.host, bar.slot));
        lanes[lane].end = bar.end;
        lanes[lane].bars.push(position);
    }
    lanes
}

fn best_trade(lanes: &[Lane], last: usize, time: impl Fn(usize, HostId) -> Option<Seconds>) -> Option<Trade> {
    let from = &lanes[last];
    let mut best: Option<Trade> = None;
    // Below this, a gain is only rounding.
    let mut to_beat = from.end * (1.0 - 1e-9);
    for (given, &bar) in from.bars.iter().enumerate() {
        let rest = from.end - time(bar, from.host)?;
        for (to, other) in lanes.iter().enumerate().filter(|&(to, _)| to != last) {
            let Some(longer) = time(bar, other.host).map(|time| other.end + time) else { continue };
            let swaps = other.bars.iter().enumerate().filter_map(|(taken, &back)| {
                Some((Some(taken), (rest + time(back, from.host)?, longer - time(back, other.host)?)))
            });
            for (taken, ends) in [(None, (rest, longer))].into_iter().chain(swaps) {
                if ends.0.max(ends.1) < to_beat {
                    to_beat = ends.0.max(ends.1);
                    best = Some(Trade { given, to, taken, ends });
                }
            }
        }
    }
    best
}
