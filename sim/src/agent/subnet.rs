//! The subnet management agent.

use tavor_ib::mad::subnet::{
    GuidInfo, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVlTable, SmInfo, Smp,
    VlArbitrationTable,
};
use tavor_ib::mad::{Attribute, AttributeId, Be, Method, Status, Wire};
use tavor_ib::{Duration, Instant, PortNumber};

use super::{Agent, Port};

/// Mellanox's extension of PortInfo. Managers ask it of the later devices that a topology can name.
const VENDOR_PORT_INFO: AttributeId = AttributeId(0xff90);

/// What an M_Key check lets through.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Full,
    KeyHidden,
    Denied,
}

impl Agent {
    pub(super) fn answer_subnet(
        &mut self,
        now: Instant,
        arrival: PortNumber,
        smp: &mut Smp,
        check_key: bool,
        extension: impl FnOnce(&mut Smp) -> Option<Status>,
    ) -> bool {
        let header = smp.header;
        let attribute = header.attribute.get();
        let is_ours = matches!(
            header.method,
            Method::GET | Method::SET | Method::TRAP_REPRESS
        );
        if !is_ours || attribute == SmInfo::ID {
            return false;
        }
        let access = match self.port_mut(self.addressed(arrival)) {
            Some(port) if check_key => port.check_key(now, smp),
            _ => Access::Full,
        };
        if access == Access::Denied {
            return false;
        }
        if header.method == Method::TRAP_REPRESS {
            self.traps.repress(header.transaction.get());
            return false;
        }

        let is_get = header.method == Method::GET;
        let outcome = match attribute {
            _ if !header.has_known_version() => Err(Status::BAD_VERSION),
            NodeDescription::ID if is_get => {
                smp.write(&self.description);
                Ok(())
            }
            NodeInfo::ID if is_get => self.node_info(arrival, smp),
            PortInfo::ID => self.port_info(arrival, smp, access),
            GuidInfo::ID => self.guid_info(arrival, smp),
            PKeyTable::ID => self.pkey_table(arrival, smp),
            SlToVlTable::ID => self.lane_table(arrival, smp),
            VlArbitrationTable::ID => self.arbitration_table(arrival, smp),
            VENDOR_PORT_INFO if is_get => {
                // None of the vendor's own speeds is supported.
                smp.data = [0; _];
                Ok(())
            }
            _ => Err(extension(smp).unwrap_or(Status::UNSUPPORTED_ATTRIBUTE)),
        };
        smp.header.respond(outcome.err().unwrap_or(Status::OK));
        true
    }

    /// The port that a request means by `number`: on an adapter, 0 is the one that it came in by.
    pub(super) fn named(&self, arrival: PortNumber, number: PortNumber) -> PortNumber {
        if number.0 == 0 {
            self.addressed(arrival)
        } else {
            number
        }
    }

    /// The port whose table is meant: a switch's is named in the modifier, an adapter's never is.
    fn table_owner(&mut self, arrival: PortNumber, number: u32) -> Result<&mut Port, Status> {
        let number = if self.is_switch() {
            u8::try_from(number).ok()
        } else {
            Some(arrival.0)
        };
        let port = number.and_then(|number| self.port_mut(PortNumber(number)));
        port.ok_or(Status::INVALID_FIELD)
    }

    fn node_info(&mut self, arrival: PortNumber, smp: &mut Smp) -> Result<(), Status> {
        let info = self.info;
        let port = self.table_owner(arrival, 0)?;
        smp.write(&NodeInfo {
            port_guid: port.guid().into(),
            partition_capacity: (port.pkeys.len() as u16).into(),
            local_port: arrival.into(),
            ..info
        });
        Ok(())
    }

    fn port_info(
        &mut self,
        arrival: PortNumber,
        smp: &mut Smp,
        access: Access,
    ) -> Result<(), Status> {
        // The top bit only says that the manager knows of extended speeds.
        let number = u8::try_from(smp.header.modifier.get() & !(1 << 31));
        let number = self.named(arrival, PortNumber(number.or(Err(Status::INVALID_FIELD))?));
        let wanted: PortInfo = smp.read();
        let is_set = smp.header.method == Method::SET;
        let outcome = if is_set {
            self.set_port_info(number, &wanted)
        } else {
            Ok(())
        };

        let mut info = self.port(number).ok_or(Status::INVALID_FIELD)?.info;
        info.local_port.set(arrival);
        let reregister = is_set && outcome.is_ok() && wanted.timing.client_reregister();
        info.timing.set_client_reregister(reregister);
        if access == Access::KeyHidden {
            info.management_key.set(0);
        }
        smp.write(&info);
        outcome
    }

    fn guid_info(&mut self, arrival: PortNumber, smp: &mut Smp) -> Result<(), Status> {
        let port = self.table_owner(arrival, 0)?;
        let own = port.guid();
        let (block, mut info) = (smp.header.modifier.get(), smp.read::<GuidInfo>());
        if block == 0 {
            info.guids[0].set(own);
        }
        exchange_block(&mut port.guids, block, smp.header.method, &mut info.guids)?;
        smp.write(&info);
        Ok(())
    }

    fn pkey_table(&mut self, arrival: PortNumber, smp: &mut Smp) -> Result<(), Status> {
        let (modifier, mut table) = (smp.header.modifier.get(), smp.read::<PKeyTable>());
        let port = self.table_owner(arrival, modifier >> 16)?;
        exchange_block(
            &mut port.pkeys,
            modifier & 0xffff,
            smp.header.method,
            &mut table.keys,
        )?;
        smp.write(&table);
        Ok(())
    }

    fn lane_table(&mut self, arrival: PortNumber, smp: &mut Smp) -> Result<(), Status> {
        let [_, _, from, to] = smp.header.modifier.get().to_be_bytes();
        let from = if self.is_switch() { from } else { 0 };
        if from > self.info.ports {
            return Err(Status::INVALID_FIELD);
        }
        let (lanes, from) = (
            &mut self.table_owner(arrival, to.into())?.lanes,
            usize::from(from),
        );
        if smp.header.method == Method::SET {
            lanes.resize(lanes.len().max(from + 1), SlToVlTable::default());
            lanes[from] = smp.read();
        }
        smp.write(&lanes.get(from).copied().unwrap_or_default());
        Ok(())
    }

    fn arbitration_table(&mut self, arrival: PortNumber, smp: &mut Smp) -> Result<(), Status> {
        let modifier = smp.header.modifier.get();
        let port = self.table_owner(arrival, modifier & 0xffff)?;
        // Each table fits in its first half.
        let (table, capacity) = match modifier >> 16 {
            1 => (
                &mut port.arbitration[0],
                port.info.control.low_arbitration_capacity(),
            ),
            3 => (
                &mut port.arbitration[1],
                port.info.control.high_arbitration_capacity(),
            ),
            _ => return Err(Status::INVALID_FIELD),
        };
        if smp.header.method == Method::SET {
            *table = smp.read();
            table
                .entries
                .iter_mut()
                .skip(capacity.into())
                .for_each(|entry| *entry = [0, 0]);
        }
        smp.write(table);
        Ok(())
    }
}

impl Port {
    fn check_key(&mut self, now: Instant, smp: &Smp) -> Access {
        let key = self.info.management_key;
        if self.lease_end.take_if(|end| *end <= now).is_some() {
            self.info.status.set_key_protection(0);
        }
        if key.get() == 0 || key == smp.management_key {
            self.lease_end = None;
            return Access::Full;
        }
        match (smp.header.method, self.info.status.key_protection()) {
            (Method::GET, 0) => Access::Full,
            (Method::GET, 1) => Access::KeyHidden,
            _ => {
                let violations = &mut self.info.management_key_violations;
                violations.set(violations.get().saturating_add(1));
                let lease = Duration::from_secs(self.info.key_lease.get().into());
                if !lease.is_zero() {
                    self.lease_end.get_or_insert(now + lease);
                }
                Access::Denied
            }
        }
    }
}

/// Writes `data` to a block of `table` if the request is a Set, then reads that block into `data`.
fn exchange_block<T: Wire + Default, const N: usize>(
    table: &mut [T],
    block: u32,
    method: Method,
    data: &mut [Be<T>; N],
) -> Result<(), Status> {
    let given = std::mem::replace(data, [T::default().into(); N]);
    let block = table
        .chunks_mut(N)
        .nth(block as usize)
        .ok_or(Status::INVALID_FIELD)?;
    for ((entry, given), shown) in block.iter_mut().zip(given).zip(data) {
        if method == Method::SET {
            *entry = given.get();
        }
        shown.set(*entry);
    }
    Ok(())
}
