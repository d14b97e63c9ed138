//! The files that a script's text, or a compiled program's strings, speak of.
//!
//! A host sees which files a task opens, but not those that it only tests for or takes the size of. So those are
//! read from the task's scripts and programs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gleaner_model::{FileRef, code_ending};
use gleaner_protocol::MOST_SCRIPT_BYTES;
use memchr::memmem;

/// What scripting languages call a test for a file, or for its size or time, in lower case.
const TESTS: [&str; 17] = [
    "exists",
    "exist",
    "lexists",
    "existssync",
    "isfile",
    "is_file",
    "ispath",
    "access",
    "stat",
    "lstat",
    "statsync",
    "getsize",
    "filesize",
    "getmtime",
    "mtime",
    "file_test",
    "du",
];
/// The same for a shell's `test`, and for Perl.
const TEST_FLAGS: [&str; 6] = ["-e", "-f", "-s", "-r", "-nt", "-ot"];
/// What scripting languages call a look through a folder.
const LISTINGS: [&str; 10] =
    ["glob", "iglob", "rglob", "listdir", "scandir", "iterdir", "walk", "readdir", "opendir", "ls"];
/// What scripting languages call going on after an error.
const RECOVERIES: [&str; 6] = ["except", "suppress", "catch", "tryCatch", "try", "rescue"];
const SETTINGS_ENDINGS: [&str; 7] = ["json", "yaml", "yml", "toml", "ini", "cfg", "conf"];
const LARGEST_SETTINGS: u64 = 16 << 10;
/// A path is followed back through this many assignments, as in `path = folder / name`.
const MOST_ASSIGNMENTS: usize = 3;
const LONGEST_LINE: usize = 1000;
/// Any large program holds a shorter name by chance.
const SHORTEST_NAME: usize = 4;
/// The longest directive of a format that is looked for, as in `%010lu`.
const LONGEST_DIRECTIVE: usize = 6;

/// The file's text, if it is a script.
pub(crate) fn script_text(path: &Path) -> Option<String> {
    let is_code = code_ending(path).is_some();
    let is_likely = |file: &fs::Metadata| file.is_file() && (is_code || file.mode() & 0o100 != 0);
    fs::metadata(path).ok().filter(|file| is_likely(file) && file.len() <= MOST_SCRIPT_BYTES)?;
    let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
    (is_code || text.starts_with("#!")).then_some(text)
}

/// Patterns for the files that the script tests for.
pub(crate) fn tested_in(script: &str) -> BTreeSet<String> {
    let lines = Vec::from_iter(code_lines(script));
    let mut chosen = BTreeSet::from_iter(lines.iter().copied().filter(|line| has_test(line)));
    for _ in 0..MOST_ASSIGNMENTS {
        let variables = BTreeSet::from_iter(chosen.iter().flat_map(|line| identifiers(line)));
        chosen.extend(lines.iter().filter(|line| assigned_in(line).is_some_and(|name| variables.contains(name))));
    }
    chosen.into_iter().flat_map(patterns).collect()
}

/// Patterns for every file that the script may name.
pub(crate) fn named_in(script: &str) -> BTreeSet<String> {
    code_lines(script).flat_map(patterns).collect()
}

/// Patterns for the paths that the text spells out: what stands in quotes, and elsewhere the words with a `/`.
pub(crate) fn written_out_in(text: &str) -> BTreeSet<String> {
    let in_line = |line: &str| {
        let quoted = line.split(['"', '\'']).skip(1).step_by(2).filter(|text| !text.contains(' ')).flat_map(patterns);
        Vec::from_iter(quoted.chain(patterns(line).into_iter().filter(|word| word.contains('/'))))
    };
    code_lines(text).flat_map(in_line).collect()
}

/// Patterns for the files that a script may look for and do without, or `None` if it would fail without any file that it
/// opens. A bare word counts only as a folder that it lists.
pub(crate) fn sought_in(script: &str) -> Option<BTreeSet<String>> {
    let can_do_without = recovers(script) || lists_files(script) || code_lines(script).any(has_test);
    let paths = written_out_in(script).into_iter().filter(|word| word.contains(['.', '/']));
    let folders = code_lines(script).filter(|line| lists_files(line)).flat_map(written_out_in);
    can_do_without.then(|| paths.chain(folders).collect())
}

/// The names in a small file of settings that may be those of files.
pub(crate) fn paths_in_settings(path: &Path) -> BTreeSet<String> {
    let is_settings = path.extension().is_some_and(|own| SETTINGS_ENDINGS.iter().any(|ending| own == *ending))
        && fs::metadata(path).is_ok_and(|file| file.len() <= LARGEST_SETTINGS);
    let text = is_settings.then(|| fs::read_to_string(path).ok()).flatten().unwrap_or_default();
    let is_path = |word: &String| word.contains(['.', '/']) && word.parse::<f64>().is_err();
    // The braces of JSON are no placeholders, so what stands in quotes is read apart.
    named_in(&text).into_iter().chain(written_out_in(&text)).filter(is_path).collect()
}

/// The functions that the script defines, and the words on the lines where it chooses among steps.
pub(crate) fn steps_in(script: &str) -> BTreeSet<String> {
    let chooses = |line: &&str| {
        ["==", "add_parser"].iter().any(|sign| line.contains(sign)) || line.split(' ').any(|word| word == "case")
    };
    // The label of a shell's `case` ends with a bracket that it did not open.
    let labels = code_lines(script).filter_map(|line| Some(line.split_once(')').filter(|it| !it.0.contains('('))?.0));
    let defined = code_lines(script).filter_map(|line| line.strip_prefix("def ")?.split('(').next());
    code_lines(script).filter(chooses).chain(labels).chain(defined).flat_map(identifiers).map(String::from).collect()
}

/// Many patterns, of which most are plain names.
#[derive(Default)]
pub(crate) struct Patterns {
    plain: BTreeSet<String>,
    wild: BTreeSet<String>,
}

impl Patterns {
    /// Whether one is meant for the file, or is the name of a folder above it.
    pub(crate) fn reach(&self, path: &str) -> bool {
        let is_named = |path: &str| {
            let mut ends = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path]);
            ends.any(|end| self.plain.contains(end))
        };
        Path::new(path).ancestors().filter_map(Path::to_str).any(is_named)
            || self.wild.iter().any(|pattern| is_meant(pattern, path))
    }
}

impl Extend<String> for Patterns {
    fn extend<T: IntoIterator<Item = String>>(&mut self, patterns: T) {
        for pattern in patterns {
            if pattern.contains('*') { &mut self.wild } else { &mut self.plain }.insert(pattern);
        }
    }
}

impl FromIterator<String> for Patterns {
    fn from_iter<T: IntoIterator<Item = String>>(patterns: T) -> Self {
        let mut all = Self::default();
        all.extend(patterns);
        all
    }
}

/// Whether the script looks through folders for files.
pub(crate) fn lists_files(script: &str) -> bool {
    let lists = |line: &str| identifiers(line).any(|word| LISTINGS.contains(&word)) || line.contains("list.files");
    code_lines(script).any(|line| lists(line) || line.contains("/*"))
}

/// Whether the script may go on after an error, such as that a file is not there.
pub(crate) fn recovers(script: &str) -> bool {
    code_lines(script).any(|line| identifiers(line).any(|word| RECOVERIES.contains(&word)) || line.contains("||"))
}

/// Whether the path ends as the pattern says. What comes before that may be in a variable.
pub(crate) fn is_meant(pattern: &str, path: &str) -> bool {
    let start = path.rmatch_indices('/').nth(pattern.matches('/').count()).map_or(0, |(slash, _)| slash + 1);
    FileRef { path: pattern.into(), is_glob: pattern.contains('*') }.covers(&path[start..])
}

/// Whether a compiled program holds the file's name.
pub(crate) fn holds_name(program: &[u8], path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.len() >= SHORTEST_NAME && memmem::find(program, name.as_bytes()).is_some()
}

/// Whether a compiled program makes names with this ending: it is a string's start, or follows a part of a format.
pub(crate) fn makes_names_with(program: &[u8], ending: &str) -> bool {
    memmem::find_iter(program, ending.as_bytes()).any(|start| {
        let before = &program[start.saturating_sub(LONGEST_DIRECTIVE)..start];
        before.last().is_some_and(|&last| !last.is_ascii_graphic() || last == b'}') || before.contains(&b'%')
    })
}

fn code_lines(script: &str) -> impl Iterator<Item = &str> {
    let lines = script.lines().map(str::trim).filter(|line| !line.starts_with(['#', '%']) && !line.starts_with("//"));
    lines.filter(|line| line.len() <= LONGEST_LINE).flat_map(|line| line.split(';'))
}

fn identifiers(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

fn has_test(line: &str) -> bool {
    let words = Vec::from_iter(line.split([' ', '\t', '(']));
    let has_condition = words.iter().any(|word| ["[", "[[", "test", "if", "unless"].contains(word));
    has_condition && words.iter().any(|word| TEST_FLAGS.contains(word))
        || identifiers(&line.to_lowercase()).any(|word| TESTS.contains(&word))
        || line.contains("file.size")
        || line.contains("file.info")
}

/// The variable that the line sets, or that its loop runs over.
fn assigned_in(line: &str) -> Option<&str> {
    let (target, _) = line.split_once("<-").or_else(|| line.split_once('=')).or_else(|| line.split_once(" in "))?;
    let mut names = identifiers(target).filter(|word| !["for", "my", "local", "const", "let", "self"].contains(word));
    names.next().filter(|_| names.next().is_none())
}

/// The line's words that could be paths, with `*` for each part that the script works out.
fn patterns(line: &str) -> Vec<String> {
    let mut text = String::new();
    let mut letters = line.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '{' => while letters.next().is_some_and(|inside| inside != '}') {},
            '$' => while letters.next_if(|&next| next.is_alphanumeric() || next == '_').is_some() {},
            '%' => while letters.next().is_some_and(|format| format.is_ascii_digit() || format == '.') {},
            '*' => {}
            _ => {
                text.push(letter);
                continue;
            }
        }
        if !text.ends_with('*') {
            text.push('*');
        }
    }
    let words = text.split(|letter: char| !letter.is_alphanumeric() && !"_./-*".contains(letter));
    let paths = words.map(|word| word.trim_start_matches("*/").trim_start_matches("./").trim_matches('/'));
    // An ending alone is added to a name, as in `name + ".done"`.
    let whole =
        |word: &str| if word.starts_with('.') { vec![word.into(), format!("*{word}")] } else { vec![word.into()] };
    paths.filter(|word| word.contains(char::is_alphanumeric) && !word.starts_with('-')).flat_map(whole).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tests_for(script: &str, path: &str) -> bool {
        tested_in(script).iter().any(|pattern| is_meant(pattern, path))
    }

    #[test]
    fn a_file_that_a_script_tests_for_is_found_however_its_name_is_made() {
        for script in [
            "if os.path.exists('out/3.done'):",
            "size = os.path.getsize(os.path.join(folder, f'{x}.done'))",
            "folder = Path('out')\nmark = folder / ('%03d.done' % x)\n\nif mark.is_file():",
            "for name in ['3.done']:\n    os.stat(name)",
            "mark <- paste0(x, \".done\")\nif (file.exists(mark))",
            "[ -s \"$HERE/out/${1}.done\" ] && exit",
            "x, y = sys.argv[1:]; mark = f'out/{x}.done'\nif not os.path.exists(mark): run()",
            "test -e ./out/$x.done",
        ] {
            assert!(tests_for(script, "out/3.done"), "{script}");
            assert!(!tests_for(script, "out/3.log"), "{script}");
        }
    }

    #[test]
    fn a_compiled_program_is_searched_for_names_and_for_endings_that_it_adds() {
        assert!(holds_name(b"\0no such filestop.logusage", "logs/stop.log"));
        assert!(!holds_name(b"\0out\0all\0", "out/all"));
        for program in [&b"\0out/%03d.done\0"[..], b"\0.done\0", b"{}.done"] {
            assert!(makes_names_with(program, ".done"));
        }
        assert!(!makes_names_with(b"\0the task.done()\0", ".done"));
    }

    #[test]
    fn a_file_that_it_only_speaks_of_is_not() {
        let script = "# see if notes.md exists\nlog = 'run.log'\nif os.path.exists(model):\n    rm -f old.log";
        for path in ["notes.md", "run.log", "old.log"] {
            assert!(!tests_for(script, path), "{path}");
        }
        assert!(named_in(script).iter().any(|pattern| is_meant(pattern, "logs/run.log")));
    }
}
