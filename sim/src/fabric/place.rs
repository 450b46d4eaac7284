//! Places for adapters, which hosts and virtual machines take and leave.

use tavor_ib::{Guid, Instant, PortNumber};

use super::{Context, Fabric, FabricError, Node, NodeId, Packet};

/// An adapter's place in a fabric: its cables, and who an adapter there must say it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The node that is there, whatever it is at the moment.
    pub node: NodeId,
    /// The node's name.
    pub name: String,
    /// The NodeDescription.
    pub description: String,
    /// The node GUID.
    pub guid: Guid,
    /// The system image GUID.
    pub system_guid: Guid,
    /// The GUIDs of ports 1 and 2.
    pub port_guids: [Guid; 2],
    /// Whether an adapter is attached.
    pub taken: bool,
}

impl Fabric {
    /// Every place, free or taken.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// Puts the adapter that `make` returns in the place with this name, description or node GUID,
    /// or with no name in the first free place.
    pub fn attach<T: Node>(
        &mut self,
        name: Option<&str>,
        make: impl FnOnce(&Place) -> T,
    ) -> Result<NodeId, FabricError> {
        let index = match name {
            Some(name) => self
                .place_of(self.find(name)?)
                .ok_or_else(|| FabricError::NoPlace(name.into()))?,
            None => self.first_free_place()?,
        };
        let place = &mut self.places[index];
        if place.taken {
            return Err(FabricError::PlaceTaken(place.name.clone()));
        }
        let (id, node) = (place.node, make(place));
        place.taken = true;
        self.replace(id, node).map(|()| id)
    }

    /// Drops the node `id`. Its links go down, and if it was in a place, that is free again.
    pub fn detach(&mut self, id: NodeId) -> Result<(), FabricError> {
        self.replace(id, Vacancy)?;
        if let Some(index) = self.place_of(id) {
            self.places[index].taken = false;
        }
        Ok(())
    }

    fn first_free_place(&self) -> Result<usize, FabricError> {
        let free = self.places.iter().position(|place| !place.taken);
        free.ok_or(FabricError::Full(self.places.len()))
    }

    fn place_of(&self, id: NodeId) -> Option<usize> {
        self.places
            .binary_search_by_key(&id, |place| place.node)
            .ok()
    }
}

/// What is left where a node was detached. It has no ports, so the cables there stay down.
pub(super) struct Vacancy;

impl Node for Vacancy {
    fn ports(&self) -> u8 {
        0
    }

    fn receive(&mut self, _: &mut Context<'_>, _: PortNumber, _: Packet) {}

    fn work(&mut self, _: &mut Context<'_>) {}

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn link_changed(&mut self, _: &mut Context<'_>, _: PortNumber, _: bool) {}
}
