//! The forwarding tables, and the attributes through which a manager reads and writes them.

use tavor_ib::mad::subnet::{LinearForwardingTable, MulticastForwardingTable, Smp, SwitchInfo};
use tavor_ib::mad::{Attribute, Method, Status};
use tavor_ib::{Lid, PortNumber};

const NO_ROUTE: u8 = LinearForwardingTable::NO_ROUTE;
const RUN: usize = MulticastForwardingTable::RUN;
const LINEAR_CAPACITY: u16 = Lid::FIRST_MULTICAST.0;
const MULTICAST_CAPACITY: u16 = 1024;

/// The ports of one multicast LID, in runs of 16.
type Members = [u16; 256 / RUN];

/// Both tables grow only as far as they are written.
#[derive(Debug)]
pub(super) struct Tables {
    info: SwitchInfo,
    ports: u8,
    linear: Vec<u8>,
    multicast: Vec<Members>,
}

impl Tables {
    pub(super) fn new(ports: u8) -> Self {
        let info = SwitchInfo {
            linear_capacity: LINEAR_CAPACITY.into(),
            multicast_capacity: MULTICAST_CAPACITY.into(),
            ..SwitchInfo::default()
        };
        Self {
            info,
            ports,
            linear: Vec::new(),
            multicast: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn unicast(&self, lid: Lid) -> Option<PortNumber> {
        let port = *self.linear.get(usize::from(lid.0))?;
        (port != NO_ROUTE && lid <= self.info.linear_top.get()).then_some(PortNumber(port))
    }

    pub(super) fn multicast(&self, lid: Lid) -> impl Iterator<Item = PortNumber> + use<> {
        let index = usize::from(lid.0.wrapping_sub(Lid::FIRST_MULTICAST.0));
        let members = self.multicast.get(index).copied().unwrap_or_default();
        let is_member = move |port: usize| members[port / RUN] >> (port % RUN) & 1 != 0;
        (0..=self.ports)
            .filter(move |&port| is_member(port.into()))
            .map(PortNumber)
    }

    pub(super) fn note_link_change(&mut self) {
        self.info.status.set_port_state_change(true);
    }

    /// Carries out a Get or Set, if it is of a switch's own attribute.
    pub(super) fn answer(&mut self, smp: &mut Smp) -> Option<Status> {
        let is_set = smp.header.method == Method::SET;
        let outcome = match smp.header.attribute.get() {
            SwitchInfo::ID => self.switch_info(smp, is_set),
            LinearForwardingTable::ID => self.linear_block(smp, is_set),
            MulticastForwardingTable::ID => self.multicast_block(smp, is_set),
            _ => return None,
        };
        Some(outcome.map_or(Status::INVALID_FIELD, |()| Status::OK))
    }

    fn switch_info(&mut self, smp: &mut Smp, is_set: bool) -> Option<()> {
        let wanted: SwitchInfo = smp.read();
        let is_valid = !is_set || wanted.linear_top.get().0 < LINEAR_CAPACITY;
        if is_set && is_valid {
            self.info.linear_top = wanted.linear_top;
            self.info.status.set_lifetime(wanted.status.lifetime());
            if wanted.status.port_state_change() {
                self.info.status.set_port_state_change(false);
            }
        }
        smp.write(&self.info);
        is_valid.then_some(())
    }

    fn linear_block(&mut self, smp: &mut Smp, is_set: bool) -> Option<()> {
        const BLOCK: usize = LinearForwardingTable::BLOCK;
        let block = smp.header.modifier.get() as usize;
        let start = (block < usize::from(LINEAR_CAPACITY) / BLOCK).then(|| block * BLOCK)?;
        if is_set {
            self.linear
                .resize(self.linear.len().max(start + BLOCK), NO_ROUTE);
            let wanted: LinearForwardingTable = smp.read();
            self.linear[start..][..BLOCK].copy_from_slice(&wanted.ports);
        }
        let stored = self.linear.get(start..).and_then(<[u8]>::first_chunk);
        smp.write(&LinearForwardingTable {
            ports: *stored.unwrap_or(&[NO_ROUTE; BLOCK]),
        });
        Some(())
    }

    fn multicast_block(&mut self, smp: &mut Smp, is_set: bool) -> Option<()> {
        const BLOCK: usize = MulticastForwardingTable::BLOCK;
        let (block, run) = MulticastForwardingTable::locate(smp.header.modifier.get());
        let (start, run) = (usize::from(block) * BLOCK, usize::from(run));
        let last_port_in_run = usize::from(self.ports).checked_sub(run * RUN)?.min(RUN - 1);
        if start >= MULTICAST_CAPACITY.into() {
            return None;
        }
        let mut table: MulticastForwardingTable = smp.read();
        if is_set {
            self.multicast
                .resize(self.multicast.len().max(start + BLOCK), Members::default());
            let real_ports = u16::MAX >> (RUN - 1 - last_port_in_run);
            for (members, mask) in self.multicast[start..].iter_mut().zip(table.masks) {
                members[run] = mask.get() & real_ports;
            }
        }
        for (index, mask) in (start..).zip(&mut table.masks) {
            mask.set(self.multicast.get(index).map_or(0, |members| members[run]));
        }
        smp.write(&table);
        Some(())
    }
}
