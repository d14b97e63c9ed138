//! A `<task>` with its defaults applied and its parameters still to be filled in.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use gleaner_model::{Bytes, Certainty, FileRef, Seconds, Task, Work};

use super::checkpoint::CheckpointForm;
use super::fields::{Command, Fields, Setting};
use super::program::command_of;
use super::reader::{Reader, Scope};
use super::template::Template;
use super::wishes::WishForm;
use super::{Position, Problems, quantity};

#[derive(Debug)]
pub(super) struct TaskForm {
    pub(super) place: Position,
    /// Tasks that agree in this are taken to run one program.
    pub(super) program: String,
    pub(super) base: Arc<Path>,
    params: Arc<[String]>,
    heeded: Vec<bool>,
    pub(super) id: Option<Template>,
    command: Command,
    env: Vec<(String, Template)>,
    inputs: Vec<Template>,
    outputs: Vec<Template>,
    stdin: Option<Template>,
    stdout: Option<Template>,
    stderr: Option<Template>,
    wd: Option<Template>,
    timeout: Setting<Seconds>,
    groups: Vec<Template>,
    pub(super) checkpoint: Option<CheckpointForm>,
    pub(super) hosts: Vec<Template>,
    pub(super) after: Vec<Template>,
    pub(super) cost: Setting<(Work, Certainty)>,
    pub(super) host_costs: Vec<(Template, Setting<Seconds>)>,
    pub(super) cpus: Setting<u32>,
    pub(super) memory: Setting<Bytes>,
    pub(super) wish: Option<Box<WishForm>>,
    pub(super) priority: Setting<i32>,
    pub(super) retries: Setting<u32>,
    pub(super) replicate: Setting<bool>,
}

/// A shell reads a leading zero as octal.
fn is_plain_integer(value: &str) -> bool {
    value.parse::<i64>().is_ok_and(|number| number.to_string() == value)
}

fn is_relative_path(program: &str) -> bool {
    program.contains('/') && !program.starts_with(['/', '~'])
}

fn is_heeded(param: &str, scope: &Scope) -> bool {
    let (hole, children) = (format!("{{{param}}}"), scope[0].children.iter().filter(|child| child.name != "env"));
    // This one variable limits where a task can run.
    let variables = scope.iter().flat_map(|element| element.children_named("env"));
    let gpu_lists = variables.filter(|env| env.attributes.iter().any(|it| it.value == gleaner_model::GpuSet::VARIABLE));
    let mut attributes = scope.iter().copied().chain(children).chain(gpu_lists).flat_map(|element| &element.attributes);
    attributes.any(|it| !["arguments", "shell"].contains(&it.name.as_str()) && it.value.contains(&hole))
}

impl TaskForm {
    pub(super) fn read(scope: &Scope, params: Arc<[String]>, base: &Arc<Path>, reader: &mut Reader) -> Self {
        let mut fields = Fields { scope, params: &params, reader };
        // An `id` with no parameter in it cannot be all of a sweep's tasks', so it is the sweep's own, and a group.
        let (sweeps, others): (Vec<_>, Vec<_>) = scope.iter().copied().partition(|element| {
            element.name == "sweep" && element.attribute("id").is_some_and(|id| !id.value.contains('{'))
        });
        let mut id_in = |scope: &Scope| Fields { scope, params: &params, reader: fields.reader }.text("id");
        let (id, names) = (id_in(&others), Vec::from_iter(sweeps.into_iter().filter_map(|sweep| id_in(&[sweep]))));
        Self {
            place: scope[0].place.clone(),
            program: command_of(scope, &params),
            base: base.clone(),
            id,
            command: fields.command(),
            env: fields.env(),
            inputs: fields.list("input"),
            outputs: fields.list("output"),
            stdin: fields.text("stdin"),
            stdout: fields.text("stdout"),
            stderr: fields.text("stderr"),
            wd: fields.text("wd"),
            timeout: fields.setting("timeout", quantity::positive_duration),
            groups: [fields.list("groups"), names].concat(),
            checkpoint: CheckpointForm::read(&mut fields),
            hosts: fields.list("host"),
            after: fields.list("after"),
            cost: fields.setting("cost", quantity::cost),
            host_costs: fields.host_costs(),
            cpus: fields.setting("cpus", quantity::cpus),
            memory: fields.setting("memory", quantity::size),
            wish: WishForm::read(&mut fields),
            priority: fields.setting("priority", quantity::integer),
            retries: fields.setting("retries", quantity::count),
            replicate: fields.setting("replicate", quantity::yes_or_no),
            heeded: params.iter().map(|param| is_heeded(param, scope)).collect(),
            params: params.clone(),
        }
    }

    /// False only if no task has an input or an output.
    pub(super) fn names_files(&self) -> bool {
        self.has_inputs() || self.has_outputs()
    }

    pub(super) fn has_inputs(&self) -> bool {
        let is_sent = |program: &Template| program.varies() || is_relative_path(&program.fill(&[]));
        matches!(&self.command, Command::Program(words) if is_sent(&words[0]))
            || !self.inputs.is_empty()
            || self.stdin.is_some()
    }

    pub(super) fn has_outputs(&self) -> bool {
        !self.outputs.is_empty() || self.stdout.is_some() || self.stderr.is_some()
    }

    /// Whether its tasks can have anything to do with others.
    pub(super) fn has_links(&self) -> bool {
        self.names_files() || self.id.is_some() || !self.after.is_empty() || !self.groups.is_empty()
    }

    pub(super) fn family(&self) -> String {
        self.family_without(&[])
    }

    pub(super) fn family_without(&self, left_out: &[String]) -> String {
        let names = BTreeSet::from_iter(self.params.iter().filter(|it| !left_out.contains(it)).map(String::as_str));
        format!("{}\n{}", self.base.display(), Vec::from_iter(names).join(" "))
    }

    /// False only if the parameter's value is just passed on, and so can be neither wrong nor of use to a scheduler.
    pub(super) fn heeds(&self, param: usize) -> bool {
        let is_computed = matches!(&self.command, Command::Shell(script) if script.evaluated.contains(&param));
        is_computed || self.heeded[param]
    }

    /// The task at `position` in the sweep, with these values for its parameters.
    pub(super) fn fill(&self, position: usize, values: &[String], problems: &mut Problems) -> Task {
        let argv = self.argv(values, problems);
        let mut one_file = |template: &Option<Template>| problems.keep(template.as_ref()?.file(values));
        let (stdin, stdout, stderr) = (one_file(&self.stdin), one_file(&self.stdout), one_file(&self.stderr));
        let program = match &self.command {
            Command::Program(words) if is_relative_path(&argv[0]) => problems.keep(words[0].file(values)),
            _ => None,
        };
        let mut files = |templates: &[Template], implied: [&Option<String>; 2]| {
            let mut files: Vec<FileRef> =
                templates.iter().filter_map(|word| problems.keep(word.files(values))).collect();
            files.extend(implied.into_iter().flatten().map(FileRef::literal));
            files.sort();
            files.dedup();
            files
        };
        let made_up_name = || format!("{}#{}", argv[0].rsplit('/').next().unwrap_or_default(), position + 1);
        Task {
            name: self.id.as_ref().map_or_else(made_up_name, |id| id.fill(values)),
            is_named: self.id.is_some(),
            base: self.base.clone(),
            params: self.params.iter().cloned().zip(values.iter().cloned()).collect(),
            env: self.env.iter().map(|(name, value)| (name.clone(), value.fill(values))).collect(),
            inputs: files(&self.inputs, [&stdin, &program]),
            outputs: files(&self.outputs, [&stdout, &stderr]),
            wd: self.wd.as_ref().map(|wd| wd.fill(values)),
            timeout: self.timeout.get(values, problems),
            groups: self.groups.iter().map(|group| group.fill(values)).collect(),
            checkpoint: self.checkpoint.as_ref().map(|form| form.fill(values, problems)),
            argv,
            // A stored sweep may have a value that bash could run, which `sh` is then left to take as data.
            is_shell: matches!(&self.command, Command::Shell(script) if !values.iter().enumerate().any(|(param, value)| script.could_run(param, value))),
            stdin,
            stdout,
            stderr,
        }
    }

    fn argv(&self, values: &[String], problems: &mut Problems) -> Vec<String> {
        match &self.command {
            Command::Program(words) => {
                let argv: Vec<String> = words.iter().map(|word| word.fill(values)).collect();
                if argv[0].trim().is_empty() {
                    problems.errors.add(words[0].place.problem("`executable` is empty").suggest("name a program"));
                } else if argv[0].contains(' ') && !argv[0].contains('/') {
                    let problem = words[0].place.problem("the program's name has a space in it");
                    problems
                        .warnings
                        .add(problem.suggest("give arguments separately, or the whole line as `shell` or --shell"));
                }
                argv
            }
            Command::Shell(script) => {
                for &param in script.in_arithmetic.iter().filter(|&&param| !is_plain_integer(&values[param])) {
                    let (name, value) = (&self.params[param], &values[param]);
                    let problem = self.place.problem(format!(
                        "`{{{name}}}` stands in shell arithmetic, but `{value}` is not a whole number without leading zeros"
                    ));
                    problems.errors.add(problem.suggest("compute with expr or awk instead"));
                }
                for (param, value) in values.iter().enumerate() {
                    if script.could_run(param, value) && !script.in_arithmetic.contains(&param) {
                        let problem = self.place.problem(format!(
                            "bash could run the command in `{value}`, a value of `{}`, as the `shell` text has arithmetic, subscripts or the like",
                            self.params[param]
                        ));
                        problems.obstacles.add(problem.suggest("give the value to an `executable` as an argument"));
                    }
                }
                vec!["sh".into(), "-c".into(), script.text.clone()]
            }
        }
    }
}
