//! The control path.

use super::{
    AddressVector, Error, Event, Limits, MadAddress, Part, Pool, PortAttributes, QpAttributes,
    QpConfig, QpState, Queues, Refused, Region, RemoteAccess, SrqConfig, Tag,
};
use crate::{CqNumber, Gid, Instant, Lid, PKey, PKeyIndex, PortNumber, Qpn};

/// Making, changing and destroying a device's objects, all in one protection domain.
///
/// A call may block, for a bounded time. One that fails leaves things as they were.
pub trait Control: Queues {
    /// Registered memory that lends buffers.
    type Pool: Pool<Buffer = Self::Buffer>;
    /// A buffer that peers can reach.
    type Region: Region;

    /// What the device can do (`ibv_query_device`).
    fn limits(&self) -> Limits;

    /// The state of a port (`ibv_query_port`).
    fn query_port(&mut self, port: PortNumber) -> Result<PortAttributes, Error>;

    /// A slot of a port's GID table (`ibv_query_gid`).
    fn query_gid(&mut self, port: PortNumber, index: u8) -> Result<Gid, Error>;

    /// A slot of a port's partition table (`ibv_query_pkey`). Cheap enough to scan with.
    fn query_pkey(&mut self, port: PortNumber, index: PKeyIndex) -> Result<PKey, Error>;

    /// Does the device's own chores, such as answering the subnet manager, and takes the oldest
    /// event (`ibv_get_async_event`). With nothing to do it is cheap: call it on every poll.
    fn poll_event(&mut self, now: Instant) -> Option<Event>;

    /// When [`Control::poll_event`] has chores that no interrupt will announce.
    fn poll_at(&self) -> Option<Instant>;

    /// Sends a management datagram from QP1. It is copied, and no completion follows.
    fn send_mad(&mut self, to: &MadAddress, mad: &[u8; 256]) -> Result<(), Error>;

    /// Takes the oldest datagram on QP1 of any port that the device does not answer itself.
    fn receive_mad(&mut self, into: &mut [u8; 256]) -> Option<MadAddress>;

    /// Allocates and registers `count` buffers of `size` bytes, for local use only (`ibv_reg_mr`).
    fn create_pool(&mut self, size: usize, count: usize) -> Result<Self::Pool, Error>;

    /// Frees a pool. Refused while any of its buffers is out.
    fn destroy_pool(&mut self, pool: Self::Pool) -> Result<(), Refused<Self::Pool>>;

    /// Opens part of a buffer to peers, under a new key that covers those bytes and no others.
    fn grant(
        &mut self,
        part: Part<Self::Buffer>,
        access: RemoteAccess,
    ) -> Result<Self::Region, Refused<Self::Buffer>>;

    /// Ends a grant. Once this returns, the key is refused.
    fn revoke(&mut self, region: Self::Region) -> Result<Self::Buffer, Refused<Self::Region>>;

    /// Makes a completion queue that holds at least `entries` (`ibv_create_cq`).
    fn create_cq(&mut self, entries: u32) -> Result<Self::Cq, Error>;

    /// The number by which [`Event::CqFatal`] names a completion queue. A device that never raises
    /// that event need have none.
    fn cq_number(&mut self, _cq: Self::Cq) -> Option<CqNumber> {
        None
    }

    /// Destroys a completion queue that no queue pair uses (`ibv_destroy_cq`).
    fn destroy_cq(&mut self, cq: Self::Cq) -> Result<(), Error>;

    /// Makes a shared receive queue (`ibv_create_srq`).
    fn create_srq(&mut self, config: &SrqConfig) -> Result<Self::Srq, Error>;

    /// Destroys a shared receive queue that no queue pair uses, passing `reclaim` its buffers.
    fn destroy_srq(
        &mut self,
        srq: Self::Srq,
        reclaim: impl FnMut(Self::Buffer, Tag),
    ) -> Result<(), Error>;

    /// Makes a queue pair in the reset state (`ibv_create_qp`), and gives its number on the wire.
    fn create_qp(
        &mut self,
        config: &QpConfig<Self::Cq, Self::Srq>,
    ) -> Result<(Self::Qp, Qpn), Error>;

    /// Moves a queue pair to any state but reset (`ibv_modify_qp`).
    fn modify_qp(
        &mut self,
        qp: Self::Qp,
        to: QpState,
        attributes: &QpAttributes,
    ) -> Result<(), Error>;

    /// Returns a queue pair to the reset state. Its unpolled completions vanish, and `reclaim`
    /// gets each buffer that it held or had taken from a shared receive queue.
    fn reset_qp(
        &mut self,
        qp: Self::Qp,
        reclaim: impl FnMut(Self::Buffer, Tag),
    ) -> Result<(), Error>;

    /// Resets and destroys a queue pair that is in no multicast group (`ibv_destroy_qp`).
    fn destroy_qp(
        &mut self,
        qp: Self::Qp,
        reclaim: impl FnMut(Self::Buffer, Tag),
    ) -> Result<(), Error>;

    /// Makes an address handle (`ibv_create_ah`).
    fn create_address(&mut self, route: &AddressVector) -> Result<Self::Address, Error>;

    /// Destroys an address handle that no unfinished send names (`ibv_destroy_ah`).
    fn destroy_address(&mut self, address: Self::Address) -> Result<(), Refused<Self::Address>>;

    /// Lets a datagram queue pair receive a multicast group's packets (`ibv_attach_mcast`).
    fn attach_multicast(&mut self, qp: Self::Qp, group: Gid, lid: Lid) -> Result<(), Error>;

    /// Undoes [`Control::attach_multicast`] (`ibv_detach_mcast`).
    fn detach_multicast(&mut self, qp: Self::Qp, group: Gid, lid: Lid) -> Result<(), Error>;
}
