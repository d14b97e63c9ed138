//! Results as a table and as CSV.

use std::collections::BTreeSet;
use std::path::Path;

use gleaner_api::documents::{ResultPage, ResultQuery, TaskResult, TaskState};
use gleaner_model::{Bytes, Seconds};
use gleaner_spec::Problem;
use jiff::Timestamp;
use serde_json::value::RawValue;

use crate::count;
use crate::render::csv;
use crate::render::text::table_of_states;

/// One of gleaner's own columns.
struct Column {
    name: &'static str,
    /// The cell in CSV. The number is when the sweep was submitted.
    exact: Cell,
    in_table: InTable,
}

type Cell = fn(&TaskResult, f64) -> Option<String>;

/// How a column is shown to people.
enum InTable {
    Exact,
    Rounded(Cell),
    LeftOut,
}

/// gleaner's own columns. The parameters go after the first, and the values after the last.
const COLUMNS: &[Column] = &[
    Column { name: "task", exact: |result, _| Some(result.task.clone()), in_table: InTable::Exact },
    Column { name: "outcome", exact: |result, _| Some(result.outcome.to_string()), in_table: InTable::Exact },
    Column { name: "host", exact: |result, _| result.host.clone(), in_table: InTable::Exact },
    Column {
        name: "started",
        exact: |result, submitted| Some(Timestamp::from_second((submitted + result.start?) as i64).ok()?.to_string()),
        in_table: InTable::LeftOut,
    },
    Column {
        name: "elapsed",
        exact: |result, _| Some(format!("{:.3}", result.elapsed?)),
        in_table: InTable::Rounded(|result, _| Some(Seconds(result.elapsed?).to_string())),
    },
    Column {
        name: "cpu",
        exact: |result, _| Some(format!("{:.3}", result.cpu?)),
        in_table: InTable::Rounded(|result, _| Some(Seconds(result.cpu?).to_string())),
    },
    Column {
        name: "peak_memory",
        exact: |result, _| Some(result.peak_memory?.to_string()),
        in_table: InTable::Rounded(|result, _| Some(Bytes(result.peak_memory?).to_string())),
    },
    Column { name: "exit_code", exact: |result, _| Some(result.exit_code?.to_string()), in_table: InTable::LeftOut },
    Column { name: "version", exact: |result, _| result.version.clone(), in_table: InTable::Exact },
];

/// The column that follows `task` where sweeps are joined.
const SWEEP: Column =
    Column { name: "sweep", exact: |result, _| Some(result.sweep.to_string()), in_table: InTable::Exact };
/// The column that says how many tasks a mean is of.
const TASKS: Column = Column {
    name: "tasks",
    exact: |result, _| Some(result.mean.as_ref()?.tasks.to_string()),
    in_table: InTable::Exact,
};
/// The columns that mean something for one task alone.
const OF_ONE_TASK: [&str; 4] = ["task", "host", "started", "exit_code"];
/// A mean in a table is rounded to this many digits.
const DIGITS: usize = 6;

/// A page of results, with the columns that it is shown in.
pub struct Sheet<'a> {
    page: &'a ResultPage,
    query: &'a ResultQuery,
    /// gleaner's own columns, and how many of them come before the parameters.
    own: Vec<&'static Column>,
    leading: usize,
    /// The names of the values that get a column: those asked for, in that order, and then the rest.
    values: Vec<&'a str>,
    /// Those that a column with their standard deviation follows.
    deviating: BTreeSet<&'a str>,
    has_more_values: bool,
}

impl<'a> Sheet<'a> {
    pub fn new(page: &'a ResultPage, query: &'a ResultQuery) -> Self {
        let mut own = Vec::from_iter(COLUMNS);
        let mut leading = 1;
        if !query.mean_over.is_empty() {
            own.retain(|column| !OF_ONE_TASK.contains(&column.name));
            own.insert(1, &TASKS);
            if query.all {
                own.insert(0, &SWEEP);
            }
            leading = 0;
        } else if query.all {
            own.insert(1, &SWEEP);
            leading = 2;
        }
        let means = page.results.iter().filter_map(|result| result.mean.as_ref());
        let deviating = means.flat_map(|mean| mean.deviations.keys().map(String::as_str)).collect();
        let names = page.results.iter().flat_map(|result| result.values.keys().map(String::as_str));
        let found = BTreeSet::from_iter(names);
        let mut values = Vec::new();
        for asked in &query.values {
            let within = Vec::from_iter(found.iter().filter(|name| ResultPage::covers(asked, name)));
            if within.is_empty() {
                values.push(asked.as_str());
            }
            values.extend(within.into_iter().copied());
        }
        let mut seen = BTreeSet::new();
        values.extend(found);
        values.retain(|&name| seen.insert(name));
        let has_more_values = values.len() > ResultPage::MOST_VALUES;
        values.truncate(ResultPage::MOST_VALUES);
        Self { page, query, own, leading, values, deviating, has_more_values }
    }

    /// The results for people.
    pub fn table(&self) -> String {
        if self.page.results.is_empty() {
            return "No task matches; `gleaner status --tasks` lists them all.\n".into();
        }
        let own = Vec::from_iter(self.own.iter().filter_map(|column| match column.in_table {
            InTable::Exact => Some((column.name, column.exact)),
            InTable::Rounded(cell) => Some((column.name, cell)),
            InTable::LeftOut => None,
        }));
        let header = self.header(&own);
        let rows = self.page.results.iter().map(|result| self.row(result, &own, rounded));
        let outcome = self.leading + self.page.param_names.len();
        table_of_states(&Vec::from_iter(header.iter().map(String::as_str)), outcome, rows)
    }

    pub fn csv(&self) -> String {
        let own = Vec::from_iter(self.own.iter().map(|column| (column.name, column.exact)));
        let rows = self.page.results.iter().map(|result| self.row(result, &own, std::convert::identity));
        [self.header(&own)].into_iter().chain(rows).map(|cells| csv::line(&cells)).collect()
    }

    /// The columns' headings. A name goes to a parameter first, then to gleaner's own column, and then to a value. The
    /// others get a prefix.
    fn header(&self, own: &[(&str, Cell)]) -> Vec<String> {
        let params = &self.page.param_names;
        let own_names = Vec::from_iter(self.own.iter().map(|column| column.name));
        let names =
            params.iter().map(String::as_str).chain(own_names.iter().copied()).chain(self.values.iter().copied());
        let mut taken = BTreeSet::from_iter(names.map(String::from));
        let mut heading = |name: &str, prefix: &str, is_beaten: bool| {
            let mut name = name.to_owned();
            while is_beaten && !taken.insert(name.clone()) {
                name.insert_str(0, prefix);
            }
            name
        };
        let is_param = |name: &str| params.iter().any(|param| param == name);
        let mut header = Vec::from_iter(own.iter().map(|(name, _)| heading(name, "gleaner.", is_param(name))));
        header.splice(self.leading..self.leading, params.iter().cloned());
        for name in &self.values {
            let value = heading(name, "value.", is_param(name) || own_names.contains(name));
            let deviation = self.deviating.contains(name).then(|| heading(&format!("{value}.sd"), "gleaner.", true));
            header.push(value);
            header.extend(deviation);
        }
        header
    }

    /// `of_mean` is given each figure that was worked out from values.
    fn row(&self, result: &TaskResult, own: &[(&str, Cell)], of_mean: fn(String) -> String) -> Vec<String> {
        let mut cells = Vec::from_iter(own.iter().map(|(_, cell)| cell(result, self.page.head.at)));
        let params = self.page.param_names.iter().map(|name| result.params.get(name).cloned());
        cells.splice(self.leading..self.leading, params);
        for &name in &self.values {
            let value = result.values.get(name).map(|value| plain(value));
            let deviation = result.mean.as_ref().and_then(|mean| mean.deviations.get(name));
            cells.push(if deviation.is_some() { value.map(of_mean) } else { value });
            if self.deviating.contains(name) {
                cells.push(deviation.map(|deviation| of_mean(serde_json::json!(deviation).to_string())));
            }
        }
        cells.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Says which sweeps these are, with their folders unless all are `here`, and whether tasks have other values.
    pub fn caption(&self, here: &Path) -> String {
        let sweeps = &self.page.sweeps;
        let name = sweeps.first().map_or("", |sweep| &sweep.name);
        let mut caption = match &sweeps[..] {
            [only] => format!("These are the results of {name}, sweep {}", only.number),
            _ => format!("These are the results of {} called {name}", count(sweeps.len(), "sweep")),
        };
        let folders = BTreeSet::from_iter(sweeps.iter().map(|sweep| sweep.folder.as_str()));
        if folders.iter().any(|folder| Path::new(folder) != here) {
            caption += &format!(", in {}", Vec::from_iter(folders).join(" and "));
        }
        let is_hidden = |name: &&String| !self.values.contains(&name.as_str()) && !self.page.param_names.contains(name);
        let mut hidden =
            self.page.value_names.iter().filter(is_hidden).filter(|name| !self.query.mean_over.contains(name));
        match hidden.next().filter(|_| self.query.shared_values) {
            Some(first) => format!(
                "{caption}. --value or --all-values shows {}, such as `{first}`.",
                count(1 + hidden.count(), "more value")
            ),
            None => caption + ".",
        }
    }

    /// Why cells are empty, where that may come as a surprise.
    pub fn warnings(&self) -> Vec<Problem> {
        let results = &self.page.results;
        let known = &self.page.value_names;
        let has = |result: &TaskResult, asked| result.values.keys().any(|name| ResultPage::covers(asked, name));
        let has_ended =
            |result: &TaskResult| matches!(result.outcome, TaskState::Done | TaskState::Reused | TaskState::Failed);
        let advice = if results.iter().any(has_ended) {
            "have each task print JSON or NAME=VALUE, or write that to one of its outputs"
        } else {
            "none of these tasks has finished"
        };
        let absent = self.query.values.iter().filter(|asked| !results.iter().any(|result| has(result, asked)));
        let mut warnings =
            Vec::from_iter(absent.map(|asked| match Problem::new(format!("no task has a value `{asked}`")) {
                problem if known.is_empty() => problem.suggest(advice),
                problem => problem.suggest_among(asked, known.iter().map(String::as_str)),
            }));
        if self.query.all_values && self.query.values.is_empty() && known.is_empty() {
            warnings.push(Problem::new("no task has any value").suggest(advice));
        }
        let may_lack =
            |result: &&TaskResult| self.query.all_values || !self.query.values.iter().all(|asked| has(result, asked));
        let mut unread =
            results.iter().filter(may_lack).filter_map(|result| Some((&result.task, result.unread.as_ref()?)));
        if let Some((task, reason)) = unread.next() {
            let tasks = count(1 + unread.count(), "task");
            warnings.push(Problem::new(format!("values may be missing for {tasks}, such as {task}: {reason}")));
        }
        let left_out: usize = results.iter().filter_map(|result| result.mean.as_ref()).map(|mean| mean.left_out).sum();
        if left_out > 0 {
            let problem = Problem::new(format!("the means leave out {} with no result", count(left_out, "task")));
            warnings.push(problem.suggest("the column `tasks` says how many each is of"));
        }
        if self.page.mixed.contains(ResultPage::MIXED_COMMAND) {
            let problem = Problem::new("these sweeps ran different commands, or ran in different folders");
            warnings.push(problem.suggest("the column `sweep` tells them apart, and a sweep's number shows it alone"));
        }
        if let Some(file) = self.page.mixed.iter().find(|&name| name != ResultPage::MIXED_COMMAND) {
            let problem = Problem::new(format!("these results were made from different versions of {file}"));
            warnings.push(problem.suggest("the column `version` tells them apart"));
        }
        if self.has_more_values {
            let problem = Problem::new(format!("only {} values get a column", ResultPage::MOST_VALUES));
            warnings.push(problem.suggest("choose some with --value"));
        }
        warnings
    }
}

/// A number with a fraction, to `DIGITS` digits. Any other text stays as it is.
fn rounded(text: String) -> String {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && number.fract() != 0.0);
    let short = number.and_then(|number| format!("{number:.*e}", DIGITS - 1).parse::<f64>().ok());
    short.map_or(text, |short| serde_json::json!(short).to_string())
}

/// A string without its quotes, nothing for `null`, and the rest as it was written.
fn plain(value: &RawValue) -> String {
    serde_json::from_str(value.get()).map_or_else(|_| value.get().into(), Option::unwrap_or_default)
}
