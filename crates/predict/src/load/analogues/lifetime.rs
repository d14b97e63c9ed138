//! How long a state or a habit lasts, if all that is known is its median life.
//!
//! It outlasts `t` with chance `1 / (1 + (t / median)^⅔)`, so it may well end at once or last very long.

/// The life at a quantile from 0 to 1.
pub(super) fn life(median: f64, quantile: f64) -> f64 {
    let odds = quantile / (1.0 - quantile);
    median * odds * odds.sqrt()
}

/// The expected share of the stretch from `from` to `to` that is lived through.
pub(super) fn share_lasting(median: f64, from: f64, to: f64) -> f64 {
    let root = |time: f64| (time / median).cbrt();
    // The integral's two ends would cancel on a stretch that is short and far off.
    if to - from < from * 1e-3 {
        return 1.0 / (1.0 + root(from).powi(2));
    }
    let lived = |time: f64| 3.0 * median * (root(time) - root(time).atan());
    ((lived(to) - lived(from)) / (to - from)).clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_that_lasts_is_that_of_drawn_lives() {
        for (from, to) in [(0.0, 1.0), (0.0, 500.0), (30.0, 60.0), (400.0, 400.001)] {
            let lives = (0..10_000).map(|index| life(50.0, (f64::from(index) + 0.5) / 1e4));
            let drawn = lives.map(|life| (life.clamp(from, to) - from) / (to - from)).sum::<f64>() / 1e4;
            assert!((share_lasting(50.0, from, to) - drawn).abs() < 1e-3, "from {from} to {to}: {drawn}");
        }
    }
}
