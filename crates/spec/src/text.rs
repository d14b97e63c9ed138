//! Bytes to text, by byte-order mark, XML declaration or `encoding`, and otherwise as UTF-8.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use gleaner_model::Bytes;
use quick_xml::events::Event;

use crate::{Position, Problem};

const LARGEST_FILE: Bytes = Bytes(512 << 20);

/// What is known of a file's encoding. A byte-order mark overrides it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Charset {
    /// The user named the encoding.
    Named(&'static Encoding),
    /// The user could have named the encoding, and did not.
    Unnamed,
    /// Only the file can say, by an XML declaration.
    Declared,
}

/// Parses the value of `encoding`.
pub(crate) fn charset(label: &str) -> Result<Charset, Problem> {
    encoding_named(label).map(Charset::Named)
}

fn encoding_named(label: &str) -> Result<&'static Encoding, Problem> {
    // Python and iconv users write `latin-1`, which the web's list of labels lacks.
    let label_without_marks = label.replace(['-', '_'], "");
    let found =
        [label, &label_without_marks].into_iter().find_map(|it| Encoding::for_label_no_replacement(it.as_bytes()));
    found.ok_or_else(|| {
        Problem::new(format!("there is no encoding `{label}`"))
            .suggest("name one such as latin1, windows-1251, macintosh, shift_jis, gbk or utf-16le")
    })
}

fn read_bytes(path: &Path, name: &str) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes)).map_err(|error| {
        Problem::new(format!("cannot read {name}: {error}")).suggest(match error.kind() {
            ErrorKind::NotFound => format!("check the path; it is looked for at {}", path.display()),
            ErrorKind::IsADirectory => "name one of the files in it".into(),
            _ => format!("check that you may read {}", path.display()),
        })
    })?;
    if bytes.len() as u64 > LARGEST_FILE.0 {
        return Err(Problem::new(format!("{name} is larger than {LARGEST_FILE}")).suggest("split it"));
    }
    Ok(bytes)
}

/// The file's text with `\n` line ends. `name` is what messages call it.
pub(crate) fn read(path: &Path, name: &str, charset: Charset) -> Result<String, Problem> {
    decode(&read_bytes(path, name)?, name, charset)
}

/// Reads another program's file, such as an ssh config, whose comments may hold any bytes. See `decode_lossy`.
pub fn read_lossy(path: &Path, name: &str) -> Result<String, Problem> {
    decode_lossy(&read_bytes(path, name)?, name)
}

/// Decodes what a task wrote, where one stray byte must not hide the rest. Such a byte becomes U+FFFD.
pub fn decode_lossy(bytes: &[u8], name: &str) -> Result<String, Problem> {
    normalized(&UTF_8.decode(bytes).0, name)
}

pub fn decode_xml(bytes: &[u8], name: &str) -> Result<String, Problem> {
    decode(bytes, name, Charset::Declared)
}

fn decode(bytes: &[u8], name: &str, charset: Charset) -> Result<String, Problem> {
    let encoding = match charset {
        Charset::Named(encoding) => encoding,
        Charset::Unnamed => UTF_8,
        Charset::Declared => declared_encoding(bytes, name)?,
    };
    let (text, used, is_damaged) = encoding.decode(bytes);
    let text = normalized(&text, name)?;
    if !is_damaged {
        return Ok(text);
    }
    let position = LineCounter::new(&text, name).position(text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
    Err(position.problem(format!("the bytes here are not {}", used.name())).suggest(match charset {
        Charset::Declared if text.trim_start().starts_with('<') => {
            "save the file as UTF-8, or name its encoding on its first line: <?xml version=\"1.0\" encoding=\"latin1\"?>"
        }
        Charset::Declared => "save the file as UTF-8",
        Charset::Named(_) | Charset::Unnamed => {
            "save the file as UTF-8, or name its encoding, as in encoding=\"latin1\" or --encoding latin1"
        }
    }))
}

fn declared_encoding(bytes: &[u8], name: &str) -> Result<&'static Encoding, Problem> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(bytes.trim_ascii_start()).read_event() else {
        return Ok(UTF_8);
    };
    let Some(Ok(label)) = declaration.encoding() else { return Ok(UTF_8) };
    let encoding = encoding_named(&label).map_err(|problem| problem.at(&LineCounter::new("", name).position(0)))?;
    // A declaration that could be read byte by byte is not in UTF-16, whatever it says.
    Ok(encoding.output_encoding())
}

/// Text that is decoded already, with `\n` line ends and no byte-order mark.
pub(crate) fn normalized(text: &str, name: &str) -> Result<String, Problem> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    match text.find('\0') {
        Some(offset) => Err(LineCounter::new(&text, name)
            .position(offset)
            .problem("this is not text, or it is UTF-16 without a byte-order mark")
            .suggest("save it as UTF-8; if it is a spreadsheet, save it as CSV")),
        None => Ok(text),
    }
}

/// Turns byte offsets into lines and columns. Asking in rising order takes linear time in all.
pub(crate) struct LineCounter<'a> {
    text: &'a str,
    offset: usize,
    position: Position,
}

impl<'a> LineCounter<'a> {
    pub(crate) fn new(text: &'a str, name: &str) -> Self {
        Self { text, offset: 0, position: Position { line: 1, column: 1, ..Position::whole(name) } }
    }

    pub(crate) fn position(&mut self, offset: usize) -> Position {
        let offset = self.text.floor_char_boundary(offset);
        if offset < self.offset {
            self.offset = 0;
            self.position.line = 1;
            self.position.column = 1;
        }
        for letter in self.text[self.offset..offset].chars() {
            if letter == '\n' {
                self.position.line += 1;
                self.position.column = 1;
            } else {
                self.position.column += 1;
            }
        }
        self.offset = offset;
        self.position.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_mark_or_a_name_gives_the_encoding() {
        for bytes in [&b"n\xc3\xa9\r"[..], b"\xef\xbb\xbfn\xc3\xa9\r\n", &utf16("\u{feff}né\r\n")] {
            assert_eq!(decode(bytes, "f", Charset::Unnamed).unwrap(), "né\n");
        }
        for (label, bytes) in
            [("Latin-1", &b"n\xe9"[..]), ("utf-16le", &utf16("né")), ("gbk", b"\xef\xbb\xbfn\xc3\xa9")]
        {
            assert_eq!(decode(bytes, "f", charset(label).unwrap()).unwrap(), "né");
        }
        assert!(charset("latin").is_err());
    }

    #[test]
    fn an_xml_declaration_gives_the_encoding() {
        let declared = |label: &str, rest: &[u8]| {
            decode_xml(&[format!("<?xml version='1.0' encoding='{label}'?>").as_bytes(), rest].concat(), "f")
        };
        assert!(declared("windows-1251", b"<a b='\xcc\xe8\xf0'/>").unwrap().ends_with("'Мир'/>"));
        assert!(declared("utf-16", "<é/>".as_bytes()).unwrap().ends_with("<é/>"));
        assert!(declared("utf-8", b"<\xe9/>").unwrap_err().suggestion.unwrap().contains("<?xml"));
        assert!(declared("runic", b"<a/>").unwrap_err().message.contains("no encoding `runic`"));
    }

    #[test]
    fn other_bytes_are_refused_with_their_position_and_the_cause() {
        for (bytes, position, cause) in [
            (&b"one\r\ntw\xe9"[..], "f:2:3", "not UTF-8"),
            (b"one\ntw\0o", "f:2:3", "not text"),
            (&utf16("né"), "f:1:2", "UTF-16 without"),
        ] {
            let problem = decode(bytes, "f", Charset::Unnamed).unwrap_err();
            assert!(problem.position.unwrap().to_string() == position && problem.message.contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_stray_byte_in_an_output_hides_nothing_else() {
        assert_eq!(decode_lossy(b"caf\xe9\nloss=1", "f").unwrap(), "caf\u{fffd}\nloss=1");
    }
}
