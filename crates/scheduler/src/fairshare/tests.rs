use gleaner_model::{Seconds, SweepId};

use super::{
    BackfillJob, BackfillReservation, Contender, DemandFuture, FairShare, HostShare, Projection, Quota, SharePolicy,
    SharedCpus, SlotDemand,
};

const SWEEPS: [SweepId; 2] = [SweepId(0), SweepId(1)];

fn shares(usages: [Seconds; 2]) -> FairShare {
    let mut shares = FairShare::default();
    for (sweep, usage) in SWEEPS.into_iter().zip(usages) {
        shares.enter(sweep, SharePolicy::default(), usage);
    }
    shares
}

/// Gives a hundred slots out anew every ten minutes, and says what part the first sweep had on that day.
fn first_part(shares: &mut FairShare, day: u32) -> f64 {
    let mut had = 0.0;
    for step in 1..=144 {
        for sweep in SWEEPS {
            shares.hold(sweep, 0.0, false);
        }
        for _ in 0..100 {
            let sweep = shares.first(&SWEEPS).unwrap();
            shares.serve(sweep, shares.position(sweep).unwrap().charges.held + 1.0, |_| true);
        }
        had += shares.position(SWEEPS[0]).unwrap().charges.held;
        shares.advance(Seconds(600.0) * f64::from(day * 144 + step));
    }
    had / 14400.0
}

#[test]
fn past_usage_costs_a_sweep_slots_until_it_has_faded() {
    let mut shares = shares([Seconds::DAY * 200.0, Seconds::ZERO]);
    let parts = [0, 1, 2, 3, 4].map(|day| first_part(&mut shares, day));
    assert!((0.1..0.35).contains(&parts[0]) && parts.is_sorted() && (0.48..0.505).contains(&parts[4]), "{parts:?}");
}

#[test]
fn usage_halves_in_a_day() {
    let mut shares = shares([Seconds::HOUR, Seconds::ZERO]);
    shares.advance(Seconds::DAY);
    assert_eq!(shares.position(SWEEPS[0]).unwrap().charges.usage, Seconds::HOUR * 0.5);
}

#[test]
fn a_deadline_gets_the_share_that_it_needs_and_gives_it_back() {
    let mut shares = shares([Seconds::ZERO; 2]);
    let mut part_for = |needed: f64| {
        let part = |shares: &FairShare| 1.0 - 1.0 / (2.0 + shares.position(SWEEPS[0]).unwrap().deadline_boost());
        for _ in 0..20 {
            shares.boost_for_deadline(SWEEPS[0], needed / part(&shares));
        }
        part(&shares)
    };
    assert!((0.7..0.75).contains(&part_for(0.7)));
    assert_eq!([part_for(2.0), part_for(0.3)], [1.0 - 1.0 / 17.0, 0.5]);
}

#[test]
fn a_task_that_is_wider_than_the_limit_may_run_alone() {
    let mut shares = FairShare::default();
    shares.enter(
        SWEEPS[0],
        SharePolicy { quota: Quota { share: 1.0, limit: Some(3) }, ..SharePolicy::default() },
        Seconds::ZERO,
    );
    let widest = [0.0, 1.0, 8.0].map(|held| {
        shares.hold(SWEEPS[0], held, false);
        shares.widest(SWEEPS[0])
    });
    assert_eq!(widest, [u32::MAX, 2, 0]);
}

#[test]
fn predictions_are_trusted_until_jobs_that_passed_have_held_up_the_first_for_a_while() {
    let job =
        |width, since, time| BackfillJob { width, since: Seconds(since), predicted: Some(Seconds(time)), limit: None };
    let mut reservation = BackfillReservation::new(job(2, 10.0, 100.0), Seconds(10.0));
    let mut admits =
        |running: BackfillJob, now| reservation.available_slots(1, &[running], Seconds(now)).admits(job(1, now, 5.0));
    assert!(!admits(job(1, 0.0, 3.0), 10.0), "it would delay the first");
    assert!(admits(job(1, 0.0, 6.0), 500.0), "an earlier job is the cause");
    assert!(admits(job(1, 500.0, 6.0), 510.0));
    assert!(!admits(job(1, 500.0, 6.0), 900.0));
}

/// The hours after which two sweeps end on one machine with `spare` CPUs. Each has a host of its own there, with so many
/// slots, on which it would take so many hours alone. Its tasks compute for that share of their time.
fn ends_on_one_machine(spare: f64, sweeps: [(u32, f64); 2], computing: [f64; 2]) -> [f64; 2] {
    let contenders = sweeps.into_iter().enumerate().map(|(machine, (slots, hours))| Contender {
        demand: Some(SlotDemand {
            futures: vec![DemandFuture { time: Seconds::HOUR * hours, turnover: None }],
            slots: slots.into(),
            computing: computing[machine],
            is_guess: false,
        }),
        behind: None,
        turnover: Seconds::ZERO,
        hosts: vec![HostShare { machine, slots, held: 0, barred: Vec::new() }],
    });
    let projection = Projection {
        shares: shares([Seconds::ZERO; 2]),
        now: Seconds::ZERO,
        machines: sweeps.map(|(slots, _)| slots).into(),
        shared_cpus: vec![SharedCpus { hosts: vec![0, 1], spare }],
        contenders: SWEEPS.into_iter().zip(contenders).collect(),
    };
    let end = |index: usize| projection.pace(SWEEPS[index]).unwrap().delay(Seconds::HOUR * sweeps[index].1);
    [0, 1].map(|index| (end(index) / Seconds::HOUR * 100.0).round() / 100.0)
}

#[test]
fn sweeps_on_one_machine_under_two_names_slow_each_other_only_while_both_last() {
    let ends = |spare, sweeps| ends_on_one_machine(spare, sweeps, [1.0; 2]);
    assert_eq!(ends(4.0, [(4, 10.0), (4, 1.0)]), [11.0, 2.0]);
    assert_eq!(ends(4.0, [(12, 10.0), (4, 1.0)]), [11.0, 4.0]);
    assert_eq!(ends(4.0, [(2, 10.0), (2, 1.0)]), [10.0, 1.0]);
    // Owners keep two of the four CPUs busy.
    assert_eq!(ends(2.0, [(2, 10.0), (2, 1.0)]), [11.0, 2.0]);
}

#[test]
fn tasks_neither_crowd_a_machine_nor_are_slowed_there_while_they_sleep() {
    let ends = |spare, computing| ends_on_one_machine(spare, [(2, 10.0), (2, 1.0)], computing);
    for computing in [[0.001, 0.001], [0.0, 1.0], [1.0, 0.0]] {
        assert_eq!(ends(0.1, computing), [10.0, 1.0], "{computing:?}");
    }
    // Four tasks that compute for half of their time fill two CPUs, and take twice as long on one.
    assert_eq!([ends(2.0, [0.5; 2]), ends(1.0, [0.5; 2])], [[10.0, 1.0], [11.0, 2.0]]);
}
