//! Guesses at the findings of pending parts, for forecasts. They come from the last run of the same files, from parts of
//! the same element that have their findings, and from how a repeat's value has moved.

use super::part::{PendingPart, Question};
use super::{Finding, Findings};

/// The standard normal's quantiles at 1/18, 3/18 and so on. Each stands for a ninth of the futures.
const DEVIATES: [f64; 9] = [-1.59, -0.97, -0.59, -0.28, 0.0, 0.28, 0.59, 0.97, 1.59];
/// How far a guessed count is off, as a deviation of its logarithm. These are judgements, and are not fitted.
const DOUBT_OF_A_PRECEDENT: f64 = 0.25;
const DOUBT_OF_A_TREND: f64 = 0.4;
/// A trend is taken over so many rounds, as convergence mostly slows.
const ROUNDS_OF_A_TREND: usize = 4;

pub struct Guess {
    pub finding: Finding,
    pub ground: Ground,
    /// For equally likely futures, how many times as many tasks the part gives as with this finding.
    pub scales: [f64; 9],
}

/// What a guess rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ground {
    /// A condition is taken to hold, or a repeat without one runs its `most`.
    Given,
    LastRun,
    /// Other rounds, or other points of a sweep.
    Siblings,
    /// How the value in `until` has moved.
    Trend,
    /// Only how many rounds there have been.
    RoundsSoFar,
}

impl PendingPart {
    /// `None` if nothing says what the part will give. `past` are the findings of the last run.
    pub fn guess(&self, findings: &Findings, past: &Findings) -> Option<Guess> {
        let last = past.get(&self.key).filter(|finding| !matches!(finding, Finding::Faulty(_))).cloned();
        let scales = DEVIATES.map(|deviate| (DOUBT_OF_A_PRECEDENT * deviate).exp());
        let (finding, ground) = match (&self.question, last) {
            (Question::NextRound { round, most, has_until, sides, .. }, last) => {
                let others = self.key.rsplit_once('.').map_or("", |(element, _)| element);
                let siblings = findings.with_prefix(&format!("{others}."));
                let siblings = Vec::from_iter(siblings.filter_map(rounds_in_all));
                let precedent = match last.as_ref().and_then(rounds_in_all) {
                    Some(rounds) => Some((rounds, Ground::LastRun)),
                    None => (!siblings.is_empty())
                        .then(|| (siblings.iter().sum::<f64>() / siblings.len() as f64, Ground::Siblings)),
                };
                let (totals, ground) = match has_until {
                    true => total_rounds(*round, sides, precedent)?,
                    false => ([f64::from(*most); 9], Ground::Given),
                };
                let further =
                    totals.map(|total| total.round().clamp(f64::from(*round), f64::from(*most)) - f64::from(*round));
                // Futures with more rounds are scaled from those of the guess, so that needs one.
                let guessed = further[4].max(further[8].min(1.0));
                let finding = Finding::Rounds { done: round + guessed as u32, is_over: true, sides: Vec::new() };
                return Some(Guess { finding, ground, scales: further.map(|rounds| rounds / guessed.max(1.0)) });
            }
            (Question::Input { .. }, _) => {
                return Some(Guess { finding: Finding::Holds, ground: Ground::Given, scales: [1.0; 9] });
            }
            (Question::Condition(..), last) => {
                let ground = if last.is_some() { Ground::LastRun } else { Ground::Given };
                return Some(Guess { finding: last.unwrap_or(Finding::Holds), ground, scales: [1.0; 9] });
            }
            (_, Some(last)) => (last, Ground::LastRun),
            (Question::Expansion(..), None) => return None,
            (Question::Matches { .. } | Question::Values(_), None) => (self.like_siblings(findings)?, Ground::Siblings),
        };
        Some(Guess { finding, ground, scales })
    }

    /// The values that the same element has had last, and fewer of them if they have been getting fewer.
    fn like_siblings(&self, findings: &Findings) -> Option<Finding> {
        let place = format!("/{}:{} ", self.position.line, self.position.column);
        let (start, _) = self.key.split_once(&place)?;
        let common = |key: &str| key.split('/').zip(start.split('/')).take_while(|(one, other)| one == other).count();
        let mut siblings =
            Vec::from_iter(findings.iter().filter_map(|(key, it)| Some((key.split_once(&place)?.0, it))));
        // Those of the same repeat come last, in the order of their rounds.
        siblings.sort_by_key(|&(key, _)| (common(key), key.len(), key));
        let size = |finding: &Finding| match finding {
            Finding::Matches(matches) => matches.len(),
            Finding::Text(text) => text.lines().count(),
            _ => 0,
        };
        let (_, last) = siblings.pop()?;
        let before = siblings.pop().map_or(0, |(_, finding)| size(finding)).max(size(last)).max(1);
        // A table needs its header and a row.
        let kept = (size(last).pow(2) / before).max(2);
        Some(match last {
            Finding::Matches(matches) => Finding::Matches(matches.iter().take(kept).cloned().collect()),
            Finding::Text(text) => Finding::Text(text.split_inclusive('\n').take(kept).collect()),
            _ => return None,
        })
    }
}

fn rounds_in_all(finding: &Finding) -> Option<f64> {
    if let Finding::Rounds { done, is_over: true, .. } = finding { Some((*done).into()) } else { None }
}

/// How many rounds a repeat has in all, in equally likely futures, while that `round` is under way. `sides` are the two
/// numbers that its condition has compared after each earlier round.
fn total_rounds(round: u32, sides: &[(f64, f64)], precedent: Option<(f64, Ground)>) -> Option<([f64; 9], Ground)> {
    let done = f64::from(round - 1);
    let spread = |left: f64, doubt: f64| DEVIATES.map(|deviate| done + (left * (doubt * deviate).exp()).ceil());
    match (precedent.filter(|&(rounds, _)| rounds > done), rounds_to_meet(sides)) {
        (Some((rounds, ground)), _) => Some((spread(rounds - done - 0.5, DOUBT_OF_A_PRECEDENT), ground)),
        (None, Some(left)) => Some((spread(left, DOUBT_OF_A_TREND), Ground::Trend)),
        // With nothing else to go by, the present is as likely to lie in any part of the whole.
        (None, None) if done > 0.0 => {
            Some((std::array::from_fn(|ninth| (done / (1.0 - (ninth as f64 + 0.5) / 9.0)).ceil()), Ground::RoundsSoFar))
        }
        (None, None) => None,
    }
}

/// In how many more rounds the two sides meet, if they go on as they have. `None` unless they draw nearer.
fn rounds_to_meet(sides: &[(f64, f64)]) -> Option<f64> {
    let recent = &sides[sides.len().saturating_sub(ROUNDS_OF_A_TREND)..];
    // What falls towards a small bound, as a loss does, mostly falls by a factor in each round.
    let falls = |&(one, other): &(f64, f64)| one > 0.0 && other > 0.0 && one.min(other) == recent[0].0.min(recent[0].1);
    let is_geometric = recent.iter().all(falls);
    let gap = |&(one, other): &(f64, f64)| if is_geometric { (one / other).ln().abs() } else { (one - other).abs() };
    let (first, last) = (gap(recent.first()?), gap(recent.last()?));
    (last < first).then(|| last / (first - last) * (recent.len() - 1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_rounds_follows_a_precedent_and_else_the_trend() {
        let median = |round, sides: &[(f64, f64)], last: Option<f64>| {
            total_rounds(round, sides, last.map(|rounds| (rounds, Ground::LastRun)))
                .map(|(totals, ground)| (totals[4], ground))
        };
        let halving = [(1.0, 0.01), (0.5, 0.01), (0.25, 0.01)];
        assert_eq!(median(4, &halving, None), Some((8.0, Ground::Trend)), "1/128 is the first below 0.01");
        assert_eq!(median(4, &halving, Some(12.0)), Some((12.0, Ground::LastRun)));
        assert_eq!(median(4, &halving, Some(3.0)), Some((8.0, Ground::Trend)));
        assert_eq!(median(3, &[(10.0, 95.0), (20.0, 95.0)], None), Some((10.0, Ground::Trend)));
        assert_eq!(median(3, &[(1.0, 0.1), (2.0, 0.1)], None), Some((4.0, Ground::RoundsSoFar)));
        assert_eq!(median(1, &[], None), None);
    }
}
