//! Descriptions of fabrics, as `ibnetdiscover` prints them and as ibsim reads them.
//!
//! ```
//! use tavor_sim::topology::Topology;
//!
//! let topology: Topology = r#"
//!     Switch 8 "edge"
//!     [1] "alpha"[1]
//!     [2] "beta"[1]
//!     Hca 2 "alpha"
//!     Hca 2 "beta"
//! "#.parse()?;
//! assert_eq!((topology.devices().len(), topology.cables().len()), (3, 2));
//! # Ok::<(), tavor_sim::topology::ParseError>(())
//! ```

mod assemble;
mod dot;
mod error;
mod line;
mod star;
mod summary;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tavor_ib::mad::subnet::NodeKind;
use tavor_ib::{Lid, PortNumber};

use crate::agent::Identity;
pub use error::{ParseError, ReadError};

/// The longest topology file, in bytes.
pub const MAX_FILE_LEN: usize = 64 << 20;
/// The most nodes, and the most switches and cabled adapter ports: a subnet has no more LIDs.
pub const MAX_LIDS: usize = Lid::FIRST_MULTICAST.0 as usize - 1;
/// The most ports on all nodes together.
pub const MAX_PORTS: usize = 500_000;

/// Nodes and the cables between them. No port has two cables, and no name or GUID is used twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    devices: Vec<Device>,
    cables: Vec<[Socket; 2]>,
}

/// A switch, adapter or router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// What the file calls it, such as `H-0002c90200000010`.
    pub name: String,
    /// What it tells a subnet manager.
    pub identity: Identity,
}

impl Device {
    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.identity.kind == NodeKind::SWITCH
    }
}

/// One end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Socket {
    /// An index into [`Topology::devices`].
    pub device: usize,
    /// The port there.
    pub port: PortNumber,
}

impl Topology {
    /// Reads a topology file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| ReadError::Io(path.into(), cause))?;
        Self::from_bytes(&bytes).map_err(|cause| ReadError::Parse(path.into(), cause))
    }

    /// Reads the contents of a topology file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        if bytes.len() > MAX_FILE_LEN {
            let limit = MAX_FILE_LEN >> 20;
            return Err(ParseError::whole(format!(
                "it is longer than the limit of {limit} MiB"
            )));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()]
                .split(|&byte| byte == b'\n')
                .count();
            ParseError::at(line, "this is not UTF-8 text; save the file as UTF-8")
        })?;
        assemble::assemble(text)
    }

    /// Every node, in the order of the file.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Every cable, once.
    pub fn cables(&self) -> &[[Socket; 2]] {
        &self.cables
    }
}

impl std::str::FromStr for Topology {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::from_bytes(text.as_bytes())
    }
}
