//! Starting the firmware, and laying its tables out in the card's memory.

use pci_types::CommandRegister;
use tavor_ib::verbs::Limits;
use tavor_ib::{Guid, Mtu, Timeout};
use zerocopy::IntoBytes;
use zerocopy::big_endian::U16;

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
    pub(crate) signal: Signal,
    pub(crate) interrupt_pin: u8,
    /// The first number that is ours: of queue pairs, completion queues and shared receive queues.
    pub(crate) first: [u32; 3],
    pub(super) first_block: u32,
    /// The first of our doorbell pages: the interrupt handler's, and then one for each group.
    pub(crate) first_page: u32,
    /// The first of our two event queues.
    first_eq: u8,
    pub(super) multicast_members: usize,
    /// Addresses in the card's memory: of its first byte and the region table, and of our first
    /// translation segment and first queue pair's read buffers.
    pub(super) ddr: u64,
    pub(super) mpts: u64,
    pub(super) segments: u64,
    pub(super) read_buffers: u64,
}

impl Plan {
    pub(super) fn new(profile: &Profile) -> Self {
        let limits = Limits {
            node_guid: Guid(0),
            ports: profile.ports,
            queue_depth: 0,
            cq_depth: 0,
            srq_depth: 0,
            gather: 0,
            inline: 0,
            initiator_depth: 0,
            responder_resources: profile.reads,
            ack_delay: Timeout::new(0),
            preferred_mtu: Mtu::Bytes2048,
        };
        Self {
            info: CardInfo::default(),
            card: CardLimits {
                limits,
                gids: 0,
                pkeys: 0,
                wqe_bytes: 0,
            },
            ports: PortLimits::new(),
            signal: profile.signal,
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
        }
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
    fn learn(&mut self, card: &DeviceLimits) -> Result<(), Error> {
        let below = |log: u8, most: u8| (1u32 << log.min(most)) - 1;
        let wqe_bytes = card.wqe_bytes.get().min(WqeSize::MAX.bytes() as u16);
        // The worst case is a datagram, whose WQE has 64 bytes before its payload.
        let payload = wqe_bytes.checked_sub(64).filter(|&bytes| bytes >= 16);
        let payload = payload.ok_or(Error::BadAnswer(Opcode::QUERY_DEV_LIM))?;
        let limits = &mut self.card.limits;
        limits.ports = limits.ports.min(card.ports.count()).min(2);
        ensure(limits.ports != 0, Error::Profile(Resource::Ports))?;
        let reads = limits.responder_resources;
        ensure(reads.is_power_of_two(), Error::Profile(Resource::Reads))?;
        limits.responder_resources = reads.min(1 << card.reads.log_responder().min(7));
        limits.queue_depth = below(card.qps.log_depth(), 16);
        limits.cq_depth = below(card.cqs.log_entries(), 17);
        if card.features.srq() {
            limits.srq_depth = below(card.qps.log_srq_depth(), 16).saturating_sub(1);
        }
        limits.gather = card.gather.min((payload / 16) as u8);
        limits.inline = (payload & !15) - 4;
        limits.initiator_depth = 1 << card.reads.log_requester().min(7);
        limits.ack_delay = Timeout::new(card.ports.ack_delay());
        self.card.gids = 1 << card.gids.log_count().min(5);
        self.card.pkeys = 1 << card.pkeys.log_count().min(6);
        self.card.wqe_bytes = wqe_bytes;
        self.ports = card.ports;
        let reserved = [
            card.qps.log_reserved(),
            card.cqs.log_reserved(),
            card.srqs.log_reserved(),
        ];
        // The special queue pairs come first, and must start at an even number.
        self.first = reserved.map(|log| 1 << log.max(1));
        self.first_block = 1 << card.memory.log_reserved_mpts();
        self.first_page = u32::from(card.pages.reserved_uars()) + 1;
        // Mellanox reads this as a count and Linux as a logarithm, which is never the smaller.
        self.first_eq = 1 << card.eqs.reserved().min(4);
        let members = 1 << card.multicast.log_members().min(8);
        self.multicast_members = multicast::MEMBERS.min(members);
        Ok(())
    }
}

/// Places tables one after another, each aligned to its size, as the card's memory is to its own.
struct Placer {
    start: u64,
    /// All ones once the tables have outgrown any card.
    used: u32,
}

impl Placer {
    fn place(&mut self, log_entries: u8, entry_bytes: u16) -> u64 {
        let entry_bytes = u32::from(entry_bytes.max(32)).next_power_of_two();
        let mask = entry_bytes.saturating_mul(1 << log_entries) - 1;
        let offset = self.used.saturating_add(mask) & !mask;
        self.used = offset.saturating_add(mask).saturating_add(1);
        self.start.wrapping_add(offset.into())
    }

    #[inline(never)]
    fn table(&mut self, log_entries: u8, entry_bytes: U16) -> Table {
        Table::new(self.place(log_entries, entry_bytes.get()), log_entries)
    }
}

/// The logarithm of a table for `count` entries after the firmware's, unless it is above `most`.
fn log_table(first: u32, count: usize, most: u8, resource: Resource) -> Result<u8, Error> {
    let log = (first + count as u32).next_power_of_two().trailing_zeros() as u8;
    ensure(log <= most, Error::Profile(resource))?;
    Ok(log)
}

impl<P: Platform> Card<P> {
    /// Resets the card and opens it, with no queue or region yet.
    #[inline(never)]
    pub(crate) fn start(&mut self) -> Result<(), Error> {
        self.firmware.reset()?;
        self.firmware.run(Command::new(Opcode::SYS_EN, 0))?;
        self.stage = Stage::Enabled;
        let (free_bytes, mut init) = (self.survey()?, InitHca::default());
        self.lay_out(free_bytes, &mut init)?;
        self.firmware
            .give(Command::new(Opcode::INIT_HCA, 0), init.as_bytes())?;
        self.stage = Stage::Open;

        let adapter: AdapterInfo = self
            .firmware
            .ask(Command::new(Opcode::QUERY_ADAPTER, 0), &[])?;
        self.plan.interrupt_pin = adapter.interrupt_pin;
        self.plan.info.part = adapter.device.get();
        self.plan.info.board = swap_board_id(adapter.board_id);
        if self.plan.info.part == pci::DEVICE_TAVOR.into() {
            // This part is slower with larger packets.
            self.plan.card.limits.preferred_mtu = Mtu::Bytes1024;
        }
        match self.plan.signal {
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

    /// Asks about the firmware and its memory, and says how many bytes of that are free.
    #[inline(never)]
    fn survey(&mut self) -> Result<u32, Error> {
        let firmware: FirmwareInfo = self.firmware.ask(Command::new(Opcode::QUERY_FW, 0), &[])?;
        let version = [firmware.major, firmware.minor, firmware.subminor];
        self.plan.info.firmware = version.map(|part| part.get());
        let offset = firmware.error_buffer.get() % pci::REGISTERS_SIZE;
        self.firmware.error_buffer = (offset as usize, firmware.error_words.get().min(16) as usize);

        let ddr: DdrInfo = self.firmware.ask(Command::new(Opcode::QUERY_DDR, 0), &[])?;
        let (start, end) = (ddr.start.get(), ddr.end.get().saturating_add(1));
        self.plan.ddr = start;
        self.plan.info.ddr_bytes = end.saturating_sub(start);
        self.plan.info.ddr_hidden = ddr.flags.hidden();
        let area = firmware.area_start.get();
        let free = if (start..end).contains(&area) {
            area
        } else {
            end
        };
        Ok(free.saturating_sub(start).min(1 << 31) as u32)
    }

    #[inline(never)]
    fn lay_out(&mut self, free_bytes: u32, init: &mut InitHca) -> Result<(), Error> {
        let card: DeviceLimits = self
            .firmware
            .ask(Command::new(Opcode::QUERY_DEV_LIM, 0), &[])?;
        let (plan, counts) = (&mut self.plan, &self.counts);
        plan.learn(&card)?;
        let ([qps, cqs, srqs], [first_qp, first_cq, first_srq]) = (counts.queues, plan.first);
        // A queue pair's place is the low 16 bits of its number and is never all ones; a region's
        // is the low 16 bits of its key.
        let log_qps = log_table(
            first_qp + 1,
            qps,
            card.qps.log_count().min(16),
            Resource::Qps,
        )?;
        let log_cqs = log_table(first_cq, cqs, card.cqs.log_count().min(16), Resource::Cqs)?;
        let most = if card.features.srq() {
            card.srqs.log_count()
        } else {
            17
        };
        let log_srqs = log_table(first_srq, srqs, most, Resource::Srqs)?;
        let most = card.eqs.log_mpts().min(16);
        let log_mpts = log_table(plan.first_block, counts.blocks, most, Resource::Regions)?;
        let first_segment = 1 << card.memory.log_reserved_segments();
        let most = card.memory.log_segments();
        let log_segments = log_table(
            first_segment,
            counts.segments,
            most,
            Resource::RegisteredPages,
        )?;
        let most = card.multicast.log_count();
        let log_multicast = log_table(0, 2 * counts.buckets, most, Resource::MulticastGroups)?;
        let log_pages = card.pages.log_uar_mebibytes().min(8) + 8;
        log_table(
            plan.first_page + 1,
            counts.groups,
            log_pages,
            Resource::Groups,
        )?;

        let bytes = card.entry_bytes;
        let read_bytes = READ_BUFFER_BYTES as u16 * u16::from(plan.card.limits.responder_resources);
        let mut ddr = Placer {
            start: plan.ddr,
            used: 0,
        };
        init.qps = ddr.table(log_qps, bytes.qp);
        init.cqs = ddr.table(log_cqs, bytes.cq);
        init.srqs = ddr.table(log_srqs, bytes.srq);
        init.eqs = ddr.table(5, bytes.eq);
        init.read_buffers = ddr.place(log_qps, read_bytes).into();
        init.extended_qps = ddr.place(log_qps, bytes.extended_qp.get()).into();
        init.uar_scratch = ddr.place(log_pages, bytes.uar_scratch.get()).into();
        init.multicast = ddr
            .place(log_multicast, multicast::ENTRY_BYTES as u16)
            .into();
        init.mpts = ddr.place(log_mpts, size_of::<Mpt>() as u16).into();
        init.mtts = ddr.place(log_segments, blocks::SEGMENT_BYTES as u16).into();
        ensure(ddr.used <= free_bytes, Error::Profile(Resource::TableBytes))?;
        init.flags = HcaFlags::new()
            .with_check_port(true)
            .with_big_endian(cfg!(target_endian = "big"));
        init.log_multicast_entry_bytes = (multicast::ENTRY_BYTES.trailing_zeros() as u16).into();
        init.multicast_buckets = (counts.buckets as u32).into();
        init.log_multicast_entries = log_multicast;
        init.log_mpts = log_mpts;

        plan.mpts = init.mpts.get();
        plan.segments = init.mtts.get() + u64::from(first_segment) * blocks::SEGMENT_BYTES;
        plan.read_buffers = init.read_buffers.get() + u64::from(first_qp * u32::from(read_bytes));
        Ok(())
    }
}
