//! The words by which people call a step that works on an earlier step's results.

use std::collections::BTreeSet;
use std::path::Path;

/// Words that mean such a step wherever they stand.
const PLAIN: [&str; 28] = [
    "aggregate",
    "analyse",
    "analysis",
    "analyze",
    "eval",
    "evaluate",
    "evaluation",
    "export",
    "figures",
    "inference",
    "plot",
    "plots",
    "plotting",
    "postprocess",
    "postprocessing",
    "predict",
    "prediction",
    "predictions",
    "report",
    "reports",
    "summaries",
    "summarise",
    "summarize",
    "summary",
    "visualisation",
    "visualise",
    "visualization",
    "visualize",
];
/// Words that may as well name a part of the data or a method, as in `fit.py test` and `sort.py merge`.
const EQUIVOCAL: [&str; 13] = [
    "collect",
    "combine",
    "compare",
    "gather",
    "infer",
    "merge",
    "score",
    "scores",
    "test",
    "testing",
    "valid",
    "validate",
    "validation",
];

/// Those words among the names of some commands.
#[derive(Default)]
pub(super) struct Purposes {
    plain: BTreeSet<&'static str>,
    /// The plain words, and the equivocal ones too.
    all: BTreeSet<&'static str>,
}

impl Purposes {
    /// Only whole words count, since `testnet` is no test. A script that is called just `test` is plainly one.
    pub(super) fn of(program: &str, first_argument: Option<&str>) -> Self {
        let stem = Path::new(program).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let names = format!("{stem} {}", first_argument.unwrap_or_default().to_lowercase());
        let words = BTreeSet::from_iter(names.split(|letter: char| !letter.is_alphabetic()));
        let all = BTreeSet::from_iter(PLAIN.into_iter().chain(EQUIVOCAL).filter(|purpose| words.contains(purpose)));
        let plain = all.iter().copied().filter(|&purpose| PLAIN.contains(&purpose) || purpose == stem).collect();
        Self { plain, all }
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.plain.extend(other.plain);
        self.all.extend(other.all);
    }

    pub(super) fn is_plainly_later_than(&self, other: &Self) -> bool {
        !self.plain.is_subset(&other.all)
    }

    pub(super) fn may_be_later_than(&self, other: &Self) -> bool {
        !self.all.is_subset(&other.all)
    }
}
