//! Paths and names of which parts are not known yet, and whether two of them may turn out to be the same.
//!
//! A *stand-in* is a task whose unknown values are marks. Those are letters for private use, so they pass through
//! templates as any value does.

use std::path::Path;

use gleaner_model::FileRef;

/// Stands for a value that is not known, which may hold a `/`.
pub(crate) const ANY_VALUE: &str = "\u{e000}";
/// Stands for any letters but `/`.
pub(crate) const ANY_NAME: &str = "\u{e001}";
const VALUE: char = '\u{e000}';
const NAME: char = '\u{e001}';
/// Stands for any letters.
const DEEP: char = '\u{e002}';
const MARKS: [char; 3] = [VALUE, NAME, DEEP];

/// A text in which marks stand for what is not known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape(String);

/// How much an unknown value may stand for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Any text. This misses nothing.
    Wide,
    /// A part of one name, which is the likely case.
    Narrow,
}

pub(crate) fn has_marks(text: &str) -> bool {
    text.contains(MARKS)
}

/// The text as users are shown it.
pub(crate) fn with_stars(text: &str) -> String {
    text.replace(DEEP, "**/").replace(MARKS, "*")
}

/// A glob for the files that a stand-in's file may be.
pub(crate) fn as_glob(file: &FileRef) -> FileRef {
    if !has_marks(&file.path) {
        return file.clone();
    }
    let escaped = if file.is_glob { file.path.clone() } else { glob::Pattern::escape(&file.path) };
    let mut path = String::new();
    for letter in escaped.chars() {
        match letter {
            DEEP => path += "**/",
            // `**` has a meaning of its own, so neighbours share one star.
            VALUE | NAME | '*' if path.ends_with('*') && (letter != '*' || !escaped.contains("**")) => {}
            VALUE | NAME => path.push('*'),
            plain => path.push(plain),
        }
    }
    FileRef { path, is_glob: true }
}

impl Shape {
    pub(crate) fn of_name(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn of_file(file: &FileRef) -> Self {
        if !file.is_glob {
            return Self(file.path.clone());
        }
        let mut shape = String::new();
        let mut rest = file.path.as_str();
        while let Some(first) = rest.chars().next() {
            let bracket = rest.strip_prefix('[').and_then(|inside| inside.get(1..)?.find(']'));
            let (letter, length) = match (first, bracket) {
                ('[', Some(0)) => (char::from(rest.as_bytes()[1]), 3),
                ('[', Some(end)) => (NAME, end + 3),
                _ if rest.starts_with("**") => (DEEP, if rest.starts_with("**/") { 3 } else { 2 }),
                ('*' | '?', _) => (NAME, 1),
                (plain, _) => (plain, plain.len_utf8()),
            };
            shape.push(letter);
            rest = &rest[length..];
        }
        Self(shape)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The text before the first mark.
    pub(crate) fn fixed_start(&self) -> &str {
        self.0.split(MARKS).next().unwrap_or_default()
    }

    pub(crate) fn may_equal(&self, other: &Self, reach: Reach) -> bool {
        may_be_equal(&self.0, &other.0, reach)
    }

    /// Whether the two paths may be the same, or one inside the other.
    pub(crate) fn may_meet(&self, other: &Self, reach: Reach) -> bool {
        let may_hold = |outer: &Self, inner: &Self| {
            may_be_folder(&outer.0) && may_be_equal(&format!("{}/{DEEP}", outer.0), &inner.0, reach)
        };
        self.may_equal(other, reach) || may_hold(self, other) || may_hold(other, self)
    }
}

/// Nothing says whether an output is a folder, but one that ends like `.csv` hardly is.
pub(crate) fn may_be_folder(path: &str) -> bool {
    Path::new(path).extension().is_none_or(|ending| !ending.to_string_lossy().starts_with(char::is_alphabetic))
}

/// Whether some text fits both shapes.
fn may_be_equal(one: &str, other: &str, reach: Reach) -> bool {
    let common = one.chars().zip(other.chars()).take_while(|(own, theirs)| own == theirs && !MARKS.contains(own));
    let common = common.count();
    let [one, other] = [one, other].map(|shape| Vec::from_iter(shape.chars().skip(common)));
    let is_mark = |letter: Option<&char>| letter.is_some_and(|letter| MARKS.contains(letter));
    // A mark may also take in the other shape's mark, which then stands for nothing.
    let takes = |mark: Option<&char>, letter: char| match mark {
        Some(&DEEP) => true,
        Some(&VALUE) if reach == Reach::Wide => true,
        mark => is_mark(mark) && letter != '/',
    };
    // `row[j]` says whether the first `i` letters of `one` and the first `j` of `other` can begin the same text.
    let mut above = vec![false; other.len() + 1];
    for i in 0..=one.len() {
        let mut row = vec![false; other.len() + 1];
        for j in 0..=other.len() {
            let [own, theirs] = [i.checked_sub(1).map(|i| one[i]), j.checked_sub(1).map(|j| other[j])];
            row[j] = i + j == 0
                || own.is_some_and(|own| above[j] && (is_mark(Some(&own)) || takes(other.get(j), own)))
                || theirs.is_some_and(|theirs| row[j - 1] && (is_mark(Some(&theirs)) || takes(one.get(i), theirs)))
                || own.is_some() && own == theirs && above[j - 1];
        }
        if !row.contains(&true) {
            return false;
        }
        above = row;
    }
    above[other.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands for an unknown value.
    fn file(path: &str) -> FileRef {
        FileRef { path: path.replace('@', ANY_VALUE), is_glob: path.contains(['*', '[']) }
    }

    #[test]
    fn shapes_meet_if_some_path_fits_both_or_lies_in_the_other() {
        for (one, other, narrow, wide) in [
            ("out/@.txt", "out/a.txt", true, true),
            ("out/@.txt", "out/*", true, true),
            ("out/@.txt", "out", true, true),
            ("out/@.txt", "out/**/*.txt", true, true),
            ("out/@", "out/a/b.csv", true, true),
            ("out/a-@.txt", "out/*-1.*", true, true),
            ("out/@.txt", "out/[ab].txt", true, true),
            ("out/@.txt", "out/*/b.txt", false, true),
            ("out/x@.txt", "out/xa/b.txt", false, true),
            ("out/@.txt", "out/*.csv", false, false),
            ("out/@.txt", "output/a.txt", false, false),
            ("@.out", "data/a.csv", false, false),
            ("m-1-@.pt", "m-10-3.pt", false, false),
            ("r[[]1].txt", "r1.txt", false, false),
        ] {
            let [one, other] = [one, other].map(|path| Shape::of_file(&file(path)));
            for (reach, expected) in [(Reach::Narrow, narrow), (Reach::Wide, wide)] {
                assert_eq!(
                    [one.may_meet(&other, reach), other.may_meet(&one, reach)],
                    [expected; 2],
                    "{one:?} {other:?}"
                );
            }
        }
    }

    #[test]
    fn a_stand_ins_file_becomes_a_glob() {
        assert_eq!(as_glob(&FileRef::literal(format!("r[1]/{VALUE}{NAME}.txt"))).path, "r[[]1[]]/*.txt");
        assert_eq!(as_glob(&file("out/@*.txt")).path, "out/*.txt");
        assert_eq!(as_glob(&file("plain")), FileRef::literal("plain"));
    }
}
