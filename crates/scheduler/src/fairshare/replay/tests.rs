use gleaner_model::testing::seeded;
use gleaner_model::{BatchLog, LoggedJob, Seconds};
use proptest::prelude::*;

use super::Discipline::{Auto, Conservative, Easy, Fcfs, Ljf, Sjf};
use super::{Discipline, Score};

/// Each is when it is submitted, its width, its run time and its requested time.
fn log(processors: u32, jobs: &[(u32, u32, u32, u32)]) -> BatchLog {
    let job = |&(submitted, width, ran, requested): &(u32, u32, u32, u32)| LoggedJob {
        submitted: Seconds(submitted.into()),
        width,
        ran: Seconds(ran.into()),
        requested: (requested > 0).then_some(Seconds(requested.into())),
        user: width.into(),
    };
    BatchLog { processors, jobs: jobs.iter().map(job).collect() }
}

fn starts(queue: Discipline, log: &BatchLog) -> Vec<u32> {
    queue.replay(log).into_iter().map(|start| start.0 as u32).collect()
}

#[test]
fn strict_queues_go_by_arrival_or_by_requested_time() {
    let log = log(1, &[(0, 1, 10, 10), (1, 1, 10, 20), (2, 1, 10, 10), (3, 1, 10, 30)]);
    assert_eq!(starts(Fcfs, &log), [0, 10, 20, 30]);
    assert_eq!(starts(Sjf, &log), [0, 20, 10, 30]);
    assert_eq!(starts(Ljf, &log), [0, 20, 30, 10]);
}

#[test]
fn easy_protects_the_first_in_line_and_conservative_everyone() {
    let log = log(4, &[(0, 3, 100, 100), (1, 2, 100, 100), (2, 4, 100, 100), (3, 1, 300, 300), (4, 1, 50, 50)]);
    assert_eq!(starts(Fcfs, &log), [0, 100, 200, 300, 300]);
    assert_eq!(starts(Easy, &log), [0, 100, 303, 3, 100]);
    assert_eq!(starts(Conservative, &log), [0, 100, 200, 300, 4]);
}

#[test]
fn auto_learns_that_a_user_asks_for_too_much() {
    let log = log(4, &[(0, 1, 5, 9000), (10, 3, 1000, 1000), (11, 4, 100, 100), (12, 1, 5, 9000)]);
    assert_eq!(starts(Easy, &log), [0, 10, 1010, 1110]);
    assert_eq!(starts(Auto, &log), [0, 10, 1010, 12]);
}

#[test]
fn jobs_that_keep_outlasting_their_predictions_do_not_starve_a_wide_one() {
    // Every other job ends at once, which keeps predictions short.
    let stream = (0..2000).map(|step| (step * 20, 1, if step % 4 == 3 { 200 } else { 1 }, 0));
    let mut jobs = Vec::from_iter(stream.chain([(1000, 4, 100, 0)]));
    jobs.sort();
    let wide = jobs.iter().position(|job| job.1 == 4).unwrap();
    assert!(starts(Auto, &log(4, &jobs))[wide] < 1500);
}

#[test]
fn scores_follow_their_definitions() {
    let log = log(4, &[(100, 4, 60, 60), (120, 2, 5, 5)]);
    let score = Score::of(&log, &Fcfs.replay(&log));
    assert_eq!([score.mean_wait, score.max_wait, score.makespan].map(|time| time.0), [20.0, 40.0, 65.0]);
    assert_eq!((score.mean_bounded_slowdown, score.expansion_factor), ((1.0 + 4.5) / 2.0, (1.0 + 9.0) / 2.0));
    assert_eq!(
        (score.weighted_response_time.0, score.utilization),
        ((240.0 * 60.0 + 10.0 * 45.0) / 250.0, 250.0 / 260.0)
    );
}

fn logs() -> impl Strategy<Value = BatchLog> {
    prop::collection::vec((0..2000_u32, 1..=8_u32, 0..400_u32, 0..5_u32), 1..60).prop_map(|mut jobs| {
        jobs.sort();
        for job in jobs.iter_mut() {
            job.3 *= job.2;
        }
        log(8, &jobs)
    })
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn every_job_runs_after_its_arrival_and_no_processor_is_given_twice(log in logs()) {
        for queue in Discipline::ALL {
            let runs = Vec::from_iter(log.jobs.iter().zip(queue.replay(&log)));
            for &(job, start) in &runs {
                let running = runs.iter().filter(|(other, from)| (*from..*from + other.ran).contains(&start));
                prop_assert!(start >= job.submitted, "{queue:?}");
                prop_assert!(running.map(|(other, _)| other.width).sum::<u32>() <= log.processors, "{queue:?}");
            }
        }
    }

    #[test]
    fn auto_does_not_know_how_long_a_job_will_run(log in logs(), chosen: prop::sample::Index) {
        let mut changed = log.clone();
        let chosen = chosen.index(log.jobs.len());
        changed.jobs[chosen].ran = log.jobs[chosen].ran * 0.5;
        let before = Auto.replay(&log);
        let after = Auto.replay(&changed);
        let revealed = before[chosen] + changed.jobs[chosen].ran;
        for (before, after) in before.into_iter().zip(after) {
            prop_assert_eq!(before.min(revealed), after.min(revealed));
        }
    }
}
