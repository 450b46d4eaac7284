//! A driver for the Mellanox MT23108 InfiniBand adapter, and for the MT25208 in its compatible
//! mode. It needs no operating system, allocator, global or lock.
//!
//! This brings a card up and sends a message between two of its own queue pairs:
//!
//! ```
//! use tavor_hca::platform::Platform;
//! use tavor_hca::{Device, Error, Profile};
//! use tavor_ib::verbs::{AddressVector, Part, Pool, QpAttributes, QpCapacity, QpConfig};
//! use tavor_ib::verbs::{Service, Tag};
//! use tavor_ib::{Instant, PortNumber, PortState};
//!
//! fn greet(platform: impl Platform, now: impl Fn() -> Instant) -> Result<(), Error> {
//!     let Device { mut hca, mut group } =
//!         Device::bring_up(platform, &Profile::TINY).map_err(|refused| refused.error)?;
//!
//!     // Polling for events is also what answers the subnet manager.
//!     let port = loop {
//!         while hca.poll_event(now()).is_some() {}
//!         match hca.query_port(PortNumber::ONE)? {
//!             port if port.state == PortState::Active => break port,
//!             _ => {}
//!         }
//!     };
//!
//!     let cq = group.create_cq(&mut hca, 16)?;
//!     let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(8, 8));
//!     let (sender, from) = group.create_qp(&mut hca, &config)?;
//!     let (receiver, to) = group.create_qp(&mut hca, &config)?;
//!     for (qp, peer) in [(sender, to), (receiver, from)] {
//!         let path = Some(AddressVector::new(PortNumber::ONE, port.lid));
//!         let peer = QpAttributes { path, remote_qpn: Some(peer), ..Default::default() };
//!         group.make_ready(&mut hca, qp, &peer)?;
//!     }
//!
//!     // Posting moves a buffer to its queue, and its completion gives it back.
//!     let mut pool = group.create_pool(&mut hca, 64, 2)?;
//!     let (empty, mut full) = pool.take().zip(pool.take()).ok_or(Error::OutOfMemory)?;
//!     full[..5].copy_from_slice(b"hello");
//!     group.receives(receiver)?.post(empty, Tag(1)).map_err(|refused| refused.error)?;
//!     group.sends(sender)?.send(Part::prefix(full, 5), Tag(2)).map_err(|refused| refused.error)?;
//!     loop {
//!         if let Some(done) = group.poll(cq)?
//!             && let (Tag(1), Some(buffer)) = (done.tag, done.buffer)
//!         {
//!             assert_eq!(&buffer[..done.length as usize], b"hello");
//!             return Ok(());
//!         }
//!     }
//! }
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | put it on a machine | [`platform`], [`pci::discover`], [`Profile`] |
//! | run ports, events and interrupts | [`Hca`], [`Interrupts`] |
//! | make queues, post and poll | [`Group`], [`Sends`], [`Datagrams`], [`Receives`] |
//! | hold memory | [`Pool`], [`Buffer`], [`Region`], [`Window`] |
//! | run portable protocols on it | [`Device`] |
//! | put a protection boundary inside it | [`boundary`] |
//! | decode what the chip reads and writes | [`hw`] |
//!
//! The card is not trusted: what it writes is checked against the driver's own records, every wait
//! has a deadline, and nothing panics. Only an IOMMU can stop a card that writes where it was never
//! told to.

#![no_std]

mod adapter;
mod bitmap;
pub mod boundary;
mod card;
mod device;
mod entries;
mod error;
mod group;
pub mod hw;
mod memory;
pub mod pci;
pub mod platform;
mod profile;
mod records;

pub use adapter::{Hca, Interrupts, Wake, Wakers};
pub use card::CardInfo;
pub use device::Device;
pub use error::{Error, Refused, Resource};
pub use group::{
    Address, Attribute, Cq, Datagrams, Group, Payload, Post, Qp, QpStatus, Receives, Resize,
    Scatter, Sends, Srq,
};
pub use memory::{Buffer, Pool, Region, Registration, Window};
pub use profile::{GroupProfile, Profile, Signal};
