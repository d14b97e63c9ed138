//! Evens out a partition of independent tasks, by moving or swapping tasks off the slot that ends last.

use gleaner_model::{Bar, HostId, Seconds};

use crate::policies::PlanningInput;
use crate::policies::placement::Timeline;

struct SlotBars {
    host: HostId,
    slot: u32,
    /// When the task that is already running in the slot ends.
    opens: Seconds,
    end: Seconds,
    /// Positions in the list of bars.
    bars: Vec<usize>,
}

/// Gives the last slot's `given`-th task to slot `to`, perhaps for that one's `taken`-th.
struct Exchange {
    given: usize,
    to: usize,
    taken: Option<usize>,
    ends: (Seconds, Seconds),
}

/// Moves and swaps tasks until the last slot cannot end sooner. Returns the steps used, up to `most_steps`.
pub(super) fn refine(input: &PlanningInput, hosts: &[HostId], bars: &mut [Bar], most_steps: u64) -> u64 {
    let mut slots = slots(input, hosts, bars);
    let time =
        |bar: usize, host: HostId| input.run(bars[bar].task, host).filter(|run| run.width == 1).map(|run| run.mean);
    let mut steps = 0;
    while let Some(last) =
        (0..slots.len()).filter(|&slot| !slots[slot].bars.is_empty()).max_by_key(|&slot| slots[slot].end)
    {
        let runs: u64 = slots[last].bars.iter().map(|&bar| input.steps_per_run(bars[bar].task)).sum();
        steps += runs * (bars.len() + slots.len()) as u64;
        let exchange = if steps <= most_steps { best_exchange(&slots, last, time) } else { None };
        let Some(Exchange { given, to, taken, ends }) = exchange else { break };
        let given = slots[last].bars.swap_remove(given);
        let taken = taken.map(|taken| slots[to].bars.swap_remove(taken));
        slots[last].bars.extend(taken);
        slots[to].bars.push(given);
        (slots[last].end, slots[to].end) = ends;
    }

    for SlotBars { host, slot, opens, bars: mut members, .. } in slots {
        members.sort_unstable();
        let mut start = opens;
        for bar in members {
            let end = start + input.run(bars[bar].task, host).map_or(Seconds::ZERO, |run| run.mean);
            bars[bar] = Bar { host, slot, start, end, ..bars[bar] };
            start = end;
        }
    }
    steps.min(most_steps)
}

/// Every slot of `hosts` with its bars. `hosts` is sorted, and so are the slots.
fn slots(input: &PlanningInput, hosts: &[HostId], bars: &[Bar]) -> Vec<SlotBars> {
    let timeline = Timeline::new(input);
    let empty = |host| {
        timeline.slots(host).iter().zip(0..).map(move |(&opens, slot)| SlotBars {
            host,
            slot,
            opens,
            end: opens,
            bars: Vec::new(),
        })
    };
    let mut slots: Vec<SlotBars> = hosts.iter().copied().flat_map(empty).collect();
    for (position, bar) in bars.iter().enumerate() {
        let index = slots.partition_point(|slot| (slot.host, slot.slot) < (bar.host, bar.slot));
        slots[index].end = bar.end;
        slots[index].bars.push(position);
    }
    slots
}

fn best_exchange(slots: &[SlotBars], last: usize, time: impl Fn(usize, HostId) -> Option<Seconds>) -> Option<Exchange> {
    let from = &slots[last];
    let mut best: Option<Exchange> = None;
    // Below this, a gain is only rounding.
    let mut to_beat = from.end * (1.0 - 1e-9);
    for (given, &bar) in from.bars.iter().enumerate() {
        let rest = from.end - time(bar, from.host)?;
        for (to, other) in slots.iter().enumerate().filter(|&(to, _)| to != last) {
            let Some(longer) = time(bar, other.host).map(|time| other.end + time) else { continue };
            let swaps = other.bars.iter().enumerate().filter_map(|(taken, &back)| {
                Some((Some(taken), (rest + time(back, from.host)?, longer - time(back, other.host)?)))
            });
            for (taken, ends) in [(None, (rest, longer))].into_iter().chain(swaps) {
                if ends.0.max(ends.1) < to_beat {
                    to_beat = ends.0.max(ends.1);
                    best = Some(Exchange { given, to, taken, ends });
                }
            }
        }
    }
    best
}
