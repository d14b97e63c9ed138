//! The calibration chart, in the terminal.

use gleaner_predict::Predictor;
use gleaner_scheduler::forecast::backtest::{Backtest, Scores};

use super::groups;
use crate::render::text::ruler;

const ROWS: usize = 11;
/// The chart's width, with three columns for each tenth.
const COLUMNS: usize = 31;
const MARGIN: usize = 5;

/// The groups' charts, side by side.
pub(super) fn calibration(backtest: &Backtest) -> String {
    let panels: Vec<Vec<String>> = groups(backtest).map(|(title, scores)| panel(title, scores)).collect();
    let lines = (0..panels.first().map_or(0, Vec::len)).map(|line| {
        let parts = panels.iter().map(|panel| format!("{:<1$}", panel[line], MARGIN + COLUMNS + 3));
        parts.collect::<String>().trim_end().to_owned() + "\n"
    });
    let key = Predictor::ALL.map(|predictor| format!("{} {}", mark(predictor), predictor.name())).join("   ");
    format!(
        "How often work was done (up) by a time of stated chance (across)\n{}{key}   · ideal\n",
        String::from_iter(lines)
    )
}

fn mark(predictor: Predictor) -> char {
    match predictor {
        Predictor::Auto => '●',
        Predictor::Mg1 => 'm',
        Predictor::Nws => 'n',
    }
}

fn panel(title: &str, scores: &Scores) -> Vec<String> {
    let mut cells = [[' '; COLUMNS]; ROWS];
    let top = ROWS - 1;
    let right = COLUMNS - 1;
    for row in 0..ROWS {
        cells[row][row * right / top] = '·';
    }
    // The default model takes the ideal's column, and the others stand on either side of it.
    for (predictor, aside) in Predictor::ALL.into_iter().zip([0, -1, 1]) {
        let score = scores.of(predictor, None);
        for tenth in 1..top {
            let row = (score.observed(tenth as f64 / top as f64) * top as f64).round() as usize;
            cells[row][(tenth * right / top).saturating_add_signed(aside)] = mark(predictor);
        }
    }
    let rows = cells.iter().enumerate().rev().map(|(row, cells)| {
        let label = if row % 5 == 0 { format!("{}%", row * 100 / top) } else { String::new() };
        format!("{label:>0$} {1}", MARGIN - 1, String::from_iter(cells))
    });
    let ruler = ruler(COLUMNS, |share| format!("{:.0}%", share * 100.0));
    let indented = |line: &str| format!("{}{line}", " ".repeat(MARGIN));
    [indented(title)].into_iter().chain(rows).chain(ruler.lines().map(indented)).collect()
}
