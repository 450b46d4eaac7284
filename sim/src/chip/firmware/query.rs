//! What the firmware says of itself.

use std::ops::RangeInclusive;

use tavor_hca::hw::control::pci::Bar;
use tavor_hca::hw::control::*;
use tavor_hca::hw::queue::WqeSize;
use tavor_ib::Mtu;

use super::LOG_OUTSTANDING;
use crate::agent::MELLANOX_OUI;
use crate::chip::interrupt::PIN;
use crate::chip::registers::ERROR_BUFFER;
use crate::chip::{Chip, GIDS_PER_PORT, PORTS, Part};

pub(super) const LOG_EQS: u8 = 6;
pub(super) const LOG_GROUP_ENTRY_BYTES: RangeInclusive<u16> = 6..=11;
pub(super) const MAX_MTU: Mtu = Mtu::Bytes2048;

pub(super) struct EntryBytes {
    pub qp: u16,
    pub cq: u16,
    pub eq: u16,
    pub srq: u16,
}

pub(super) const ENTRY_BYTES: EntryBytes = EntryBytes {
    qp: 256,
    cq: 64,
    eq: 64,
    srq: 32,
};

impl Chip {
    pub(super) fn firmware_info(&self) -> FirmwareInfo {
        let mut info = FirmwareInfo::default();
        [info.major, info.minor, info.subminor] = self.config.firmware.map(Into::into);
        info.interface.set(1);
        info.log_commands = LOG_OUTSTANDING;
        let (ddr, area) = (self.engine.memory.ddr.start, self.firmware_area());
        info.area_start.set(ddr + area.start);
        info.area_end.set(ddr + area.end - 1);
        let registers = self.bar(Bar::Registers).map_or(0, |bar| bar.start);
        info.error_buffer.set(registers + ERROR_BUFFER.start as u64);
        info.error_words.set(ERROR_BUFFER.len() as u32 / 4);
        info
    }

    pub(super) fn ddr_info(&self) -> DdrInfo {
        let (mut info, ddr) = (DdrInfo::default(), &self.engine.memory.ddr);
        info.start.set(ddr.start);
        info.end.set(ddr.start + ddr.bytes() - 1);
        info.flags.set_hidden(self.config.ddr.hidden);
        info
    }

    pub(super) fn adapter_info(&self) -> AdapterInfo {
        let (mut info, part) = (AdapterInfo::default(), self.config.part);
        info.vendor.set(MELLANOX_OUI);
        info.device.set(part.device_id().into());
        info.revision.set(part.revision().into());
        info.interrupt_pin = PIN;
        info.board_id = swap_board_id(match part {
            Part::Mt23108 => *b"MT_0030000001\0\0\0",
            Part::Mt25208 => *b"MT_00A0000001\0\0\0",
        });
        info
    }

    pub(super) fn device_limits(&self) -> DeviceLimits {
        let (mut device, limits) = (DeviceLimits::default(), self.config.limits);
        device.qps = QpLimits::new()
            .with_log_srq_depth(limits.log_queue_depth)
            .with_log_depth(limits.log_queue_depth)
            .with_log_reserved(limits.log_reserved_qps)
            .with_log_count(limits.log_qps);
        device.srqs = SrqLimits::new()
            .with_log_reserved(limits.log_reserved_srqs)
            .with_log_count(limits.log_srqs);
        device.cqs = CqLimits::new()
            .with_log_entries(limits.log_cq_entries)
            .with_log_reserved(limits.log_reserved_cqs)
            .with_log_count(limits.log_cqs);
        device.eqs = EqLimits::new()
            .with_log_mpts(limits.log_mpts)
            .with_log_count(LOG_EQS);
        device.memory = MemoryLimits::new()
            .with_log_reserved_segments(4)
            .with_log_region_bytes(64)
            .with_log_reserved_mpts(limits.log_reserved_mpts)
            .with_log_segments(24);
        device.log_address_vectors = 24;
        device.reads = ReadLimits::new()
            .with_log_requester(7)
            .with_log_responder(7);
        device.log_responder_reads = 24;
        device.ports = PortLimits::new()
            .with_ack_delay(15)
            .with_mtu(MAX_MTU.code())
            .with_widths(3)
            .with_lanes(8)
            .with_count(PORTS);
        device.gids.set_log_count(GIDS_PER_PORT.ilog2() as u8);
        device.pkeys.set_log_count(6);
        device.features = Features::new()
            .with_rc(true)
            .with_uc(true)
            .with_ud(true)
            .with_srq(true)
            .with_pkey_counter(true)
            .with_qkey_counter(true)
            .with_windows(true)
            .with_migration(true)
            .with_atomics(true)
            .with_port_check(true)
            .with_multicast(true);
        device.pages = PageLimits::new()
            .with_reserved_uars(1)
            .with_log_uar_mebibytes(3)
            .with_log_smallest_page(12);
        device.gather = WqeSize::MAX.units() as u8 - 3;
        device.wqe_bytes.set(WqeSize::MAX.bytes() as u16);
        device.multicast = MulticastLimits::new()
            .with_log_members(8)
            .with_log_count(limits.log_groups);
        device.pds.set_log_count(24);

        let sizes = &mut device.entry_bytes;
        [sizes.qp, sizes.ee] = [ENTRY_BYTES.qp.into(); 2];
        [sizes.extended_qp, sizes.extended_ee, sizes.uar_scratch] = [32.into(); 3];
        sizes.eq.set(ENTRY_BYTES.eq);
        sizes.cq.set(ENTRY_BYTES.cq);
        sizes.srq.set(ENTRY_BYTES.srq);
        device
    }
}
