//! A project's parts of a provenance, and whether the project has changed for a result.
//!
//! Every task depends on the project's essential files. It depends on an incidental one only if it has read, named or
//! tested for that, or has listed its folder. So logs, tables of results, a longer
//! sample sheet and other sweeps' outputs leave results valid, unless the results could differ because of them.
//!
//! Each part's state stands for a listing. These are stored formats.
//!
//! | Subject | Its listing has |
//! |---|---|
//! | `Project` | The short hash of each essential file |
//! | `ProjectIncidentals` | That of each incidental file, after `PAPERWORK` if that is its role |
//! | `ProjectReads` | After `ASSUMED`, that of each one that the command names or that may have been read, and that of each other that was read. For each folder that was listed, by its path with a `/` at the end, the endings of the new files there that count, or `ANY_ENDING`. For each pattern of files that its scripts test for, after a `/`, the state `TESTED`, and `SOUGHT` for each other that they may look for and do without. For each compiled program that it ran, after a `/`, `COMPILED` and the endings of the files that the task wrote or read. |

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gleaner_model::{Observation, Provenance, ProvenanceEntry, Subject, Task, TaskFolder};
use gleaner_protocol::{ProducedFiles, SnapshotReads};
use gleaner_spec::Sweep;
use gleaner_store::{Store, StoreError};

use super::comparison::FILES_NAMED;
use crate::data::gather::{InputError, TaskInputs};
use crate::data::project::mentions::Patterns;
use crate::data::project::originals::GivenFile;
use crate::data::project::{Project, Role, mentions, short_hash};

type Listing = BTreeMap<String, String>;

const PAPERWORK: char = '#';
const ASSUMED: char = '?';
/// The state of a file that has gone from a folder which the task listed.
const GONE: &str = "gone";
/// The state of a file that has changed, and that the task did not open.
const EDITED: char = '~';
const TESTED: &str = "tested";
const SOUGHT: &str = "sought";
const COMPILED: &str = "compiled ";
const ANY_ENDING: &str = "*";
/// A listing up to this long is kept in the provenance itself, as each task may have one of its own.
const LONGEST_INLINE: usize = 16;
/// How many values a cache here holds. Results that share one mostly stand together.
const MOST_CACHED: usize = 16;

/// What has been worked out for one state of a project, so that it is done once for all of its tasks.
#[derive(Default)]
pub(crate) struct ProjectComparisons {
    /// The project's own `Project` and `ProjectIncidentals`.
    own: Cache<(), [Observation; 2]>,
    listings: Cache<String, Arc<Listing>>,
    /// By the recorded states of those two subjects.
    drifts: Cache<[String; 2], Arc<Drift>>,
    /// By the path of each file that a task has opened.
    texts: Mutex<BTreeMap<String, FileText>>,
    /// The paperwork that any of the project's scripts names.
    mentioned: OnceLock<BTreeSet<String>>,
}

/// The patterns of the files that a file's text speaks of.
enum FileText {
    /// It has `sought` ones only if it can do without a file.
    Script { tested: BTreeSet<String>, sought: Option<BTreeSet<String>> },
    /// Any other file, which names some only if it holds settings.
    Other { named: BTreeSet<String> },
}

impl FileText {
    fn read(path: &Path) -> Self {
        match mentions::script_text(path) {
            Some(text) => Self::Script { tested: mentions::tested_in(&text), sought: mentions::sought_in(&text) },
            None => Self::Other { named: mentions::paths_in_settings(path) },
        }
    }
}

struct Cache<K, V>(Mutex<BTreeMap<K, V>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> Cache<K, V> {
    fn get_or(&self, key: K, work_out: impl FnOnce() -> Result<V, StoreError>) -> Result<V, StoreError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known.get(&key) {
            return Ok(value.clone());
        }
        if known.len() == MOST_CACHED {
            known.clear();
        }
        Ok(known.entry(key).or_insert(work_out()?).clone())
    }
}

/// How a project differs from an earlier state of it.
struct Drift {
    /// The earlier `Project`, with the changes that count for every task.
    essential: Observation,
    /// The incidental files that are new.
    arrivals: Vec<String>,
    /// Those whose contents have changed.
    edits: Vec<String>,
    /// Those that have been removed. One that is only left out now, as the sweep's own tasks have written it, has not.
    departures: BTreeSet<String>,
    /// The files that the sweep's commands name one by one.
    named: BTreeSet<String>,
    /// By the path of each compiled program that has been asked about.
    in_programs: Cache<String, Arc<ProgramMentions>>,
}

/// What a compiled program holds of the names of the files that have come, gone or changed.
struct ProgramMentions {
    paths: BTreeSet<String>,
    endings: BTreeSet<String>,
}

impl Drift {
    fn mentions_in(&self, base: &Path, program: &str) -> Result<Arc<ProgramMentions>, StoreError> {
        let search = || {
            let changed = || self.arrivals.iter().chain(&self.edits).chain(&self.departures);
            // A program that is gone or edited makes the result out of date in any case.
            let bytes = changed().next().and_then(|_| fs::read(base.join(program)).ok()).unwrap_or_default();
            let paths = changed().filter(|path| mentions::holds_name(&bytes, path)).cloned().collect();
            let mut endings = BTreeSet::from_iter(changed().map(|path| ending_of(path)));
            endings.retain(|ending| ending != "." && mentions::makes_names_with(&bytes, ending));
            Ok(ProgramMentions { paths, endings }.into())
        };
        self.in_programs.get_or(program.into(), search)
    }
}

/// Stores the listing, and gives the observation that stands for it.
fn observe(listing: Listing, store: &Store) -> Result<Observation, StoreError> {
    let mut hasher = blake3::Hasher::new();
    for (path, state) in &listing {
        hasher.update(path.as_bytes()).update(b"\0").update(state.as_bytes()).update(b"\0");
    }
    let seen = Observation::of(hasher.finalize().to_string());
    if listing.len() <= LONGEST_INLINE {
        return Ok(Observation { modules: listing, ..seen });
    }
    store.results().add_listing(&seen.state, &listing)?;
    Ok(seen)
}

/// The listing that `observe` was given. A part that a provenance lacks has an empty one.
fn listing_of(seen: Option<&Observation>, store: &Store) -> Result<Listing, StoreError> {
    match seen {
        Some(seen) if seen.modules.is_empty() => Ok(store.results().listing(&seen.state)?.unwrap_or_default()),
        _ => Ok(seen.map(|seen| seen.modules.clone()).unwrap_or_default()),
    }
}

/// The same, from the project's cache if it is a long one.
fn cached_listing(project: &Project, seen: Option<&Observation>, store: &Store) -> Result<Arc<Listing>, StoreError> {
    let load = || listing_of(seen, store).map(Arc::new);
    match seen {
        Some(seen) if seen.modules.is_empty() => project.comparisons().listings.get_or(seen.state.clone(), load),
        _ => load(),
    }
}

/// The part for what a task reads, unless that is nothing.
fn reads_part(reads: Listing, store: &Store) -> Result<Option<ProvenanceEntry>, StoreError> {
    let seen = (!reads.is_empty()).then(|| observe(reads, store)).transpose()?;
    Ok(seen.map(|seen| ProvenanceEntry { subject: Subject::ProjectReads, seen }))
}

/// The parts that a task in a project has before it runs. There are none for any other task.
pub(super) fn project_parts(task_inputs: &TaskInputs) -> Result<Vec<ProvenanceEntry>, InputError> {
    let TaskInputs { loaded, store, id, task, .. } = *task_inputs;
    let Some(project) = task_inputs.project()? else { return Ok(Vec::new()) };
    let [essential, incidental] = project.comparisons().own.get_or((), || {
        let mut listings = [Listing::new(), Listing::new()];
        for (path, role, hash) in project.files() {
            let state = if role == Role::Paperwork { format!("{PAPERWORK}{hash}") } else { hash.into() };
            listings[usize::from(role != Role::Essential)].insert(path.clone(), state);
        }
        let [essential, incidental] = listings;
        Ok([observe(essential, store)?, observe(incidental, store)?])
    })?;
    let mut named = Listing::new();
    for file in loaded.sweep.files_named_by(id, task) {
        let incidental = project.files_of(&file).filter(|&(_, role, _)| role != Role::Essential);
        named.extend(incidental.map(|(path, _, hash)| (path.clone(), format!("{ASSUMED}{hash}"))));
    }
    let mut parts = vec![
        ProvenanceEntry { subject: Subject::Project, seen: essential },
        ProvenanceEntry { subject: Subject::ProjectIncidentals, seen: incidental },
    ];
    parts.extend(reads_part(named, store)?);
    Ok(parts)
}

/// What an attempt's report adds to what was known of it when it was ordered.
pub(crate) struct ProjectUse {
    /// This takes the place of the order's `ProjectReads`.
    pub(crate) reads: Option<ProvenanceEntry>,
    /// What the task was given at the paths that it wrote.
    pub(crate) given: BTreeMap<String, GivenFile>,
}

/// `ordered` is the attempt's provenance, whose state of the project need not be that of `project`.
pub(crate) fn project_use(
    project: &Project,
    task: &Task,
    ordered: &Provenance,
    produced: &ProducedFiles,
    store: &Store,
) -> Result<ProjectUse, StoreError> {
    let essential = cached_listing(project, ordered.of(&Subject::Project), store)?;
    let incidental = cached_listing(project, ordered.of(&Subject::ProjectIncidentals), store)?;
    let mut reads = listing_of(ordered.of(&Subject::ProjectReads), store)?;
    let hash_in = |listing: &Listing, path: &str| Some(listing.get(path)?.trim_start_matches(PAPERWORK).to_owned());
    match &produced.reads {
        Some(seen) => {
            let listed = listed_folders(seen, &essential, &incidental, &reads);
            reads.extend(listed);
            // What was named stays as it is, so that tasks which name one large folder share one listing.
            for (path, hash) in seen.files.iter().filter_map(|path| Some((path, hash_in(&incidental, path)?))) {
                reads.entry(path.clone()).or_insert(hash);
            }
        }
        None => {
            let mentioned = project.comparisons().mentioned.get_or_init(|| mentioned_paperwork(project, &task.base));
            let usable =
                incidental.iter().filter(|&(path, state)| !state.starts_with(PAPERWORK) || mentioned.contains(path));
            let assumed = |state: &String| format!("{ASSUMED}{}", state.trim_start_matches(PAPERWORK));
            reads.extend(usable.map(|(path, state)| (path.clone(), assumed(state))));
        }
    }
    reads.extend(tested_by(project, task, produced));
    let mut given = BTreeMap::new();
    for path in produced.in_project.iter().map(|entry| &entry.path) {
        if let Some(short_hash) = hash_in(&essential, path).or_else(|| hash_in(&incidental, path)) {
            let was_read = produced.reads.as_ref().is_some_and(|seen| seen.files.contains(path));
            given.insert(path.clone(), GivenFile { short_hash, was_read });
        }
    }
    Ok(ProjectUse { reads: reads_part(reads, store)?, given })
}

/// The entries of `ProjectReads` for the files that the task's shell text, scripts and programs test for. If it is not
/// known what the task has read, any of the project's may be one of those. One that has been edited since the snapshot
/// makes the result out of date in any case, so they are read in place.
fn tested_by(project: &Project, task: &Task, produced: &ProducedFiles) -> Listing {
    let seen = produced.reads.as_ref();
    let mut patterns = BTreeSet::from_iter(task.argv.iter().skip(1).flat_map(|text| mentions::tested_in(text)));
    let opened = match seen {
        Some(seen) => Vec::from_iter(&seen.files),
        None => project.files().map(|(path, ..)| path).collect(),
    };
    let mut known = project.comparisons().texts.lock().unwrap_or_else(PoisonError::into_inner);
    let mut programs = Vec::new();
    let mut sought = BTreeSet::new();
    let mut can_do_without = false;
    for path in opened {
        match known.entry(path.clone()).or_insert_with(|| FileText::read(&task.base.join(path))) {
            FileText::Script { tested, sought: own } => {
                patterns.extend(tested.iter().cloned());
                can_do_without |= own.is_some();
                sought.extend(own.iter().flatten().cloned());
            }
            FileText::Other { .. } if project.file(path).is_some_and(|file| file.executable) => programs.push(path),
            FileText::Other { named } if project.role_of(path) == Some(Role::Essential) => {
                sought.extend(named.iter().cloned())
            }
            FileText::Other { .. } => {}
        }
    }
    sought.retain(|pattern| can_do_without && !stands_for_own_file(pattern, task, produced));
    // A program holds the endings of its own inputs and outputs, so those are no sign of a test.
    let written = produced.in_project.iter().chain(&produced.outputs).map(|entry| &entry.path);
    let used = written.chain(seen.into_iter().flat_map(|seen| &seen.files)).filter(|_| !programs.is_empty());
    let endings = Vec::from_iter(BTreeSet::from_iter(used.map(|path| ending_of(path)))).join("/");
    let programs = programs.iter().map(|path| (format!("/{path}"), format!("{COMPILED}{endings}")));
    let patterns = sought.into_iter().map(|it| (it, SOUGHT)).chain(patterns.into_iter().map(|it| (it, TESTED)));
    patterns.map(|(pattern, state)| (format!("/{pattern}"), state.into())).chain(programs).collect()
}

/// Whether the pattern is for a file that the task wrote, or for one that it read and that is named after one of its
/// parameters. Its other matches are then other tasks' files.
fn stands_for_own_file(pattern: &str, task: &Task, produced: &ProducedFiles) -> bool {
    let written = produced.in_project.iter().chain(&produced.outputs).map(|entry| &entry.path);
    let read = produced.reads.iter().flat_map(|seen| &seen.files);
    let own = read.filter(|path| task.params.iter().any(|(_, value)| !value.is_empty() && path.contains(value)));
    written.chain(own).any(|path| mentions::is_meant(pattern, path))
}

fn mentioned_paperwork(project: &Project, base: &Path) -> BTreeSet<String> {
    let scripts = project.files().filter_map(|(path, ..)| mentions::script_text(&base.join(path)));
    let patterns = BTreeSet::from_iter(scripts.flat_map(|text| mentions::named_in(&text)));
    let paperwork = project.files().filter(|&(_, role, _)| role == Role::Paperwork).map(|(path, ..)| path);
    paperwork.filter(|path| patterns.iter().any(|pattern| mentions::is_meant(pattern, path))).cloned().collect()
}

/// The entries of `ProjectReads` for the folders that a task has listed.
///
/// Python lists each folder that it imports from, and many programs list their working folder. So there a new file counts
/// only if the task has read files with that ending which it did not have by name.
fn listed_folders(seen: &SnapshotReads, essential: &Listing, incidental: &Listing, named: &Listing) -> Listing {
    let found =
        Vec::from_iter(seen.files.iter().filter(|&path| incidental.contains_key(path) && !named.contains_key(path)));
    let mut listed = Listing::new();
    for folder in &seen.folders {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let inside = essential.range(start.clone()..).map_while(|(path, _)| path.strip_prefix(&start));
        let has_modules = inside.filter(|name| !name.contains('/')).any(|name| name.ends_with(".py"));
        let endings = if folder.is_empty() || has_modules {
            let endings = found.iter().filter(|path| path.starts_with(&start)).map(|path| ending_of(path));
            Vec::from_iter(BTreeSet::from_iter(endings)).join("/")
        } else {
            ANY_ENDING.into()
        };
        if !endings.is_empty() {
            listed.insert(format!("{folder}/"), endings);
        }
    }
    listed
}

/// The ending of the file's name with its dot, or only a dot.
fn ending_of(path: &str) -> String {
    format!(".{}", Path::new(path).extension().unwrap_or_default().to_string_lossy())
}

/// Replaces the project's parts of `present`, which are those of a new attempt, by the `recorded` ones with just the changes
/// that count. So a part then differs from the recorded one only if the project has changed for that result.
pub(crate) fn keep_to_changes(
    task_inputs: &TaskInputs,
    recorded: &Provenance,
    present: &mut Provenance,
) -> Result<(), InputError> {
    let TaskInputs { loaded, store, id, task, .. } = *task_inputs;
    if task.folder != TaskFolder::Project {
        return Ok(());
    }
    let (Some(project), Some(essential), Some(incidental)) =
        (task_inputs.project()?, recorded.of(&Subject::Project), recorded.of(&Subject::ProjectIncidentals))
    else {
        return Ok(());
    };
    let states = [essential.state.clone(), incidental.state.clone()];
    let work_out = || drift(&project, &loaded.sweep, &task.base, [essential, incidental], store);
    let drift = project.comparisons().drifts.get_or(states, work_out)?;

    let then = cached_listing(&project, recorded.of(&Subject::ProjectReads), store)?;
    let hash_now = |path: &str| project.file(path).map(|file| short_hash(&file.hash).to_owned());
    let mut reads = Listing::new();
    for (path, state) in then.iter() {
        let now = match hash_now(path) {
            _ if path.ends_with('/') || path.starts_with('/') => Some(state.clone()),
            Some(hash) if state.starts_with(ASSUMED) => Some(format!("{ASSUMED}{hash}")),
            // A file that a command names may well be one for the sweep's tasks to write.
            None if state.starts_with(ASSUMED) && !drift.departures.contains(path) => Some(state.clone()),
            now => now,
        };
        reads.extend(now.map(|now| (path.clone(), now)));
    }
    let tested = Vec::from_iter(then.iter().filter(|&(_, state)| state == TESTED).map(|(pattern, _)| &pattern[1..]));
    let mut programs = Vec::new();
    for (path, used_endings) in then.iter().filter_map(|(path, state)| Some((path, state.strip_prefix(COMPILED)?))) {
        programs.push((drift.mentions_in(&task.base, &path[1..])?, used_endings));
    }
    let is_tested = |path: &str| {
        // A wildcard hardly stands for the log of the run itself, or for the data that another task is given by name.
        let needs_its_name =
            drift.named.contains(path) || !path.contains('/') && project.role_of(path) == Some(Role::Paperwork);
        let may_be_made = |(mentions, used): &(Arc<ProgramMentions>, &str)| {
            let ending = ending_of(path);
            !needs_its_name && mentions.endings.contains(&ending) && !used.split('/').any(|used| used == ending)
        };
        tested.iter().any(|pattern| !(needs_its_name && pattern.contains('*')) && mentions::is_meant(pattern, path))
            || programs.iter().any(|program| program.0.paths.contains(path) || may_be_made(program))
    };
    let would_be_met = |path: &str| would_be_listed(path, &then) || is_tested(path);
    if !drift.arrivals.is_empty() {
        let named = loaded.sweep.files_named_by(id, task);
        let sought = then.iter().filter(|&(_, state)| state == SOUGHT).map(|(pattern, _)| pattern[1..].to_owned());
        let sought = Patterns::from_iter(sought);
        // Logs, and the data that other tasks are given by name, are not what a script looks for in passing.
        let is_sought =
            |path: &str| project.role_of(path) == Some(Role::Data) && !drift.named.contains(path) && sought.reach(path);
        let counts =
            |path: &&String| named.iter().any(|file| file.covers(path)) || would_be_met(path) || is_sought(path);
        reads.extend(drift.arrivals.iter().filter(counts).filter_map(|path| Some((path.clone(), hash_now(path)?))));
    }
    let missed = drift.departures.iter().filter(|&path| !then.contains_key(path) && would_be_met(path));
    reads.extend(missed.map(|path| (path.clone(), GONE.into())));
    // A task that lists a folder, as `du` does, can take its files' sizes without opening them.
    let is_measured = |path: &str| is_tested(path) || listings_above(path, &then).any(|endings| endings == ANY_ENDING);
    let measured = drift.edits.iter().filter(|&path| !then.contains_key(path) && is_measured(path));
    reads.extend(measured.filter_map(|path| Some((path.clone(), format!("{EDITED}{}", hash_now(path)?)))));

    let mut own = vec![
        ProvenanceEntry { subject: Subject::Project, seen: drift.essential.clone() },
        ProvenanceEntry { subject: Subject::ProjectIncidentals, seen: incidental.clone() },
    ];
    own.extend(reads_part(reads, store)?);
    // They stay in their place, as running attempts are compared as a whole.
    let place = present.0.iter().position(|part| part.subject.is_of_the_project()).unwrap_or(present.0.len());
    present.0.retain(|part| !part.subject.is_of_the_project());
    present.0.splice(place..place, own);
    Ok(())
}

/// A file that has only changed its role is no change.
fn drift(
    project: &Project,
    sweep: &Sweep,
    base: &Path,
    [essential, incidental]: [&Observation; 2],
    store: &Store,
) -> Result<Arc<Drift>, StoreError> {
    let essential = cached_listing(project, Some(essential), store)?;
    let incidental = cached_listing(project, Some(incidental), store)?;
    let mut now = Listing::new();
    let mut arrivals = Vec::new();
    for (path, role, hash) in project.files().filter(|(path, ..)| !incidental.contains_key(*path)) {
        if role == Role::Essential || essential.contains_key(path) {
            now.insert(path.clone(), hash.into());
        } else {
            arrivals.push(path.clone());
        }
    }
    let departures = incidental.keys().filter(|path| project.file(path).is_none() && !base.join(path).exists());
    let is_edited = |&(path, state): &(&String, &String)| {
        project.file(path).is_some_and(|file| short_hash(&file.hash) != state.trim_start_matches(PAPERWORK))
    };
    let edits = incidental.iter().filter(is_edited).map(|(path, _)| path.clone()).collect();
    let named = sweep.files_named_in(base).into_iter().map(|file| file.path.clone()).collect();
    let departures = departures.cloned().collect();
    Ok(Drift { essential: observe(now, store)?, arrivals, edits, departures, named, in_programs: Cache::default() }
        .into())
}

/// Whether a task that had these `reads` would have come upon the file.
fn would_be_listed(path: &str, reads: &Listing) -> bool {
    let mut endings = listings_above(path, reads);
    endings.any(|endings| endings == ANY_ENDING || endings.split('/').any(|ending| ending == ending_of(path)))
}

/// The endings that count in each folder above the file that the task has listed.
fn listings_above<'a>(path: &'a str, reads: &'a Listing) -> impl Iterator<Item = &'a String> {
    Path::new(path).ancestors().skip(1).filter_map(|folder| reads.get(&format!("{}/", folder.display())))
}

/// Names the first few files by which two states of one of a project's parts differ.
pub(super) fn changed_in_project(
    then: Option<&Observation>,
    now: Option<&Observation>,
    store: &Store,
) -> Result<Vec<String>, StoreError> {
    let then = listing_of(then, store)?;
    let now = listing_of(now, store)?;
    let clause = |path: &String| match (then.get(path), now.get(path)) {
        (old, new) if old == new => None,
        (_, new) if new.is_none_or(|state| state == GONE) => Some(format!("`{path}` is gone from the project")),
        (None, Some(new)) if !new.starts_with(EDITED) => Some(format!("`{path}` is new in the project")),
        _ => Some(format!("`{path}` has changed in the project")),
    };
    let paths = BTreeSet::from_iter(then.keys().chain(now.keys()));
    Ok(paths.into_iter().filter_map(clause).take(FILES_NAMED).collect())
}
