//! The calibration chart, as one SVG file. It holds no text from the user.

use gleaner_predict::Predictor;
use gleaner_scheduler::forecast::backtest::{Backtest, LEVELS, Scores};

use super::{BASELINE, groups, headline};
use crate::count;
use crate::render::svg::file;
use crate::render::text::percent;

const SIDE: f64 = 360.0;
const LEFT: f64 = 76.0;
const TOP: f64 = 100.0;
const PANEL: f64 = LEFT + SIDE + 30.0;
const HEIGHT: f64 = TOP + SIDE + 130.0;
const GREY: &str = "fill=\"#5a6472\"";
/// A colour and dashes for each model, so that they differ in print too.
const STYLES: [(&str, &str); Predictor::ALL.len()] = [("#2f6db0", "none"), ("#b3611c", "7 3"), ("#2c8463", "2 3")];

pub fn calibration(backtest: &Backtest) -> String {
    let panels = groups(backtest).zip(0_u8..).map(|((title, scores), index)| {
        format!(
            "<g transform=\"translate({} {TOP})\">\n{}</g>\n",
            LEFT + PANEL * f64::from(index),
            panel(title, scores)
        )
    });
    let panels: Vec<String> = panels.collect();
    let width = (PANEL * panels.len() as f64).max(600.0);
    let heading = label(20.0, 30.0, "font-size=\"17\" font-weight=\"600\"", &headline(backtest))
        + &label(
            20.0,
            50.0,
            GREY,
            "A model whose chances come true lies on the diagonal. Below it, work ends later than said.",
        );
    file(width, HEIGHT, &(heading + &panels.concat()))
}

fn panel(title: &str, scores: &Scores) -> String {
    let title = format!("{title}, {}", count(scores.cases(), "forecast"));
    let mut svg = label(0.0, -14.0, "font-size=\"14\" font-weight=\"600\"", &title) + &axes();
    for ((predictor, (colour, dashes)), row) in Predictor::ALL.into_iter().zip(STYLES).zip(0_u8..) {
        let score = scores.of(predictor, None);
        let points = LEVELS.map(|stated| (stated, score.observed(stated)));
        let line = points.map(|(stated, observed)| format!("{:.1},{:.1}", SIDE * stated, SIDE * (1.0 - observed)));
        let stroke = format!("fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{dashes}\"");
        svg += &format!("<polyline points=\"{}\" {stroke}/>\n", line.join(" "));
        for (stated, observed) in points {
            let x = SIDE * stated;
            let y = SIDE * (1.0 - observed);
            let title = format!("{}: stated {}, observed {}", predictor.name(), percent(stated), percent(observed));
            svg += &format!(
                "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3\" fill=\"{colour}\"><title>{title}</title></circle>\n"
            );
        }
        let ratio = score.ratio_to(&scores.of(BASELINE, None)).filter(|_| predictor != BASELINE);
        let ratio = ratio.map(|ratio| format!(" ({ratio:.2} of mg1's)")).unwrap_or_default();
        let key =
            format!("{}: loss {:.2}{ratio}, {} in p10..p90", predictor.name(), score.loss(), percent(score.coverage()));
        let y = SIDE + 70.0 + 19.0 * f64::from(row);
        svg += &format!("<path d=\"M0 {}h26\" {stroke}/>\n{}", y - 4.0, label(34.0, y, "", &key));
    }
    svg
}

fn axes() -> String {
    let centred = format!("text-anchor=\"middle\" {GREY}");
    let ticks = (0..=5).map(|fifth| f64::from(fifth) / 5.0).map(|share| {
        let at = SIDE * share;
        format!("<path d=\"M{at:.0} 0V{SIDE}M0 {at:.0}H{SIDE}\" stroke=\"#dfe3e8\"/>\n")
            + &label(at, SIDE + 18.0, &centred, &percent(share))
            + &label(-8.0, SIDE - at + 4.0, &format!("text-anchor=\"end\" {GREY}"), &percent(share))
    });
    String::from_iter(ticks)
        + &format!("<path d=\"M0 {SIDE}L{SIDE} 0\" stroke=\"#9aa3af\"/>\n")
        + &label(SIDE / 2.0, SIDE + 40.0, &centred, "Stated chance of being done")
        + &label(-SIDE / 2.0, -48.0, &format!("transform=\"rotate(-90)\" {centred}"), "How often it was done")
}

fn label(x: f64, y: f64, style: &str, text: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{text}</text>\n")
}
