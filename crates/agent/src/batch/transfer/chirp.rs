//! A client for Chirp, by which an HTCondor job reads and writes files on its access point.
//!
//! It speaks only to the job's starter, on the same node, which passes each request on over HTCondor's own connection. The
//! program `condor_chirp` would cost a process for each look at the mailbox, and a node need not have it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs};

use crate::batch::mailbox::JobFolder;

/// The most that one request moves. The mailbox waits its turn behind such a request.
const PIECE: usize = 1 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Paths are from the job's folder on the access point, and are plain words, as gleaner chooses them all.
pub(in crate::batch) struct Chirp {
    /// The file with the starter's address, port and cookie.
    config: PathBuf,
    connection: Mutex<Option<BufReader<TcpStream>>>,
}

impl Chirp {
    pub(in crate::batch) fn of_this_job() -> io::Result<Self> {
        let config = env::var_os("_CONDOR_CHIRP_CONFIG").unwrap_or_else(|| ".chirp.config".into());
        Ok(Self { config: std::path::absolute(config)?, connection: Mutex::default() })
    }

    /// Copies a file to `to`. `go_on` is asked between pieces, and can end that with an error.
    pub(super) fn download(
        &self,
        path: &Path,
        to: &mut impl Write,
        go_on: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        // HTCondor's offsets have 32 bits, so a file of any size can only be read in order.
        self.with_open(path, "r", |file| {
            loop {
                go_on()?;
                match &self.read_piece(&format!("read {file} {PIECE}"))?[..] {
                    [] => return Ok(()),
                    piece => to.write_all(piece)?,
                }
            }
        })
    }

    /// A writer of a new file. Each write opens the file anew, so none can reach another file after HTCondor has reconnected.
    pub(super) fn upload<'a>(&'a self, path: &'a Path) -> io::BufWriter<impl Write + 'a> {
        io::BufWriter::with_capacity(PIECE, Upload { chirp: self, path, flags: "wct" })
    }

    fn with_open<T>(&self, path: &Path, flags: &str, work: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        // A starter that is asked to open a file while it has lost the access point aborts, and takes the job with it.
        // Other requests only fail, so one of those goes first.
        match self.length_of(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.with_open_unchecked(path, flags, work),
        }
    }

    fn length_of(&self, path: &Path) -> io::Result<u64> {
        self.request(&format!("stat {}", path.display()), &[], |_, connection| {
            let mut status = String::new();
            connection.read_line(&mut status)?;
            let length = status.split_whitespace().nth(7).and_then(|length| length.parse().ok());
            length.ok_or_else(|| io::Error::other("HTCondor's starter gave no file's status"))
        })
    }

    fn with_open_unchecked<T>(
        &self,
        path: &Path,
        flags: &str,
        work: impl FnOnce(u64) -> io::Result<T>,
    ) -> io::Result<T> {
        let file = self.request(&format!("open {} {flags} {}", path.display(), 0o600), &[], |file, connection| {
            // The file's status follows.
            connection.read_line(&mut String::new()).map(|_| file)
        })?;
        let done = work(file);
        // NFS on the access point reports a full disk only when the file is closed.
        let closed = self.ask(&format!("close {file}"), &[]);
        done.and_then(|done| closed.map(|_| done))
    }

    fn read_piece(&self, line: &str) -> io::Result<Vec<u8>> {
        self.request(line, &[], |length, connection| {
            let mut piece = vec![0; length.min(PIECE as u64) as usize];
            connection.read_exact(&mut piece).map(|()| piece)
        })
    }

    fn ask(&self, line: &str, data: &[u8]) -> io::Result<u64> {
        self.request(line, data, |answer, _| Ok(answer))
    }

    /// Sends one request. Its answer is a number, and `read_rest` takes what follows one that is no error.
    fn request<T>(
        &self,
        line: &str,
        data: &[u8],
        read_rest: impl FnOnce(u64, &mut BufReader<TcpStream>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut kept = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        // A connection that fails in the midst of an answer is not put back.
        let mut connection = kept.take().map_or_else(|| self.connect(), Ok)?;
        let answer = exchange(&mut connection, line, data)?;
        let outcome = match u64::try_from(answer) {
            Ok(answer) => Ok(read_rest(answer, &mut connection)?),
            Err(_) => Err(error_for(answer)),
        };
        *kept = Some(connection);
        outcome
    }

    fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let unusable = || io::Error::new(ErrorKind::Unsupported, "HTCondor offers this job no Chirp");
        let config = fs::read_to_string(&self.config).map_err(|_| unusable())?;
        let [address, port, cookie] = Vec::from_iter(config.split_whitespace())[..] else { return Err(unusable()) };
        let stream = TcpStream::connect((address.trim_matches(['[', ']']), port.parse().map_err(|_| unusable())?))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(LONGEST_WAIT))?;
        stream.set_write_timeout(Some(LONGEST_WAIT))?;
        let mut connection = BufReader::new(stream);
        match exchange(&mut connection, &format!("cookie {cookie}"), &[])? {
            0 => Ok(connection),
            _ => Err(unusable()),
        }
    }
}

fn exchange(connection: &mut BufReader<TcpStream>, line: &str, data: &[u8]) -> io::Result<i64> {
    connection.get_mut().write_all(&[line.as_bytes(), b"\n", data].concat())?;
    let mut answer = String::new();
    connection.read_line(&mut answer)?;
    answer.trim().parse().map_err(|_| io::Error::other("HTCondor's starter does not answer"))
}

/// The error that one of Chirp's codes stands for.
fn error_for(code: i64) -> io::Error {
    match code {
        -2 => ErrorKind::PermissionDenied.into(),
        -3 => ErrorKind::NotFound.into(),
        -4 => ErrorKind::AlreadyExists.into(),
        -6 => ErrorKind::StorageFull.into(),
        -8 => io::Error::new(ErrorKind::Unsupported, "HTCondor allows this job no files through Chirp"),
        _ => io::Error::other(format!("Chirp gave the error {code}")),
    }
}

struct Upload<'a> {
    chirp: &'a Chirp,
    path: &'a Path,
    /// How the next write opens the file.
    flags: &'static str,
}

impl Write for Upload<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let Self { chirp, path, flags } = *self;
        let piece = &data[..data.len().min(PIECE)];
        let written =
            chirp.with_open(path, flags, |file| chirp.ask(&format!("write {file} {}", piece.len()), piece))?;
        self.flags = "wa";
        Ok(piece.len().min(written as usize))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl JobFolder for Chirp {
    fn create(&self, name: &str) -> io::Result<()> {
        self.with_open(name.as_ref(), "wcx", |_| Ok(()))
    }

    fn read_from(&self, name: &str, offset: u64) -> io::Result<Vec<u8>> {
        let read_all = |file| {
            let mut bytes = Vec::new();
            loop {
                let piece = self.read_piece(&format!("pread {file} {PIECE} {}", offset + bytes.len() as u64))?;
                bytes.extend(&piece);
                if piece.len() < PIECE {
                    return Ok(bytes);
                }
            }
        };
        // HTCondor denies access to a path that it cannot resolve, as when the job's folder has been removed.
        match self.length_of(name.as_ref()) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(ErrorKind::NotFound.into()),
            Err(error) => Err(error),
            Ok(length) if length <= offset => Ok(Vec::new()),
            Ok(_) => self.with_open_unchecked(name.as_ref(), "r", read_all),
        }
    }

    fn write_at(&self, name: &str, offset: u64, data: &[u8]) -> io::Result<()> {
        let write = |file| self.ask(&format!("pwrite {file} {} {offset}", data.len()), data);
        let written = self.with_open(name.as_ref(), "w", write)?;
        if written == data.len() as u64 { Ok(()) } else { Err(ErrorKind::WriteZero.into()) }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.ask(&format!("unlink {name}"), &[]).map(drop)
    }
}
