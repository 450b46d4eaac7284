//! Answering what arrives on QP0 and QP1.
//!
//! The firmware is the subnet and performance agent, but it never sees the wire: the driver does
//! the directed routing, hands it each request, and sends its reply.

use tavor_ib::mad::subnet::{Hop, NodeKind, SmInfo, Smp};
use tavor_ib::mad::{self, Attribute, Class, Mad, Method};
use tavor_ib::packet::Grh;
use tavor_ib::verbs::{
    AddressVector, Completion, GlobalRoute, MadAddress, Operation, Pool as _, Source, Status,
};
use tavor_ib::{Gid, Lid, PKeyIndex, Qpn};
use zerocopy::{FromBytes, IntoBytes};

use super::management::{Management, Special};
use crate::card::{Card, Command};
use crate::hw::control::{MadMailbox, MadModifier, MadSource, Opcode, op};
use crate::platform::{Mapping, Platform};
use crate::{Buffer, Error};

/// Mellanox's own classes, which the firmware answers.
const VENDOR_CLASSES: [Class; 2] = [Class(0x09), Class(0x0a)];
/// Subnet attributes from here up are the vendor's, and never reach the firmware.
const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

impl<M: Mapping> Management<M> {
    /// Deals with the completions that wait, up to a limit, and says whether more may.
    #[inline]
    pub(super) fn serve(&mut self, card: &mut Card<impl Platform>) -> bool {
        for _ in 0..self.requests {
            match self.group.poll(self.cq) {
                Ok(Some(completion)) => self.complete(card, completion),
                Ok(None) => return false,
                Err(_) => {}
            }
        }
        true
    }

    /// A failure here loses one datagram, which its sender will repeat.
    #[inline(never)]
    fn complete(&mut self, card: &mut Card<impl Platform>, completion: Completion<Buffer>) {
        let Completion {
            operation,
            source,
            buffer,
            ..
        } = completion;
        let special = Special::of(completion.tag);
        let mut request = MadMailbox::default();
        let mut whole = false;
        if let Some(buffer) = buffer {
            if let Some((grh, rest)) = buffer.split_first_chunk()
                && let Some(mad) = rest.first_chunk()
            {
                (request.arrival.grh, request.mad) = (*grh, *mad);
                whole = completion.length as usize == Grh::LEN + mad::SIZE;
            }
            let _ = self.pool.put(buffer);
        }
        if completion.status != Status::Success {
            // Without the queue pair the port would fall silent, and nobody would know why.
            if let Err(error) = self.restart(card, special) {
                card.firmware.halt(error);
            }
        } else if operation.is_receive() && self.replenish(special).is_ok() && whole {
            // On QP1 the card reports the partition as if it were immediate data.
            let pkey_index = match operation {
                Operation::ReceiveImmediate(value) => (value >> 16) as u8,
                _ => 0,
            };
            let from = sender(card, special, source, PKeyIndex::new(pkey_index), &request);
            request.arrival.local_qpn = completion.qpn.into();
            let _ = match special.is_subnet() {
                true => self.subnet(card, special, from, &mut request),
                false => self.general(card, special, from, &mut request),
            };
        }
    }

    fn subnet(
        &mut self,
        card: &mut Card<impl Platform>,
        special: Special,
        mut from: MadAddress,
        request: &mut MadMailbox,
    ) -> Result<(), Error> {
        let (port, smp) = (special.port(), Smp::of_mut(&mut request.mad));
        let header = smp.header;
        let arrived =
            !smp.is_directed() || smp.advance(NodeKind::ADAPTER, Some(port)) == Hop::Deliver;
        if !arrived || !header.class.is_subnet() {
            return Ok(());
        }
        let known = &mut self.ports[special.index() & 1];
        let attribute = header.attribute.get();
        let mut reply = *smp;
        match header.method {
            // The firmware's own traps come as receives from nowhere.
            Method::TRAP if from.route.lid == Lid::UNASSIGNED && known.manager().0.is_unicast() => {
                (from.route.lid, from.route.service_level) = known.manager();
            }
            Method::GET | Method::SET
                if attribute == SmInfo::ID || attribute.0 >= FIRST_VENDOR_ATTRIBUTE =>
            {
                reply.header.respond(mad::Status::UNSUPPORTED_ATTRIBUTE);
            }
            Method::GET | Method::SET => {
                ask_firmware(card, &from, request, reply.bytes_mut())?;
                if header.method == Method::SET && reply.status() == mad::Status::OK {
                    known.note(Smp::of(&request.mad), &reply);
                }
            }
            Method::TRAP_REPRESS => return ask_firmware(card, &from, request, reply.bytes_mut()),
            _ => return Ok(()),
        }
        if reply.is_directed() {
            reply.turn_back();
            match reply.advance(NodeKind::ADAPTER, None) {
                Hop::Send(out) if out == port => from.route.lid = Lid::PERMISSIVE,
                Hop::Reply => {}
                _ => return Ok(()),
            }
        }
        self.send(card, special, &from, reply.bytes())
    }

    fn general(
        &mut self,
        card: &mut Card<impl Platform>,
        special: Special,
        from: MadAddress,
        request: &mut MadMailbox,
    ) -> Result<(), Error> {
        let header = Mad::of(&request.mad).header;
        let is_firmwares = (header.class == Class::PERFORMANCE
            || VENDOR_CLASSES.contains(&header.class))
            && matches!(header.method, Method::GET | Method::SET);
        let mut reply = [0; mad::SIZE];
        if is_firmwares && ask_firmware(card, &from, request, &mut reply).is_ok() {
            return self.send(card, special, &from, &reply);
        }
        if !header.class.is_subnet() {
            self.inbox.push(&from, &request.mad);
        }
        Ok(())
    }
}

/// Where the answer to a datagram goes.
fn sender(
    card: &mut Card<impl Platform>,
    special: Special,
    source: Source,
    pkey_index: PKeyIndex,
    request: &MadMailbox,
) -> MadAddress {
    let port = special.port();
    let mut route = AddressVector::new(port, source.lid);
    (route.service_level, route.path_bits) = (source.service_level, source.path_bits);
    if let Ok(grh) = Grh::ref_from_bytes(&request.arrival.grh)
        && source.global
    {
        let mut gid = Gid::ZERO;
        let is_addressed =
            |&index: &u8| card.read_gid(port, index, &mut gid).is_ok() && gid == grh.destination();
        route.global = Some(GlobalRoute {
            source_index: (0..32).find(is_addressed).unwrap_or(0),
            gid: grh.source(),
            flow_label: grh.flow_label(),
            traffic_class: grh.traffic_class(),
            hop_limit: u8::MAX,
        });
    }
    MadAddress {
        route,
        qpn: if special.is_subnet() {
            Qpn::SUBNET
        } else {
            source.qpn
        },
        qkey: special.qkey(),
        pkey_index,
    }
}

/// Has the firmware answer a request from the wire, with its key checks in force.
fn ask_firmware(
    card: &mut Card<impl Platform>,
    from: &MadAddress,
    request: &mut MadMailbox,
    reply: &mut [u8; mad::SIZE],
) -> Result<(), Error> {
    let route = &from.route;
    request.arrival.source_qpn = from.qpn.into();
    request.arrival.pkey_index = u16::from(from.pkey_index.get()).into();
    request.arrival.source = MadSource::new()
        .with_service_level(route.service_level)
        .with_global(route.global.is_some())
        .with_path_bits(route.path_bits)
        .with_lid(route.lid);
    let modifier = MadModifier::new()
        .with_port(route.port)
        .with_source(route.lid);
    let command = Command::new(Opcode::MAD_IFC, modifier.into_bits().get()).op(op::WITH_ARRIVAL);
    card.firmware
        .exchange(command, request.as_bytes(), Some(reply))
}
