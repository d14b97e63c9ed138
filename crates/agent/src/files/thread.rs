//! A thread for work on files, so that a slow disk or a file server that hangs delays nothing else.

use std::sync::mpsc::{self, Sender};
use std::{io, thread};

type Work = Box<dyn FnOnce() + Send>;

/// Does work in the order in which it was given. The thread lasts as long as any clone of this.
#[derive(Clone)]
pub(crate) struct FileThread(Sender<Work>);

impl FileThread {
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, queued) = mpsc::channel::<Work>();
        thread::Builder::new().spawn(move || {
            for work in queued {
                work();
            }
        })?;
        Ok(Self(sender))
    }

    pub(crate) fn run(&self, work: impl FnOnce() + Send + 'static) {
        // The thread outlives this sender.
        self.0.send(Box::new(work)).ok();
    }

    /// Waits until all the work that was given so far is done.
    pub(crate) fn wait_until_idle(&self) {
        let (sender, receiver) = mpsc::channel::<()>();
        self.run(move || drop(sender));
        // Nothing is ever sent, so this returns when the sender is dropped.
        receiver.recv().ok();
    }
}
