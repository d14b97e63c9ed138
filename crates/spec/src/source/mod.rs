//! All that a sweep was made from, so that it can be made again just the same. These types are a stored format.
//!
//! A [`SweepSource`] lists the files and `flags` that each command gave, and keeps in `lookups` whatever reading them
//! found outside. Start at [`SweepSource::load`].

mod documents;
mod flags;
mod lookups;
mod stray_words;
mod survey;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(crate) use documents::{Document, section_children};
pub use flags::CommandLine;
use gleaner_model::{Environment, Host, normalize};
pub(crate) use lookups::{RecordedLookups, Rules};
use serde::{Deserialize, Serialize};
pub use survey::{ClientLookups, Survey};

use crate::files::Placements;
use crate::growth::{Finding, Findings};
use crate::sweep::Description;
use crate::tasks::{TaskSet, expansion};
use crate::xml::reader::{Reader, SubmitContext};
use crate::{Problems, Sweep, hosts, zone_named};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SweepSource {
    pub parts: Vec<SourcePart>,
    /// The hosts that came from the pool, or from an earlier version of the sweep.
    #[serde(rename = "loans")]
    pub imports: Vec<ImportedHosts>,
    /// Whether the sweep named no host when there were none to import. It then has this machine, whatever comes later.
    pub is_local: bool,
    #[serde(rename = "papers")]
    pub lookups: RecordedLookups,
    /// The first part that was added to a live sweep. From it on, a task that an earlier part has is left out.
    #[serde(default)]
    first_addition: Option<usize>,
    /// What the run has found out about the parts that depend on results.
    #[serde(default)]
    findings: Findings,
}

/// What one command gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourcePart {
    /// The absolute folder that the files and flags are relative to.
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
    pub flags: CommandLine,
}

/// Hosts that another source describes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportedHosts {
    pub source: SweepSource,
    /// The names of those of the source's hosts that are imported.
    pub names: Vec<String>,
}

impl ImportedHosts {
    pub fn hosts(&mut self) -> Result<Vec<Host>, Problems> {
        let mut hosts = self.source.hosts(&Environment::new())?;
        hosts.retain(|host| self.names.contains(&host.name));
        Ok(hosts)
    }
}

impl SweepSource {
    pub fn of(part: SourcePart) -> Self {
        Self { parts: vec![part], ..Self::default() }
    }

    /// Merges the files and flags into one sweep, and checks every task. A file, glob or variable that the source has
    /// not recorded yet is looked up, and recorded.
    pub fn load(&mut self, environment: &Environment) -> Result<Sweep, Problems> {
        let (mut sweep, problems) = self.expand(environment)?;
        if !problems.errors.is_empty() {
            return Err(problems);
        }
        sweep.notes = problems;
        Ok(sweep)
    }

    /// Fills in every task. If there are errors among the problems, the sweep can only say which files it names.
    fn expand(&mut self, environment: &Environment) -> Result<(Sweep, Problems), Problems> {
        let named_files = self.lookups.named_files_mut().cloned();
        loop {
            let (mut description, mut problems) = self.describe(environment)?;
            let late = match expansion::expand(&mut description, &mut self.lookups, &self.findings, &mut problems) {
                Ok(expanded) => {
                    return Ok((Sweep::of(description, expanded, &self.files(), &mut self.lookups), problems));
                }
                Err(late) => late,
            };
            for source in late.into_iter().map(|index| &description.value_sources[index]) {
                self.findings.mark_late(source.key().unwrap_or_default().into());
                self.lookups.forget_source(source.file(), &named_files);
            }
        }
    }

    fn files(&self) -> String {
        let paths = self.parts.iter().flat_map(|part| part.files.iter().map(|file| normalize(&part.folder.join(file))));
        paths.map(|path| format!("{}\n", path.display())).collect()
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Records the finding of the pending part with that key, for the next `load`.
    pub fn record(&mut self, key: &str, finding: Finding) {
        self.findings.insert(key.into(), finding);
    }

    /// Makes every part pending again.
    pub fn forget_findings(&mut self) {
        self.findings.clear();
        if let Some(named_files) = self.lookups.named_files_mut() {
            named_files.forget_grown();
        }
    }

    /// The hosts that [`Self::load`] would give, without looking at each task.
    pub fn hosts(&mut self, environment: &Environment) -> Result<Vec<Host>, Problems> {
        let (description, problems) = self.describe(environment)?;
        if problems.errors.is_empty() { Ok(description.hosts) } else { Err(problems) }
    }

    /// Reads all documents, but fills in no task. It fails only if some file gave no tree, or an import is faulty.
    /// Other errors come with the description, so that those of the tasks can be added to them.
    pub(crate) fn describe(&mut self, environment: &Environment) -> Result<(Description, Problems), Problems> {
        let mut imported = Vec::new();
        for import in &mut self.imports {
            imported.extend(import.hosts()?);
        }
        let context = SubmitContext {
            folder: self.parts.first().map(|part| part.folder.clone()).unwrap_or_default(),
            environment: environment.clone(),
            zone: zone_named(self.lookups.variable("TZ", environment).as_deref()),
        };
        let mut reader = Reader::new(&context, &mut self.lookups, &self.findings);
        let Some(documents) = documents::read(&self.parts, self.first_addition, &mut reader) else {
            return Err(reader.problems);
        };

        let disks = hosts::read_disks(&documents, &mut reader);
        let mut hosts = hosts::read(&documents, &disks, &mut reader);
        self.is_local |= hosts.is_empty() && imported.is_empty();
        if self.is_local {
            imported.insert(0, Host { zone: gleaner_model::Zone(reader.context.zone.clone()), ..Host::local() });
        }
        for host in imported {
            if hosts.iter().all(|own| own.name != host.name) {
                hosts.push(host);
            }
        }
        hosts::add_resources_and_load(&documents, &mut hosts, &mut reader);
        let placements = Placements::read(&documents, &disks, &mut reader);
        let tasks = TaskSet::read(&documents, &mut reader);
        Ok((Description { hosts, placements, tasks, value_sources: reader.value_sources }, reader.problems))
    }

    /// Imports the pool's hosts, if the sweep names none of its own.
    pub fn import_pool(&mut self, pool: Vec<ImportedHosts>, environment: &Environment) {
        // If the source has errors, `load` reports them.
        if !pool.is_empty() && self.hosts(environment).is_ok() && self.is_local {
            self.imports = pool;
            self.is_local = false;
        }
    }

    /// The texts that a part names and that only this process can read, such as its standard input, by absolute path.
    pub fn private_texts(part: &SourcePart, environment: &Environment) -> BTreeMap<String, String> {
        let mut source = Self::of(part.clone());
        // Only the reading of files is wanted here. The problems come again when the part is loaded.
        drop(source.describe(environment));
        source.lookups.into_private_texts()
    }

    /// Forgets what can be looked up again, so that the next `load` sees files as they are now.
    pub fn forget_files(&mut self) {
        self.lookups.forget_files();
        self.findings = Findings::default();
    }

    /// Marks the parts that follow as additions to a live sweep.
    pub fn begin_additions(&mut self) {
        self.first_addition.get_or_insert(self.parts.len());
    }

    /// The files and glob parameters that differ from those of the stored source, in words.
    pub fn changes_since(&self, stored: &Self) -> Vec<String> {
        let folder = self.parts.first().map_or(Path::new(""), |part| &part.folder);
        self.lookups.changes_since(&stored.lookups, folder)
    }

    /// Makes this the source of the same sweep in a folder that has been moved, without looking anything up again.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        self.lookups.relocate(from, to);
        for part in &mut self.parts {
            if let Some(folder) = relocated(&part.folder, from, to) {
                part.folder = folder;
                continue;
            }
            for file in &mut part.files {
                if let Some(moved) = relocated(&part.folder.join(&file), from, to) {
                    *file = moved;
                }
            }
        }
    }

    /// Adds what another command gave. A file, a host or flags that an earlier part has are left out.
    pub fn add(&mut self, mut part: SourcePart) {
        let known = Vec::from_iter(
            self.parts.iter().flat_map(|old| old.files.iter().map(|file| normalize(&old.folder.join(file)))),
        );
        part.files.retain(|file| !known.contains(&normalize(&part.folder.join(file))));
        part.flags.hosts.retain(|host| !self.parts.iter().any(|old| old.flags.hosts.contains(host)));
        let without_hosts =
            |part: &SourcePart| (part.folder.clone(), CommandLine { hosts: Vec::new(), ..part.flags.clone() });
        if self.parts.iter().any(|old| without_hosts(old) == without_hosts(&part)) {
            let CommandLine { hosts, ssh_config, setup, .. } = part.flags;
            part.flags = CommandLine { hosts, ssh_config, setup, ..CommandLine::default() };
        }
        self.parts.push(part);
    }
}

/// Where `path` is once the folder `from` has been moved `to`. `None` if it is not in that folder.
fn relocated(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(normalize(&to.join(path.strip_prefix(from).ok()?)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_stored_source_gives_the_same_tasks_whatever_became_of_its_files() {
        let folder = tempfile::tempdir().unwrap();
        let xml = "<apst><tasks><sweep><param name='f' glob='*.in'/><param name='l' lines='l.txt'/>
            <task executable='sim' arguments='{f} {l} ${WHO}'/></sweep></tasks></apst>";
        for (name, text) in [("s.xml", xml), ("a.in", ""), ("l.txt", "one\n")] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut source = SweepSource::of(SourcePart {
            folder: folder.path().into(),
            files: vec!["s.xml".into()],
            ..SourcePart::default()
        });
        let commands = |sweep: Sweep| Vec::from_iter(sweep.workload.tasks().map(|id| sweep.task(id).argv.join(" ")));
        assert_eq!(commands(source.load(&[("WHO".into(), "me".into())].into()).unwrap()), ["sim a.in one me"]);

        let mut stored: SweepSource = serde_json::from_str(&serde_json::to_string(&source).unwrap()).unwrap();
        fs::write(folder.path().join("b.in"), "").unwrap();
        fs::remove_file(folder.path().join("l.txt")).unwrap();
        assert_eq!(commands(stored.load(&Environment::new()).unwrap()), ["sim a.in one me"]);
        stored.forget_files();
        assert_eq!(commands(stored.load(&Environment::new()).unwrap()), ["sim a.in one me", "sim b.in one me"]);
    }
}
