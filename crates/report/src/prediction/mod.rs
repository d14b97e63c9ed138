//! A sweep's forecast or plan in the form that was asked for, the same from a command and from the API.

mod forecast;
mod plan;
mod what_if;

pub(crate) use forecast::{chart, deadline_line, seconds};
use gleaner_model::Probability;
use gleaner_service::{PlannedSweep, SweepPreview};
use plan::Planned;

use crate::Clock;

#[derive(Clone, Copy)]
pub enum Form {
    /// Text for a terminal of so many columns.
    Text(usize),
    Json,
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
    let planned = Planned::new(preview, planned_sweep);
    let forecast = preview.forecast(planned_sweep);
    let deadline = preview.deadline();
    let answers = confidence
        .filter(|_| !planned_sweep.plan.bars.is_empty())
        .and_then(|confidence| preview.model.what_if(confidence, preview.forecast_options()));
    if let Form::Text(_) = form {
        let answers = answers.map(|answers| what_if::text(&preview.sweep, &answers, deadline, clock));
        return forecast::text(&planned, &forecast, deadline, clock) + &answers.unwrap_or_default();
    }
    let mut document = forecast::json(&planned, &forecast, deadline, clock);
    if confidence.is_some() {
        document["what_if"] = answers.map(|answers| what_if::json(&preview.sweep, &answers, deadline)).into();
    }
    format!("{document}\n")
}

/// The plan, and the chance of meeting the deadline if there is one and it can be forecast.
pub fn plan(preview: &SweepPreview, planned_sweep: &PlannedSweep, clock: &Clock, form: Form) -> String {
    let planned = Planned::new(preview, planned_sweep);
    let outlook =
        || preview.deadline().and_then(|deadline| Some((preview.forecast(planned_sweep).ok()?.distribution, deadline)));
    match form {
        Form::Svg => plan::svg(&planned),
        Form::Json => {
            let chance = outlook().map(|(distribution, deadline)| distribution.chance_by(deadline));
            format!("{}\n", plan::json(&planned, chance, clock))
        }
        Form::Text(columns) => {
            let chance = outlook().map(|(distribution, deadline)| {
                format!("\n{}\n", forecast::deadline_line(distribution.chance_by(deadline), deadline, clock))
            });
            plan::text(&planned, clock, columns) + &chance.unwrap_or_default()
        }
    }
}
