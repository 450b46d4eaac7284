//! QP0 and QP1 of each port: their queues, and sending from them.

use tavor_ib::packet::{Bth, Deth, Grh, Headers, Lrh, Opcode as PacketOpcode};
use tavor_ib::verbs::{
    MadAddress, Notify, Part, Pool as _, QpAttributes, QpCapacity, QpConfig, QpState, ReceiveQueue,
    Service, Tag,
};
use tavor_ib::{CqNumber, Gid, Lid, PKey, PKeyIndex, PortNumber, Psn, QKey, Qpn, VirtualLane, mad};
use zerocopy::IntoBytes;

use super::inbox::Inbox;
use super::ports::Port;
use crate::card::{Card, Command, STATE_ALLOWANCE};
use crate::error::{Error, Resource, ensure};
use crate::group::ICRC_BYTES;
use crate::hw::control::{InitPort, InitPortFlags, Opcode, op};
use crate::hw::queue::{MlxControl, static_rate};
use crate::platform::{Mapping, Platform, whole_pages};
use crate::records::{Carver, Kept, Records};
use crate::{Cq, Group, GroupProfile, Pool, Profile, Qp};

const GROUP: GroupProfile = GroupProfile {
    qps: 4,
    cqs: 1,
    srqs: 0,
};
/// Subnet managers keep about four SMPs in flight.
const SUBNET_DEPTH: u32 = 8;
const BUFFER_BYTES: usize = Lrh::LEN + Grh::LEN + Bth::LEN + Deth::LEN + mad::SIZE;

/// One of the four special queue pairs, by its place among them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Special(u8);

impl Special {
    fn subnet(port: PortNumber) -> Self {
        Self(port.0.wrapping_sub(1) & 1)
    }

    pub(super) fn general(port: PortNumber) -> Self {
        Self(Self::subnet(port).0 | 2)
    }

    pub(super) fn of(tag: Tag) -> Self {
        Self(tag.0 as u8 & 3)
    }

    pub(super) fn index(self) -> usize {
        usize::from(self.0 & 3)
    }

    pub(super) fn port(self) -> PortNumber {
        PortNumber((self.0 & 1) + 1)
    }

    pub(super) fn is_subnet(self) -> bool {
        self.0 < 2
    }

    pub(super) fn qkey(self) -> QKey {
        if self.is_subnet() {
            QKey(0)
        } else {
            QKey::MANAGEMENT
        }
    }

    /// Writes the whole packet that takes `mad` from here, and gives its length. The GID counts
    /// only on a global route.
    fn write_packet(
        self,
        packet: &mut [u8; BUFFER_BYTES],
        to: &MadAddress,
        (pkey, psn, gid): (PKey, Psn, &Gid),
        mad: &[u8; mad::SIZE],
    ) -> usize {
        let route = &to.route;
        let source = match route.lid {
            Lid::PERMISSIVE => Lid::PERMISSIVE,
            // The card adds the port's LID to the path bits.
            _ => Lid(route.path_bits.into()),
        };
        let (lane, qpn) = match self.is_subnet() {
            true => (VirtualLane::MANAGEMENT, Qpn::SUBNET),
            false => (VirtualLane::new(0), Qpn::GENERAL),
        };
        let qkey = if to.qkey.is_controlled() {
            self.qkey()
        } else {
            to.qkey
        };
        let lrh = Lrh::new(source, route.lid)
            .with_lane(lane)
            .with_service_level(route.service_level);
        let mut headers = Headers::new(lrh, Bth::new(PacketOpcode::DATAGRAM, pkey, to.qpn, psn));
        headers.deth = Some(Deth::new(qkey, qpn));
        headers.grh = route.global.as_ref().map(|global| Grh::new(*gid, global));
        let offset = headers.emit(mad::SIZE, packet).unwrap_or_default();
        if let Some(payload) = packet.get_mut(offset..).and_then(<[_]>::first_chunk_mut) {
            *payload = *mad;
        }
        offset + mad::SIZE
    }
}

#[derive(Debug)]
// Small CPUs reach the first fields with shorter instructions.
#[repr(C)]
pub(super) struct Management<M> {
    pub(super) pool: Pool,
    pub(super) cq: Cq,
    qps: [Option<Qp>; 4],
    pub(super) inbox: Inbox,
    /// How many completions there can be at once.
    pub(super) requests: u32,
    next_psn: Psn,
    pub(super) group: Group<M>,
    pub(super) ports: [Port; 2],
}

/// The depths of QP0's queues and of QP1's, up to `most`, and the requests on all those of `ports`.
fn depths(profile: &Profile, ports: u8, most: u32) -> ([u32; 2], u32) {
    let depths = [SUBNET_DEPTH.min(most), most.min(profile.mads.into())];
    (depths, 2 * (depths[0] + depths[1]) * u32::from(ports))
}

/// How many datagrams can wait for the caller.
fn letters(profile: &Profile, ports: u8) -> usize {
    usize::from(ports) * usize::from(profile.mads)
}

fn capacity(depth: u32) -> QpCapacity {
    QpCapacity {
        inline: ICRC_BYTES,
        ..QpCapacity::new(depth, depth)
    }
}

/// The bytes that management takes from the platform.
pub(super) fn memory(profile: &Profile) -> usize {
    let ports = profile.ports.min(2);
    let (depths, requests) = depths(profile, ports, u32::MAX);
    let qps = depths.map(|depth| Qp::memory(Service::Ud, &capacity(depth)));
    GROUP.memory()
        + Cq::memory(requests)
        + Pool::memory(BUFFER_BYTES, requests as usize)
        + usize::from(ports) * (qps[0] + qps[1])
        + whole_pages(Inbox::bytes(letters(profile, ports)) + STATE_ALLOWANCE)
}

impl<M: Mapping> Management<M> {
    pub(super) fn record_bytes(card: &Card<impl Platform>, profile: &Profile) -> usize {
        Inbox::bytes(letters(profile, card.plan.card.limits.ports)) + Records::<Self>::bytes(1)
    }

    /// Makes the group, which must be the card's first, and its queues, and opens the ports. The
    /// event queues must exist, and `carver` have [`Self::record_bytes`] to give.
    #[inline(never)]
    pub(super) fn new(
        card: &mut Card<impl Platform<Mapping = M>>,
        profile: &Profile,
        carver: &mut Carver,
    ) -> Result<Kept<Self>, Error> {
        let limits = &card.plan.card.limits;
        // Up to eight queues share the completion queue.
        let (ports, most) = (limits.ports, limits.queue_depth.min(limits.cq_depth / 8));
        let (depths, requests) = depths(profile, ports, most);
        ensure(depths[1] != 0, Error::Profile(Resource::Mads))?;
        let mut group = card.open_group(&GROUP)?;
        let cq = group.create_cq(card, requests)?;
        let pool = group.create_pool(card, BUFFER_BYTES, requests as usize)?;
        let mut it = carver.keep(|carver| Self {
            group,
            cq,
            pool,
            qps: const { [None; 4] },
            ports: const { [Port::UNKNOWN; 2] },
            inbox: Inbox::new(carver, letters(profile, ports)),
            requests,
            next_psn: Psn::new(0),
        });
        let first = card.plan.first[0];
        card.firmware
            .run(Command::new(Opcode::CONF_SPECIAL_QP, first).op(op::SPECIAL_SUBNET))?;
        card.firmware
            .run(Command::new(Opcode::CONF_SPECIAL_QP, first + 2).op(op::SPECIAL_GENERAL))?;
        for index in 0..ports {
            it.open_port(card, PortNumber(index + 1), depths)?;
        }
        it.arm();
        Ok(it)
    }

    #[inline(never)]
    fn open_port(
        &mut self,
        card: &mut Card<impl Platform<Mapping = M>>,
        port: PortNumber,
        depths: [u32; 2],
    ) -> Result<(), Error> {
        self.create(card, Special::subnet(port), depths[0])?;
        self.create(card, Special::general(port), depths[1])?;
        let (limits, mut init) = (card.plan.ports, InitPort::default());
        init.flags = InitPortFlags::new()
            .with_mtu(limits.mtu())
            .with_widths(limits.widths())
            .with_lanes(limits.lanes());
        init.gids = u16::from(card.plan.card.gids).into();
        init.pkeys = u16::from(card.plan.card.pkeys).into();
        card.firmware.give(
            Command::new(Opcode::INIT_IB, port.0.into()),
            init.as_bytes(),
        )?;
        card.open_ports = port.0;
        self.ports[Special::subnet(port).index() & 1].read_pkeys(card, port)
    }

    fn create(
        &mut self,
        card: &mut Card<impl Platform>,
        special: Special,
        depth: u32,
    ) -> Result<(), Error> {
        let config = QpConfig::new(Service::Ud, self.cq, capacity(depth));
        let (qp, _) = self
            .group
            .create_special_qp(card, special.index(), &config)?;
        self.qps[special.index()] = Some(qp);
        self.restart(card, special)
    }

    pub(super) fn port(&self, port: PortNumber) -> Option<&Port> {
        self.ports.get(usize::from(port.0).wrapping_sub(1))
    }

    fn qp(&self, special: Special) -> Result<Qp, Error> {
        self.qps[special.index()].ok_or(Error::InvalidArgument)
    }

    /// Brings a special queue pair, new or failed, to where it sends and receives.
    pub(super) fn restart(
        &mut self,
        card: &mut Card<impl Platform>,
        special: Special,
    ) -> Result<(), Error> {
        let (qp, pool) = (self.qp(special)?, &mut self.pool);
        self.group
            .reset_qp(card, qp, |buffer, _| drop(pool.put(buffer)))?;
        let mut attributes = QpAttributes {
            port: Some(special.port()),
            pkey_index: Some(PKeyIndex::new(0)),
            qkey: Some(special.qkey()),
            ..QpAttributes::default()
        };
        for &state in &[QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
            attributes.send_psn = (state == QpState::ReadyToSend).then_some(Psn::new(0));
            self.group.modify_qp(card, qp, state, &attributes)?;
            (attributes.port, attributes.pkey_index) = (None, None);
        }
        self.replenish(special)
    }

    pub(super) fn replenish(&mut self, special: Special) -> Result<(), Error> {
        let queue = ReceiveQueue::Own(self.qp(special)?);
        let next = || Some((Part::whole(self.pool.take()?), Tag(special.0.into())));
        let posted = self.group.refill(queue, next);
        posted.map(drop).map_err(|refused| refused.error)
    }

    pub(super) fn arm(&mut self) {
        let _ = self.group.arm(self.cq, Notify::Next);
    }

    pub(super) fn is_cq(&mut self, number: CqNumber) -> bool {
        self.group.cq_number(self.cq) == Ok(number)
    }

    /// Sends a copy of `mad`. These queue pairs send whole packets, so this builds the headers.
    pub(super) fn send(
        &mut self,
        card: &mut Card<impl Platform>,
        from: Special,
        to: &MadAddress,
        mad: &[u8; mad::SIZE],
    ) -> Result<(), Error> {
        let (route, qp) = (&to.route, self.qp(from)?);
        let pkey_index = if from.is_subnet() {
            PKeyIndex::new(0)
        } else {
            to.pkey_index
        };
        let pkey = self.port(route.port).and_then(|port| port.pkey(pkey_index));
        let pkey = pkey.ok_or(Error::InvalidArgument)?;
        let mut gid = Gid::ZERO;
        if let Some(global) = &route.global {
            card.read_gid(route.port, global.source_index, &mut gid)?;
        }
        let mut buffer = self.pool.take().ok_or(Error::QueueFull)?;
        let mut length = 0;
        if let Some(packet) = buffer.first_chunk_mut() {
            length = from.write_packet(packet, to, (pkey, self.next_psn, &gid), mad);
        }
        self.next_psn += 1;
        let control = MlxControl {
            management_lane: from.is_subnet(),
            keep_source_lid: route.lid == Lid::PERMISSIVE,
            rate: static_rate(route.rate),
            service_level: route.service_level,
            signal: true,
            lid: route.lid,
        };
        let packet = Part::prefix(buffer, length);
        self.group
            .send_packet(qp, control, packet, Tag(from.0.into()))
            .map_err(|refused| {
                let _ = self.pool.put(refused.returned);
                refused.error
            })
    }
}
