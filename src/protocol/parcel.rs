//! One input on its way to a disk.

use serde::{Deserialize, Serialize};

/// Why an attempt is refused whose input has to be sent again. `host.sh` has the same words.
pub(crate) const SPOILED: &str = "the disk's copy is damaged or gone";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parcel {
    /// Its place in the sweep's folder. That is a second name for the cache's entry, which eviction therefore cannot take.
    pub(crate) pin: String,
    /// Its name in the cache, if it is to last.
    pub(crate) entry: Option<String>,
    /// Where a task left it, if that was on this disk.
    pub(crate) origin: Option<String>,
    /// Where it is gathered until it is whole.
    pub(crate) part: String,
    /// What `Request::Sums` has to give for it.
    pub(crate) sum: String,
}
