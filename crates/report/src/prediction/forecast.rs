//! A forecast: quantiles as clock times, the deadline's chance, and a chart.

use gleaner_api::documents::basis;
use gleaner_api::documents::charts::Curve;
use gleaner_model::{Probability, Seconds};
use gleaner_predict::Distribution;
use gleaner_scheduler::forecast::{Forecast, NoForecast};
use gleaner_service::queries;
use serde_json::{Value, json};

use super::plan::Planned;
use crate::render::text::{indented, ruler, table};
use crate::{Clock, document};

const LEVELS: [(&str, Probability); 4] =
    [("p10", Probability::P10), ("p50", Probability::P50), ("p90", Probability::P90), ("p99", Probability::P99)];
const CHART_WIDTH: usize = 60;
const CHART_HEIGHT: usize = 5;

/// The forecast as a table and a chart. `deadline` counts from the clock's `now`.
pub(super) fn text(
    planned: &Planned,
    forecast: &Result<Forecast, NoForecast>,
    deadline: Option<Seconds>,
    clock: &Clock,
) -> String {
    if planned.is_empty() {
        return "Every task is done, so there is nothing left to forecast.\n".into();
    }
    let mut text = planned.headline() + "\n\n";
    let forecast = match forecast {
        Ok(forecast) => forecast,
        Err(unknown) => return text + &format!("No forecast: {}.\n", reason(*unknown)),
    };
    let distribution = &forecast.distribution;
    let scale = distribution.quantile(Probability::P99);
    let rows = LEVELS.map(|(name, level)| {
        let time = distribution.quantile(level);
        vec![name.into(), format!("{:.0}%", level.value() * 100.0), clock.at(time, scale), time.to_string()]
    });
    text += &table(&["", "chance", "done by", "from now"], rows);
    if let Some(deadline) = deadline {
        text += &format!("\n{}\n", deadline_line(distribution.chance_by(deadline), deadline, clock));
    }
    text += &chart(distribution, deadline, clock).unwrap_or_default();
    text + "\n" + &basis::lines(&queries::basis::basis(forecast), forecast.cost_share)
}

pub(crate) fn deadline_line(chance: Probability, deadline: Seconds, clock: &Clock) -> String {
    if deadline < Seconds::ZERO {
        return format!("The deadline passed {} ago", deadline * -1.0);
    }
    format!("Chance of meeting the deadline ({}): {chance}", clock.at(deadline, deadline))
}

/// The chance of being done, against time. `None` if the time is certain.
pub(crate) fn chart(distribution: &Distribution, deadline: Option<Seconds>, clock: &Clock) -> Option<String> {
    let first = distribution.quantile(Probability::new(0.002));
    let last = distribution.quantile(Probability::P99);
    let from = (first - (last - first) * 0.05).max(Seconds::ZERO);
    let span = Some(last - from).filter(|&span| span > last * 1e-6)?;
    let time = |share: f64| from + span * share;
    let mut lines = String::new();
    for row in (0..CHART_HEIGHT).rev() {
        let cells = (0..CHART_WIDTH).map(|column| {
            let chance = distribution.chance_by(time(column as f64 / (CHART_WIDTH - 1) as f64)).value();
            let eighths = ((chance * CHART_HEIGHT as f64 - row as f64) * 8.0).round().clamp(0.0, 8.0);
            [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths as usize]
        });
        lines += &format!("{:>3}% {}\n", (row + 1) * 100 / CHART_HEIGHT, cells.collect::<String>());
    }
    lines += &indented(&ruler(CHART_WIDTH, |share| clock.at(time(share), last)), "     ");
    if let Some(share) = deadline.map(|deadline| (deadline - from) / span).filter(|share| (0.0..=1.0).contains(share)) {
        lines += &format!("{}^ deadline\n", " ".repeat(5 + (share * (CHART_WIDTH - 1) as f64).round() as usize));
    }
    Some(format!("\nChance of being done\n{lines}"))
}

fn reason(unknown: NoForecast) -> String {
    match unknown {
        NoForecast::Cost(_) => format!(
            "{unknown}; give a time such as cost=\"90s\" or a guess such as cost=\"1m..10m\", or add --pilot 5 to run a few tasks and learn it"
        ),
        NoForecast::NoHost | NoForecast::Turn => unknown.to_string(),
    }
}

/// A distribution's mean, deviation and usual quantiles, as JSON.
pub(crate) fn seconds(distribution: &Distribution) -> Value {
    let mut fields = json!({ "mean": distribution.mean(), "sd": distribution.deviation() });
    for &(name, level) in LEVELS.iter() {
        fields[name] = json!(distribution.quantile(level));
    }
    fields
}

pub(super) fn json(
    planned: &Planned,
    forecast: &Result<Forecast, NoForecast>,
    deadline: Option<Seconds>,
    clock: &Clock,
) -> Value {
    let mut fields = planned.fields();
    match forecast {
        Ok(forecast) => {
            fields["seconds"] = seconds(&forecast.distribution);
            fields["percentiles"] = json!(Curve::of(&forecast.distribution, Seconds::ZERO).percentiles);
            fields["basis"] = json!(queries::basis::basis(forecast));
            fields["spread"] = json!(basis::dominant(forecast.cost_share).map(|(word, _)| word));
            fields["cost_share"] = json!(forecast.cost_share);
        }
        Err(unknown) => {
            fields["seconds"] = Value::Null;
            fields["reason"] = json!(reason(*unknown));
            fields["basis"] = fields["reason"].clone();
        }
    }
    if let Some(deadline) = deadline {
        fields["deadline"] = json!(deadline);
        fields["deadline_probability"] =
            json!(forecast.as_ref().ok().map(|forecast| forecast.distribution.chance_by(deadline)));
    }
    document(clock.now, fields)
}
