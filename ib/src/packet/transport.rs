//! The base transport header and its extensions.

use zerocopy::big_endian::{U16, U32, U64};

use super::{Opcode, Syndrome};
use crate::id::identifier;
use crate::{PKey, Psn, QKey, Qpn, RemoteKey};

header! {
    /// The base transport header.
    Bth {
        opcode: u8,
        flags: u8,
        pkey: U16,
        destination: U32,
        ack_psn: U32,
    }
}

impl Bth {
    const SOLICITED: u8 = 0x80;
    const MIGRATED: u8 = 0x40;
    const PAD: u8 = 0x30;

    /// A header with every flag clear.
    #[inline]
    pub const fn new(opcode: Opcode, pkey: PKey, destination: Qpn, psn: Psn) -> Self {
        Self {
            opcode: opcode.0,
            flags: 0,
            pkey: U16::new(pkey.0),
            destination: U32::new(destination.get()),
            ack_psn: U32::new(psn.get()),
        }
    }

    /// The same with another opcode.
    #[inline]
    pub const fn with_opcode(mut self, opcode: Opcode) -> Self {
        self.opcode = opcode.0;
        self
    }

    /// The same with another PSN, and no request for an acknowledgement.
    #[inline]
    pub const fn with_psn(mut self, psn: Psn) -> Self {
        self.ack_psn = U32::new(psn.get());
        self
    }

    /// Sets whether the receiver should raise a solicited event.
    #[inline]
    pub const fn with_solicited(self, solicited: bool) -> Self {
        self.with_flags(Self::SOLICITED, (solicited as u8) << 7)
    }

    /// Sets MigReq, which says that the sender is in the Migrated state.
    #[inline]
    pub const fn with_migrated(self, migrated: bool) -> Self {
        self.with_flags(Self::MIGRATED, (migrated as u8) << 6)
    }

    /// Sets whether the responder must acknowledge this packet.
    #[inline]
    pub const fn with_ack_request(mut self, request: bool) -> Self {
        self.ack_psn = U32::new((request as u32) << 31 | self.psn().get());
        self
    }

    /// The service and operation.
    #[inline]
    pub const fn opcode(&self) -> Opcode {
        Opcode(self.opcode)
    }

    /// The sender's partition key.
    #[inline]
    pub const fn pkey(&self) -> PKey {
        PKey(self.pkey.get())
    }

    /// The receiving queue pair.
    #[inline]
    pub const fn destination(&self) -> Qpn {
        Qpn::new(self.destination.get())
    }

    /// The packet sequence number.
    #[inline]
    pub const fn psn(&self) -> Psn {
        Psn::new(self.ack_psn.get())
    }

    /// Whether the receiver should raise a solicited event.
    #[inline]
    pub const fn solicited(&self) -> bool {
        self.flags & Self::SOLICITED != 0
    }

    /// MigReq: whether the sender is in the Migrated state.
    #[inline]
    pub const fn migrated(&self) -> bool {
        self.flags & Self::MIGRATED != 0
    }

    /// Whether the responder must acknowledge this packet.
    #[inline]
    pub const fn ack_request(&self) -> bool {
        self.ack_psn.get() >> 31 != 0
    }

    #[inline]
    pub(super) const fn version(&self) -> u8 {
        self.flags & 0xf
    }

    #[inline]
    pub(super) const fn pad(&self) -> usize {
        ((self.flags & Self::PAD) >> 4) as usize
    }

    #[inline]
    pub(super) const fn framing(self, payload_len: usize) -> Self {
        self.with_flags(Self::PAD, (payload_len.wrapping_neg() as u8 & 3) << 4)
    }

    #[inline]
    const fn with_flags(mut self, mask: u8, bits: u8) -> Self {
        self.flags = self.flags & !mask | bits;
        self
    }
}

header! {
    /// The datagram extension.
    Deth {
        qkey: U32,
        source: U32,
    }
}

impl Deth {
    /// From the queue pair `source` to one that expects `qkey`.
    #[inline]
    pub const fn new(qkey: QKey, source: Qpn) -> Self {
        Self {
            qkey: U32::new(qkey.0),
            source: U32::new(source.get()),
        }
    }

    /// The key that admits the datagram.
    #[inline]
    pub const fn qkey(&self) -> QKey {
        QKey(self.qkey.get())
    }

    /// The sending queue pair.
    #[inline]
    pub const fn source(&self) -> Qpn {
        Qpn::new(self.source.get())
    }
}

header! {
    /// The RDMA extension, which names the memory to read or write.
    Reth {
        address: U64,
        key: U32,
        length: U32,
    }
}

impl Reth {
    /// `length` bytes at `address` in the region `key`.
    #[inline]
    pub const fn new(address: u64, key: RemoteKey, length: u32) -> Self {
        Self {
            address: U64::new(address),
            key: U32::new(key.0),
            length: U32::new(length),
        }
    }

    /// The first byte's virtual address at the responder.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address.get()
    }

    /// The region.
    #[inline]
    pub const fn key(&self) -> RemoteKey {
        RemoteKey(self.key.get())
    }

    /// The length of the whole message.
    #[inline]
    pub const fn length(&self) -> u32 {
        self.length.get()
    }
}

header! {
    /// The extension of an atomic request.
    AtomicEth {
        address: U64,
        key: U32,
        swap_or_add: U64,
        compare: U64,
    }
}

impl AtomicEth {
    /// A request on the eight bytes at `address`. Fetch and add ignores `compare`.
    #[inline]
    pub const fn new(address: u64, key: RemoteKey, swap_or_add: u64, compare: u64) -> Self {
        Self {
            address: U64::new(address),
            key: U32::new(key.0),
            swap_or_add: U64::new(swap_or_add),
            compare: U64::new(compare),
        }
    }

    /// The word's virtual address at the responder.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address.get()
    }

    /// The region.
    #[inline]
    pub const fn key(&self) -> RemoteKey {
        RemoteKey(self.key.get())
    }

    /// The value to store or to add.
    #[inline]
    pub const fn swap_or_add(&self) -> u64 {
        self.swap_or_add.get()
    }

    /// The value that the word must hold for a swap.
    #[inline]
    pub const fn compare(&self) -> u64 {
        self.compare.get()
    }
}

identifier! {
    /// A message sequence number: how many requests a responder has completed, modulo 2²⁴.
    Msn(u32: 24), "{}"
}

impl Msn {
    /// The number after one more message.
    #[inline]
    pub const fn next(self) -> Self {
        Self::new(self.0.wrapping_add(1))
    }
}

header! {
    /// The acknowledgement extension.
    Aeth {
        syndrome_msn: U32,
    }
}

impl Aeth {
    /// The answer `syndrome` from a responder that has completed `msn` messages.
    #[inline]
    pub const fn new(syndrome: Syndrome, msn: Msn) -> Self {
        Self {
            syndrome_msn: U32::new((syndrome.code() as u32) << 24 | msn.get()),
        }
    }

    /// The answer, or `None` for a reserved code, which a requester ignores.
    #[inline]
    pub const fn syndrome(&self) -> Option<Syndrome> {
        Syndrome::from_code((self.syndrome_msn.get() >> 24) as u8)
    }

    /// The responder's count of messages.
    #[inline]
    pub const fn msn(&self) -> Msn {
        Msn::new(self.syndrome_msn.get())
    }
}
