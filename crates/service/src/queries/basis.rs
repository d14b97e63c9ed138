//! What a forecast rests on, in words.

use gleaner_api::documents::basis::dominant;
use gleaner_api::documents::count;
use gleaner_model::Seconds;
use gleaner_predict::{CostSource, Evidence, ForecastBasis};
use gleaner_scheduler::forecast::{Forecast, Method};

/// With less history than this, the user should know that it is a first estimate.
const SHORT_HISTORY: Seconds = Seconds(600.0);
/// Costs that were learned from fewer tasks than this give only a rough forecast.
pub(crate) const FEW_TASKS: usize = 5;
/// So does a p90 that is this many times the p10, unless they are only moments apart.
const WIDE: f64 = 3.0;
const MOMENTS: Seconds = Seconds(5.0);

/// The method and the evidence of a forecast, as one sentence.
pub fn basis(forecast: &Forecast) -> String {
    let method = match forecast.method {
        Method::Formula => "the exact M/G/1 distribution of a fixed plan".into(),
        Method::Fluid { runs } => format!("{runs} draws, with the work taken as divisible"),
        Method::Replay { runs } => format!("{runs} simulated runs"),
    };
    let mut clauses = vec![method];
    let mut load_sources: Vec<&str> = forecast.loads.iter().filter_map(|&evidence| load(evidence)).collect();
    load_sources.sort_unstable();
    for alike in load_sources.chunk_by(|one, next| one == next) {
        clauses.push(format!("load on {} is {}", count(alike.len(), "host"), alike[0]));
    }
    for wait in forecast.loads.iter().filter_map(|&evidence| queue_wait(evidence)) {
        clauses.push(format!("a batch queue's wait is {wait}"));
    }
    clauses.extend(costs(&forecast.costs));
    clauses.extend(forecast.coverage.guessed.iter().map(|guessed| format!("it counts {guessed}")));
    if forecast.running > 0 {
        clauses.push(format!("the progress of {} counts", count(forecast.running, "running task")));
    }
    if forecast.moved.0 > 0 {
        clauses.push(format!("it counts the time to move about {}", forecast.moved));
    }
    if let Some(tasks @ 1..) = forecast.failures.map(|failures| failures.too_long) {
        clauses.push(format!("{} should outlast the timeout", count(tasks, "task")));
    }
    if let Some(failures) = forecast.failures.filter(|failures| failures.failed > 0) {
        clauses.push(format!("it counts failures, as {} of {} attempts failed", failures.failed, failures.attempts));
    }
    clauses.join("; ")
}

/// Why a forecast with that time left is only rough, if it rests on little or is very wide.
pub(crate) fn thin_evidence(forecast: &Forecast, p10: Seconds, p90: Seconds) -> Option<String> {
    match few_tasks(&forecast.costs) {
        _ if forecast.rests_on_guess => Some("it shares hosts with a sweep whose length is not known yet".into()),
        Some(reason) => Some(reason),
        _ if p90 < (p10 * WIDE).max(p10 + MOMENTS) => None,
        _ => Some(match dominant(forecast.cost_share) {
            Some(("load", _)) => "the owners' load is hard to foresee".into(),
            Some(("cost", _)) => "the tasks' times are hard to foresee".into(),
            _ => "the tasks' times and the owners' load are hard to foresee".into(),
        }),
    }
}

/// Words that say so, if too few tasks of some program have finished as it is now.
fn few_tasks(sources: &[CostSource]) -> Option<String> {
    let tasks_seen = sources.iter().filter_map(|source| match *source {
        CostSource::Learned { finished, recalled, alike } => Some((finished + recalled, alike > 0)),
        CostSource::Others => Some((0, false)),
        _ => None,
    });
    let whose = if sources.len() > 1 { " of one program" } else { "" };
    Some(match tasks_seen.min()? {
        (FEW_TASKS.., _) => return None,
        (0, false) => "no task of some program has finished".into(),
        (0, true) => format!("no task{whose} has finished since its script or command changed"),
        // More may have finished since the forecast was made.
        (few, has_changed) => {
            let since = if has_changed { " since the script or command changed" } else { "" };
            format!("it rests on only {}{whose}{since}", count(few, "finished task"))
        }
    })
}

/// What is known of a batch queue's wait. `None` for other hosts.
pub fn queue_wait(evidence: Evidence) -> Option<String> {
    match evidence {
        Evidence::Queued { waits: 0, wait } => Some(format!("guessed at {wait}")),
        Evidence::Queued { waits, wait } => Some(format!("about {wait}, judging by {}", count(waits, "pilot job"))),
        _ => None,
    }
}

fn load(evidence: Evidence) -> Option<&'static str> {
    Some(match evidence {
        Evidence::Queued { .. } => return None,
        Evidence::Declared => "declared",
        Evidence::Watched { age, .. } if age > Seconds::DAY => "from history over a day old",
        Evidence::Watched { span, .. } if span < SHORT_HISTORY => "a first estimate from a short probe",
        Evidence::Watched { basis, .. } => match basis {
            ForecastBasis::DailyCycle => "predicted from its present state and its daily cycle",
            ForecastBasis::WeeklyCycle => "predicted from its present state and its weekly cycle",
            ForecastBasis::History => "predicted from past moments like the present",
            ForecastBasis::LastDay => "the mean of its last day",
            ForecastBasis::BestPerformer => "from the simple predictor that has done best lately",
            _ => "predicted from under two days of history",
        },
        Evidence::Nothing => "a guess, for lack of history",
    })
}

fn costs(sources: &[CostSource]) -> Option<String> {
    let learned = sources.iter().filter_map(|source| {
        let CostSource::Learned { finished, recalled, alike } = *source else { return None };
        Some([finished, recalled, alike])
    });
    let learned = learned.reduce(|one, other| [0, 1, 2].map(|kind| one[kind] + other[kind])).map(learned_from);
    let others = [
        (CostSource::Stated, "as stated"),
        (CostSource::Guessed, "guessed ranges"),
        (CostSource::Others, "judged by other programs"),
        (CostSource::Chunks, "learned from finished chunks"),
    ];
    let kinds = others.into_iter().filter(|(source, _)| sources.contains(source)).map(|(_, words)| words.to_owned());
    let kinds = Vec::from_iter(kinds.chain(learned));
    (!kinds.is_empty()).then(|| format!("costs are {}", kinds.join(", or ")))
}

fn learned_from([finished, recalled, alike]: [usize; 3]) -> String {
    let mut parts = Vec::from_iter((finished > 0).then(|| count(finished, "finished task")));
    for (tasks, which) in [(recalled, "of earlier runs"), (alike, "from before the script or command changed")] {
        if tasks > 0 {
            let tasks = if parts.is_empty() { count(tasks, "task") } else { tasks.to_string() };
            parts.push(format!("{tasks} {which}"));
        }
    }
    if parts.is_empty() { "judged by running tasks".into() } else { format!("learned from {}", parts.join(" and ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_from_before_an_edit_are_named_and_leave_a_forecast_rough() {
        let source = |finished, recalled, alike| [CostSource::Learned { finished, recalled, alike }];
        assert_eq!([few_tasks(&source(0, 27, 0)), few_tasks(&source(5, 0, 27))], [None, None]);
        assert_eq!(few_tasks(&source(0, 0, 27)).unwrap(), "no task has finished since its script or command changed");
        assert!(few_tasks(&source(4, 0, 27)).unwrap().starts_with("it rests on only 4 finished tasks since"));
        assert_eq!(
            costs(&source(4, 0, 27)).unwrap(),
            "costs are learned from 4 finished tasks and 27 from before the script or command changed"
        );
    }
}
