//! Starting and stopping the adapter.

use std::ops::Range;

use tavor_hca::hw::control::pci::Bar;
use tavor_hca::hw::control::{self, InitHca, Mpt, StaticConfig, Status};

use super::query::{ENTRY_BYTES, LOG_EQS, LOG_GROUP_ENTRY_BYTES};
use super::{Command, Outcome, Phase, Refusal, require};
use crate::chip::Chip;
use crate::chip::table::Table;

/// The firmware keeps this much at the top of DDR.
const AREA_BYTES: u64 = 6 << 20;
const KEEP_DDR: u8 = 3;
/// A doorbell page as large as the whole BAR.
const MAX_PAGE_SHIFT: u8 = 11;

impl Chip {
    /// The offsets of the firmware's own part of DDR.
    pub(super) fn firmware_area(&self) -> Range<u64> {
        let bytes = self.engine.memory.ddr.bytes();
        bytes - AREA_BYTES..bytes
    }

    pub(super) fn enable(&mut self, command: &Command) -> Outcome {
        let hidden_at = self.config.ddr.first_address();
        let start = self.bar(Bar::Ddr).map_or(hidden_at, |bar| bar.start);
        let ddr = &mut self.engine.memory.ddr;
        // A BAR that was sized and never placed holds all ones.
        require(start.checked_add(ddr.bytes()).is_some(), Status::DDR_ERROR)?;
        ddr.start = start;
        if command.op != KEEP_DDR {
            ddr.zero(0..ddr.bytes());
        }
        self.fall_back_to(Phase::Enabled)
    }

    pub(super) fn fall_back_to(&mut self, phase: Phase) -> Outcome {
        self.close();
        self.firmware.phase = phase;
        self.firmware.special = [None; 2];
        self.firmware.private_ddr = Vec::from([self.firmware_area()]);
        Ok(0)
    }

    /// The model's shared receive queues are always on, so this only checks the request.
    pub(super) fn configure(&mut self, command: &Command) -> Outcome {
        let wanted: StaticConfig = self.input(command)?;
        let too_many = wanted.apply() && wanted.log_srqs() > self.config.limits.log_srqs;
        require(!too_many, Status::OVER_LIMIT).and(Ok(0))
    }

    /// The offsets of a table, which must be within limits, aligned to its size, and in the part
    /// of DDR that is the host's. One that is all zeros is left out.
    fn place(&self, table: control::Table, entry: u64, most: u8) -> Result<Range<u64>, Refusal> {
        if table == control::Table::default() {
            return Ok(0..0);
        }
        require(table.log_entries() <= most, Status::OVER_LIMIT)?;
        let bytes = entry << table.log_entries();
        let offset = self.engine.memory.ddr.offset_of(table.base(), bytes);
        let usable = self.firmware_area().start;
        let offset = offset.filter(|offset| offset % bytes == 0 && offset + bytes <= usable);
        Ok(offset
            .map(|offset| offset..offset + bytes)
            .ok_or(Status::BAD_PARAMETER)?)
    }

    pub(super) fn open(&mut self, command: &Command) -> Outcome {
        let layout: InitHca = self.input(command)?;
        let limits = self.config.limits;
        let log_group_bytes = layout.log_multicast_entry_bytes.get();
        let has_groups = layout.multicast.get() != 0;
        let sane = layout.uar_page_shift <= MAX_PAGE_SHIFT
            && layout.mpts.get() != 0
            && (layout.mpts.get() | layout.multicast.get()).is_multiple_of(32)
            && layout.log_mpts.max(layout.log_multicast_entries) < 32
            && (!has_groups || LOG_GROUP_ENTRY_BYTES.contains(&log_group_bytes));
        require(sane, Status::BAD_PARAMETER)?;
        let buckets = 1..=1 << layout.log_multicast_entries;
        let hashable = buckets.contains(&layout.multicast_buckets.get());
        require(hashable || !has_groups, Status::BAD_PARAMETER)?;

        let mpts = control::Table::new(layout.mpts.get(), layout.log_mpts);
        let groups = control::Table::new(layout.multicast.get(), layout.log_multicast_entries);
        let areas = [
            self.place(mpts, size_of::<Mpt>() as u64, limits.log_mpts)?,
            self.place(groups, 1 << (log_group_bytes % 16), limits.log_groups)?,
            self.place(layout.qps, ENTRY_BYTES.qp.into(), limits.log_qps)?,
            self.place(layout.cqs, ENTRY_BYTES.cq.into(), limits.log_cqs)?,
            self.place(layout.srqs, ENTRY_BYTES.srq.into(), limits.log_srqs)?,
            self.place(layout.eqs, ENTRY_BYTES.eq.into(), LOG_EQS)?,
        ];
        for (index, one) in areas.iter().enumerate() {
            let apart = |other: &Range<u64>| one.end <= other.start || other.end <= one.start;
            require(areas[..index].iter().all(apart), Status::BAD_PARAMETER)?;
        }

        let engine = &mut self.engine;
        for area in &areas {
            engine.memory.ddr.zero(area.clone());
        }
        // Hosts may write the protection table directly, but no other.
        self.firmware.private_ddr.extend_from_slice(&areas[1..]);
        self.qps = Table::new(layout.qps.log_entries(), 1 << limits.log_reserved_qps);
        engine.cqs = Table::new(layout.cqs.log_entries(), 1 << limits.log_reserved_cqs);
        engine.srqs = Table::new(layout.srqs.log_entries(), 1 << limits.log_reserved_srqs);
        engine.events.queues = Table::new(LOG_EQS, 0);
        engine.memory.open(mpts.base(), mpts.log_entries());
        engine.layout = layout;
        self.firmware.phase = Phase::Open;
        Ok(0)
    }
}
