//! A sweep's forecast or plan in the form that was asked for, the same from a command and from the API.

mod forecast;
mod plan;
mod what_if;

use forecast::ForecastReport;
pub(crate) use forecast::{chart, deadline_line, seconds};
use gleaner_api::documents::{DeadlineChance, Message};
use gleaner_model::Probability;
use gleaner_service::{PlannedSweep, SweepPreview};
use plan::Planned;
use serde_json::json;

use crate::Clock;

#[derive(Clone, Copy)]
pub enum Form {
    /// Text for a terminal of so many columns.
    Text(usize),
    Json,
    /// Only a forecast has this form: JSON with the text and the warnings in it, for a client that shows either.
    Full,
    /// Only a plan has this form.
    Svg,
}

/// The forecast. With a `confidence`, the what-if answers follow.
pub fn forecast(
    preview: &SweepPreview,
    planned_sweep: &PlannedSweep,
    confidence: Option<Probability>,
    clock: &Clock,
    form: Form,
) -> String {
    let report = ForecastReport::of(preview, planned_sweep);
    let deadline = preview.deadline();
    let answers =
        report.timed().zip(confidence).and_then(|(forecast, confidence)| preview.what_if(forecast, confidence));
    let text = || {
        let answers = answers.as_ref().map(|answers| {
            let has_obstacle = report.chance().is_some_and(|chance| chance.reason.is_some());
            let reminder =
                if has_obstacle { "These are chances of ending by the deadline, and not of success.\n" } else { "" };
            what_if::text(&preview.sweep, answers, deadline, clock) + reminder
        });
        report.text(clock) + &answers.unwrap_or_default()
    };
    if let Form::Text(_) = form {
        return text();
    }
    let mut document = report.json(clock);
    if confidence.is_some() {
        document["what_if"] = answers.as_ref().map(|answers| what_if::json(&preview.sweep, answers, deadline)).into();
    }
    if let Form::Full = form {
        document["text"] = json!(text());
        document["warnings"] = json!(Vec::from_iter(preview.warnings.iter().map(Message::from)));
    }
    format!("{document}\n")
}

/// The plan, and the chance of meeting the deadline if there is one and anything can be said of it.
pub fn plan(preview: &SweepPreview, planned_sweep: &PlannedSweep, clock: &Clock, form: Form) -> String {
    let chance = || ForecastReport::of(preview, planned_sweep).chance().cloned();
    plan_with_chance(preview, planned_sweep, chance, clock, form)
}

/// The same with a `chance` that comes from elsewhere. It is asked for only if it is to be shown.
pub fn plan_with_chance(
    preview: &SweepPreview,
    planned_sweep: &PlannedSweep,
    chance: impl FnOnce() -> Option<DeadlineChance>,
    clock: &Clock,
    form: Form,
) -> String {
    let planned = Planned::new(preview, planned_sweep);
    let deadline = || preview.deadline().and_then(|deadline| Some((chance()?, deadline)));
    match form {
        Form::Svg => plan::svg(&planned),
        Form::Json | Form::Full => {
            let chance = deadline().and_then(|(chance, _)| chance.probability).map(Probability::new);
            let mut document = plan::json(&planned, chance, clock);
            document["growth"] = json!(preview.note_on_growth());
            format!("{document}\n")
        }
        Form::Text(columns) => {
            let line = deadline().map(|(chance, deadline)| format!("\n{}\n", deadline_line(chance, deadline, clock)));
            let growth = preview.note_on_growth().map(|note| crate::printable(&format!("{note}\n")));
            plan::text(&planned, clock, columns) + &growth.unwrap_or_default() + &line.unwrap_or_default()
        }
    }
}
