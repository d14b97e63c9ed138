//! `--svg`: where a command's chart goes.

use std::path::{Path, PathBuf};

use gleaner_spec::Problem;

use super::Output;
use crate::context::write_file;
use crate::exit::CommandError;

pub(crate) enum ChartDestination {
    Nowhere,
    /// The chart is printed in place of the text.
    Stdout,
    File(PathBuf),
}

impl ChartDestination {
    pub(crate) fn of(svg: Option<PathBuf>, output: Output) -> Result<Self, Problem> {
        match svg {
            None => Ok(Self::Nowhere),
            Some(file) if file == Path::new("-") && output.is_json => {
                Err(Problem::new("--svg and --json cannot both use stdout").suggest("give --svg a file name"))
            }
            Some(file) if file == Path::new("-") => Ok(Self::Stdout),
            // `--svg sweep.xml` is an easy slip, and must not cost the user that file.
            Some(file) if file.is_file() && file.extension().is_none_or(|extension| extension != "svg") => {
                let problem = Problem::new(format!("--svg would replace {}", file.display()));
                Err(problem.suggest("give it a name that ends in .svg"))
            }
            Some(file) => Ok(Self::File(file)),
        }
    }

    /// Writes the chart to its file, or gives it back to be printed.
    pub(crate) fn deliver(self, draw: impl FnOnce() -> String) -> Result<Option<String>, CommandError> {
        match self {
            Self::Nowhere => Ok(None),
            Self::Stdout => Ok(Some(draw())),
            Self::File(file) => {
                write_file(&file, draw())?;
                Ok(None)
            }
        }
    }
}
