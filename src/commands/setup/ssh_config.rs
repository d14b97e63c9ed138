//! The machines that an ssh config file names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_report::starter::Alias;
use gleaner_spec::{Problem, read_text, ssh_word};
use glob::Pattern;

/// An alias with one of these users or machines leads to a code host, where no task can run.
const CODE_USERS: [&str; 3] = ["git", "hg", "aur"];
const CODE_HOSTS: [&str; 7] =
    ["github", "gitlab", "gitea", "bitbucket", "codeberg.org", "git.sr.ht", "ssh.dev.azure.com"];

/// The part of the file that one `Host` line begins.
#[derive(Default)]
struct HostBlock {
    names: Vec<String>,
    /// The patterns on that line, each with whether it is negated.
    patterns: Vec<(Pattern, bool)>,
    user: Option<String>,
    machine: Option<String>,
}

impl HostBlock {
    fn new(words: Vec<String>) -> Self {
        let (patterns, names): (Vec<_>, _) = words.into_iter().partition(|word| word.contains(['*', '?', '!']));
        let compile = |word: &String| Some((Pattern::new(word.trim_start_matches('!')).ok()?, word.starts_with('!')));
        // `User git` for all hosts says nothing of any one.
        let patterns = patterns.iter().filter(|word| *word != "*").filter_map(compile).collect();
        Self { names, patterns, ..Self::default() }
    }

    fn covers(&self, name: &String) -> bool {
        let matches = |negated| self.patterns.iter().any(|(pattern, sign)| *sign == negated && pattern.matches(name));
        (self.names.contains(name) || matches(false)) && !matches(true)
    }
}

pub(super) struct SshConfig {
    /// The user's home folder. As in ssh, a relative `Include` is under its `.ssh`.
    home: PathBuf,
    blocks: Vec<HostBlock>,
    /// The files read so far, as files may include each other.
    files: BTreeSet<PathBuf>,
    warnings: Vec<Problem>,
}

impl SshConfig {
    pub(super) fn new(home: PathBuf) -> Self {
        Self { home, blocks: Vec::new(), files: BTreeSet::new(), warnings: Vec::new() }
    }

    pub(super) fn read_or_warn(&mut self, file: &Path, block: Option<usize>) {
        if let Err(problem) = self.read(file, block) {
            self.warnings.push(problem);
        }
    }

    /// `block` is the position of the block in which the file is included, if any.
    pub(super) fn read(&mut self, file: &Path, mut block: Option<usize>) -> Result<(), Problem> {
        if !self.files.insert(file.canonicalize().unwrap_or(file.into())) {
            return Ok(());
        }
        let mut is_conditional = false;
        for line in read_text(file, &file.display().to_string())?.lines().map(str::trim) {
            let Some((keyword, rest)) = line.split_once(|letter: char| letter == '=' || letter.is_whitespace()) else {
                continue;
            };
            // A line with an unclosed quote gives no words, and ssh itself will say what is wrong with it.
            let words = shlex::split(rest.trim_start().trim_start_matches('=')).unwrap_or_default();
            match (keyword.to_lowercase().as_str(), block.and_then(|block| self.blocks.get_mut(block))) {
                ("host", _) => {
                    block = Some(self.blocks.len());
                    is_conditional = false;
                    self.blocks.push(HostBlock::new(words));
                }
                ("match", _) => {
                    block = None;
                    is_conditional = !words.concat().eq_ignore_ascii_case("all");
                }
                ("include", _) if !is_conditional => {
                    for pattern in &words {
                        for file in included(pattern, &self.home) {
                            self.read_or_warn(&file, block);
                        }
                    }
                }
                ("user", Some(block)) => block.user = block.user.take().or(words.into_iter().next()),
                ("hostname", Some(block)) => block.machine = block.machine.take().or(words.into_iter().next()),
                _ => {}
            }
        }
        Ok(())
    }

    /// The aliases in the order of the files, without code hosts and names that gleaner would refuse, and the warnings.
    pub(super) fn into_aliases(mut self) -> (Vec<Alias>, Vec<Problem>) {
        let mut aliases = Vec::new();
        let mut seen = BTreeSet::new();
        for name in self.blocks.iter().flat_map(|block| &block.names).filter(|&name| seen.insert(name)) {
            let blocks = || self.blocks.iter().filter(|block| block.covers(name));
            let machine = blocks().find_map(|block| block.machine.as_deref()).unwrap_or("%h").replace("%h", name);
            let user = blocks().find_map(|block| block.user.as_deref()).unwrap_or_default();
            let machine = machine.to_lowercase();
            let is_code_host = |host: &&str| format!(".{machine}.").contains(&format!(".{host}."));
            match ssh_word(name) {
                _ if CODE_USERS.contains(&user) || CODE_HOSTS.iter().any(is_code_host) => {}
                Ok(name) => aliases.push(Alias { name, machine }),
                Err(problem) => self.warnings.push(Problem::new(format!("an alias is left out: {}", problem.message))),
            }
        }
        (aliases, self.warnings)
    }
}

fn included(pattern: &str, home: &Path) -> Vec<PathBuf> {
    let home = PathBuf::from(Pattern::escape(&home.to_string_lossy()));
    let pattern = pattern.strip_prefix("~/").map_or_else(|| home.join(".ssh").join(pattern), |rest| home.join(rest));
    let found = glob::glob_with(&pattern.to_string_lossy(), gleaner_model::FileRef::GLOBBING);
    // As in ssh, a pattern that matches nothing readable includes nothing.
    let Ok(found) = found else { return Vec::new() };
    found.flatten().filter(|file| file.is_file()).collect()
}
