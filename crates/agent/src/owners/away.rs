//! How anybody on a host sends guests away: with a file in a folder that all may write to.
//!
//! Only a file's name, owner and times are looked at, so nothing that it holds or points to can do harm.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use jiff::Timestamp;

use crate::platform::user_name;

const FOLDER: &str = "/var/tmp";
const FOLDER_VARIABLE: &str = "GLEANER_AWAY_FOLDER";
/// What a request's file name begins with. Anything may follow, so that each user can have a file.
const NAME: &str = "no-gleaner";
/// A file that nobody has touched for this many seconds has been forgotten.
const LAPSE: i64 = 30 * 86400;
/// File times can be this coarse.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

pub(super) struct AwayRequests {
    folder: PathBuf,
    /// The files in the folder that have the name.
    files: Vec<PathBuf>,
    /// The folder's time of change when it was listed. It may be large, so it is not listed for nothing.
    listed: Option<SystemTime>,
}

impl AwayRequests {
    pub(super) fn new() -> Self {
        Self { folder: env::var_os(FOLDER_VARIABLE).unwrap_or(FOLDER.into()).into(), files: Vec::new(), listed: None }
    }

    /// Who has asked, and for how long, if anybody has.
    pub(super) fn current(&mut self) -> Option<String> {
        let changed = fs::metadata(&self.folder).and_then(|folder| folder.modified()).ok()?;
        if self.listed != Some(changed) {
            let entries = fs::read_dir(&self.folder).ok()?.flatten();
            let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(NAME.as_bytes()));
            self.files = named.map(|entry| entry.path()).collect();
            self.files.sort();
            self.listed = Some(changed).filter(|changed| changed.elapsed().is_ok_and(|age| age > TIME_RESOLUTION));
        }
        self.files.iter().find_map(|file| request(file))
    }
}

fn request(path: &Path) -> Option<String> {
    let file = fs::symlink_metadata(path).ok()?;
    let period = period(file.mtime(), file.ctime(), Timestamp::now().as_second())?;
    let user = user_name(file.uid());
    let path = path.to_string_lossy().replace(char::is_control, "?");
    Some(format!("{user} has asked guests to stay away {period} ({path})"))
}

/// Words for how long a request holds, or `None` once it no longer does. A file that was dated ahead when it was
/// touched holds until that date.
fn period(dated: i64, touched: i64, now: i64) -> Option<String> {
    let shown = |time| Timestamp::from_second(time).unwrap_or(Timestamp::MAX).strftime("%F %R UTC").to_string();
    if dated > touched.saturating_add(1) {
        (now < dated).then(|| format!("until {}", shown(dated)))
    } else {
        (now.saturating_sub(touched) < LAPSE).then(|| format!("since {}", shown(touched)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_holds_until_its_date_or_until_it_is_forgotten() {
        assert_eq!(period(7200, 60, 7199).unwrap(), "until 1970-01-01 02:00 UTC");
        assert_eq!(period(60, 60, LAPSE).unwrap(), "since 1970-01-01 00:01 UTC");
        assert_eq!([period(7200, 60, 7200), period(60, 60, LAPSE + 60)], [None, None]);
        assert!(period(i64::MAX, i64::MIN, 0).is_some());
    }
}
