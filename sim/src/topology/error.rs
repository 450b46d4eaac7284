//! Why a topology was refused.

use std::path::PathBuf;
use std::{fmt, io};

/// A fault in a topology's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ParseError {
    /// The line, counting from 1, unless the fault is of the whole text.
    pub line: Option<usize>,
    /// What is wrong there.
    pub cause: String,
}

impl ParseError {
    pub(super) fn at(line: usize, cause: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            cause: cause.into(),
        }
    }

    pub(super) fn whole(cause: impl Into<String>) -> Self {
        Self {
            line: None,
            cause: cause.into(),
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.cause)
    }
}

/// Why a topology file could not be used.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It could not be read.
    #[error("cannot read {0}")]
    Io(PathBuf, #[source] io::Error),
    /// Its text is faulty.
    #[error("{0}")]
    Parse(PathBuf, #[source] ParseError),
}
