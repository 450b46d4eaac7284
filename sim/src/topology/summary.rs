//! A topology in words.

use std::fmt::{self, Display, Formatter};

use tavor_ib::mad::subnet::NodeKind;

use super::{Device, Topology};

const KINDS: [(NodeKind, &str, &str); 3] = [
    (NodeKind::SWITCH, "switch", "switches"),
    (NodeKind::ADAPTER, "adapter", "adapters"),
    (NodeKind::ROUTER, "router", "routers"),
];

/// A line of totals, then a line for each node.
impl Display for Topology {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let of_kind = |kind| {
            (0..)
                .zip(&self.devices)
                .filter(move |(_, d)| d.identity.kind == kind)
        };
        for (kind, one, many) in KINDS {
            match of_kind(kind).count() {
                0 if kind == NodeKind::ROUTER => {}
                count => write!(f, "{count} {}, ", if count == 1 { one } else { many })?,
            }
        }
        let cables = self.cables.len();
        writeln!(f, "{cables} {}", if cables == 1 { "link" } else { "links" })?;

        let mut neighbours = vec![Vec::new(); self.devices.len()];
        for [one, other] in &self.cables {
            neighbours[one.device].push(other.device);
            neighbours[other.device].push(one.device);
        }
        let reached = self.reached_from_first_switch(&neighbours);
        for (kind, word, _) in KINDS {
            for (index, Device { name, identity }) in of_kind(kind) {
                let (guid, ports) = (identity.node_guid, identity.ports);
                let cabled = <[usize]>::len(&neighbours[index]);
                write!(
                    f,
                    "{word:7} {guid} {cabled:3} of {ports:<3} ports  {name:?}"
                )?;
                if identity.description != *name {
                    write!(f, "  {:?}", identity.description)?;
                }
                writeln!(
                    f,
                    "{}",
                    if reached[index] {
                        ""
                    } else {
                        "  (cut off from the first switch)"
                    }
                )?;
            }
        }
        Ok(())
    }
}

impl Topology {
    /// Which nodes a subnet manager on the first switch can find. With no switch, all count.
    fn reached_from_first_switch(&self, neighbours: &[Vec<usize>]) -> Vec<bool> {
        let mut frontier = Vec::from_iter(self.devices.iter().position(Device::is_switch));
        let mut reached = vec![frontier.is_empty(); self.devices.len()];
        while let Some(index) = frontier.pop() {
            if !std::mem::replace(&mut reached[index], true) && self.devices[index].is_switch() {
                frontier.extend(&neighbours[index]);
            }
        }
        reached
    }
}
