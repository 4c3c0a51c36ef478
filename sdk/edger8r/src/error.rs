//! Errors, and the places in the input that they point to.

use std::fmt::{self, Display};
use std::path::Path;
use std::rc::Rc;

pub type Result<T> = std::result::Result<T, Error>;

/// A complete message in a compiler's form, `place: error: cause`.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    pub fn in_file(path: &Path, cause: impl Display) -> Self {
        Self(format!("{}: error: {cause}", path.display()))
    }

    /// Passes on the C preprocessor's report, which has this form already.
    pub(crate) fn verbatim(report: &str) -> Self {
        Self(report.trim_end().to_owned())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Debug)]
pub struct Location {
    pub file: Rc<Path>,
    pub line: usize,
}

impl Location {
    pub fn error(&self, cause: impl Display) -> Error {
        Error(format!("{self}: error: {cause}"))
    }

    pub fn fail<T>(&self, cause: impl Display) -> Result<T> {
        Err(self.error(cause))
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Clone, Debug)]
pub struct Located<T> {
    pub at: Location,
    pub item: T,
}

impl<T> std::ops::Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}
