//! Starting the firmware, and laying its tables out in the card's memory.

use pci_types::CommandRegister;
use tavor_ib::verbs::Limits;
use tavor_ib::{Guid, Mtu, Timeout};
use zerocopy::big_endian::{U16, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::numbers::Class;
use super::{Card, Command, Stage, blocks, multicast};
use crate::error::{Error, Resource, ensure};
use crate::group::CardLimits;
use crate::hw::control::{
    AdapterInfo, DdrInfo, DeviceLimits, EqNumber, FirmwareInfo, HcaFlags, InitHca, Mpt, Opcode,
    PortLimits, READ_BUFFER_BYTES, Table, pci, swap_board_id,
};
use crate::hw::queue::WqeSize;
use crate::pci::msix;
use crate::platform::Platform;
use crate::{Profile, Signal};

/// What a card says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct CardInfo {
    /// The part number: 23108 or 25208.
    pub part: u32,
    /// The firmware's version.
    pub firmware: [u16; 3],
    /// The board's id, as text filled out with zeros.
    pub board: [u8; 16],
    /// The bytes of its own memory.
    pub ddr_bytes: u64,
    /// Whether no BAR maps that memory.
    pub ddr_hidden: bool,
}

/// What bring-up has learnt and decided.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) info: CardInfo,
    pub(crate) card: CardLimits,
    pub(crate) ports: PortLimits,
    pub(crate) interrupt_pin: u8,
    /// The first number that is ours: of queue pairs, completion queues and shared receive queues.
    pub(crate) first: [u32; 3],
    pub(super) first_block: u32,
    /// The first of our doorbell pages: the interrupt handler's, and then one for each group.
    pub(crate) first_page: u32,
    /// The first of our two event queues.
    first_eq: u8,
    pub(super) multicast_members: usize,
    /// The address of the card's memory.
    ddr: u64,
    /// Offsets in that: of the region table, our first translation segment, and our first queue
    /// pair's read buffers.
    pub(super) mpts: u32,
    pub(super) segments: u32,
    pub(super) read_buffers: u32,
}

impl Plan {
    pub(super) const UNKNOWN: Self = Self {
        info: CardInfo {
            part: 0,
            firmware: [0; 3],
            board: [0; 16],
            ddr_bytes: 0,
            ddr_hidden: false,
        },
        card: CardLimits {
            limits: Limits {
                node_guid: Guid(0),
                ports: 0,
                queue_depth: 0,
                cq_depth: 0,
                srq_depth: 0,
                gather: 0,
                inline: 0,
                initiator_depth: 0,
                responder_resources: 0,
                ack_delay: Timeout::new(0),
                preferred_mtu: Mtu::Bytes2048,
            },
            gids: 0,
            pkeys: 0,
            wqe_bytes: 0,
        },
        ports: PortLimits::new(),
        interrupt_pin: 0,
        first: [0; 3],
        first_block: 0,
        first_page: 0,
        first_eq: 0,
        multicast_members: 0,
        ddr: 0,
        mpts: 0,
        segments: 0,
        read_buffers: 0,
    };

    /// The address of the byte at `offset` in the card's memory.
    pub(super) fn address(&self, offset: u32) -> u64 {
        self.ddr.wrapping_add(offset.into())
    }

    /// The event queue for completions.
    pub(crate) fn completion_eq(&self) -> EqNumber {
        EqNumber(self.first_eq)
    }

    /// The event queue for everything else, the management group's completions included.
    pub(crate) fn control_eq(&self) -> EqNumber {
        EqNumber(self.first_eq + 1)
    }

    /// Takes the card's word for its limits, as far as the driver's own formats reach.
    #[inline(never)]
    fn learn(&mut self, card: &DeviceLimits, profile: &Profile) -> Result<(), Error> {
        let wqe_bytes = card.wqe_bytes.get().min(WqeSize::MAX.bytes() as u16);
        // The worst case is a datagram, whose WQE has 64 bytes before its payload.
        ensure(
            wqe_bytes >= 64 + 16,
            Error::BadAnswer(Opcode::QUERY_DEV_LIM),
        )?;
        let payload = wqe_bytes - 64;
        let limits = &mut self.card.limits;
        limits.ports = profile.ports.min(card.ports.count()).min(2);
        ensure(limits.ports != 0, Error::Profile(Resource::Ports))?;
        let reads = profile.reads;
        ensure(reads.is_power_of_two(), Error::Profile(Resource::Reads))?;
        limits.responder_resources = reads.min(power(card.reads.log_responder(), 7) as u8);
        limits.queue_depth = power(card.qps.log_depth(), 16) - 1;
        limits.cq_depth = power(card.cqs.log_entries(), 17) - 1;
        if card.features.srq() {
            limits.srq_depth = power(card.qps.log_srq_depth(), 16).saturating_sub(2);
        }
        limits.gather = card.gather.min((payload / 16) as u8);
        limits.inline = (payload & !15) - 4;
        limits.initiator_depth = power(card.reads.log_requester(), 7) as u8;
        limits.ack_delay = Timeout::new(card.ports.ack_delay());
        self.card.gids = power(card.gids.log_count(), 5) as u8;
        self.card.pkeys = power(card.pkeys.log_count(), 6) as u8;
        self.card.wqe_bytes = wqe_bytes;
        self.ports = card.ports;
        // The special queue pairs come first, and must start at an even number.
        let first = |log: u8| 1 << log.max(1);
        self.first = [
            first(card.qps.log_reserved()),
            first(card.cqs.log_reserved()),
            first(card.srqs.log_reserved()),
        ];
        self.first_block = 1 << card.memory.log_reserved_mpts();
        self.first_page = u32::from(card.pages.reserved_uars()) + 1;
        // Mellanox reads this as a count and Linux as a logarithm, which is never the smaller.
        self.first_eq = power(card.eqs.reserved(), 4) as u8;
        let members = power(card.multicast.log_members(), 8) as usize;
        self.multicast_members = multicast::MEMBERS.min(members);
        Ok(())
    }
}

/// The power of two whose logarithm is `log`, or `most` if that is less.
#[inline(never)]
fn power(log: u8, most: u8) -> u32 {
    1 << log.min(most)
}

/// Places tables one after another, each aligned to its size, as the card's memory is to its own.
struct Placer {
    start: u64,
    /// All ones once the tables have outgrown any card.
    used: u32,
    /// The first thing of which the card cannot have enough.
    lacking: Option<Resource>,
}

impl Placer {
    /// The logarithm of a table for `count` entries, which should not be above `most`.
    #[inline(never)]
    fn size(&mut self, count: u32, most: u8, resource: Resource) -> u8 {
        let log = count.next_power_of_two().trailing_zeros() as u8;
        if log > most {
            self.lacking.get_or_insert(resource);
        }
        log
    }

    /// Sets `address` to that of the next table, and gives its offset.
    #[inline(never)]
    fn place(&mut self, address: &mut U64, log_entries: u8, entry_bytes: U16) -> u32 {
        let log_bytes = (u32::from(entry_bytes.get().max(32)) - 1).bit_width();
        let mask = (1 << (log_bytes + u32::from(log_entries)).min(31)) - 1;
        let offset = self.used.saturating_add(mask) & !mask;
        self.used = offset.saturating_add(mask + 1);
        address.set(self.start.wrapping_add(offset.into()));
        offset
    }

    #[inline(never)]
    fn table(&mut self, table: &mut Table, log_entries: u8, entry_bytes: U16) {
        let mut address = U64::ZERO;
        self.place(&mut address, log_entries, entry_bytes);
        *table = Table::new(address.get(), log_entries);
    }
}

impl<P: Platform> Card<P> {
    /// Resets the card and opens it, with no queue or region yet.
    #[inline(never)]
    pub(crate) fn start(&mut self, profile: &Profile) -> Result<(), Error> {
        self.firmware.reset()?;
        self.firmware.run(Command::new(Opcode::SYS_EN, 0))?;
        self.stage = Stage::Enabled;
        let (free_bytes, mut init) = (self.survey()?, InitHca::default());
        let mut card = DeviceLimits::default();
        self.query_firmware(Opcode::QUERY_DEV_LIM, &mut card)?;
        self.plan.learn(&card, profile)?;
        self.lay_out(&card, free_bytes, &mut init)?;
        self.firmware
            .give(Command::new(Opcode::INIT_HCA, 0), init.as_bytes())?;
        self.stage = Stage::Open;

        let mut adapter = AdapterInfo::default();
        self.query_firmware(Opcode::QUERY_ADAPTER, &mut adapter)?;
        self.plan.interrupt_pin = adapter.interrupt_pin;
        self.plan.info.part = adapter.device.get();
        self.plan.info.board = swap_board_id(adapter.board_id);
        if self.plan.info.part == pci::DEVICE_TAVOR.into() {
            // This part is slower with larger packets.
            self.plan.card.limits.preferred_mtu = Mtu::Bytes1024;
        }
        match &profile.signal {
            Signal::None => {}
            Signal::Line => {
                let (none, masked) = (CommandRegister::empty(), CommandRegister::INTERRUPT_DISABLE);
                self.firmware.pci_command(none, masked);
            }
            Signal::Messages {
                completion,
                control,
            } => msix::enable(&mut self.firmware.platform, [completion, control])?,
        }
        Ok(())
    }

    #[inline(always)]
    fn query_firmware(
        &mut self,
        opcode: Opcode,
        answer: &mut (impl FromBytes + IntoBytes),
    ) -> Result<(), Error> {
        self.firmware
            .ask(Command::new(opcode, 0), answer.as_mut_bytes())
    }

    /// Asks about the firmware and its memory, and says how many bytes of that are free.
    #[inline(never)]
    fn survey(&mut self) -> Result<u32, Error> {
        let (mut firmware, mut ddr) = (FirmwareInfo::default(), DdrInfo::default());
        self.query_firmware(Opcode::QUERY_FW, &mut firmware)?;
        self.plan.info.firmware = [
            firmware.major.get(),
            firmware.minor.get(),
            firmware.subminor.get(),
        ];
        let offset = firmware.error_buffer.get() % pci::REGISTERS_SIZE;
        self.firmware.error_buffer = (offset as usize, firmware.error_words.get().min(16) as usize);

        self.query_firmware(Opcode::QUERY_DDR, &mut ddr)?;
        let (start, end) = (ddr.start.get(), ddr.end.get().saturating_add(1));
        self.plan.ddr = start;
        self.plan.info.ddr_bytes = end.saturating_sub(start);
        self.plan.info.ddr_hidden = ddr.flags.hidden();
        // The firmware's own area is at the top, if it is in that memory at all.
        let below = firmware.area_start.get().wrapping_sub(start);
        Ok(below.min(self.plan.info.ddr_bytes).min(1 << 31) as u32)
    }

    #[inline(never)]
    fn lay_out(
        &mut self,
        card: &DeviceLimits,
        free_bytes: u32,
        init: &mut InitHca,
    ) -> Result<(), Error> {
        let (buckets, plan) = (self.buckets() as u32, &mut self.plan);
        let mut ddr = Placer {
            start: plan.ddr,
            used: 0,
            lacking: None,
        };
        let bytes = &card.entry_bytes;
        let count =
            |class: Class| plan.first[class as usize] + self.queues[class as usize].len() as u32;
        // A queue pair's place is the low 16 bits of its number and is never all ones; a region's
        // is the low 16 bits of its key.
        let most = card.qps.log_count().min(16);
        let log_qps = ddr.size(count(Class::Qp) + 1, most, Resource::Qps);
        ddr.table(&mut init.qps, log_qps, bytes.qp);
        let most = card.cqs.log_count().min(16);
        let log = ddr.size(count(Class::Cq), most, Resource::Cqs);
        ddr.table(&mut init.cqs, log, bytes.cq);
        let most = if card.features.srq() {
            card.srqs.log_count()
        } else {
            17
        };
        let log = ddr.size(count(Class::Srq), most, Resource::Srqs);
        ddr.table(&mut init.srqs, log, bytes.srq);
        ddr.table(&mut init.eqs, 5, bytes.eq);

        let read_bytes = READ_BUFFER_BYTES as u16 * u16::from(plan.card.limits.responder_resources);
        let read_buffers = ddr.place(&mut init.read_buffers, log_qps, read_bytes.into());
        ddr.place(&mut init.extended_qps, log_qps, bytes.extended_qp);
        let log = card.pages.log_uar_mebibytes().min(8) + 8;
        ddr.size(
            plan.first_page + 1 + self.groups.len() as u32,
            log,
            Resource::Groups,
        );
        ddr.place(&mut init.uar_scratch, log, bytes.uar_scratch);
        let most = card.multicast.log_count();
        let log = ddr.size(2 * buckets, most, Resource::MulticastGroups);
        ddr.place(
            &mut init.multicast,
            log,
            (multicast::ENTRY_BYTES as u16).into(),
        );
        init.log_multicast_entries = log;

        let most = card.eqs.log_mpts().min(16);
        let log = ddr.size(
            plan.first_block + self.blocks.len() as u32,
            most,
            Resource::Regions,
        );
        plan.mpts = ddr.place(&mut init.mpts, log, (size_of::<Mpt>() as u16).into());
        init.log_mpts = log;
        let (first_segment, most) = (
            1 << card.memory.log_reserved_segments(),
            card.memory.log_segments(),
        );
        let log = ddr.size(
            first_segment + self.free_segments.length() as u32,
            most,
            Resource::RegisteredPages,
        );
        let segments = ddr.place(&mut init.mtts, log, (blocks::SEGMENT_BYTES as u16).into());
        if let Some(resource) = ddr.lacking {
            return Err(Error::Profile(resource));
        }
        ensure(ddr.used <= free_bytes, Error::Profile(Resource::TableBytes))?;

        init.flags = HcaFlags::new()
            .with_check_port(true)
            .with_big_endian(cfg!(target_endian = "big"));
        init.log_multicast_entry_bytes = (multicast::ENTRY_BYTES.trailing_zeros() as u16).into();
        init.multicast_buckets = buckets.into();
        plan.segments = segments + first_segment * blocks::SEGMENT_BYTES;
        plan.read_buffers = read_buffers + plan.first[Class::Qp as usize] * u32::from(read_bytes);
        Ok(())
    }
}
