//! A forecast: quantiles as clock times, the deadline's chance, and a chart.

use std::fmt::Display;

use gleaner_api::documents::DeadlineChance;
use gleaner_api::documents::basis::{self, rough_range, rough_time};
use gleaner_api::documents::charts::Curve;
use gleaner_model::{Probability, Seconds};
use gleaner_predict::Distribution;
use gleaner_scheduler::forecast::{Forecast, NoForecast};
use gleaner_service::{AgedForecast, PlannedSweep, SweepPreview};
use serde_json::{Value, json};

use super::plan::Planned;
use crate::render::text::{indented, ruler, table};
use crate::{Clock, document, printable};

const LEVELS: [(&str, Probability); 4] =
    [("p10", Probability::P10), ("p50", Probability::P50), ("p90", Probability::P90), ("p99", Probability::P99)];
const CHART_WIDTH: usize = 60;
const CHART_HEIGHT: usize = 5;
/// A forecast that took this long to make says so.
const NOTABLE_AGE: Seconds = Seconds(5.0);
/// A pilot run is offered with so many tasks, or with half of a smaller sweep.
const PILOT_TASKS: usize = 5;

/// A preview's forecast, with all that is to be said beside it.
pub(super) struct ForecastReport<'a> {
    preview: &'a SweepPreview,
    planned: Planned<'a>,
    /// The forecast, or why there is none.
    forecast: Result<Forecast, String>,
    /// Why the times are only rough, if they are.
    caveat: Option<String>,
    chance: Option<DeadlineChance>,
    /// The size of a pilot run that would give a forecast, if one is needed.
    pilot: Option<usize>,
}

impl<'a> ForecastReport<'a> {
    pub(super) fn of(preview: &'a SweepPreview, planned: &'a PlannedSweep) -> Self {
        let forecast = preview.forecast(planned);
        let troubles = &preview.troubles;
        let aged = forecast.as_ref().ok().map(|forecast| AgedForecast { forecast, age: Seconds::ZERO });
        let caveat = aged.and_then(|forecast| planned.obstacle.clone().or_else(|| troubles.caveat(forecast)));
        let chance = preview.deadline().and_then(|deadline| troubles.chance(aged, deadline));
        let needs_pilot = matches!(forecast, Err(NoForecast::Cost(_))) && preview.live_name.is_none();
        let pilot = needs_pilot.then(|| preview.model.workload.len().div_ceil(2).min(PILOT_TASKS));
        let forecast = match troubles.unknown_end(aged) {
            Some(reason) => Err(reason),
            None => forecast.map_err(|unknown| reason(unknown, pilot)),
        };
        Self { preview, planned: Planned::new(preview, planned), forecast, caveat, chance, pilot }
    }

    pub(super) fn chance(&self) -> Option<&DeadlineChance> {
        self.chance.as_ref()
    }

    /// The forecast, if there is one and it is of some task.
    pub(super) fn timed(&self) -> Option<&Forecast> {
        self.forecast.as_ref().ok().filter(|_| !self.planned.is_empty())
    }

    fn deadline_line(&self, clock: &Clock) -> Option<String> {
        Some(deadline_line(self.chance.as_ref()?, self.preview.deadline()?, clock))
    }

    /// The forecast as a table and a chart.
    pub(super) fn text(&self, clock: &Clock) -> String {
        let SweepPreview { troubles, done, sweep, .. } = self.preview;
        if self.planned.is_empty() {
            return match *done == sweep.workload.len() {
                true => format!(
                    "Every task is done already ({done}), so a run has nothing to do. --rerun counts them all.\n"
                ),
                false => "No task is left to run, so there is nothing to forecast.\n".into(),
            };
        }
        let mut paragraphs = vec![self.planned.headline() + "\n"];
        let failing = troubles.failing().map(|failing| format!("So far {failing}."));
        let failed_before = troubles.failed_before().map(|failed| format!("So far {failed}. `gleaner why` says why."));
        let warnings = failing.or(failed_before).into_iter().chain(troubles.hangs().sentences());
        paragraphs.push(printable(&String::from_iter(warnings.map(|sentence| sentence + "\n"))));
        let deadline = self.deadline_line(clock).map(|line| line + "\n");
        match &self.forecast {
            Ok(forecast) => {
                paragraphs.push(times(
                    &forecast.distribution,
                    self.caveat.as_deref(),
                    self.preview.age(),
                    self.preview.deadline(),
                    clock,
                ));
                paragraphs.extend(deadline);
                let chart = chart(&forecast.distribution, self.preview.deadline(), clock);
                paragraphs.extend(chart.map(|chart| chart.trim_start().into()));
                paragraphs.push(basis::lines(&self.preview.basis(forecast), forecast.cost_share));
            }
            Err(reason) => {
                paragraphs.push(printable(&format!("No forecast: {reason}.\n")));
                paragraphs.extend(deadline);
            }
        }
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n")
    }

    pub(super) fn json(&self, clock: &Clock) -> Value {
        let troubles = &self.preview.troubles;
        let mut fields = self.planned.fields();
        match &self.forecast {
            Ok(forecast) => {
                fields["seconds"] = seconds(&forecast.distribution);
                fields["percentiles"] = json!(Curve::of(&forecast.distribution, Seconds::ZERO).percentiles);
                fields["basis"] = json!(self.preview.basis(forecast));
                fields["caveat"] = json!(self.caveat);
                fields["spread"] = json!(basis::dominant(forecast.cost_share).map(|(word, _)| word));
                fields["cost_share"] = json!(forecast.cost_share);
            }
            Err(reason) => {
                fields["seconds"] = Value::Null;
                fields["reason"] = json!(reason);
                fields["basis"] = json!(reason);
                fields["pilot"] = json!(self.pilot);
            }
        }
        fields["failing"] = json!(troubles.failing().or_else(|| troubles.failed_before()));
        fields["hanging"] = json!(troubles.hangs().hanging);
        fields["hanging_count"] = json!(troubles.hangs().hanging_count);
        if let Some(deadline) = self.preview.deadline() {
            fields["deadline"] = json!(deadline);
            fields["deadline_probability"] = json!(self.chance.as_ref().and_then(|chance| chance.probability));
            fields["chance"] = json!(self.chance);
        }
        document(clock.now, fields)
    }
}

/// The quantiles of a forecast whose sweep has gone on for its `age` while it was made. A rough one, which has a
/// `caveat`, has round figures and no p99.
fn times(
    distribution: &Distribution,
    caveat: Option<&str>,
    age: Seconds,
    deadline: Option<Seconds>,
    clock: &Clock,
) -> String {
    let left = |level| (distribution.quantile(level) - age).max(Seconds::ZERO);
    let p99 = distribution.quantile(Probability::P99);
    let levels = if caveat.is_some() { &LEVELS[..3] } else { &LEVELS[..] };
    let rows = levels.iter().map(|&(name, level)| {
        let time = distribution.quantile(level);
        let [done_by, from_now] = match caveat {
            Some(_) => [clock.roughly_at(time, deadline), format!("about {}", rough_time(left(level)))],
            None => [clock.at(time, p99), left(level).to_string()],
        };
        vec![name.into(), format!("{:.0}%", level.value() * 100.0), done_by, from_now]
    });
    let range = || rough_range(left(Probability::P10), left(Probability::P90));
    let warning = caveat.map(|caveat| format!("Little is known, as {caveat}. It may take {}.\n\n", range()));
    let delay = (age >= NOTABLE_AGE).then(|| format!("This rests on the sweep as it was {age} ago.\n\n"));
    printable(&String::from_iter(warning.into_iter().chain(delay)))
        + &table(&["", "chance", "done by", "from now"], rows)
}

pub(crate) fn deadline_line(chance: impl Display, deadline: Seconds, clock: &Clock) -> String {
    if deadline < Seconds::ZERO {
        return format!("The deadline passed {} ago", deadline * -1.0);
    }
    printable(&format!("Chance of meeting the deadline ({}): {chance}", clock.at(deadline, deadline)))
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

fn reason(unknown: NoForecast, pilot: Option<usize>) -> String {
    match (unknown, pilot) {
        (_, Some(tasks)) => format!(
            "{unknown}; give `cost` or --cost a time such as 90s or a guess such as 1m..10m, or add --pilot {tasks} to run a few tasks and learn it"
        ),
        (NoForecast::Cost(_), None) => "no cost is stated, and a forecast follows the first result".into(),
        (NoForecast::NoHost | NoForecast::Turn | NoForecast::Abandoned, None) => unknown.to_string(),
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

#[cfg(test)]
mod tests {
    use gleaner_model::Moment;
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn the_time_that_a_forecast_took_is_off_what_is_left_and_moves_no_time_of_day() {
        let clock = Clock { now: Moment(0.0), zone: TimeZone::UTC };
        let shown = |age| times(&Distribution::certain(Seconds(50.0)), None, Seconds(age), None, &clock);
        let last_row = |age| Vec::from_iter(shown(age).split_whitespace().rev().take(2).map(String::from));
        assert_eq!(last_row(0.0), [Seconds(50.0).to_string(), "00:00:50".into()]);
        assert_eq!(last_row(30.0), [Seconds(20.0).to_string(), "00:00:50".into()]);
        assert!(shown(30.0).starts_with("This rests on the sweep as it was 30") && !shown(1.0).contains("ago"));
    }

    #[test]
    fn a_rough_time_of_day_keeps_its_seconds_when_few_are_left_and_its_side_of_the_deadline() {
        let clock = Clock { now: Moment(37.0), zone: TimeZone::UTC };
        let shown = |after, deadline: Option<f64>| clock.roughly_at(Seconds(after), deadline.map(Seconds));
        assert_eq!([shown(5.0, Some(10.0)), shown(200.0, None)], ["00:00:42", "00:04:00"]);
        assert_eq!([shown(39_000.0, None), shown(39_000.0, Some(39_300.0))], ["Thu 11:00", "Thu 10:45"]);
    }
}
