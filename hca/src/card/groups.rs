//! Opening and closing queue groups, and taking their calls.

use core::ptr::NonNull;

use tavor_ib::Guid;
use zerocopy::{FromBytes, FromZeros, IntoBytes, KnownLayout, Unaligned};

use super::Card;
use super::blocks::Kind;
use super::numbers::Class;
use crate::boundary::{GroupId, Memory, Privileged, Purpose, Verb};
use crate::error::{Error, Resource, ensure};
use crate::group::{self, Brand, Charter, DoorbellPage};
use crate::hw::control::{Low24, Pd, UarPage};
use crate::platform::{Bar, PAGE_SIZE, Platform};
use crate::records::Carver;
use crate::{Group, GroupProfile};

/// The driver's own group, which is opened first and has QP0 and QP1.
pub(crate) const MANAGEMENT: u16 = 0;

/// Spreads neighbouring numbers far apart.
const SCRAMBLE: u32 = 0x9e37_79b1;

#[derive(FromZeros)]
pub(super) struct GroupEntry {
    /// As in its [`GroupId`], or 0 while it is closed.
    identity: usize,
    /// How many groups have had this place before.
    generation: u8,
}

impl<P: Platform> Card<P> {
    /// Makes this bring-up's brands, handles and keys unlike another's, or another card's.
    pub(crate) fn take_identity(&mut self, guid: Guid, epoch: u16) {
        self.plan.card.limits.node_guid = guid;
        let boot = u32::from(self.firmware.boot) + (u32::from(epoch) << 8);
        let mixed = ((guid.0 >> 32) as u32 ^ guid.0 as u32).wrapping_mul(SCRAMBLE);
        self.serial = mixed.wrapping_add(boot).wrapping_mul(SCRAMBLE);
        self.last_tag = (self.serial >> 16) as u16;
        self.first_brand = self.last_tag;
    }

    /// There are at most 256 places, so the low byte keeps open groups apart.
    pub(crate) fn brand(&self, owner: u16) -> Brand {
        let entry = self.groups.get(usize::from(owner));
        let generation = entry.map_or(0, |entry| entry.generation);
        Brand(self.first_brand ^ (u16::from(generation) << 8 | owner))
    }

    /// The protection domain of `owner`, as contexts hold it.
    pub(crate) fn domain(&self, owner: u16) -> Low24<Pd> {
        self.brand(owner).domain().into()
    }

    pub(crate) fn page(&self, owner: u16) -> UarPage {
        UarPage(self.plan.first_page + 1 + u32::from(owner))
    }

    #[inline(always)]
    pub(crate) fn map_page(&mut self, page: UarPage) -> Result<DoorbellPage<P::Mapping>, Error> {
        let offset = page.0 as usize * PAGE_SIZE;
        let mapping = self
            .firmware
            .platform
            .map(Bar::Doorbells, offset, PAGE_SIZE);
        // SAFETY: that is a whole page.
        Ok(unsafe { DoorbellPage::new(mapping.ok_or(Error::Unmapped(Bar::Doorbells))?) })
    }

    /// The place of `caller`, if that is an open group of this card.
    pub(crate) fn owner(&self, caller: GroupId) -> Result<u16, Error> {
        let entry = self.groups.get(usize::from(caller.index));
        let is_open = entry.is_some_and(|it| it.identity == caller.identity)
            && self.brand(caller.index) == caller.brand;
        ensure(is_open, Error::InvalidHandle)?;
        Ok(caller.index)
    }

    pub(crate) fn has_user_groups(&self) -> bool {
        let open = self.groups.iter().filter(|entry| entry.identity != 0);
        // One is the management group.
        open.count() > 1
    }

    pub(crate) fn open_group(
        &mut self,
        profile: &GroupProfile,
    ) -> Result<Group<P::Mapping>, Error> {
        let index = self.groups.iter().position(|entry| entry.identity == 0);
        let owner = index.ok_or(Error::Exhausted(Resource::Groups))? as u16;
        self.serial = self.serial.wrapping_add(1);
        let mut first = [0; 3];
        let provided = self.provide(owner, profile, &mut first);
        let (page, tables) = provided.inspect_err(|_| self.release_numbers(owner))?;
        let identity = tables.addr().get();
        if let Some(entry) = self.groups.get_mut(usize::from(owner)) {
            entry.identity = identity;
        }
        let charter = Charter {
            id: GroupId {
                index: owner,
                brand: self.brand(owner),
                identity,
            },
            first,
            card_first_cq: self.plan.first[Class::Cq as usize],
            seed: self.serial.wrapping_mul(SCRAMBLE) ^ identity as u32,
            card: &self.plan.card,
        };
        // SAFETY: the memory was allocated for these tables, and is freed only with the group.
        Ok(Group::new(
            &mut unsafe { Carver::new(tables) },
            profile,
            page,
            charter,
        ))
    }

    /// Gives `owner` its numbers, the `first` of which are set, its doorbell page and its tables.
    fn provide(
        &mut self,
        owner: u16,
        profile: &GroupProfile,
        first: &mut [u32; 3],
    ) -> Result<(DoorbellPage<P::Mapping>, NonNull<u8>), Error> {
        let counts = [profile.qps, profile.cqs, profile.srqs];
        for &class in &[Class::Qp, Class::Cq, Class::Srq] {
            first[class as usize] = self.claim_numbers(owner, class, counts[class as usize])?;
        }
        let page = self.map_page(self.page(owner))?;
        let tables = self.allocate_records(owner, group::table_bytes(profile))?;
        Ok((page, tables))
    }

    /// Takes back everything that a group has. Its pools are leaked, since buffers may be out.
    ///
    /// # Safety
    ///
    /// After success the group is never used again.
    pub(crate) unsafe fn close_group(&mut self, caller: GroupId) -> Result<(), Error> {
        let owner = self.owner(caller)?;
        ensure(
            self.firmware.halted.is_some() || !self.has_queues(owner),
            Error::InUse,
        )?;
        // Windows hold grants, grants hold pools, and the group can live on without any of them.
        for kind in (Kind::Records as u8..Kind::Window as u8 + 1).rev() {
            for index in 0..self.blocks.len() {
                if let Some(block) = self.blocks.get_mut(index)
                    && (block.owner, block.kind as u8) == (owner, kind)
                {
                    let free = !block.holds_buffers();
                    // Its grants have gone, and any queue in it is a halted card's.
                    block.users = 0;
                    // SAFETY: the only memory that can be referred to now is a pool's, a pending
                    // resize's having gone with its queue, and the tables, which go last.
                    unsafe { self.destroy(index, free)? };
                }
            }
        }
        self.release_numbers(owner);
        if let Some(entry) = self.groups.get_mut(usize::from(owner)) {
            (entry.identity, entry.generation) = (0, entry.generation.wrapping_add(1));
        }
        Ok(())
    }
}

/// `private` as a `T`, of which it must have exactly the length.
fn request<T: FromBytes + IntoBytes + KnownLayout + Unaligned>(
    private: &mut [u8],
) -> Result<&mut T, Error> {
    T::mut_from_bytes(private).map_err(|_| Error::WrongLength)
}

impl<P: Platform> Card<P> {
    /// Carries out any verb.
    ///
    /// # Safety
    ///
    /// As for [`Privileged::call`].
    pub(crate) unsafe fn call_any(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        let owner = self.owner(caller)?;
        match verb {
            Verb::ArmSrq | Verb::QuerySrq => self.limit_verb(owner, verb, request(private)?),
            Verb::Remap => self.remap(owner, request(private)?),
            Verb::CreateWindow | Verb::DestroyWindow => {
                self.window_verb(owner, verb, request(private)?)
            }
            // SAFETY: passed on to the caller.
            _ => unsafe { self.call(caller, verb, private) },
        }
    }
}

// This serves the driver's own calls and those of the portable traits, so that a program which
// makes no others does not link the rest.
// SAFETY: this is the privileged half itself.
unsafe impl<P: Platform> Privileged for Card<P> {
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        ensure(shared != 0, Error::InvalidArgument)?;
        self.allocate_memory(self.owner(caller)?, purpose, shared, records)
    }

    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error> {
        let found = self.find(self.owner(caller)?, memory.key.0);
        let (index, block) = found.ok_or(Error::InvalidHandle)?;
        let same = block.kind.usage().is_some() && block.start == Some(memory.shared);
        ensure(same, Error::InvalidHandle)?;
        // SAFETY: passed on to the caller.
        unsafe { self.destroy(index, true) }
    }

    unsafe fn call(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        let owner = self.owner(caller)?;
        match verb {
            Verb::CreateCq | Verb::ResizeCq | Verb::DestroyCq => {
                self.cq_verb(owner, verb, request(private)?)
            }
            Verb::CreateSrq | Verb::DestroySrq => self.srq_verb(owner, verb, request(private)?),
            Verb::CreateQp | Verb::ResetQp | Verb::DestroyQp => {
                self.qp_verb(owner, verb, request(private)?)
            }
            Verb::ModifyQp | Verb::QueryQp => self.context_verb(owner, verb, request(private)?),
            Verb::AttachMulticast | Verb::DetachMulticast => {
                self.multicast_verb(owner, verb, request(private)?)
            }
            Verb::Grant => self.grant(owner, request(private)?),
            Verb::Revoke => self.revoke(owner, request(private)?),
            _ => Err(Error::Unsupported),
        }
    }
}
