//! The values in a task's standard output and files. The last of each name wins.
//!
//! Start at `scan_text`, which hands each line to `json` or to `pairs`.

mod json;
mod pairs;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use gleaner_api::documents::{ResultPage, Values};
use gleaner_model::{Bytes, FileRef, Task};
use gleaner_protocol::Excerpt;
use gleaner_spec::decode_text;
use gleaner_store::OutputFile;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::queries::results::ValueQuery;

/// Of a longer file, only the end is read.
const LONGEST_READ: Bytes = Bytes(4 << 20);
/// So many bytes are enough to tell that a file is not text.
const GLIMPSE: u64 = 1024;
const MOST_FILES: usize = 100;
/// A longer value, such as a whole series, has to be asked for by name.
const LONGEST_UNASKED: usize = 1024;

/// The values of one result. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ResultValues {
    pub(crate) values: Values,
    /// What was written as `name: 0.92`, until it is `merged`.
    #[serde(skip)]
    labelled: Values,
    /// Why some values may have been missed.
    pub(crate) unread: Option<String>,
}

impl ResultValues {
    /// Reads the task's standard output. `excerpt` is its end, and `log` has all of it unless that has been cleaned
    /// away.
    pub(crate) fn read_stdout(&mut self, excerpt: &str, log: Option<PathBuf>) {
        if let Some(log) = log {
            match self.scan_file(&log, "its standard output") {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => debug!(log = %log.display(), %error, "cannot read a log, so only its end is used"),
            }
        }
        let is_cut = excerpt.len() as u64 > Excerpt::LONGEST;
        if is_cut {
            self.unread = Some(format!("only the last {} of its standard output is kept", Bytes(Excerpt::LONGEST)));
        }
        self.scan_text(&excerpt.replace('\r', "\n"), is_cut);
    }

    /// Reads the files that the task has `written`. `find` says where each is just now. The file with its standard
    /// output comes first, so that the others win.
    pub(crate) fn read_outputs(&mut self, task: &Task, written: &[OutputFile], find: impl Fn(&str) -> Option<PathBuf>) {
        let [stdout, stderr] = [&task.stdout, &task.stderr]
            .map(|stream| stream.as_ref().map(|path| FileRef::literal(path).under(&task.base).path));
        let files = written.iter().filter(|file| !file.is_folder());
        let mut paths =
            Vec::from_iter(files.map(|file| &file.stamp.path).filter(|&path| Some(path) != stderr.as_ref()));
        paths.retain(|&path| Some(path) == stdout.as_ref() || !is_drawing_or_page(path));
        paths.sort_by_key(|&path| (Some(path) != stdout.as_ref(), path));
        paths.dedup();
        if paths.len() > MOST_FILES {
            self.unread = Some(format!("only {MOST_FILES} of its {} files were read", paths.len()));
        }
        for path in paths.into_iter().take(MOST_FILES) {
            let name = Path::new(path).strip_prefix(&task.base).unwrap_or(path.as_ref()).display().to_string();
            let Some(file) = find(path).filter(|_| path.starts_with('/')) else {
                self.unread = Some(format!("{} was not downloaded", name.rsplit('/').next().unwrap_or_default()));
                continue;
            };
            if let Err(error) = self.scan_file(&file, &name) {
                self.unread = Some(format!("cannot read {name}: {error}"));
            }
        }
    }

    /// The values once all has been read. A colon is common in prose, as in `baseline loss: 0.9`, so what stands after
    /// one never replaces a value that was written as JSON or with `=`.
    pub(crate) fn merged(mut self) -> Self {
        self.labelled.append(&mut self.values);
        Self { values: self.labelled, labelled: self.values, unread: self.unread }
    }

    /// The values as the store keeps them. Where there is too much, the shortest values are kept.
    pub(crate) fn into_json(mut self) -> String {
        self = self.merged();
        let size = |name: &str, value: &serde_json::value::RawValue| name.len() + value.get().len();
        if self.values.iter().map(|(name, value)| size(name, value)).sum::<usize>() > LONGEST_READ.0 as usize {
            let mut values = Vec::from_iter(std::mem::take(&mut self.values));
            values.sort_by_key(|(name, value)| size(name, value));
            let mut room = LONGEST_READ.0 as usize;
            for (name, value) in values {
                let Some(left) = room.checked_sub(size(&name, &value)) else { break };
                room = left;
                self.values.insert(name, value);
            }
            self.unread = Some(format!("only {LONGEST_READ} of its values are kept"));
        }
        // Names, JSON values and a text always serialise.
        serde_json::to_string(&self).unwrap_or_default()
    }

    /// Only the values that the query asks for.
    pub(crate) fn keep(mut self, wanted: &ValueQuery) -> Self {
        let found = self.values.len();
        let mut room = if wanted.all { ResultPage::MOST_VALUES } else { 0 };
        self.values.retain(|name, value| {
            let fits = room > 0 && name.len() + value.get().len() <= LONGEST_UNASKED;
            room -= usize::from(fits);
            fits || wanted.names.iter().any(|asked| ResultPage::covers(asked, name))
        });
        if wanted.all && self.values.len() < found {
            self.unread = Some("some of its values are too long or too many to take without being named".into());
        }
        self
    }

    /// Reads the values in a file, which messages call `name`. Says whether the file is text.
    fn scan_file(&mut self, path: &Path, name: &str) -> io::Result<bool> {
        // Opening a pipe would wait for ever.
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Ok(false);
        }
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        let skipped = file.seek(SeekFrom::Start(metadata.len().saturating_sub(LONGEST_READ.0)))?;
        for most in [GLIMPSE, LONGEST_READ.0 - GLIMPSE] {
            (&mut file).take(most).read_to_end(&mut bytes)?;
            // No text has two zero bytes in a row, not even in UTF-16.
            if bytes.chunks_exact(2).any(|pair| pair == [0, 0]) {
                return Ok(false);
            }
        }
        // The cut may have fallen inside a letter of UTF-8.
        let split_letter = bytes.iter().take_while(|&&byte| skipped > 0 && (0x80..0xc0).contains(&byte)).count();
        let Ok(text) = decode_text(&bytes[split_letter..], name) else { return Ok(false) };
        if skipped > 0 {
            self.unread = Some(format!("only the last {LONGEST_READ} of {name} was read"));
        }
        self.scan_text(&text, skipped > 0);
        Ok(true)
    }

    /// Reads the values in a text. With `is_cut`, its beginning is missing.
    fn scan_text(&mut self, text: &str, is_cut: bool) {
        let text = json::quote_non_finite(&console::strip_ansi_codes(text));
        let mut rest = after_lines(text.trim_start_matches('\u{feff}'), usize::from(is_cut));
        // After a cut or after broken JSON, what is indented may lie within an object whose name is not known.
        let mut is_broken = is_cut;
        while !rest.is_empty() {
            let (words, from_brace) = rest.split_at(rest.find(['\n', '{']).unwrap_or(rest.len()));
            // A line that begins with a quoted name is from the middle of an object.
            let is_fragment = words.trim_start().starts_with('"');
            let is_object = from_brace.starts_with('{') && !(is_broken && words.starts_with([' ', '\t']));
            rest = match (is_object && !is_fragment).then(|| json::object(from_brace)) {
                Some(Ok((object, after))) => {
                    // In `name={..}`, the object's values go under that name.
                    let mut pairs = pairs::read(words, &mut self.labelled);
                    let name = pairs.pop_if(|_| words.trim_end().ends_with('=')).map(|(name, _)| name);
                    self.values.extend(pairs);
                    json::flatten(name.as_deref(), object, &mut self.values);
                    after
                }
                other => {
                    let error = other.and_then(Result::err);
                    if error.is_some() && from_brace[1..].trim_start().starts_with('"') {
                        self.unread = Some("some of its JSON is not valid".into());
                    }
                    let sound_lines = error.map_or(0, |error| error.line().saturating_sub(1));
                    is_broken |= sound_lines > 0;
                    if !is_fragment {
                        self.values.extend(pairs::read(rest.lines().next().unwrap_or_default(), &mut self.labelled));
                    }
                    after_lines(rest, sound_lines.max(1))
                }
            };
        }
    }
}

/// The attributes in such a file, as in `width="640"`, would pass for values and replace real ones.
fn is_drawing_or_page(path: &str) -> bool {
    let ending = Path::new(path).extension().unwrap_or_default();
    ["svg", "html", "htm"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

fn after_lines(text: &str, count: usize) -> &str {
    text.splitn(count + 1, '\n').nth(count).unwrap_or_default()
}
