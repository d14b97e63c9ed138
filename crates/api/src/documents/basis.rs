//! Where a forecast's spread comes from, in words.

/// One source dominates when it gives this share of the variance.
const MOSTLY: f64 = 2.0 / 3.0;

/// Where most of a forecast's spread comes from: a word for programs, and words for people. `None` if the time is certain.
pub fn dominant(cost_share: Option<f64>) -> Option<(&'static str, &'static str)> {
    Some(match cost_share? {
        MOSTLY.. => ("cost", "mostly task cost"),
        share if share <= 1.0 - MOSTLY => ("load", "mostly owner load"),
        _ => ("both", "owner load and task cost alike"),
    })
}

pub fn lines(basis: &str, cost_share: Option<f64>) -> String {
    let spread = dominant(cost_share).map(|(_, words)| format!("Spread: {words}.\n"));
    format!("Basis: {basis}.\n{}", spread.unwrap_or_default())
}
