//! Opcodes: which service a packet belongs to and what it does.

use super::{Aeth, AtomicEth, Deth, Reth};
use crate::verbs::Service;

/// The first byte of the base transport header. Any value can arrive; see [`Opcode::decode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Opcode(pub u8);

impl Opcode {
    /// A datagram with no immediate data, as every MAD is.
    pub const DATAGRAM: Self = Self::new(Service::Ud, Operation::SendOnly);

    /// The opcode for `operation` on `service`.
    #[inline]
    pub const fn new(service: Service, operation: Operation) -> Self {
        let base = match service {
            Service::Rc => 0x00,
            Service::Uc => 0x20,
            Service::Ud => 0x60,
        };
        Self(base | operation as u8)
    }

    /// The service, even if it has no such operation.
    #[inline]
    pub const fn service(self) -> Option<Service> {
        match self.0 >> 5 {
            0 => Some(Service::Rc),
            1 => Some(Service::Uc),
            3 => Some(Service::Ud),
            _ => None,
        }
    }

    /// The operation, if the service has it.
    #[inline]
    pub fn operation(self) -> Option<Operation> {
        self.shape().0
    }

    /// The operation, and how many bytes of extension headers follow the BTH.
    #[inline]
    pub(super) fn shape(self) -> (Option<Operation>, usize) {
        let shape = SHAPES.get(usize::from(self.0));
        shape.map_or((None, 0), |&(operation, bytes)| (operation, bytes.into()))
    }

    /// Both halves, if the opcode is known.
    #[inline]
    pub fn decode(self) -> Option<(Service, Operation)> {
        self.service().zip(self.operation())
    }
}

/// [`Opcode::shape`] of every opcode, so that a packet costs one lookup.
static SHAPES: [(Option<Operation>, u8); 256] = {
    let mut shapes = [(None, 0); 256];
    let mut code = 0;
    while code < shapes.len() {
        if let 0x00..=0x14 | 0x20..=0x2b | 0x64 | 0x65 = code {
            let operation = Operation::ALL[code & 0x1f];
            let is_datagram = matches!(Opcode(code as u8).service(), Some(Service::Ud));
            let bytes = is_datagram as usize * Deth::LEN
                + operation.has_reth() as usize * Reth::LEN
                + operation.is_atomic() as usize * AtomicEth::LEN
                + operation.has_aeth() as usize * Aeth::LEN
                + matches!(operation, AtomicAcknowledge) as usize * size_of::<u64>()
                + operation.has_immediate() as usize * size_of::<u32>();
            shapes[code] = (Some(operation), bytes as u8);
        }
        code += 1;
    }
    shapes
};

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a packet does, and where it stands in its message.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub enum Operation { $($(#[$doc])* $name,)* }

        impl Operation {
            /// Every operation, in the order of their codes.
            pub const ALL: &'static [Self] = &[$(Self::$name,)*];
        }
    };
}

operations! {
    /// Begins a send.
    SendFirst,
    /// Continues a send.
    SendMiddle,
    /// Ends a send.
    SendLast,
    /// Ends a send, with immediate data.
    SendLastImmediate,
    /// A whole send.
    SendOnly,
    /// A whole send, with immediate data.
    SendOnlyImmediate,
    /// Begins an RDMA write.
    WriteFirst,
    /// Continues an RDMA write.
    WriteMiddle,
    /// Ends an RDMA write.
    WriteLast,
    /// Ends an RDMA write, with immediate data.
    WriteLastImmediate,
    /// A whole RDMA write.
    WriteOnly,
    /// A whole RDMA write, with immediate data.
    WriteOnlyImmediate,
    /// Asks for an RDMA read.
    ReadRequest,
    /// Begins the answer to a read.
    ReadResponseFirst,
    /// Continues the answer to a read.
    ReadResponseMiddle,
    /// Ends the answer to a read.
    ReadResponseLast,
    /// The whole answer to a read.
    ReadResponseOnly,
    /// An ACK or NAK.
    Acknowledge,
    /// The answer to an atomic request.
    AtomicAcknowledge,
    /// An atomic compare and swap.
    CompareSwap,
    /// An atomic fetch and add.
    FetchAdd,
}

use Operation::*;

impl Operation {
    /// A packet of a send. Only the last carries the message's `immediate` data.
    #[inline]
    pub const fn send(first: bool, last: bool, immediate: bool) -> Self {
        match (first, last, immediate) {
            (true, false, _) => SendFirst,
            (false, false, _) => SendMiddle,
            (false, true, false) => SendLast,
            (false, true, true) => SendLastImmediate,
            (true, true, false) => SendOnly,
            (true, true, true) => SendOnlyImmediate,
        }
    }

    /// A packet of an RDMA write. Only the last carries the message's `immediate` data.
    #[inline]
    pub const fn write(first: bool, last: bool, immediate: bool) -> Self {
        match (first, last, immediate) {
            (true, false, _) => WriteFirst,
            (false, false, _) => WriteMiddle,
            (false, true, false) => WriteLast,
            (false, true, true) => WriteLastImmediate,
            (true, true, false) => WriteOnly,
            (true, true, true) => WriteOnlyImmediate,
        }
    }

    /// A packet of the answer to a read.
    #[inline]
    pub const fn read_response(first: bool, last: bool) -> Self {
        match (first, last) {
            (true, false) => ReadResponseFirst,
            (false, false) => ReadResponseMiddle,
            (false, true) => ReadResponseLast,
            (true, true) => ReadResponseOnly,
        }
    }

    /// Whether this is part of a send.
    #[inline]
    pub const fn is_send(self) -> bool {
        self as u8 <= SendOnlyImmediate as u8
    }

    /// Whether this is part of an RDMA write.
    #[inline]
    pub const fn is_write(self) -> bool {
        !self.is_send() && self as u8 <= WriteOnlyImmediate as u8
    }

    /// Whether this is part of the answer to a read.
    #[inline]
    pub const fn is_read_response(self) -> bool {
        matches!(
            self,
            ReadResponseFirst | ReadResponseMiddle | ReadResponseLast | ReadResponseOnly
        )
    }

    /// Whether this travels from responder to requester.
    #[inline]
    pub const fn is_response(self) -> bool {
        self.is_read_response() || matches!(self, Acknowledge | AtomicAcknowledge)
    }

    /// Whether this begins its message, as a message of one packet does.
    #[inline]
    pub const fn is_first(self) -> bool {
        !self.is_middle()
            && !matches!(
                self,
                SendLast | SendLastImmediate | WriteLast | WriteLastImmediate | ReadResponseLast
            )
    }

    /// Whether this ends its message, as a message of one packet does.
    #[inline]
    pub const fn is_last(self) -> bool {
        !self.is_middle() && !matches!(self, SendFirst | WriteFirst | ReadResponseFirst)
    }

    #[inline]
    const fn is_middle(self) -> bool {
        matches!(self, SendMiddle | WriteMiddle | ReadResponseMiddle)
    }

    /// Whether the packet carries immediate data.
    #[inline]
    pub const fn has_immediate(self) -> bool {
        matches!(
            self,
            SendLastImmediate | SendOnlyImmediate | WriteLastImmediate | WriteOnlyImmediate
        )
    }

    /// Whether the packet carries a [`Reth`](super::Reth).
    #[inline]
    pub const fn has_reth(self) -> bool {
        matches!(
            self,
            WriteFirst | WriteOnly | WriteOnlyImmediate | ReadRequest
        )
    }

    /// Whether the packet carries an [`Aeth`](super::Aeth).
    #[inline]
    pub const fn has_aeth(self) -> bool {
        self.is_response() && !self.is_middle()
    }

    /// Whether this is an atomic request, which carries an [`AtomicEth`](super::AtomicEth).
    #[inline]
    pub const fn is_atomic(self) -> bool {
        matches!(self, CompareSwap | FetchAdd)
    }
}
