//! What an interface holds on the device: pools, completion queues and its datagram queue pair.

use core::iter;

use tavor_ib::verbs::{
    self, Control, Part, Pool, QpAttributes, QpCapacity, QpConfig, QpState, ReceiveQueue, Service,
    SrqConfig, Tag,
};
use tavor_ib::{PKeyIndex, PortNumber, Psn, QKey, Qpn};

use super::wire::IPOIB_HEADER;
use super::{ClientId, Config, Mode};
use crate::teardown::destroy_qp;

/// Where an outgoing packet starts in its buffer: after room for an Ethernet header, and aligned.
pub(super) const SEND_PACKET: usize = 16;
/// Where the IPoIB header of a datagram lands: after the space of a global route header.
pub(super) const DATAGRAM_START: usize = 40;
/// Where that of a connection's message does, which leaves room for an Ethernet header.
pub(super) const CONNECTED_START: usize = 12;
/// The most that translation lengthens a packet by.
const GROWTH: usize = ClientId::LONGEST + 4;
const CACHE_LINE: usize = 64;
/// Receive buffers beyond a ring's depth: one that waits for the reader, and one that it reads.
const BEING_READ: usize = 2;
/// Send buffers beyond a queue's depth: one for other neighbours, one for replies and pieces.
const SPARE: usize = 2;

/// The tag of a send on the datagram queue pair. A connection's sends carry its key.
pub(super) const DATAGRAM_SEND: Tag = Tag(0);
/// Set in the tag of a send that has more buffers than its completion returns.
pub(super) const GATHERED: u64 = 1 << 61;
pub(super) const DATAGRAM_RECEIVE: Tag = Tag(1 << 62);
pub(super) const CONNECTED_RECEIVE: Tag = Tag(1 << 63);

/// The size of a buffer for an outgoing packet of up to `length` bytes.
const fn send_size(length: usize) -> usize {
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
    pools: [Option<D::Pool>; 4],
    /// The longest packet that a small send buffer takes.
    small: usize,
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
    #[inline]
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

/// The objects that are made once, each `None` until then. Destroying them in order unwinds.
struct Objects<D: Control> {
    qp: Option<D::Qp>,
    srq: Option<D::Srq>,
    cqs: [Option<D::Cq>; 2],
    pools: Pools<D>,
}

impl<D: Control> Objects<D> {
    /// Makes everything, and gives the send and receive completion queues and the queue pair.
    #[expect(clippy::type_complexity, reason = "the caller unpacks it at once")]
    fn create(
        &mut self,
        device: &mut D,
        config: &Config,
        connections: usize,
    ) -> Result<(D::Cq, D::Cq, (D::Qp, Qpn)), verbs::Error> {
        let connected = config.mode == Mode::Connected;
        let depth = usize::from(config.connected_depth);
        let mut connected_receives = 0;
        if connected {
            connected_receives = connections * usize::from(config.unshared_depth);
            let receives = config.connected_depth.into();
            if config.share_receives && receives <= device.limits().srq_depth {
                let scatter = 1;
                self.srq = Some(device.create_srq(&SrqConfig { receives, scatter })?);
                connected_receives = depth;
            }
        }
        let in_flight = if connected { depth } else { 0 };
        let small = usize::from(config.send_depth) + in_flight + SPARE;
        let longest = match config.large_send {
            true => Config::LARGE_SEND,
            false => config.mtu(),
        };
        let large = match longest > self.pools.small {
            true => in_flight.max(2) + SPARE,
            false => 0,
        };
        let receives = usize::from(config.receive_depth);
        let pooled = |posted| match posted {
            0 => 0,
            _ => posted * usize::from(config.receive_ratio) + BEING_READ,
        };
        // A neighbour does not know of a lowered MTU, and an overlong datagram can fail the queue.
        let datagram = config.datagram_mtu.max(Config::DEFAULT.datagram_mtu);
        let datagram = DATAGRAM_START + IPOIB_HEADER + usize::from(datagram);
        let message = CONNECTED_START + IPOIB_HEADER + config.mtu();
        let shapes = [
            (send_size(self.pools.small), small),
            (datagram, pooled(receives)),
            (send_size(longest), large),
            (message, pooled(connected_receives)),
        ];
        for (pool, (size, count)) in self.pools.pools.iter_mut().zip(shapes) {
            if count > 0 {
                *pool = Some(device.create_pool(size.next_multiple_of(CACHE_LINE), count)?);
            }
        }

        // Every request holds a buffer, so these cannot overrun.
        let sends = device.create_cq((small + large) as u32)?;
        self.cqs[0] = Some(sends);
        let receive_cq = device.create_cq((receives + connected_receives) as u32)?;
        self.cqs[1] = Some(receive_cq);
        let capacity = QpCapacity {
            gather: config.gather,
            ..QpCapacity::new(config.send_depth.into(), config.receive_depth.into())
        };
        let qp = device.create_qp(&QpConfig {
            receive_cq,
            ..QpConfig::new(Service::Ud, sends, capacity)
        })?;
        self.qp = Some(qp.0);
        Ok((sends, receive_cq, qp))
    }

    fn destroy(mut self, device: &mut D) -> Result<(), verbs::Error> {
        let mut result = Ok(());
        if let Some(qp) = self.qp {
            result = destroy_qp(device, qp, &mut |buffer, _| self.pools.put(buffer));
        }
        if let Some(srq) = self.srq {
            result = result.and(device.destroy_srq(srq, |buffer, _| self.pools.put(buffer)));
        }
        for cq in self.cqs.into_iter().flatten() {
            result = result.and(device.destroy_cq(cq));
        }
        for pool in self.pools.pools.iter_mut().filter_map(Option::take) {
            result = result.and(device.destroy_pool(pool).map_err(|refused| refused.error));
        }
        result
    }
}

/// An interface's objects on the device.
pub(super) struct Queues<D: Control> {
    pub(super) pools: Pools<D>,
    pub(super) send_cq: D::Cq,
    pub(super) receive_cq: D::Cq,
    /// The datagram queue pair.
    pub(super) qp: D::Qp,
    pub(super) qpn: Qpn,
    /// Its receives; of depth 0 while it is in the reset state.
    pub(super) datagrams: Ring,
    /// The queue that connections share, if they do.
    pub(super) srq: Option<D::Srq>,
    pub(super) shared: Ring,
    /// How many datagrams have been posted, and how many of those have finished, as they do in order.
    pub(super) posted: u64,
    pub(super) finished: u64,
}

impl<D: Control> Queues<D> {
    pub(super) fn new(
        device: &mut D,
        config: &Config,
        connections: usize,
    ) -> Result<Self, verbs::Error> {
        let mut objects = Objects {
            qp: None,
            srq: None,
            cqs: [None; 2],
            pools: Pools {
                pools: [const { None }; 4],
                small: config.datagram_mtu.into(),
            },
        };
        match objects.create(device, config, connections) {
            Ok((send_cq, receive_cq, (qp, qpn))) => Ok(Self {
                pools: objects.pools,
                send_cq,
                receive_cq,
                qp,
                qpn,
                datagrams: Ring::default(),
                srq: objects.srq,
                shared: Ring::new(config.connected_depth, config),
                posted: 0,
                finished: 0,
            }),
            Err(error) => {
                // The first error is the one that explains.
                let _ = objects.destroy(device);
                Err(error)
            }
        }
    }

    pub(super) fn destroy(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        let objects = Objects {
            qp: Some(self.qp),
            srq: self.srq,
            cqs: [Some(self.send_cq), Some(self.receive_cq)],
            pools: Pools {
                pools: core::mem::take(&mut self.pools.pools),
                small: 0,
            },
        };
        objects.destroy(device)
    }

    /// Takes the datagram queue pair from the reset state to work.
    pub(super) fn start(
        &mut self,
        device: &mut D,
        (port, pkey_index, qkey): (PortNumber, PKeyIndex, QKey),
        ring: Ring,
    ) -> Result<(), verbs::Error> {
        let mut attributes = QpAttributes {
            port: Some(port),
            pkey_index: Some(pkey_index),
            qkey: Some(qkey),
            ..QpAttributes::default()
        };
        device.modify_qp(self.qp, QpState::Init, &attributes)?;
        self.datagrams = ring;
        self.refill_datagrams(device)?;
        attributes = QpAttributes::default();
        device.modify_qp(self.qp, QpState::ReadyToReceive, &attributes)?;
        attributes.send_psn = Some(Psn::new(0));
        device.modify_qp(self.qp, QpState::ReadyToSend, &attributes)
    }

    /// Resets the datagram queue pair, and says how many sends that cut short.
    pub(super) fn stop(&mut self, device: &mut D) -> Result<u64, verbs::Error> {
        device.reset_qp(self.qp, |buffer, _| self.pools.put(buffer))?;
        self.datagrams = Ring::default();
        let unfinished = self.posted.saturating_sub(self.finished);
        self.finished = self.posted;
        Ok(unfinished)
    }

    /// The number up to which no datagram is unfinished. A send that was refused leaves a number
    /// on its handle that has not been posted, so with none unfinished this is beyond them all.
    pub(super) fn settled(&self) -> u64 {
        match self.finished < self.posted {
            true => self.finished,
            false => u64::MAX,
        }
    }

    pub(super) fn refill_datagrams(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        let (queue, pools) = (ReceiveQueue::Own(self.qp), &mut self.pools);
        (self.datagrams).refill(device, queue, pools, Use::DatagramReceive)
    }
}

/// An address handle, and the number of the latest datagram that named it.
pub(super) struct Handle<A> {
    pub(super) address: A,
    pub(super) last_send: u64,
}

impl<A> Handle<A> {
    pub(super) fn new(address: A) -> Self {
        let last_send = 0;
        Self { address, last_send }
    }

    /// Whether the device may still read it.
    pub(super) fn is_busy(&self, finished: u64) -> bool {
        self.last_send > finished
    }
}
