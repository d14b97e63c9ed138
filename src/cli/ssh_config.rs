//! The machines that an ssh config file names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gleaner_report::starter::Alias;
use gleaner_spec::{Problem, read_text, ssh_word};
use glob::Pattern;

const CODE_USERS: [&str; 3] = ["git", "hg", "aur"];
const CODE_HOSTS: [&str; 7] =
    ["github", "gitlab", "gitea", "bitbucket", "codeberg.org", "git.sr.ht", "ssh.dev.azure.com"];

/// What a `Host` line begins.
#[derive(Default)]
struct Block {
    names: Vec<String>,
    /// Each with whether it is negated.
    patterns: Vec<(Pattern, bool)>,
    user: Option<String>,
    machine: Option<String>,
}

impl Block {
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

#[derive(Default)]
pub(super) struct Config {
    blocks: Vec<Block>,
    /// Files may include each other.
    files: BTreeSet<PathBuf>,
    pub(super) warnings: Vec<Problem>,
}

impl Config {
    /// `home` is the user's. As in ssh, a relative `Include` is under its `.ssh`.
    pub(super) fn read(&mut self, file: &Path, home: &Path, mut block: Option<usize>) -> Result<(), Problem> {
        if !self.files.insert(file.canonicalize().unwrap_or(file.into())) {
            return Ok(());
        }
        let mut is_conditional = false;
        for line in read_text(file, &file.display().to_string())?.lines().map(str::trim) {
            let Some((keyword, rest)) = line.split_once(|letter: char| letter == '=' || letter.is_whitespace()) else {
                continue;
            };
            let words = shlex::split(rest.trim_start().trim_start_matches('=')).unwrap_or_default();
            match (keyword.to_lowercase().as_str(), block.and_then(|block| self.blocks.get_mut(block))) {
                ("host", _) => {
                    (block, is_conditional) = (Some(self.blocks.len()), false);
                    self.blocks.push(Block::new(words));
                }
                ("match", _) => (block, is_conditional) = (None, !words.concat().eq_ignore_ascii_case("all")),
                ("include", _) if !is_conditional => {
                    for file in words.iter().flat_map(|pattern| included(pattern, home)) {
                        let problem = self.read(&file, home, block).err();
                        self.warnings.extend(problem);
                    }
                }
                ("user", Some(block)) => block.user = block.user.take().or(words.into_iter().next()),
                ("hostname", Some(block)) => block.machine = block.machine.take().or(words.into_iter().next()),
                _ => {}
            }
        }
        Ok(())
    }

    /// In the order of the files, without code hosts and names that gleaner would refuse.
    pub(super) fn aliases(&mut self) -> Vec<Alias> {
        let (mut aliases, mut seen) = (Vec::new(), BTreeSet::new());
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
        aliases
    }
}

fn included(pattern: &str, home: &Path) -> Vec<PathBuf> {
    let home = PathBuf::from(Pattern::escape(&home.to_string_lossy()));
    let pattern = pattern.strip_prefix("~/").map_or_else(|| home.join(".ssh").join(pattern), |rest| home.join(rest));
    let found = glob::glob_with(&pattern.to_string_lossy(), gleaner_model::FileRef::GLOBBING);
    found.into_iter().flatten().flatten().filter(|file| file.is_file()).collect()
}
