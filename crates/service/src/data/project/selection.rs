//! Which files of a folder belong to its project.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gleaner_model::{Bytes, FileRef, mirror};
use gleaner_protocol::belongs_to_tools;
use ignore::WalkBuilder;
use ignore::gitignore::Gitignore;

use super::clashes::CLASHES_FOLDER;
use super::largest_part;

pub(super) const IGNORE_FILE: &str = ".gleanerignore";
/// A folder with more than this is hardly meant as a project, unless it has an `IGNORE_FILE`.
const MOST_FILES: usize = 200_000;
const LARGEST: Bytes = Bytes(20 << 30);
/// The usual names of files and folders that hold passwords, tokens and keys.
const SECRETS: [&str; 13] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".kaggle",
    ".env",
    ".Renviron",
    ".netrc",
    ".pypirc",
    ".npmrc",
    ".git-credentials",
];

/// The files and folders of a project, by their paths from its folder. A link counts as what it leads to.
pub(super) struct Selection {
    base: PathBuf,
    /// gleaner's state folder, which may be inside the project.
    state_folder: PathBuf,
    /// The rules of the project's own `IGNORE_FILE`, which can also ask for a secret.
    own_rules: Gitignore,
    pub(super) files: BTreeMap<String, Metadata>,
    pub(super) folders: BTreeSet<String>,
    /// The files that are here only because commands name them.
    pub(super) named_only: BTreeSet<String>,
    /// What was left out for its name, as it may hold secrets.
    pub(super) secrets: Vec<String>,
}

impl Selection {
    /// Goes through the folder. What commands have `named` is taken even if it is ignored, as any input is.
    pub(super) fn of(base: &Path, named: &BTreeSet<&FileRef>, state_folder: &Path) -> io::Result<Self> {
        let mut selection = Self {
            base: base.into(),
            state_folder: state_folder.canonicalize().unwrap_or_else(|_| state_folder.into()),
            own_rules: Gitignore::new(base.join(IGNORE_FILE)).0,
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            named_only: BTreeSet::new(),
            secrets: Vec::new(),
        };
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if home.is_some_and(|home| home.starts_with(base)) {
            selection.refuse_unless_meant("it holds all of your home folder")?;
        }
        selection.walk(base, true)?;
        for file in named.iter().filter(|file| !Path::new(&file.path).starts_with("..")) {
            selection.add_named(file)?;
        }
        let sizes = || selection.files.iter().map(|(path, file)| (path, file.len()));
        let size = Bytes(sizes().map(|(_, size)| size).sum());
        if let Some((name, part)) = largest_part(sizes()).filter(|_| size > LARGEST) {
            selection.refuse_unless_meant(&format!("it has {size}, with {part} in `{name}`"))?;
        }
        Ok(selection)
    }

    /// Whether the project's `IGNORE_FILE` asks for the path with a `!` line.
    pub(super) fn is_asked_for(&self, path: &str) -> bool {
        self.own_rules.matched(path, false).is_whitelist()
    }

    /// Whether an `IGNORE_FILE` of the project leaves the file out.
    pub(super) fn is_unwanted(&self, path: &str) -> bool {
        let file = self.base.join(path);
        let folders = file.ancestors().skip(1).take_while(|&folder| folder != self.base);
        let inner = folders.map(|folder| folder.join(IGNORE_FILE)).filter(|rules| rules.is_file());
        let ignores = |rules: &Gitignore| rules.matched_path_or_any_parents(&file, false).is_ignore();
        ignores(&self.own_rules) || inner.into_iter().any(|rules| ignores(&Gitignore::new(rules).0))
    }

    /// The ignore files that have a say in the project, even those that ignore themselves.
    pub(super) fn ignore_files(&self) -> Vec<PathBuf> {
        let outer = folders_above(&self.base).chain([&*self.base]).map(Path::to_path_buf);
        let folders = outer.chain(self.folders.iter().map(|folder| self.base.join(folder)));
        let files = folders.flat_map(|folder| [".gitignore", IGNORE_FILE].map(|name| folder.join(name)));
        files.filter(|file| file.is_file()).collect()
    }

    /// Adds a file that a task wrote and that the ignore files have left out, unless it is gone or may hold secrets.
    pub(super) fn add_output(&mut self, path: &str) {
        let found = fs::metadata(self.base.join(path)).ok().filter(|_| !path.split('/').any(is_secrets_name));
        self.files.extend(found.filter(Metadata::is_file).map(|found| (path.into(), found)));
    }

    fn refuse_unless_meant(&self, reason: &str) -> io::Result<()> {
        if self.base.join(IGNORE_FILE).exists() {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} is not sent as a project, as {reason}; run in a folder of its own, or write a {IGNORE_FILE} there that \
             names what to leave out, or use --in-place if the hosts share it",
            self.base.display()
        )))
    }

    /// Adds what a command names, if the ignore files have left out all of it. A word such as `*` or `data` must not
    /// bring in what they leave out of its matches.
    fn add_named(&mut self, named: &FileRef) -> io::Result<()> {
        let start = named.fixed_start();
        let mut near = self.files.range(start.to_owned()..).take_while(|(path, _)| path.starts_with(start));
        if self.folders.contains(&named.path) || near.any(|(path, _)| named.covers(path)) {
            return Ok(());
        }
        let whole = named.under(&self.base).path;
        let roots = match named.is_glob {
            true => glob::glob_with(&whole, FileRef::GLOBBING).into_iter().flatten().flatten().collect(),
            false => vec![PathBuf::from(whole)],
        };
        for root in roots {
            let mut inside = root.ancestors().take_while(|&path| path != self.base);
            if root.exists() && !inside.any(|path| belongs_to_tools(path, path.is_dir()) || path == self.state_folder) {
                self.walk(&root, false)?;
                let holders = self.name_of(&root)?;
                let holders = Path::new(&holders).ancestors().skip(1).filter_map(Path::to_str);
                self.folders.extend(holders.filter(|holder| !holder.is_empty()).map(String::from));
            }
        }
        Ok(())
    }

    fn walk(&mut self, root: &Path, heeds_ignore_files: bool) -> io::Result<()> {
        let mut walker = WalkBuilder::new(root);
        walker.standard_filters(false).follow_links(true);
        if heeds_ignore_files {
            // As for git, the ignore files of the folders above count only up to the top of the repository.
            let is_in_repository = mirror::ancestors(root).any(|folder| folder.join(".git").exists());
            walker.git_ignore(true).git_exclude(true).require_git(is_in_repository).parents(is_in_repository);
            walker.add_custom_ignore_filename(IGNORE_FILE);
            folders_above(root).try_for_each(check_ignore_files)?;
        }
        let secrets = Arc::new(Mutex::new(Vec::new()));
        walker.filter_entry(self.filter(secrets.clone()));
        for entry in walker.build() {
            let path = match entry {
                Ok(entry) => entry.into_path(),
                // Editors leave links to nowhere as locks, files come and go, and a link may lead to a folder above it.
                Err(error) if error.io_error().is_none_or(|error| error.kind() == ErrorKind::NotFound) => continue,
                Err(error) => return Err(unreadable(&error)),
            };
            let name = self.name_of(&path)?;
            match fs::metadata(&path) {
                Ok(found) if found.is_dir() => {
                    if heeds_ignore_files {
                        check_ignore_files(&path)?;
                    }
                    self.folders.extend((!name.is_empty()).then_some(name));
                }
                Ok(found) if found.is_file() => {
                    self.named_only.extend((!heeds_ignore_files).then(|| name.clone()));
                    self.files.insert(name, found);
                }
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(unreadable(&format!("{name}: {error}")));
                }
                _ => {}
            }
            if self.files.len() == MOST_FILES {
                self.refuse_unless_meant(&format!("it has {MOST_FILES} files or more"))?;
            }
        }
        for secret in secrets.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            self.secrets.push(self.name_of(secret)?);
        }
        Ok(())
    }

    /// Says whether an entry that no ignore file names is taken. Those that may hold `secrets` are added there.
    fn filter(&self, secrets: Arc<Mutex<Vec<PathBuf>>>) -> impl Fn(&ignore::DirEntry) -> bool + Send + Sync + use<> {
        let own_rules = self.own_rules.clone();
        let own_folders = [self.state_folder.clone(), self.base.join(CLASHES_FOLDER)];
        move |entry| {
            let path = entry.path();
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            let name = entry.file_name().to_string_lossy();
            // A host on this machine keeps its cache in such a folder.
            let is_a_hosts = is_folder && name == "gleaner" && path.join("sessions").is_dir();
            if belongs_to_tools(path, is_folder) || is_a_hosts || own_folders.iter().any(|own| own == path) {
                return false;
            }
            let is_secret = is_secrets_name(&name) && !own_rules.matched(path, is_folder).is_whitelist();
            if is_secret {
                secrets.lock().unwrap_or_else(PoisonError::into_inner).push(path.into());
            }
            !is_secret
        }
    }

    fn name_of(&self, path: &Path) -> io::Result<String> {
        let inside = path.strip_prefix(&self.base).unwrap_or(path);
        inside
            .to_str()
            .map(String::from)
            .ok_or_else(|| unreadable(&format!("{}: its name is not UTF-8", inside.display())))
    }
}

/// The folders above `root`, up to the top of its repository. Outside a repository there are none.
fn folders_above(root: &Path) -> impl Iterator<Item = &Path> {
    let top = mirror::ancestors(root).position(|folder| folder.join(".git").exists()).unwrap_or(0);
    root.ancestors().skip(1).take(top)
}

fn is_secrets_name(name: &str) -> bool {
    SECRETS.contains(&name) || name.starts_with(".env.")
}

/// The `ignore` crate passes in silence over an ignore file that it cannot read, or over the rest of one. What that names
/// would then be sent.
fn check_ignore_files(folder: &Path) -> io::Result<()> {
    for path in [".gitignore", IGNORE_FILE].map(|name| folder.join(name)).iter().filter(|path| path.is_file()) {
        let bytes =
            fs::read(path).map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))?;
        let is_faulty =
            |line: &[u8]| str::from_utf8(line).map_or(true, |line| line.trim_end_matches('\r').contains(['\r', '\0']));
        if let Some(index) = bytes.split(|&byte| byte == b'\n').position(is_faulty) {
            return Err(io::Error::other(format!(
                "{}:{}: this line cannot be read, so it is not known what to leave out; save the file as UTF-8, with \
                 the line ends of Unix or Windows",
                path.display(),
                index + 1
            )));
        }
    }
    Ok(())
}

/// `cause` names the file.
pub(super) fn unreadable(cause: &dyn std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read the project: {cause}; mend that, or name the file in {IGNORE_FILE}"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The files of a project that has those files, with those words in its commands.
    fn selected(files: &[(&str, &str)], words: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        let base = root.path().canonicalize().unwrap().join("p");
        for (name, text) in files {
            fs::create_dir_all(base.join(name).parent().unwrap()).unwrap();
            fs::write(base.join(name), text).unwrap();
        }
        symlink("nowhere", base.join("broken")).unwrap();
        symlink(".", base.join("loop")).unwrap();
        let named =
            Vec::from_iter(words.iter().map(|&word| FileRef { path: word.into(), is_glob: word.contains('*') }));
        let selection = Selection::of(&base, &named.iter().collect(), &base.join("state")).unwrap();
        Vec::from_iter(selection.files.into_keys().filter(|name| !name.ends_with("ignore"))).join(" ")
    }

    #[test]
    fn ignore_files_count_without_a_repository_and_as_windows_saves_them() {
        let files = [
            ("../.gitignore", "*"),
            (".gitignore", "\u{feff}*.bin\r\ndata/\r\n"),
            (".gleanerignore", "# notes\r\n\r\n!keep.bin\r\ndrafts\r\n"),
            ("lib/.gitignore", "/x"),
            ("a.bin", ""),
            ("keep.bin", ""),
            ("data/d", ""),
            ("drafts/d", ""),
            ("lib/x", ""),
            ("lib/y", ""),
            (".config", ""),
        ];
        assert_eq!(selected(&files, &[]), ".config keep.bin lib/y");
    }

    #[test]
    fn an_ignore_file_that_cannot_be_read_to_its_end_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("lib")).unwrap();
        for (bytes, line) in [(&b"a\n# caf\xe9\nkey"[..], 2), (b"\xff\xfek\0e\0y\0", 1), (b"a\rkey\r", 1)] {
            fs::write(folder.path().join("lib/.gitignore"), bytes).unwrap();
            let error = Selection::of(folder.path(), &BTreeSet::new(), "/state".as_ref()).err().unwrap();
            assert!(error.to_string().contains(&format!("lib/.gitignore:{line}: ")), "{error}");
        }
    }

    #[test]
    fn a_repository_above_the_project_has_a_say() {
        let files = [("../.git/HEAD", ""), ("../.gitignore", "*.bin"), ("a.bin", ""), ("a.py", "")];
        assert_eq!(selected(&files, &[]), "a.py");
    }

    #[test]
    fn tools_files_and_secrets_stay_here() {
        let names =
            [".git/config", "v/pyvenv.cfg", "v/bin/python", "state/token", "__pycache__/a.pyc", ".env", ".ssh/k"];
        let mut files = Vec::from_iter(names.into_iter().chain(["a.py"]).map(|name| (name, "")));
        assert_eq!(selected(&files, &["v/bin/python", "state", "*"]), "a.py");
        assert_eq!(selected(&files, &[".env"]), ".env a.py");
        files.push((".gleanerignore", "!.env"));
        assert_eq!(selected(&files, &[]), ".env a.py");
    }

    #[test]
    fn what_a_command_names_is_taken_although_it_is_ignored() {
        let files = [(".gitignore", "data\n*.key"), ("data/a", ""), ("data/b", ""), ("lib/c", ""), ("lib/c.key", "")];
        assert_eq!(selected(&files, &["data/a", "lib", "lib/*"]), "data/a lib/c");
        assert_eq!(selected(&files, &["data"]), "data/a data/b lib/c");
        assert_eq!(selected(&files, &["data/b*"]), "data/b lib/c");
    }
}
