//! The card's multicast table, which software maintains: hash buckets, then overflow entries.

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
struct Place {
    index: u32,
    previous: Option<u32>,
}

impl<P: Platform> Card<P> {
    pub(super) fn multicast_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        &mut MulticastRequest { number, ref group }: &mut MulticastRequest,
    ) -> Result<(), Error> {
        let service = self.live(owner, Class::Qp, number)?.service;
        ensure(
            service == ServiceCode::UD && group.is_multicast(),
            Error::InvalidArgument,
        )?;
        let member = MulticastMember::new()
            .with_valid(true)
            .with_qpn(Qpn::new(number));
        let entry = &mut Entry::new_zeroed();
        let change = match verb {
            Verb::AttachMulticast => self.attach(group, member, entry)?.into(),
            // A halted card is in no group.
            _ if self.firmware.halted.is_some() => 0,
            _ => self.detach(group, member, entry).map(|()| -1)?,
        };
        let users = &mut self.live(owner, Class::Qp, number)?.users;
        *users = users.checked_add_signed(change).unwrap_or(0);
        Ok(())
    }

    fn read_entry(&mut self, index: u32, entry: &mut Entry) -> Result<(), Error> {
        self.firmware
            .ask(Command::new(Opcode::READ_MGM, index), entry.as_mut_bytes())?;
        let (next, buckets) = (entry.header.link.next() as usize, self.counts.buckets);
        ensure(
            next == 0 || (buckets..2 * buckets).contains(&next),
            Error::BadAnswer(Opcode::READ_MGM),
        )
    }

    fn write_entry(&mut self, index: u32, entry: &Entry) -> Result<(), Error> {
        self.firmware
            .give(Command::new(Opcode::WRITE_MGM, index), entry.as_bytes())
    }

    fn search(&mut self, group: &Gid, entry: &mut Entry) -> Result<Place, Error> {
        self.firmware
            .give(Command::new(Opcode::MGID_HASH, 0), &group.0)?;
        let hash = self.firmware.result()[1] as u16;
        ensure(
            usize::from(hash) < self.counts.buckets,
            Error::BadAnswer(Opcode::MGID_HASH),
        )?;
        let (mut index, mut previous) = (hash.into(), None);
        for _ in 0..=self.counts.buckets {
            self.read_entry(index, entry)?;
            let next = entry.header.link.next();
            if entry.header.gid == *group || next == 0 {
                return Ok(Place { index, previous });
            }
            (index, previous) = (next, Some(index));
        }
        Err(Error::BadAnswer(Opcode::READ_MGM))
    }

    /// Says whether the member is new.
    fn attach(
        &mut self,
        group: &Gid,
        member: MulticastMember,
        entry: &mut Entry,
    ) -> Result<bool, Error> {
        let Place { index, .. } = self.search(group, entry)?;
        let mut fresh = Entry::new_zeroed();
        (fresh.header.gid, fresh.members[0]) = (*group, member);
        if entry.header.gid == Gid::ZERO {
            self.write_entry(index, &fresh)?;
        } else if entry.header.gid != *group {
            let spare = self.free_overflow.allocate(1);
            let spare = spare.ok_or(Error::Exhausted(Resource::MulticastGroups))?;
            let overflow = (self.counts.buckets + spare) as u32;
            entry.header.link.set_next(overflow);
            // The card walks the chain meanwhile, so the entry is written before the link to it.
            self.write_entry(overflow, &fresh)
                .and_then(|()| self.write_entry(index, entry))
                .inspect_err(|_| self.free_overflow.free(spare, 1))?;
        } else if entry.members.contains(&member) {
            return Ok(false);
        } else {
            let mut places = entry.members.iter_mut().take(self.plan.multicast_members);
            let place = places.find(|place| !place.valid());
            *place.ok_or(Error::Exhausted(Resource::MulticastMembers))? = member;
            self.write_entry(index, entry)?;
        }
        Ok(true)
    }

    fn detach(
        &mut self,
        group: &Gid,
        member: MulticastMember,
        entry: &mut Entry,
    ) -> Result<(), Error> {
        let Place { index, previous } = self.search(group, entry)?;
        let count = entry
            .members
            .iter()
            .take_while(|member| member.valid())
            .count();
        let members = entry
            .members
            .get_mut(..count)
            .filter(|_| entry.header.gid == *group);
        let (last, others) = members
            .and_then(<[_]>::split_last_mut)
            .ok_or(Error::InvalidArgument)?;
        if *last != member {
            *others
                .iter_mut()
                .find(|it| **it == member)
                .ok_or(Error::InvalidArgument)? = *last;
        }
        *last = MulticastMember::new();
        let next = entry.header.link.next();
        // An emptied overflow entry is unlinked, and an emptied bucket takes over its successor.
        let (changed, emptied) = match previous {
            _ if count > 1 => (index, 0),
            Some(previous) => {
                self.read_entry(previous, entry)?;
                entry.header.link.set_next(next);
                (previous, index)
            }
            None if next != 0 => self.read_entry(next, entry).map(|()| (index, next))?,
            None => {
                entry.header.gid = Gid::ZERO;
                (index, 0)
            }
        };
        self.write_entry(changed, entry)?;
        if let Some(spare) = (emptied as usize).checked_sub(self.counts.buckets) {
            self.free_overflow.free(spare, 1);
        }
        Ok(())
    }
}
