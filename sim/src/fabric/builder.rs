//! Building a whole fabric in a few lines.

use std::path::PathBuf;

use tavor_ib::mad::subnet::NodeKind;
use tavor_ib::{Guid, PKey};

use super::place::Vacancy;
use super::{Fabric, FabricError, NodeId, Place};
use crate::agent::{BareAdapter, Identity};
use crate::manager::{Config, Manager, Partition};
use crate::switch::Switch;
use crate::topology::{Device, Topology};

/// An adapter's table holds 64 keys, one of them the default partition's.
pub(super) const MAX_PARTITIONS: usize = 63;

/// The choices for a new fabric. Unless told otherwise, it has one switch, places for eight
/// adapters, the built-in subnet manager, seed 0, and no loss.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    layout: Layout,
    manager: Option<Config>,
    partitions: Vec<PKey>,
    loss: f64,
    seed: u64,
    capture: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Layout {
    Places(usize),
    Topology(Topology),
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            layout: Layout::Places(8),
            manager: Some(Config::default()),
            partitions: Vec::new(),
            loss: 0.0,
            seed: 0,
            capture: None,
        }
    }
}

impl Builder {
    /// Lays the fabric out as a [`Topology::star`] of `count` empty places.
    pub fn places(self, count: usize) -> Self {
        Self {
            layout: Layout::Places(count),
            ..self
        }
    }

    /// Lays the fabric out as `topology`. Each adapter is a place, and until a host takes it, it
    /// answers management queries and nothing else.
    pub fn topology(self, topology: Topology) -> Self {
        Self {
            layout: Layout::Topology(topology),
            ..self
        }
    }

    /// Whether the built-in subnet manager runs, on the first switch. Without it, ports stay in Init
    /// until a host runs a manager of its own.
    pub fn manager(self, built_in: bool) -> Self {
        Self {
            manager: built_in.then(|| self.manager.clone().unwrap_or_default()),
            ..self
        }
    }

    /// Runs the built-in subnet manager with these settings.
    pub fn manager_config(self, config: Config) -> Self {
        Self {
            manager: Some(config),
            ..self
        }
    }

    /// Has the built-in manager make every port a full member of one more partition.
    pub fn partition(mut self, key: PKey) -> Self {
        self.partitions.push(key);
        self
    }

    /// Loses this share of all packets.
    pub fn loss(self, rate: f64) -> Self {
        Self { loss: rate, ..self }
    }

    /// Picks the interleaving, and which packets are lost.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Writes every packet to a new file. [`Fabric::finish_capture`] tells whether that went well.
    pub fn capture(self, path: impl Into<PathBuf>) -> Self {
        Self {
            capture: Some(path.into()),
            ..self
        }
    }

    /// Makes the fabric. It has not been stepped, so no port is Active yet.
    pub fn build(self) -> Result<Fabric, FabricError> {
        let mut manager = self.configure_manager()?.map(Manager::new);
        let (topology, is_populated) = match self.layout {
            Layout::Topology(topology) => (topology, true),
            Layout::Places(n) => (
                Topology::star(n).ok_or(FabricError::TooManyPlaces(n))?,
                false,
            ),
        };

        let mut fabric = Fabric::new(self.seed);
        let mut ids = Vec::new();
        for device in topology.devices() {
            let id = match manager.take_if(|_| device.is_switch()) {
                Some(manager) => fabric.add_manager(device, manager),
                None => fabric.add_device(device, is_populated)?,
            };
            let Identity {
                node_guid,
                description,
                ..
            } = &device.identity;
            fabric.slots[id.index()].aliases = Some((*node_guid, description.clone()));
            ids.push(id);
        }
        if manager.is_some() {
            return Err(FabricError::NoSwitch);
        }
        for cable in topology.cables() {
            let [one, other] = cable.map(|socket| ids[socket.device].port(socket.port));
            fabric.connect(one, other)?;
        }
        fabric.set_loss(self.loss)?;
        // Last, so that no other error can cost the user an older file of that name.
        if let Some(path) = self.capture {
            fabric.capture(path)?;
        }
        Ok(fabric)
    }

    fn configure_manager(&self) -> Result<Option<Config>, FabricError> {
        if self.partitions.len() > MAX_PARTITIONS {
            return Err(FabricError::TooManyPartitions);
        }
        let mut config = self.manager.clone();
        for &key in &self.partitions {
            let config = config.as_mut().ok_or(FabricError::UnmanagedPartition)?;
            if !key.is_valid() {
                return Err(FabricError::Partition(key));
            }
            config.partitions.push(Partition::full(key));
        }
        Ok(config)
    }
}

impl Fabric {
    /// Begins to describe a fabric with switches, places for adapters and a subnet manager.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The built-in subnet manager, if the fabric was built with it.
    pub fn manager(&self) -> Option<&Manager> {
        self.node::<Switch>(self.manager?)?.resident()
    }

    /// The same, to stop, restart or reconfigure.
    pub fn manager_mut(&mut self) -> Option<&mut Manager> {
        self.node_mut::<Switch>(self.manager?)?.resident_mut()
    }

    fn add_manager(&mut self, switch: &Device, manager: Manager) -> NodeId {
        let id = self.add(
            &switch.name,
            Switch::new(&switch.identity).with_resident(manager),
        );
        *self.manager.insert(id)
    }

    fn add_device(&mut self, device: &Device, is_populated: bool) -> Result<NodeId, FabricError> {
        let Device { name, identity } = device;
        if device.is_switch() {
            return Ok(self.add(name, Switch::new(identity)));
        }
        let node = self.add(name, BareAdapter::new(identity));
        if !is_populated {
            self.replace(node, Vacancy)?;
        }
        if identity.kind == NodeKind::ADAPTER {
            let first = identity.port_guids[0];
            let second = identity.port_guids.get(1).copied();
            self.places.push(Place {
                node,
                name: name.clone(),
                description: identity.description.clone(),
                guid: identity.node_guid,
                system_guid: identity.system_guid,
                port_guids: [first, second.unwrap_or(Guid(first.0.wrapping_add(1)))],
                taken: false,
            });
        }
        Ok(node)
    }
}
