//! The card's multicast table, which software maintains: hash buckets, then overflow entries.

use core::cell::Cell;

use tavor_ib::{Gid, Qpn};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::numbers::Class;
use super::{Card, Command};
use crate::boundary::{MulticastRequest, Verb};
use crate::error::{Error, Resource, ensure};
use crate::hw::control::{MulticastHeader, MulticastMember, Opcode, ServiceCode};
use crate::platform::Platform;

pub(super) const MEMBERS: usize = 56;
pub(super) const ENTRY_BYTES: usize = size_of::<Entry>();

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    header: MulticastHeader,
    /// The valid ones come first.
    members: [MulticastMember; MEMBERS],
}

/// Where the search for a group ended: at its entry, or else at the end of its chain.
#[derive(FromZeros)]
struct Place {
    index: u32,
    /// The entry before it, unless it is a bucket.
    previous: u32,
    /// Whether the entry is the group's.
    is_found: bool,
    entry: Entry,
}

impl<P: Platform> Card<P> {
    pub(super) fn multicast_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        &mut MulticastRequest { number, ref group }: &mut MulticastRequest,
    ) -> Result<(), Error> {
        let name = &Class::Qp.name(owner, number);
        let is_datagram = self.live(name)?.service == ServiceCode::UD.0;
        ensure(is_datagram && group.is_multicast(), Error::InvalidArgument)?;
        let joins = verb == Verb::AttachMulticast;
        if !joins && self.firmware.halted.is_some() {
            // A halted card is in no group.
            return Ok(());
        }
        let member = MulticastMember::new()
            .with_valid(true)
            .with_qpn(Qpn::new(number));
        let place = &mut Place::new_zeroed();
        self.search(group, place)?;
        let (mut count, mut position) = (0, None);
        if place.is_found {
            while let Some(it) = place.entry.members.get(count).filter(|it| it.valid()) {
                if *it == member {
                    position = Some(count);
                }
                count += 1;
            }
        }
        match (joins, position) {
            (true, Some(_)) => return Ok(()),
            (true, None) => self.attach(place, count, group, member)?,
            (false, Some(position)) => self.detach(place, count, position)?,
            (false, None) => return Err(Error::InvalidArgument),
        }
        let users = &mut self.live(name)?.users;
        *users = if joins {
            users.wrapping_add(1)
        } else {
            users.saturating_sub(1)
        };
        Ok(())
    }

    /// The table has as many overflow entries as buckets.
    #[inline(always)]
    pub(super) fn buckets(&self) -> usize {
        self.free_overflow.length()
    }

    fn read_entry(&mut self, index: u32, entry: &mut Entry) -> Result<(), Error> {
        self.firmware
            .ask(Command::new(Opcode::READ_MGM, index), entry.as_mut_bytes())?;
        let (next, buckets) = (entry.header.link.next() as usize, self.buckets());
        ensure(
            next == 0 || (buckets..2 * buckets).contains(&next),
            Error::BadAnswer(Opcode::READ_MGM),
        )
    }

    fn write_entry(&mut self, index: u32, entry: &Entry) -> Result<(), Error> {
        self.firmware
            .give(Command::new(Opcode::WRITE_MGM, index), entry.as_bytes())
    }

    fn search(&mut self, group: &Gid, place: &mut Place) -> Result<(), Error> {
        self.firmware
            .give(Command::new(Opcode::MGID_HASH, 0), &group.0)?;
        let hash = self.firmware.result(1) as u16;
        ensure(
            usize::from(hash) < self.buckets(),
            Error::BadAnswer(Opcode::MGID_HASH),
        )?;
        place.index = hash.into();
        for _ in 0..self.buckets() + 1 {
            self.read_entry(place.index, &mut place.entry)?;
            let next = place.entry.header.link.next();
            place.is_found = place.entry.header.gid == *group;
            if place.is_found || next == 0 {
                return Ok(());
            }
            (place.index, place.previous) = (next, place.index);
        }
        Err(Error::BadAnswer(Opcode::READ_MGM))
    }

    /// Adds a new member to a group that has `count`.
    fn attach(
        &mut self,
        &mut Place {
            index,
            is_found,
            ref mut entry,
            ..
        }: &mut Place,
        count: usize,
        group: &Gid,
        member: MulticastMember,
    ) -> Result<(), Error> {
        if is_found {
            let free = entry.members.get_mut(count);
            let free = free.filter(|_| count < self.plan.multicast_members);
            *free.ok_or(Error::Exhausted(Resource::MulticastMembers))? = member;
            return self.write_entry(index, entry);
        }
        let mut fresh = Entry::new_zeroed();
        (fresh.header.gid, fresh.members[0]) = (*group, member);
        if !entry.header.gid.is_multicast() {
            return self.write_entry(index, &fresh);
        }
        let spare = self.free_overflow.allocate(1);
        let spare = spare.ok_or(Error::Exhausted(Resource::MulticastGroups))?;
        let overflow = (self.buckets() + spare) as u32;
        entry.header.link.set_next(overflow);
        // The card walks the chain meanwhile, so the entry is written before the link to it.
        self.write_entry(overflow, &fresh)
            .and_then(|()| self.write_entry(index, entry))
            .inspect_err(|_| self.free_overflow.free(spare, 1))
    }

    /// Removes the member at `position` from a group that has `count`.
    fn detach(
        &mut self,
        &mut Place {
            index,
            previous,
            ref mut entry,
            ..
        }: &mut Place,
        count: usize,
        position: usize,
    ) -> Result<(), Error> {
        let (members, last) = (
            Cell::from_mut(&mut entry.members).as_array_of_cells(),
            count - 1,
        );
        if let (Some(leaving), Some(last)) = (members.get(position), members.get(last)) {
            leaving.set(last.get());
            last.set(MulticastMember::new());
        }
        let (next, buckets) = (entry.header.link.next(), self.buckets() as u32);
        // An emptied overflow entry is unlinked, and an emptied bucket takes over its successor.
        let (changed, emptied) = if count > 1 {
            (index, 0)
        } else if index >= buckets {
            self.read_entry(previous, entry)?;
            entry.header.link.set_next(next);
            (previous, index)
        } else if next != 0 {
            self.read_entry(next, entry)?;
            (index, next)
        } else {
            entry.header.gid = Gid::ZERO;
            (index, 0)
        };
        self.write_entry(changed, entry)?;
        if let Some(spare) = emptied.checked_sub(buckets) {
            self.free_overflow.free(spare as usize, 1);
        }
        Ok(())
    }
}
