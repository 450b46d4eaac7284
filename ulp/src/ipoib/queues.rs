//! An interface's queues, and the life of its datagram queue pair.

use tavor_ib::verbs::{self, AddressVector, Control, QpState, ReceiveQueue};
use tavor_ib::{PKeyIndex, PortNumber, Psn, QKey, Qpn};

use super::buffers::{Pools, Ring, Use};
use super::objects::{Handles, Objects};
use super::{Config, Counters, Loss};
use crate::cm::no_attributes;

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
    pub(super) objects: Objects<D>,
    /// The receives of the queue that connections share, if they do.
    pub(super) shared: Ring,
    /// How many datagrams have been posted, and how many of those have finished, as they do in
    /// order.
    pub(super) posted: u64,
    pub(super) finished: u64,
}

impl<D: Control> Queues<D> {
    pub(super) fn new(
        objects: Objects<D>,
        pools: Pools<D>,
        Handles(send_cq, receive_cq, qp, qpn): Handles<D>,
        config: &Config,
    ) -> Self {
        Self {
            pools,
            send_cq,
            receive_cq,
            qp,
            qpn,
            datagrams: Ring::default(),
            objects,
            shared: Ring::new(config.connected_depth, config),
            posted: 0,
            finished: 0,
        }
    }

    /// Takes the datagram queue pair from the reset state to work.
    pub(super) fn start(
        &mut self,
        device: &mut D,
        (port, pkey_index, qkey): (PortNumber, PKeyIndex, QKey),
        ring: Ring,
    ) -> Result<(), verbs::Error> {
        let mut attributes = no_attributes();
        (attributes.port, attributes.pkey_index, attributes.qkey) =
            (Some(port), Some(pkey_index), Some(qkey));
        device.modify_qp(self.qp, QpState::Init, &attributes)?;
        self.datagrams = ring;
        self.refill_datagrams(device)?;
        (attributes.port, attributes.pkey_index, attributes.qkey) = (None, None, None);
        device.modify_qp(self.qp, QpState::ReadyToReceive, &attributes)?;
        attributes.send_psn = Some(Psn::new(0));
        device.modify_qp(self.qp, QpState::ReadyToSend, &attributes)
    }

    /// Resets the datagram queue pair, and counts the sends that this cuts short.
    pub(super) fn stop(
        &mut self,
        device: &mut D,
        counters: &mut Counters,
    ) -> Result<(), verbs::Error> {
        device.reset_qp(self.qp, |buffer, _| self.pools.put(buffer))?;
        self.datagrams = Ring::default();
        counters.lose_many(
            Loss::SendFailed,
            self.posted.saturating_sub(self.finished) as u32,
        );
        self.finished = self.posted;
        Ok(())
    }

    /// Whether the device may still read an address handle. A send that was refused leaves a number
    /// on its handle that has not been posted, so with none unfinished the answer is always no.
    #[inline(never)]
    pub(super) fn is_using(&self, handle: &Handle<D::Address>) -> bool {
        self.finished < self.posted && self.finished < handle.last_send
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
    pub(super) fn create<D: Control<Address = A>>(
        device: &mut D,
        route: &AddressVector,
    ) -> Result<Self, verbs::Error> {
        let (address, last_send) = (device.create_address(route)?, 0);
        Ok(Self { address, last_send })
    }
}
