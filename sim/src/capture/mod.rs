//! Capture files that Wireshark opens: pcap, with each packet in an ERF record.
//!
//! ```
//! use tavor_ib::Instant;
//! use tavor_sim::capture::{Reader, Writer};
//!
//! let mut file = Vec::new();
//! Writer::new(&mut file)?.write(Instant::from_nanos(1500), b"LRH through VCRC")?;
//!
//! let record = Reader::new(&file[..])?.next().unwrap()?;
//! assert_eq!((record.time.as_nanos(), &record.packet[..]), (1500, &b"LRH through VCRC"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod crc;
mod erf;
mod output;
mod reader;
mod summary;
mod writer;

pub use output::Output;
pub use reader::{ReadError, Reader, Record};
pub use summary::Summary;
pub(crate) use summary::mad_in;
pub use writer::Writer;
