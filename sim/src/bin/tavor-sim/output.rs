//! Printing long listings.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;

/// The status of a program that SIGPIPE ends.
const READER_LEFT: u8 = 141;

/// Lends `print` a buffered standard output. A reader that leaves early, as `head` does, ends the
/// command without a message.
pub(crate) fn with_stdout(
    print: impl FnOnce(&mut dyn Write) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = print(&mut out).and_then(|status| Ok(out.flush().map(|()| status)?));
    printed.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::BrokenPipe) => Ok(READER_LEFT.into()),
        _ => Err(error),
    })
}
