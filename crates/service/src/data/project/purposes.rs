//! The words by which people call the steps of a pipeline, and the order in which those steps come.

use std::path::Path;

/// A step reads what those of earlier stages have written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Fetch,
    Prepare,
    /// The main work, which is also what a command with none of these words does.
    #[default]
    Compute,
    Predict,
    Evaluate,
    Present,
}

/// Each stage's words, with spaces between them.
const WORDS: [(Stage, &str); 6] = [
    (Stage::Fetch, "download fetch"),
    (Stage::Prepare, "init prep prepare preprocess preprocessing setup"),
    (Stage::Compute, "fit simulate train training"),
    (Stage::Predict, "infer inference predict prediction predictions test testing valid validate validation"),
    (Stage::Evaluate, "aggregate collect combine eval evaluate evaluation gather merge postprocess score scores"),
    (
        Stage::Present,
        "analyse analysis analyze compare export figures plot plots plotting report reports summaries summarise \
         summarize summary visualisation visualise visualization visualize",
    ),
];
/// Those that may as well name a part of the data, as in `fit.py test`.
const DATA_PARTS: [&str; 5] = ["test", "testing", "valid", "validate", "validation"];
/// Those that may as well name a method, as in `sort.py merge`.
const METHODS: [&str; 8] = ["collect", "combine", "compare", "gather", "infer", "merge", "score", "scores"];
/// The options whose value says which step is to run.
const MODE_OPTIONS: [&str; 8] = ["action", "cmd", "command", "mode", "phase", "stage", "step", "task"];

/// Which step a command is, as far as its words show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Purpose {
    pub(super) stage: Stage,
    /// The word that shows it. The main work has none, as it goes by many names.
    pub(super) word: Option<&'static str>,
    pub(super) doubt: Option<Doubt>,
}

/// What else a word may stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    DataPart,
    Method,
    /// A flag such as `--eval` may ask for that step beside the main work.
    Addition,
}

impl Purpose {
    /// What the arguments say wins over the program's name, as in `train.py evaluate`.
    pub(super) fn of(program: &str, subcommand: Option<&str>, arguments: &[String]) -> Self {
        let stem = Path::new(program).file_stem().unwrap_or_default().to_string_lossy();
        // A script that is called just `test` or `merge` is plainly that step.
        let in_name = Self::in_text(&stem)
            .map(|purpose| Self { doubt: purpose.doubt.filter(|_| purpose.word != Some(&*stem)), ..purpose });
        let in_flags = || {
            let flags = arguments.iter().filter_map(|word| word.strip_prefix('-')).filter_map(Self::in_flag);
            flags
                .filter(|purpose| purpose.stage > in_name.unwrap_or_default().stage)
                .min_by_key(|purpose| purpose.doubt)
        };
        let in_arguments = subcommand.and_then(Self::in_text).or_else(|| Self::in_mode(arguments)).or_else(in_flags);
        in_arguments.or(in_name).unwrap_or_default()
    }

    /// Only whole words count, since `testnet` is no test. The first decides, as in `train_and_eval` and `plot_fit`.
    fn in_text(text: &str) -> Option<Self> {
        text.to_lowercase().split(|letter: char| !letter.is_alphabetic()).find_map(Self::called)
    }

    fn called(word: &str) -> Option<Self> {
        let mut known = WORDS.into_iter().flat_map(|(stage, words)| words.split(' ').map(move |word| (stage, word)));
        let (stage, word) = known.find(|&(_, known)| known == word)?;
        let doubt = DATA_PARTS.contains(&word).then_some(Doubt::DataPart);
        let doubt = doubt.or(METHODS.contains(&word).then_some(Doubt::Method));
        Some(Self { stage, word: (stage != Stage::Compute).then_some(word), doubt })
    }

    /// As in `--mode eval` and `mode=eval`.
    fn in_mode(arguments: &[String]) -> Option<Self> {
        arguments.iter().enumerate().find_map(|(index, word)| {
            let (option, value) = word.split_once('=').or_else(|| Some((word, arguments.get(index + 1)?)))?;
            MODE_OPTIONS.contains(&option.trim_start_matches('-')).then(|| Self::in_text(value))?
        })
    }

    /// As in `--eval-only` and `--do_eval`, but not `--eval-every` or `--no-plot`.
    fn in_flag(flag: &str) -> Option<Self> {
        match Vec::from_iter(flag.split(['-', '_']).filter(|&word| !word.is_empty() && word != "do"))[..] {
            [word, "only"] | ["only", word] => Some(Self { doubt: None, ..Self::called(word)? }),
            [word] => Some(Self { doubt: Some(Doubt::Addition), ..Self::called(word)? }),
            _ => None,
        }
    }

    /// Whether a step of this purpose may build on one of that. Two of one stage may, if they are called differently.
    pub(super) fn follows(self, other: Self) -> bool {
        self.stage > other.stage || self.stage == other.stage && self.word != other.word
    }
}
