//! A forecast: quantiles as clock times, the deadline's chance, and a chart.

use serde_json::{Value, json};

use super::plan::Planned;
use super::text::{indented, ruler, table};
use super::{Clock, count, document};
use crate::domain::{Probability, Seconds};
use crate::forecast::{Forecast, Method, Unknown};
use crate::predict::{Distribution, Evidence};

const LEVELS: [(&str, Probability); 4] =
    [("p10", Probability::P10), ("p50", Probability::P50), ("p90", Probability::P90), ("p99", Probability::P99)];
const CHART_WIDTH: usize = 60;
const CHART_HEIGHT: usize = 5;
/// With less history than this, the user should know that it is a first estimate.
const SHORT_HISTORY: Seconds = Seconds(600.0);

/// `deadline` counts from the clock's `now`.
pub(crate) fn text(
    planned: &Planned,
    forecast: &Result<Forecast, Unknown>,
    deadline: Option<Seconds>,
    clock: &Clock,
) -> String {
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
        text += &format!("\n{}\n", deadline_line(distribution, deadline, clock));
    }
    text += &chart(distribution, deadline, clock).unwrap_or_default();
    text + &format!("\nBasis: {}.\n", basis(planned, forecast))
}

pub(crate) fn deadline_line(distribution: &Distribution, deadline: Seconds, clock: &Clock) -> String {
    if deadline < Seconds::ZERO {
        return format!("The deadline passed {} ago", deadline * -1.0);
    }
    format!("Chance of meeting the deadline ({}): {}", clock.at(deadline, deadline), distribution.chance_by(deadline))
}

/// The chance of being done, against time. `None` if the time is certain.
fn chart(distribution: &Distribution, deadline: Option<Seconds>, clock: &Clock) -> Option<String> {
    let (first, last) = (distribution.quantile(Probability::new(0.002)), distribution.quantile(Probability::P99));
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

fn reason(unknown: Unknown) -> String {
    match unknown {
        Unknown::Cost(_) => format!(
            "{unknown}; give a time such as cost=\"90s\" or a guess such as cost=\"1m..10m\", or let `gleaner run` learn it"
        ),
        Unknown::NoHost => unknown.to_string(),
    }
}

fn basis(planned: &Planned, forecast: &Forecast) -> String {
    let method = match forecast.method {
        Method::Formula => "the exact M/G/1 distribution of a fixed plan".into(),
        Method::Fluid { runs } => format!("{runs} draws of M/G/1 owners, with the work taken as divisible"),
        Method::Replay { runs } => format!("{runs} simulated runs under M/G/1 owners"),
    };
    let source = |evidence| match evidence {
        Evidence::Declared => "declared",
        Evidence::Watched { age, .. } if age > Seconds::DAY => "from history over a day old",
        Evidence::Watched { span, .. } if span < SHORT_HISTORY => "a first estimate from a short probe",
        Evidence::Watched { .. } => "fitted to recent history",
        Evidence::Nothing => "a guess, for lack of history",
    };
    let mut sources: Vec<&str> = planned.pool.usable().map(|(_, capacity)| source(capacity.evidence)).collect();
    sources.sort_unstable();
    let loads = sources
        .chunk_by(|one, next| one == next)
        .map(|alike| format!("load on {} is {}", count(alike.len(), "host"), alike[0]));
    [method].into_iter().chain(loads).collect::<Vec<_>>().join("; ")
}

pub(crate) fn json(
    planned: &Planned,
    forecast: &Result<Forecast, Unknown>,
    deadline: Option<Seconds>,
    clock: &Clock,
) -> Value {
    let mut fields = planned.fields();
    match forecast {
        Ok(forecast) => {
            let distribution = &forecast.distribution;
            fields["seconds"] = json!({ "mean": distribution.mean(), "sd": distribution.deviation() });
            LEVELS.iter().for_each(|&(name, level)| fields["seconds"][name] = json!(distribution.quantile(level)));
            fields["basis"] = json!(basis(planned, forecast));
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
