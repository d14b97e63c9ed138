//! A backtest: each model's loss and coverage, and how true its stated chances were.

mod chart;
mod svg;

use gleaner_model::Moment;
use gleaner_predict::Predictor;
use gleaner_scheduler::forecast::backtest::{Backtest, LEVELS, Score, Scores};
use serde_json::{Value, json};
pub use svg::calibration as svg;

use crate::render::text::{percent, table};
use crate::{count, document};

const BASELINE: Predictor = Predictor::Mg1;

/// Each group that has cases, with its title.
fn groups(backtest: &Backtest) -> impl Iterator<Item = (&'static str, &Scores)> {
    [("Single hosts", &backtest.hosts), ("Pools", &backtest.pools)].into_iter().filter(|(_, scores)| scores.cases() > 0)
}

fn headline(backtest: &Backtest) -> String {
    let lengths: Vec<String> = backtest.lengths.iter().map(ToString::to_string).collect();
    let hosts = backtest.cases.iter().filter(|&&cases| cases > 0).count();
    format!("Backtest of {}, with work of {} for each", count(hosts, "host"), lengths.join(", "))
}

pub fn text(backtest: &Backtest) -> String {
    let mut text = headline(backtest) + "\n";
    for (title, scores) in groups(backtest) {
        text += &format!("\n{title}, {}\n{}", count(scores.cases(), "forecast"), figures(backtest, scores));
    }
    text += "\nLess loss is better. Of the outcomes, p10..p90 should hold 80%, and p90 should be met by 90%.\n";
    text + "\n" + &chart::calibration(backtest)
}

fn figures(backtest: &Backtest, scores: &Scores) -> String {
    let row = |predictor: Predictor, length: Option<usize>| {
        let score = scores.of(predictor, length);
        let ratio = score.ratio_to(&scores.of(BASELINE, length));
        (score.cases > 0).then(|| {
            vec![
                predictor.name().into(),
                length.map_or_else(|| "all".into(), |index| backtest.lengths[index].to_string()),
                format!("{:.2}", score.loss()),
                ratio.map_or_else(|| "-".into(), |ratio| format!("{ratio:.2}")),
                percent(score.coverage()),
                percent(score.observed(0.9)),
                percent(score.observed(0.99)),
                format!("{:.1}%", score.median_error() * 100.0),
            ]
        })
    };
    let lengths = (0..backtest.lengths.len()).filter(|_| backtest.lengths.len() > 1);
    let rows = Predictor::ALL.map(|predictor| row(predictor, None)).into_iter();
    let rows = rows.chain(lengths.map(|index| row(Predictor::default(), Some(index))));
    table(&["model", "work", "loss", "of mg1's", "in p10..p90", "by p90", "by p99", "median error"], rows.flatten())
}

/// The backtest's document. `names` are those of the histories, in order.
pub fn json(backtest: &Backtest, names: &[String], now: Moment) -> Value {
    let group = |scores: &Scores| {
        let predictors = Predictor::ALL.map(|predictor| {
            let of = |length| score_fields(&scores.of(predictor, length), &scores.of(BASELINE, length));
            let by_work =
                backtest.lengths.iter().enumerate().filter(|(index, _)| scores.of(predictor, Some(*index)).cases > 0);
            let by_work = by_work.map(|(index, length)| {
                let mut fields = of(Some(index));
                fields["work"] = json!(length);
                fields
            });
            let mut fields = of(None);
            fields["by_work"] = by_work.collect();
            (predictor.name().to_owned(), fields)
        });
        (scores.cases() > 0).then(|| Value::from_iter(predictors))
    };
    let hosts = names.iter().zip(&backtest.cases).map(|(name, cases)| json!({ "id": name, "cases": cases }));
    let fields = json!({
        "hosts": Value::from_iter(hosts),
        "work": backtest.lengths,
        "single": group(&backtest.hosts),
        "pools": group(&backtest.pools),
    });
    document(now, fields)
}

fn score_fields(score: &Score, baseline: &Score) -> Value {
    json!({
        "cases": score.cases,
        "loss": score.loss(),
        "ratio": score.ratio_to(baseline),
        "coverage": score.coverage(),
        "median_error": score.median_error(),
        "calibration": LEVELS.map(|stated| json!({ "stated": stated, "observed": score.observed(stated) })),
    })
}
