//! Adding, finding and replacing nodes.

use std::any::Any;

use tavor_ib::{Guid, PortNumber};

use super::network::Port;
use super::node::Scheduled;
use super::{Context, Fabric, FabricError, Node, NodeId};
use crate::agent::Agent;

pub(super) struct Slot {
    pub node: Box<dyn Scheduled>,
    name: String,
    /// The node GUID and the description, if the node is from a topology.
    pub aliases: Option<(Guid, String)>,
}

impl Fabric {
    /// Adds a node, with no cables.
    pub fn add(&mut self, name: impl Into<String>, node: impl Node) -> NodeId {
        let id = NodeId(
            self.slots
                .len()
                .try_into()
                .expect("there are fewer than 2³² nodes"),
        );
        self.network
            .ports
            .push(vec![Port::default(); node.ports().into()]);
        self.slots.push(Slot {
            node: Box::new(node),
            name: name.into(),
            aliases: None,
        });
        self.agenda.add_node();
        self.call(id, |node, cx| node.added(cx));
        self.serve_link_requests();
        id
    }

    /// Drops the node `id` and puts `node` where it was, with its id, name and cables. The links go
    /// down, and come up again on the ports that the new node has and enables.
    pub fn replace(&mut self, id: NodeId, node: impl Node) -> Result<(), FabricError> {
        let sockets = self
            .ports(id)
            .ok_or(FabricError::NoNode(id))?
            .max(node.ports());
        let ends = (1..=sockets).map(|port| id.port(PortNumber(port)));
        ends.clone().for_each(|end| self.set_up(end, false));
        self.network.requests.retain(|(end, _)| end.node != id);

        let ports = &mut self.network.ports[id.index()];
        ports.resize(sockets.into(), Port::default());
        for (index, port) in ports.iter_mut().enumerate() {
            port.disabled = index >= node.ports().into();
        }
        self.slots[id.index()].node = Box::new(node);
        self.call(id, |node, cx| node.added(cx));
        self.serve_link_requests();
        ends.for_each(|end| self.train(end));
        Ok(())
    }

    /// Every node, in the order in which they were added.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..).take(self.slots.len()).map(NodeId)
    }

    /// A node's name.
    pub fn name(&self, id: NodeId) -> Option<&str> {
        Some(&self.slots.get(id.index())?.name)
    }

    /// How many ports a node has to plug cables into.
    pub fn ports(&self, id: NodeId) -> Option<u8> {
        self.network.ports.get(id.index())?.len().try_into().ok()
    }

    /// A node's ports as its managers see them: their states, LIDs and counters. An empty place has
    /// none.
    pub fn agent(&self, id: NodeId) -> Option<&Agent> {
        self.slots.get(id.index())?.node.agent()
    }

    /// The node with this name, or failing that with this node GUID or description.
    pub fn find(&self, name: &str) -> Result<NodeId, FabricError> {
        let guid = u64::from_str_radix(name.trim_start_matches("0x"), 16)
            .ok()
            .map(Guid);
        let tests: [&dyn Fn(&Slot) -> bool; 3] = [
            &|slot| slot.name == name,
            &|slot| {
                slot.aliases
                    .as_ref()
                    .is_some_and(|(own, _)| Some(*own) == guid)
            },
            &|slot| {
                slot.aliases
                    .as_ref()
                    .is_some_and(|(_, description)| description == name)
            },
        ];
        for test in tests {
            let mut found = self.nodes().filter(|id| test(&self.slots[id.index()]));
            match (found.next(), found.next()) {
                (Some(id), None) => return Ok(id),
                (Some(_), Some(_)) => return Err(FabricError::Ambiguous(name.into())),
                (None, _) => {}
            }
        }
        Err(FabricError::Unknown(name.into()))
    }

    /// The node `id`, if it is a `T`.
    #[inline]
    pub fn node<T: Node>(&self, id: NodeId) -> Option<&T> {
        (&*self.slots.get(id.index())?.node as &dyn Any).downcast_ref()
    }

    /// The node `id`, if it is a `T`. The next step runs it, in case the caller gave it work.
    #[inline]
    pub fn node_mut<T: Node>(&mut self, id: NodeId) -> Option<&mut T> {
        let node = (&mut *self.slots.get_mut(id.index())?.node as &mut dyn Any).downcast_mut()?;
        self.agenda.make_ready(id);
        Some(node)
    }

    /// Calls `action` on the node `id`, if it is a `T`, with the context that a step would give it.
    /// Unlike [`Fabric::node_mut`], this schedules the node only if its deadline then asks for it.
    #[inline]
    pub fn with_node<T: Node, R>(
        &mut self,
        id: NodeId,
        action: impl FnOnce(&mut T, &mut Context<'_>) -> R,
    ) -> Option<R> {
        self.network.now = self.now();
        let node = &mut *self.slots.get_mut(id.index())?.node as &mut dyn Any;
        let node: &mut T = node.downcast_mut()?;
        let result = action(
            node,
            &mut Context {
                network: &mut self.network,
                node: id,
            },
        );
        self.agenda.schedule(id, node.deadline(), self.network.now);
        Some(result)
    }

    pub(super) fn call(
        &mut self,
        id: NodeId,
        action: impl FnOnce(&mut dyn Node, &mut Context<'_>),
    ) {
        self.network.now = self.now();
        let node = &mut *self.slots[id.index()].node;
        action(
            node,
            &mut Context {
                network: &mut self.network,
                node: id,
            },
        );
        self.agenda.schedule(id, node.deadline(), self.network.now);
    }
}
