//! An interface's registered memory: its pools, what lies where in a buffer, and its receive rings.

use core::iter;

use tavor_ib::verbs::{self, Control, Part, Pool, ReceiveQueue, Tag};

use super::{ClientId, Config};

/// Where an outgoing packet starts in its buffer: after room for an Ethernet header, and aligned.
pub(super) const SEND_PACKET: usize = 16;
/// Where the IPoIB header of a datagram lands: after the space of a global route header.
pub(super) const DATAGRAM_START: usize = 40;
/// Where that of a connection's message does, which leaves room for an Ethernet header.
pub(super) const CONNECTED_START: usize = 12;
/// The most that translation lengthens a packet by.
const GROWTH: usize = ClientId::LONGEST + 4;
pub(super) const CACHE_LINE: usize = 64;

/// The tag of a send on the datagram queue pair. A connection's sends carry its key.
pub(super) const DATAGRAM_SEND: Tag = Tag(0);
/// Set in the tag of a send that has more buffers than its completion returns.
pub(super) const GATHERED: u64 = 1 << 61;
pub(super) const DATAGRAM_RECEIVE: Tag = Tag(1 << 62);
pub(super) const CONNECTED_RECEIVE: Tag = Tag(1 << 63);

/// The size of a buffer for an outgoing packet of up to `length` bytes.
pub(super) const fn send_size(length: usize) -> usize {
    (SEND_PACKET + length + GROWTH).next_multiple_of(CACHE_LINE)
}

/// What the buffers of a pool are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    SmallSend,
    DatagramReceive,
    LargeSend,
    ConnectedReceive,
}

/// An interface's registered memory.
pub(super) struct Pools<D: Control> {
    pub(super) pools: [Option<D::Pool>; 4],
    /// The longest packet that a small send buffer takes.
    pub(super) small: usize,
}

impl<D: Control> Pools<D> {
    #[inline]
    fn pool(&mut self, purpose: Use) -> Option<&mut D::Pool> {
        self.pools.get_mut(purpose as usize)?.as_mut()
    }

    /// A buffer for an outgoing packet of `length` bytes.
    #[inline]
    pub(super) fn take(&mut self, length: usize) -> Option<D::Buffer> {
        match length <= self.small {
            true => self.pool(Use::SmallSend)?.take(),
            false => self.pool(Use::LargeSend)?.take(),
        }
    }

    /// Returns a buffer to whichever pool lent it.
    #[inline]
    pub(super) fn put(&mut self, mut buffer: D::Buffer) {
        for pool in self.pools.iter_mut().flatten() {
            match pool.put(buffer) {
                Ok(()) => return,
                Err(refused) => buffer = refused.returned,
            }
        }
    }

    /// Whether the send pool that lent `buffer` has no other.
    pub(super) fn is_last(&mut self, buffer: &D::Buffer) -> bool {
        let purpose = match buffer.len() <= send_size(self.small) {
            true => Use::SmallSend,
            false => Use::LargeSend,
        };
        self.pool(purpose).is_some_and(|it| it.available() == 0)
    }

    /// How many packets of any length there are buffers for.
    #[inline]
    pub(super) fn send_room(&self) -> usize {
        let [small, _, large, _] = &self.pools;
        let available = |pool: &Option<D::Pool>| pool.as_ref().map_or(usize::MAX, Pool::available);
        available(small).min(available(large))
    }

    /// How many send buffers, of either size, are not out.
    pub(super) fn free_send_buffers(&self) -> usize {
        let [small, _, large, _] = &self.pools;
        small.iter().chain(large).map(Pool::available).sum()
    }
}

/// How full a receive queue is.
#[derive(Clone, Copy, Default)]
pub(super) struct Ring {
    depth: u16,
    low: u16,
    posted: u16,
}

impl Ring {
    pub(super) fn new(depth: u16, config: &Config) -> Self {
        let low = depth.checked_div(config.low_watermark.into()).unwrap_or(0);
        let posted = 0;
        Self { depth, low, posted }
    }

    /// Counts a receive off, and says whether the ring is now low.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn consume(&mut self) -> bool {
        self.posted = self.posted.saturating_sub(1);
        self.posted <= self.low
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.posted >= self.depth
    }

    /// Posts, in one batch, as many buffers as the ring lacks and its pool has.
    pub(super) fn refill<D: Control>(
        &mut self,
        device: &mut D,
        queue: ReceiveQueue<D::Qp, D::Srq>,
        pools: &mut Pools<D>,
        purpose: Use,
    ) -> Result<(), verbs::Error> {
        let (start, tag) = match purpose {
            Use::ConnectedReceive => (CONNECTED_START, CONNECTED_RECEIVE),
            _ => (0, DATAGRAM_RECEIVE),
        };
        let Some(pool) = pools.pool(purpose).filter(|_| !self.is_full()) else {
            return Ok(());
        };
        let parts = iter::from_fn(|| {
            let buffer = (!self.is_full()).then(|| pool.take())??;
            self.posted += 1;
            let range = start..buffer.len();
            Some((Part { buffer, range }, tag))
        });
        let refused = match device.receive(queue, parts) {
            Ok(_) => return Ok(()),
            Err(refused) => refused,
        };
        if let Some(buffer) = refused.returned {
            self.consume();
            pools.put(buffer);
        }
        Err(refused.error)
    }
}
