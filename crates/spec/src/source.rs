//! All that a sweep was made from, so that it can be made again just the same. This is a stored format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gleaner_model::{Environment, Host};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::text::Charset;
use super::{CommandLine, Problem, Problems, Surroundings, Sweep, text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SweepSource {
    pub parts: Vec<SourcePart>,
    /// Hosts that came from the pool.
    pub loans: Vec<ImportedHosts>,
    /// It named no host when there were none to lend, so it has this machine whatever is lent later.
    pub is_local: bool,
    pub papers: Papers,
    /// From this part on, a task that an earlier part has is left out.
    #[serde(default)]
    pub(super) first_addition: Option<usize>,
}

/// What one command gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourcePart {
    /// Absolute. Files and flags are relative to it.
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
    pub flags: CommandLine,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImportedHosts {
    pub source: SweepSource,
    /// Those of its hosts that are lent.
    pub names: Vec<String>,
}

/// What was found outside. Each thing is looked up once, and its answer then stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Papers {
    /// By absolute path.
    texts: BTreeMap<String, String>,
    pub(super) matches: BTreeMap<String, Vec<String>>,
    pub(super) folders: BTreeMap<String, PathBuf>,
    pub(super) present: BTreeMap<String, bool>,
    pub(super) variables: Environment,
    #[serde(default = "Rules::unrecorded")]
    pub(super) rules: Rules,
}

/// The rules by which a source is read. A stored sweep keeps its own, and so its tasks, until it is read afresh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Rules {
    /// Every comma splits a `--param`, `#` begins no comment among rows or lines, any `[` makes a glob, and what
    /// only looks like a range is a value.
    Lenient,
    #[default]
    Strict,
}

impl Rules {
    pub(super) const CURRENT: Self = Self::Strict;

    fn unrecorded() -> Self {
        Self::Lenient
    }

    pub(super) fn are_strict(self) -> bool {
        self == Self::Strict
    }
}

impl SweepSource {
    pub fn of(part: SourcePart) -> Self {
        Self { parts: vec![part], ..Self::default() }
    }

    /// What the papers lack is looked up, and added to them.
    pub fn load(&mut self, environment: &Environment) -> Result<Sweep, Problems> {
        let (lent, surroundings) = (self.lent()?, self.surroundings(environment));
        super::assemble(self, lent, &surroundings)
    }

    /// The same without looking at each task.
    pub fn hosts(&mut self, environment: &Environment) -> Result<Vec<Host>, Problems> {
        let (lent, surroundings) = (self.lent()?, self.surroundings(environment));
        let (sweep, problems) = super::read(self, lent, &surroundings);
        sweep.filter(|_| problems.errors.is_empty()).map(|sweep| sweep.hosts).ok_or(problems)
    }

    /// Takes the pool's hosts if it names none of its own.
    pub fn borrow(&mut self, pool: Vec<ImportedHosts>, environment: &Environment) {
        if !pool.is_empty() && self.hosts(environment).is_ok() && self.is_local {
            (self.loans, self.is_local) = (pool, false);
        }
    }

    fn lent(&mut self) -> Result<Vec<Host>, Problems> {
        Ok(self.loans.iter_mut().map(ImportedHosts::hosts).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The texts that only this process can read, such as its standard input.
    pub fn private_texts(part: &SourcePart, environment: &Environment) -> BTreeMap<String, String> {
        let mut source = Self::of(part.clone());
        let surroundings = source.surroundings(environment);
        super::read(&mut source, Vec::new(), &surroundings);
        source.papers.texts.retain(|path, _| !is_lasting(Path::new(path)));
        source.papers.texts
    }

    /// Forgets what can be looked up again, so that the next `load` sees files as they are now.
    pub fn freshen(&mut self) {
        let Papers { texts, matches, present, .. } = &mut self.papers;
        texts.retain(|path, _| !is_lasting(Path::new(path)));
        matches.clear();
        present.clear();
        self.papers.rules = Rules::CURRENT;
    }

    /// The parts that follow are added to a live sweep.
    pub fn begin_additions(&mut self) {
        self.first_addition.get_or_insert(self.parts.len());
    }

    /// The files and glob parameters that were otherwise in the stored source, in words.
    pub fn changes_since(&self, stored: &Self) -> Vec<String> {
        let folder = self.parts.first().map_or(Path::new(""), |part| &part.folder);
        let texts = self
            .papers
            .texts
            .iter()
            .filter(|(path, text)| stored.papers.texts.get(*path).is_some_and(|old| old != *text));
        let files =
            texts.map(|(path, _)| Path::new(path).strip_prefix(folder).unwrap_or(path.as_ref()).display().to_string());
        let matches = self
            .papers
            .matches
            .iter()
            .filter(|(key, found)| stored.papers.matches.get(*key).is_some_and(|old| old != *found));
        files
            .chain(matches.filter_map(|(key, _)| Some(format!("What `{}` matches", key.split_once('\n')?.1))))
            .collect()
    }

    /// Makes it the source of the same sweep in a folder that has been moved, without looking anything up again.
    pub fn relocate(&mut self, from: &Path, to: &Path) {
        let moved = |path: &Path| path.strip_prefix(from).ok().map(|inside| gleaner_model::normalize(&to.join(inside)));
        // The old keys stay, as a file may name another by its whole path.
        fn add_moved<T: Clone>(papers: &mut BTreeMap<String, T>, from: &str, to: &str) {
            let rests = papers.iter().filter_map(|(key, value)| Some((key.strip_prefix(from)?, value)));
            let rests = rests.filter(|(rest, _)| rest.is_empty() || rest.starts_with(['/', '\n']));
            papers.extend(Vec::from_iter(rests.map(|(rest, value)| (format!("{to}{rest}"), value.clone()))));
        }
        let Papers { texts, matches, folders, present, .. } = &mut self.papers;
        let (old, new) = (from.to_string_lossy(), to.to_string_lossy());
        add_moved(texts, &old, &new);
        add_moved(matches, &old, &new);
        add_moved(present, &old, &new);
        add_moved(folders, &old, &new);
        for folder in folders.values_mut() {
            *folder = moved(folder).unwrap_or_else(|| folder.clone());
        }
        for part in &mut self.parts {
            match moved(&part.folder) {
                Some(folder) => part.folder = folder,
                None => part
                    .files
                    .iter_mut()
                    .for_each(|file| *file = moved(&part.folder.join(&file)).unwrap_or_else(|| file.clone())),
            }
        }
    }

    /// A file that is named again is read only once.
    pub fn add(&mut self, mut part: SourcePart) {
        let whole = |part: &SourcePart, file: &PathBuf| gleaner_model::normalize(&part.folder.join(file));
        let known = Vec::from_iter(self.parts.iter().flat_map(|old| old.files.iter().map(|file| whole(old, file))));
        part.files = part.files.iter().filter(|file| !known.contains(&whole(&part, file))).cloned().collect();
        part.flags.hosts.retain(|host| !self.parts.iter().any(|old| old.flags.hosts.contains(host)));
        let without_hosts =
            |part: &SourcePart| (part.folder.clone(), CommandLine { hosts: Vec::new(), ..part.flags.clone() });
        if self.parts.iter().any(|old| without_hosts(old) == without_hosts(&part)) {
            let CommandLine { hosts, ssh_config, setup, .. } = part.flags;
            part.flags = CommandLine { hosts, ssh_config, setup, ..CommandLine::default() };
        }
        self.parts.push(part);
    }

    fn surroundings(&mut self, environment: &Environment) -> Surroundings {
        let zone = zone_named(self.papers.variable("TZ", environment).as_deref());
        let folder = self.parts.first().map(|part| part.folder.clone()).unwrap_or_default();
        Surroundings { folder, environment: environment.clone(), zone }
    }
}

/// As the variable `TZ` names it, or else this machine's.
pub fn zone_named(name: Option<&str>) -> TimeZone {
    let named =
        name.and_then(|name| TimeZone::get(name.trim_start_matches(':')).or_else(|_| TimeZone::posix(name)).ok());
    named.or_else(|| TimeZone::tzif("local", &std::fs::read("/etc/localtime").ok()?).ok()).unwrap_or(TimeZone::UTC)
}

fn is_stream(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

fn is_lasting(path: &Path) -> bool {
    !is_stream(path) && path.is_file()
}

impl ImportedHosts {
    pub fn hosts(&mut self) -> Result<Vec<Host>, Problems> {
        let mut hosts = self.source.hosts(&Environment::new())?;
        hosts.retain(|host| self.names.contains(&host.name));
        Ok(hosts)
    }
}

impl Papers {
    /// The text stands in for the file at that absolute path.
    pub fn give(&mut self, path: &str, text: &str) -> Result<(), Problem> {
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        text::normalized(text, &name).map(|text| _ = self.texts.insert(path.into(), text))
    }

    /// A variable or a pipe for which the other has another answer.
    pub fn contradiction(&self, other: &Self) -> Option<String> {
        let differing = |own: &Environment, others: &Environment| {
            let differs = |(name, value): &(&String, &String)| others.get(*name).is_some_and(|other| other != *value);
            Vec::from_iter(own.iter().filter(differs).map(|(name, _)| name.clone()))
        };
        let variable = differing(&self.variables, &other.variables).into_iter().find(|name| name != "TZ");
        let pipe = || differing(&self.texts, &other.texts).into_iter().find(|path| is_stream(Path::new(path)));
        variable.map(|name| format!("${{{name}}}")).or_else(pipe)
    }

    pub(super) fn text(&mut self, path: &Path, name: &str, charset: Charset) -> Result<String, Problem> {
        let key = path.display().to_string();
        if let Some(text) = self.texts.get(&key) {
            return Ok(text.clone());
        }
        text::read(path, name, charset).inspect(|text| _ = self.texts.insert(key, text.clone()))
    }

    pub(super) fn variable(&mut self, name: &str, environment: &Environment) -> Option<String> {
        let value = self.variables.get(name).or(environment.get(name))?.clone();
        self.variables.insert(name.into(), value.clone());
        Some(value)
    }

    pub(super) fn exists(&mut self, path: &Path) -> bool {
        *self.present.entry(path.display().to_string()).or_insert_with(|| path.exists())
    }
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
        stored.freshen();
        assert_eq!(commands(stored.load(&Environment::new()).unwrap()), ["sim a.in one me", "sim b.in one me"]);
    }
}
