//! `gleaner forecast` and `gleaner plan`.

use std::path::PathBuf;

use super::args::{Forecast, Predict};
use super::chart::Chart;
use super::output::{Output, Refusal, Status, columns};
use super::study::{Scheme, Study};
use crate::domain::{Probability, Seconds};
use crate::forecast::{self, Care, Unknown};
use crate::report;

/// About half a second of simulation.
const EFFORT: usize = 600_000;

impl Study {
    fn care(&self) -> Care {
        Care { effort: EFFORT, seed: self.case.tactics.seed, delay: Seconds::ZERO }
    }

    pub(super) fn forecast(&self, scheme: &Scheme) -> Result<forecast::Forecast, Unknown> {
        forecast::forecast(scheme.engine.clone(), &self.case.prospects(), Seconds::ZERO, self.care())
    }
}

pub(super) async fn forecast(arguments: Forecast, output: Output) -> Result<Status, Refusal> {
    let study = Study::make(&arguments.predict, arguments.pilot).await?;
    let scheme = study.scheme()?;
    let (planned, forecast) = (study.planned(&scheme), study.forecast(&scheme));
    let confidence = arguments.confidence.or(arguments.what_if.then_some(Probability::P90));
    let what_if = confidence
        .filter(|_| !scheme.plan.bars.is_empty())
        .and_then(|confidence| study.case.what_if(confidence, study.care()));
    let (deadline, clock) = (study.deadline(), &study.clock);
    let text = || {
        let answers = what_if.iter().map(|what_if| report::what_if::text(&study.sweep, what_if, deadline, clock));
        report::forecast::text(&planned, &forecast, deadline, clock) + &answers.collect::<String>()
    };
    let json = || {
        let mut document = report::forecast::json(&planned, &forecast, deadline, clock);
        if confidence.is_some() {
            document["what_if"] =
                what_if.as_ref().map(|what_if| report::what_if::json(&study.sweep, what_if, deadline)).into();
        }
        document
    };
    output.show(text, json)?;
    Ok(Status::Done)
}

pub(super) async fn plan(
    arguments: Predict,
    svg: Option<PathBuf>,
    pilot: Option<usize>,
    output: Output,
) -> Result<Status, Refusal> {
    let chart = Chart::of(svg, output)?;
    let study = Study::make(&arguments, pilot).await?;
    let scheme = study.scheme()?;
    let planned = study.planned(&scheme);
    let svg = chart.deliver(|| report::plan::svg(&planned))?;
    let outlook = study.deadline().and_then(|deadline| Some((study.forecast(&scheme).ok()?.distribution, deadline)));
    let text = || {
        let chance = outlook.iter().map(|(distribution, deadline)| {
            format!("\n{}\n", report::forecast::deadline_line(distribution, *deadline, &study.clock))
        });
        report::plan::text(&planned, &study.clock, columns()) + &chance.collect::<String>()
    };
    let chance = outlook.as_ref().map(|(distribution, deadline)| distribution.chance_by(*deadline));
    output.show(|| svg.unwrap_or_else(text), || report::plan::json(&planned, chance, &study.clock))?;
    Ok(Status::Done)
}
