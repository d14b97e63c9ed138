//! Virtual hosts and virtual time round the engine.

mod world;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(crate) use world::World;

use crate::domain::Seconds;
use crate::engine::{Attempt, Ending, Engine};

/// Runs the engine from `now` until it rests, and returns that time. `watch` sees every attempt's end.
pub(crate) fn replay(
    engine: &mut Engine,
    mut now: Seconds,
    world: &mut World,
    mut watch: impl FnMut(&Engine, &Attempt, Seconds),
) -> Seconds {
    let mut attempts: Vec<Attempt> = Vec::new();
    let mut ends = BinaryHeap::new();
    let mut begun: Vec<Attempt> = engine.attempts().copied().collect();
    loop {
        begun.extend(std::iter::from_fn(|| engine.poll_start(now)));
        for attempt in begun.drain(..) {
            let left =
                if attempt.has_exited { Seconds::ZERO } else { world.time_left(&engine.situation(), &attempt, now) };
            ends.push(Reverse((now + left, attempts.len())));
            attempts.push(attempt);
        }
        let Some(&Reverse((end, index))) = ends.peek() else { return now };
        if let Some(review) = engine.poll_timeout().filter(|&review| review < end) {
            now = now.max(review);
            continue;
        }
        ends.pop();
        now = end;
        engine.handle_end(attempts[index].id, Ending::Done(None), now);
        watch(engine, &attempts[index], now);
    }
}
