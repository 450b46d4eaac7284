//! The plain fabric that needs no file.

use tavor_ib::{Guid, PortNumber};

use super::{Device, Socket, Topology};
use crate::agent::Identity;

const ADAPTERS_PER_SWITCH: usize = 100;
/// The ports of an InfiniScale III.
const LEAST_PORTS: usize = 24;
const FIRST_GUID: u64 = 0x0002_c902_0000_0000;
const FIRST_SWITCH_GUID: u64 = 0x0002_c902_0040_0000;

impl Topology {
    /// The most adapters in a [`Topology::star`].
    pub const MAX_STAR: usize = 24_000;

    /// The adapters `host1`, `host2` and so on, each with both ports on the switch `switch`. More
    /// than 100 are spread over `leaf1`, `leaf2` and so on, which hang from it. `None` if there are
    /// more than [`Topology::MAX_STAR`].
    pub fn star(adapters: usize) -> Option<Self> {
        if adapters > Self::MAX_STAR {
            return None;
        }
        let mut star = Self {
            devices: Vec::new(),
            cables: Vec::new(),
        };
        let leaves = adapters.div_ceil(ADAPTERS_PER_SWITCH);
        let is_flat = leaves <= 1;
        star.add_switch("switch".into(), if is_flat { 2 * adapters } else { leaves });
        for leaf in (1..=leaves).filter(|_| !is_flat) {
            let uplink = 2 * ADAPTERS_PER_SWITCH + 1;
            star.add_switch(format!("leaf{leaf}"), uplink);
            star.cables.push([socket(0, leaf), socket(leaf, uplink)]);
        }
        for index in 0..adapters {
            let name = format!("host{}", index + 1);
            let guid = Guid(FIRST_GUID + 0x10 * (index as u64 + 1));
            let switch = if is_flat {
                0
            } else {
                1 + index / ADAPTERS_PER_SWITCH
            };
            let first = 2 * (index % ADAPTERS_PER_SWITCH);
            let cable = |port| {
                [
                    socket(switch, first + port),
                    socket(star.devices.len(), port),
                ]
            };
            star.cables.extend([1, 2].map(cable));
            star.devices.push(Device {
                identity: Identity::adapter(guid, 2, &name),
                name,
            });
        }
        Some(star)
    }

    fn add_switch(&mut self, name: String, ports: usize) {
        let guid = Guid(FIRST_SWITCH_GUID + self.devices.len() as u64);
        let identity = Identity::switch(guid, ports.max(LEAST_PORTS) as u8, &name);
        self.devices.push(Device { name, identity });
    }
}

fn socket(device: usize, port: usize) -> Socket {
    Socket {
        device,
        port: PortNumber(port as u8),
    }
}
