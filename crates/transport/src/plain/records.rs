//! The records in which `host.sh` tells of a task's processes, files and disks.

use std::collections::BTreeMap;
use std::io;

use gleaner_protocol::{FileStatus, LeftoverScan, Listing, nanoseconds};
use rustix::fs::FileType;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

const TERMINATOR: &str = "//\n";

/// The next record, without its terminator. `None` at the end of the output.
pub(super) async fn read_record(output: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(TERMINATOR.as_bytes()) {
        if output.read_until(b'\n', &mut bytes).await? == 0 {
            return Ok(None);
        }
    }
    Ok(Some(String::from_utf8_lossy(&bytes[..bytes.len() - TERMINATOR.len()]).into_owned()))
}

/// The files that `survey` has printed.
pub(super) fn listing_of(printed: &[u8]) -> Listing {
    scan_of(String::from_utf8_lossy(printed).split_terminator(TERMINATOR)).files
}

/// What one round of `follow_leftovers` has printed.
pub(super) fn scan_of<'a>(records: impl IntoIterator<Item = &'a str>) -> LeftoverScan {
    let mut scan = LeftoverScan::default();
    let mut links = BTreeMap::new();
    for record in records {
        match record.split_once(' ').unwrap_or((record, "")) {
            ("stdout", _) => scan.holds_stdout = true,
            ("runnable", _) => scan.is_runnable = true,
            ("program", name) => {
                scan.programs.insert(name.to_owned());
            }
            ("open", numbers) => scan.open_files.extend(device_and_inode(numbers)),
            ("file", fields) => {
                let is_listed = |file: &FileStatus| file.is_folder() || file.file_type() == FileType::RegularFile;
                scan.files.extend(status_of(fields).filter(|(_, file)| is_listed(file)));
            }
            ("link", fields) => {
                links.extend(status_of(fields).filter(|(_, link)| link.file_type() == FileType::Symlink))
            }
            _ => {}
        }
    }
    for (path, link) in links {
        if let Some(file) = scan.files.get_mut(&path) {
            file.link_changed = link.changed;
        }
    }
    scan
}

fn device_and_inode(numbers: &str) -> Option<(u64, u64)> {
    let (device, inode) = numbers.split_once(' ')?;
    Some((device.parse().ok()?, inode.parse().ok()?))
}

fn status_of(fields: &str) -> Option<(String, FileStatus)> {
    let [device, inode, mode, links, size, modified, changed, path] = Vec::from_iter(fields.splitn(8, ' '))[..] else {
        return None;
    };
    let status = FileStatus {
        // A BSD may print a negative number, which nothing there is compared with.
        device: device.parse().unwrap_or_default(),
        inode: inode.parse().ok()?,
        mode: u32::from_str_radix(mode, 16).ok()?,
        links: links.parse().ok()?,
        size: size.parse().ok()?,
        modified: time_of(modified),
        changed: time_of(changed),
        link_changed: None,
    };
    Some((path.to_owned(), status))
}

/// A time in nanoseconds, from seconds with nine decimals or, as BusyBox prints them, with none.
fn time_of(text: &str) -> Option<i64> {
    match text.split_once('.') {
        Some((seconds, fraction)) => format!("{seconds}{fraction}").parse().ok(),
        None => nanoseconds(text.parse().ok()?, 0),
    }
}
