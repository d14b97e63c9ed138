//! A `<task>` with its defaults applied and its parameters still to be filled in.
//!
//! To add an attribute, give it a row in [`ATTRIBUTES`], a field in [`TaskForm`] and a line in [`TaskForm::read`]. Then
//! pass it on in [`TaskForm::fill`] if whoever runs the task needs it, or in [`TaskForm::demand`] if a scheduler does.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use gleaner_model::{Bytes, Certainty, FileRef, GpuSet, HostId, Needs, Seconds, Task, TaskFolder, Timeout, Work};

use super::checkpoint::CheckpointForm;
use super::fields::{CommandForm, Fields, Setting};
use super::folder;
use super::program::command_of;
use super::repeat::{ROUND, names_a_round};
use super::shell::{FilledScript, Script};
use super::split::SplitForm;
use super::usage::warn_of_command;
use crate::hosts::HostIds;
use crate::matching::expression::{ExpressionForm, ExpressionRole};
use crate::matching::requirements::RequirementsForm;
use crate::params::{LIST_SEPARATOR, Param};
use crate::xml::Element;
use crate::xml::placeholder::{advice_on_braces, mentions};
use crate::xml::reader::{Reader, Scope, find};
use crate::xml::template::{Template, fill_files, fill_words};
use crate::{Position, Problems, quantity};

/// What an attribute's value can change.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// The value can change the task's result, but no value is wrong and gleaner only passes it on. So tasks that
    /// differ in nothing else are checked and scheduled as one.
    PassedOn,
    /// The value can change the task's result, and is checked for each task.
    Result,
    /// The value changes only when and where the task runs. A table's column that is used for nothing else may be
    /// edited, and results stand.
    Scheduling,
}

/// Every attribute of `<task>`, in the order in which messages list them. `<sweep>` and `<tasks>` take them as
/// defaults.
const ATTRIBUTES: &[(&str, Effect)] = &[
    ("id", Effect::Result),
    ("executable", Effect::Result),
    ("arguments", Effect::PassedOn),
    ("shell", Effect::PassedOn),
    ("input", Effect::Result),
    ("output", Effect::Result),
    ("stdin", Effect::Result),
    ("stdout", Effect::Result),
    ("stderr", Effect::Result),
    ("expands", Effect::Result),
    ("wd", Effect::Result),
    ("project", Effect::Result),
    ("in-place", Effect::Result),
    ("environment", Effect::Result),
    ("cost", Effect::Scheduling),
    ("host", Effect::Scheduling),
    ("after", Effect::Scheduling),
    ("if", Effect::Scheduling),
    ("groups", Effect::Scheduling),
    ("priority", Effect::Scheduling),
    ("cpus", Effect::Result),
    ("memory", Effect::Result),
    ("gpus", Effect::Result),
    ("timeout", Effect::Scheduling),
    ("retries", Effect::Scheduling),
    ("replicate", Effect::Scheduling),
    ("checkpoint", Effect::Result),
    ("checkpoint-signal", Effect::Result),
    ("checkpoint-grace", Effect::Result),
    ("requires", Effect::Scheduling),
    ("rank", Effect::Scheduling),
    ("uses", Effect::Scheduling),
    ("split", Effect::Result),
    ("split-range", Effect::Result),
    ("record-lines", Effect::Result),
    ("record-start", Effect::Result),
    ("header-lines", Effect::Result),
    ("output-header-lines", Effect::Result),
    ("startup", Effect::Scheduling),
    ("max-chunk", Effect::Scheduling),
];

pub(crate) fn attribute_names() -> impl Iterator<Item = &'static str> + Clone {
    ATTRIBUTES.iter().map(|&(name, _)| name)
}

/// The attributes of a task's children, such as an `<env>`'s `value`, are not listed, and count as `Result`.
fn effect_of(attribute: &str) -> Effect {
    ATTRIBUTES.iter().find(|&&(name, _)| name == attribute).map_or(Effect::Result, |&(_, effect)| effect)
}

#[derive(Debug)]
pub(crate) struct TaskForm {
    position: Position,
    /// The folder that the task's paths are relative to.
    base: Arc<Path>,
    /// Wherever `values` are passed, they are in this order.
    params: Arc<[Param]>,
    /// For each parameter, whether it stands in an attribute that is checked for each task.
    is_checked: Vec<bool>,
    /// The command as it was written. Tasks that agree in this are taken to run one program.
    program: String,
    /// For a line of a file of commands, what its task is called, as in `cmds.txt:17`.
    line_name: Option<String>,

    id: Option<Template>,
    /// For a task in a repeat whose `id` is the same in each round, the index of `{round}`, which is added to that.
    round_for_id: Option<usize>,
    command: CommandForm,
    env: Vec<(String, Template)>,
    inputs: Vec<Template>,
    outputs: Vec<Template>,
    stdin: Option<Template>,
    stdout: Option<Template>,
    stderr: Option<Template>,
    expands: Option<Template>,
    wd: Option<Template>,
    folder: TaskFolder,
    environment: Option<Template>,
    timeout: Setting<Timeout>,
    groups: Vec<Template>,
    checkpoint: Option<CheckpointForm>,
    hosts: Vec<Template>,
    after: Vec<Template>,
    condition: Option<Box<ExpressionForm>>,
    cost: Setting<(Work, Certainty)>,
    host_costs: Vec<(Template, Setting<Seconds>)>,
    cpus: Setting<u32>,
    memory: Setting<Bytes>,
    requirements: Option<Box<RequirementsForm>>,
    priority: Setting<i32>,
    retries: Setting<u32>,
    replicate: Setting<bool>,
    split: Option<Box<SplitForm>>,
}

impl TaskForm {
    /// Reads the `<task>` that `scope` begins with. `envs` are the `<env>` elements that apply to it, outermost first.
    pub(super) fn read(
        scope: &Scope,
        envs: &[&Element],
        params: Arc<[Param]>,
        base: &Arc<Path>,
        line_name: Option<String>,
        reader: &mut Reader,
    ) -> Self {
        // An `id` with no parameter in it cannot be all of a sweep's tasks', so it is the sweep's own, and a group.
        let (named_sweeps, others): (Vec<_>, Vec<_>) = scope.iter().copied().partition(|element| {
            ["sweep", "repeat"].contains(&element.name.as_str())
                && element.attribute("id").is_some_and(|id| !id.value.contains('{'))
        });
        let mut id_in = |scope: &Scope| Fields::new(scope, &params, reader).text("id");
        let id = id_in(&others);
        let sweep_ids = Vec::from_iter(named_sweeps.into_iter().filter_map(|sweep| id_in(&[sweep])));

        warn_of_command(scope, &params, &mut reader.problems);
        let (folder, base) = folder::read(scope, base, reader);
        let condition =
            find(scope, "if").and_then(|it| ExpressionForm::read(it, ExpressionRole::Condition, &params, reader));
        let round = scope.iter().any(|it| it.name == "repeat").then(|| params.iter().position(|it| it.name() == ROUND));
        let round_for_id = round.flatten().filter(|_| id.as_ref().is_some_and(|id| !names_a_round(id)));
        let id_in_all_rounds = id.clone().filter(|_| round_for_id.is_some());
        let mut fields = Fields::new(scope, &params, reader);
        let form = Self {
            position: scope[0].position.clone(),
            base,
            params: params.clone(),
            is_checked: params.iter().map(|param| is_checked(param.name(), scope, envs)).collect(),
            program: command_of(scope, !params.is_empty()),
            line_name,
            id,
            round_for_id,
            command: fields.command(),
            env: fields.env(envs),
            inputs: fields.list("input"),
            outputs: fields.list("output"),
            stdin: fields.text("stdin"),
            stdout: fields.text("stdout"),
            stderr: fields.text("stderr"),
            expands: fields.text("expands"),
            wd: fields.text("wd"),
            folder,
            environment: fields.text("environment"),
            timeout: fields.setting("timeout", quantity::timeout),
            groups: [fields.list("groups"), sweep_ids, Vec::from_iter(id_in_all_rounds)].concat(),
            checkpoint: CheckpointForm::read(&mut fields),
            hosts: fields.list("host"),
            after: fields.list("after"),
            condition: condition.map(Box::new),
            cost: fields.setting("cost", quantity::cost),
            host_costs: fields.host_costs(),
            cpus: fields.setting("cpus", quantity::cpus),
            memory: fields.setting("memory", quantity::size),
            requirements: RequirementsForm::read(&mut fields),
            priority: fields.setting("priority", quantity::integer),
            retries: fields.setting("retries", quantity::count),
            replicate: fields.setting("replicate", quantity::yes_or_no),
            split: SplitForm::read(scope, envs, &mut fields),
        };
        if round.is_some() {
            form.check_outputs_name_a_round(&mut reader.problems);
        }
        form
    }

    /// Two rounds would otherwise write one file, which would show only once the first had run.
    fn check_outputs_name_a_round(&self, problems: &mut Problems) {
        let streams = [&self.stdout, &self.stderr, &self.expands].into_iter().flatten();
        for output in self.outputs.iter().chain(streams).filter(|output| !names_a_round(output)) {
            let problem = output.position.problem("each round would write this output anew");
            problems.error(problem.suggest("put {round} in its name, and read the round before's with {previous}"));
        }
    }

    /// The task with these values for its parameters. Without an `id`, it is called by its program and that `number`.
    pub(super) fn fill(&self, number: impl Display, values: &[String], problems: &mut Problems) -> Task {
        let (argv, mut env) = self.command(values, problems);
        env.extend(self.env.iter().filter_map(|(name, value)| Some((name.clone(), value.given(values)?.fill(values)))));
        let text = |template: &Option<Template>| Some(template.as_ref()?.given(values)?.fill(values));
        let mut one_file =
            |template: &Option<Template>| problems.record(template.as_ref()?.given(values)?.file(values));
        let stdin = one_file(&self.stdin);
        let stdout = one_file(&self.stdout);
        let stderr = one_file(&self.stderr);
        let expands = one_file(&self.expands);
        let program = match &self.command {
            CommandForm::Program(words) if is_relative_path(&argv[0]) => problems.record(words[0].relative(&argv[0])),
            _ => None,
        };
        let is_shell = match &self.command {
            // A stored sweep may have a value that bash could run, which `sh` is then left to take as data.
            CommandForm::Shell(script) => script.runnable(values).next().is_none(),
            CommandForm::Program(_) => false,
        };
        let made_up_name = || match &self.line_name {
            Some(line) if self.params.is_empty() => line.clone(),
            Some(line) => format!("{line}#{number}"),
            None => format!("{}#{number}", argv[0].rsplit('/').next().unwrap_or_default()),
        };
        let id = text(&self.id).map(|id| match self.round_for_id {
            Some(round) => format!("{id}-{}", values[round]),
            None => id,
        });
        let own_values = self.params.iter().zip(values).filter(|(param, _)| !param.is_gathered());
        let mut task = Task {
            is_named: id.is_some(),
            name: id.unwrap_or_else(made_up_name),
            base: self.base.clone(),
            params: own_values.map(|(param, value)| (param.name().to_owned(), value.clone())).collect(),
            env,
            inputs: files(&self.inputs, &[&stdin, &program], values, problems),
            outputs: files(&self.outputs, &[&stdout, &stderr, &expands], values, problems),
            wd: match self.folder {
                TaskFolder::Own => text(&self.wd),
                TaskFolder::Project => None,
                TaskFolder::InPlace => Some(".".into()),
            },
            folder: self.folder,
            environment: text(&self.environment).filter(|file| !file.is_empty()),
            timeout: self.timeout.get(values, problems),
            groups: fill_words(&self.groups, values),
            checkpoint: self.checkpoint.as_ref().map(|form| form.fill(values, problems)),
            argv,
            is_shell,
            stdin,
            stdout,
            stderr,
            split: None,
        };
        if let Some(split) = &self.split {
            split.fill(&mut task, values, &self.position, problems);
            task.inputs = files(&self.inputs, &[&task.stdin, &program], values, &mut Problems::default());
        }
        task
    }

    pub(crate) fn is_split(&self) -> bool {
        self.split.is_some()
    }

    /// The values with those of `{first}` and `{last}` as the `bounds` say, or else as the task's range does.
    pub(super) fn with_bounds<'a>(&self, values: &'a [String], bounds: Option<(i64, i64)>) -> Cow<'a, [String]> {
        self.split.as_ref().map_or(values.into(), |split| split.with_bounds(values, bounds))
    }

    /// The cost and the needs of the `task` that [`Self::fill`] made from these values. What depends on other tasks or
    /// on hosts' attributes is left for expansion to add.
    pub(super) fn demand(
        &self,
        task: &Task,
        values: &[String],
        hosts: &HostIds,
        problems: &mut Problems,
    ) -> (Work, Needs) {
        let mut allowed = BTreeSet::new();
        for word in &self.hosts {
            word.for_each_word(values, |values| allowed.extend(hosts.named_by(word, values, problems)));
        }
        let host_costs = self.host_costs(values, hosts, problems);
        let (cost, certainty) = match self.cost.get(values, problems) {
            // A bare number has no scale to set beside times, so the times stand alone.
            None | Some((_, Certainty::Relative)) if !host_costs.is_empty() => {
                let total: Work = host_costs.iter().map(|(_, time)| Work(time.0)).sum();
                (total * (1.0 / host_costs.len() as f64), Certainty::Exact)
            }
            None => (Work(1.0), Certainty::Relative),
            Some(stated) => stated,
        };
        let replicate = self.replicate.get(values, problems);
        let needs = Needs {
            certainty,
            host_costs,
            hosts: (!allowed.is_empty()).then(|| Vec::from_iter(allowed)),
            cpus: self.cpus.get(values, problems).unwrap_or(1),
            memory: self.memory.get(values, problems).unwrap_or_default(),
            priority: self.priority.get(values, problems).unwrap_or(0),
            retries: self.retries.get(values, problems).unwrap_or(0),
            may_copy: replicate == Some(true),
            // A task that runs in place would find the files that its stopped attempt left half written.
            may_restart: replicate.is_none() && task.wd.is_none(),
            may_move: task.checkpoint.is_some() && task.wd.is_none(),
            checkpoint_grace: task.checkpoint.as_ref().map(|checkpoint| checkpoint.grace),
            division: self
                .split
                .as_ref()
                .map(|split| split.division(task.timeout.and_then(Timeout::fixed), values, problems)),
            ..Needs::default()
        };
        (cost, needs)
    }

    /// The times that `<cost>` elements give, sorted by host. Of two for one host, the later holds.
    fn host_costs(&self, values: &[String], hosts: &HostIds, problems: &mut Problems) -> Vec<(HostId, Seconds)> {
        let mut costs = BTreeMap::new();
        for (host, cost) in &self.host_costs {
            if let Some(host) = hosts.named_by(host, values, problems)
                && let Some(cost) = cost.get(values, problems)
            {
                costs.insert(host, cost);
            }
        }
        Vec::from_iter(costs)
    }

    /// The task's `argv`, and the variables that it refers to beside those of the parameters.
    fn command(&self, values: &[String], problems: &mut Problems) -> (Vec<String>, Vec<(String, String)>) {
        match &self.command {
            CommandForm::Program(words) => {
                let mut argv = fill_words(words, values);
                argv.resize(argv.len().max(1), String::new());
                if argv[0].trim().is_empty() {
                    let problem = words[0].position.problem("the program's name is empty").suggest("name a program");
                    problems.error(words[0].with_cell(values, problem));
                } else if argv[0].contains(' ') && !argv[0].contains('/') {
                    let problem =
                        words[0].position.problem(format!("the program's name has a space in it: `{}`", argv[0]));
                    problems
                        .warn(problem.suggest("give arguments separately, or the whole line as `shell` or --shell"));
                }
                (argv, Vec::new())
            }
            CommandForm::Shell(script) => {
                self.check_values_are_data(script, values, problems);
                let FilledScript { text, variables } = script.fill(values);
                (vec!["sh".into(), "-c".into(), text], variables)
            }
        }
    }

    /// Refuses values that a shell could take for code where the script uses them.
    fn check_values_are_data(&self, script: &Script, values: &[String], problems: &mut Problems) {
        for placeholder in &script.in_arithmetic {
            let Some(value) = placeholder.values(values).find(|value| !is_plain_integer(value)) else { continue };
            let name = placeholder.param().name();
            let problem = self.position.problem(format!(
                "`{{{name}}}` stands in shell arithmetic, but `{value}` is not a whole number without leading zeros"
            ));
            problems.error(problem.suggest("compute with expr or awk instead"));
        }
        for (placeholder, value) in script.runnable(values) {
            if script.in_arithmetic.iter().all(|other| other.index() != placeholder.index()) {
                let problem = self.position.problem(format!(
                    "bash could run the command in `{value}`, a value of `{}`, as the `shell` text has arithmetic, \
                     subscripts or the like",
                    placeholder.param().name()
                ));
                problems.obstacle(
                    problem.suggest("run a program or script without a shell, and give it the value as an argument"),
                );
            }
        }
    }

    pub(crate) fn position(&self) -> &Position {
        &self.position
    }

    /// Where to report a problem with one of the task's files. For a sweep of flags, that is the flag which names it.
    pub(crate) fn position_of(&self, file: &FileRef, values: &[String]) -> &Position {
        let streams = [&self.stdin, &self.stdout, &self.stderr].into_iter().flatten();
        let mut flags = self.inputs.iter().chain(&self.outputs).chain(streams).filter(|word| word.position.is_flag());
        let names_it =
            |word: &&Template| fill_files(slice::from_ref(word), values, &mut Problems::default()).contains(file);
        flags.find(names_it).map_or(&self.position, |word| &word.position)
    }

    /// What to do about a text of the task's, such as an output, that another of the form's tasks has too. `other` are
    /// that one's values.
    pub(crate) fn advice_on_clash(&self, text: &str, values: &[String], other: &[String]) -> Option<String> {
        if let Some(advice) = advice_on_braces(text, &self.params) {
            return Some(advice);
        }
        let pairs = self.params.iter().zip(values.iter().zip(other));
        let differing = Vec::from_iter(pairs.filter(|(_, (own, other))| own != other).map(|(param, _)| param.name()));
        let Some(name) = differing.first() else {
            return Some("their parameters have the same values, so remove the value or row that is repeated".into());
        };
        let read = self
            .inputs
            .iter()
            .flat_map(Template::placeholders)
            .map(|it| it.param().name())
            .find(|it| differing.contains(it));
        let gather = read.unwrap_or(name);
        let or_gather = format!("for one task that gathers them all, write `{{{gather}:all}}` for `{{{gather}}}`");
        Some(format!("put `{{{name}}}` in it; or, {or_gather}"))
    }

    /// What may be why one of the task's inputs does not exist: braces that are no placeholder, or a table's cell.
    pub(crate) fn origin_of(&self, input: &FileRef, values: &[String]) -> Option<String> {
        let given = self.inputs.iter().chain(&self.stdin).flat_map(Template::placeholders);
        let cells = given.flat_map(|it| values[it.index()].split(LIST_SEPARATOR).map(move |value| (it.param(), value)));
        let cells = cells.filter(|(_, value)| !value.is_empty() && input.path.contains(value));
        let cell = cells.max_by_key(|(_, value)| value.len()).and_then(|(param, value)| param.cell(value));
        advice_on_braces(&input.path, &self.params).or(cell.map(|cell| format!("its name comes {cell}")))
    }

    pub(crate) fn is_a_line(&self) -> bool {
        self.line_name.is_some()
    }

    pub(crate) fn base(&self) -> &Arc<Path> {
        &self.base
    }

    pub(crate) fn folder(&self) -> TaskFolder {
        self.folder
    }

    pub(crate) fn program(&self) -> &str {
        &self.program
    }

    pub(crate) fn id(&self) -> Option<&Template> {
        self.id.as_ref()
    }

    pub(crate) fn after(&self) -> &[Template] {
        &self.after
    }

    pub(crate) fn condition(&self) -> Option<&ExpressionForm> {
        self.condition.as_deref()
    }

    pub(crate) fn expands(&self) -> Option<&Template> {
        self.expands.as_ref()
    }

    /// The output whose tasks join the sweep, for the task with these values.
    pub(super) fn expanded_file(&self, values: &[String]) -> Option<String> {
        self.expands.as_ref()?.given(values)?.file(values).ok()
    }

    /// The names that stand for all of the form's tasks in a condition: its groups, and its id without the parameters.
    pub(crate) fn common_names(&self) -> BTreeSet<String> {
        self.id.iter().chain(&self.groups).map(Template::stem).filter(|name| !name.is_empty()).collect()
    }

    pub(crate) fn has_param(&self, name: &str) -> bool {
        self.params.iter().any(|param| param.name() == name && !param.is_gathered())
    }

    /// The words of `input`, each with the files that it names for these values.
    pub(crate) fn inputs_as_written(&self, values: &[String]) -> Vec<(&Template, FileRef)> {
        let files = |word| fill_files(slice::from_ref(word), values, &mut Problems::default());
        self.inputs.iter().flat_map(|word| files(word).into_iter().map(move |file| (word, file))).collect()
    }

    pub(super) fn requirements(&self) -> Option<&RequirementsForm> {
        self.requirements.as_deref()
    }

    /// `None` if the form has no `environment`, and otherwise whether that depends on parameters.
    pub(crate) fn environment_varies(&self) -> Option<bool> {
        self.environment.as_ref().map(Template::varies)
    }

    pub(crate) fn has_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// False only if none of the form's tasks has an input or an output.
    pub(crate) fn names_files(&self) -> bool {
        self.has_inputs() || self.has_outputs()
    }

    pub(crate) fn has_inputs(&self) -> bool {
        let is_sent = |program: &Template| program.varies() || is_relative_path(&program.fill(&[]));
        matches!(&self.command, CommandForm::Program(words) if is_sent(&words[0]))
            || !self.inputs.is_empty()
            || self.stdin.is_some()
            || self.split.as_ref().is_some_and(|split| split.reads_a_file())
    }

    pub(crate) fn has_outputs(&self) -> bool {
        !self.outputs.is_empty() || self.stdout.is_some() || self.stderr.is_some() || self.expands.is_some()
    }

    /// Whether the form's tasks can wait for others, or be waited for.
    pub(super) fn may_have_dependencies(&self) -> bool {
        self.names_files()
            || self.id.is_some()
            || !self.after.is_empty()
            || !self.groups.is_empty()
            || self.condition.is_some()
    }

    /// False only if the parameter's value is just passed on, and so can be neither wrong nor of use to a scheduler.
    pub(super) fn is_relevant(&self, param: usize) -> bool {
        let is_evaluated = matches!(&self.command, CommandForm::Shell(script) if script.evaluated.iter().any(|it| it.index() == param));
        is_evaluated || self.is_checked[param]
    }

    /// The form's folder and the sorted names of its parameters. This is a stored format.
    pub(crate) fn family(&self) -> String {
        self.family_without(&[])
    }

    pub(crate) fn family_without(&self, left_out: &[String]) -> String {
        let names = self.params.iter().filter(|param| !param.is_gathered()).map(Param::name);
        let names = BTreeSet::from_iter(names.filter(|&name| left_out.iter().all(|other| other != name)));
        format!("{}\n{}", self.base.display(), Vec::from_iter(names).join(" "))
    }
}

/// The files that the templates name and those that other attributes imply, sorted and without repeats.
fn files(
    templates: &[Template],
    implied: &[&Option<String>],
    values: &[String],
    problems: &mut Problems,
) -> Vec<FileRef> {
    let mut files = fill_files(templates, values, problems);
    files.extend(implied.iter().copied().flatten().map(FileRef::literal));
    files.sort();
    files.dedup();
    files
}

/// A shell reads a leading zero as octal.
fn is_plain_integer(value: &str) -> bool {
    value.parse::<i64>().is_ok_and(|number| number.to_string() == value)
}

fn is_relative_path(program: &str) -> bool {
    program.contains('/') && !program.starts_with(['/', '~'])
}

/// Whether the parameter stands in an attribute whose value is more than passed on.
fn is_checked(param: &str, scope: &Scope, envs: &[&Element]) -> bool {
    let children = scope[0].children.iter().filter(|child| child.name != "env");
    // Of all variables, only this one limits where a task can run.
    let gpu_lists = envs.iter().copied().filter(|env| env.attributes.iter().any(|it| it.value == GpuSet::VARIABLE));
    let mut attributes = scope.iter().copied().chain(children).chain(gpu_lists).flat_map(|element| &element.attributes);
    attributes.any(|it| mentions(&it.value, param) && effect_of(&it.name) != Effect::PassedOn)
}

/// Whether the parameter, or the variable that carries it, stands in an attribute that can change what the task gives.
pub(super) fn affects_result(param: &str, scope: &Scope, envs: &[&Element]) -> bool {
    let variable = Task::variable_for(param);
    let mut attributes = scope.iter().chain(envs).flat_map(|element| &element.attributes);
    attributes.any(|it| {
        (mentions(&it.value, param) || it.value.contains(&variable)) && effect_of(&it.name) != Effect::Scheduling
    })
}
