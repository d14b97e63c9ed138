//! `--svg`: where a command's chart goes.

use std::path::{Path, PathBuf};

use gleaner_spec::Problem;

use super::output::{Output, Refusal};

pub(super) enum Chart {
    Unwanted,
    /// In place of the text.
    Printed,
    File(PathBuf),
}

impl Chart {
    pub(super) fn of(svg: Option<PathBuf>, output: Output) -> Result<Self, Refusal> {
        let refuse = |message: String, suggestion| Err(Refusal::bad_input([Problem::new(message).suggest(suggestion)]));
        match svg {
            None => Ok(Self::Unwanted),
            Some(file) if file == Path::new("-") && output.is_json => {
                refuse("--svg and --json cannot both use stdout".into(), "give --svg a file name")
            }
            Some(file) if file == Path::new("-") => Ok(Self::Printed),
            // `--svg sweep.xml` is an easy slip, and must not cost the user that file.
            Some(file) if file.is_file() && file.extension().is_none_or(|extension| extension != "svg") => {
                refuse(format!("--svg would replace {}", file.display()), "give it a name that ends in .svg")
            }
            Some(file) => Ok(Self::File(file)),
        }
    }

    /// Writes it to its file, or gives it back to be printed.
    pub(super) fn deliver(self, draw: impl FnOnce() -> String) -> Result<Option<String>, Refusal> {
        match self {
            Self::Unwanted => Ok(None),
            Self::Printed => Ok(Some(draw())),
            Self::File(file) => std::fs::write(&file, draw())
                .map(|()| None)
                .map_err(|error| Refusal::could_not_run(format!("cannot write {}: {error}", file.display()))),
        }
    }
}
