//! Which release serves a client. A release migrates the store that it opens and replaces the agents that it meets, so the
//! program that has live sweeps keeps the state folder until they are over.

use std::cmp::Ordering;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use gleaner_home::{StatePaths, this_machine};
use gleaner_store::Store;
use tracing::debug;

use crate::GREETING;

/// This program, even if its file has been replaced since it started.
pub(super) fn own_program() -> PathBuf {
    env::current_exe().ok().filter(|program| program.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}

/// Becomes the relay of the program that has the state folder, if that is another. Otherwise it returns, and says why this
/// program must leave the folder alone, if it must.
pub(super) fn hand_over(paths: &StatePaths) -> Option<String> {
    let service = paths.lock_holder().ok().flatten().filter(|holder| holder.machine == this_machine());
    // A store that cannot be read is refused with its cause by the command.
    let vintage = Store::vintage(&paths.home).ok().flatten()?;
    if service.is_none() && !vintage.has_live_sweeps && vintage.format != Ordering::Greater {
        return None;
    }
    let running = service.as_ref().map(|holder| PathBuf::from(format!("/proc/{}/exe", holder.pid)));
    if let Some(keeper) = running.into_iter().chain(paths.last_program()).find(|program| program.exists()) {
        if is_same_file(&keeper, &own_program()) {
            return None;
        }
        if can_relay(&keeper) {
            let error = Command::new(&keeper).args(["agent", "attend", "--stay"]).exec();
            debug!(keeper = %keeper.display(), %error, "cannot hand over");
        }
    }
    let advice = match (service, vintage.has_live_sweeps) {
        _ if vintage.format == Ordering::Greater => {
            return Some("its state folder is a newer gleaner's; upgrade gleaner on this machine".into());
        }
        (None, _) if vintage.format == Ordering::Equal => return None,
        (_, true) => "use that gleaner there until its live sweeps are over, and then run `gleaner shutdown`",
        (_, false) => "it has no live sweeps, so `gleaner shutdown` can stop it and let this one take over",
    };
    Some(format!(
        "it has another release of gleaner, which this one cannot work with, and nothing was changed; {advice}"
    ))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one) == identity(other)
}

fn can_relay(program: &Path) -> bool {
    let tried = Command::new(program).args(["agent", "attend", "--greet"]).stdin(Stdio::null()).output();
    tried.is_ok_and(|tried| tried.stdout.trim_ascii() == GREETING.as_bytes())
}

/// Removes the programs that clients have installed beside this one, but for the one that the service last ran as. Gives
/// their size.
pub(super) fn remove_other_programs(paths: &StatePaths) -> u64 {
    let own = own_program();
    let Some(folder) = own.ancestors().nth(2).filter(|folder| folder.ends_with("relays/agents")) else { return 0 };
    let installed = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path().join("gleaner"));
    let used = [Some(own.clone()), paths.last_program()];
    let unused = installed.filter(|program| !used.iter().flatten().any(|used| is_same_file(program, used)));
    let remove = |program: PathBuf| {
        let size = fs::metadata(&program).ok()?.len();
        fs::remove_dir_all(program.parent()?).ok().map(|()| size)
    };
    unused.filter_map(remove).sum()
}
