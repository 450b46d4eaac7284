//! Datagrams, and the packets of QP0 and QP1, whose headers software builds.

use tavor_hca::hw::queue::{
    AddressVectorEntry, CqeSuccess, DatagramSegment, MlxControl, SendOpcode, WqeFlags, WqeHeader,
};
use tavor_ib::packet::{Deth, Grh, MAX_PACKET_LEN, Opcode, Operation, View};
use tavor_ib::verbs::{AddressVector, Service, Source, Status};
use tavor_ib::{PortNumber, Psn, QKey, Qpn, VirtualLane, mad};
use zerocopy::IntoBytes;

use super::path::{path_mask, source_lid};
use super::request::HEADER;
use super::sends::Request;
use super::{Kind, Qp};
use crate::agent::Port;
use crate::chip::GIDS_PER_PORT;
use crate::chip::engine::Engine;
use crate::chip::memory::{Access, Right};
use crate::fabric::{Context, Packet};

const VCRC_LEN: usize = 2;

/// What a completion says of a packet's sender.
#[inline]
pub(super) fn source_of(port: &Port, packet: &View<'_>) -> Source {
    let deth = packet.deth();
    Source {
        qpn: deth.map(|deth| deth.source()).unwrap_or_default(),
        lid: packet.lrh.source(),
        service_level: packet.lrh.service_level(),
        path_bits: (packet.lrh.destination().0 & path_mask(port)) as u8,
        global: deth.is_some() && packet.grh.is_some(),
    }
}

impl Qp {
    /// Fetches and checks the address vector of a message of `length` bytes.
    #[inline]
    fn fetch_route(
        &self,
        engine: &mut Engine,
        segment: &DatagramSegment,
        length: usize,
    ) -> Result<AddressVector, Status> {
        let (layout, own_pd) = (&engine.layout, self.sends.source.pd);
        let (key, pd) = match layout.flags.one_address_key() {
            true => (layout.address_key.get(), layout.address_pd.get()),
            false => (segment.vector_key.get(), own_pd),
        };
        let (mut vector, right) = (AddressVectorEntry::default(), Right::LocalRead);
        let (access, address) = (
            Access { key, pd, right },
            segment.vector_address.get() & !31,
        );
        let fetched = engine.memory.read(access, address, vector.as_mut_bytes());
        engine
            .log
            .transfer(self.object(), fetched)
            .ok_or(Status::LocalQpOperation)?;
        let route = vector.route(GIDS_PER_PORT);
        let port_allowed = match engine.layout.flags.check_port() {
            true => route.port == self.port(),
            false => engine.agent.port(route.port).is_some(),
        };
        if vector.domain() != own_pd.0 || !port_allowed {
            return Err(Status::LocalQpOperation);
        }
        (length <= vector.largest_message())
            .then_some(route)
            .ok_or(Status::LocalLength)
    }

    #[inline]
    pub(super) fn send_datagram(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Result<(), Status> {
        let header: WqeHeader = self.sends.wqe.get(0);
        let (segment, length) = (self.sends.wqe.get(HEADER), request.length as usize);
        let route = self.fetch_route(engine, &segment, length)?;
        let immediate = request.opcode == Some(SendOpcode::SendImmediate);
        let what = (
            Operation::send(true, true, immediate),
            Psn::new(request.first as u32),
        );
        let mut headers = self.address(engine, &route, Qpn::new(segment.qpn.get()), what);
        let qkey = Some(QKey(segment.qkey.get())).filter(|qkey| !qkey.is_controlled());
        let qkey = qkey.unwrap_or(QKey(self.context.qkey.get()));
        headers.bth = headers
            .bth
            .with_solicited(WqeFlags::decode(header.flags).solicited);
        headers.deth = Some(Deth::new(qkey, self.number));
        headers.immediate = immediate.then_some(header.immediate.get());

        let (mut packet, sends) = (Packet::new(&headers, length), &mut self.sends);
        sends
            .wqe
            .gather(engine, &sends.source, packet.new_payload(length))?;
        engine.transmit(cx, route.port, packet);
        Ok(())
    }

    /// Sends a packet whose gather list holds all of it, through the place for its ICRC.
    pub(super) fn send_raw(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Result<(), Status> {
        let (sends, length) = (&mut self.sends, request.length as usize);
        let blank = &[0; MAX_PACKET_LEN][..length + VCRC_LEN];
        let mut packet = Packet::from_bytes(blank).ok_or(Status::LocalLength)?;
        sends
            .wqe
            .gather(engine, &sends.source, &mut packet.bytes_mut()[..length])?;

        let control = MlxControl::decode(&sends.wqe.get(0));
        let (port, mut lrh) = (engine.port(self.port()), packet.lrh());
        if !control.keep_source_lid {
            lrh = lrh.with_source(source_lid(port, lrh.source().0 as u8));
        }
        if !port.owns(lrh.destination()) {
            lrh = lrh.with_lane(match control.management_lane {
                true => VirtualLane::MANAGEMENT,
                false => port.lane(control.service_level),
            });
        }
        packet.set_lrh(lrh);
        engine.transmit(cx, self.port(), packet);
        Ok(())
    }

    /// Checks a datagram's keys, and returns the opcode and immediate word of its completion.
    #[inline]
    fn admit(&self, port: &mut Port, packet: &View<'_>, deth: Deth) -> Option<(Opcode, u32)> {
        let (opcode, pkey) = (packet.bth.opcode(), packet.bth.pkey());
        let (qkey, admitted) = match self.kind {
            Kind::Subnet => (deth.qkey(), Some((opcode, 0))),
            Kind::General => {
                let opcode = Opcode::new(Service::Ud, Operation::SendOnlyImmediate);
                let slot = port.find_pkey(pkey);
                (
                    QKey::MANAGEMENT,
                    slot.map(|slot| (opcode, u32::from(slot.get()) << 16)),
                )
            }
            _ => {
                let report = (opcode, packet.immediate().unwrap_or(0));
                (
                    QKey(self.context.qkey.get()),
                    self.pkey(port).admits(pkey).then_some(report),
                )
            }
        };
        if admitted.is_none() {
            port.count_pkey_violation();
        } else if deth.qkey() != qkey {
            port.count_qkey_violation();
            return None;
        }
        admitted
    }

    #[inline]
    pub(super) fn accept_datagram(
        &mut self,
        engine: &mut Engine,
        number: PortNumber,
        packet: &View<'_>,
    ) {
        let addressed = packet.bth.destination();
        let well_formed = match self.kind {
            Kind::Subnet => addressed == Qpn::SUBNET && packet.payload.len() == mad::SIZE,
            Kind::General => addressed == Qpn::GENERAL && packet.payload.len() == mad::SIZE,
            _ => addressed > Qpn::GENERAL && packet.payload.len() <= self.mtu.bytes(),
        };
        let port = engine.port(number);
        let deth = packet
            .deth()
            .filter(|_| well_formed && number == self.port());
        let Some((opcode, immediate)) = deth.and_then(|deth| self.admit(port, packet, deth)) else {
            return;
        };
        let source = source_of(port, packet);
        match self.store_datagram(engine, packet.grh, packet.payload) {
            Ok(true) => {
                let done = CqeSuccess {
                    opcode: opcode.0,
                    source,
                    immediate,
                    length: self.receiver.length,
                };
                self.finish_receive(engine, done, packet.bth.solicited());
            }
            Ok(false) if self.kind == Kind::Subnet => {
                engine.port(number).counters.management_dropped += 1;
            }
            Ok(false) => {}
            Err(status) => self.fail_receive(engine, status),
        }
    }

    /// Returns whether a receive was posted.
    #[inline]
    fn store_datagram(
        &mut self,
        engine: &mut Engine,
        grh: Option<&Grh>,
        payload: &[u8],
    ) -> Result<bool, Status> {
        if !self.begin_receive(engine)? {
            return Ok(false);
        }
        match grh {
            Some(grh) => self.receiver.store(engine, grh.as_bytes())?,
            None => self.receiver.skip(Grh::LEN)?,
        }
        self.receiver.store(engine, payload).and(Ok(true))
    }
}
