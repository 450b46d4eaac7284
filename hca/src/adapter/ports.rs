//! What the firmware's subnet agent knows of the ports, and how that changes.

use tavor_ib::mad::subnet::{Capabilities, GuidInfo, NodeInfo, PKeyTable, PortInfo, Smp};
use tavor_ib::mad::{Attribute, Method, Status, TransactionId};
use tavor_ib::verbs::{Event, PortAttributes};
use tavor_ib::{Gid, Guid, Lid, Mtu, PKey, PKeyIndex, PortNumber, Rate, ServiceLevel};
use zerocopy::IntoBytes;

use super::Hca;
use crate::card::{Card, Command};
use crate::error::{Error, ensure};
use crate::hw::control::{MadModifier, Opcode, SetPort, op};
use crate::platform::Platform;

/// The card raises no event for these, so the driver watches what the manager sets.
const CHANGES: [fn(PortNumber) -> Event; 5] = [
    Event::LidChanged,
    Event::GidChanged,
    Event::PKeysChanged,
    Event::ManagerChanged,
    Event::Reregister,
];

/// What the driver remembers of a port.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    lid: (Lid, u8),
    prefix: u64,
    pub(super) manager: (Lid, ServiceLevel),
    pkeys: [[PKey; PKeyTable::BLOCK]; 2],
    /// Which of [`CHANGES`] have yet to be reported.
    changes: [bool; CHANGES.len()],
}

impl Port {
    pub(super) const UNKNOWN: Self = Self {
        lid: (Lid::UNASSIGNED, 0),
        prefix: Gid::DEFAULT_PREFIX,
        manager: (Lid::UNASSIGNED, ServiceLevel::new(0)),
        pkeys: [[PKey(0); PKeyTable::BLOCK]; 2],
        changes: [false; CHANGES.len()],
    };

    pub(super) fn read_pkeys(
        &mut self,
        card: &mut Card<impl Platform>,
        port: PortNumber,
    ) -> Result<(), Error> {
        let blocks = usize::from(card.plan.card.pkeys).div_ceil(PKeyTable::BLOCK);
        for (block, keys) in self.pkeys.iter_mut().take(blocks).enumerate() {
            *keys = card
                .query::<PKeyTable>(port, block as u32)?
                .keys
                .map(|key| key.get());
        }
        Ok(())
    }

    pub(super) fn pkey(&self, index: PKeyIndex) -> Option<PKey> {
        self.pkeys
            .as_flattened()
            .get(usize::from(index.get()))
            .copied()
    }

    /// Notes a Set that the firmware has accepted with `reply`.
    pub(super) fn note(&mut self, request: &Smp, reply: &Smp) {
        let [lid, gid, pkeys, manager, reregister] = &mut self.changes;
        match request.header.attribute.get() {
            PortInfo::ID => {
                let info: PortInfo = reply.read();
                let lids = (info.lid.get(), info.status.lmc());
                let master = (info.manager_lid.get(), info.control.manager_service_level());
                *lid |= core::mem::replace(&mut self.lid, lids) != lids;
                *gid |= core::mem::replace(&mut self.prefix, info.prefix.get()) != self.prefix;
                *manager |= core::mem::replace(&mut self.manager, master) != master;
                *reregister |= request.read::<PortInfo>().timing.client_reregister();
            }
            PKeyTable::ID => {
                let keys = reply.read::<PKeyTable>().keys.map(|key| key.get());
                if let Some(block) = self
                    .pkeys
                    .get_mut(request.header.modifier.get() as u16 as usize)
                {
                    *pkeys |= core::mem::replace(block, keys) != keys;
                }
            }
            GuidInfo::ID => *gid = true,
            _ => {}
        }
    }

    #[inline]
    pub(super) fn has_changed(&self) -> bool {
        self.changes != [false; CHANGES.len()]
    }

    pub(super) fn take_change(&mut self, port: PortNumber) -> Option<Event> {
        let mut changes = self.changes.iter_mut().zip(CHANGES);
        changes.find_map(|(changed, event)| core::mem::take(changed).then(|| event(port)))
    }
}

impl<P: Platform> Card<P> {
    /// Asks the firmware's subnet agent for an attribute.
    fn query<A: Attribute>(&mut self, port: PortNumber, modifier: u32) -> Result<A, Error> {
        let request = Smp::new(Method::GET, A::ID, modifier, TransactionId(0));
        let mut reply = Smp::default();
        self.ask_agent(port, &request, &mut reply)?;
        Ok(reply.read())
    }

    fn ask_agent(&mut self, port: PortNumber, request: &Smp, reply: &mut Smp) -> Result<(), Error> {
        ensure(self.plan.card.has_port(port), Error::InvalidArgument)?;
        let modifier = MadModifier::new().with_port(port).into_bits().get();
        let command = Command::new(Opcode::MAD_IFC, modifier).op(op::SKIP_MKEY | op::SKIP_BKEY);
        self.firmware
            .exchange(command, request.bytes(), reply.bytes_mut())?;
        ensure(
            reply.status() == Status::OK,
            Error::BadAnswer(Opcode::MAD_IFC),
        )
    }

    pub(super) fn node_guid(&mut self) -> Result<Guid, Error> {
        Ok(self.query::<NodeInfo>(PortNumber::ONE, 0)?.node_guid.get())
    }

    fn port_info(&mut self, port: PortNumber) -> Result<PortInfo, Error> {
        self.query(port, port.0.into())
    }

    fn guid(&mut self, port: PortNumber, index: u8) -> Result<Guid, Error> {
        let index = usize::from(index);
        let block: GuidInfo = self.query(port, (index / GuidInfo::BLOCK) as u32)?;
        Ok(block.guids[index % GuidInfo::BLOCK].get())
    }

    pub(super) fn gid(&mut self, port: PortNumber, index: u8) -> Result<Gid, Error> {
        ensure(index < self.plan.card.gids, Error::InvalidArgument)?;
        Ok(Gid::new(
            self.port_info(port)?.prefix.get(),
            self.guid(port, index)?,
        ))
    }
}

impl<P: Platform> Hca<P> {
    /// The state of a port, as the firmware has it now (`ibv_query_port`).
    pub fn query_port(&mut self, port: PortNumber) -> Result<PortAttributes, Error> {
        let info = self.card.port_info(port)?;
        Ok(PortAttributes {
            state: info.state(),
            lid: info.lid.get(),
            lmc: info.status.lmc(),
            gid: Gid::new(info.prefix.get(), self.card.guid(port, 0)?),
            manager_lid: info.manager_lid.get(),
            manager_service_level: info.control.manager_service_level(),
            subnet_timeout: info.timing.subnet_timeout(),
            mtu: info.control.neighbor_mtu().unwrap_or(Mtu::Bytes256),
            rate: info.rate().unwrap_or(Rate::SDR_1X),
            gids: self.card.plan.card.gids,
            pkeys: self.card.plan.card.pkeys,
        })
    }

    /// A slot of a port's GID table (`ibv_query_gid`).
    pub fn query_gid(&mut self, port: PortNumber, index: u8) -> Result<Gid, Error> {
        self.card.gid(port, index)
    }

    /// A slot of a port's partition table (`ibv_query_pkey`). This needs no command.
    pub fn query_pkey(&self, port: PortNumber, index: PKeyIndex) -> Result<PKey, Error> {
        let card = &self.card.plan.card;
        let known = self
            .management
            .port(port)
            .filter(|_| card.has_port(port) && index.get() < card.pkeys);
        known
            .and_then(|port| port.pkey(index))
            .ok_or(Error::InvalidArgument)
    }

    /// Changes the optional features that a port tells the subnet manager of (`ib_modify_port`).
    pub fn set_capabilities(
        &mut self,
        port: PortNumber,
        set: Capabilities,
        clear: Capabilities,
    ) -> Result<(), Error> {
        let mut mailbox = SetPort::default();
        let now = self.card.port_info(port)?.capabilities.get();
        mailbox.capabilities = now.difference(clear).union(set).bits().into();
        let command = Command::new(Opcode::SET_IB, port.0.into());
        self.card.firmware.give(command, mailbox.as_bytes())
    }
}
