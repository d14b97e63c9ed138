//! The thread that runs the batch system's commands, one at a time, and makes the folders of the jobs that it submits.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use gleaner_model::PilotSize;
use gleaner_protocol::RemoteError;
use gleaner_protocol::shell::call;

use super::dialects::{BatchClient, LOG, PROGRAM, SCRIPT, SYSTEM, SiteSurvey};
use super::mailbox::Mailbox;
use super::manager::jobs_folder_for;
use super::pool::{BatchCommand, PilotPool};
use super::transfer::ATTEMPTS;
use crate::agent::Agent;
use crate::files::remove_or_warn;
use crate::platform::clock::uptime;
use crate::platform::shell::own_program;

/// The pause while there is no command to run.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn run(agent: &Agent, client: &BatchClient) {
    // A name that an earlier agent used may still be in a node's cache.
    let mut number = jiff::Timestamp::now().as_second() as u32;
    loop {
        let command = agent.state().next_batch_command();
        match command {
            Some(BatchCommand::Submit(size)) => {
                number = number.wrapping_add(1);
                submit(agent, client, number, size);
            }
            Some(BatchCommand::Cancel(ids)) => client.cancel(&ids),
            Some(BatchCommand::Inquire { number, id }) => {
                let jobs_folder = agent.state().pilots_mut().and_then(|pilots| pilots.jobs_folder().map(PathBuf::from));
                let kill = jobs_folder.map(|folder| client.inquire(&id, &folder.join(number.to_string())));
                update_pool(agent, |pool| pool.handle_inquiry(number, kill.unwrap_or_default()));
            }
            Some(BatchCommand::List) => {
                let listing = client.list();
                update_pool(agent, |pool| pool.handle_listing(listing, uptime()));
            }
            None => {
                remove_unused_jobs_folder(agent);
                thread::sleep(IDLE_INTERVAL);
            }
        }
    }
}

fn submit(agent: &Agent, client: &BatchClient, number: u32, size: PilotSize) {
    let client = client.with_transfer(Some(super::transfers_files(agent)));
    let folder = make_jobs_folder(agent).and_then(|jobs_folder| make_job_folder(&jobs_folder, number, &client, size));
    let began = uptime();
    let id = match folder {
        Ok(folder) => client.submit(size, &folder).inspect_err(|_| remove_or_warn(&folder)),
        Err(error) => Err(format!("its folder cannot be made: {error}")),
    };
    update_pool(agent, |pool| pool.handle_submission(number, size, id, began));
}

fn update_pool(agent: &Agent, change: impl FnOnce(&mut PilotPool)) {
    if let Some(pilots) = agent.state().pilots_mut() {
        change(pilots.pool_mut());
        pilots.wake_mail_thread();
    }
}

/// Asks whether the batch system would take such a job, from a folder in `within`.
pub(super) fn dry_run(client: &BatchClient, size: PilotSize, within: &Path) -> Result<SiteSurvey, RemoteError> {
    let unwritable = |error| RemoteError::io(within.display(), &error);
    let folder = tempfile::tempdir_in(within).map_err(unwritable)?;
    write_script(folder.path(), "").map_err(unwritable)?;
    client.dry_run(size, folder.path()).map_err(RemoteError::other)
}

/// Gives the folder for jobs, which it makes if need be. The nodes get a copy of this program there, as they may not see
/// the original, and that may be upgraded while a job waits.
fn make_jobs_folder(agent: &Agent) -> io::Result<PathBuf> {
    let mut state = agent.state();
    let pilots = state.pilots_mut().ok_or(io::ErrorKind::NotFound)?;
    if let Some(folder) = pilots.jobs_folder() {
        return Ok(folder.into());
    }
    let folder = pilots.pool().sweep_folders().find_map(jobs_folder_for).ok_or(io::ErrorKind::NotFound)?;
    drop(state);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    fs::copy(own_program()?, folder.join(PROGRAM))?;
    if let Some(pilots) = agent.state().pilots_mut() {
        pilots.set_jobs_folder(Some(folder.clone()));
    }
    Ok(folder)
}

fn make_job_folder(jobs_folder: &Path, number: u32, client: &BatchClient, size: PilotSize) -> io::Result<PathBuf> {
    let folder = jobs_folder.join(number.to_string());
    fs::create_dir(&folder)?;
    Mailbox::of_login_host(&folder).create()?;
    fs::write(folder.join(SYSTEM), serde_json::to_vec(&client.system())?)?;
    let pilot = format!("{PROGRAM} agent glide-in {}", size.time.0);
    let script = if client.transfers_files() {
        fs::create_dir(folder.join(ATTEMPTS))?;
        // The job may run as an account with no home, and may be given no `PATH` but the shell's own.
        format!("[ -w \"$HOME\" ] || HOME=$PWD\nexport HOME PATH\nexec ./{pilot} --transfer\n")
    } else {
        format!("{} && exec ../{pilot} >>{LOG} 2>&1\n", call("cd", [folder.to_string_lossy()]))
    };
    write_script(&folder, &script)?;
    Ok(folder)
}

fn write_script(folder: &Path, text: &str) -> io::Result<()> {
    fs::write(folder.join(SCRIPT), format!("#!/bin/sh\n{text}"))?;
    fs::set_permissions(folder.join(SCRIPT), Permissions::from_mode(0o700))
}

/// The folder for jobs goes when there is no job, and no sweep could need one.
fn remove_unused_jobs_folder(agent: &Agent) {
    let mut state = agent.state();
    let is_shutting_down = state.is_shutting_down();
    let Some(pilots) = state.pilots_mut() else { return };
    if !pilots.pool().is_empty() || pilots.pool().has_sweeps() && !is_shutting_down {
        return;
    }
    let Some(folder) = pilots.jobs_folder().map(PathBuf::from) else { return };
    drop(state);
    remove_or_warn(&folder);
    if let Some(parent) = folder.parent() {
        // This fails while another session has jobs there.
        fs::remove_dir(parent).ok();
    }
    if let Some(pilots) = agent.state().pilots_mut() {
        pilots.set_jobs_folder(None);
    }
}
