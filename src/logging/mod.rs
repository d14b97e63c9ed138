//! Where `tracing` events go: the service's to `service.log`, and a command's to its standard error.
//!
//! Start at [`Logging`]. `line` makes each event one line, and `file` rotates `service.log`.

mod file;
mod line;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::{env, panic, thread};

use file::LogFile;
use gleaner_spec::Problem;
use line::LineWriter;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const FILTER_VARIABLE: &str = "GLEANER_LOG";
/// The start of the name of each of gleaner's crates. Other crates are never logged, since nobody has checked their
/// events for secrets.
const OWN_TARGETS: &str = "gleaner";

/// How much the user has asked to have logged, by `-v` and `GLEANER_LOG`.
pub(crate) struct Logging {
    filter: Targets,
    /// Whether the user asked at all. If not, a command logs nothing.
    is_requested: bool,
}

impl Logging {
    /// `verbosity` counts the `-v` flags.
    pub(crate) fn from_environment(verbosity: u8) -> Result<Self, Problem> {
        Self::new(verbosity, &env::var_os(FILTER_VARIABLE).unwrap_or_default().to_string_lossy())
    }

    fn new(verbosity: u8, directives: &str) -> Result<Self, Problem> {
        let invalid = |reason: String| {
            Problem::new(format!("cannot use {FILTER_VARIABLE}={directives:?}: {reason}")).suggest(
                "give a level (off, error, warn, info, debug or trace), or a list like info,gleaner_service=debug",
            )
        };
        let mut level = LevelFilter::INFO;
        let mut exceptions = Vec::new();
        for directive in directives.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
            if directive.contains('[') {
                return Err(invalid("it cannot select by span or field".into()));
            }
            let parsed = directive.parse::<Targets>().map_err(|error| invalid(format!("{error}")))?;
            level = parsed.default_level().unwrap_or(level);
            exceptions.extend(parsed);
        }
        if let Some((target, _)) = exceptions.iter().find(|(target, _)| !target.starts_with(OWN_TARGETS)) {
            return Err(invalid(format!("`{target}` is neither a level nor a part of gleaner")));
        }
        let level = match verbosity {
            0 => level,
            1 => level.max(LevelFilter::DEBUG),
            _ => LevelFilter::TRACE,
        };
        Ok(Self {
            filter: Targets::new().with_target(OWN_TARGETS, level).with_targets(exceptions),
            is_requested: verbosity > 0 || !directives.trim().is_empty(),
        })
    }

    /// For every command but `serve`.
    pub(crate) fn start_in_command(self) {
        if self.is_requested {
            self.install(LineWriter::new(None, true));
        }
    }

    /// For `gleaner serve` as a user or systemd starts it. A pipe on standard error gets events only on request: one that
    /// nobody reads would fill up, and the service would wait for it.
    pub(crate) fn start_in_foreground_service(self, log: PathBuf) {
        let to_stderr = self.is_requested || io::stderr().is_terminal();
        self.install(LineWriter::new(Some(LogFile::new(log)), to_stderr));
        log_panics();
    }

    /// For a service that a command has started. Whatever it writes to standard error goes to the log too.
    pub(crate) fn start_in_background_service(self, log: PathBuf) {
        self.install(LineWriter::new(Some(LogFile::new(log).capturing_stderr()), false));
        log_panics();
    }

    fn install(self, writer: LineWriter) {
        let subscriber = tracing_subscriber::registry().with(writer.into_layer()).with(self.filter);
        // This fails only if a subscriber is set already, and a process starts its logging once.
        tracing::subscriber::set_global_default(subscriber).ok();
    }
}

/// Makes a panic an event. The standard hook runs too if it has a backtrace to add, or if the event is filtered out.
fn log_panics() {
    let standard_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        tracing::error!(thread = thread::current().name(), "{panic}");
        if !tracing::enabled!(tracing::Level::ERROR) || Backtrace::capture().status() == BacktraceStatus::Captured {
            standard_hook(panic);
        }
    }));
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    /// The most detailed level that is logged for `target`.
    fn level(verbosity: u8, directives: &str, target: &str) -> Option<Level> {
        let filter = Logging::new(verbosity, directives).unwrap().filter;
        let levels = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];
        levels.into_iter().find(|level| filter.would_enable(target, level))
    }

    #[test]
    fn flags_and_the_variable_set_the_level_of_gleaners_own_crates() {
        let service = "gleaner_service::workers";
        assert_eq!(level(0, "", service), Some(Level::INFO));
        assert_eq!(level(1, "", service), Some(Level::DEBUG));
        assert_eq!(level(3, "", service), Some(Level::TRACE));
        assert_eq!(level(0, "warn", service), Some(Level::WARN));
        assert_eq!(level(0, "off", service), None);
        assert_eq!(level(1, "warn", service), Some(Level::DEBUG));
        assert_eq!(level(1, "trace", service), Some(Level::TRACE));
        assert_eq!(level(0, "gleaner=error,", service), Some(Level::ERROR));
        assert_eq!(level(0, "gleaner_http=debug", service), Some(Level::INFO));
        assert_eq!(level(0, "warn, gleaner_http=debug", "gleaner_http::access"), Some(Level::DEBUG));
        assert_eq!(level(2, "trace", "hyper_util::client"), None);
    }

    #[test]
    fn a_bad_filter_is_refused_by_name() {
        for directives in ["debgu", "gleaner=loud", "hyper=trace", "a=b=c", "gleaner[{sweep}]=debug"] {
            let problem = Logging::new(0, directives).err().unwrap();
            assert!(problem.message.contains(&format!("GLEANER_LOG={directives:?}")), "{}", problem.message);
        }
    }
}
