//! Commands for a guest, and what becomes of them.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

/// How long a wait may last. An emulated guest on a busy machine is slow,
/// and only a failure ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// A program to run in a guest, as root.
///
/// A string converts to a script for `sh -e`. [`Command::exec`] involves no shell.
#[derive(Clone, Debug)]
pub struct Command {
    words: Vec<OsString>,
    folder: PathBuf,
    pub(super) timeout: Duration,
    /// `None` leaves standard input open.
    pub(super) input: Option<Vec<u8>>,
    pub(super) captured: bool,
}

impl Command {
    /// A program and its arguments, which reach it exactly as they are.
    pub fn exec(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            words: words.into_iter().map(|word| word.as_ref().into()).collect(),
            folder: "/tmp".into(),
            timeout: PATIENCE,
            input: Some(Vec::new()),
            captured: true,
        }
    }

    /// A script that stops at the first command to fail.
    pub fn shell(script: impl AsRef<str>) -> Self {
        Self::exec(["sh", "-ec", script.as_ref()])
    }

    /// Gives it these bytes on standard input, which is otherwise empty.
    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        let input = Some(bytes.into());
        Self { input, ..self }
    }

    /// Runs it in `folder`, in place of `/tmp`.
    pub(super) fn folder(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { folder, ..self }
    }

    /// Passes its output to this process's own as it comes, leaves its input open, and lets it take
    /// for ever.
    pub(super) fn attached(self) -> Self {
        Self {
            timeout: Duration::MAX,
            input: None,
            captured: false,
            ..self
        }
    }

    pub(super) fn request(&self) -> Vec<u8> {
        let words = self.words.iter().map(OsString::as_os_str);
        let all = [self.folder.as_os_str()].into_iter().chain(words);
        all.flat_map(|word| [word.as_bytes(), &[0]])
            .flatten()
            .copied()
            .collect()
    }
}

impl From<&str> for Command {
    fn from(script: &str) -> Self {
        Self::shell(script)
    }
}

impl From<String> for Command {
    fn from(script: String) -> Self {
        Self::shell(script)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.words.join(OsStr::new(" ")).display())
    }
}

/// What a command has printed so far, and how it ended.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// Its exit status, or 128 plus the signal that ended it. `None` while it runs.
    pub status: Option<u8>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Standard output and then standard error, as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy_owned([&self.stdout[..], &self.stderr].concat())
    }
}
