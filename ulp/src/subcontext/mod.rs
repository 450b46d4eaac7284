//! Several cores or address spaces sharing one receive queue.
//!
//! Each *subcontext* reads a [`Ring`] of its own. Whoever polls the queue keeps its own packets and
//! copies the others' into their rings, through a [`Forwarder`]. Cores take turns at that under a
//! try-lock, with [`Reader::take_turn`]; across address spaces one owner does it all.
//!
//! A ring is a slice of atomic words with no pointer in it, so each side may map it anywhere.
//! Neither side trusts what the other writes.
//!
//! ```
//! use core::sync::atomic::AtomicU32;
//! use tavor_ulp::subcontext::{Layout, Mode, Packet, Reader, Ring, Writer};
//!
//! const LAYOUT: Layout = Layout {
//!     slots: 64,
//!     header_bytes: 8,
//!     buffers: 16,
//!     buffer_bytes: 256,
//!     mode: Mode::Sequence,
//! };
//! static SHARED: [AtomicU32; LAYOUT.words()] = [const { AtomicU32::new(0) }; LAYOUT.words()];
//!
//! let mut writer = Writer::new(Ring::format(&SHARED, LAYOUT)?)?;
//! let mut scratch = [0; LAYOUT.scratch_bytes()];
//! let mut reader = Reader::new(Ring::attach(&SHARED, LAYOUT)?, &mut scratch)?;
//!
//! writer.append(&Packet::eager(b"header 1", b"hello"))?;
//! let count = reader.read(|packet| assert_eq!(packet.payload, b"hello"));
//! assert_eq!(count, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod datagram;
mod forwarder;
mod packet;
mod reader;
mod ring;
mod writer;

pub use datagram::{DatagramQueue, Halt, HaltCause, Origin};
pub use forwarder::{Forwarder, Source, Subcontext};
pub use packet::{Faults, Kind, Packet};
pub use reader::Reader;
pub use ring::{Layout, Mode, Ring, RingError, Word};
pub use writer::{Dropped, Drops, Writer};
