//! An adapter that a test drives by hand, one MAD at a time.

use std::collections::VecDeque;

use tavor_ib::mad::admin::{
    JoinState, McMemberRecord, MemberComponents, Membership, PathComponents, PathRecord, Rmpp,
    RmppKind, SaMad,
};
use tavor_ib::mad::subnet::{PortInfo, Smp};
use tavor_ib::mad::{Attribute, Class, Method, Status, TransactionId};
use tavor_ib::{Duration, Gid, Guid, Instant, Lid, PKey, PortNumber};
use tavor_sim::agent::{Agent, BareAdapter, Datagram, Identity, Port};
use tavor_sim::fabric::{Context, Endpoint, Fabric, Node, NodeId, Packet};
use tavor_sim::topology::Topology;

use crate::inspect::settle;

/// A bare adapter that keeps what is meant for software above it.
pub(crate) struct ProbeNode {
    adapter: BareAdapter,
    pub(crate) inbox: VecDeque<Datagram>,
    /// It has a link but answers nothing, like a card whose driver has not started.
    pub(crate) mute: bool,
    /// How often it has been asked to register again.
    pub(crate) reregistrations: usize,
}

impl Node for ProbeNode {
    fn ports(&self) -> u8 {
        1
    }

    fn agent(&self) -> Option<&Agent> {
        self.adapter.agent()
    }

    fn receive(&mut self, cx: &mut Context<'_>, port: PortNumber, packet: Packet) {
        let (headers, payload) = packet.parse().unwrap();
        let Some(datagram) = Datagram::parse(&headers, payload).filter(|_| !self.mute) else {
            return;
        };
        let header = *datagram.header();
        if header.method.is_response() || header.class == Class::ADMINISTRATION {
            return self.inbox.push_back(datagram);
        }
        if (header.method, header.attribute.get()) == (Method::SET, PortInfo::ID) {
            let info: PortInfo = Smp::of(&datagram.mad).read();
            self.reregistrations += usize::from(info.timing.client_reregister());
        }
        self.adapter.receive(cx, port, packet);
    }

    fn work(&mut self, _: &mut Context<'_>) {}

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn link_changed(&mut self, cx: &mut Context<'_>, port: PortNumber, up: bool) {
        self.adapter.link_changed(cx, port, up);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) node: NodeId,
    pub(crate) guid: Guid,
}

/// A managed fabric with probes in the places `names`, brought up.
pub(crate) fn probed<const N: usize>(topology: Topology, names: [&str; N]) -> (Fabric, [Probe; N]) {
    let mut fabric = Fabric::builder().topology(topology).build().unwrap();
    let probes = names.map(|name| Probe::attach(&mut fabric, name));
    settle(&mut fabric);
    (fabric, probes)
}

pub(crate) fn broadcast_gid(key: PKey) -> Gid {
    let text = format!("ff12:401b:{:x}::ffff:ffff", key.to_full().0);
    Gid(text.parse::<std::net::Ipv6Addr>().unwrap().octets())
}

impl Probe {
    pub(crate) fn attach(fabric: &mut Fabric, name: &str) -> Self {
        let mut guid = Guid(0);
        let node = fabric.attach(Some(name), |place| {
            guid = place.port_guids[0];
            let identity = Identity {
                port_guids: vec![guid],
                ..Identity::adapter(place.guid, 1, name)
            };
            ProbeNode {
                adapter: BareAdapter::new(&identity),
                inbox: VecDeque::new(),
                mute: false,
                reregistrations: 0,
            }
        });
        Self {
            node: node.unwrap(),
            guid,
        }
    }

    pub(crate) fn state(self, fabric: &mut Fabric) -> &mut ProbeNode {
        fabric.node_mut(self.node).unwrap()
    }

    pub(crate) fn end(self) -> Endpoint {
        self.node.port(PortNumber::ONE)
    }

    pub(crate) fn port(self, fabric: &Fabric) -> &Port {
        fabric
            .agent(self.node)
            .unwrap()
            .port(PortNumber::ONE)
            .unwrap()
    }

    pub(crate) fn lid(self, fabric: &Fabric) -> Lid {
        self.port(fabric).lid()
    }

    pub(crate) fn gid(self) -> Gid {
        Gid::link_local(self.guid)
    }

    pub(crate) fn send(self, fabric: &mut Fabric, datagram: &Datagram) {
        let packet = Packet::with_payload(&datagram.headers(), &datagram.mad);
        assert!(fabric.send_from(self.end(), packet));
    }

    /// The next MAD to arrive within a second.
    pub(crate) fn receive(self, fabric: &mut Fabric) -> Option<Datagram> {
        let limit = fabric.now() + Duration::from_secs(1);
        while fabric.node::<ProbeNode>(self.node)?.inbox.is_empty() && fabric.now() < limit {
            fabric.advance(limit);
        }
        self.state(fabric).inbox.pop_front()
    }

    pub(crate) fn tell_administrator(self, fabric: &mut Fabric, mad: &SaMad) {
        let info = *self.port(fabric).info();
        self.send(
            fabric,
            &Datagram::general(info.lid.get(), info.manager_lid.get(), mad.bytes()),
        );
    }

    /// One request to the administrator, and its one-record answer.
    pub(crate) fn ask<A: Attribute>(
        self,
        fabric: &mut Fabric,
        method: Method,
        components: u64,
        record: &A,
    ) -> Result<A, Status> {
        let transaction = TransactionId(fabric.now().as_nanos());
        self.tell_administrator(fabric, &SaMad::new(method, transaction, components, record));
        let response = *SaMad::of(&self.receive(fabric).expect("no answer").mad);
        assert_eq!(
            (response.header.method, response.header.transaction.get()),
            (method.response(), transaction)
        );
        match response.header.status.get() {
            Status::OK => Ok(response.read()),
            status => Err(status),
        }
    }

    /// Receives a table, four segments to a window, checking the lengths as Linux does.
    pub(crate) fn table<A: Attribute>(
        self,
        fabric: &mut Fabric,
        components: u64,
        record: &A,
    ) -> Vec<A> {
        let request = SaMad::new(
            Method::GET_TABLE,
            TransactionId(fabric.now().as_nanos()),
            components,
            record,
        );
        self.tell_administrator(fabric, &request);
        let (mut bytes, mut received, mut window, mut promised) = (Vec::new(), 0, 1, 0);
        loop {
            let segment = *SaMad::of(&self.receive(fabric).expect("the transfer stalled").mad);
            let Rmpp {
                flags,
                segment: number,
                length,
                ..
            } = segment.rmpp;
            assert_eq!(segment.header.status.get(), Status::OK);
            assert!(
                number.get() <= window && flags.active() && flags.first() == (number.get() == 1)
            );
            if number.get() != received + 1 {
                continue;
            }
            received += 1;
            if flags.first() {
                promised = length.get() as usize;
            }
            let used = if flags.last() {
                length.get() as usize - SaMad::SEGMENT_OVERHEAD
            } else {
                SaMad::SEGMENT
            };
            bytes.extend_from_slice(&segment.data[..used]);
            if received == window || flags.last() {
                window += 4;
                let ack = SaMad {
                    rmpp: Rmpp::new(RmppKind::ACK, received, window),
                    ..request
                };
                self.tell_administrator(fabric, &ack);
            }
            if flags.last() {
                assert_eq!(
                    promised,
                    bytes.len() + received as usize * SaMad::SEGMENT_OVERHEAD
                );
                let records = bytes.chunks(usize::from(segment.stride.get()) * 8);
                return records
                    .map(|record| A::read_from_prefix(record).unwrap().0)
                    .collect();
            }
        }
    }

    /// Looks a path up as IPoIB does.
    pub(crate) fn path(
        self,
        fabric: &mut Fabric,
        to: Gid,
        pkey: PKey,
    ) -> Result<PathRecord, Status> {
        let wanted = PathRecord {
            source_gid: self.gid(),
            destination_gid: to,
            pkey: pkey.into(),
            ..PathRecord::default()
        };
        let components =
            PathComponents::SOURCE_GID | PathComponents::DESTINATION_GID | PathComponents::PKEY;
        self.ask(fabric, Method::GET, components.bits(), &wanted)
    }

    pub(crate) fn member(self, group_gid: Gid, state: JoinState) -> McMemberRecord {
        McMemberRecord {
            group_gid,
            port_gid: self.gid(),
            pkey: PKey::DEFAULT.into(),
            membership: Membership::new().with_join_state(state),
            ..McMemberRecord::default()
        }
    }

    /// Joins a group that exists.
    pub(crate) fn join(
        self,
        fabric: &mut Fabric,
        group: Gid,
        state: JoinState,
    ) -> Result<McMemberRecord, Status> {
        self.ask(
            fabric,
            Method::SET,
            MemberComponents::MEMBERSHIP.bits(),
            &self.member(group, state),
        )
    }

    /// Joins a group, creating it if need be.
    pub(crate) fn create(
        self,
        fabric: &mut Fabric,
        group: Gid,
        state: JoinState,
    ) -> Result<McMemberRecord, Status> {
        let components = MemberComponents::MEMBERSHIP | MemberComponents::CREATION;
        self.ask(
            fabric,
            Method::SET,
            components.bits(),
            &self.member(group, state),
        )
    }

    pub(crate) fn leave(
        self,
        fabric: &mut Fabric,
        group: Gid,
        state: JoinState,
    ) -> Result<McMemberRecord, Status> {
        self.ask(
            fabric,
            Method::DELETE,
            MemberComponents::MEMBERSHIP.bits(),
            &self.member(group, state),
        )
    }

    /// Sends a multicast packet, and returns how many copies each of `others` receives.
    pub(crate) fn shout<const N: usize>(
        self,
        fabric: &mut Fabric,
        group: Lid,
        others: [Probe; N],
    ) -> [usize; N] {
        let mad = SaMad::new(
            Method::SEND,
            TransactionId(0),
            0,
            &McMemberRecord::default(),
        );
        fabric.run_until_idle();
        self.send(
            fabric,
            &Datagram::general(self.lid(fabric), group, mad.bytes()),
        );
        fabric.run_until_idle();
        others.map(|other| other.state(fabric).inbox.drain(..).count())
    }
}
