//! `--rerun`, and the flags that select the tasks that it is for.

use std::path::PathBuf;

use clap::Args;
use gleaner_api::documents::Selection;

#[derive(Args)]
pub(crate) struct RerunArgs {
    /// Run tasks again even if they are done: all of them, or those that ids, --where and --group select, with the
    /// tasks that read their outputs
    #[arg(long, value_name = "TASK", num_args = 0..=1, require_equals = true, action = clap::ArgAction::Append)]
    rerun: Option<Vec<String>>,
    /// With --rerun: only the tasks with this value; several for one name are alternatives
    #[arg(long = "where", value_name = "NAME=VALUE", requires = "rerun")]
    conditions: Vec<String>,
    /// With --rerun: only the tasks in this group
    #[arg(long, value_name = "NAME", requires = "rerun")]
    group: Vec<String>,
}

impl RerunArgs {
    /// The tasks to run again, or `None` without `--rerun`. An empty selection stands for all.
    ///
    /// `gleaner run --rerun sweep.xml` names a file, so a word after the flag is among the `files`. It is taken from
    /// them if it can be no file.
    pub(crate) fn selection(&self, files: &mut Vec<PathBuf>) -> Option<Selection> {
        let attached = self.rerun.clone()?;
        let is_no_file = |word: &mut PathBuf| {
            let is_xml = word.extension().is_some_and(|it| it.eq_ignore_ascii_case("xml"));
            (!word.exists() || word.is_dir()) && (!is_xml || word.to_string_lossy().contains('='))
        };
        let loose = files.extract_if(.., is_no_file).map(|word| word.to_string_lossy().into_owned());
        let (conditions, tasks): (Vec<_>, Vec<_>) =
            attached.into_iter().chain(loose).partition(|word| word.contains('='));
        Some(Selection { tasks, r#where: [conditions, self.conditions.clone()].concat(), groups: self.group.clone() })
    }
}
