//! The chip as a PCI device of a QEMU virtual machine.
//!
//! QEMU's `x-pci-proxy-dev` forwards configuration and BAR accesses over one socket and shares the
//! guest's RAM for DMA. Doorbells come over a second socket, and interrupts return over a third.
//! [`add_hca`] prepares them, and a [`Server`](crate::serve::Server) runs the other end.
//! Neither QEMU nor its guest is trusted.

mod attachment;
mod board;
mod cpus;
mod doorbells;
mod interrupts;
mod launch;
mod memory;
mod options;
mod overlay;
mod plan;
mod protocol;
mod qtest;
pub(crate) mod socket;

use std::io::{self, ErrorKind};

pub(crate) use attachment::Attachment;
use board::Board;
pub(crate) use launch::SOCKETS;
pub use launch::{Plug, add_hca};
pub use plan::Unsuitable;

/// Why a virtual machine could not get an HCA, or lost it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command line cannot take the HCA.
    #[error(transparent)]
    Unsuitable(#[from] Unsuitable),
    /// QEMU has ended, or removed the device.
    #[error("QEMU closed the device")]
    Closed,
    /// The other end does not behave as QEMU does.
    #[error("{0}")]
    Protocol(&'static str),
    /// A socket or a mapping failed.
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}
