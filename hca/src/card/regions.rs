//! Opening memory to peers: grants, remapping and windows. Also the caller's own memory.

use core::mem::offset_of;
use core::ptr::NonNull;

use tavor_ib::LocalKey;
use zerocopy::IntoBytes;

use super::blocks::{self, Block, Kind, SEGMENT_BYTES, SEGMENT_SPAN};
use super::{Card, Command};
use crate::boundary::{Purpose, RegionRequest, Verb};
use crate::error::{Error, ensure};
use crate::hw::control::{Mpt, MptFlags, Mtt, Opcode};
use crate::platform::{Bar, Mapping, PAGE_SIZE, Platform};

impl<P: Platform> Card<P> {
    pub(super) fn region_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut RegionRequest,
    ) -> Result<(), Error> {
        request.key = match verb {
            Verb::Grant => self.grant(owner, request)?,
            Verb::Remap => self.remap(owner, request)?,
            Verb::CreateWindow => {
                let build = &mut |card: &mut Self, block: &mut Block| {
                    card.activate(block, 0, MptFlags::new())
                };
                self.create(owner, Kind::Window, build)?.key
            }
            _ => {
                let (index, block) = match verb {
                    Verb::Revoke => self.granted(owner, request)?,
                    _ => self.find(owner, request.key)?,
                };
                ensure(
                    verb == Verb::Revoke || block.kind == Kind::Window,
                    Error::InvalidHandle,
                )?;
                // SAFETY: neither kind has memory of its own.
                return unsafe { self.destroy(index, false) };
            }
        };
        Ok(())
    }

    /// The block that holds the bytes that `request` would open, and the first of them.
    fn source(&self, owner: u16, request: &RegionRequest) -> Result<(u16, NonNull<u8>), Error> {
        let (index, block) = self.find(owner, request.source)?;
        let offset = request.address.wrapping_sub(block.address());
        let holds = matches!(
            block.kind,
            Kind::Allocated(Purpose::Buffers) | Kind::Registered
        ) && offset.saturating_add(request.length.into()) <= block.bytes as u64;
        let start = block.start.filter(|_| holds).ok_or(Error::InvalidHandle)?;
        ensure(request.length != 0, Error::InvalidArgument)?;
        // SAFETY: the offset is within the block.
        Ok((index as u16, unsafe { start.add(offset as usize) }))
    }

    fn granted(&self, owner: u16, request: &RegionRequest) -> Result<(usize, &Block), Error> {
        let (index, block) = self.find(owner, request.key)?;
        let same = matches!(block.kind, Kind::Grant { .. })
            && (block.key, block.address()) == (request.key, request.current);
        ensure(same, Error::InvalidHandle)?;
        Ok((index, block))
    }

    fn grant(&mut self, owner: u16, request: &RegionRequest) -> Result<u32, Error> {
        let (parent, start) = self.source(owner, request)?;
        let (skew, length) = (start.addr().get() % PAGE_SIZE, request.length as usize);
        let remappable = request.room != 0;
        let mut span = skew + length;
        if remappable {
            self.map_tables()?;
            span = span.max((request.room as usize).saturating_add(PAGE_SIZE - 1));
        }
        let access = request.access();
        // Remapping goes behind the firmware's back, and would leave a window on the old pages.
        let rights = MptFlags::new()
            .with_bind(!remappable)
            .with_local_write(true)
            .with_remote_read(access.read)
            .with_remote_write(access.write)
            .with_atomic(access.atomic);

        let block = self.create(owner, Kind::Grant { parent, rights }, &mut |card, block| {
            (block.start, block.bytes) = (Some(start), length);
            card.reserve(block, span)?;
            card.activate(block, skew as u64, rights)
        })?;
        Ok(block.key)
    }

    /// Maps the region table and the translation table, which follows it.
    fn map_tables(&mut self) -> Result<(), Error> {
        if self.ddr.is_none() {
            ensure(!self.plan.info.ddr_hidden, Error::Unsupported)?;
            let end = self.plan.segments + self.counts.segments as u64 * SEGMENT_BYTES;
            let range = [self.plan.mpts - self.plan.ddr, end - self.plan.mpts].map(usize::try_from);
            if let [Ok(offset), Ok(length)] = range {
                self.ddr = self.firmware.platform.map(Bar::Ddr, offset, length);
            }
        }
        ensure(self.ddr.is_some(), Error::Unmapped(Bar::Ddr))
    }

    /// Writes whole words at `address`, which is within those tables.
    fn write_tables(&self, address: u64, bytes: &[u8]) {
        let offset = (address - self.plan.mpts) as usize;
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            if let Some(ddr) = &self.ddr {
                // SAFETY: callers write only a block's own entry and translations.
                unsafe { ddr.write(offset + 4 * index, *word) };
            }
        }
    }

    fn remap(&mut self, owner: u16, request: &RegionRequest) -> Result<u32, Error> {
        let (index, &(mut block)) = self.granted(owner, request)?;
        let (parent, start) = self.source(owner, request)?;
        let Kind::Grant {
            parent: former,
            rights,
        } = block.kind
        else {
            return Err(Error::InvalidHandle);
        };
        ensure(!rights.bind(), Error::InvalidArgument)?;
        let (skew, length) = (start.addr().get() % PAGE_SIZE, request.length as usize);
        let fits = (skew + length).div_ceil(SEGMENT_SPAN) <= block.segments.1 as usize;
        ensure(fits, Error::TooLarge)?;
        for page in blocks::pages(start, length) {
            blocks::translate(&self.firmware.platform, page)?;
        }
        self.firmware.halted.map_or(Ok(()), Err)?;

        block.kind = Kind::Grant { parent, rights };
        block.key = u32::from(self.next_tag(owner)) << 16 | block.key & 0xffff;
        (block.start, block.bytes) = (Some(start), length);
        let mut entry = self.entry(&block, skew as u64, rights);
        entry.parent_key = entry.key;
        let at = self.plan.mpts + u64::from(block.key & 0xffff) * size_of::<Mpt>() as u64;
        // The old pages are safe only once the card has dropped what it cached of them.
        self.write_tables(at, entry.flags.as_bytes());
        let synced = self.firmware.run(Command::new(Opcode::SYNC_TPT, 0));
        if synced.is_ok() {
            let mut place = self.translations(&block);
            for page in blocks::pages(start, length) {
                let mtt = blocks::translate(&self.firmware.platform, page).unwrap_or_default();
                self.write_tables(place, mtt.as_bytes());
                place += size_of::<Mtt>() as u64;
            }
            let changed = offset_of!(Mpt, key)..offset_of!(Mpt, windows);
            self.write_tables(at + changed.start as u64, &entry.as_bytes()[changed]);
            self.update(index, |place| *place = block);
            self.update(former.into(), |former| {
                former.users = former.users.saturating_sub(1)
            });
            self.update(parent.into(), |parent| parent.users += 1);
        }
        self.write_tables(at, entry.flags.with_owner(0).as_bytes());
        synced.map(|()| block.key)
    }

    /// Registers memory that is not the driver's, for local use.
    pub(crate) fn register(
        &mut self,
        owner: u16,
        memory: NonNull<[u8]>,
    ) -> Result<LocalKey, Error> {
        ensure(!memory.is_empty(), Error::InvalidArgument)?;

        let block = self.create(owner, Kind::Registered, &mut |card, block| {
            (block.start, block.bytes) = (Some(memory.cast()), memory.len());
            card.reserve(block, memory.addr().get() % PAGE_SIZE + memory.len())?;
            card.activate(
                block,
                block.address(),
                MptFlags::new().with_local_write(true),
            )
        })?;
        Ok(LocalKey(block.key))
    }

    pub(crate) fn deregister(
        &mut self,
        owner: u16,
        key: LocalKey,
        start: NonNull<u8>,
    ) -> Result<(), Error> {
        let (index, block) = self.find(owner, key.0)?;
        ensure(
            (block.kind, block.start) == (Kind::Registered, Some(start)),
            Error::InvalidHandle,
        )?;
        // SAFETY: nothing is freed.
        unsafe { self.destroy(index, false) }
    }
}
