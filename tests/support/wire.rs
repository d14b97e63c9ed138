//! The way to one of a pool's hosts, which counts what passes and can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::Pool;

#[derive(Clone)]
pub struct Wire {
    carried: Arc<AtomicU64>,
    limit: Arc<AtomicU64>,
    delay: Duration,
}

impl Wire {
    /// From now on, the pool's ssh config leads through it.
    pub fn to(pool: &Pool, host: usize) -> Self {
        Self::slow(pool, host, Duration::ZERO)
    }

    /// With that delay each way.
    pub fn slow(pool: &Pool, host: usize, delay: Duration) -> Self {
        let wire = Self { carried: Arc::default(), limit: Arc::new(u64::MAX.into()), delay };
        let (config, listener) =
            (fs::read_to_string(pool.config()).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let head = format!("Host h{host}\n  Port ");
        let (before, rest) = config.split_once(&head).unwrap();
        let (port, after) = rest.split_once('\n').unwrap();
        fs::write(pool.config(), format!("{before}{head}{}\n{after}", listener.local_addr().unwrap().port())).unwrap();
        let (server, own) = (format!("127.0.0.1:{port}"), wire.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&server) else { return };
                own.carry(near.try_clone().unwrap(), far.try_clone().unwrap());
                own.carry(far, near);
            }
        });
        wire
    }

    /// In bytes, either way.
    pub fn carried(&self) -> u64 {
        self.carried.load(SeqCst)
    }

    pub fn cut_after(&self, bytes: u64) {
        self.limit.store(self.carried().saturating_add(bytes), SeqCst);
    }

    pub fn is_cut(&self) -> bool {
        self.carried() >= self.limit.load(SeqCst)
    }

    pub fn mend(&self) {
        self.cut_after(u64::MAX);
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let (wire, mut piece) = (self.clone(), vec![0; 1 << 16]);
        to.set_nodelay(true).ok();
        let (sender, underway) = mpsc::sync_channel(1000);
        thread::spawn(move || {
            while let Ok(length @ 1..) = from.read(&mut piece)
                && sender.send((Instant::now(), piece[..length].to_vec())).is_ok()
            {}
        });
        thread::spawn(move || {
            for (sent, piece) in underway {
                thread::sleep(wire.delay.saturating_sub(sent.elapsed()));
                if wire.is_cut() || to.write_all(&piece).is_err() {
                    break;
                }
                wire.carried.fetch_add(piece.len() as u64, SeqCst);
            }
            to.shutdown(Shutdown::Both).ok();
        });
    }
}
