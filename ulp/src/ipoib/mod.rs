//! IP over InfiniBand (RFC 4391, 4755 and 4390), presented to an IP stack as an Ethernet port.
//!
//! A [`Stack`](crate::Stack) runs each interface. Its [`Link`] sends and receives Ethernet frames,
//! which are built and read in place in registered memory, and with the `smoltcp` feature it is a
//! smoltcp device.
//!
//! ```
//! use tavor_ib::verbs::Control;
//! use tavor_ulp::ipoib::{Link, SendError};
//!
//! /// Sends every waiting frame back to where it came from.
//! fn reflect(link: &mut Link<'_, '_, impl Control>) -> Result<(), SendError> {
//!     while let Some(mut frame) = link.receive() {
//!         frame[..12].rotate_left(6);
//!         let sent = link.send(frame.len(), |reply| reply.copy_from_slice(&frame));
//!         link.release(frame);
//!         sent?;
//!     }
//!     Ok(())
//! }
//! ```

mod buffers;
mod carrier;
mod config;
mod connected;
#[cfg(feature = "embassy")]
mod embassy;
mod engine;
mod filter;
mod gather;
mod groups;
mod interface;
mod link;
mod neighbours;
mod objects;
mod paths;
mod pending;
mod queues;
mod receive;
#[cfg(feature = "smoltcp")]
mod smoltcp;
mod solicit;
mod status;
mod storage;
mod transmit;
mod way;
mod wire;

pub use config::{Checksums, ClientId, Config, Error, Mode};
#[cfg(feature = "embassy")]
pub use embassy::EmbassyDriver;
pub use gather::Fragment;
pub(crate) use interface::Interface;
pub use link::{Link, SendError};
pub use receive::Frame;
pub use status::{Counters, Down, LinkState, Loss};
pub use storage::{Memory, Sizes, Storage};
pub use wire::{HardwareAddress, Mac};
