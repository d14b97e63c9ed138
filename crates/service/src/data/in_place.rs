//! Tasks that run in the submitter's own folder, which their hosts share. Nothing is moved for them.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use gleaner_model::{FileRef, Subject, Task, normalize};
use gleaner_protocol::shell::call;
use gleaner_protocol::{EntryKind, OutputEntry, Request};
use gleaner_transport::{Connection, RequestError, entropy};

/// NFS keeps what it knows of a folder for up to a minute by default, so a host's writes can take that long to show here.
const LONGEST_LAG: Duration = Duration::from_secs(65);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// Checks that the host has this very folder at the same path, and may write in it. A copy of the folder will not do, so
/// the host has to read a file that was made just now.
pub(crate) async fn check_sharing(connection: &Connection, folder: &Path) -> Result<(), RequestError> {
    let shown = folder.display().to_string();
    let token = format!("{:016x}", entropy());
    let write = || {
        let mut file = tempfile::Builder::new().prefix(".gleaner-").tempfile_in(folder)?;
        writeln!(file, "{token}")?;
        // The host may log in as another user.
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.as_file().sync_all()?;
        io::Result::Ok(file)
    };
    let file = write().map_err(|error| RequestError::Failed(format!("cannot write in {shown} here: {error}")))?;
    let script = call("read_shared", [&shown, &file.path().display().to_string()]);
    let finding = match connection.executor.ask(Request::Execute(script)).await?.first().map(String::as_str) {
        Some(read) if read == token => return Ok(()),
        Some("absent") => "it has no such folder",
        Some("read-only") => "it may not write there",
        _ => "its folder of that name is another one",
    };
    Err(RequestError::Failed(format!(
        "it does not share {shown}, which --in-place needs: {finding}; --project would send the folder"
    )))
}

/// What the host has to look at in place of an input that is not sent.
pub(crate) fn subject_for(input: &FileRef, task: &Task) -> Subject {
    let whole = input.under(&task.base).path;
    let path = Subject::host_text(&whole);
    if input.is_glob {
        Subject::Matches(path)
    } else if Path::new(&whole).is_dir() {
        Subject::Folder(path)
    } else {
        Subject::File(path)
    }
}

/// Waits until this machine sees the outputs as their host has reported them, or until that is no matter of time.
pub(crate) fn await_outputs(entries: &[OutputEntry], base: &Path) -> io::Result<()> {
    let mut waited = Duration::ZERO;
    for entry in entries {
        let path = normalize(&base.join(&entry.path));
        // To open a file has NFS ask its server. A file that has grown since is some other writer's doing.
        let is_there = || match (fs::File::open(&path).and_then(|file| file.metadata()), entry.kind) {
            (Ok(found), EntryKind::File { size, .. }) => found.len() >= size.0,
            (found, _) => found.is_ok(),
        };
        while !is_there() {
            if waited >= LONGEST_LAG || !gleaner_home::is_on_network(base) {
                return Err(io::Error::other(format!("its output `{}` is not here as it was written", entry.path)));
            }
            thread::sleep(LOOK_AGAIN_AFTER);
            waited += LOOK_AGAIN_AFTER;
        }
    }
    Ok(())
}
