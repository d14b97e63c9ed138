//! Starting a task's process, as the leader of a new group.
//!
//! `Command` forks the whole agent to set limits, and otherwise has glibc reset every signal twice over, which takes a
//! tenth of the time of an empty task. So on Linux this does what `posix_spawn` does, and only what is needed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use super::environment::ProcessLimits;
use super::view::Overlay;

/// All that is needed to start one process.
pub(super) struct ProcessSpec<'a> {
    pub(super) program: &'a Path,
    pub(super) argv: Vec<&'a OsStr>,
    pub(super) variables: &'a BTreeMap<&'a OsStr, &'a OsStr>,
    pub(super) cwd: &'a Path,
    /// The process's standard input, output and error.
    pub(super) streams: &'a [File; 3],
    pub(super) limits: Option<ProcessLimits>,
    /// What the process is to find at `cwd`, if that is not the folder itself.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) overlay: Option<&'a Overlay>,
    /// The new process calls this inside its overlay, if it shares the agent's memory, as on Linux. So it must not allocate or lock.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) before_program: &'a dyn Fn(),
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{CString, c_char, c_int, c_void};
    use std::mem::{MaybeUninit, zeroed};
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::sync::LazyLock;
    use std::{io, ptr};

    use rustix::io::retry_on_intr;
    use rustix::process::{Pid, WaitOptions, waitpid};

    use super::{Overlay, ProcessSpec};

    const STACK: usize = 64 << 10;

    /// The signals that a task is not to take as the agent does. The agent sets its handlers before it starts a task.
    static TO_RESET: LazyLock<Vec<c_int>> = LazyLock::new(|| {
        // SAFETY: a zeroed `sigaction` is valid, and the call only fills it in.
        let has_handler = |&signal: &c_int| unsafe {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        };
        (1..=libc::SIGRTMAX()).filter(has_handler).chain([libc::SIGPIPE]).collect()
    });

    /// All that the child needs. It shares the agent's memory until its program begins, so it must not allocate or lock.
    struct Child<'a> {
        spec: &'a ProcessSpec<'a>,
        program: CString,
        cwd: CString,
        argv: Vec<*const c_char>,
        variables: Vec<*const c_char>,
        to_reset: &'a [c_int],
        mask: libc::sigset_t,
        error: Option<io::Error>,
        /// The error is the overlay's, and says nothing of the program.
        lacks_overlay: bool,
    }

    fn pointers(texts: &[CString]) -> Vec<*const c_char> {
        texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect()
    }

    fn checked(result: c_int) -> io::Result<c_int> {
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }

    impl ProcessSpec<'_> {
        pub(crate) fn spawn(&self) -> io::Result<Pid> {
            let argv = self.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
            let pairs = self.variables.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
            let variables = pairs.map(CString::new).collect::<Result<Vec<_>, _>>()?;
            let mut child = Child {
                spec: self,
                program: CString::new(self.program.as_os_str().as_bytes())?,
                cwd: CString::new(self.cwd.as_os_str().as_bytes())?,
                argv: pointers(&argv),
                variables: pointers(&variables),
                to_reset: &TO_RESET,
                // SAFETY: a zeroed set is valid.
                mask: unsafe { zeroed() },
                error: None,
                lacks_overlay: false,
            };
            let namespaces = self.overlay.map_or(Ok(0), Overlay::prepare)?;
            let mut stack = MaybeUninit::<[u128; STACK / size_of::<u128>()]>::uninit();
            // SAFETY: this thread waits until the child is through with `stack` and `child`. No handler runs in the child,
            // as signals are blocked until it has reset them.
            let pid = unsafe {
                let mut all = zeroed();
                libc::sigfillset(&raw mut all);
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut child.mask);
                let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD | namespaces;
                let pid = checked(libc::clone(begin, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut child).cast()));
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const child.mask, ptr::null_mut());
                Pid::from_raw_unchecked(pid?)
            };
            let Some(error) = child.error else { return Ok(pid) };
            // The child has exited already, and its own error is the one to report.
            retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).ok();
            Err(if child.lacks_overlay {
                io::Error::other(format!("cannot mount the project: {error}"))
            } else {
                error
            })
        }
    }

    extern "C" fn begin(child: *mut c_void) -> c_int {
        // SAFETY: it is the `Child` of `spawn`, which waits meanwhile.
        let child = unsafe { &mut *child.cast::<Child>() };
        child.error = child.spec.overlay.and_then(|overlay| overlay.enter().err());
        child.lacks_overlay = child.error.is_some();
        if !child.lacks_overlay {
            child.error = child.become_program().err();
        }
        127
    }

    impl Child<'_> {
        /// Returns only if it fails.
        fn become_program(&self) -> io::Result<c_int> {
            (self.spec.before_program)();
            if let Some(limits) = &self.spec.limits {
                limits.impose()?;
            }
            // SAFETY: these are bare system calls, and the pointers are to what `spawn` holds.
            unsafe {
                checked(libc::setpgid(0, 0))?;
                for (number, stream) in (0..).zip(self.spec.streams) {
                    checked(libc::dup2(stream.as_raw_fd(), number))?;
                }
                checked(libc::chdir(self.cwd.as_ptr()))?;
                for &signal in self.to_reset {
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.mask, ptr::null_mut());
                checked(libc::execve(self.program.as_ptr(), self.argv.as_ptr(), self.variables.as_ptr()))
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl ProcessSpec<'_> {
    pub(super) fn spawn(&self) -> std::io::Result<rustix::process::Pid> {
        use std::os::unix::process::CommandExt;

        let [stdin, stdout, stderr] = self.streams;
        let mut command = std::process::Command::new(self.program);
        command.arg0(self.argv[0]).args(&self.argv[1..]).env_clear().envs(self.variables).current_dir(self.cwd);
        command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
        if let Some(limits) = self.limits {
            // SAFETY: it makes only system calls, and allocates nothing.
            unsafe { command.pre_exec(move || limits.impose()) };
        }
        command.spawn().map(|child| rustix::process::Pid::from_child(&child))
    }
}
