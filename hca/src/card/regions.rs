//! Opening memory to peers: grants, remapping and windows. Also the caller's own memory.

use core::mem::offset_of;
use core::ptr::NonNull;

use tavor_ib::LocalKey;
use zerocopy::IntoBytes;

use super::blocks::{Block, Kind, SEGMENT_BYTES, SEGMENT_SPAN};
use super::{Card, Command};
use crate::boundary::{RegionRequest, Verb};
use crate::error::{Error, ensure};
use crate::hw::control::{Mpt, Opcode};
use crate::platform::{Bar, Mapping, PAGE_SIZE, Platform};

impl<P: Platform> Card<P> {
    pub(super) fn window_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut RegionRequest,
    ) -> Result<(), Error> {
        if verb == Verb::CreateWindow {
            let window = &mut Block::new(owner, Kind::Window);
            self.create(window, 0)?;
            request.key = window.key;
            return Ok(());
        }
        let found = self
            .find(owner, request.key)
            .filter(|(_, it)| it.kind == Kind::Window);
        // SAFETY: nothing is freed.
        unsafe { self.destroy(found.ok_or(Error::InvalidHandle)?.0, false) }
    }

    pub(super) fn revoke(&mut self, owner: u16, request: &mut RegionRequest) -> Result<(), Error> {
        let found = self.granted(owner, request);
        // SAFETY: nothing is freed.
        unsafe { self.destroy(found.ok_or(Error::InvalidHandle)?.0, false) }
    }

    /// Points `grant` at the bytes that `request` would open, if they are its owner's.
    fn aim(&self, grant: &mut Block, request: &RegionRequest) -> Result<(), Error> {
        let (index, block) = self
            .find(grant.owner, request.source)
            .ok_or(Error::InvalidHandle)?;
        let (offset, length) = (
            request.address.wrapping_sub(block.address()),
            request.length as usize,
        );
        let holds = block.holds_buffers() && offset.saturating_add(length) <= block.bytes;
        let start = block.start.filter(|_| holds).ok_or(Error::InvalidHandle)?;
        ensure(length != 0, Error::InvalidArgument)?;
        // SAFETY: the offset is within the block.
        grant.start = Some(unsafe { start.add(offset) });
        (grant.parent, grant.bytes) = (index as u16, length);
        Ok(())
    }

    fn granted(&self, owner: u16, request: &RegionRequest) -> Option<(usize, &Block)> {
        self.find(owner, request.key).filter(|(_, block)| {
            matches!(block.kind, Kind::Grant)
                && (block.key, block.address()) == (request.key, request.current)
        })
    }

    pub(super) fn grant(&mut self, owner: u16, request: &mut RegionRequest) -> Result<(), Error> {
        let block = &mut Block::new(owner, Kind::Grant);
        self.aim(block, request)?;
        let (access, mut room) = (request.access(), request.room as usize);
        // Remapping goes behind the firmware's back, and would leave a window on the old pages.
        block.rights = (block.rights)
            .with_bind(room == 0)
            .with_local_write(true)
            .with_remote_read(access.read)
            .with_remote_write(access.write)
            .with_atomic(access.atomic);
        if room != 0 {
            self.map_tables()?;
            room = room.saturating_add(PAGE_SIZE - 1);
        }
        self.create(block, room)?;
        request.key = block.key;
        Ok(())
    }

    /// Maps the region table and the translation table, which follows it.
    fn map_tables(&mut self) -> Result<(), Error> {
        if self.ddr.is_none() {
            ensure(!self.plan.info.ddr_hidden, Error::Unsupported)?;
            let end = self.plan.segments + self.free_segments.length() as u32 * SEGMENT_BYTES;
            let (offset, length) = (self.plan.mpts as usize, (end - self.plan.mpts) as usize);
            self.ddr = self.firmware.platform.map(Bar::Ddr, offset, length);
        }
        ensure(self.ddr.is_some(), Error::Unmapped(Bar::Ddr))
    }

    /// Writes whole words `at` a place in the card's memory that is within those tables.
    fn write_tables(&self, at: u32, bytes: &[u8]) {
        let offset = (at - self.plan.mpts) as usize;
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            if let Some(ddr) = &self.ddr {
                // SAFETY: callers write only a block's own entry and translations.
                unsafe { ddr.write(offset + 4 * index, *word) };
            }
        }
    }

    pub(super) fn remap(&mut self, owner: u16, request: &mut RegionRequest) -> Result<(), Error> {
        let (index, former) = self.granted(owner, request).ok_or(Error::InvalidHandle)?;
        let block = &mut { *former };
        self.aim(block, request)?;
        ensure(!block.rights.bind(), Error::InvalidArgument)?;
        let fits = block.span().div_ceil(SEGMENT_SPAN) <= block.segments as usize;
        ensure(fits, Error::TooLarge)?;
        let mtt = &mut [0; 8];
        for page in 0..block.pages() {
            block.translate(&self.firmware.platform, page, mtt)?;
        }
        self.firmware.check_running()?;

        let place = block.key & 0xffff;
        block.key = u32::from(self.next_tag(owner)) << 16 | place;
        let mut entry = self.entry(block);
        entry.parent_key = entry.key;
        let at = self.plan.mpts + place * size_of::<Mpt>() as u32;
        // The old pages are safe only once the card has dropped what it cached of them.
        self.write_tables(at, entry.flags.as_bytes());
        let synced = self.firmware.run(Command::new(Opcode::SYNC_TPT, 0));
        if synced.is_ok() {
            for page in 0..block.pages() {
                // Each was found above, and one that is left absent reaches nothing.
                *mtt = [0; 8];
                let _ = block.translate(&self.firmware.platform, page, mtt);
                self.write_tables(self.translation(block, page), mtt);
            }
            let changed = offset_of!(Mpt, key)..offset_of!(Mpt, windows);
            self.write_tables(at + changed.start as u32, &entry.as_bytes()[changed]);
            self.store(index, block);
            request.key = block.key;
        }
        self.write_tables(at, entry.flags.with_owner(0).as_bytes());
        synced
    }

    /// Registers memory that is not the driver's, for local use.
    pub(crate) fn register(
        &mut self,
        owner: u16,
        memory: NonNull<[u8]>,
    ) -> Result<LocalKey, Error> {
        ensure(!memory.is_empty(), Error::InvalidArgument)?;
        let mut block = Block::new(owner, Kind::Registered);
        (block.start, block.bytes) = (Some(memory.cast()), memory.len());
        block.rights.set_local_write(true);
        self.create(&mut block, 0)?;
        Ok(LocalKey(block.key))
    }

    pub(crate) fn deregister(
        &mut self,
        owner: u16,
        key: LocalKey,
        start: NonNull<u8>,
    ) -> Result<(), Error> {
        let (index, block) = self.find(owner, key.0).ok_or(Error::InvalidHandle)?;
        ensure(
            (block.kind, block.start) == (Kind::Registered, Some(start)),
            Error::InvalidHandle,
        )?;
        // SAFETY: nothing is freed.
        unsafe { self.destroy(index, false) }
    }
}
