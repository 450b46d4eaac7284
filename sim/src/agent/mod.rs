//! What every node has for its managers: the state of its ports, and the subnet and performance
//! agents that read and change it. The chip's firmware, the switch and the bare adapter share it.

mod bare_adapter;
mod counters;
mod datagram;
mod identity;
mod performance;
mod port;
mod port_info;
mod resident;
mod subnet;
mod trap;

use std::collections::VecDeque;

use tavor_ib::mad::performance::PerformanceMad;
use tavor_ib::mad::subnet::{Capabilities, NodeDescription, NodeInfo, NodeKind, Smp};
use tavor_ib::mad::{self, Class, Mad, Notice, Status};
use tavor_ib::{Instant, PortNumber, PortState};

pub use bare_adapter::BareAdapter;
pub use counters::{Counters, Traffic};
pub use datagram::Datagram;
pub use identity::Identity;
pub(crate) use identity::MELLANOX_OUI;
pub use port::Port;
pub use resident::Resident;

/// A switch's own port, which holds its addresses and its agents.
pub(crate) const SWITCH_PORT: PortNumber = PortNumber(0);

/// Something that the node around an [`Agent`] must act on, once any response is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Take the port's link down and let it train again.
    Retrain(PortNumber),
    /// Take the port's link down and keep it so.
    Disable(PortNumber),
    /// Let a disabled port train again.
    Enable(PortNumber),
    /// The port's logical state changed.
    StateChanged {
        /// The port.
        port: PortNumber,
        /// Its new state.
        state: PortState,
    },
}

/// A node's ports, with the agents that answer for them.
#[derive(Debug)]
pub struct Agent {
    info: NodeInfo,
    description: NodeDescription,
    /// In order, from port 0 on a switch and from port 1 otherwise.
    ports: Vec<Port>,
    first_port: u8,
    events: VecDeque<Event>,
    traps: trap::Traps,
}

impl Agent {
    /// A node just powered on: no links, no LIDs, and the default partition.
    pub fn new(identity: &Identity) -> Self {
        let first_port = u8::from(identity.kind != NodeKind::SWITCH);
        Self {
            info: identity.node_info(),
            description: NodeDescription::new(&identity.description),
            ports: (first_port..=identity.ports)
                .map(|number| Port::new(identity, PortNumber(number)))
                .collect(),
            first_port,
            events: VecDeque::new(),
            traps: trap::Traps::default(),
        }
    }

    /// The node's identity, without the fields that depend on the port.
    pub fn info(&self) -> &NodeInfo {
        &self.info
    }

    /// The same, for firmware that is told its GUIDs.
    pub(crate) fn info_mut(&mut self) -> &mut NodeInfo {
        &mut self.info
    }

    /// The port `number`, if the node has it.
    #[inline]
    pub fn port(&self, number: PortNumber) -> Option<&Port> {
        self.ports.get(self.slot(number))
    }

    /// The same, to count on it or configure it.
    #[inline]
    pub fn port_mut(&mut self, number: PortNumber) -> Option<&mut Port> {
        let slot = self.slot(number);
        self.ports.get_mut(slot)
    }

    /// Notes that the link of `number` has trained, which leaves it in Init, or has gone down.
    pub fn link_changed(&mut self, number: PortNumber, up: bool) {
        if let Some(port) = self.port_mut(number) {
            port.set_link(up);
            self.enter(number, if up { PortState::Init } else { PortState::Down });
        }
    }

    /// Whether `number` takes a data packet now. One that finds the port Armed makes it Active.
    #[inline]
    pub(crate) fn admit_data(&mut self, number: PortNumber) -> bool {
        let state = self.port(number).map(Port::state);
        if state == Some(PortState::Armed) {
            self.enter(number, PortState::Active);
        }
        state >= Some(PortState::Armed)
    }

    /// Counts a packet that arrived on `number` damaged.
    pub(crate) fn count_damaged(&mut self, number: PortNumber) {
        if let Some(port) = self.port_mut(number) {
            port.counters.receive_errors += 1;
        }
    }

    /// Replaces the capability mask of `number`, and tells its manager of a change.
    pub fn set_capabilities(&mut self, number: PortNumber, capabilities: Capabilities) {
        let kind = self.info.kind;
        let Some(port) = self.port_mut(number) else {
            return;
        };
        let changed = port.info.capabilities.get() != capabilities;
        port.info.capabilities.set(capabilities);
        if changed && capabilities.contains(Capabilities::CAPABILITY_NOTICE) {
            let notice = Notice::capabilities_changed(kind, port.lid(), capabilities);
            self.raise(number, notice);
        }
    }

    /// Answers a subnet or performance Get or Set that came in by `arrival`, turning `mad` into the
    /// response. A directed response still needs [`Smp::turn_back`].
    ///
    /// Returns `false`, with `mad` unchanged, if the agents have no response: for another class or
    /// method, for SMInfo, which is a manager's, for a TrapRepress, which is acted on, and for a
    /// request with the wrong M_Key, unless `check_key` is off.
    pub fn process(
        &mut self,
        now: Instant,
        arrival: PortNumber,
        mad: &mut [u8; mad::SIZE],
        check_key: bool,
    ) -> bool {
        self.process_with(now, arrival, mad, check_key, |_| None)
    }

    /// Like [`Agent::process`], for a node with subnet attributes of its own. `extension` is given
    /// each valid Get or Set of an attribute unknown here; it fills in the data and returns the
    /// status, or `None` if it does not know the attribute either.
    pub(crate) fn process_with(
        &mut self,
        now: Instant,
        arrival: PortNumber,
        mad: &mut [u8; mad::SIZE],
        check_key: bool,
        extension: impl FnOnce(&mut Smp) -> Option<Status>,
    ) -> bool {
        match Mad::of(mad).header.class {
            _ if self.port(arrival).is_none() => false,
            Class::PERFORMANCE => self.answer_performance(arrival, PerformanceMad::of_mut(mad)),
            class if class.is_subnet() => {
                self.answer_subnet(now, arrival, Smp::of_mut(mad), check_key, extension)
            }
            _ => false,
        }
    }

    /// The oldest event not yet taken. Drain these after each call that changes the agent.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    #[inline]
    fn slot(&self, number: PortNumber) -> usize {
        usize::from(number.0).wrapping_sub(self.first_port.into())
    }

    pub(crate) fn is_switch(&self) -> bool {
        self.info.kind == NodeKind::SWITCH
    }

    /// The port whose addresses and key apply to what comes in by `arrival`.
    pub(crate) fn addressed(&self, arrival: PortNumber) -> PortNumber {
        if self.is_switch() {
            SWITCH_PORT
        } else {
            arrival
        }
    }

    fn enter(&mut self, number: PortNumber, state: PortState) {
        if let Some(port) = self.port_mut(number)
            && port.state() != state
        {
            port.info.status.set_state(Some(state));
            self.events.push_back(Event::StateChanged {
                port: number,
                state,
            });
        }
    }
}
