//! A MAD with its addresses.

use tavor_ib::mad::subnet::Smp;
use tavor_ib::mad::{self, Header, Mad};
use tavor_ib::packet::{Bth, Deth, Grh, Headers, Lrh, Opcode, Operation};
use tavor_ib::verbs::{GlobalRoute, Service};
use tavor_ib::{Lid, PKey, Psn, QKey, Qpn, ServiceLevel, VirtualLane};

const SEND: Opcode = Opcode::new(Service::Ud, Operation::SendOnly);

/// A MAD, with what its packet's headers say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The SLID.
    pub source: Lid,
    /// The DLID.
    pub destination: Lid,
    /// The service level.
    pub service_level: ServiceLevel,
    /// The partition.
    pub pkey: PKey,
    /// The queue pair that it is from.
    pub source_qp: Qpn,
    /// The queue pair that it is for.
    pub destination_qp: Qpn,
    /// The global route, if it has one.
    pub grh: Option<Grh>,
    /// The MAD.
    pub mad: [u8; mad::SIZE],
}

impl Datagram {
    /// An SMP between QP0s.
    pub fn subnet(source: Lid, destination: Lid, smp: &Smp) -> Self {
        Self {
            source_qp: Qpn::SUBNET,
            destination_qp: Qpn::SUBNET,
            ..Self::general(source, destination, smp.bytes())
        }
    }

    /// An SMP between permissive LIDs, as on a directed route.
    pub fn directed(smp: &Smp) -> Self {
        Self::subnet(Lid::PERMISSIVE, Lid::PERMISSIVE, smp)
    }

    /// A MAD between QP1s, in the default partition.
    pub fn general(source: Lid, destination: Lid, mad: &[u8; mad::SIZE]) -> Self {
        Self {
            source,
            destination,
            service_level: ServiceLevel::new(0),
            pkey: PKey::DEFAULT,
            source_qp: Qpn::GENERAL,
            destination_qp: Qpn::GENERAL,
            grh: None,
            mad: *mad,
        }
    }

    /// The MAD in a packet, if QP0 or QP1 would take it: a 256-byte datagram whose lane, class and
    /// Q_Key suit its queue pair. The caller checks its DLID and partition.
    pub fn parse(headers: &Headers, payload: &[u8]) -> Option<Self> {
        let (lrh, bth, deth) = (headers.lrh, headers.bth, headers.deth?);
        let datagram = Self {
            source: lrh.source(),
            destination: lrh.destination(),
            service_level: lrh.service_level(),
            pkey: bth.pkey(),
            source_qp: deth.source(),
            destination_qp: bth.destination(),
            grh: headers.grh,
            mad: payload.try_into().ok()?,
        };
        let is_subnet = datagram.header().class.is_subnet();
        let suits_queue = if is_subnet {
            bth.destination() == Qpn::SUBNET
        } else {
            (bth.destination(), deth.qkey()) == (Qpn::GENERAL, QKey::MANAGEMENT)
                && lrh.destination() != Lid::PERMISSIVE
        };
        let suits_lane = is_subnet == (lrh.lane() == VirtualLane::MANAGEMENT);
        (bth.opcode() == SEND && suits_queue && suits_lane).then_some(datagram)
    }

    /// The headers of its packet: on VL15 for QP0, and otherwise on VL0.
    pub fn headers(&self) -> Headers {
        let (lane, qkey) = match self.destination_qp {
            Qpn::SUBNET => (VirtualLane::MANAGEMENT, QKey(0)),
            _ => (VirtualLane::new(0), QKey::MANAGEMENT),
        };
        let lrh = Lrh::new(self.source, self.destination)
            .with_lane(lane)
            .with_service_level(self.service_level);
        Headers {
            grh: self.grh,
            deth: Some(Deth::new(qkey, self.source_qp)),
            ..Headers::new(
                lrh,
                Bth::new(SEND, self.pkey, self.destination_qp, Psn::new(0)),
            )
        }
    }

    /// The MAD's common header.
    pub fn header(&self) -> &Header {
        &Mad::of(&self.mad).header
    }

    /// The same MAD, addressed back to its sender as from a full member of its partition.
    pub fn reversed(self) -> Self {
        let grh = self.grh.map(|grh| {
            let route = GlobalRoute {
                gid: grh.source(),
                source_index: 0,
                flow_label: grh.flow_label(),
                traffic_class: grh.traffic_class(),
                hop_limit: u8::MAX,
            };
            Grh::new(grh.destination(), &route)
        });
        Self {
            source: self.destination,
            destination: self.source,
            pkey: self.pkey.to_full(),
            source_qp: self.destination_qp,
            destination_qp: self.source_qp,
            grh,
            ..self
        }
    }
}
