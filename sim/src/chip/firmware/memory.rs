//! Commands on regions, windows and translations.

use tavor_hca::hw::control::{Mpt, Mtt, MttHeader, Opcode, Status, op};
use zerocopy::FromBytes;

use super::{Command, Outcome, Refusal, require};
use crate::chip::Chip;

const HEADER: usize = size_of::<MttHeader>();

impl Chip {
    fn mpt_slot(&self, command: &Command) -> Result<u32, Refusal> {
        let slot = command.modifier;
        require(
            self.engine.memory.mpt_index(slot) == slot,
            Status::BAD_INDEX,
        )?;
        require(
            slot >> self.config.limits.log_reserved_mpts != 0,
            Status::BAD_RESOURCE,
        )?;
        Ok(slot)
    }

    pub(super) fn give_mpt(&mut self, command: &Command) -> Outcome {
        let slot = self.mpt_slot(command)?;
        let mpt: Mpt = self.input(command)?;
        let memory = &mut self.engine.memory;
        require(memory.mpt(slot).is_none(), Status::BAD_RESOURCE_STATE)?;
        require(
            memory.mpt_index(mpt.key.get()) == slot,
            Status::BAD_PARAMETER,
        )?;
        if mpt.flags.region() && !mpt.flags.physical() {
            let (table, layout) = (mpt.translations.get(), &self.engine.layout);
            let segment = 64 << (layout.segment_shift % 8);
            let aligned =
                (table.checked_sub(layout.mtts.get())).is_some_and(|at| at % segment == 0);
            let inside = memory.ddr.offset_of(table, segment).is_some();
            require(aligned && inside, Status::BAD_SEGMENT)?;
        }
        memory.give(mpt);
        Ok(0)
    }

    /// QUERY_MPT and HW2SW_MPT.
    pub(super) fn return_mpt(&mut self, command: &Command) -> Outcome {
        let slot = self.mpt_slot(command)?;
        let mut mpt = self
            .engine
            .memory
            .mpt(slot)
            .ok_or(Status::BAD_RESOURCE_STATE)?;
        if command.opcode == Opcode::HW2SW_MPT {
            if mpt.flags.region() && mpt.windows.get() != 0 {
                return Err(Refusal::Fair(Status::REGION_BOUND));
            }
            mpt = self.engine.memory.take(slot, mpt);
            if command.op & op::NO_OUTPUT != 0 {
                return Ok(0);
            }
        }
        self.reply(command, &mpt)
    }

    /// A mailbox for as many translations as the command counts.
    fn mtt_mailbox(command: &Command) -> Result<Vec<u8>, Refusal> {
        let count = command.modifier as usize;
        require(count <= MttHeader::MAX_ENTRIES, Status::BAD_PARAMETER)?;
        Ok(vec![0; HEADER + count * size_of::<Mtt>()])
    }

    /// The offset in DDR of `bytes` of translations at `address`.
    fn mtt_offset(&self, address: u64, bytes: usize) -> Result<u64, Refusal> {
        let offset = self.engine.memory.ddr.offset_of(address, bytes as u64);
        let in_table = address >= self.engine.layout.mtts.get() && address.is_multiple_of(8);
        let offset = offset.filter(|&at| in_table && !self.firmware.is_private(at, bytes));
        Ok(offset.ok_or(Status::BAD_SEGMENT)?)
    }

    pub(super) fn write_mtt(&mut self, command: &Command) -> Outcome {
        let mut mailbox = Self::mtt_mailbox(command)?;
        self.read_mailbox(command, &mut mailbox)?;
        let (header, entries) =
            MttHeader::ref_from_prefix(&mailbox).or(Err(Status::BAD_PARAMETER))?;
        let offset = self.mtt_offset(header.address.get(), entries.len())?;
        self.engine.memory.ddr.write(offset, entries);
        Ok(0)
    }

    pub(super) fn read_mtt(&mut self, command: &Command) -> Outcome {
        let mut mailbox = Self::mtt_mailbox(command)?;
        let offset = self.mtt_offset(command.input, mailbox.len() - HEADER)?;
        mailbox[..8].copy_from_slice(&command.input.to_be_bytes());
        self.engine.memory.ddr.read(offset, &mut mailbox[HEADER..]);
        self.reply(command, &mailbox[..])
    }
}
