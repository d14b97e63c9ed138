//! `gleaner init`.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use clap::Args;
use gleaner_report::starter;
use gleaner_spec::Problem;
use serde_json::json;

use super::ssh_config::SshConfig;
use crate::context::Context;
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{self, document};

#[derive(Args)]
pub(crate) struct InitArgs {
    /// The file to write
    #[arg(default_value = "sweep.xml")]
    file: PathBuf,
    /// Take aliases from this file, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub(crate) fn init(InitArgs { file, ssh_config, force }: InitArgs, context: Context) -> CommandResult {
    let ssh_config = ssh_config.map(PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    let usual_file = home.join(".ssh/config");
    let mut config = SshConfig::new(home);
    if let Some(given) = &ssh_config {
        config.read(given, None)?;
    } else if usual_file.exists() {
        config.read_or_warn(&usual_file, None);
    }
    let (aliases, warnings) = config.into_aliases();
    terminal::warn(&warnings);

    let ssh_config = ssh_config.map(path::absolute).transpose().map_err(CommandError::could_not_run)?;
    write(&file, &starter::xml(&aliases, ssh_config.as_deref()), force)?;
    let file = file.to_string_lossy();
    let names = Vec::from_iter(aliases.iter().map(|alias| &alias.name));
    context
        .output
        .show(|| starter::next_steps(&file, aliases.len()), || document(json!({ "file": file, "aliases": names })))
}

fn write(file: &Path, text: &str, force: bool) -> Result<(), CommandError> {
    let opened = if force { File::create(file) } else { File::create_new(file) };
    opened.and_then(|mut opened| opened.write_all(text.as_bytes())).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            let problem = Problem::new(format!("{} exists already", file.display()));
            problem.suggest("name another file, or add --force to replace it").into()
        }
        _ => CommandError::cannot_write(file, error),
    })
}
