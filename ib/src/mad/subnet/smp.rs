//! Subnet management packets, and the rules that move one along a directed route.

use super::NodeKind;
use crate::mad::{AttributeId, Be, Class, Header, Method, Status, TransactionId};
use crate::{Lid, PortNumber};

/// The most links that a directed route can have.
pub const MAX_HOPS: u8 = 63;

layout! {
    /// A subnet management packet. One that is routed by LID leaves the LIDs and paths zero.
    pub struct Smp[256] {
        /// The common header.
        pub header: Header,
        /// The key that the port expects of its manager.
        pub management_key: Be<u64>,
        /// The requester, if a leg routed by LID comes first; otherwise permissive.
        pub directed_source: Be<Lid>,
        /// The responder, if a leg routed by LID comes last; otherwise permissive.
        pub directed_destination: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 28],
        /// The attribute.
        pub data: [u8; 64],
        /// The port by which each link is entered on the way out, from index 1.
        pub initial_path: [u8; 64],
        /// The port by which each link is entered on the way back, from index 1.
        pub return_path: [u8; 64],
    }
}

view!(Smp[64]);

/// What a node does next with an SMP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Hop {
    /// Hand it to this node's agent or manager.
    Deliver,
    /// Send it from this port, between permissive LIDs.
    Send(PortNumber),
    /// Send it to this LID: the directed part of its route is over.
    Forward(Lid),
    /// Send it to the LID that its request came from.
    Reply,
    /// Discard it.
    Drop,
}

impl Smp {
    /// A request to be routed by LID.
    pub fn new(
        method: Method,
        attribute: AttributeId,
        modifier: u32,
        transaction: TransactionId,
    ) -> Self {
        let mut header = Header::new(Class::SUBNET, method, attribute, transaction);
        header.modifier.set(modifier);
        Self {
            header,
            ..Self::default()
        }
    }

    /// Puts a request on a purely directed route, which leaves each node in turn by the next of
    /// `ports`. One longer than [`MAX_HOPS`] is dropped by [`Smp::advance`].
    pub fn direct(&mut self, ports: &[PortNumber]) {
        self.header.class = Class::SUBNET_DIRECTED;
        self.header.hop_pointer = 0;
        self.header.hop_count = u8::try_from(ports.len()).unwrap_or(u8::MAX);
        self.directed_source.set(Lid::PERMISSIVE);
        self.directed_destination.set(Lid::PERMISSIVE);
        for (slot, port) in self.initial_path.iter_mut().skip(1).zip(ports) {
            *slot = port.0;
        }
    }

    /// Whether it is on a directed route.
    #[inline]
    pub fn is_directed(&self) -> bool {
        self.header.class == Class::SUBNET_DIRECTED
    }

    /// The outcome that a response reports, without the direction bit.
    #[inline]
    pub fn status(&self) -> Status {
        Status(self.header.status.get().0 & !Status::RETURNING.0)
    }

    /// Marks a directed response as on its way back. One routed by LID is left alone.
    #[inline]
    pub fn turn_back(&mut self) {
        if self.is_directed() {
            self.header.status.set(self.status() | Status::RETURNING);
        }
    }

    /// Takes a directed SMP through one node, updating its hop pointer and return path.
    ///
    /// `arrival` is the port that it came in by, or `None` if this node has just made it: as a
    /// request, or as a response after [`Smp::turn_back`]. The caller checks that the port of a
    /// [`Hop::Send`] exists and has a link, and on an adapter that it is the port in use.
    pub fn advance(&mut self, node: NodeKind, arrival: Option<PortNumber>) -> Hop {
        let relays = node == NodeKind::SWITCH;
        if !self.is_directed() || self.header.hop_count > MAX_HOPS {
            Hop::Drop
        } else if self.header.status.get().has(Status::RETURNING) {
            self.advance_back(relays, arrival.is_some())
        } else {
            self.advance_out(relays, arrival)
        }
    }

    fn advance_out(&mut self, relays: bool, arrival: Option<PortNumber>) -> Hop {
        let (pointer, count) = (self.header.hop_pointer, self.header.hop_count);
        let destination = self.directed_destination.get();
        let came_by_lid = self.directed_source.get() != Lid::PERMISSIVE;
        match arrival {
            None if pointer != 0 => return Hop::Drop,
            None => {}
            Some(_) if pointer == count + 1 && destination != Lid::PERMISSIVE => {
                return Hop::Deliver;
            }
            Some(_) if pointer > count || (pointer < count && !relays) => return Hop::Drop,
            Some(_) if pointer == 0 && count != 0 && !came_by_lid => return Hop::Drop,
            Some(_) if pointer == 0 => {}
            Some(port) => {
                if let Some(slot) = self.return_path.get_mut(usize::from(pointer)) {
                    *slot = port.0;
                }
            }
        }
        self.header.hop_pointer = pointer + 1;
        if pointer < count {
            leave_by(&self.initial_path, pointer + 1)
        } else {
            finish(destination, relays)
        }
    }

    fn advance_back(&mut self, relays: bool, arrived: bool) -> Hop {
        let (pointer, count) = (self.header.hop_pointer, self.header.hop_count);
        let source = self.directed_source.get();
        let left_by_lid = self.directed_destination.get() != Lid::PERMISSIVE;
        let at_far_end = pointer == count + 1;
        match (arrived, pointer) {
            (false, _) if !at_far_end => return Hop::Drop,
            (false, _) if left_by_lid => return Hop::Reply,
            // An adapter's requester behind a leg by LID, with no directed part at all.
            (false, 1) if source != Lid::PERMISSIVE => {
                self.header.hop_pointer = 0;
                return Hop::Forward(source);
            }
            (false, _) => {}
            (true, 0) if source != Lid::PERMISSIVE => return Hop::Deliver,
            (true, 0) => return Hop::Drop,
            (true, 1) => {}
            (true, _) if relays && (pointer <= count || (at_far_end && left_by_lid)) => {}
            (true, _) => return Hop::Drop,
        }
        let pointer = pointer.saturating_sub(1);
        self.header.hop_pointer = pointer;
        if pointer == 0 {
            finish(source, relays)
        } else {
            leave_by(&self.return_path, pointer)
        }
    }
}

fn leave_by(path: &[u8; 64], index: u8) -> Hop {
    match path.get(usize::from(index)) {
        None | Some(0) => Hop::Drop,
        Some(&port) => Hop::Send(PortNumber(port)),
    }
}

/// The end of the directed part, beyond which only a switch can go on by LID.
fn finish(beyond: Lid, relays: bool) -> Hop {
    match beyond {
        Lid::PERMISSIVE => Hop::Deliver,
        lid if relays => Hop::Forward(lid),
        _ => Hop::Drop,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADAPTER: NodeKind = NodeKind::ADAPTER;
    const SWITCH: NodeKind = NodeKind::SWITCH;

    fn request(path: &[u8]) -> Smp {
        let mut smp = Smp::new(Method::GET, AttributeId(0x11), 0, TransactionId(1));
        let ports: heapless::Vec<_, 64> = path.iter().copied().map(PortNumber).collect();
        smp.direct(&ports);
        smp
    }

    fn by(port: u8) -> Option<PortNumber> {
        Some(PortNumber(port))
    }

    fn send(port: u8) -> Hop {
        Hop::Send(PortNumber(port))
    }

    #[test]
    fn a_response_retraces_its_request() {
        let mut smp = request(&[1, 7, 3]);
        assert_eq!(smp.advance(ADAPTER, None), send(1));
        assert_eq!(smp.advance(SWITCH, by(4)), send(7));
        assert_eq!(smp.advance(SWITCH, by(9)), send(3));
        assert_eq!(smp.advance(ADAPTER, by(2)), Hop::Deliver);
        smp.turn_back();
        assert_eq!(smp.advance(ADAPTER, None), send(2));
        assert_eq!(smp.advance(SWITCH, by(3)), send(9));
        assert_eq!(smp.advance(SWITCH, by(7)), send(4));
        assert_eq!(smp.advance(ADAPTER, by(1)), Hop::Deliver);
        assert_eq!(smp.header.hop_pointer, 0);
    }

    #[test]
    fn an_empty_route_stays_in_the_node() {
        let mut smp = request(&[]);
        assert_eq!(smp.advance(ADAPTER, None), Hop::Deliver);
        smp.turn_back();
        assert_eq!(smp.advance(ADAPTER, None), Hop::Deliver);
    }

    #[test]
    fn an_adapter_relays_nothing() {
        let mut smp = request(&[1, 2]);
        smp.advance(SWITCH, None);
        assert_eq!(smp.advance(ADAPTER, by(1)), Hop::Drop);
    }

    #[test]
    fn legs_by_lid_may_come_before_and_after() {
        let mut smp = request(&[5]);
        smp.directed_source.set(Lid(3));
        smp.directed_destination.set(Lid(8));
        assert_eq!(smp.advance(SWITCH, by(2)), send(5));
        assert_eq!(smp.advance(SWITCH, by(6)), Hop::Forward(Lid(8)));
        assert_eq!(smp.advance(ADAPTER, by(1)), Hop::Deliver);
        smp.turn_back();
        assert_eq!(smp.advance(ADAPTER, None), Hop::Reply);
        assert_eq!(smp.advance(SWITCH, by(4)), send(6));
        assert_eq!(smp.advance(SWITCH, by(5)), Hop::Forward(Lid(3)));
        assert_eq!(smp.advance(ADAPTER, by(1)), Hop::Deliver);
    }

    #[test]
    fn no_pointer_or_count_keeps_a_packet_circling() {
        for (pointer, count) in (0..=255).flat_map(|p| (0..=255).map(move |c| (p, c))) {
            for status in [Status::OK, Status::RETURNING] {
                let mut smp = request(&[1; 63]);
                smp.return_path = [1; 64];
                (smp.header.hop_pointer, smp.header.hop_count) = (pointer, count);
                smp.header.status.set(status);
                let stops = (0..=MAX_HOPS).any(|_| smp.advance(SWITCH, by(1)) != send(1));
                assert!(stops, "pointer {pointer}, count {count}");
            }
        }
    }
}
