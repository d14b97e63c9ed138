//! The thread that runs the batch system's commands, one at a time.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use gleaner_model::PilotSize;
use gleaner_protocol::shell::call;

use super::Foreman;
use super::dialects::{LOG, Office, SCRIPT};
use super::fleet::Fleet;
use super::foreman::base_for;
use super::mail::Mailbox;
use super::sizing::Errand;
use crate::clock::uptime;
use crate::files::remove;
use crate::house::House;
use crate::setting::own_program;

const REST: Duration = Duration::from_millis(100);
const AGENT: &str = "gleaner";

pub(super) fn run(house: &House, office: &Office) {
    // A name that an earlier agent used may still be in a node's cache.
    let mut number = jiff::Timestamp::now().as_second() as u32;
    loop {
        match next_errand(house) {
            Some(Errand::Submit(size)) => {
                number = number.wrapping_add(1);
                let folder = make_base(house).and_then(|base| lay_out(&base, number, size));
                let (folder, since) = (folder.map_err(|error| format!("its folder cannot be made: {error}")), uptime());
                let id = folder.and_then(|folder| office.submit(size, &folder).inspect_err(|_| drop(remove(&folder))));
                report(house, |fleet| fleet.submitted(number, size, id, since));
            }
            // Whether that worked shows in the next listing.
            Some(Errand::Cancel(ids)) => office.cancel(&ids),
            Some(Errand::List) => {
                let listing = office.list();
                report(house, |fleet| fleet.take_listing(listing, uptime()));
            }
            None => {
                tidy_up(house);
                thread::sleep(REST);
            }
        }
    }
}

fn report(house: &House, change: impl FnOnce(&mut Fleet)) {
    if let Some(foreman) = &mut house.state().foreman {
        change(&mut foreman.fleet);
        foreman.courier.send(()).ok();
    }
}

fn next_errand(house: &House) -> Option<Errand> {
    let mut state = house.state();
    let (demand, limit) = state.foreman.as_ref().map(|foreman| (foreman.demand(&state), foreman.limit(&state)))?;
    let foreman = state.foreman.as_mut()?;
    let errand = foreman.fleet.errand(demand, limit, uptime());
    if foreman.fleet.jobs.values().any(|job| !job.outbox.is_empty()) {
        foreman.courier.send(()).ok();
    }
    errand
}

/// Asks whether the batch system would take such a job, from a folder in `within`.
pub(super) fn try_out(office: &Office, size: PilotSize, within: &Path) -> Result<(), String> {
    let folder = tempfile::tempdir_in(within).and_then(|folder| write_script(folder.path(), "").map(|()| folder));
    office.try_out(size, folder.map_err(|error| format!("{}: {error}", within.display()))?.path())
}

/// The nodes get a copy of this program, as they may not see the original, and it may be upgraded while a job waits.
fn make_base(house: &House) -> io::Result<PathBuf> {
    let state = house.state();
    let foreman = state.foreman.as_ref().ok_or(io::ErrorKind::NotFound)?;
    if let Some(base) = &foreman.base {
        return Ok(base.clone());
    }
    let base =
        foreman.fleet.sweeps.values().find_map(|sweep| base_for(&sweep.folder)).ok_or(io::ErrorKind::NotFound)?;
    drop(state);
    DirBuilder::new().recursive(true).mode(0o700).create(&base)?;
    fs::copy(own_program()?, base.join(AGENT))?;
    house.state().foreman.iter_mut().for_each(|foreman| foreman.base = Some(base.clone()));
    Ok(base)
}

fn lay_out(base: &Path, number: u32, size: PilotSize) -> io::Result<PathBuf> {
    let folder = base.join(number.to_string());
    fs::create_dir(&folder)?;
    Mailbox::of_login_host(&folder).create()?;
    let enter = call("cd", [folder.to_string_lossy()]);
    write_script(&folder, &format!("{enter} && exec ../{AGENT} agent glide-in {} >>{LOG} 2>&1\n", size.time.0))?;
    Ok(folder)
}

fn write_script(folder: &Path, text: &str) -> io::Result<()> {
    fs::write(folder.join(SCRIPT), format!("#!/bin/sh\n{text}"))?;
    fs::set_permissions(folder.join(SCRIPT), Permissions::from_mode(0o700))
}

/// The base goes when there is neither a job nor a sweep.
fn tidy_up(house: &House) {
    let state = house.state();
    let is_over = |foreman: &&Foreman| foreman.fleet.is_empty() && (foreman.fleet.sweeps.is_empty() || state.is_ending);
    let Some(base) = state.foreman.as_ref().filter(is_over).and_then(|foreman| foreman.base.clone()) else { return };
    drop(state);
    remove(&base).ok();
    base.parent().map(fs::remove_dir);
    house.state().foreman.iter_mut().for_each(|foreman| foreman.base = None);
}
