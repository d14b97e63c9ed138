//! Looking at what a task depends on through plain `sh`, where no agent can do that.

use std::path::Path;

use gleaner_model::{ChangeDuringRun, Observation, ProvenanceEntry, Subject, code_ending, is_of_the_system};
use gleaner_protocol::shell::{call, quote};
use gleaner_protocol::{MOST_SCRIPT_BYTES, ModuleSearch};

use super::runner::ScriptRunner;
use crate::RequestError;

const FUNCTIONS: &str = include_str!("observing.sh");
/// One argument of a command holds at most 128K on Linux.
const SUBJECTS_AT_ONCE: usize = 100;

/// How each subject is after `setup`, or `None` where there is no such program or file.
pub(super) async fn observe(
    runner: &ScriptRunner,
    subjects: &[Subject],
    setup: &str,
) -> Result<Vec<Option<Observation>>, RequestError> {
    let mut observations = Vec::new();
    for subjects in subjects.chunks(SUBJECTS_AT_ONCE) {
        let answers = take_steps(runner, subjects.iter().map(step).collect(), setup).await?;
        for (subject, [path, state, mentions]) in subjects.iter().zip(answers) {
            observations.push(match subject {
                Subject::Variable(_) if state.is_empty() => Some(Observation::default()),
                Subject::Variable(_) => Some(Observation::of_secret(&state.as_bytes()[1..])),
                Subject::Folder(_) if is_of_the_system(path.as_ref()) => None,
                _ if path.is_empty() => None,
                _ => Some(Observation {
                    path: Some(path),
                    reads_parameters: !mentions.is_empty(),
                    ..Observation::of(format!("{}{state}", Observation::CHECKSUM))
                }),
            });
        }
    }
    for (subject, seen) in subjects.iter().zip(&mut observations) {
        if let (Subject::Program { .. } | Subject::File(_), Some(seen)) = (subject, seen) {
            add_modules(runner, seen).await?;
        }
    }
    Ok(observations)
}

/// Adds a script's modules to its observation. It does nothing unless the observation is of a script of the user's.
async fn add_modules(runner: &ScriptRunner, seen: &mut Observation) -> Result<(), RequestError> {
    let Some(path) = seen.path.clone().filter(|path| !is_of_the_system(path.as_ref())) else { return Ok(()) };
    let most_bytes = MOST_SCRIPT_BYTES.to_string();
    let is_code = code_ending(path.as_ref()).is_some().to_string();
    let answer = take_steps(runner, vec![call("script", [&*path, &most_bytes, &is_code])], "").await?.pop();
    let Some([script, _, text]) = answer.filter(|[script, ..]| !script.is_empty()) else { return Ok(()) };
    let mut search = ModuleSearch::new(script.as_ref(), &text);
    loop {
        let candidates = search.take_candidates(SUBJECTS_AT_ONCE);
        if candidates.is_empty() {
            seen.modules = search.finish();
            return Ok(());
        }
        let steps = candidates.iter().map(|path| call("module", [&*path.to_string_lossy(), &most_bytes]));
        for [module, state, text] in take_steps(runner, steps.collect(), "").await? {
            if !module.is_empty() {
                seen.reads_parameters |= text.contains("GLEANER_PARAM");
                search.found(Path::new(&module), state, &text);
            }
        }
    }
}

/// Runs lines of shell in one login, and gives the three fields that each prints.
async fn take_steps(runner: &ScriptRunner, steps: Vec<String>, setup: &str) -> Result<Vec<[String; 3]>, RequestError> {
    let script = FUNCTIONS.to_owned() + &steps.join("\n");
    let printed = runner.execute(&call("after_setup", [setup, "sh", "-c", &script])).await?;
    let printed = String::from_utf8_lossy(&printed);
    let mut fields = printed.split('\0').map(str::trim);
    Ok(steps.iter().map(|_| [(); 3].map(|()| fields.next().unwrap_or_default().to_owned())).collect())
}

/// The parts of an attempt's provenance, from what its subjects were `before` it ran.
pub(super) async fn provenance_after_run(
    runner: &ScriptRunner,
    subjects: &[Subject],
    before: Vec<Option<Observation>>,
    setup: &str,
) -> Result<Vec<ProvenanceEntry>, RequestError> {
    let part = |(subject, seen): (&Subject, Option<Observation>)| {
        Some(ProvenanceEntry {
            subject: subject.clone(),
            seen: seen.or_else(|| subject.counts_if_absent().then(Observation::default))?,
        })
    };
    let mut parts = Vec::from_iter(subjects.iter().zip(before).filter_map(part));
    let is_watched = |part: &&mut ProvenanceEntry| {
        matches!(part.subject, Subject::File(_) | Subject::Folder(_) | Subject::Matches(_))
            || part.is_the_users_program()
    };
    let files = Vec::from_iter(parts.iter_mut().filter(is_watched));
    let after = observe(runner, &Vec::from_iter(files.iter().map(|part| part.subject.clone())), setup).await?;
    // A checksum ends with the file's size.
    let size = |seen: &Observation| seen.state.rsplit(' ').next().and_then(|size| size.parse::<u64>().ok());
    for (part, after) in files.into_iter().zip(after) {
        let after = after.unwrap_or_default();
        if !after.is_same_as(&part.seen) {
            let is_written =
                part.is_absent() || after.path.is_none() || !part.is_source() && size(&after) > size(&part.seen);
            part.seen.meanwhile = if is_written && !part.is_the_users_program() {
                ChangeDuringRun::Written
            } else {
                ChangeDuringRun::Rewritten
            };
        }
    }
    Ok(parts)
}

/// A line of shell that prints a subject's path, its state, and whether it mentions parameters, each before a NUL.
fn step(subject: &Subject) -> String {
    let word = |text: &str| Subject::expand(text, quote, |name| format!("\"${{{name}}}\""));
    match subject {
        Subject::Variable(name) => format!("say '' \"${{{name}+=${name}}}\""),
        Subject::Program { name, search } => {
            format!("program {} {}", word(name), word(search.as_deref().unwrap_or("${PATH}")))
        }
        Subject::File(path) => format!("file {}", word(path)),
        Subject::Folder(path) => format!("folder {}", word(path)),
        Subject::Matches(pattern) => format!("matches {}", word(pattern)),
        Subject::Resident(path) => format!("resident {}", word(path)),
        Subject::Project | Subject::ProjectIncidentals | Subject::ProjectReads => "say".into(),
        Subject::Input(_) | Subject::Location(_) | Subject::Setup | Subject::Environment | Subject::Column(_) => {
            "say".into()
        }
    }
}
