//! The command-line options that describe a fabric.

use std::net::IpAddr;
use std::num::ParseIntError;
use std::path::PathBuf;

use clap::ValueEnum;
use tavor_ib::PKey;

use super::{Builder, Fabric, FabricError};
use crate::topology::Topology;

/// Places in the default fabric, besides one for each peer.
const FREE_PLACES: usize = 12;

/// The options of every command that makes a fabric. They form the argument group `fabric`.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "fabric", multiple = true)]
pub struct FabricOptions {
    /// Lay the fabric out as in this ibnetdiscover or ibsim file, not around one switch
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Which subnet manager runs
    #[arg(long, value_enum, default_value_t = SubnetManager::Builtin)]
    sm: SubnetManager,
    /// Put every port in this partition too, such as 0x8001; may be repeated
    #[arg(long = "pkey", value_name = "KEY", value_parser = hexadecimal_key)]
    partitions: Vec<PKey>,
    /// Add a host that answers ping and echoes on port 7 (TCP, UDP, SDP); may be repeated
    #[arg(long = "peer", value_name = "ADDRESS")]
    pub peers: Vec<IpAddr>,
    /// Lose this share of all packets, from 0 to 1
    #[arg(long, value_name = "RATE", default_value_t = 0.0)]
    loss: f64,
    /// Pick the interleaving, and which packets are lost
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write every packet to this file, for Wireshark
    #[arg(long, value_name = "PCAP")]
    pub capture: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum SubnetManager {
    /// The simulator's own, on the first switch
    Builtin,
    /// None: run one, such as OpenSM, on a host
    None,
}

impl FabricOptions {
    /// The fabric that the options ask for, still without its peers and its capture.
    pub fn builder(&self) -> Result<Builder, FabricError> {
        let mut builder = Fabric::builder()
            .places(FREE_PLACES + self.peers.len())
            .manager(self.sm == SubnetManager::Builtin)
            .loss(self.loss)
            .seed(self.seed);
        if let Some(path) = &self.topology {
            builder = builder.topology(Topology::read(path)?);
        }
        if let Some(path) = &self.capture {
            let file = |path| {
                rustix::fs::stat(path)
                    .ok()
                    .map(|file| (file.st_dev, file.st_ino))
            };
            let topology = self.topology.as_ref().and_then(file);
            if topology.is_some() && topology == file(path) {
                return Err(FabricError::CaptureOverTopology);
            }
        }
        Ok(self
            .partitions
            .iter()
            .copied()
            .fold(builder, Builder::partition))
    }
}

/// Keys are always written in hexadecimal, and Linux leaves the prefix out, as in `ib0.8001`.
fn hexadecimal_key(text: &str) -> Result<PKey, ParseIntError> {
    u16::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).map(PKey)
}
