//! What holds for any pool, lengths of tasks and policy.

use gleaner_model::testing::seeded;
use proptest::prelude::*;

use super::*;

fn pools() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(1..=3_u32, 1..=2)
}

fn policies() -> impl Strategy<Value = &'static str> {
    prop::sample::select(&["auto", "workqueue"][..])
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn shares_of_three_to_one_get_cpu_time_in_that_ratio(
        slots in pools(), lengths in [0.5..2.0, 0.5..2.0], policy in policies(), seed: u64,
    ) {
        let (time, all) = (240.0, f64::from(slots.iter().sum::<u32>()));
        let plenty = |sweep: usize, part: f64| uneven((time * all * part / lengths[sweep]) as usize, lengths[sweep], seed);
        let mut world = world(&slots, [(quota(3.0, None), plenty(0, 0.9)), (quota(1.0, None), plenty(1, 0.4))]).without_standby();
        world.use_policy(policy);
        world.run_until(time);
        let (larger, smaller) = (world.cpu_time(0), world.cpu_time(1));
        prop_assert!((larger / smaller / 3.0 - 1.0).abs() < 0.05, "{larger} to {smaller}");
        prop_assert!((larger + smaller).0 > 0.98 * time * all, "slots were left idle");
    }

    #[test]
    fn limits_are_reached_and_never_passed(
        slots in pools(), own in 1..=3_u32, common in 1..=4_u32, policy in policies(), seed: u64,
    ) {
        let terms = [in_lab(quota(1.0, Some(own))), in_lab(SharePolicy::default())];
        let mut world = world(&[slots, vec![4]].concat(), terms.map(|terms| (terms, uneven(30, 0.2, seed))));
        world.accounts.push(("lab".into(), Quota { share: 1.0, limit: Some(common) }));
        world.use_policy(policy);
        let mut most = [0, 0];
        while world.sweeps.iter().any(|sweep| sweep.states.open_count() > 0) {
            world.step();
            most = [most[0].max(world.slots_of(0)), most[1].max(world.slots_of(0) + world.slots_of(1))];
            prop_assert!(world.now < Seconds::MINUTE);
        }
        prop_assert!(most[0] <= own);
        prop_assert_eq!(most[1], common);
    }

    /// The small tasks take up to `overrun` times what is predicted, and may be held to an account's limit too.
    #[test]
    fn a_wide_task_is_not_starved_by_another_sweeps_small_ones(
        slots in 2..=6_u32, overrun in 0.5..4.0, is_limited: bool, policy in policies(), seed: u64,
    ) {
        let small = uneven(400, 0.5, seed).into_iter().map(|task| Task { takes: task.takes * overrun, ..task }).collect();
        let sweeps = [(in_lab(quota(10.0, None)), small), (in_lab(SharePolicy::default()), vec![wide(slots, 1.0)])];
        let mut world = world(&[slots + 2 * u32::from(is_limited)], sweeps).without_standby();
        world.accounts.push(("lab".into(), Quota { share: 1.0, limit: is_limited.then_some(slots) }));
        world.use_policy(policy);
        world.arrives(1, 2.0);
        world.run_until(2.5 + 3.0 * 0.75 * overrun + 1.0);
        prop_assert_eq!(world.runs_of(1).count(), 1);
    }

    #[test]
    fn a_reserved_host_runs_only_its_holders_tasks_and_nothing_is_cut_short(
        from in 1.0..6.0, length in 1.0..6.0, is_for_lab: bool, policy in policies(), seed: u64,
    ) {
        let sweeps = [SharePolicy::default(), in_lab(SharePolicy::default())].map(|terms| (terms, uneven(60, 1.0, seed)));
        let (mut world, period) = (world(&[2, 2], sweeps), Seconds(from)..Seconds(from + length));
        let account = is_for_lab.then(|| "lab".into());
        world.agents[0].reservations.push(Reservation { from: period.start, until: period.end, sweep: None, account });
        world.use_policy(policy);
        world.run();
        let meets = |(run, task): (&Run, &Task)| {
            run.agent == 0 && run.at < period.end && run.at + task.takes > period.start + Seconds(0.01)
        };
        prop_assert_eq!([0, 1].map(|sweep| world.runs_of(sweep).any(meets)), [false, is_for_lab]);
        prop_assert!(world.runs.iter().any(|run| run.agent == 0 && run.at >= period.end));
        prop_assert_eq!(world.runs.len(), 120);
    }
}
