//! Cabling, and links coming up and going down.

use super::network::{LinkRequest, Port};
use super::{Endpoint, Fabric, FabricError};

impl Fabric {
    /// Cables two free ports together. The link comes up at once if both are enabled.
    pub fn connect(&mut self, one: Endpoint, other: Endpoint) -> Result<(), FabricError> {
        for end in [one, other] {
            if self.port(end)?.peer.is_some() || one == other {
                return Err(FabricError::Cabled(self.owner(end)?, end.port));
            }
        }
        self.edit(one, |port| port.peer = Some(other));
        self.edit(other, |port| port.peer = Some(one));
        self.network.cables += 1;
        self.train(one);
        Ok(())
    }

    /// Removes the cable at `end`, and returns where it led.
    pub fn disconnect(&mut self, end: Endpoint) -> Result<Endpoint, FabricError> {
        let peer = self.cabled_peer(end)?;
        self.set_up(end, false);
        for end in [end, peer] {
            self.edit(end, |port| (port.peer, port.cut) = (None, false));
        }
        self.network.cables -= 1;
        Ok(peer)
    }

    /// Takes the link at `end` down, and keeps it down until [`Fabric::restore`].
    pub fn cut(&mut self, end: Endpoint) -> Result<(), FabricError> {
        self.set_cut(end, true)
    }

    /// Undoes [`Fabric::cut`], from either end.
    pub fn restore(&mut self, end: Endpoint) -> Result<(), FabricError> {
        self.set_cut(end, false)
    }

    /// The far end of the cable at `end`.
    pub fn peer(&self, end: Endpoint) -> Option<Endpoint> {
        self.network.port(end)?.peer
    }

    /// Whether the physical link at `end` is up.
    pub fn is_up(&self, end: Endpoint) -> bool {
        self.network.reachable(end).is_some()
    }

    fn set_cut(&mut self, end: Endpoint, cut: bool) -> Result<(), FabricError> {
        for end in [end, self.cabled_peer(end)?] {
            self.edit(end, |port| port.cut = cut);
        }
        self.train(end);
        Ok(())
    }

    /// Carries out what nodes have asked of their links so far. What they ask in reply waits for the
    /// next step, so that two nodes cannot keep this going.
    pub(super) fn serve_link_requests(&mut self) {
        for (end, request) in std::mem::take(&mut self.network.requests) {
            match request {
                LinkRequest::Retrain => self.set_up(end, false),
                LinkRequest::Enable(enabled) => self.edit(end, |port| port.disabled = !enabled),
            }
            self.train(end);
        }
    }

    /// Brings the link at `end` up if nothing prevents that, and down otherwise.
    pub(super) fn train(&mut self, end: Endpoint) {
        let able = |end| {
            self.network
                .port(end)
                .is_some_and(|port| !port.cut && !port.disabled)
        };
        self.set_up(end, able(end) && self.peer(end).is_some_and(able));
    }

    pub(super) fn set_up(&mut self, end: Endpoint, up: bool) {
        let Some(peer) = self.peer(end).filter(|_| self.is_up(end) != up) else {
            return;
        };
        self.edit(end, |port| port.up = up);
        self.edit(peer, |port| port.up = up);
        if !up {
            self.network.discard_to([end, peer]);
        }
        for end in [end, peer] {
            self.call(end.node, |node, cx| node.link_changed(cx, end.port, up));
        }
    }

    fn edit(&mut self, end: Endpoint, change: impl FnOnce(&mut Port)) {
        if let Some(port) = self.network.port_mut(end) {
            change(port);
        }
    }

    fn owner(&self, end: Endpoint) -> Result<String, FabricError> {
        self.name(end.node)
            .map(str::to_owned)
            .ok_or(FabricError::NoNode(end.node))
    }

    fn port(&self, end: Endpoint) -> Result<&Port, FabricError> {
        match self.network.port(end) {
            Some(port) => Ok(port),
            None => Err(FabricError::NoPort(self.owner(end)?, end.port)),
        }
    }

    pub(super) fn cabled_peer(&self, end: Endpoint) -> Result<Endpoint, FabricError> {
        match self.port(end)?.peer {
            Some(peer) => Ok(peer),
            None => Err(FabricError::Uncabled(self.owner(end)?, end.port)),
        }
    }
}
