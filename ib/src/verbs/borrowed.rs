//! A borrowed device is a device.

use heapless::VecView;

use super::*;
use crate::{CqNumber, Gid, Instant, Lid, PKey, PKeyIndex, PortNumber, Qpn};

/// Passes each listed method on to the device behind the reference.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        #[inline]
        fn $name(&mut self, $($argument: $kind),*) -> $result {
            T::$name(self, $($argument),*)
        }
    )*};
}

impl<T: Queues> Queues for &mut T {
    type Buffer = T::Buffer;
    type Qp = T::Qp;
    type Cq = T::Cq;
    type Srq = T::Srq;
    type Address = T::Address;

    forward! {
        fn receive(
            queue: ReceiveQueue<Self::Qp, Self::Srq>,
            buffers: impl Iterator<Item = (Part<Self::Buffer>, Tag)>
        ) -> Result<usize, Refused<Option<Self::Buffer>>>;
        fn send(
            qp: Self::Qp,
            to: Option<Destination<'_, Self::Address>>,
            message: Part<Self::Buffer>,
            options: SendOptions,
            tag: Tag
        ) -> Result<(), Refused<Self::Buffer>>;
        fn send_gathered(
            qp: Self::Qp,
            to: Option<Destination<'_, Self::Address>>,
            parts: &mut VecView<Part<Self::Buffer>>,
            options: SendOptions,
            tag: Tag
        ) -> Result<(), Error>;
        fn send_inline(
            qp: Self::Qp,
            to: Option<Destination<'_, Self::Address>>,
            bytes: &[u8],
            options: SendOptions,
            tag: Tag
        ) -> Result<(), Error>;
        fn write(qp: Self::Qp, data: Option<Part<Self::Buffer>>, to: RemoteMemory, tag: Tag)
            -> Result<(), Refused<Option<Self::Buffer>>>;
        fn read(qp: Self::Qp, into: Part<Self::Buffer>, from: RemoteMemory, tag: Tag)
            -> Result<(), Refused<Self::Buffer>>;
        fn poll(cq: Self::Cq) -> Result<Option<Completion<Self::Buffer>>, Error>;
        fn drain(qp: Self::Qp) -> Option<(Self::Buffer, Tag)>;
        fn arm(cq: Self::Cq, on: Notify) -> Result<(), Error>;
    }
}

impl<T: Control> Control for &mut T {
    type Pool = T::Pool;
    type Region = T::Region;

    fn limits(&self) -> Limits {
        T::limits(self)
    }

    fn poll_at(&self) -> Option<Instant> {
        T::poll_at(self)
    }

    forward! {
        fn query_port(port: PortNumber) -> Result<PortAttributes, Error>;
        fn query_gid(port: PortNumber, index: u8) -> Result<Gid, Error>;
        fn query_pkey(port: PortNumber, index: PKeyIndex) -> Result<PKey, Error>;
        fn poll_event(now: Instant) -> Option<Event>;
        fn send_mad(to: &MadAddress, mad: &[u8; 256]) -> Result<(), Error>;
        fn receive_mad(into: &mut [u8; 256]) -> Option<MadAddress>;
        fn create_pool(size: usize, count: usize) -> Result<Self::Pool, Error>;
        fn destroy_pool(pool: Self::Pool) -> Result<(), Refused<Self::Pool>>;
        fn grant(part: Part<Self::Buffer>, access: RemoteAccess)
            -> Result<Self::Region, Refused<Self::Buffer>>;
        fn revoke(region: Self::Region) -> Result<Self::Buffer, Refused<Self::Region>>;
        fn create_cq(entries: u32) -> Result<Self::Cq, Error>;
        fn cq_number(cq: Self::Cq) -> Option<CqNumber>;
        fn destroy_cq(cq: Self::Cq) -> Result<(), Error>;
        fn create_srq(config: &SrqConfig) -> Result<Self::Srq, Error>;
        fn destroy_srq(srq: Self::Srq, reclaim: impl FnMut(Self::Buffer, Tag)) -> Result<(), Error>;
        fn create_qp(config: &QpConfig<Self::Cq, Self::Srq>) -> Result<(Self::Qp, Qpn), Error>;
        fn modify_qp(qp: Self::Qp, to: QpState, attributes: &QpAttributes) -> Result<(), Error>;
        fn reset_qp(qp: Self::Qp, reclaim: impl FnMut(Self::Buffer, Tag)) -> Result<(), Error>;
        fn destroy_qp(qp: Self::Qp, reclaim: impl FnMut(Self::Buffer, Tag)) -> Result<(), Error>;
        fn create_address(route: &AddressVector) -> Result<Self::Address, Error>;
        fn destroy_address(address: Self::Address) -> Result<(), Refused<Self::Address>>;
        fn attach_multicast(qp: Self::Qp, group: Gid, lid: Lid) -> Result<(), Error>;
        fn detach_multicast(qp: Self::Qp, group: Gid, lid: Lid) -> Result<(), Error>;
    }
}
