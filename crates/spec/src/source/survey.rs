//! Reading a sweep on a client, to find out what its server needs in order to read the same sweep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use gleaner_model::Environment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{SourcePart, SweepSource};
use crate::Sweep;

/// What reading a sweep found on a client that no copy of a file can tell. Paths are the client's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientLookups {
    /// The environment variables that the sweep names.
    pub variables: BTreeMap<String, String>,
    /// What was read from standard input and from pipes, by path.
    pub texts: BTreeMap<String, String>,
    /// Where the folders of XML files and projects are once links are followed.
    pub folders: BTreeMap<String, String>,
}

impl ClientLookups {
    pub fn absorb(&mut self, other: &Self) {
        self.variables.extend(other.variables.clone());
        self.texts.extend(other.texts.clone());
        self.folders.extend(other.folders.clone());
    }
}

/// What one command's files and flags come to on a client.
pub struct Survey {
    /// As much of the sweep as could be read. It may have errors, which are the server's to report, as only that knows
    /// the pool and the live sweeps.
    pub sweep: Option<Sweep>,
    pub lookups: ClientLookups,
    /// The absolute paths that reading has looked at, whether or not anything is there.
    pub paths: BTreeSet<PathBuf>,
}

impl Survey {
    /// Reads the part. What an `earlier` survey has looked up stands, so that no pipe is read twice.
    pub fn of(part: &SourcePart, earlier: &ClientLookups, environment: &Environment) -> Self {
        let mut source = SweepSource::of(part.clone());
        source.lookups.adopt(earlier, Path::new("/"));
        let sweep = source.expand(environment).ok().map(|(sweep, _)| sweep);
        let (lookups, mut paths) = source.lookups.into_surveyed();
        paths.extend(part.files.iter().map(|file| gleaner_model::normalize(&part.folder.join(file))));
        Self { sweep, lookups, paths }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use gleaner_model::mirror;

    use super::*;

    #[test]
    fn a_mirror_of_what_was_looked_at_gives_the_same_tasks() {
        let [laptop, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let home = laptop.path().canonicalize().unwrap();
        let xml = "<apst><tasks><sweep><param name='l' lines='~/l.txt'/><param name='f' glob='${DATA}/*.in'/>
            <task executable='sim' arguments='{f} {l}'/></sweep></tasks></apst>";
        fs::create_dir(home.join("real")).unwrap();
        symlink("real", home.join("link")).unwrap();
        for (name, text) in [("real/s.xml", xml), ("a.in", ""), ("l.txt", "one\n")] {
            fs::write(home.join(name), text).unwrap();
        }
        let shown = home.display().to_string();
        let environment = Environment::from(["DATA", "HOME", "SECRET", "TZ"].map(|name| (name.into(), shown.clone())));
        let part = SourcePart { folder: home.clone(), files: vec!["link/s.xml".into()], ..SourcePart::default() };
        let survey = Survey::of(&part, &ClientLookups::default(), &environment);
        assert_eq!(Vec::from_iter(survey.lookups.variables.keys()), ["DATA", "HOME"]);

        let root = mirror::root_for(state.path(), "0123456789abcdef").unwrap();
        for path in survey.paths.iter().filter(|path| path.is_file()) {
            fs::create_dir_all(mirror::under(&root, path).parent().unwrap()).unwrap();
            fs::copy(path, mirror::under(&root, path)).unwrap();
        }
        let mirrored = || SweepSource::of(SourcePart { folder: mirror::under(&root, &home), ..part.clone() });
        let mut source = mirrored();
        source.lookups.adopt(&survey.lookups, &root);
        let sweep = source.load(&Environment::new()).unwrap();
        let task = sweep.task(sweep.first_task());
        assert_eq!(task.argv, ["sim", &format!("{shown}/a.in"), "one"]);
        assert_eq!(*task.base, mirror::under(&root, &home.join("real")));

        let errors = mirrored().load(&environment).unwrap_err().errors;
        assert!(errors.iter().any(|error| error.message.contains("`DATA` is not set")), "{errors:?}");
    }
}
