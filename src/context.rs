//! What every command starts from: the global flags, and the state folder with its store and its service.

use std::env;
use std::path::{self, PathBuf};

use gleaner_api::client::Client;
use gleaner_home::StatePaths;
use gleaner_store::Store;

use crate::exit::CommandError;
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
