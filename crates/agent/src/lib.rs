//! The agent: gleaner itself, run on each host. It outlives its connection for as long as it has work.
//!
//! It uses plain threads. Priority belongs to a thread on Linux, so each attempt's thread lowers its
//! own and the task inherits it, while the threads that sample and answer stay responsive.

mod attempt;
mod away;
mod batch;
mod budget;
mod cache;
mod cgroup;
mod checkpoint;
mod clock;
mod desk;
mod disk;
mod door;
#[cfg(test)]
mod examples;
mod excuse;
mod family;
mod files;
mod gpus;
mod guard;
mod guests;
mod headway;
mod house;
mod husks;
mod invocation;
mod lease;
mod line;
mod logout;
mod memory;
mod priority;
mod remains;
mod setting;
mod spares;
mod spool;
mod staging;
mod starting;
mod steward;
mod streams;
mod supervisor;
mod watch;
mod yielding;

use std::path::Path;
use std::sync::mpsc;
use std::{io, thread};

pub use batch::glide_in;
use door::Door;
pub use door::attach;
use gleaner_collectors::{Machine, Snapshot};
use gleaner_protocol::Hello;
pub use guard::keep_guard;
use house::House;
pub use setting::describe;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use steward::Steward;

/// Serves until it has neither a connection nor work, its lease runs out or a signal comes. Then it ends
/// every guest, and leaves only results that nobody has collected.
pub fn live(session: &Path) -> io::Result<()> {
    let Some(door) = Door::open(session)? else { return Ok(()) };
    let (has_priority, mut discourtesies) = priority::leave_the_owners_session();
    discourtesies.extend(logout::warning());
    let (record, spooled) = remains::take_over(session)?;
    batch::Foreman::dismiss_orphans(&record);
    let (machine, first) = (Machine::measure(), Snapshot::take().ok());
    let platform = gpus::platform();
    let has_cards = !platform.gpus.is_empty();
    let hello = Hello {
        machine,
        platform,
        measures: first.is_some(),
        discourtesies,
        closure: None,
        sweeps: Vec::new(),
        holdings: 0,
    };

    let ((nudges, nudged), (gpu_nudges, gpus_nudged)) = (mpsc::channel(), mpsc::channel());
    let house = House::new(record, spooled, nudges, gpu_nudges)?;
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let (for_signals, for_door, for_gpus) = (house.clone(), house.clone(), house.clone());
    thread::Builder::new().spawn(move || gpus::watch(&for_gpus, has_cards, &gpus_nudged))?;
    thread::Builder::new().spawn(move || {
        signals.forever().next();
        for_signals.end();
    })?;
    thread::Builder::new().spawn(move || door.admit_callers(&for_door, &hello))?;

    let farewell = watch::run(first, Steward::new(has_priority), &house, &nudged);
    batch::Foreman::see_off(&house);
    house.close_down(farewell);
    priority::tidy_up();
    Ok(())
}
