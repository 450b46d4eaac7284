//! Completion queue entries.

use tavor_ib::verbs::{Operation, Source, Status};
use tavor_ib::{Lid, Qpn, ServiceLevel};

use super::{SendOpcode, WqeAddress, WqeSize, flag, is_set};

/// A completion queue entry. Any eight words decode to one.
///
/// ```
/// use tavor_hca::hw::queue::{Cqe, CqeOutcome, Side};
/// use tavor_ib::verbs::Status;
///
/// let cqe = Cqe::from_words([0x0038_0404, 0, 0, 0, 0x026f_0000, 0, 0x0583, 0xff00_0000]);
/// assert_eq!((cqe.qpn.get(), cqe.side, cqe.wqe.get()), (0x38_0404, Side::Send, 0x580));
/// let CqeOutcome::Failure(failure) = cqe.outcome else { unreachable!() };
/// assert_eq!(failure.syndrome.status(), Status::LocalQpOperation);
/// assert_eq!(failure.vendor_syndrome, 111);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cqe {
    /// The local queue pair.
    pub qpn: Qpn,
    /// Which of its queues.
    pub side: Side,
    /// The WQE that ended.
    pub wqe: WqeAddress,
    /// Its size.
    pub size: WqeSize,
    /// How it ended.
    pub outcome: CqeOutcome,
    /// Whether the slot is the card's, in which case the other fields are stale.
    pub card_owned: bool,
}

/// One of a queue pair's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Side {
    /// The send queue.
    Send,
    /// The receive queue, its own or shared.
    Receive,
}

/// The two forms of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum CqeOutcome {
    /// The WQE did its work.
    Success(CqeSuccess),
    /// It failed, and so did a run of those after it.
    Failure(CqeFailure),
}

/// The fields of a successful entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct CqeSuccess {
    /// For a send its [`SendOpcode`] code; for a receive the opcode of the last packet.
    pub opcode: u8,
    /// The sender of a datagram.
    pub source: Source,
    /// Immediate data; on QP1, the partition's slot in the upper half.
    pub immediate: u32,
    /// The bytes received or read.
    pub length: u32,
}

/// The fields of a failed entry, which has no length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct CqeFailure {
    /// Why.
    pub syndrome: Syndrome,
    /// The firmware's own, undocumented, reason.
    pub vendor_syndrome: u8,
    /// How many links with a doorbell of their own the run of flushed WQEs crosses.
    pub doorbells: u16,
}

/// Why a WQE failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Syndrome(pub u8);

impl Syndrome {
    const KNOWN: [(u8, Status); 12] = [
        (0x01, Status::LocalLength),
        (0x02, Status::LocalQpOperation),
        (0x04, Status::LocalProtection),
        (0x05, Status::Flushed),
        (0x06, Status::Bind),
        (0x10, Status::BadResponse),
        (0x11, Status::LocalAccess),
        (0x12, Status::RemoteInvalidRequest),
        (0x13, Status::RemoteAccess),
        (0x14, Status::RemoteOperation),
        (0x15, Status::RetriesExhausted),
        (0x16, Status::RnrRetriesExhausted),
    ];

    /// The queue had already failed.
    pub const FLUSHED: Self = Self(0x05);

    /// The syndrome for `status`, or 0xff if the card has none.
    pub fn from_status(status: Status) -> Self {
        let known = Self::KNOWN.iter().find(|known| known.1 == status);
        Self(known.map_or(0xff, |known| known.0))
    }

    /// What it means. This is never [`Status::Success`].
    pub fn status(self) -> Status {
        let known = Self::KNOWN.iter().find(|known| known.0 == self.0);
        known.map_or(Status::Other, |known| known.1)
    }
}

impl CqeSuccess {
    /// What the WQE did, unless the opcode is one that `side` never reports.
    #[inline(always)]
    pub fn operation(&self, side: Side) -> Option<Operation> {
        Some(match side {
            Side::Receive => match self.opcode & 0x1f {
                0x02 | 0x04 => Operation::Receive,
                0x03 | 0x05 => Operation::ReceiveImmediate(self.immediate),
                0x09 | 0x0b => Operation::WrittenImmediate(self.immediate),
                _ => return None,
            },
            Side::Send => match SendOpcode::from_code(self.opcode)? {
                SendOpcode::Nop => return None,
                SendOpcode::Write | SendOpcode::WriteImmediate => Operation::Write,
                SendOpcode::Send | SendOpcode::SendImmediate => Operation::Send,
                SendOpcode::Read => Operation::Read,
                SendOpcode::CompareSwap => Operation::CompareSwap,
                SendOpcode::FetchAdd => Operation::FetchAdd,
                SendOpcode::Bind => Operation::Bind,
            },
        })
    }
}

impl Cqe {
    /// The bytes in an entry.
    pub const SIZE: usize = 32;
    /// The offset of the byte that says whose the slot is. The card writes it last.
    pub const OWNER_OFFSET: usize = 31;
    /// That byte, while the slot is the card's.
    pub const CARD_OWNED: u8 = 0x80;

    const SEND_FAILED: u8 = 0xff;
    pub(crate) const RECEIVE_FAILED: u8 = 0xfe;

    /// Reads an entry as it lies in memory.
    #[inline]
    pub fn decode(bytes: &[u8; Self::SIZE]) -> Self {
        let mut words = [0; 8];
        for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_be_bytes(*bytes);
        }
        Self::from_words(words)
    }

    /// Reads an entry as logs print it.
    #[inline(always)]
    pub fn from_words(words: [u32; 8]) -> Self {
        let [qpn, _, source_qpn, path, detail, length, wqe, last] = words;
        let opcode = (last >> 24) as u8;
        let (send, outcome) = if opcode >= Self::RECEIVE_FAILED {
            let failure = CqeFailure {
                syndrome: Syndrome((detail >> 24) as u8),
                vendor_syndrome: (detail >> 16) as u8,
                doorbells: detail as u16,
            };
            (opcode == Self::SEND_FAILED, CqeOutcome::Failure(failure))
        } else {
            let success = CqeSuccess {
                opcode,
                source: Self::source(source_qpn, path),
                immediate: detail,
                length,
            };
            (is_set(last, 23), CqeOutcome::Success(success))
        };
        Self {
            qpn: Qpn::new(qpn),
            side: if send { Side::Send } else { Side::Receive },
            wqe: WqeAddress::new(wqe),
            size: WqeSize::new(wqe),
            outcome,
            card_owned: is_set(last, 7),
        }
    }

    /// The sender that the third and fourth words name.
    #[inline(always)]
    pub(crate) fn source(qpn: u32, path: u32) -> Source {
        Source {
            qpn: Qpn::new(qpn),
            lid: Lid(path as u16),
            service_level: ServiceLevel::new((path >> 28) as u8),
            path_bits: (path >> 16) as u8 & 0x7f,
            global: is_set(path, 23),
        }
    }

    /// Makes the `words` of a failed entry say that `wqe` was flushed, and a run after it that
    /// crosses that many `doorbells`.
    pub(crate) fn pass_on(words: &mut [u32; 8], wqe: WqeAddress, doorbells: u16) {
        words[4] = u32::from(Syndrome::FLUSHED.0) << 24 | u32::from(doorbells);
        words[6] = wqe.get();
    }

    /// The entry's eight words.
    #[inline]
    pub fn to_words(&self) -> [u32; 8] {
        let send = self.side == Side::Send;
        let (opcode, source, detail, length) = match self.outcome {
            CqeOutcome::Success(it) => (it.opcode, it.source, it.immediate, it.length),
            CqeOutcome::Failure(it) => {
                let [high, low] = it.doorbells.to_be_bytes();
                let detail = u32::from_be_bytes([it.syndrome.0, it.vendor_syndrome, high, low]);
                let opcode = Self::RECEIVE_FAILED | u8::from(send);
                (opcode, Source::default(), detail, 0)
            }
        };
        let path = u32::from(source.service_level.get()) << 28
            | flag(source.global, 23)
            | u32::from(source.path_bits & 0x7f) << 16
            | u32::from(source.lid.0);
        let wqe = self.wqe.get() | self.size.units();
        let last = u32::from(opcode) << 24 | flag(send, 23) | flag(self.card_owned, 7);
        let (qpn, source_qpn) = (self.qpn.get(), source.qpn.get());
        [qpn, 0, source_qpn, path, detail, length, wqe, last]
    }

    /// The entry as it lies in memory.
    #[inline]
    pub fn encode(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(self.to_words().map(u32::to_be_bytes))
    }
}
