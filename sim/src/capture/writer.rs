//! Writing a capture.

use std::io::{self, Write};

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use tavor_ib::Instant;
use zerocopy::IntoBytes;

use super::erf;

/// Writes packets as a capture. It does no buffering of its own.
#[derive(Debug)]
pub struct Writer<W: Write> {
    pcap: PcapWriter<W>,
    record: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Begins a capture on `out`.
    pub fn new(out: W) -> io::Result<Self> {
        let header = PcapHeader {
            snaplen: u16::MAX.into(),
            datalink: DataLink::ERF,
            ts_resolution: PcapTsResolution::MicroSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        let pcap = PcapWriter::with_header(out, header).map_err(cause)?;
        Ok(Self {
            pcap,
            record: Vec::new(),
        })
    }

    /// Adds `packet`, from its LRH through its VCRC.
    pub fn write(&mut self, time: Instant, packet: &[u8]) -> io::Result<()> {
        let header = erf::Header::new(time, packet.len()).ok_or(io::ErrorKind::InvalidInput)?;
        self.record.clear();
        self.record.extend_from_slice(header.as_bytes());
        self.record.extend_from_slice(packet);
        let length = self.record.len() as u32;
        let packet = PcapPacket::new(header.time() - Instant::ZERO, length, &self.record[..]);
        self.pcap
            .write_packet(&packet.map_err(io::Error::other)?)
            .map(drop)
            .map_err(cause)
    }

    /// Flushes the underlying writer.
    pub fn flush(&mut self) -> io::Result<()> {
        self.pcap.flush().map_err(cause)
    }
}

fn cause(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        PcapWriteError::Validation(cause) => io::Error::other(cause),
    }
}
