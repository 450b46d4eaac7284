//! What the firmware's subnet agent knows of the ports, and how that changes.

use core::mem::replace;

use tavor_ib::mad::subnet::{Capabilities, GuidInfo, NodeInfo, PKeyTable, PortInfo, Smp};
use tavor_ib::mad::{Attribute, AttributeId, Method, Status, TransactionId};
use tavor_ib::verbs::{Event, PortAttributes};
use tavor_ib::{Gid, Guid, Lid, Mtu, PKey, PKeyIndex, PortNumber, Rate, ServiceLevel};
use zerocopy::IntoBytes;

use super::Hca;
use crate::card::{Card, Command};
use crate::error::{Error, ensure};
use crate::hw::control::{MadModifier, Opcode, SetPort, op};
use crate::platform::Platform;

/// The card raises no event for these, so the driver watches what the manager sets.
#[derive(Clone, Copy)]
enum Change {
    Lid,
    Gid,
    PKeys,
    Manager,
    Reregister,
}

impl Change {
    fn mark(self, changes: &mut u8) {
        *changes |= 1 << self as u8;
    }

    /// Brings what is `known` up to date, and marks any difference.
    #[inline(never)]
    fn track(self, changes: &mut u8, known: &mut [u8], now: &[u8]) {
        for (known, &now) in known.iter_mut().zip(now) {
            if replace(known, now) != now {
                self.mark(changes);
            }
        }
    }
}

/// The data of an SMP.
type Block = [u8; size_of::<PKeyTable>()];

/// What the driver remembers of a port, in the byte order of the wire.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Port {
    /// A bit for each [`Change`] that has yet to be reported.
    changes: u8,
    /// Its LID and LMC.
    lid: [u8; 3],
    prefix: [u8; 8],
    /// The manager's LID and service level.
    manager: [u8; 3],
    pkeys: [Block; 2],
}

impl Port {
    pub(super) const UNKNOWN: Self = Self {
        lid: [0; _],
        prefix: Gid::DEFAULT_PREFIX.to_be_bytes(),
        manager: [0; _],
        pkeys: [[0; _]; 2],
        changes: 0,
    };

    pub(super) fn read_pkeys(
        &mut self,
        card: &mut Card<impl Platform>,
        port: PortNumber,
    ) -> Result<(), Error> {
        let blocks = usize::from(card.plan.card.pkeys).div_ceil(PKeyTable::BLOCK);
        let reply = &mut Smp::default();
        for block in 0..blocks.min(self.pkeys.len()) {
            card.query(port, PKeyTable::ID, block as u32, reply)?;
            self.pkeys[block] = reply.data;
        }
        Ok(())
    }

    pub(super) fn pkey(&self, index: PKeyIndex) -> Option<PKey> {
        let keys = self.pkeys.as_flattened().as_chunks().0;
        Some(PKey(u16::from_be_bytes(
            *keys.get(usize::from(index.get()))?,
        )))
    }

    /// The way to the subnet manager.
    pub(super) fn manager(&self) -> (Lid, ServiceLevel) {
        let [high, low, level] = self.manager;
        (
            Lid(u16::from_be_bytes([high, low])),
            ServiceLevel::new(level),
        )
    }

    /// Notes a Set that the firmware has accepted with `reply`.
    pub(super) fn note(&mut self, request: &Smp, reply: &Smp) {
        let changes = &mut self.changes;
        match request.header.attribute.get() {
            PortInfo::ID => {
                let info: PortInfo = reply.read();
                let with = |lid: Lid, detail| {
                    let [high, low] = lid.0.to_be_bytes();
                    [high, low, detail]
                };
                let lid = with(info.lid.get(), info.status.lmc());
                let manager = with(
                    info.manager_lid.get(),
                    info.control.manager_service_level().get(),
                );
                Change::Lid.track(changes, &mut self.lid, &lid);
                Change::Gid.track(changes, &mut self.prefix, info.prefix.as_bytes());
                Change::Manager.track(changes, &mut self.manager, &manager);
                if request.read::<PortInfo>().timing.client_reregister() {
                    Change::Reregister.mark(changes);
                }
            }
            PKeyTable::ID => {
                let index = request.header.modifier.get() as u16;
                if let Some(block) = self.pkeys.get_mut(usize::from(index)) {
                    Change::PKeys.track(changes, block, &reply.data);
                }
            }
            GuidInfo::ID => Change::Gid.mark(changes),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn has_changed(&self) -> bool {
        self.changes != 0
    }

    /// Takes the first of its changes, of which there is one.
    pub(super) fn take_change(&mut self, port: PortNumber) -> Event {
        let first = self.changes.trailing_zeros();
        self.changes &= self.changes.wrapping_sub(1);
        match first {
            _ if first == Change::Lid as u32 => Event::LidChanged(port),
            _ if first == Change::Gid as u32 => Event::GidChanged(port),
            _ if first == Change::PKeys as u32 => Event::PKeysChanged(port),
            _ if first == Change::Manager as u32 => Event::ManagerChanged(port),
            _ => Event::Reregister(port),
        }
    }
}

impl<P: Platform> Card<P> {
    /// Asks the firmware's subnet agent for an attribute.
    fn query(
        &mut self,
        port: PortNumber,
        attribute: AttributeId,
        modifier: u32,
        reply: &mut Smp,
    ) -> Result<(), Error> {
        ensure(self.plan.card.has_port(port), Error::InvalidArgument)?;
        let request = Smp::new(Method::GET, attribute, modifier, TransactionId(0));
        let modifier = MadModifier::new().with_port(port).into_bits().get();
        let command = Command::new(Opcode::MAD_IFC, modifier).op(op::SKIP_MKEY | op::SKIP_BKEY);
        self.firmware
            .exchange(command, request.bytes(), Some(reply.bytes_mut()))?;
        ensure(
            reply.status() == Status::OK,
            Error::BadAnswer(Opcode::MAD_IFC),
        )
    }

    pub(super) fn node_guid(&mut self) -> Result<Guid, Error> {
        let reply = &mut Smp::default();
        self.query(PortNumber::ONE, NodeInfo::ID, 0, reply)?;
        Ok(reply.read::<NodeInfo>().node_guid.get())
    }

    /// The caller lends room for the `reply`, so that only one is on the stack.
    #[inline(always)]
    fn port_info(&mut self, port: PortNumber, reply: &mut Smp) -> Result<PortInfo, Error> {
        self.query(port, PortInfo::ID, port.0.into(), reply)?;
        Ok(reply.read())
    }

    #[inline(always)]
    fn guid(&mut self, port: PortNumber, index: usize, reply: &mut Smp) -> Result<Guid, Error> {
        self.query(port, GuidInfo::ID, (index / GuidInfo::BLOCK) as u32, reply)?;
        Ok(reply.read::<GuidInfo>().guids[index % GuidInfo::BLOCK].get())
    }

    /// Sets `gid` to a slot of a port's table.
    pub(super) fn read_gid(
        &mut self,
        port: PortNumber,
        index: u8,
        gid: &mut Gid,
    ) -> Result<(), Error> {
        ensure(index < self.plan.card.gids, Error::InvalidArgument)?;
        let reply = &mut Smp::default();
        let prefix = self.port_info(port, reply)?.prefix.get();
        *gid = Gid::new(prefix, self.guid(port, index.into(), reply)?);
        Ok(())
    }
}

impl<P: Platform> Hca<P> {
    /// The state of a port, as the firmware has it now (`ibv_query_port`).
    pub fn query_port(&mut self, port: PortNumber) -> Result<PortAttributes, Error> {
        let reply = &mut Smp::default();
        let guid = self.card.guid(port, 0, reply)?;
        let info = self.card.port_info(port, reply)?;
        Ok(PortAttributes {
            state: info.state(),
            lid: info.lid.get(),
            lmc: info.status.lmc(),
            gid: Gid::new(info.prefix.get(), guid),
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
        let mut gid = Gid::ZERO;
        self.card.read_gid(port, index, &mut gid)?;
        Ok(gid)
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
        let info = self.card.port_info(port, &mut Smp::default())?;
        let now = info.capabilities.get();
        mailbox.capabilities = now.difference(clear).union(set).bits().into();
        let command = Command::new(Opcode::SET_IB, port.0.into());
        self.card.firmware.give(command, mailbox.as_bytes())
    }
}
