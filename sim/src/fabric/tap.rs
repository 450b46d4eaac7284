//! Seeing packets go by, and adding some.

use std::sync::mpsc::{Receiver, channel};

use tavor_ib::Instant;
use tavor_ib::mad::{AttributeId, Class, Mad};
use tavor_ib::packet::{Headers, Operation};

use super::{Endpoint, Fabric, Packet};
use crate::capture::Summary;

/// A packet on a link, as a tap or a fault's predicate sees it.
#[derive(Clone, Copy, Debug)]
pub struct Sighting<'a> {
    /// When.
    pub time: Instant,
    /// The port that it left.
    pub from: Endpoint,
    /// The port at the other end of that link.
    pub to: Endpoint,
    /// The packet.
    pub packet: &'a Packet,
}

impl<'a> Sighting<'a> {
    /// The headers, unless the packet is malformed.
    pub fn headers(&self) -> Option<Headers> {
        Some(self.packet.parse().ok()?.0)
    }

    /// The payload, which is empty if the packet is malformed.
    pub fn payload(&self) -> &'a [u8] {
        self.packet.parse().map_or(&[], |(_, payload)| payload)
    }

    /// What the packet does.
    pub fn operation(&self) -> Option<Operation> {
        self.headers()?.bth.opcode().operation()
    }

    /// The payload, if the packet is a management datagram.
    pub fn mad(&self) -> Option<&'a Mad> {
        let (headers, payload) = self.packet.parse().ok()?;
        crate::capture::mad_in(&headers, payload)
    }

    /// Whether the packet is a management datagram of this class about this attribute.
    pub fn is_mad(&self, class: Class, attribute: AttributeId) -> bool {
        self.mad()
            .is_some_and(|m| m.header.class == class && m.header.attribute.get() == attribute)
    }
}

impl std::fmt::Display for Sighting<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.packet.parse() {
            Ok((headers, payload)) => Summary {
                headers: &headers,
                payload,
            }
            .fmt(f),
            Err(malformed) => malformed.fmt(f),
        }
    }
}

impl Fabric {
    /// Shows `look` every packet from now on as it leaves its sender, before any fault meets it.
    /// What `look` returns can be read from the result; dropping that removes the tap.
    ///
    /// ```
    /// # let mut fabric = tavor_sim::fabric::Fabric::new(0);
    /// let operations = fabric.tap(|packet| packet.operation());
    /// fabric.run_until_idle();
    /// let seen: Vec<_> = operations.try_iter().collect();
    /// ```
    #[must_use = "the tap is removed when this is dropped"]
    pub fn tap<T: Send + 'static>(
        &mut self,
        mut look: impl FnMut(&Sighting<'_>) -> Option<T> + Send + 'static,
    ) -> Receiver<T> {
        let (sender, receiver) = channel();
        let tap = move |packet: &Sighting<'_>| look(packet).is_none_or(|t| sender.send(t).is_ok());
        self.watch().taps.push(Box::new(tap));
        receiver
    }

    /// Sends `packet` from the port `from`, as if its node had. Returns false, and drops the packet,
    /// if the link is down or the fabric is flooded.
    #[must_use = "the packet may have been dropped"]
    pub fn send_from(&mut self, from: Endpoint, packet: Packet) -> bool {
        self.network.send(from, super::Cargo::Packet(packet))
    }
}
