//! Reading a capture.

use std::io::{self, Read};

use pcap_file::DataLink;
use pcap_file::pcap::{PcapReadError, PcapReader, PcapValidationError};
use tavor_ib::Instant;
use zerocopy::FromBytes;

use super::erf;

const PCAPNG_MAGIC: u32 = 0x0a0d_0d0a;
const EXTENSION_LEN: usize = 8;

/// Why a capture, or one record of it, cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The underlying reader failed.
    #[error(transparent)]
    Io(io::Error),
    /// It does not begin as a pcap file does.
    #[error("not a pcap file")]
    NotPcap,
    /// It is in Wireshark's newer format.
    #[error("this is pcapng; convert it with `editcap -F pcap IN OUT`")]
    Pcapng,
    /// It holds frames of another kind.
    #[error("its link type is {0}, and native InfiniBand needs 197 (ERF)")]
    LinkType(u32),
    /// It ends inside a header or a record.
    #[error("the file is cut short")]
    Truncated,
    /// A record holds something other than an InfiniBand packet.
    #[error("an ERF record of type {0}, not 21 (InfiniBand)")]
    RecordType(u8),
    /// A record holds only the beginning of its packet.
    #[error("only part of the packet was captured")]
    Partial,
}

impl From<PcapReadError> for ReadError {
    fn from(error: PcapReadError) -> Self {
        use PcapValidationError::InvalidMagicNumber;
        match error {
            PcapReadError::Io(e) if e.kind() == io::ErrorKind::UnexpectedEof => Self::Truncated,
            PcapReadError::Io(error) => Self::Io(error),
            PcapReadError::Validation(InvalidMagicNumber(PCAPNG_MAGIC)) => Self::Pcapng,
            PcapReadError::Validation(_) => Self::NotPcap,
        }
    }
}

/// One captured packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// When it was seen.
    pub time: Instant,
    /// Its bytes, from the LRH through the VCRC.
    pub packet: Vec<u8>,
}

/// The records of a capture, read one at a time. It goes on after a record that holds no whole
/// packet, and ends after any other error.
#[derive(Debug)]
pub struct Reader<R: Read>(Option<PcapReader<R>>);

impl<R: Read> Reader<R> {
    /// Reads and checks the file's header.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let pcap = PcapReader::new(input)?;
        match pcap.header().datalink {
            DataLink::ERF => Ok(Self(Some(pcap))),
            other => Err(ReadError::LinkType(other.into())),
        }
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Record, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(match self.0.as_mut()?.next_raw_packet()? {
            Ok(record) => unwrap_record(&record.data),
            Err(error) => {
                self.0 = None;
                Err(error.into())
            }
        })
    }
}

fn unwrap_record(record: &[u8]) -> Result<Record, ReadError> {
    let (header, mut rest) =
        erf::Header::read_from_prefix(record).map_err(|_| ReadError::Partial)?;
    if header.kind() != erf::Header::INFINIBAND {
        return Err(ReadError::RecordType(header.kind()));
    }
    let mut extended = header.is_extended();
    while extended {
        let (extension, after) = rest
            .split_at_checked(EXTENSION_LEN)
            .ok_or(ReadError::Partial)?;
        (extended, rest) = (extension[0] & erf::Header::EXTENDED != 0, after);
    }
    // The record's own length counts padding, which capture cards leave out of the file.
    let packet = rest
        .get(..header.wire_len.get().into())
        .ok_or(ReadError::Partial)?;
    Ok(Record {
        time: header.time(),
        packet: packet.to_vec(),
    })
}
