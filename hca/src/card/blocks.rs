//! The card's region table, and the memory behind each entry.

use core::ptr::NonNull;

use tavor_ib::LocalKey;
use zerocopy::{FromZeros, IntoBytes};

use super::{Card, Command, allocation};
use crate::boundary::{Memory, Purpose};
use crate::error::{Error, Resource, ensure};
use crate::hw::control::{Mpt, MptFlags, Mtt, MttHeader, Opcode, Status, op};
use crate::platform::{PAGE_SIZE, Platform, Usage};

/// The bytes of a translation segment, and the bytes that it translates.
pub(super) const SEGMENT_BYTES: u32 = 64;
pub(super) const SEGMENT_SPAN: usize = SEGMENT_BYTES as usize / size_of::<Mtt>() * PAGE_SIZE;

/// A block depends only on those of earlier kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub(super) enum Kind {
    #[expect(dead_code, reason = "only zeroing makes it")]
    Vacant,
    /// Only records, of which the card knows nothing.
    Records,
    /// Memory from the platform, for each [`Purpose`].
    Requests,
    Completions,
    Buffers,
    /// The caller's own memory.
    Registered,
    /// Part of another block, open to peers.
    Grant,
    Window,
}

impl From<Purpose> for Kind {
    #[inline]
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Requests => Self::Requests,
            Purpose::Completions => Self::Completions,
            Purpose::Buffers => Self::Buffers,
        }
    }
}

impl Kind {
    /// What the platform is told of its memory, if that is where it comes from.
    #[inline]
    pub(super) fn usage(self) -> Option<Usage> {
        match self {
            Self::Requests | Self::Buffers => Some(Usage::Streaming),
            Self::Completions => Some(Usage::Interleaved),
            _ => None,
        }
    }
}

/// The record of one entry of the region table. A vacant one is all zeros.
#[derive(Clone, Copy, FromZeros)]
// Small CPUs reach the first fields with shorter instructions.
#[repr(C)]
pub(super) struct Block {
    pub(super) kind: Kind,
    /// Whether the card has the entry.
    live: bool,
    pub(super) owner: u16,
    pub(super) key: u32,
    /// What may be done with it, beyond local reads.
    pub(super) rights: MptFlags,
    /// The place of the block that a grant is part of.
    pub(super) parent: u16,
    /// Whether a queue has ever lived in it. None moves in again, or a resize that is called late
    /// could take the card back to a ring that its group has left.
    pub(super) has_housed: bool,
    /// The queues that live in it, or the grants that open it.
    pub(super) users: u32,
    pub(super) start: Option<NonNull<u8>>,
    pub(super) bytes: usize,
    records: Option<NonNull<u8>>,
    record_bytes: usize,
    /// Its first translation segment.
    segment: u32,
    /// How many it has.
    pub(super) segments: u32,
}

impl Block {
    pub(super) fn new(owner: u16, kind: Kind) -> Self {
        Self {
            owner,
            kind,
            ..Self::new_zeroed()
        }
    }

    /// Where the CPU finds its first byte.
    pub(super) fn address(&self) -> usize {
        self.start.map_or(0, |start| start.addr().get())
    }

    /// The bytes from the start of its first page to its end.
    pub(super) fn span(&self) -> usize {
        self.address() % PAGE_SIZE + self.bytes
    }

    pub(super) fn pages(&self) -> usize {
        self.span().div_ceil(PAGE_SIZE)
    }

    /// Sets `mtt` to the translation of one of its pages.
    pub(super) fn translate(
        &self,
        platform: &impl Platform,
        page: usize,
        mtt: &mut [u8; 8],
    ) -> Result<(), Error> {
        let byte = self
            .start
            .map(|start| start.as_ptr().wrapping_add(page * PAGE_SIZE));
        let page = byte.and_then(|byte| NonNull::new(byte.map_addr(|at| at & !(PAGE_SIZE - 1))));
        let address = page.and_then(|page| platform.bus_address(page));
        *mtt = zerocopy::transmute!(Mtt::present(address.ok_or(Error::Unreachable)?.0));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn holds_buffers(&self) -> bool {
        matches!(self.kind, Kind::Buffers | Kind::Registered)
    }
}

impl<P: Platform> Card<P> {
    /// The place of `owner`'s block whose key is `key`, but for its upper half.
    pub(super) fn find(&self, owner: u16, key: u32) -> Option<(usize, &Block)> {
        let index = (key & 0xffff).wrapping_sub(self.plan.first_block) as usize;
        let block = self.blocks.get(index)?;
        (!matches!(block.kind, Kind::Vacant) && block.owner == owner).then_some((index, block))
    }

    /// Replaces the record at `index`, and counts the users of grants' parents accordingly.
    pub(super) fn store(&mut self, index: usize, block: &Block) {
        self.count_grant(index, -1);
        if let Some(place) = self.blocks.get_mut(index) {
            *place = *block;
        }
        self.count_grant(index, 1);
    }

    #[inline(never)]
    fn count_grant(&mut self, index: usize, change: i32) {
        if let Some(&Block {
            kind: Kind::Grant,
            parent,
            ..
        }) = self.blocks.get(index)
            && let Some(parent) = self.blocks.get_mut(usize::from(parent))
        {
            parent.users = parent.users.wrapping_add_signed(change);
        }
    }

    /// A new upper half for a key, so that an old one stays refused. It is never the owner's brand,
    /// so that no buffer, however stale, can name a queue's memory or a grant.
    pub(super) fn next_tag(&mut self, owner: u16) -> u16 {
        let tag = self.last_tag.wrapping_add(1);
        self.last_tag = tag.wrapping_add((tag == self.brand(owner).key_tag()).into());
        self.last_tag
    }

    /// Gives `block` a place, a key, the memory that its kind owns, translations for at least `room`
    /// bytes and an entry on the card. A failure undoes everything.
    pub(super) fn create(&mut self, block: &mut Block, room: usize) -> Result<(), Error> {
        self.firmware.check_running()?;
        let index = self.free_blocks.allocate(1);
        let index = index.ok_or(Error::Exhausted(Resource::Regions))?;
        let tag = match block.holds_buffers() {
            true => self.brand(block.owner).key_tag(),
            false => self.next_tag(block.owner),
        };
        block.key = u32::from(tag) << 16 | (self.plan.first_block + index as u32);
        let built = self.build(block, room);
        self.store(index, block);
        if built.is_err() {
            // SAFETY: the card never got the entry, and nobody has seen its memory.
            unsafe { self.forget(index, true) };
        }
        built
    }

    fn build(&mut self, block: &mut Block, room: usize) -> Result<(), Error> {
        if block.record_bytes != 0 {
            block.records = Some(self.firmware.allocate(block.record_bytes, Usage::Records)?);
        }
        if matches!(block.kind, Kind::Records) {
            return Ok(());
        }
        let count = block.span().max(room).div_ceil(SEGMENT_SPAN);
        if count != 0 {
            let first = self.free_segments.allocate(count);
            let first = first.ok_or(Error::Exhausted(Resource::RegisteredPages))?;
            (block.segment, block.segments) = (first as u32, count as u32);
        }
        if let Some(usage) = block.kind.usage() {
            block.start = Some(self.firmware.allocate(block.bytes, usage)?);
        }
        self.write_translations(block)?;
        let command = Command::new(Opcode::SW2HW_MPT, block.key & 0xffff);
        let entry = self.entry(block);
        self.firmware.give(command, entry.as_bytes())?;
        block.live = true;
        Ok(())
    }

    /// Allocates records for `owner`, of which the card knows nothing.
    #[inline(always)]
    pub(crate) fn allocate_records(
        &mut self,
        owner: u16,
        bytes: usize,
    ) -> Result<NonNull<u8>, Error> {
        Ok(self.allocate_block(owner, Kind::Records, 0, bytes)?.records)
    }

    /// Allocates memory for `owner`, and registers the shared part, which is not empty.
    #[inline(always)]
    pub(crate) fn allocate_memory(
        &mut self,
        owner: u16,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        self.allocate_block(owner, purpose.into(), shared, records)
    }

    fn allocate_block(
        &mut self,
        owner: u16,
        kind: Kind,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        let mut block = Block::new(owner, kind);
        (block.bytes, block.record_bytes) = (shared, records);
        block.rights.set_local_write(kind != Kind::Requests);
        self.create(&mut block, 0)?;
        Ok(Memory {
            key: LocalKey(block.key),
            shared: block.start.unwrap_or(NonNull::dangling()),
            records: block.records.unwrap_or(NonNull::dangling()),
        })
    }

    /// Where in the card's memory the translation of a page of `block` is.
    pub(super) fn translation(&self, block: &Block, page: usize) -> u32 {
        self.plan.segments + block.segment * SEGMENT_BYTES + (page * size_of::<Mtt>()) as u32
    }

    pub(super) fn entry(&self, block: &Block) -> Mpt {
        let mut entry = Mpt::default();
        entry.flags = block
            .rights
            .with_owner(MptFlags::SOFTWARE)
            .with_memory_io(true);
        entry.key = block.key.into();
        entry.pd = self.domain(block.owner);
        if !matches!(block.kind, Kind::Window) {
            // A buffer's address is its pointer. All others count from their first page.
            let address = match block.holds_buffers() {
                true => block.address(),
                false => block.address() % PAGE_SIZE,
            };
            entry.flags = entry.flags.with_region(true).with_local_read(true);
            entry.start = (address as u64).into();
            entry.length = (block.bytes as u64).into();
            entry.translations = self.plan.address(self.translation(block, 0)).into();
        }
        entry
    }

    fn write_translations(&mut self, block: &Block) -> Result<(), Error> {
        let (mut page, pages) = (0, block.pages());
        while page < pages {
            let (first, at) = (page, self.plan.address(self.translation(block, page)));
            let mailbox = self.firmware.fill(|platform, mailbox| {
                let words = mailbox.as_chunks_mut::<8>().0;
                let (header, entries) = words.split_first_chunk_mut().ok_or(Error::TooLarge)?;
                *header = [at.to_be_bytes(), [0; 8]];
                for entry in entries {
                    *entry = [0; 8];
                    if page < pages {
                        block.translate(platform, page, entry)?;
                    } else if page.is_multiple_of(2) {
                        // The firmware wants an even number, for which every segment has room.
                        break;
                    }
                    page += 1;
                }
                Ok(size_of::<MttHeader>() + (page - first + 1) * size_of::<Mtt>())
            })?;
            let command = Command::new(Opcode::WRITE_MTT, (page - first) as u32);
            self.firmware.run_with(command, mailbox)?;
        }
        Ok(())
    }

    /// Takes a block's entry back from the card, and forgets the block.
    ///
    /// # Safety
    ///
    /// If `free`, nothing on this side of the bus will use its memory again.
    pub(super) unsafe fn destroy(&mut self, index: usize, free: bool) -> Result<(), Error> {
        let block = self.blocks.get(index).ok_or(Error::InvalidHandle)?;
        ensure(block.users == 0, Error::InUse)?;
        if block.live {
            let command = Command::new(Opcode::HW2SW_MPT, block.key & 0xffff).op(op::NO_OUTPUT);
            self.firmware
                .retract(command)
                .map_err(|error| match error {
                    Error::Command {
                        status: Status::REGION_BOUND,
                        ..
                    } => Error::InUse,
                    other => other,
                })?;
        }
        // SAFETY: the card has let go of it, and the caller vouches for the rest.
        unsafe { self.forget(index, free) };
        Ok(())
    }

    /// Makes a block vacant. Unless `free`, its memory is leaked.
    ///
    /// # Safety
    ///
    /// The card cannot reach it. If `free`, nothing else will use its memory again either.
    pub(super) unsafe fn forget(&mut self, index: usize, free: bool) {
        self.count_grant(index, -1);
        let Some(block) = self.blocks.get_mut(index) else {
            return;
        };
        self.free_blocks.free(index, 1);
        self.free_segments
            .free(block.segment as usize, block.segments as usize);
        let platform = &mut self.firmware.platform;
        if let (true, Some(usage), Some(start)) = (free, block.kind.usage(), block.start) {
            // SAFETY: it was allocated so, and the caller vouches for the rest.
            unsafe { allocation::free(platform, start, block.bytes, usage) };
        }
        if let (true, Some(records)) = (free, block.records) {
            // SAFETY: the same.
            unsafe { allocation::free(platform, records, block.record_bytes, Usage::Records) };
        }
        block.zero();
    }
}
