//! The file that a split divides: where its records are, and the bytes of a chunk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use flate2::bufread::MultiGzDecoder;
use gleaner_model::{Chunk, Extent, RecordFormat, RecordScanner, ScannedFile};
use tempfile::{NamedTempFile, TempPath};

/// A file is scanned in blocks of this size. The first shows its format, also if its first sequence is long.
const BLOCK: u64 = 1 << 20;
const GZIP: &[u8] = b"\x1f\x8b";
/// How files begin whose bytes must not be cut at newlines, with what each is.
const NOT_TEXT: [(&[u8], &str); 6] = [
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"BZh91AY&SY", "compressed with bzip2"),
    (b"PK\x03\x04", "a zip archive"),
    (b"\xff\xfe", "in UTF-16"),
    (b"\xfe\xff", "in UTF-16"),
];

/// The files that are in use. Tasks that divide one file alike share it, as do a sweep's versions. One is scanned at a
/// time, since more would only compete for the disk.
static OPEN: Mutex<Vec<(PathBuf, RecordFormat, Weak<SplitFile>)>> = Mutex::new(Vec::new());

pub(crate) struct SplitFile {
    path: PathBuf,
    /// The file's text, if the file is compressed. It is removed when the last split has let go of it.
    unpacked: Option<TempPath>,
    scanned: ScannedFile,
    /// The hash of each chunk that is on some host, by which it is found there.
    hashes: Mutex<BTreeMap<Chunk, String>>,
}

/// A chunk's bytes, in a file that goes when this is dropped.
pub(super) struct ChunkFile {
    pub(super) path: TempPath,
    pub(super) hash: String,
    pub(super) size: u64,
}

/// Refuses what cannot be divided, as far as its first bytes show. The error goes on from the file's name.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    // To open a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        let advice = "save what it gives to a file first, as chunks may have to be read again";
        return Err(io::Error::other(if path.is_dir() {
            "it is a folder".into()
        } else {
            format!("it is no regular file; {advice}")
        }));
    }
    let mut start = Vec::new();
    File::open(path)?.take(16).read_to_end(&mut start)?;
    match NOT_TEXT.iter().find(|(mark, _)| start.starts_with(mark)) {
        Some((_, what)) => {
            Err(io::Error::other(format!("it is {what}; give plain text, or text compressed with gzip")))
        }
        None => Ok(()),
    }
}

/// Reads the whole file. If it is compressed, its text is written to what `unpack` gives.
pub(crate) fn scan<W: Write>(
    path: &Path,
    format: &RecordFormat,
    unpack: impl FnOnce() -> io::Result<W>,
) -> io::Result<(ScannedFile, Option<W>)> {
    check(path)?;
    let mut file = BufReader::new(File::open(path)?);
    let mut unpacked = file.fill_buf()?.starts_with(GZIP).then(unpack).transpose()?;
    let mut text: Box<dyn Read> = if unpacked.is_some() { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut scanner = None;
    let mut buffer = Vec::new();
    let mut read = 0;
    loop {
        buffer.clear();
        let count = text.by_ref().take(BLOCK).read_to_end(&mut buffer).map_err(|error| match unpacked {
            Some(_) => io::Error::other(format!(
                "its gzip data is damaged after {} bytes of text: {error}",
                read + buffer.len()
            )),
            None => error,
        })?;
        let mut fed = scanner.unwrap_or_else(|| RecordScanner::new(format.for_text(&buffer)));
        if count == 0 {
            return Ok((fed.finish(), unpacked));
        }
        read += count;
        fed.feed(&buffer);
        scanner = Some(fed);
        if let Some(unpacked) = &mut unpacked {
            unpacked.write_all(&buffer)?;
        }
    }
}

impl SplitFile {
    /// `path` is a snapshot that nothing writes to. Its text goes into the folder `scratch` if it is compressed.
    pub(super) fn open(path: PathBuf, format: &RecordFormat, scratch: &Path) -> io::Result<Arc<Self>> {
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(.., file)| file.strong_count() > 0);
        let mut alike = open.iter().filter(|(other, its_format, _)| *other == path && its_format == format);
        // A sweep that is retried after its end has a new folder in the old one's place.
        if let Some(file) = alike.find_map(|(.., file)| file.upgrade().filter(|file| file.text().exists())) {
            return Ok(file);
        }
        let (scanned, unpacked) = scan(&path, format, || NamedTempFile::new_in(scratch))?;
        let unpacked = unpacked.map(NamedTempFile::into_temp_path);
        let file = Arc::new(Self { path: path.clone(), unpacked, scanned, hashes: Mutex::default() });
        open.push((path, format.clone(), Arc::downgrade(&file)));
        Ok(file)
    }

    pub(super) fn extent(&self) -> &Extent {
        &self.scanned.extent
    }

    fn text(&self) -> &Path {
        self.unpacked.as_deref().unwrap_or(&self.path)
    }

    /// Writes the header and the chunk's records to a new file in that folder.
    pub(super) fn cut(&self, chunk: Chunk, folder: &Path) -> io::Result<ChunkFile> {
        let mut text = File::open(self.text())?;
        let mut file = NamedTempFile::new_in(folder)?;
        let header = 0..self.scanned.header_length.min(chunk.start.offset);
        let mut size = 0;
        for span in [header, chunk.start.offset..chunk.end.offset] {
            text.seek(SeekFrom::Start(span.start))?;
            size += io::copy(&mut (&mut text).take(span.end - span.start), file.as_file_mut())?;
        }
        let hash = gleaner_protocol::hash_of(file.path())?;
        self.hashes.lock().unwrap_or_else(PoisonError::into_inner).insert(chunk, hash.clone());
        Ok(ChunkFile { path: file.into_temp_path(), hash, size })
    }

    /// `None` unless the chunk has been cut, and not forgotten since.
    pub(super) fn hash_of(&self, chunk: Chunk) -> Option<String> {
        self.hashes.lock().unwrap_or_else(PoisonError::into_inner).get(&chunk).cloned()
    }

    pub(super) fn forget(&self, chunk: Chunk) -> Option<String> {
        self.hashes.lock().unwrap_or_else(PoisonError::into_inner).remove(&chunk)
    }
}
