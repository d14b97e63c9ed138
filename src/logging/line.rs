//! One line for each event, whatever text the event holds.

use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracing_subscriber::fmt::format;
use tracing_subscriber::{Layer, Registry};

use super::file::LogFile;

/// Takes one formatted event in each `write`. It never fails: a line that cannot be written is lost, since there is
/// nowhere left to say so.
pub(super) struct LineWriter {
    file: Option<Mutex<LogFile>>,
    to_stderr: bool,
}

impl LineWriter {
    pub(super) fn new(file: Option<LogFile>, to_stderr: bool) -> Self {
        Self { file: file.map(Mutex::new), to_stderr }
    }

    pub(super) fn into_layer(self) -> impl Layer<Registry> {
        let local_time: fn(&mut format::Writer) -> fmt::Result = |writer| {
            let now = Timestamp::now().to_zoned_datetime(TimeZone::system());
            write!(writer, "{}", now.strftime("%Y-%m-%d %H:%M:%S%.3f%:z"))
        };
        tracing_subscriber::fmt::layer().with_timer(local_time).log_internal_errors(false).with_writer(Arc::new(self))
    }
}

impl Write for &LineWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = one_line(&String::from_utf8_lossy(event));
        // A line that cannot be logged has nowhere to be reported.
        if let Some(file) = &self.file {
            file.lock().unwrap_or_else(PoisonError::into_inner).append(line.as_bytes()).ok();
        }
        if self.to_stderr {
            io::stderr().write_all(line.as_bytes()).ok();
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Escapes what could break a line, forge another or steer a terminal. Names, and what hosts say, can hold anything.
fn one_line(event: &str) -> String {
    let mut line = String::with_capacity(event.len());
    for character in event.strip_suffix('\n').unwrap_or(event).chars() {
        // Unicode's separators of lines and paragraphs, and its controls of the direction of text.
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn an_event_is_one_line_with_its_time_whatever_its_fields_hold() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("service.log");
        let layer = LineWriter::new(Some(LogFile::new(path.clone())), false).into_layer();
        let name = "naïve\n2027-01-01 ERROR forged\r\x1b[2J\u{2028}\u{202e}";
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            tracing::info_span!("host", %name).in_scope(|| tracing::warn!(sweep = %name, "lost {name}"));
        });
        let text = std::fs::read_to_string(path).unwrap();
        let line = text.strip_suffix('\n').unwrap();
        assert!(line.chars().all(|character| character == 'ï' || (' '..='~').contains(&character)), "{line}");
        assert_eq!(line.matches("naïve\\n2027").count(), 3, "{line}");
        let (time, _) = line.split_once("  WARN ").unwrap();
        assert!(Timestamp::now().duration_since(time.parse().unwrap()).as_secs() < 600);
    }
}
