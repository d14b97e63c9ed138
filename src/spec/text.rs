//! Bytes to text, whatever editor or spreadsheet saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::{Place, Problem};
use crate::domain::Bytes;

const LARGEST_FILE: Bytes = Bytes(512 << 20);

/// The file's text with `\n` line ends. `name` is what messages call it.
pub(crate) fn read(path: &Path, name: &str) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(format!("cannot read {name}: {error}")).suggest("check the path"))
        .and_then(|length| match length as u64 > LARGEST_FILE.0 {
            true => Err(Problem::new(format!("{name} is larger than {LARGEST_FILE}")).suggest("split it")),
            false => decode(&bytes, name),
        })
}

pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<String, Problem> {
    let (text, _, is_damaged) = encoding_of(bytes).decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|letter| letter == '\0' || (is_damaged && letter == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => {
            let is_office = [&b"PK\x03\x04"[..], b"\xd0\xcf\x11\xe0"].iter().any(|magic| bytes.starts_with(magic));
            let advice = if is_office { "if it is a spreadsheet, save it as CSV" } else { "save it as UTF-8" };
            Err(Lines::new(&text, name).place(offset).problem("this is not text").suggest(advice))
        }
        None => Ok(text),
    }
}

/// A byte-order mark overrides this when decoding.
fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => declared_encoding(bytes).unwrap_or(WINDOWS_1252),
    }
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes())
}

/// Turns byte offsets into places. Asking in rising order takes linear time in all.
pub(super) struct Lines<'a> {
    text: &'a str,
    offset: usize,
    place: Place,
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a str, name: &str) -> Self {
        Self { text, offset: 0, place: Place { line: 1, column: 1, ..Place::whole(name) } }
    }

    pub(super) fn place(&mut self, offset: usize) -> Place {
        let offset = self.text.floor_char_boundary(offset);
        if offset < self.offset {
            (self.offset, self.place.line, self.place.column) = (0, 1, 1);
        }
        for letter in self.text[self.offset..offset].chars() {
            let Place { line, column, .. } = &mut self.place;
            (*line, *column) = if letter == '\n' { (*line + 1, 1) } else { (*line, *column + 1) };
        }
        self.offset = offset;
        self.place.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_encodings_give_the_same_text() {
        let utf16: Vec<u8> = "\u{feff}né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [&b"n\xc3\xa9\n"[..], b"\xef\xbb\xbfn\xc3\xa9\r\n", b"n\xe9\r", &utf16, &utf16[2..]] {
            assert_eq!(decode(bytes, "f").unwrap(), "né\n");
        }
    }

    #[test]
    fn binary_data_is_refused_with_its_place() {
        assert_eq!(decode(b"one\ntw\0o", "f").unwrap_err().place.unwrap().to_string(), "f:2:3");
    }
}
