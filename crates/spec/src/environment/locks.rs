//! The versions in a lock file of Poetry's or PDM's. `uv` reads neither, but takes their versions as constraints.

use std::collections::BTreeMap;

use toml::Value;

pub(super) const FILE_NAMES: [&str; 2] = ["poetry.lock", "pdm.lock"];

#[derive(Default)]
pub(super) struct LockedVersions {
    /// Requirements such as `numpy==2.1.0`, with a marker where a package has several versions.
    pub(super) constraints: Vec<String>,
    /// The packages for which the lock gives something that a constraint cannot say, such as a commit.
    pub(super) unpinned: Vec<String>,
}

impl LockedVersions {
    pub(super) fn of(lock: &Value) -> Self {
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for entry in lock.get("package").and_then(Value::as_array).into_iter().flatten() {
            entries.entry(text(entry, "name").unwrap_or_default()).or_default().push(entry);
        }
        let mut locked = Self::default();
        for (name, entries) in entries.iter().filter(|(_, entries)| !entries.iter().any(|entry| is_from_path(entry))) {
            // PDM repeats a package for each set of its extras.
            let has_one_version = entries.iter().all(|entry| text(entry, "version") == text(entries[0], "version"));
            let constraint = |entry: &&Value| {
                let version = text(entry, "version").filter(|_| !is_from_repository(entry))?;
                match has_one_version {
                    true => Some(format!("{name}=={version}")),
                    false => Some(format!("{name}=={version} ; {}", marker(entry)?)),
                }
            };
            match entries.iter().map(constraint).collect::<Option<Vec<_>>>() {
                Some(constraints) => locked.constraints.extend(constraints),
                None => locked.unpinned.push(name.to_string()),
            }
        }
        locked.constraints.dedup();
        locked
    }
}

fn text<'a>(entry: &'a Value, key: &str) -> Option<&'a str> {
    entry.get(key)?.as_str()
}

/// Poetry may give a marker for each group of dependencies.
fn marker(entry: &Value) -> Option<&str> {
    let marker = entry.get("markers").or(entry.get("marker"))?;
    marker.get("main").unwrap_or(marker).as_str()
}

fn source_type(entry: &Value) -> Option<&str> {
    text(entry.get("source")?, "type")
}

/// The project itself says where such a package is, so there is no version to choose.
fn is_from_path(entry: &Value) -> bool {
    matches!(source_type(entry), Some("directory" | "file" | "url")) || entry.get("path").or(entry.get("url")).is_some()
}

fn is_from_repository(entry: &Value) -> bool {
    source_type(entry) == Some("git") || entry.get("revision").is_some()
}
