//! The multicast groups that exist, and their members.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use slab::Slab;
use tavor_ib::mad::admin::{JoinState, McMemberRecord};
use tavor_ib::{Gid, Guid, Lid};

#[derive(Debug)]
pub(super) struct Group {
    /// Its parameters, with no member named.
    pub(super) record: McMemberRecord,
    pub(super) members: BTreeMap<Guid, JoinState>,
    /// A partition's broadcast group, which exists even with no members.
    permanent: bool,
}

#[derive(Debug, Default)]
pub(in crate::manager) struct Groups {
    /// A group's slot is its LID's distance from the first.
    groups: Slab<Group>,
    by_gid: FxHashMap<Gid, Lid>,
    memberships: BTreeSet<(Guid, Lid)>,
}

impl Groups {
    pub(in crate::manager) fn members(&self, lid: Lid) -> Option<&BTreeMap<Guid, JoinState>> {
        self.groups.get(slot(lid)).map(|group| &group.members)
    }

    /// The LIDs that groups have, or may have had.
    pub(in crate::manager) fn lids(&self) -> impl Iterator<Item = Lid> {
        (0..self.groups.capacity()).map_while(lid_in)
    }

    pub(super) fn find(&self, gid: Gid) -> Option<&Group> {
        self.groups.get(slot(*self.by_gid.get(&gid)?))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().map(|(_, group)| group)
    }

    pub(super) fn joined_by(&self, port: Guid) -> Vec<Lid> {
        let joined = self
            .memberships
            .range((port, Lid(0))..=(port, Lid::PERMISSIVE));
        joined.map(|&(_, lid)| lid).collect()
    }

    /// Creates a group, unless `capacity` exist already, and returns its record with its LID.
    pub(super) fn create(
        &mut self,
        mut record: McMemberRecord,
        permanent: bool,
        capacity: usize,
    ) -> Option<McMemberRecord> {
        let lid = lid_in(Some(self.groups.vacant_key()).filter(|&slot| slot < capacity)?)?;
        record.lid.set(lid);
        self.by_gid.insert(record.group_gid, lid);
        self.groups.insert(Group {
            record,
            members: BTreeMap::new(),
            permanent,
        });
        Some(record)
    }

    /// Deletes a group and returns its GID.
    pub(super) fn delete(&mut self, lid: Lid) -> Option<Gid> {
        let group = self.groups.try_remove(slot(lid))?;
        for &port in group.members.keys() {
            self.memberships.remove(&(port, lid));
        }
        self.by_gid.remove(&group.record.group_gid);
        Some(group.record.group_gid)
    }

    /// Replaces what `port` holds in a group, and returns whether the group has a reason to exist.
    pub(super) fn set_join_state(&mut self, lid: Lid, port: Guid, state: JoinState) -> bool {
        let Some(group) = self.groups.get_mut(slot(lid)) else {
            return false;
        };
        if state.is_empty() {
            group.members.remove(&port);
            self.memberships.remove(&(port, lid));
        } else {
            group.members.insert(port, state);
            self.memberships.insert((port, lid));
        }
        group.permanent || group.members.values().copied().any(sustains)
    }
}

/// Whether a member in `state` may create a group, and keeps one in being.
pub(super) fn sustains(state: JoinState) -> bool {
    state.intersects(JoinState::FULL | JoinState::SEND_ONLY_FULL)
}

fn slot(lid: Lid) -> usize {
    lid.0.wrapping_sub(Lid::FIRST_MULTICAST.0).into()
}

fn lid_in(slot: usize) -> Option<Lid> {
    let lid = Lid(Lid::FIRST_MULTICAST.0.checked_add(slot.try_into().ok()?)?);
    lid.is_multicast().then_some(lid)
}
