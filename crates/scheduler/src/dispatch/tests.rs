//! Seeded fault simulations of real dispatchers, engines and agent queues in virtual time.
//!
//! The service crashes and recovers through the real task table, and users revise sweeps through real revisions.
//!
//! `GLEANER_SEED=17 tests/quick dispatch::tests::no_` replays one of them and prints every event.

mod agent;
mod driver;
mod faults;
mod growth;
mod invariants;
mod leases;
mod parts;
mod races;
mod resources;
mod revisions;
mod scenarios;
mod sharing;
mod sweep;
mod world;

use std::ops::Range;

use faults::FaultMix;
use gleaner_model::testing::cases_to_run;

fn simulate(seeds: Range<u64>, mix: FaultMix) {
    simulate_in(seeds, mix, |_| ());
}

#[expect(clippy::disallowed_methods, reason = "the environment only chooses which seeds run")]
fn simulate_in(seeds: Range<u64>, mix: FaultMix, prepare: fn(&mut world::World)) {
    let chosen = std::env::var("GLEANER_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let fails = |&seed: &u64| {
        let run = || {
            let mut world = mix.world(seed);
            prepare(&mut world);
            world.is_traced = chosen.is_some();
            world.run();
            if mix == FaultMix::Outages {
                world.check_that_nothing_ran_twice();
            }
        };
        std::panic::catch_unwind(run).inspect_err(|_| eprintln!("That was seed {seed}.")).is_err()
    };
    let end = seeds.start + u64::from(cases_to_run(seeds.clone().count() as u32));
    let is_wanted = |&seed: &u64| chosen.map_or(seed < end, |chosen| chosen == seed);
    let failed = Vec::from_iter(seeds.filter(is_wanted).filter(fails));
    assert!(failed.is_empty(), "{} seeds fail; set GLEANER_SEED to one of {failed:?}", failed.len());
}

#[test]
fn no_task_runs_twice_when_only_the_service_crashes_or_freezes() {
    simulate(0..250, FaultMix::Outages);
}

#[test]
fn no_result_is_lost_or_published_twice_when_hosts_and_connections_fail_too() {
    simulate(250..600, FaultMix::Failures);
}

#[test]
fn no_result_is_lost_or_published_twice_when_users_interfere_as_well() {
    simulate(600..1000, FaultMix::Everything);
}

#[test]
fn no_licence_or_gpu_is_granted_twice_when_the_service_hosts_and_connections_fail() {
    simulate_in(1000..1100, FaultMix::Failures, world::World::add_resources);
}

#[test]
fn no_licence_or_gpu_is_granted_twice_when_users_interfere_as_well() {
    simulate_in(1100..1200, FaultMix::Everything, world::World::add_resources_and_cancel);
}

#[test]
fn no_task_runs_twice_at_once_when_attempts_have_leases_of_their_own() {
    simulate_in(1340..1380, FaultMix::Everything, world::World::stretch);
}

#[test]
fn no_task_runs_early_or_twice_and_no_expansion_is_lost_when_sweeps_grow() {
    simulate_in(1380..1440, FaultMix::Outages, world::World::add_growth);
    simulate_in(1440..1560, FaultMix::Everything, world::World::add_growth);
}

#[test]
fn no_result_is_lost_and_no_limit_passed_when_sweeps_have_terms_that_change() {
    simulate(1200..1300, FaultMix::Rivalry);
}

#[test]
fn no_licence_or_gpu_is_granted_twice_when_sweeps_have_terms() {
    simulate_in(1300..1340, FaultMix::Rivalry, world::World::add_resources);
}
