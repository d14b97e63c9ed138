//! A study's forecast or plan in the form that was asked for, the same from a command and from the API.

use gleaner_model::Probability;
use gleaner_service::{PlannedSweep, SweepPreview};

use super::plan::Planned;
use super::{Clock, forecast, plan, what_if};

#[derive(Clone, Copy)]
pub enum Form {
    /// For so many columns.
    Text(usize),
    Json,
    /// Only a plan has this form.
    Svg,
}

fn planned<'a>(study: &'a SweepPreview, scheme: &'a PlannedSweep) -> Planned<'a> {
    let PlannedSweep { pool, plan, absences, .. } = scheme;
    Planned {
        sweep: &study.sweep,
        pool,
        plan,
        freight: &study.case.workload.file_graph,
        strategy: study.strategy,
        absences,
        costs_are_known: scheme.knows_costs(),
    }
}

/// With a `confidence`, the what-if answers follow.
pub fn forecast(
    study: &SweepPreview,
    scheme: &PlannedSweep,
    confidence: Option<Probability>,
    clock: &Clock,
    form: Form,
) -> String {
    let (planned, forecast, deadline) = (planned(study, scheme), study.forecast(scheme), study.deadline());
    let answers = confidence
        .filter(|_| !scheme.plan.bars.is_empty())
        .and_then(|confidence| study.case.what_if(confidence, study.care()));
    if let Form::Text(_) = form {
        let answers = answers.map(|answers| what_if::text(&study.sweep, &answers, deadline, clock));
        return forecast::text(&planned, &forecast, deadline, clock) + &answers.unwrap_or_default();
    }
    let mut document = forecast::json(&planned, &forecast, deadline, clock);
    if confidence.is_some() {
        document["what_if"] = answers.map(|answers| what_if::json(&study.sweep, &answers, deadline)).into();
    }
    format!("{document}\n")
}

pub fn plan(study: &SweepPreview, scheme: &PlannedSweep, clock: &Clock, form: Form) -> String {
    let (planned, outlook) = (planned(study, scheme), || {
        study.deadline().and_then(|deadline| Some((study.forecast(scheme).ok()?.distribution, deadline)))
    });
    match form {
        Form::Svg => plan::svg(&planned),
        Form::Json => {
            let chance = outlook().map(|(distribution, deadline)| distribution.chance_by(deadline));
            serde_json::to_string(&plan::json(&planned, chance, clock)).unwrap_or_default() + "\n"
        }
        Form::Text(columns) => {
            let chance = outlook().map(|(distribution, deadline)| {
                format!("\n{}\n", forecast::deadline_line(distribution.chance_by(deadline), deadline, clock))
            });
            plan::text(&planned, clock, columns) + &chance.unwrap_or_default()
        }
    }
}
