//! Records of what the subnet is made of.

use tavor_ib::mad::admin::{
    ForwardingRecord, LinkRecord, NodeRecord, PKeyTableRecord, PortInfoRecord, SaMad, SmInfoRecord,
    SwitchInfoRecord,
};
use tavor_ib::mad::subnet::{PKeyTable, PortInfo};
use tavor_ib::mad::{Attribute, Status};

use super::query::{Pattern, Table};
use crate::manager::Manager;
use crate::manager::subnet::{Peer, Switch};

// The width of each component in bits. Those past the end of a list are not compared.
const NODE: &[u16] = &[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512];
const PORT: &[u16] = &[
    16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8, 8,
    8, 4, 4, 3, 5, 4,
];
const LINK: &[u16] = &[16, 8, 8, 16];
const PKEY_TABLE: &[u16] = &[16, 16, 8];
const LID_AND_BLOCK: &[u16] = &[16, 16];
const LID: &[u16] = &[16];

/// The component of a port's capability mask.
const CAPABILITIES: u64 = 1 << 7;
/// In the modifier: a port matches if it has the capabilities given, whatever else it has.
const AT_LEAST: u32 = 1 << 31;

impl Manager {
    pub(super) fn inventory(&self, request: &SaMad) -> Result<Table, Status> {
        let switches = self.subnet.switches.iter().map(|(_, switch)| switch);
        match request.header.attribute.get() {
            NodeRecord::ID => Table::matching(request, NODE, self.node_records()),
            PortInfoRecord::ID => self.port_records(request),
            LinkRecord::ID => Table::matching(request, LINK, self.link_records()),
            PKeyTableRecord::ID => Table::matching(request, PKEY_TABLE, self.pkey_records()),
            SwitchInfoRecord::ID => {
                Table::matching(request, LID, switches.filter_map(switch_record))
            }
            ForwardingRecord::ID => Table::matching(
                request,
                LID_AND_BLOCK,
                switches.flat_map(forwarding_records),
            ),
            SmInfoRecord::ID => {
                let own = SmInfoRecord {
                    lid: self.own_lid().into(),
                    reserved: [0; 2],
                    info: self.sm_info(),
                };
                Table::matching(request, LID, [own])
            }
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn node_records(&self) -> impl Iterator<Item = NodeRecord> {
        self.subnet.ends().filter_map(|(_, end)| {
            Some(NodeRecord {
                lid: end.lid.into(),
                reserved: [0; 2],
                info: end.node,
                description: end.description?,
            })
        })
    }

    fn port_records(&self, request: &SaMad) -> Result<Table, Status> {
        let ends = self
            .subnet
            .ends()
            .map(|(_, end)| (end.lid, end.number(), end.info));
        let cabled = self.subnet.ports().map(|(at, port)| {
            (
                self.subnet.switches[at.switch.0].end.lid,
                at.port,
                port.info,
            )
        });
        let records = ends.chain(cabled).filter_map(|(lid, port, info)| {
            let info = PortInfo {
                management_key: 0.into(),
                ..info?
            };
            Some(PortInfoRecord {
                lid: lid.into(),
                port: port.into(),
                options: 0,
                info,
            })
        });

        let mut components = request.components.get();
        let mut needed = Default::default();
        if components & CAPABILITIES != 0 && request.header.modifier.get() & AT_LEAST != 0 {
            components &= !CAPABILITIES;
            needed = request.read::<PortInfoRecord>().info.capabilities.get();
        }
        let pattern = Pattern::new(request, components, PORT);
        Table::of(records.filter(|record| {
            pattern.matches(record) && record.info.capabilities.get().contains(needed)
        }))
    }

    fn link_records(&self) -> impl Iterator<Item = LinkRecord> {
        let lid = |slot: usize| self.subnet.switches[slot].end.lid;
        self.subnet.ports().flat_map(move |(at, port)| {
            let near = (lid(at.switch.0), at.port);
            // A link between switches is listed again from its other end.
            let directions = match &port.peer {
                Peer::Unknown => [None, None],
                Peer::Switch(far) => [Some((near, (lid(far.switch.0), far.port))), None],
                Peer::Adapter(end) => {
                    let far = (end.lid, end.number());
                    [Some((near, far)), Some((far, near))]
                }
            };
            directions
                .into_iter()
                .flatten()
                .map(|(from, to)| LinkRecord {
                    from_lid: from.0.into(),
                    from_port: from.1.into(),
                    to_port: to.1.into(),
                    to_lid: to.0.into(),
                    reserved: [0; 2],
                })
        })
    }

    fn pkey_records(&self) -> impl Iterator<Item = PKeyTableRecord> {
        self.subnet.ends().flat_map(|(_, end)| {
            (0u16..)
                .zip(&end.pkeys)
                .map(move |(block, keys)| PKeyTableRecord {
                    lid: end.lid.into(),
                    block: block.into(),
                    port: end.number().into(),
                    reserved: [0; 3],
                    table: PKeyTable {
                        keys: keys.map(Into::into),
                    },
                })
        })
    }
}

fn switch_record(switch: &Switch) -> Option<SwitchInfoRecord> {
    Some(SwitchInfoRecord {
        lid: switch.end.lid.into(),
        reserved: [0; 2],
        info: switch.info?,
    })
}

fn forwarding_records(switch: &Switch) -> impl Iterator<Item = ForwardingRecord> {
    switch
        .unicast
        .iter()
        .map(|(block, &table)| ForwardingRecord {
            lid: switch.end.lid.into(),
            block: (block as u16).into(),
            reserved: [0; 4],
            table,
        })
}
