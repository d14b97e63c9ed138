//! A sweep given by flags. They become the tree that a file would, so the two cannot differ.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Rules;
use crate::params::sample::DISTRIBUTIONS;
use crate::params::value_list::{self, ListItem};
use crate::problem::nearest;
use crate::xml::template::{escape_variables, join};
use crate::xml::{Attribute, Element};
use crate::{Position, Problem, Problems, quantity};

/// The flags of `gleaner run` that stand for XML, each as it would be typed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Flags)]
pub struct CommandLine {
    /// Each is `local` or an ssh server, with an optional `CPUS/` before it.
    pub hosts: Vec<String>,
    pub ssh_config: Option<String>,
    pub setup: Option<String>,
    /// Each is `NAME=VALUES`.
    pub params: Vec<String>,
    pub tables: Vec<String>,
    /// Patterns such as `reads/{sample}_R1.fq.gz`, which give a parameter for each name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<String>,
    /// How many points to draw from those `params` that are distributions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_seed: Option<String>,
    /// The encoding of the tables, of `commands`, and of files that `params` name with `@`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub stdout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// Each is `NAME=VALUE`, or a name alone for the submitter's value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    /// As `project="."`: tasks run in a snapshot of the folder, and what they write comes back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub project: bool,
    /// As `in-place="yes"`: tasks run in the folder itself, which the hosts share.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// A `requirements.txt`, a `pyproject.toml`, a conda `environment.yml` or an Apptainer image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    pub cost: Option<String>,
    pub timeout: Option<String>,
    pub retries: Option<String>,
    pub gpus: Option<String>,
    pub requires: Option<String>,
    pub checkpoint: Option<String>,
    /// As `replicate="yes"`: copies of a task may run side by side.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replicate: bool,
    /// A file whose records are divided into chunks. Each is a task's standard input, and what they print is joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
    /// The same for a range of whole numbers, such as `1..1000000`. Each chunk gets `{first}` and `{last}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_lines: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_start: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_lines: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_header_lines: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_chunk: Option<String>,
    /// A file with a task on each line. `-` stands for `/dev/stdin`, whose text then has to be among the `texts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<String>,
    pub shell: Option<String>,
    pub command: Vec<String>,
}

/// An attribute for each flag that was given. Each row is a flag, the attribute that it stands for, and its value.
fn settings<const N: usize>(flags: [(&str, &str, &Option<String>); N]) -> Vec<Attribute> {
    flags.into_iter().filter_map(|(flag, name, value)| Some(attribute(flag, name, value.as_ref()?))).collect()
}

impl CommandLine {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_command(&self) -> bool {
        !self.command.is_empty() || self.shell.is_some() || self.commands.is_some()
    }

    pub(crate) fn document(&self, rules: Rules, problems: &mut Problems) -> Element {
        let mut root = element("apst", "--", []);
        root.children.push(self.compute());
        root.children.extend(self.tasks(rules, problems));
        root
    }

    fn compute(&self) -> Element {
        let mut compute = element("compute", "--hosts", []);
        compute.attributes =
            settings([("--ssh-config", "config", &self.ssh_config), ("--setup", "setup", &self.setup)]);
        for entry in &self.hosts {
            let (cpus, server) = match entry.split_once('/') {
                Some((cpus, server)) if cpus.bytes().all(|digit| digit.is_ascii_digit()) => (Some(cpus), server),
                _ => (None, entry.as_str()),
            };
            let is_local = ["local", ":"].contains(&server);
            let mut host = element("host", "--hosts", [("id", if is_local { "local" } else { server })]);
            if let Some(cpus) = cpus {
                host.attributes.push(attribute("--hosts", "cpus", cpus));
            }
            if !is_local {
                host.children.push(element("ssh", "--hosts", [("server", server)]));
            }
            compute.children.push(host);
        }
        compute
    }

    /// The `<tasks>` element, or `None` if there is no command.
    fn tasks(&self, rules: Rules, problems: &mut Problems) -> Option<Element> {
        let mut sweep = self.axes(rules, problems);
        sweep.children.extend(self.env.iter().map(|text| env(text)));
        sweep.children.push(self.task());
        self.add_encoding(&mut sweep, problems);
        self.check_units(problems);
        if !self.has_command() {
            let task = sweep.children.pop()?;
            let first_attribute = task.attributes.first().map(|attribute| &attribute.position);
            if let Some(first) = first_attribute.or(sweep.children.first().map(|child| &child.position)) {
                let problem = first.problem("this describes tasks, but there is no command");
                problems.error(problem.suggest("give one after `--`; for tasks in a file, set it in the file"));
            }
            return None;
        }
        Some(Element { children: vec![sweep], ..element("tasks", "--", []) })
    }

    fn task(&self) -> Element {
        let list = |words: &[String]| (!words.is_empty()).then(|| join(words));
        let mut task = element("task", if self.shell.is_some() { "--shell" } else { "-- COMMAND" }, []);
        task.attributes = settings([
            ("--stdout", "stdout", &self.stdout),
            ("--stderr", "stderr", &self.stderr),
            ("--cpus", "cpus", &self.cpus),
            ("--memory", "memory", &self.memory),
            ("--environment", "environment", &self.environment),
            ("--project", "project", &self.project.then(|| ".".into())),
            ("--in-place", "in-place", &self.in_place.then(|| "yes".into())),
            ("--cost", "cost", &self.cost),
            ("--timeout", "timeout", &self.timeout),
            ("--retries", "retries", &self.retries),
            ("--gpus", "gpus", &self.gpus),
            ("--requires", "requires", &self.requires),
            ("--checkpoint", "checkpoint", &self.checkpoint),
            ("--replicate", "replicate", &self.replicate.then(|| "yes".into())),
            ("--split", "split", &self.split),
            ("--split-range", "split-range", &self.split_range),
            ("--record-lines", "record-lines", &self.record_lines),
            ("--record-start", "record-start", &self.record_start),
            ("--header-lines", "header-lines", &self.header_lines),
            ("--output-header-lines", "output-header-lines", &self.output_header_lines),
            ("--startup", "startup", &self.startup),
            ("--max-chunk", "max-chunk", &self.max_chunk),
            ("--commands", "commands", &self.commands),
            ("--shell", "shell", &self.shell),
            ("--input", "input", &list(&self.inputs)),
            ("--output", "output", &list(&self.outputs)),
            ("-- COMMAND", "executable", &self.command.first().cloned()),
            ("-- COMMAND", "arguments", &self.command.get(1..).and_then(list)),
        ]);
        task
    }

    /// A `<sweep>` with the parameters and tables, and no task yet.
    fn axes(&self, rules: Rules, problems: &mut Problems) -> Element {
        let mut sweep = element("sweep", "--param", []);
        sweep
            .children
            .extend(self.params.iter().filter_map(|text| param(text, self.sample.is_some(), rules, problems)));
        if let Some(count) = &self.sample {
            let is_sampled = |param: &Element| DISTRIBUTIONS.iter().any(|name| param.attribute(name).is_some());
            let place = sweep.children.iter().position(is_sampled).unwrap_or(0);
            let mut sample = element("sample", "--sample", [("count", count)]);
            sample.attributes.extend(settings([("--sample-seed", "seed", &self.sample_seed)]));
            sample.children.extend(sweep.children.extract_if(.., |param| is_sampled(param)));
            sweep.children.insert(place, sample);
        } else if self.sample_seed.is_some() {
            problems.error(Position::whole("--sample-seed").problem("nothing is sampled").suggest("add --sample N"));
        }
        sweep.children.extend(self.tables.iter().map(|file| element("table", "--table", [("file", file.as_str())])));
        sweep
            .children
            .extend(self.matches.iter().map(|text| element("match", "--match", [("pattern", text.as_str())])));
        sweep
    }

    /// Gives `--encoding` to each of the sweep's children that reads a file.
    fn add_encoding(&self, sweep: &mut Element, problems: &mut Problems) {
        let Some(encoding) = &self.encoding else { return };
        let reads_file =
            |child: &&mut Element| ["file", "lines", "commands"].iter().any(|it| child.attribute(it).is_some());
        let mut is_used = false;
        for child in sweep.children.iter_mut().filter(reads_file) {
            child.attributes.push(attribute("--encoding", "encoding", encoding));
            is_used = true;
        }
        if !is_used {
            let problem =
                Position::whole("--encoding").problem("there is no --table, --commands or --param NAME=@FILE");
            problems.error(problem.suggest("in XML, give `encoding` to the <table>, <param>, <task> or <trace>"));
        }
    }

    /// A bare number is a valid cost and a valid size, but hardly the one that was meant.
    fn check_units(&self, problems: &mut Problems) {
        let bare = |text: &Option<String>| quantity::number(text.as_ref()?).ok().filter(|&number| number > 0.0);
        if let Some(cost) = bare(&self.cost) {
            let message =
                format!("`{cost}` has no unit, so it is only a proportion between tasks, and gives no forecast");
            problems.warn(Position::whole("--cost").problem(message).suggest(format!("give a unit, as in {cost}s")));
        }
        if let Some(bytes) = bare(&self.memory).filter(|&bytes| bytes < 1e6) {
            let problem =
                Position::whole("--memory").problem(format!("`{bytes}` has no unit, and would be {bytes} bytes"));
            problems.error(problem.suggest(format!("give a unit, as in {bytes}M or {bytes}G")));
        }
    }
}

fn env(text: &str) -> Element {
    let flag = format!("--env {}", text.split('=').next().unwrap_or_default());
    if let Some((name, value)) = text.split_once('=') {
        return element("env", &flag, [("name", name), ("value", value)]);
    }
    let mut env = element("env", &flag, [("name", text)]);
    env.attributes.push(Attribute::new("value", format!("${{{text}}}"), Position::whole(&flag)));
    env
}

fn param(text: &str, may_be_sampled: bool, rules: Rules, problems: &mut Problems) -> Option<Element> {
    let flag = &format!("--param {text}");
    let position = Position::whole(flag);
    let malformed = || position.problem("there is no `=`").suggest("write it like x=1..9 or x=a,b,c");
    let (name, values) = problems.record(text.split_once('=').ok_or_else(malformed))?;
    let mut param = element("param", flag, [("name", name)]);
    let mut set = |name, value: &str| param.attributes.push(attribute(flag, name, value));
    if may_be_sampled && let Some(problem) = misspelled_distribution(values) {
        problems.error(problem.at(&position));
    }
    let row_range = value_list::as_row_range(values).filter(|_| rules.are_extended());
    if let Some(file) = values.strip_prefix('@') {
        set("lines", file);
    } else if let Some((range, step)) = value_list::as_range(values, rules).or(row_range) {
        set("range", range);
        if let Some(step) = step {
            set("step", step);
        }
    } else if rules.are_strict() {
        // A faulty parameter stays, with no values, so that its tasks can still be checked.
        let (source, value) = match distribution(values, may_be_sampled).filter(|_| rules.are_extended()) {
            Some(("choice", choices)) => ("choice", words(choices, &position, rules, problems)),
            Some((kind, range)) => (kind, range.to_owned()),
            None if is_glob(values) => ("glob", values.to_owned()),
            None => ("values", words(values, &position, rules, problems)),
        };
        set(source, &value);
    } else if values.contains(['*', '?']) && !values.contains(',') {
        set("glob", values);
    } else {
        set("values", &join(values.split(',').filter(|_| !values.is_empty())));
    }
    Some(param)
}

/// The name of the distribution that the values are, and what follows it. In a sweep with no sample, `int:32,float:64`
/// is a list of labels.
fn distribution(values: &str, may_be_sampled: bool) -> Option<(&'static str, &str)> {
    let (prefix, rest) = values.split_once(':')?;
    let kind = DISTRIBUTIONS.into_iter().find(|kind| kind.eq_ignore_ascii_case(&prefix.replace(['-', '_'], "")))?;
    (may_be_sampled || kind == "choice" || rest.contains("..")).then_some((kind, rest))
}

/// Refuses the likes of `uniform(0,1)` and `choices:a,b`, which would otherwise run as plain values.
fn misspelled_distribution(values: &str) -> Option<Problem> {
    let (prefix, _) = values.split_once([':', '(', '[']).filter(|_| distribution(values, true).is_none())?;
    let meant = nearest(prefix, DISTRIBUTIONS.into_iter()).or((prefix == "randint").then_some("int"))?;
    let example = if meant == "choice" { "a,b" } else { "1..9" };
    let problem = Problem::new(format!("`{values}` looks like a distribution, but is not one"));
    Some(problem.suggest(format!("write it like {meant}:{example}; if it is one value, put double quotes round it")))
}

fn is_glob(values: &str) -> bool {
    let items = value_list::split(values).unwrap_or_default();
    matches!(items[..], [ListItem { text, is_quoted: false }] if text.contains(['*', '?']))
}

/// A list with commas as the words of an attribute. A faulty one has none.
fn words(list: &str, position: &Position, rules: Rules, problems: &mut Problems) -> String {
    let mut read = || -> Result<Vec<String>, Problem> {
        let items = value_list::split(list)?;
        let values = value_list::expand(&items)?;
        if rules.are_extended()
            && let Some(doubt) = value_list::check_separators(&items)?
        {
            problems.warn(doubt.at(position));
        }
        Ok(values)
    };
    let values = read().map_err(|problem| problem.at(position));
    join(problems.record(values).unwrap_or_default())
}

fn element<const N: usize>(name: &str, flag: &str, attributes: [(&str, &str); N]) -> Element {
    let attributes = attributes.iter().map(|(name, value)| attribute(flag, name, value)).collect();
    Element { attributes, ..Element::new(name, Position::whole(flag)) }
}

fn attribute(flag: &str, name: &str, value: &str) -> Attribute {
    // The user's shell has expanded what it should, so a `${` that is left is meant literally.
    let value = if name == "shell" { value.into() } else { escape_variables(value) };
    Attribute::new(name, value, Position::whole(flag))
}
