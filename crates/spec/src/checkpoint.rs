//! `checkpoint`: the files that a task saves, and the signal that asks for them.

use gleaner_model::{Checkpoint, Seconds};

use super::fields::{Fields, Setting};
use super::reader::find;
use super::template::Template;
use super::{Problem, Problems, quantity};

const USUAL_GRACE: Seconds = Seconds(30.0);

#[derive(Debug)]
pub(super) struct CheckpointForm {
    files: Vec<Template>,
    signal: Setting<&'static str>,
    grace: Setting<Seconds>,
}

fn signal(text: &str) -> Result<&'static str, Problem> {
    let name = text.trim().to_uppercase();
    let known = Checkpoint::SIGNALS.into_iter().find(|&known| known == name.strip_prefix("SIG").unwrap_or(&name));
    known.ok_or_else(|| {
        Problem::new(format!("`{text}` is not a signal that a task can catch"))
            .suggest_among(&name, Checkpoint::SIGNALS.into_iter())
    })
}

impl CheckpointForm {
    pub(super) fn read(fields: &mut Fields) -> Option<Self> {
        let (mut files, mut named) = (fields.list("checkpoint"), None);
        // Among the files, a signal is written in capitals.
        files.retain(|word| {
            let text = if word.varies() { String::new() } else { word.fill(&[]) };
            let is_signal = text == text.to_uppercase()
                && (signal(&text).is_ok() || text.starts_with("SIG") && !text.contains('.'));
            if is_signal {
                named = fields.reader.problems.keep(signal(&text).map_err(|problem| problem.at(&word.place)));
            }
            !is_signal
        });
        let signal = if named.is_some() { Setting::Fixed(named) } else { fields.setting("checkpoint-signal", signal) };
        let grace = fields.setting("checkpoint-grace", quantity::positive_duration);
        let given = ["checkpoint", "checkpoint-signal", "checkpoint-grace"]
            .into_iter()
            .find_map(|name| find(fields.scope, name));
        if let Some(given) = given.filter(|given| files.is_empty() && !given.value.is_empty()) {
            let problem = given.place.problem("no checkpoint file is named");
            fields.reader.problems.errors.add(problem.suggest("write it like checkpoint=\"state.bin SIGUSR1\""));
        }
        (!files.is_empty()).then_some(Self { files, signal, grace })
    }

    pub(super) fn fill(&self, values: &[String], problems: &mut Problems) -> Checkpoint {
        Checkpoint {
            files: self.files.iter().filter_map(|word| problems.keep(word.files(values))).collect(),
            signal: self.signal.get(values, problems).unwrap_or("TERM").into(),
            grace: self.grace.get(values, problems).unwrap_or(USUAL_GRACE),
        }
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::TaskId;

    use crate::testing::{load, sweep};

    #[test]
    fn the_signal_stands_among_the_files_or_by_itself() {
        for (attributes, signal) in [
            ("checkpoint='state SIGUSR1'", "USR1"),
            ("checkpoint='state' checkpoint-signal='usr2'", "USR2"),
            ("checkpoint='state'", "TERM"),
        ] {
            let task = sweep(&format!("<tasks><task executable='sim' {attributes}/></tasks>")).task(TaskId::new(0));
            let checkpoint = task.checkpoint.unwrap();
            assert_eq!((checkpoint.files.len(), checkpoint.signal.as_str()), (1, signal));
        }
        for attributes in ["checkpoint='USR1'", "checkpoint='state SIGKILL'", "checkpoint-grace='1m'"] {
            assert!(
                load(&format!("<tasks><task executable='sim' {attributes}/></tasks>"), &[], &Default::default())
                    .is_err()
            );
        }
    }
}
