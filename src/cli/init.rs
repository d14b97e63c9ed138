//! `gleaner init`.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use clap::Args;
use gleaner_report::{self as report, starter};
use gleaner_service::now;
use gleaner_spec::Problem;
use serde_json::json;

use super::output::{self, Output, Refusal, Status};
use super::ssh_config::Config;

#[derive(Args)]
pub(super) struct Arguments {
    /// The file to write
    #[arg(default_value = "sweep.xml")]
    file: PathBuf,
    /// Take aliases from this file, in place of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub(super) fn init(Arguments { file, ssh_config, force }: Arguments, output: Output) -> Result<Status, Refusal> {
    let (home, mut config) = (env::home_dir().unwrap_or_default(), Config::default());
    let usual = home.join(".ssh/config");
    if let Some(given) = &ssh_config {
        config.read(given, &home, None).map_err(|problem| Refusal::bad_input([problem]))?;
    } else if usual.exists() {
        let problem = config.read(&usual, &home, None).err();
        config.warnings.extend(problem);
    }
    let aliases = config.aliases();
    output::warn(config.warnings.iter());

    let ssh_config = ssh_config.map(path::absolute).transpose().map_err(Refusal::could_not_run)?;
    write(&file, &starter::xml(&aliases, ssh_config.as_deref()), force)?;
    let (file, names) = (file.to_string_lossy(), Vec::from_iter(aliases.iter().map(|alias| &alias.name)));
    output.show(
        || starter::next_steps(&file, aliases.len()),
        || report::document(now(), json!({ "file": file, "aliases": names })),
    )?;
    Ok(Status::Done)
}

fn write(file: &Path, text: &str, force: bool) -> Result<(), Refusal> {
    let opened = if force { File::create(file) } else { File::create_new(file) };
    opened.and_then(|mut opened| opened.write_all(text.as_bytes())).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Refusal::bad_input([Problem::new(format!("{} exists already", file.display()))
            .suggest("name another file, or add --force to replace it")]),
        _ => Refusal::could_not_run(format!("cannot write {}: {error}", file.display())),
    })
}
