//! A software Mellanox MT23108 and the InfiniBand fabric around it, faithful enough that stock Linux
//! drives it.
//!
//! Two hosts on our driver, a fabric that loses packets, and a capture for Wireshark:
//!
//! ```
//! use tavor_ib::Duration;
//! use tavor_sim::fabric::{Fabric, Fault, FaultPlan};
//! use tavor_sim::host::Testbed;
//!
//! # let folder = tempfile::tempdir()?;
//! let fabric = Fabric::builder().seed(7).capture(folder.path().join("run.pcap")).build()?;
//! let (mut bed, [client, server]) = Testbed::with_hosts(fabric)?;
//! bed.fabric().apply(FaultPlan::new().with(Fault::drop().rate(0.1)))?;
//!
//! let [near, far] = bed.connect_sdp(client, server, 7)?;
//! bed[client].stack.socket(near).write(b"hello")?;
//! let mut bytes = [0; 5];
//! bed.run_until(Duration::from_secs(60), |bed| {
//!     bed[server].stack.socket(far).read(&mut bytes).is_ok()
//! })?;
//! assert_eq!(&bytes, b"hello");
//!
//! // This fails if a driver broke the chip's contract or leaked memory.
//! bed.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | run hosts in a test | [`host`] |
//! | lay out a fabric, harm it and record it | [`fabric`], [`topology`], [`capture`] |
//! | run a driver of your own | [`machine`], [`chip`] |
//! | give a virtual machine an adapter | [`qemu`], [`serve`] |
//! | steer subnet management | [`manager`], [`switch`], [`agent`] |

pub mod agent;
pub mod capture;
pub mod chip;
pub mod fabric;
pub mod host;
pub mod machine;
pub mod manager;
pub mod qemu;
pub mod serve;
pub mod switch;
pub mod topology;

// A host's calls take and give these crates' types, so a test needs no dependency but this one.
pub use {smoltcp, tavor_hca as hca, tavor_ib as ib, tavor_ulp as ulp};
