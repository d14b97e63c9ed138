//! `checkpoint`: the files that a task saves, and the signal that asks for them.

use gleaner_model::{Checkpoint, Seconds};

use super::fields::{Fields, Setting};
use crate::xml::template::{Template, fill_files};
use crate::{Problem, Problems, quantity};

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

/// Among the files of `checkpoint`, a signal is written in capitals.
fn is_meant_as_signal(word: &str) -> bool {
    word == word.to_uppercase() && (signal(word).is_ok() || word.starts_with("SIG") && !word.contains('.'))
}

impl CheckpointForm {
    /// `None` if the task saves no checkpoint.
    pub(super) fn read(fields: &mut Fields) -> Option<Self> {
        let mut files = Vec::new();
        let mut signal_among_files = None;
        for word in fields.list("checkpoint") {
            let text = if word.varies() { String::new() } else { word.fill(&[]) };
            if is_meant_as_signal(&text) {
                signal_among_files =
                    fields.problems().record(signal(&text).map_err(|problem| problem.at(&word.position)));
            } else {
                files.push(word);
            }
        }
        let signal = match signal_among_files {
            Some(signal) => Setting::Fixed(Some(signal)),
            None => fields.setting("checkpoint-signal", signal),
        };
        let grace = fields.setting("checkpoint-grace", quantity::positive_duration);
        if !files.is_empty() {
            return Some(Self { files, signal, grace });
        }
        let given = ["checkpoint", "checkpoint-signal", "checkpoint-grace"].iter().find_map(|name| fields.find(name));
        if let Some(given) = given.filter(|given| !given.value.is_empty()) {
            let problem = given.position.problem("no checkpoint file is named");
            fields.problems().error(problem.suggest("write it like checkpoint=\"state.bin SIGUSR1\""));
        }
        None
    }

    pub(super) fn fill(&self, values: &[String], problems: &mut Problems) -> Checkpoint {
        Checkpoint {
            files: fill_files(&self.files, values, problems),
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
