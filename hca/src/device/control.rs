//! The portable control path.

use tavor_ib::verbs::{
    AddressVector, Control, Error, Event, Limits, MadAddress, Part, PortAttributes, QpAttributes,
    QpConfig, QpState, Refused, RemoteAccess, SrqConfig, Tag,
};
use tavor_ib::{CqNumber, Gid, Instant, Lid, PKey, PKeyIndex, PortNumber, Qpn};

use super::{Device, portable};
use crate::platform::Platform;
use crate::{Address, Buffer, Cq, Pool, Qp, Region, Srq};

impl<P: Platform> Control for Device<P> {
    type Pool = Pool;
    type Region = Region<P::Mapping>;

    fn limits(&self) -> Limits {
        self.group.limits()
    }

    fn query_port(&mut self, port: PortNumber) -> Result<PortAttributes, Error> {
        Ok(self.hca.query_port(port)?)
    }

    fn query_gid(&mut self, port: PortNumber, index: u8) -> Result<Gid, Error> {
        Ok(self.hca.query_gid(port, index)?)
    }

    fn query_pkey(&mut self, port: PortNumber, index: PKeyIndex) -> Result<PKey, Error> {
        Ok(self.hca.query_pkey(port, index)?)
    }

    fn poll_event(&mut self, now: Instant) -> Option<Event> {
        self.hca.poll_event(now)
    }

    fn poll_at(&self) -> Option<Instant> {
        self.hca.poll_at()
    }

    fn send_mad(&mut self, to: &MadAddress, mad: &[u8; 256]) -> Result<(), Error> {
        Ok(self.hca.send_mad(to, mad)?)
    }

    fn receive_mad(&mut self, into: &mut [u8; 256]) -> Option<MadAddress> {
        self.hca.receive_mad(into)
    }

    fn create_pool(&mut self, size: usize, count: usize) -> Result<Pool, Error> {
        Ok(self.group.create_pool(&mut *self.hca.card, size, count)?)
    }

    fn destroy_pool(&mut self, pool: Pool) -> Result<(), Refused<Pool>> {
        self.group
            .destroy_pool(&mut *self.hca.card, pool)
            .map_err(portable)
    }

    fn grant(
        &mut self,
        part: Part<Buffer>,
        access: RemoteAccess,
    ) -> Result<Self::Region, Refused<Buffer>> {
        self.group
            .grant(&mut *self.hca.card, part, access)
            .map_err(portable)
    }

    fn revoke(&mut self, region: Self::Region) -> Result<Buffer, Refused<Self::Region>> {
        self.group
            .revoke(&mut *self.hca.card, region)
            .map_err(portable)
    }

    fn create_cq(&mut self, entries: u32) -> Result<Cq, Error> {
        Ok(self.group.create_cq(&mut *self.hca.card, entries)?)
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result<(), Error> {
        Ok(self.group.destroy_cq(&mut *self.hca.card, cq)?)
    }

    fn cq_number(&mut self, cq: Cq) -> Option<CqNumber> {
        self.group.cq_number(cq).ok()
    }

    fn create_srq(&mut self, config: &SrqConfig) -> Result<Srq, Error> {
        Ok(self.group.create_srq(&mut *self.hca.card, config)?)
    }

    fn destroy_srq(&mut self, srq: Srq, reclaim: impl FnMut(Buffer, Tag)) -> Result<(), Error> {
        Ok(self.group.destroy_srq(&mut *self.hca.card, srq, reclaim)?)
    }

    fn create_qp(&mut self, config: &QpConfig<Cq, Srq>) -> Result<(Qp, Qpn), Error> {
        Ok(self.group.create_qp(&mut *self.hca.card, config)?)
    }

    fn modify_qp(&mut self, qp: Qp, to: QpState, attributes: &QpAttributes) -> Result<(), Error> {
        Ok(self
            .group
            .modify_qp(&mut *self.hca.card, qp, to, attributes)?)
    }

    fn reset_qp(&mut self, qp: Qp, reclaim: impl FnMut(Buffer, Tag)) -> Result<(), Error> {
        Ok(self.group.reset_qp(&mut *self.hca.card, qp, reclaim)?)
    }

    fn destroy_qp(&mut self, qp: Qp, reclaim: impl FnMut(Buffer, Tag)) -> Result<(), Error> {
        Ok(self.group.destroy_qp(&mut *self.hca.card, qp, reclaim)?)
    }

    fn create_address(&mut self, route: &AddressVector) -> Result<Address, Error> {
        Ok(self.group.create_address(route)?)
    }

    fn destroy_address(&mut self, _: Address) -> Result<(), Refused<Address>> {
        Ok(())
    }

    /// The card goes by the group's GID alone.
    fn attach_multicast(&mut self, qp: Qp, group: Gid, _: Lid) -> Result<(), Error> {
        Ok(self
            .group
            .attach_multicast(&mut *self.hca.card, qp, group)?)
    }

    fn detach_multicast(&mut self, qp: Qp, group: Gid, _: Lid) -> Result<(), Error> {
        Ok(self
            .group
            .detach_multicast(&mut *self.hca.card, qp, group)?)
    }
}
