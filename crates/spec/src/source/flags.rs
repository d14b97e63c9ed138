//! A sweep given by flags. They become the tree that a file would, so the two cannot differ.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Rules;
use crate::params::value_list::{self, ListItem};
use crate::xml::template::{escape_variables, join};
use crate::xml::{Attribute, Element};
use crate::{Position, Problems};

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
    /// The encoding of the tables, and of files that `params` name with `@`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub stdout: Option<String>,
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
        let task = self.task();
        let mut sweep = self.axes(rules, problems);
        if self.command.is_empty() && self.shell.is_none() {
            let first_attribute = task.attributes.first().map(|attribute| &attribute.position);
            if let Some(first) = first_attribute.or(sweep.children.first().map(|child| &child.position)) {
                let problem = first.problem("this describes tasks, but there is no command");
                problems.error(problem.suggest("give one after `--`; for tasks in a file, set it in the file"));
            }
            return None;
        }
        sweep.children.push(task);
        Some(Element { children: vec![sweep], ..element("tasks", "--", []) })
    }

    fn task(&self) -> Element {
        let list = |words: &[String]| (!words.is_empty()).then(|| join(words));
        let mut task = element("task", "-- COMMAND", []);
        task.attributes = settings([
            ("--stdout", "stdout", &self.stdout),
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
        sweep.children.extend(self.params.iter().filter_map(|text| param(text, rules, problems)));
        sweep.children.extend(self.tables.iter().map(|file| element("table", "--table", [("file", file.as_str())])));
        if let Some(encoding) = &self.encoding {
            let mut is_used = false;
            for child in sweep.children.iter_mut().filter(|it| it.name == "table" || it.attribute("lines").is_some()) {
                child.attributes.push(attribute("--encoding", "encoding", encoding));
                is_used = true;
            }
            if !is_used {
                let problem = Position::whole("--encoding").problem("there is no --table and no --param NAME=@FILE");
                problems.error(problem.suggest("in XML, give `encoding` to the <table>, <param> or <trace>"));
            }
        }
        sweep
    }
}

fn param(text: &str, rules: Rules, problems: &mut Problems) -> Option<Element> {
    let flag = &format!("--param {text}");
    let malformed = || Position::whole(flag).problem("there is no `=`").suggest("write it like x=1..9 or x=a,b,c");
    let (name, values) = problems.record(text.split_once('=').ok_or_else(malformed))?;
    let mut param = element("param", flag, [("name", name)]);
    let mut set = |name, value: &str| param.attributes.push(attribute(flag, name, value));
    if let Some(file) = values.strip_prefix('@') {
        set("lines", file);
    } else if let Some((range, step)) = value_list::as_range(values) {
        set("range", range);
        if let Some(step) = step {
            set("step", step);
        }
    } else if rules.are_strict() {
        let list = value_list::split(values).and_then(|items| match items[..] {
            [ListItem { text, is_quoted: false }] if text.contains(['*', '?']) => Ok(("glob", text.to_owned())),
            _ => Ok(("values", join(value_list::expand(&items)?))),
        });
        let list = problems.record(list.map_err(|problem| problem.at(&Position::whole(flag))));
        // The parameter stays, with no values, so that its tasks can still be checked.
        let (source, value) = list.unwrap_or(("values", String::new()));
        set(source, &value);
    } else if values.contains(['*', '?']) && !values.contains(',') {
        set("glob", values);
    } else {
        set("values", &join(values.split(',').filter(|_| !values.is_empty())));
    }
    Some(param)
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
