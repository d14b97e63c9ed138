//! How gleaners of different users know of each other's guests where `hidepid` hides them.
//!
//! Everybody can list the names of abstract sockets, so each agent holds one whose name says how many guests it runs.

use std::fs;
use std::os::unix::net::UnixDatagram;

const PREFIX: &str = "gleaner-guests-";

/// Tells other users' agents how many threads this process's guests run.
#[derive(Default)]
pub struct GuestAnnouncement {
    threads: u32,
    _socket: Option<UnixDatagram>,
}

impl GuestAnnouncement {
    /// Announces that this process's guests want to run so many threads.
    pub fn show(&mut self, threads: u32) {
        if threads != self.threads {
            let name = format!("{PREFIX}{}-{threads}", std::process::id());
            let socket = if threads > 0 { bind(&name) } else { None };
            *self = Self { threads, _socket: socket };
        }
    }
}

/// `None` if the socket cannot be had. Other users' agents then take these guests for owners, and only yield sooner.
#[cfg(target_os = "linux")]
fn bind(name: &str) -> Option<UnixDatagram> {
    use std::os::linux::net::SocketAddrExt;
    let socket = UnixDatagram::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(name).ok()?).ok()?;
    // Only the socket's name matters. The shutdown merely keeps others from queueing messages on it.
    socket.shutdown(std::net::Shutdown::Both).ok();
    Some(socket)
}

#[cfg(not(target_os = "linux"))]
fn bind(_: &str) -> Option<UnixDatagram> {
    None
}

/// The threads of guests whose agents' pids are not visible.
pub(crate) fn hidden_threads(is_visible: impl Fn(i32) -> bool) -> u32 {
    // Where the list cannot be read, no hidden agent is known.
    let sockets = fs::read("/proc/net/unix").unwrap_or_default();
    let announced = |line: &str| {
        let (pid, threads) = line.split_once(" @")?.1.strip_prefix(PREFIX)?.split_once('-')?;
        threads.parse().ok().filter(|_| pid.parse().is_ok_and(|pid| !is_visible(pid)))
    };
    String::from_utf8_lossy(&sockets).lines().filter_map(announced).fold(0, u32::saturating_add)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_agents_guests_are_counted_while_it_shows_them() {
        let mut announcement = GuestAnnouncement::default();
        let is_another = |pid: i32| pid.cast_unsigned() != std::process::id();
        let seen = [3, 2, 0].map(|threads| {
            announcement.show(threads);
            (hidden_threads(is_another), hidden_threads(|_| true))
        });
        assert_eq!(seen, [(3, 0), (2, 0), (0, 0)]);
    }
}
