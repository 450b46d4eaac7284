//! The manager's picture of the subnet: what SMPs have told it, and nothing else.

use rustc_hash::FxHashMap;
use slab::Slab;
use tavor_ib::mad::subnet::{
    LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, NodeKind,
    PKeyTable, PortInfo, SwitchInfo,
};
use tavor_ib::{Guid, Lid, PKey, PortNumber, PortState};

use super::tables::Blocks;

/// A switch's slot in the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SwitchId(pub(super) usize);

impl SwitchId {
    pub(super) const fn port(self, port: u8) -> At {
        At {
            switch: self,
            port: PortNumber(port),
        }
    }
}

/// A port of a switch. Port 0 stands for the switch itself, and another for whatever is cabled there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct At {
    pub(super) switch: SwitchId,
    pub(super) port: PortNumber,
}

impl At {
    /// Where the manager runs: the first switch found, which is never removed.
    pub(super) const HOME: Self = SwitchId(0).port(0);

    pub(super) fn is_switch(self) -> bool {
        self.port.0 == 0
    }
}

/// A port that has a LID: an adapter's, or port 0 of a switch.
#[derive(Debug)]
pub(super) struct EndPort {
    pub(super) node: NodeInfo,
    pub(super) lid: Lid,
    pub(super) description: Option<NodeDescription>,
    pub(super) info: Option<PortInfo>,
    /// `info` must be read again.
    pub(super) outdated: bool,
    /// The blocks that have been read, in order.
    pub(super) pkeys: Vec<[PKey; PKeyTable::BLOCK]>,
    /// The switches can reach its LID, so it may be told it.
    pub(super) routed: bool,
    /// It is yet to be asked to register again.
    pub(super) reregister: bool,
}

impl EndPort {
    pub(super) fn new(node: NodeInfo, lid: Lid) -> Self {
        Self {
            node,
            lid,
            description: None,
            info: None,
            outdated: false,
            pkeys: Vec::new(),
            routed: false,
            reregister: true,
        }
    }

    pub(super) fn guid(&self) -> Guid {
        self.node.port_guid.get()
    }

    pub(super) fn is_switch(&self) -> bool {
        self.node.kind == NodeKind::SWITCH
    }

    /// Its number on its own node.
    pub(super) fn number(&self) -> PortNumber {
        if self.is_switch() {
            PortNumber(0)
        } else {
            self.node.local_port.get()
        }
    }

    /// Hosts name a P_Key by a 7-bit index, so no more of a table is used.
    pub(super) fn pkey_capacity(&self) -> usize {
        usize::from(self.node.partition_capacity.get()).min(128)
    }

    pub(super) fn is_active(&self) -> bool {
        self.info
            .is_some_and(|info| info.state() == PortState::Active)
    }
}

#[derive(Debug, Default)]
pub(super) enum Peer {
    #[default]
    Unknown,
    Switch(At),
    Adapter(Box<EndPort>),
}

#[derive(Debug, Default)]
pub(super) struct SwitchPort {
    pub(super) info: Option<PortInfo>,
    pub(super) peer: Peer,
}

impl SwitchPort {
    pub(super) fn state(&self) -> PortState {
        self.info.map_or(PortState::Down, |info| info.state())
    }
}

#[derive(Debug)]
pub(super) struct Switch {
    pub(super) end: EndPort,
    /// The directed route to it.
    pub(super) path: Vec<PortNumber>,
    pub(super) info: Option<SwitchInfo>,
    /// Some link may have changed since the last scan of its ports began.
    pub(super) changed: bool,
    /// The port that the scan in progress reads next.
    pub(super) scan: Option<PortNumber>,
    /// By number, so the first is unused.
    pub(super) ports: Vec<SwitchPort>,
    pub(super) unicast: Blocks<LinearForwardingTable>,
    pub(super) multicast: Blocks<MulticastForwardingTable>,
}

impl Switch {
    pub(super) fn new(end: EndPort, path: Vec<PortNumber>) -> Self {
        Self {
            ports: (0..=end.node.ports)
                .map(|_| SwitchPort::default())
                .collect(),
            end,
            path,
            info: None,
            changed: true,
            scan: None,
            unicast: Blocks::new(LinearForwardingTable {
                ports: [LinearForwardingTable::NO_ROUTE; _],
            }),
            multicast: Blocks::new(MulticastForwardingTable::default()),
        }
    }
}

/// The switches that can be reached, with the adapters on their ports.
#[derive(Debug, Default)]
pub(super) struct Subnet {
    pub(super) switches: Slab<Switch>,
    pub(super) by_guid: FxHashMap<Guid, At>,
}

impl Subnet {
    pub(super) fn switch(&self, id: SwitchId) -> Option<&Switch> {
        self.switches.get(id.0)
    }

    pub(super) fn switch_mut(&mut self, id: SwitchId) -> Option<&mut Switch> {
        self.switches.get_mut(id.0)
    }

    pub(super) fn port(&self, at: At) -> Option<&SwitchPort> {
        self.switch(at.switch)?.ports.get(usize::from(at.port.0))
    }

    pub(super) fn port_mut(&mut self, at: At) -> Option<&mut SwitchPort> {
        self.switch_mut(at.switch)?
            .ports
            .get_mut(usize::from(at.port.0))
    }

    pub(super) fn end(&self, at: At) -> Option<&EndPort> {
        match &self.port(at)?.peer {
            Peer::Adapter(end) => Some(end),
            _ if at.is_switch() => self.switch(at.switch).map(|switch| &switch.end),
            _ => None,
        }
    }

    pub(super) fn end_mut(&mut self, at: At) -> Option<&mut EndPort> {
        if at.is_switch() {
            return self.switch_mut(at.switch).map(|switch| &mut switch.end);
        }
        match &mut self.port_mut(at)?.peer {
            Peer::Adapter(end) => Some(end),
            _ => None,
        }
    }

    pub(super) fn locate(&self, port: Guid) -> Option<At> {
        self.by_guid.get(&port).copied()
    }

    pub(super) fn switch_ids(&self) -> impl Iterator<Item = SwitchId> {
        self.switches.iter().map(|(slot, _)| SwitchId(slot))
    }

    /// Every port of one switch, from port 0.
    pub(super) fn ports_of(&self, id: SwitchId) -> impl Iterator<Item = (At, &SwitchPort)> {
        let ports = self.switch(id).into_iter().flat_map(|switch| &switch.ports);
        (0..=u8::MAX).map(move |number| id.port(number)).zip(ports)
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = (At, &SwitchPort)> {
        self.switch_ids().flat_map(|id| self.ports_of(id))
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = (At, &EndPort)> {
        self.ports().filter_map(|(at, _)| Some((at, self.end(at)?)))
    }
}
