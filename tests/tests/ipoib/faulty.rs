//! Our driver, behind a layer that refuses a chosen verb.

use heapless::VecView;
use tavor_ib::verbs::*;
use tavor_ib::{Gid, Instant, Lid, PKey, PKeyIndex, PortNumber, Qpn};
use tavor_sim::host::Device;

type Memory = <Device as Queues>::Buffer;
type Qp = <Device as Queues>::Qp;
type Cq = <Device as Queues>::Cq;
type Srq = <Device as Queues>::Srq;
type Address = <Device as Queues>::Address;

/// Of the verbs that make, change or post something, the one after `countdown` more is refused.
pub(crate) struct Faulty {
    pub device: Device,
    pub countdown: Option<usize>,
    /// The verb that was refused.
    pub refused: Option<&'static str>,
    /// Whether the device admits to shared receive queues.
    pub has_srq: bool,
    /// Address handles that have not been destroyed.
    pub addresses: usize,
    /// Calls of `receive`.
    pub batches: usize,
    /// The longest completion queue that it admits to.
    pub cq_depth: u32,
    /// The latest completion queue, and one whose next poll fails.
    pub latest_cq: Option<Cq>,
    pub failing_cq: Option<Cq>,
}

impl Faulty {
    pub(crate) fn new(device: Device) -> Self {
        Self {
            device,
            countdown: None,
            refused: None,
            has_srq: true,
            addresses: 0,
            batches: 0,
            cq_depth: u32::MAX,
            latest_cq: None,
            failing_cq: None,
        }
    }

    fn allow(&mut self, verb: &'static str) -> Result<(), Error> {
        let left = self.countdown;
        self.countdown = left.and_then(|left| left.checked_sub(1));
        if left == Some(0) {
            self.refused = Some(verb);
            return Err(Error::OutOfObjects);
        }
        Ok(())
    }
}

/// Passes verbs on to the driver; those marked `?` only if they are allowed.
macro_rules! pass {
    ($(fn $verb:ident($($name:ident: $type:ty),*) -> $result:ty $(where $refusable:tt)?;)*) => {$(
        fn $verb(&mut self, $($name: $type),*) -> $result {
            $(self.allow(stringify!($verb))$refusable;)?
            self.device.$verb($($name),*)
        }
    )*};
}

impl Queues for Faulty {
    type Buffer = Memory;
    type Qp = Qp;
    type Cq = Cq;
    type Srq = Srq;
    type Address = Address;

    fn receive(
        &mut self,
        queue: ReceiveQueue<Qp, Srq>,
        mut buffers: impl Iterator<Item = (Part<Memory>, Tag)>,
    ) -> Result<usize, Refused<Option<Memory>>> {
        self.batches += 1;
        if let Err(error) = self.allow("receive") {
            let returned = buffers.next().map(|(part, _)| part.buffer);
            return Err(Refused { error, returned });
        }
        self.device.receive(queue, buffers)
    }

    fn send(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        message: Part<Memory>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<Memory>> {
        if let Err(error) = self.allow("send") {
            let returned = message.buffer;
            return Err(Refused { error, returned });
        }
        self.device.send(qp, to, message, options, tag)
    }

    fn poll(&mut self, cq: Cq) -> Result<Option<Completion<Memory>>, Error> {
        match self.failing_cq.take_if(|it| *it == cq) {
            Some(_) => Err(Error::Device),
            None => self.device.poll(cq),
        }
    }

    pass! {
        fn send_gathered(qp: Qp, to: Option<Destination<'_, Address>>, parts: &mut VecView<Part<Memory>>,
            options: SendOptions, tag: Tag) -> Result<(), Error> where ?;
        fn send_inline(qp: Qp, to: Option<Destination<'_, Address>>, bytes: &[u8], options: SendOptions,
            tag: Tag) -> Result<(), Error>;
        fn write(qp: Qp, data: Option<Part<Memory>>, to: RemoteMemory, tag: Tag)
            -> Result<(), Refused<Option<Memory>>>;
        fn read(qp: Qp, into: Part<Memory>, from: RemoteMemory, tag: Tag) -> Result<(), Refused<Memory>>;
        fn drain(qp: Qp) -> Option<(Memory, Tag)>;
        fn arm(cq: Cq, on: Notify) -> Result<(), Error>;
    }
}

impl Control for Faulty {
    type Pool = <Device as Control>::Pool;
    type Region = <Device as Control>::Region;

    fn limits(&self) -> Limits {
        let limits = self.device.limits();
        let srq_depth = if self.has_srq { limits.srq_depth } else { 0 };
        Limits {
            srq_depth,
            cq_depth: limits.cq_depth.min(self.cq_depth),
            ..limits
        }
    }

    fn poll_at(&self) -> Option<Instant> {
        self.device.poll_at()
    }

    fn create_cq(&mut self, entries: u32) -> Result<Cq, Error> {
        self.allow("create_cq")?;
        (self.device.create_cq(entries)).inspect(|&cq| self.latest_cq = Some(cq))
    }

    fn create_address(&mut self, route: &AddressVector) -> Result<Address, Error> {
        self.allow("create_address")?;
        (self.device.create_address(route)).inspect(|_| self.addresses += 1)
    }

    fn destroy_address(&mut self, address: Address) -> Result<(), Refused<Address>> {
        (self.device.destroy_address(address)).inspect(|()| self.addresses -= 1)
    }

    pass! {
        fn query_port(port: PortNumber) -> Result<PortAttributes, Error>;
        fn query_gid(port: PortNumber, index: u8) -> Result<Gid, Error>;
        fn query_pkey(port: PortNumber, index: PKeyIndex) -> Result<PKey, Error>;
        fn poll_event(now: Instant) -> Option<Event>;
        fn send_mad(to: &MadAddress, mad: &[u8; 256]) -> Result<(), Error> where ?;
        fn receive_mad(into: &mut [u8; 256]) -> Option<MadAddress>;
        fn create_pool(size: usize, count: usize) -> Result<Self::Pool, Error> where ?;
        fn destroy_pool(pool: Self::Pool) -> Result<(), Refused<Self::Pool>>;
        fn grant(part: Part<Memory>, access: RemoteAccess) -> Result<Self::Region, Refused<Memory>>;
        fn revoke(region: Self::Region) -> Result<Memory, Refused<Self::Region>>;
        fn destroy_cq(cq: Cq) -> Result<(), Error>;
        fn create_srq(config: &SrqConfig) -> Result<Srq, Error> where ?;
        fn destroy_srq(srq: Srq, reclaim: impl FnMut(Memory, Tag)) -> Result<(), Error>;
        fn create_qp(config: &QpConfig<Cq, Srq>) -> Result<(Qp, Qpn), Error> where ?;
        fn modify_qp(qp: Qp, to: QpState, attributes: &QpAttributes) -> Result<(), Error> where ?;
        fn reset_qp(qp: Qp, reclaim: impl FnMut(Memory, Tag)) -> Result<(), Error> where ?;
        fn destroy_qp(qp: Qp, reclaim: impl FnMut(Memory, Tag)) -> Result<(), Error>;
        fn attach_multicast(qp: Qp, group: Gid, lid: Lid) -> Result<(), Error> where ?;
        fn detach_multicast(qp: Qp, group: Gid, lid: Lid) -> Result<(), Error>;
    }
}
