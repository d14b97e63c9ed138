//! Tasks that are listed one by one have no parameters, so their arguments stand in for those when costs are learned.
//! The tasks of all rounds of a repeat are listed too, with their parameters, so that they share one law of cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use gleaner_model::{Grid, Parameter, ProgramId, Task, TaskId, Values, Workload};

use super::input_sizes::{InputSizes, SizeColumn};
use crate::xml::template;

/// Only so many words of a command are read, and a program has only so many parameters.
const MOST_WORDS: usize = 64;

#[derive(Default)]
pub(super) struct ListedTasks {
    programs: BTreeMap<ProgramId, ListedProgram>,
}

#[derive(Default)]
struct ListedProgram {
    tasks: Vec<TaskId>,
    /// Each argument's value in each task, up to the last that has it.
    arguments: BTreeMap<String, Vec<String>>,
    sizes: SizeColumn,
}

impl ListedTasks {
    pub(super) fn add(&mut self, id: TaskId, program: ProgramId, task: &Task, sizes: &mut InputSizes) {
        let mut words = match task.argv.get(2).filter(|_| task.is_shell) {
            Some(text) => template::split(text).unwrap_or_default(),
            None => task.argv.clone(),
        };
        words.truncate(MOST_WORDS);
        let words = words.get(1..).unwrap_or_default();

        let program = self.programs.entry(program).or_default();
        let variables = task.env.iter().map(|(name, value)| (format!("${name}"), value.as_str()));
        let facts = match &task.params[..] {
            [] => Vec::from_iter(arguments(words).into_iter().chain(variables)),
            params => params.iter().map(|(name, value)| (name.clone(), value.as_str())).collect(),
        };
        for (name, value) in facts {
            if program.arguments.len() < MOST_WORDS || program.arguments.contains_key(&name) {
                let values = program.arguments.entry(name).or_default();
                values.resize(program.tasks.len(), String::new());
                values.push(value.into());
            }
        }
        program.sizes.push(sizes.of(task, words));
        program.tasks.push(id);
    }

    /// Gives each program's tasks the grid of their arguments.
    pub(super) fn describe_in(self, workload: &mut Workload) {
        for ListedProgram { tasks, arguments, sizes } in self.programs.into_values() {
            let parameter = |(name, mut values): (String, Vec<String>)| {
                values.resize(tasks.len(), String::new());
                Parameter { name, stride: 1, values: Values::of(&values) }
            };
            let parameters =
                Vec::from_iter(sizes.into_parameter(1).into_iter().chain(arguments.into_iter().map(parameter)));
            if !parameters.is_empty() {
                workload.set_grid(&tasks, &Arc::new(Grid(parameters)));
            }
        }
    }
}

/// Each argument's name and value. An option is known by its name, so that it may stand anywhere or be left out, and
/// any other word by its place among such words.
fn arguments(words: &[String]) -> Vec<(String, &str)> {
    let is_option = |word: &&String| word.starts_with('-') && word.parse::<f64>().is_err();
    let mut arguments = Vec::new();
    let mut positions = 0;
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        arguments.push(if let Some((name, value)) = word.split_once('=') {
            (name.into(), value)
        } else if is_option(&word) {
            (word.clone(), words.next_if(|next| !is_option(next)).map_or("given", String::as_str))
        } else {
            positions += 1;
            (format!("word {positions}"), word.as_str())
        });
    }
    arguments
}

#[cfg(test)]
mod tests {
    use crate::testing::sweep;

    fn parameters_of(tasks: &str) -> Vec<String> {
        let workload = sweep(&format!("<tasks>{tasks}</tasks>")).workload.clone();
        let texts = workload.demands().iter().map(|demand| demand.needs.grid.as_ref().unwrap().texts(demand.point));
        texts.map(|texts| texts.iter().map(|(name, value)| format!("{name}={value};")).collect()).collect()
    }

    #[test]
    fn options_are_known_by_name_wherever_they_stand() {
        let found = parameters_of(
            "<task executable='sim' arguments='fast --n 10 -v'/>
             <task executable='sim' arguments='--n=20 exact --shift -1'/>",
        );
        assert_eq!(found, ["--n=10;--shift=;-v=given;word 1=fast;", "--n=20;--shift=-1;-v=;word 1=exact;"]);
    }

    #[test]
    fn shell_text_is_read_as_words() {
        let found = parameters_of("<task shell='sleep 1'/><task shell=\"sleep '2.5'\"/>");
        assert_eq!(found, ["word 1=1;", "word 1=2.5;"]);
    }
}
