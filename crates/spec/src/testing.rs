//! Builders for tests, in this crate and above it, that need a sweep read from XML.

use crate::{CommandLine, Problems, SourcePart, Sweep, SweepSource};

/// Reads `s.xml` with that inside `<apst>`, from a folder that also holds `files`.
pub fn load(inside: &str, files: &[(&str, &str)], line: &CommandLine) -> Result<Sweep, Problems> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("s.xml", format!("<apst>{inside}</apst>").as_str())].iter().chain(files) {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let sweeps = ["s.xml"].into_iter().chain(files.iter().map(|(name, _)| *name)).filter(|name| name.ends_with(".xml"));
    let environment = [("USER".to_owned(), "a b".to_owned())].into();
    let (folder, files) = (folder.path().canonicalize().unwrap(), sweeps.map(Into::into).collect());
    SweepSource::of(SourcePart { folder, files, flags: line.clone() }).load(&environment)
}

pub fn sweep(inside: &str) -> Sweep {
    load(inside, &[], &CommandLine::default()).unwrap()
}
