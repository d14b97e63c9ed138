//! One input on its way to a disk.

use serde::{Deserialize, Serialize};

/// Why an attempt is refused whose input has to be sent again. `host.sh` has the same words.
pub const SPOILED: &str = "the disk's copy is damaged or gone";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CachedFile {
    /// Its place in the sweep's folder. That is a second name for the cache's entry, which eviction therefore cannot take.
    pub pin: String,
    /// Its name in the cache, if it is to last.
    pub entry: Option<String>,
    /// Where a task left it, if that was on this disk.
    pub origin: Option<String>,
    /// Where it is gathered until it is whole.
    pub part: String,
    /// What `Request::Sums` has to give for it.
    pub sum: String,
}
