//! Appending a chunk's output to the joined file, with a header kept only once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

/// Only so much of an output's first line is compared with another's.
const LONGEST_HEADER_LINE: u64 = 1 << 16;

/// What is left out at the top of a chunk's output.
#[derive(Clone, Copy)]
pub(super) enum OutputHeader {
    None,
    Lines(u32),
    /// The first so many bytes of the joined file, if the output begins with just those.
    Repeated(u64),
}

/// Writes the `piece` into the `joined` file after its first `length` bytes, and gives the new length. Whatever follows
/// those bytes is of an append that was cut short.
pub(super) fn append(joined: &Path, length: u64, piece: &Path, header: OutputHeader) -> io::Result<u64> {
    let mut joined = File::options().read(true).write(true).open(joined)?;
    let mut piece = File::open(piece)?;
    let skipped = match header {
        OutputHeader::None => 0,
        // A program may print its header only with its first row, and then the first to print anything has the one to keep.
        OutputHeader::Lines(_) if length == 0 => 0,
        OutputHeader::Lines(lines) => {
            let mut reader = BufReader::new(&piece);
            (0..lines)
                .map(|_| reader.skip_until(b'\n'))
                .take_while(|it| !matches!(it, Ok(0)))
                .sum::<io::Result<usize>>()? as u64
        }
        OutputHeader::Repeated(bytes) if hash_of_start(&piece, bytes)? == hash_of_start(&joined, bytes)? => bytes,
        OutputHeader::Repeated(_) => 0,
    };
    piece.seek(SeekFrom::Start(skipped))?;
    joined.set_len(length)?;
    joined.seek(SeekFrom::Start(length))?;
    Ok(length + io::copy(&mut piece, &mut joined)?)
}

fn hash_of_start(file: &File, bytes: u64) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(file.take(bytes))?.finalize())
}

/// The line that begins at that offset of the joined file, if the next line is another. A line that is also the next is
/// hardly a header.
pub(super) fn possible_header(joined: &Path, offset: u64) -> io::Result<Option<Vec<u8>>> {
    let mut file = File::open(joined)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut lines = BufReader::new(file.take(2 * LONGEST_HEADER_LINE)).split(b'\n');
    let (first, second) = (lines.next().transpose()?, lines.next().transpose()?);
    Ok(first.filter(|first| !first.is_empty() && Some(first) != second.as_ref()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn join(so_far: &str, length: u64, piece: &[u8], header: OutputHeader) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let [joined, from] = ["joined", "piece"].map(|name| folder.path().join(name));
        fs::write(&joined, so_far).unwrap();
        fs::write(&from, piece).unwrap();
        let length = append(&joined, length, &from, header).unwrap();
        let bytes = fs::read(joined).unwrap();
        assert_eq!(bytes.len() as u64, length);
        bytes
    }

    #[test]
    fn an_append_that_was_cut_short_is_written_over() {
        assert_eq!(join("a\nhalf of a long piece", 2, b"\xff\0", OutputHeader::None), b"a\n\xff\0");
    }

    #[test]
    fn a_header_is_left_out_only_where_it_is_repeated() {
        assert_eq!(join("h\n1\n", 4, b"h\n2\n", OutputHeader::Repeated(2)), b"h\n1\n2\n");
        assert_eq!(join("h\n1\n", 4, b"3\n2\n", OutputHeader::Repeated(2)), b"h\n1\n3\n2\n");
        assert_eq!(join("h\n1\n", 4, b"x\ny\n2\n", OutputHeader::Lines(2)), b"h\n1\n2\n");
        assert_eq!(join("h\n1\n", 4, b"x", OutputHeader::Lines(u32::MAX)), b"h\n1\n");
        assert_eq!(join("", 0, b"h\n2\n", OutputHeader::Lines(1)), b"h\n2\n");
    }
}
