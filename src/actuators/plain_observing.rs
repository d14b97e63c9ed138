//! Looking at what a task depends on through plain `sh`, where no agent can do that.

use tokio_util::sync::CancellationToken;

use super::Trouble;
use super::plain::Plain;
use crate::domain::{Meanwhile, Observation, Part, Subject};
use crate::protocol::shell::call;
use crate::protocol::{Exit, Order, Report};

const FUNCTIONS: &str = include_str!("plain_observing.sh");
/// One argument of a command holds at most 128K on Linux.
const SUBJECTS_AT_ONCE: usize = 100;

impl Plain {
    /// How each subject is after `setup`, or `None` where there is no such program or file.
    pub(super) async fn observe(&self, subjects: &[Subject], setup: &str) -> Result<Vec<Option<Observation>>, Trouble> {
        let mut observations = Vec::new();
        for subjects in subjects.chunks(SUBJECTS_AT_ONCE) {
            let script = String::from_iter(subjects.iter().map(|subject| step(subject) + "\n"));
            let printed =
                self.execute(&call("after_setup", [setup, "sh", "-c", &(FUNCTIONS.to_owned() + &script)])).await?;
            let printed = String::from_utf8_lossy(&printed);
            let mut fields = printed.split('\0').map(str::trim);
            for subject in subjects {
                let [path, state, mentions] = [(); 3].map(|()| fields.next().unwrap_or_default());
                observations.push(match subject {
                    Subject::Variable(_) if state.is_empty() => Some(Observation::default()),
                    Subject::Variable(_) => Some(Observation::of_secret(&state.as_bytes()[1..])),
                    _ if path.is_empty() => None,
                    _ => Some(Observation {
                        path: Some(path.into()),
                        reads_parameters: !mentions.is_empty(),
                        ..Observation::of(format!("{}{state}", Observation::CHECKSUM))
                    }),
                });
            }
        }
        Ok(observations)
    }

    /// Runs an attempt, and adds to its report what its subjects were.
    pub(super) async fn run_observed(
        &self,
        order: &Order,
        setup: String,
        stop: &CancellationToken,
    ) -> Result<Report, Trouble> {
        let before = match self.observe(&order.subjects, &setup).await {
            Err(Trouble::Failed(reason)) => return Ok(Report::unstarted(Exit::Refused(reason))),
            observed => observed?,
        };
        let report = self.run(order, setup.clone(), stop).await?;
        Ok(Report { observed: self.parts(&order.subjects, before, &setup).await?, ..report })
    }

    /// The parts of an attempt's provenance, from what its subjects were `before` it ran.
    async fn parts(
        &self,
        subjects: &[Subject],
        before: Vec<Option<Observation>>,
        setup: &str,
    ) -> Result<Vec<Part>, Trouble> {
        let part = |(subject, seen): (&Subject, Option<Observation>)| {
            Some(Part {
                subject: subject.clone(),
                seen: seen.or_else(|| subject.counts_if_absent().then(Observation::default))?,
            })
        };
        let mut parts = Vec::from_iter(subjects.iter().zip(before).filter_map(part));
        let is_watched = |part: &&mut Part| {
            matches!(part.subject, Subject::File(_) | Subject::Matches(_)) || part.is_the_users_program()
        };
        let files = Vec::from_iter(parts.iter_mut().filter(is_watched));
        let after = self.observe(&Vec::from_iter(files.iter().map(|part| part.subject.clone())), setup).await?;
        // A checksum ends with the file's size.
        let size = |seen: &Observation| seen.state.rsplit(' ').next().and_then(|size| size.parse::<u64>().ok());
        for (part, after) in files.into_iter().zip(after) {
            let after = after.unwrap_or_default();
            if !after.is_same_as(&part.seen) {
                let is_written =
                    part.is_absent() || after.path.is_none() || !part.is_source() && size(&after) > size(&part.seen);
                part.seen.meanwhile =
                    if is_written && !part.is_the_users_program() { Meanwhile::Written } else { Meanwhile::Rewritten };
            }
        }
        Ok(parts)
    }
}

/// A line of shell that prints a subject's path, its state, and whether it mentions parameters, each before a NUL.
fn step(subject: &Subject) -> String {
    let quoted = |text: &str| call("", [text]).trim_start().to_owned();
    let word = |text: &str| Subject::expand(text, quoted, |name| format!("\"${{{name}}}\""));
    match subject {
        Subject::Variable(name) => format!("say '' \"${{{name}+=${name}}}\""),
        Subject::Program { name, search } => {
            format!("program {} {}", word(name), word(search.as_deref().unwrap_or("${PATH}")))
        }
        Subject::File(path) => format!("file {}", word(path)),
        Subject::Matches(pattern) => format!("matches {}", word(pattern)),
        Subject::Resident(path) => format!("resident {}", word(path)),
        Subject::Input(_) | Subject::Location(_) | Subject::Setup | Subject::Column(_) => "say".into(),
    }
}
