//! The card's region table, and the memory behind each entry.

use core::ptr::NonNull;

use tavor_ib::LocalKey;
use zerocopy::IntoBytes;

use super::{Card, Command};
use crate::boundary::{Memory, Purpose};
use crate::error::{Error, Resource, ensure};
use crate::hw::control::{Mpt, MptFlags, Mtt, MttHeader, Opcode, Status, op};
use crate::platform::{PAGE_SIZE, Platform, Usage};

/// The bytes of a translation segment, and the bytes that it translates.
pub(super) const SEGMENT_BYTES: u64 = 64;
pub(super) const SEGMENT_SPAN: usize = SEGMENT_BYTES as usize / size_of::<Mtt>() * PAGE_SIZE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Vacant,
    /// Only records, of which the card knows nothing.
    Records,
    /// Memory from the platform.
    Allocated(Purpose),
    /// The caller's own memory.
    Registered,
    /// Part of the block `parent`, open to peers with these rights.
    Grant {
        parent: u16,
        rights: MptFlags,
    },
    Window,
}

/// The record of one entry of the region table.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    pub(super) kind: Kind,
    pub(super) owner: u16,
    pub(super) key: u32,
    /// The queues that live in it, or the grants that open it.
    pub(super) users: u32,
    /// Whether the card has the entry.
    pub(super) live: bool,
    pub(super) start: Option<NonNull<u8>>,
    pub(super) bytes: usize,
    pub(super) records: Option<(NonNull<u8>, usize)>,
    /// Its first translation segment, and how many it has.
    pub(super) segments: (u32, u32),
}

impl Block {
    pub(super) fn address(&self) -> u64 {
        self.start.map_or(0, |start| start.addr().get() as u64)
    }
}

fn usage(purpose: Purpose) -> Usage {
    match purpose {
        Purpose::Requests | Purpose::Buffers => Usage::Streaming,
        Purpose::Completions => Usage::Interleaved,
    }
}

/// The pages that hold `bytes` from `start`.
pub(super) fn pages(
    start: NonNull<u8>,
    bytes: usize,
) -> impl ExactSizeIterator<Item = Option<NonNull<u8>>> {
    let skew = start.addr().get() % PAGE_SIZE;
    let first = start.as_ptr().wrapping_sub(skew);
    (0..(skew + bytes).div_ceil(PAGE_SIZE))
        .map(move |page| NonNull::new(first.wrapping_add(page * PAGE_SIZE)))
}

pub(super) fn translate(platform: &impl Platform, page: Option<NonNull<u8>>) -> Result<Mtt, Error> {
    let address = page.and_then(|page| platform.bus_address(page));
    address
        .map(|address| Mtt::present(address.0))
        .ok_or(Error::Unreachable)
}

impl<P: Platform> Card<P> {
    /// The place of `owner`'s block whose key is `key`, but for its upper half.
    pub(super) fn find(&self, owner: u16, key: u32) -> Result<(usize, &Block), Error> {
        let index = (key & 0xffff).wrapping_sub(self.plan.first_block) as usize;
        let block = self.blocks.get(index);
        let block = block.filter(|block| block.kind != Kind::Vacant && block.owner == owner);
        block
            .map(|block| (index, block))
            .ok_or(Error::InvalidHandle)
    }

    pub(super) fn update(&mut self, index: usize, change: impl FnOnce(&mut Block)) {
        self.blocks.get_mut(index).map(change);
    }

    /// A new upper half for a key, so that an old one stays refused. It is never the owner's brand,
    /// so that no buffer, however stale, can name a queue's memory or a grant.
    pub(super) fn next_tag(&mut self, owner: u16) -> u16 {
        let tag = self.last_tag.wrapping_add(1);
        self.last_tag = tag.wrapping_add((tag == self.brand(owner).key_tag()).into());
        self.last_tag
    }

    /// Takes a vacant block, gives it a key, and has `build` finish it. A failure undoes everything.
    pub(super) fn create(
        &mut self,
        owner: u16,
        kind: Kind,
        build: &mut dyn FnMut(&mut Self, &mut Block) -> Result<(), Error>,
    ) -> Result<Block, Error> {
        self.firmware.halted.map_or(Ok(()), Err)?;
        let index = self
            .free_blocks
            .allocate(1)
            .ok_or(Error::Exhausted(Resource::Regions))?;
        let tag = match kind {
            Kind::Allocated(Purpose::Buffers) | Kind::Registered => self.brand(owner).key_tag(),
            _ => self.next_tag(owner),
        };
        let mut block = Block {
            kind,
            owner,
            key: u32::from(tag) << 16 | (self.plan.first_block + index as u32),
            ..Block::default()
        };
        let built = build(self, &mut block);
        self.update(index, |place| *place = block);
        if let Kind::Grant { parent, .. } = kind {
            self.update(parent.into(), |parent| parent.users += 1);
        }
        if built.is_err() {
            // SAFETY: the card never got the entry, and nobody has seen its memory.
            unsafe { self.forget(index, true) };
        }
        built.map(|()| block)
    }

    /// Allocates memory for `owner`, and registers the shared part unless there is no `purpose`.
    pub(crate) fn allocate_block(
        &mut self,
        owner: u16,
        purpose: Option<Purpose>,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        let kind = purpose.map_or(Kind::Records, Kind::Allocated);
        let block = self.create(owner, kind, &mut |card, block| {
            if records != 0 {
                block.records = Some((card.firmware.allocate(records, Usage::Records)?, records));
            }
            let Some(purpose) = purpose else {
                return Ok(());
            };
            card.reserve(block, shared)?;
            block.start = Some(card.firmware.allocate(shared, usage(purpose))?);
            block.bytes = shared;
            // A buffer's address is its pointer, and a queue's counts from 0.
            let address = if purpose == Purpose::Buffers {
                block.address()
            } else {
                0
            };
            let rights = MptFlags::new().with_local_write(purpose != Purpose::Requests);
            card.activate(block, address, rights)
        })?;
        Ok(Memory {
            key: LocalKey(block.key),
            shared: block.start.unwrap_or(NonNull::dangling()),
            records: block
                .records
                .map_or(NonNull::dangling(), |(records, _)| records),
        })
    }

    /// Gives `block` the translation segments for `span` bytes from the start of a page.
    pub(super) fn reserve(&mut self, block: &mut Block, span: usize) -> Result<(), Error> {
        let count = span.div_ceil(SEGMENT_SPAN).max(1);
        let first = self.free_segments.allocate(count);
        let first = first.ok_or(Error::Exhausted(Resource::RegisteredPages))?;
        block.segments = (first as u32, count as u32);
        Ok(())
    }

    /// The address of the first translation of `block`, in the card's memory.
    pub(super) fn translations(&self, block: &Block) -> u64 {
        self.plan.segments + u64::from(block.segments.0) * SEGMENT_BYTES
    }

    /// The entry for `block`, whose first byte is to have the address `address`.
    pub(super) fn entry(&self, block: &Block, address: u64, rights: MptFlags) -> Mpt {
        let mut entry = Mpt::default();
        entry.flags = rights.with_owner(MptFlags::SOFTWARE).with_memory_io(true);
        entry.key = block.key.into();
        entry.pd = self.brand(block.owner).domain().into();
        if block.kind != Kind::Window {
            entry.flags = entry.flags.with_region(true).with_local_read(true);
            entry.start = address.into();
            entry.length = (block.bytes as u64).into();
            entry.translations = self.translations(block).into();
        }
        entry
    }

    /// Gives the card the pages of `block`, and then its entry.
    pub(super) fn activate(
        &mut self,
        block: &mut Block,
        address: u64,
        rights: MptFlags,
    ) -> Result<(), Error> {
        if let Some(start) = block.start {
            self.write_translations(self.translations(block), start, block.bytes)?;
        }
        let entry = self.entry(block, address, rights);
        self.firmware.give(
            Command::new(Opcode::SW2HW_MPT, block.key & 0xffff),
            entry.as_bytes(),
        )?;
        block.live = true;
        Ok(())
    }

    fn write_translations(
        &mut self,
        mut at: u64,
        start: NonNull<u8>,
        bytes: usize,
    ) -> Result<(), Error> {
        let mut pages = pages(start, bytes);
        while pages.len() != 0 {
            // The firmware wants an even number, for which every segment has room.
            let count = pages.len().min(MttHeader::MAX_ENTRIES).next_multiple_of(2);
            let command = Command::new(Opcode::WRITE_MTT, count as u32);
            let command = self.firmware.fill(command, |platform, mailbox| {
                let words = mailbox.as_chunks_mut::<8>().0;
                let (header, entries) = words.split_first_chunk_mut().ok_or(Error::TooLarge)?;
                *header = [at.to_be_bytes(), [0; 8]];
                for entry in entries.iter_mut().take(count) {
                    let mtt = pages
                        .next()
                        .map(|page| translate(platform, page))
                        .transpose()?;
                    *entry = zerocopy::transmute!(mtt.unwrap_or_default());
                }
                Ok(size_of::<MttHeader>() + count * size_of::<Mtt>())
            })?;
            self.firmware.run(command)?;
            at += (count * size_of::<Mtt>()) as u64;
        }
        Ok(())
    }

    /// Takes a block's entry back from the card, and forgets the block.
    ///
    /// # Safety
    ///
    /// If `free`, nothing on this side of the bus will use its memory again.
    pub(super) unsafe fn destroy(&mut self, index: usize, free: bool) -> Result<(), Error> {
        let block = *self.blocks.get(index).ok_or(Error::InvalidHandle)?;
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
        let Some(block) = self.blocks.get_mut(index).map(core::mem::take) else {
            return;
        };
        if let Kind::Grant { parent, .. } = block.kind {
            self.update(parent.into(), |parent| {
                parent.users = parent.users.saturating_sub(1)
            });
        }
        self.free_blocks.free(index, 1);
        self.free_segments
            .free(block.segments.0 as usize, block.segments.1 as usize);
        if let (true, Kind::Allocated(purpose), Some(start)) = (free, block.kind, block.start) {
            // SAFETY: it was allocated so, and the caller vouches for the rest.
            unsafe { self.firmware.free(start, block.bytes, usage(purpose)) };
        }
        if let (true, Some((records, bytes))) = (free, block.records) {
            // SAFETY: the same.
            unsafe { self.firmware.free(records, bytes, Usage::Records) };
        }
    }
}
