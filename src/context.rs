//! What every command starts from: the global flags, the user's folder and time zone, and the state folder with its store
//! and its service.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use gleaner_api::client::Client;
use gleaner_home::StatePaths;
use gleaner_spec::zone_named;
use gleaner_store::Store;
use jiff::tz::TimeZone;

use crate::exit::CommandError;
use crate::remote::relayed;
use crate::terminal::Output;

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) output: Output,
    /// The count of `-v` flags.
    pub(crate) verbosity: u8,
}

impl Context {
    pub(crate) fn client(self) -> Result<Client, CommandError> {
        Ok(Client::new(state_paths()?, self.verbosity)?)
    }
}

/// The folder that the command was typed in, or on a server its mirror.
pub(crate) fn working_folder() -> Result<PathBuf, CommandError> {
    relayed::get().map_or_else(env::current_dir, |relayed| Ok(relayed.folder())).map_err(|error| {
        CommandError::could_not_run(format!("cannot use the working folder: {error}; `cd` to one that exists"))
    })
}

/// The command line, with the program's name.
pub(crate) fn typed_words() -> Vec<String> {
    match relayed::get() {
        Some(relayed) => [&["gleaner".into()], &relayed.invocation.words[..]].concat(),
        None => env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
    }
}

/// The user's time zone.
pub(crate) fn zone() -> TimeZone {
    relayed::get().map_or_else(TimeZone::system, |relayed| zone_named(relayed.invocation.zone.as_deref()))
}

/// The user's time zone as `TZ` would name it, unless it is this machine's.
pub(crate) fn zone_name() -> Option<String> {
    relayed::get().map_or_else(|| env::var("TZ").ok(), |relayed| relayed.invocation.zone.clone())
}

/// One of the user's environment variables. A server is given only those that a command names.
pub(crate) fn variable(name: &str) -> Option<String> {
    relayed::get()
        .map_or_else(|| env::var(name).ok(), |relayed| relayed.invocation.lookups.variables.get(name).cloned())
}

/// Writes a file that the command line names, on the machine that it was typed on.
pub(crate) fn write_file(file: &Path, text: String) -> Result<(), CommandError> {
    match relayed::get() {
        Some(relayed) => Ok(relayed.write(file, relayed::for_user(&text).into())?),
        None => fs::write(file, text).map_err(|error| CommandError::cannot_write(file, error)),
    }
}

/// Makes the state folder if there is none.
pub(crate) fn state_paths() -> Result<StatePaths, CommandError> {
    let home = state_folder()?;
    StatePaths::of(&home).map_err(|error| {
        let home = home.display();
        CommandError::could_not_run(format!(
            "cannot use {home} as the state folder: {error}; GLEANER_HOME can name another"
        ))
    })
}

pub(crate) fn open_store() -> Result<Store, CommandError> {
    Ok(Store::open(&state_folder()?)?)
}

/// For commands that only read the store, and should leave no trace where there is none.
pub(crate) fn existing_store() -> Result<Option<Store>, CommandError> {
    match state_folder() {
        Ok(home) if Store::file_in(&home).exists() => Ok(Some(Store::open(&home)?)),
        // A user without a state folder has no store.
        _ => Ok(None),
    }
}

pub(crate) fn state_folder() -> Result<PathBuf, CommandError> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let state = || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    let home = variable("GLEANER_HOME").or_else(|| Some(state()?.join("gleaner")));
    let home = home.ok_or_else(|| CommandError::could_not_run("there is no home folder; set GLEANER_HOME"))?;
    Ok(gleaner_model::normalize(&path::absolute(home).map_err(CommandError::could_not_run)?))
}
