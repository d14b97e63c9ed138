//! Settings that the property tests of every crate share.

/// How many of a randomized test's cases to run. `tests/quick` sets the variable, and so runs only the first fifth.
#[expect(clippy::disallowed_methods, reason = "the environment only chooses how many cases run")]
pub fn cases_to_run(cases: u32) -> u32 {
    if std::env::var_os("GLEANER_QUICK").is_some() { cases.div_ceil(5) } else { cases }
}

/// Settings under which a property test draws the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: cases_to_run(cases),
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
