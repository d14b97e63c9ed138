//! Puts a sweep's figures into words: its deadline's verdict, what else is to be noticed, and what can be done to it.

use gleaner_api::documents::{
    Counts, DeadlineOutcome, DeadlineVerdict, FirstForecast, Offers, Standing, SweepState, SweepStatus, count,
};
use gleaner_model::Seconds;
use gleaner_store::SweepRecord;

/// Completes a status whose other fields are filled in.
pub(in crate::queries) fn with_standing(mut status: SweepStatus, record: &SweepRecord) -> SweepStatus {
    let is_pilot = status.counts.postponed > 0 || record.settings.is_pilot && record.unknown.is_some();
    if is_pilot {
        // A deadline is for the whole sweep, and the forecast is of the pilot alone.
        status.chance = None;
        status.forecast.iter_mut().for_each(|forecast| forecast.deadline_probability = None);
    }
    let verdict = status.deadline.map(|deadline| verdict(&status, Seconds(deadline)));
    let mut notices = Vec::from_iter(status.failing.iter().map(|failing| format!("So far {failing}.")));
    notices.extend(status.hangs.sentences());
    notices.extend(is_pilot.then(|| pilot_notice(status.counts)));
    notices.extend(
        status.unknown.as_ref().map(|unknown| format!("The counts leave out {unknown}, as those are not known.")),
    );
    let remarks = [
        status.hangs.summary(),
        status.failing.as_ref().map(|_| "all tasks are failing".into()),
        record.stopped.as_ref().map(|_| "stopped by its failures".into()),
        is_pilot.then(|| format!("a pilot, which leaves {}", count(status.counts.postponed, "task"))),
        verdict.as_ref().filter(|it| it.outcome != DeadlineOutcome::Void).map(|it| it.clause.clone()),
    ];
    let has_run_all = status.state == SweepState::Done && status.counts.cancelled == 0;
    let first_forecast = record.promise.filter(|_| has_run_all).map(|(_, quantiles)| {
        let [p10, p50, p90] = quantiles.map(|end| (end - record.submitted).0);
        FirstForecast { p10, p50, p90 }
    });
    status.standing = Standing {
        pilot: is_pilot,
        verdict,
        notices,
        remarks: remarks.into_iter().flatten().collect(),
        offers: offers(&status, record),
        first_forecast,
    };
    status
}

fn pilot_notice(Counts { total, postponed, .. }: Counts) -> String {
    format!(
        "This is a pilot, which leaves {postponed} of the {} for later; the same command without --pilot runs them.",
        count(total, "task")
    )
}

fn offers(status: &SweepStatus, record: &SweepRecord) -> Offers {
    let Counts { failed, cancelled, waiting, .. } = status.counts;
    let can_be_steered = status.ended.is_none() && status.state != SweepState::Stopping;
    let flaws = record.end.as_ref().map(|end| &end.flaws);
    Offers {
        pause: can_be_steered && !record.is_paused,
        resume: can_be_steered && record.is_paused,
        cancel: can_be_steered,
        retry: failed + cancelled + if status.ended.is_some() { waiting } else { 0 },
        stopped: record.stopped.is_some(),
        outdated: flaws.map_or(0, |flaws| flaws.outdated.len()),
        parked: flaws.map_or(0, |flaws| flaws.parked.len()),
    }
}

fn words(outcome: DeadlineOutcome, word: &str, clause: &str, sentence: String) -> DeadlineVerdict {
    DeadlineVerdict { outcome, word: word.into(), clause: clause.into(), sentence }
}

fn no_verdict(cause: &str) -> DeadlineVerdict {
    let sentence = format!("There is no verdict on its deadline, as {cause}.");
    words(DeadlineOutcome::Void, "no verdict", "no verdict on its deadline", sentence)
}

/// `deadline` is so long after the status was taken.
fn verdict(status: &SweepStatus, deadline: Seconds) -> DeadlineVerdict {
    match status.ended {
        _ if status.counts.postponed > 0 => no_verdict("that is for the whole sweep and not for its pilot"),
        Some(ended) => final_verdict(status, deadline, deadline - Seconds(ended)),
        None if deadline < Seconds::ZERO => {
            let sentence = format!("It is overdue: its deadline passed {} ago.", deadline * -1.0);
            words(DeadlineOutcome::Overdue, "overdue", "overdue", sentence)
        }
        None => prospect(status),
    }
}

/// For a live sweep whose deadline is ahead.
fn prospect(status: &SweepStatus) -> DeadlineVerdict {
    let sentence = |chance: &str| format!("The chance of meeting its deadline is {chance}.");
    let unknown = |sentence| words(DeadlineOutcome::Open, "unknown", "its deadline's chance is unknown", sentence);
    if status.counts.are_all_done() && status.unknown.is_none() {
        let sentence = "Its tasks are all done before its deadline, and it is tidying up.".into();
        return words(DeadlineOutcome::Open, "tasks done", "its tasks are all done before its deadline", sentence);
    }
    let Some(chance) = &status.chance else {
        let cause = status.no_forecast.clone().unwrap_or_else(|| format!("it is {}", status.state));
        return unknown(sentence(&format!("unknown for now: {cause}")));
    };
    let sentence = sentence(&chance.to_string());
    match chance.probability {
        None => unknown(sentence),
        Some(0.0) if chance.reason.is_some() => {
            words(DeadlineOutcome::Lost, "no chance", "no chance of meeting its deadline", sentence)
        }
        Some(_) => {
            let clause = format!("{} chance of meeting its deadline", chance.words);
            words(DeadlineOutcome::Open, &chance.words, &clause, sentence)
        }
    }
}

/// For a sweep that ended `spare` before its deadline.
fn final_verdict(status: &SweepStatus, deadline: Seconds, spare: Seconds) -> DeadlineVerdict {
    let missed = |sentence| words(DeadlineOutcome::Missed, "missed", "missed its deadline", sentence);
    let is_late = spare < Seconds::ZERO;
    let shortfall = match status.state {
        SweepState::Done if is_late => return missed(format!("It missed its deadline by {}.", spare * -1.0)),
        SweepState::Done => {
            let sentence = format!("It met its deadline, with {spare} to spare.");
            return words(DeadlineOutcome::Met, "met", "met its deadline", sentence);
        }
        SweepState::Cancelled if is_late => return missed("It missed its deadline, and was then cancelled.".into()),
        SweepState::Cancelled => return no_verdict("it was cancelled before then"),
        SweepState::Failed => format!("{} failed", count(status.counts.failed, "task")),
        _ => "it is not complete".into(),
    };
    if deadline < Seconds::ZERO {
        return missed(format!("It missed its deadline, as {shortfall}."));
    }
    let sentence = format!("It has not met its deadline, as {shortfall}; `gleaner retry` still could.");
    words(DeadlineOutcome::Lost, "not met", "has not met its deadline", sentence)
}
