//! What a task depends on besides its declared inputs: the programs, files and variables that its command names.
//!
//! A task that runs in a fresh folder finds nothing there but its inputs, so a relative path counts only under a `wd`
//! or after a `cd`.
//!
//! Paths are *host text* (see `Subject::host_text`): text in which `${NAME}` stands for a variable that the host
//! expands.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gleaner_model::{FileRef, Subject, Task, normalize};

use super::shell_words::{self, SUBSHELL_END, SUBSHELL_START, Word, WordPart, WordRole};

/// A working folder that no real path begins with. It is deep, so that `..` does not lead to a real folder.
const STAND_IN_FOLDER: &str = "/\0/\0/\0/\0/\0/\0";
const LONGEST_PATH: usize = 4096;
/// Shell text that is given to a shell inside shell text is followed this deep.
const MOST_NESTED_SHELLS: usize = 3;
const MOST_LOOP_VALUES: usize = 32;
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
/// The shell's keywords that a command follows.
const KEYWORDS: [&str; 10] = ["if", "then", "else", "elif", "do", "while", "until", "!", "{", "time"];
/// The shell's own commands that read no file which their arguments name.
const BUILTINS: [&str; 26] = [
    "echo", "printf", "test", "true", "false", ":", "exit", "return", "set", "unset", "shift", "trap", "wait", "kill",
    "read", "ulimit", "umask", "break", "continue", "fi", "done", "esac", "}", "case", "pwd", "type",
];
/// Programs that do not read the files which their arguments name.
const WRITERS: [&str; 10] = ["touch", "rm", "mkdir", "rmdir", "tee", "chmod", "sleep", "basename", "dirname", "mkfifo"];
/// Flags whose value is a file that the program writes.
const OUTPUT_FLAGS: [&str; 9] =
    ["-o", "--out", "--output", "--outfile", "--output-file", "--log", "--logfile", "--log-file", "--save"];
/// A flag with one of these words in its name, as in `--out-dir` or `--logdir`, is given a folder that the program
/// writes in.
const WRITTEN_FOLDERS: [&str; 9] = ["o", "out", "output", "log", "save", "tmp", "temp", "scratch", "cache"];
/// Programs that run a program which one of their arguments names.
const LAUNCHERS: [&str; 24] = [
    "env",
    "exec",
    "command",
    "nice",
    "nohup",
    "time",
    "timeout",
    "xargs",
    "stdbuf",
    "setsid",
    "taskset",
    "numactl",
    "ionice",
    "flock",
    "parallel",
    "mpirun",
    "mpiexec",
    "srun",
    "xvfb-run",
    "conda",
    "mamba",
    "micromamba",
    "uv",
    "poetry",
];
/// Variables that differ from one login, job or attempt to the next. What `PATH` decides shows in the programs found.
const TRANSIENT_VARIABLES: [&str; 11] =
    ["PATH", "PWD", "OLDPWD", "SHLVL", "_", "TMPDIR", "TMP", "HOSTNAME", "JOB_ID", "DISPLAY", "CUDA_VISIBLE_DEVICES"];
const TRANSIENT_PREFIXES: [&str; 7] = ["GLEANER_", "SSH_", "XDG_SESSION", "SLURM_", "PBS_", "SGE_", "_CONDOR_"];

/// What a task's command names.
#[derive(Default)]
pub struct Dependencies {
    /// What the task's host has to observe for its provenance.
    pub on_host: BTreeSet<Subject>,
    /// Programs and sourced files by a relative path, as written.
    pub relative_programs: BTreeSet<String>,
    /// The command may print or copy its whole environment, parameters included.
    pub lists_environment: bool,
    /// The paths that the command is seen to write, and those of them that it edits where they are.
    written: BTreeSet<String>,
    edited: BTreeSet<String>,
    /// The folders that it changes to, and what it makes with `mkdir` or `tee`.
    entered: BTreeSet<String>,
    made: BTreeSet<String>,
}

/// What the words of a command may name, by paths from the task's folder. None of it need exist.
#[derive(Default)]
pub struct RelativePaths {
    /// Files and globs that the command may read.
    pub files: BTreeSet<FileRef>,
    /// Folders that it may read.
    pub folders: BTreeSet<String>,
    /// What it is seen to write, as after `>` or `--output`.
    pub written: BTreeSet<String>,
}

/// What the task's command names by relative paths, apart from its outputs.
pub fn relative_paths(task: &Task) -> RelativePaths {
    let relative = |path: &str| {
        let inside = normalize(Path::new(path.strip_prefix(STAND_IN_FOLDER)?.strip_prefix('/')?));
        let inside = inside.to_str().filter(|inside| !inside.is_empty() && !inside.replace("$$", "").contains('$'))?;
        Some(inside.replace("$$", "$"))
    };
    let named = named_from(task, Some(STAND_IN_FOLDER.into()), None);
    let mut paths = RelativePaths::default();
    for subject in &named.on_host {
        match subject {
            Subject::File(path) | Subject::Program { name: path, .. } => {
                paths.files.extend(relative(path).map(FileRef::literal));
            }
            Subject::Matches(pattern) => {
                paths.files.extend(relative(pattern).map(|path| FileRef { path, is_glob: true }))
            }
            Subject::Folder(path) => paths.folders.extend(relative(path)),
            _ => {}
        }
    }
    paths.files.extend(named.edited.iter().filter_map(|path| relative(path)).map(FileRef::literal));
    paths.folders.extend(named.entered.iter().filter_map(|path| relative(path)));
    paths.written.extend(named.written.difference(&named.edited).filter_map(|path| relative(path)));
    for made in named.made.iter().filter_map(|path| relative(path)) {
        paths.files.remove(&FileRef::literal(&made));
        paths.folders.remove(&made);
        paths.written.insert(made);
    }
    paths
}

/// What the task's command names, and the `setup` of the host where it runs.
pub fn named_by(task: &Task, setup: Option<&str>) -> Dependencies {
    let wd = task.wd.as_ref();
    let wd = wd.map(|wd| from_home(wd).unwrap_or_else(|| Subject::host_text(&task.base.join(wd).to_string_lossy())));
    named_from(task, wd, setup)
}

/// The same for a task that begins in the folder `wd`, or else in a fresh one.
fn named_from(task: &Task, wd: Option<String>, setup: Option<&str>) -> Dependencies {
    let own = task.params.iter().map(|(name, value)| (Task::variable_for(name), value));
    let own = own.chain(task.env.iter().map(|(name, value)| (name.clone(), value)));
    let mut walker = CommandWalker {
        variables: own.map(|(name, value)| (name, Some(Subject::host_text(value)))).collect(),
        folder: wd.clone(),
        ..CommandWalker::default()
    };
    let saved = task.checkpoint.iter().flat_map(|checkpoint| &checkpoint.files);
    for file in task.outputs.iter().chain(saved) {
        let path = walker.absolute(&Subject::host_text(&file.path));
        walker.declared.extend(path.map(|path| FileRef { path, ..*file }));
    }
    for (_, value) in &task.env {
        walker.file(&Word::literal(value));
    }
    if let Some(stdin) = &task.stdin {
        walker.file(&Word::literal(stdin));
    }
    let mut words = Vec::from_iter(task.argv.iter().map(|word| Word::literal(word)));
    if let Some(rest) = task.argv[0].strip_prefix("~/") {
        words[0].parts = vec![WordPart::Variable("HOME".into()), WordPart::Text(format!("/{rest}"))];
    }
    walker.run(&words);
    // A folder changes by itself if it holds the project, the task's own files or gleaner's, which are in the home.
    let mut changing = vec![Subject::host_text(&task.base.to_string_lossy()), "${HOME}".into()];
    changing.extend(walker.declared.iter().map(|file| file.path.clone()).chain(walker.written.iter().cloned()));
    changing.extend(wd);
    let mut named = walker.finish();
    let holds_one = |folder: &str| changing.iter().any(|path| Path::new(path).starts_with(normalize(folder.as_ref())));
    named.on_host.retain(|subject| !matches!(subject, Subject::Folder(folder) if holds_one(folder)));
    if let Some(setup) = setup {
        let mut walker = CommandWalker { folder: Some("${HOME}".into()), ..CommandWalker::default() };
        walker.text(setup);
        // Its programs only prepare the task's own, which are looked for afterwards.
        named.on_host.extend(
            walker.finish().on_host.into_iter().filter(|it| matches!(it, Subject::File(_) | Subject::Variable(_))),
        );
    }
    named
}

/// The path as host text, if it begins at the host's home.
fn from_home(path: &str) -> Option<String> {
    let rest = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    Some(format!("${{HOME}}{}", Subject::host_text(rest)))
}

/// Goes through commands as a shell would. Paths and values are host text.
#[derive(Default)]
struct CommandWalker {
    named: Dependencies,
    /// The variables that the task or its text sets. `None` is a value that only running it would tell.
    variables: BTreeMap<String, Option<String>>,
    /// The working folder, unless it is a fresh one or unknown.
    folder: Option<String>,
    /// The folders that `cd -`, `popd` and the end of a subshell go back to.
    previous_folder: Option<String>,
    pushed_folders: Vec<Option<String>>,
    outer_folders: Vec<Option<String>>,
    /// The variable of the latest `for`, with its values.
    loop_variable: Option<(String, Vec<String>)>,
    /// The task's outputs and checkpoint.
    declared: Vec<FileRef>,
    /// Other paths that the command is seen to write.
    written: BTreeSet<String>,
    nested_shells: usize,
}

impl CommandWalker {
    /// What was named, without what the command writes.
    fn finish(mut self) -> Dependencies {
        self.named.on_host.retain(|subject| match subject {
            Subject::File(path)
            | Subject::Folder(path)
            | Subject::Matches(path)
            | Subject::Program { name: path, .. } => {
                !self.written.contains(path) && !self.declared.iter().any(|file| file.covers(path))
            }
            _ => true,
        });
        Dependencies { written: self.written, ..self.named }
    }

    /// Follows shell text.
    fn text(&mut self, text: &str) {
        for name in shell_words::variables(text) {
            let is_transient =
                TRANSIENT_VARIABLES.contains(&name) || TRANSIENT_PREFIXES.iter().any(|it| name.starts_with(it));
            if !is_transient && !self.variables.contains_key(name) {
                self.named.on_host.insert(Subject::Variable(name.into()));
            }
        }
        for command in shell_words::commands(text) {
            let mentions =
                |name: &String| command.iter().any(|word| word.parts.contains(&WordPart::Variable(name.clone())));
            match self.loop_variable.clone().filter(|(name, _)| mentions(name)) {
                Some((name, values)) => {
                    for value in values.into_iter().map(Some).chain([None]) {
                        self.variables.insert(name.clone(), value);
                        self.command(command.clone());
                    }
                }
                None => self.command(command),
            }
        }
    }

    /// Follows one simple command, with its redirections and assignments.
    fn command(&mut self, words: Vec<Word>) {
        let (words, redirections): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| word.role == WordRole::Plain);
        for word in &redirections {
            if word.role == WordRole::Read { self.file(word) } else { self.note_written(word) }
        }
        let mut words = &words[..];
        while let [first, rest @ ..] = words
            && (KEYWORDS.contains(&first.start()) || self.assign(first))
        {
            words = rest;
        }
        let [first, arguments @ ..] = words else { return };
        match first.start() {
            SUBSHELL_START => self.outer_folders.push(self.folder.clone()),
            SUBSHELL_END => self.folder = self.outer_folders.pop().flatten(),
            "cd" if arguments.first().is_some_and(|word| word.start() == "-") => {
                std::mem::swap(&mut self.folder, &mut self.previous_folder);
            }
            "popd" => self.folder = self.pushed_folders.pop().flatten(),
            verb @ ("cd" | "pushd") => {
                let target = arguments.last().map_or(Some("${HOME}".into()), |word| self.host_text(word));
                let target = target.and_then(|target| self.absolute(&target));
                self.named.entered.extend(target.clone());
                self.previous_folder = std::mem::replace(&mut self.folder, target);
                if verb == "pushd" {
                    self.pushed_folders.push(self.previous_folder.clone());
                }
            }
            "export" | "declare" | "set" if arguments.iter().all(|word| word.start() == "-p") => {
                self.named.lists_environment = true;
            }
            "export" | "declare" | "local" | "readonly" => {
                for word in arguments {
                    self.assign(word);
                }
            }
            "source" | "." => {
                self.note_relative(arguments.first());
                self.files(arguments);
            }
            "for" => {
                let values = arguments.get(2..).unwrap_or_default();
                self.files(values);
                let values = values.iter().take(MOST_LOOP_VALUES).filter_map(|word| self.host_text(word)).collect();
                self.loop_variable = arguments.first().map(|name| (name.start().into(), values));
            }
            builtin if BUILTINS.contains(&builtin) || first.parts[0] == WordPart::Wildcard('[') => {}
            _ => self.run(words),
        }
    }

    /// Follows a program with its arguments.
    fn run(&mut self, words: &[Word]) {
        let [program, arguments @ ..] = words else { return };
        let name = self.host_text(program).unwrap_or_default();
        let name = name.rsplit('/').next().unwrap_or_default();
        self.named.lists_environment |= name == "printenv" || name == "env" && arguments.is_empty();
        let is_flag_for_text = |word: &Word| {
            word.start().starts_with('-') && !word.start().starts_with("--") && word.start().ends_with('c')
        };
        if SHELLS.contains(&name)
            && let Some(flag) =
                arguments.iter().take_while(|word| !word.start().contains(['/', '.'])).position(is_flag_for_text)
            && let [text, rest @ ..] = &arguments[flag + 1..]
        {
            if self.nested_shells < MOST_NESTED_SHELLS {
                self.nested_shells += 1;
                self.text(&text.as_text());
                self.nested_shells -= 1;
            }
            return self.files(rest);
        }
        self.program(program);
        if ["mkdir", "tee"].contains(&name) {
            let made = Vec::from_iter(arguments.iter().filter_map(|word| self.absolute(&self.host_text(word)?)));
            self.named.made.extend(made);
        }
        if WRITERS.contains(&name) || BUILTINS.contains(&name) {
            return;
        }
        let edits_in_place = name == "sed" && arguments.iter().any(|word| word.start().starts_with("-i"));
        for (position, word) in arguments.iter().enumerate() {
            if edits_in_place || OUTPUT_FLAGS.contains(&words[position].start()) {
                self.note_written(word);
                if edits_in_place {
                    self.named.edited.extend(self.host_text(word).and_then(|path| self.absolute(&path)));
                }
            } else if word.start().split_once('=').is_some_and(|(flag, _)| OUTPUT_FLAGS.contains(&flag)) {
                let text = self.host_text(word);
                self.written.extend(text.and_then(|text| self.absolute(text.split_once('=')?.1)));
                continue;
            } else if LAUNCHERS.contains(&name) {
                if SHELLS.contains(&word.start().rsplit('/').next().unwrap_or_default()) {
                    return self.run(&arguments[position..]);
                }
                if word.start().starts_with(char::is_alphabetic) {
                    self.program(word);
                }
            }
            self.file(word);
            self.folder_argument(word, words[position].start());
        }
    }

    /// Notes the folder that an argument may name for the program to read. `previous` is the word before it.
    fn folder_argument(&mut self, word: &Word, previous: &str) {
        let Some(text) = self.host_text(word) else { return };
        let (flag, path) = match text.split_once('=') {
            Some((flag, path)) if !flag.contains('/') => (flag, path),
            _ if previous.starts_with('-') => (previous, &*text),
            _ => ("", &*text),
        };
        if flag == "-m" && path.starts_with(char::is_alphabetic) {
            // Python runs this module from the working folder.
            for ending in [".py", "/__main__.py"] {
                self.file(&Word::literal(&(path.replace('.', "/") + ending)));
            }
        }
        let is_written = flag.split(['-', '_']).any(|word| WRITTEN_FOLDERS.contains(&word.trim_end_matches("dir")));
        if !is_written && !path.is_empty() && !path.starts_with('-') {
            self.named.on_host.extend(self.absolute(path).map(Subject::Folder));
        }
    }

    fn program(&mut self, word: &Word) {
        self.note_relative(Some(word));
        let Some(name) = self.host_text(word) else { return };
        if !name.contains('/') {
            let search = self.variables.get("PATH").cloned().flatten();
            self.named.on_host.insert(Subject::Program { name, search });
        } else if let Some(name) = self.absolute(&name) {
            self.named.on_host.insert(Subject::Program { name, search: None });
        }
    }

    fn note_relative(&mut self, word: Option<&Word>) {
        let path = word.and_then(|word| self.host_text(word));
        let is_relative = |path: &String| path.contains('/') && !path.starts_with('/') && !path.contains('$');
        self.named.relative_programs.extend(path.filter(is_relative));
    }

    fn files(&mut self, words: &[Word]) {
        for word in words {
            self.file(word);
        }
    }

    /// Notes the file that the word may name, and the paths that it may hold as in `--config=/a` and `/a,/b`.
    fn file(&mut self, word: &Word) {
        let Some(text) = self.host_text(word) else { return };
        if word.parts.iter().any(|part| matches!(part, WordPart::Wildcard(_))) {
            self.named.on_host.extend(self.absolute(&text).map(Subject::Matches));
        }
        let values = text.split_once('=').map_or(&*text, |(_, values)| values);
        let inner = values.split([',', ':']).chain([values]);
        for path in inner.chain([&*text]).filter(|path| !path.is_empty() && !path.starts_with('-')) {
            self.named.on_host.extend(self.absolute(path).map(Subject::File));
        }
    }

    fn note_written(&mut self, word: &Word) {
        self.written.extend(self.host_text(word).and_then(|path| self.absolute(&path)));
    }

    /// Sets a variable if the word is an assignment, and says whether it is.
    fn assign(&mut self, word: &Word) -> bool {
        let name = shell_words::leading_name(word.start());
        if name.is_empty() || !word.start()[name.len()..].starts_with('=') {
            return false;
        }
        let value = self.host_text(word).map(|text| text[name.len() + 1..].to_owned());
        let value =
            value.map(|value| value.strip_prefix("~/").map_or(value.clone(), |rest| format!("${{HOME}}/{rest}")));
        if let Some(path) = value.as_ref().filter(|value| value.starts_with(['/', '$'])) {
            self.named.on_host.insert(Subject::File(path.clone()));
        }
        self.variables.insert(name.into(), value);
        true
    }

    /// The word with the known variables expanded. `None` if it is no path, or only running the command would tell.
    fn host_text(&self, word: &Word) -> Option<String> {
        let mut text = String::new();
        for part in &word.parts {
            match part {
                WordPart::Text(literal) => text += &Subject::host_text(literal),
                WordPart::Wildcard(wildcard) => text.push(*wildcard),
                WordPart::Variable(name) if name == "PWD" => text += self.folder.as_ref()?,
                WordPart::Variable(name) => match self.variables.get(name) {
                    Some(value) => text += value.as_ref()?,
                    None => text += &format!("${{{name}}}"),
                },
                WordPart::Unknown => return None,
            }
            if text.len() > LONGEST_PATH {
                return None;
            }
        }
        (!text.contains('\n')).then_some(text)
    }

    /// The path from the root, if the working folder is known. One that begins with a variable is taken to be absolute.
    fn absolute(&self, path: &str) -> Option<String> {
        let is_absolute = path.starts_with('/') || path.starts_with("${");
        let whole = if is_absolute { path.into() } else { Path::new(self.folder.as_ref()?).join(path) };
        // Only `.` is dropped, as `..` after a link leads elsewhere.
        Some(whole.components().collect::<std::path::PathBuf>().to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use gleaner_model::TaskId;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::sweep;

    fn task(attributes: &str) -> Task {
        let xml = format!("<tasks><sweep><param name='f' values='/data/a.csv'/><task {attributes}/></sweep></tasks>");
        sweep(&xml).task(TaskId::new(0))
    }

    fn named(attributes: &str) -> String {
        let word = |subject: Subject| match subject {
            Subject::Program { name, search: None } => format!("run:{name}"),
            Subject::Program { name, search: Some(search) } => format!("run:{name}@{search}"),
            Subject::File(path) => path,
            Subject::Matches(pattern) => format!("glob:{pattern}"),
            Subject::Variable(name) => format!("${name}"),
            other => panic!("{other:?}"),
        };
        let subjects = named_by(&task(attributes), None).on_host.into_iter();
        Vec::from_iter(subjects.filter(|it| !matches!(it, Subject::Folder(_))).map(word)).join(" ")
    }

    #[test]
    fn an_argument_may_be_a_folder_unless_the_task_or_gleaner_writes_there() {
        let task = task(
            "wd='/w/x' output='o/r' shell='sim /d/r=1 --layout=e -o /f --tmp-dir /g --outdir=/h . .. o ~ /i > /i/log'",
        );
        let folders = named_by(&task, None).on_host.into_iter().filter(|it| matches!(it, Subject::Folder(_)));
        assert_eq!(Vec::from_iter(folders), ["/d/r=1", "/w/x/e"].map(|path| Subject::Folder(path.into())));
    }

    #[test]
    fn programs_files_and_variables_are_found_however_they_are_named() {
        for (attributes, expected) in [
            ("executable='python' arguments='/p/sim.py in.txt --config=/p/c.yml'", "run:python /p/c.yml /p/sim.py"),
            ("executable='~/bin/sim' arguments='{f}'", "run:${HOME}/bin/sim /data/a.csv"),
            ("executable='./sim' arguments='in o' wd='/w' output='o'", "run:/w/sim /w/in"),
            ("shell='cd /p; ./sim &lt; in | sort > /tmp/out'", "run:/p/sim run:sort /p/in"),
            ("shell='sim \"$DATA/x\" {f} $((N + 1))'", "run:sim ${DATA}/x /data/a.csv $DATA $N"),
            (
                "shell='D=/p; export PATH=$D/bin:$PATH; nice sim'",
                "run:nice@/p/bin:${PATH} run:sim@/p/bin:${PATH} /p /p/bin:${PATH} $D",
            ),
            (
                "shell='echo \"$(cat /p/a)\" `wc ~/b`; cat /p/*.csv'",
                "run:cat run:wc ${HOME}/b /p/*.csv /p/a glob:/p/*.csv",
            ),
            ("executable='bash' arguments='-ec \". /p/env; sim\"'", "run:sim /p/env"),
            ("wd='/w' shell='(cd a; ./x); cd b; ./y; cd -; pushd /c; popd; ./z'", "run:/w/a/x run:/w/b/y run:/w/z"),
            ("shell='timeout 9 sh -c \"/p/sim $X\"'", "run:/p/sim run:timeout ${X} $X"),
            ("shell='for n in a b; do cat /p/$n; done'", "run:cat /p/a /p/b $n"),
            ("wd='/w' executable='sim' arguments='out/r.yml --log=/l --save /s' output='out'", "run:sim"),
        ] {
            assert_eq!(named(attributes), expected, "{attributes}");
        }
    }

    #[test]
    fn what_a_command_writes_or_only_looks_for_is_not_depended_on() {
        assert_eq!(named("shell='[ -f /p/go ] || echo {f} >> /p/log 2>&amp;1; rm /p/lock # sim /p/x'"), "run:rm");
        assert_eq!(named("shell='cc -o /p/sim /p/sim.c; /p/sim $SLURM_JOB_ID'"), "run:cc ${SLURM_JOB_ID} /p/sim.c");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_only_absolute_files(text in r#"([a-c/=~é $(){}`'"\\<>;&|#*\[\n]|cd |sh -c |export ){0,40}"#) {
            let task = Task { argv: vec!["sh".into(), "-c".into(), text], ..task("shell=':'") };
            for subject in named_by(&task, None).on_host {
                prop_assert!(!matches!(&subject, Subject::File(path) if !path.starts_with(['/', '$'])), "{subject:?}");
            }
        }
    }
}
