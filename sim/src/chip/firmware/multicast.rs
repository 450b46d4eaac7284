//! Commands on the multicast table, which software maintains.

use tavor_hca::hw::control::Status;
use tavor_ib::Gid;

use super::{Command, Outcome};
use crate::chip::Chip;

impl Chip {
    pub(super) fn hash_group(&mut self, command: &Command) -> Outcome {
        let gid: Gid = self.input(command)?;
        Ok(self
            .engine
            .bucket_of(gid)
            .ok_or(Status::BAD_RESOURCE)?
            .into())
    }

    pub(super) fn read_group(&mut self, command: &Command) -> Outcome {
        let (offset, bytes) = self
            .engine
            .group_entry(command.modifier)
            .ok_or(Status::BAD_INDEX)?;
        let mut entry = vec![0; bytes];
        self.engine.memory.ddr.read(offset, &mut entry);
        self.reply(command, &entry[..])
    }

    pub(super) fn write_group(&mut self, command: &Command) -> Outcome {
        let (offset, bytes) = self
            .engine
            .group_entry(command.modifier)
            .ok_or(Status::BAD_INDEX)?;
        let mut entry = vec![0; bytes];
        self.read_mailbox(command, &mut entry)?;
        self.engine.memory.ddr.write(offset, &entry);
        Ok(0)
    }
}
