//! A view that costs no copy: an overlay file system, in a mount namespace that only the task's processes are in.
//!
//! The snapshot is its lower layer. The working folder is its upper layer, and is also where it is mounted. So the task
//! finds the whole project there, while the agent finds only what the task has written.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_int};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use gleaner_protocol::Order;
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, getegid, geteuid, waitpid};

use crate::files::{remove, remove_or_warn};
use crate::run::SHELL;
use crate::run::spawn::ProcessSpec;

/// Names in the attempt's folder. The mount's options have only these, so no comma in a real path can upset them.
const LOWER: &str = "snapshot";
const WORK: &str = "overlay";
/// Changes a file and replaces a folder, which some file systems allow an overlay no way to record.
const TRIAL: &str = "echo more >> file && rm -r folder && mkdir folder && : > passed";

/// Whether overlays work on each disk that has been tried, by gleaner's folder there.
static TRIED: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());

pub(crate) struct Overlay {
    /// The attempt's folder.
    folder: CString,
    /// The working folder, by its path from there.
    target: CString,
    options: CString,
    /// What to write to which file so that the user stays who they are in a new user namespace. Root needs none.
    id_maps: Vec<(&'static CStr, String)>,
}

impl Overlay {
    /// Whether the attempt's disk and this kernel allow an overlay, which the first attempt finds out by trying one.
    pub(super) fn works_for(order: &Order) -> bool {
        let root = order.root_and_run().map(|(root, _)| root.to_owned()).unwrap_or_default();
        let mut tried = TRIED.lock().unwrap_or_else(PoisonError::into_inner);
        *tried.entry(root).or_insert_with(|| {
            let folder = Path::new(&order.folder).join("trial");
            let works = passes_trial(&folder).unwrap_or(false);
            remove_or_warn(&folder);
            works
        })
    }

    /// An overlay of the folder `files` at `cwd`, which is inside the attempt's `folder`.
    pub(super) fn new(folder: &Path, cwd: &Path, files: &Path) -> io::Result<Self> {
        symlink(files, folder.join(LOWER))?;
        let target = cwd.strip_prefix(folder).map_err(io::Error::other)?;
        // Without `volatile`, the end of each task would wait for the whole disk to be flushed.
        let options =
            format!("lowerdir={LOWER},upperdir={},workdir={WORK},userxattr,index=off,volatile", target.display());
        let to_itself = |id: u32| format!("{id} {id} 1");
        let id_maps = vec![
            (c"/proc/self/setgroups", "deny".into()),
            (c"/proc/self/uid_map", to_itself(geteuid().as_raw())),
            (c"/proc/self/gid_map", to_itself(getegid().as_raw())),
        ];
        Ok(Self {
            folder: CString::new(folder.as_os_str().as_bytes())?,
            target: CString::new(target.as_os_str().as_bytes())?,
            options: CString::new(options)?,
            id_maps: if geteuid().is_root() { Vec::new() } else { id_maps },
        })
    }

    fn in_folder(&self, name: &str) -> PathBuf {
        Path::new(OsStr::from_bytes(self.folder.as_bytes())).join(name)
    }

    /// Comes before each try to start a process, as the kernel will not mount a volatile overlay twice. Gives the flags
    /// for `clone`.
    pub(crate) fn prepare(&self) -> io::Result<c_int> {
        remove(&self.in_folder(WORK))?;
        fs::create_dir(self.in_folder(WORK))?;
        Ok(if self.id_maps.is_empty() { libc::CLONE_NEWNS } else { libc::CLONE_NEWNS | libc::CLONE_NEWUSER })
    }

    /// Mounts the overlay. This is for a new process with those flags, so it neither allocates nor locks.
    pub(crate) fn enter(&self) -> io::Result<()> {
        for (path, text) in &self.id_maps {
            rustix::io::write(rustix::fs::open(*path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        rustix::process::chdir(self.folder.as_c_str())?;
        let mount = |kind: &CStr, target: &CStr, flags, options: &CStr| {
            // SAFETY: it is a bare system call, and the texts outlive it.
            match unsafe { libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast()) }
            {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        // The host's later mounts, such as an automounter's, still reach the task, and the overlay reaches nobody else.
        mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE, c"")?;
        mount(c"overlay", &self.target, 0, &self.options)
    }

    /// Removes what the mount needed. The mount itself has gone with the task's last process.
    pub(super) fn tidy(self) {
        remove_or_warn(&self.in_folder(WORK));
        remove_or_warn(&self.in_folder(LOWER));
    }
}

fn passes_trial(folder: &Path) -> io::Result<bool> {
    let files = folder.join("files");
    let cwd = folder.join("task");
    fs::create_dir_all(files.join("folder/inner"))?;
    fs::create_dir(&cwd)?;
    fs::write(files.join("file"), "")?;
    let overlay = Overlay::new(folder, &cwd, &files)?;
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let nowhere = || File::options().read(true).write(true).open("/dev/null");
    let process = ProcessSpec {
        program: SHELL.as_ref(),
        argv: ["sh", "-c", TRIAL].map(OsStr::new).into(),
        variables: &[("PATH".as_ref(), path.as_os_str())].into(),
        cwd: &cwd,
        streams: &[nowhere()?, nowhere()?, nowhere()?],
        limits: None,
        overlay: Some(&overlay),
        before_program: &|| (),
    };
    let pid = process.spawn()?;
    // The files tell how it went, even if another thread has taken the process for an orphan and reaped it.
    retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).ok();
    Ok(cwd.join("passed").exists() && fs::metadata(files.join("file"))?.len() == 0)
}
