//! What a server tells its owner.

use std::fmt;

use crate::chip::Violation;
use crate::qemu;

/// Something that happened to a virtual machine.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// It took its place.
    Joined,
    /// QEMU ended, and its links are down.
    Left,
    /// It was unplugged, for this reason.
    Expelled(&'a qemu::Error),
    /// Its driver broke the chip's contract.
    Violation(&'a Violation),
    /// A line of its chip's trace.
    Trace(&'a str),
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined => f.write_str("joined"),
            Self::Left => f.write_str("left"),
            Self::Expelled(reason) => write!(f, "unplugged: {reason}"),
            Self::Violation(violation) => write!(f, "violation: {violation}"),
            Self::Trace(line) => f.write_str(line),
        }
    }
}
