//! The policy that the manager applies.

use std::collections::BTreeMap;

use tavor_ib::{Gid, Guid, Mtu, PKey, QKey, Timeout};

use super::subnet::EndPort;

/// How a subnet is to be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The partitions. Unless it is listed, the default one is added with everyone a full member.
    /// A port takes as many as its table holds, in this order.
    pub partitions: Vec<Partition>,
    /// The upper half of every GID.
    pub prefix: u64,
    /// The packet lifetime of paths and groups, from which hosts derive their timeouts.
    pub lifetime: Timeout,
    /// Whether a port may join a group as a send-only full member. Older managers refuse.
    pub send_only_full_members: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            partitions: Vec::new(),
            prefix: Gid::DEFAULT_PREFIX,
            lifetime: Timeout::new(14),
            send_only_full_members: true,
        }
    }
}

impl Config {
    /// The same with the default partition first, and each valid partition once, as last given.
    pub(super) fn with_default_partition(mut self) -> Self {
        let given = std::mem::replace(&mut self.partitions, vec![Partition::full(PKey::DEFAULT)]);
        for partition in given
            .into_iter()
            .filter(|partition| partition.key.is_valid())
        {
            self.set_partition(partition);
        }
        self
    }

    pub(super) fn partition(&self, key: PKey) -> Option<&Partition> {
        self.partitions.iter().find(|partition| partition.is(key))
    }

    /// The keys that `end` is to hold. A switch needs only the default one.
    pub(super) fn keys_of(&self, end: &EndPort) -> impl Iterator<Item = PKey> {
        let keys = self.partitions.iter().filter_map(|partition| {
            if end.is_switch() {
                partition.is(PKey::DEFAULT).then_some(PKey::DEFAULT)
            } else {
                partition.key_of(end.guid())
            }
        });
        keys.take(end.pkey_capacity())
    }

    pub(super) fn set_partition(&mut self, new: Partition) {
        match self.partitions.iter_mut().find(|old| old.is(new.key)) {
            Some(old) => *old = new,
            None => self.partitions.push(new),
        }
    }
}

/// A port's standing in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// It has no key. In the default partition this counts as limited, so that every port can
    /// reach the administrator.
    Outside,
    /// It may talk to full members.
    Limited,
    /// It may talk to all members.
    Full,
}

/// A set of adapter ports that may talk to each other, with its IPoIB broadcast group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its key. The membership bit is ignored.
    pub key: PKey,
    /// The standing of ports that are not in `members`.
    pub others: Membership,
    /// The standing of particular ports, by port GUID.
    pub members: BTreeMap<Guid, Membership>,
    /// The Q_Key of its broadcast group.
    pub qkey: QKey,
    /// The MTU of its broadcast group.
    pub mtu: Mtu,
}

impl Partition {
    /// A partition of which every port is a full member, with OpenSM's usual broadcast group.
    pub fn full(key: PKey) -> Self {
        Self {
            key,
            others: Membership::Full,
            members: BTreeMap::new(),
            qkey: QKey(0x0b1b),
            mtu: Mtu::Bytes2048,
        }
    }

    /// A partition of just these ports.
    pub fn of(key: PKey, members: impl IntoIterator<Item = (Guid, Membership)>) -> Self {
        Self {
            others: Membership::Outside,
            members: members.into_iter().collect(),
            ..Self::full(key)
        }
    }

    pub(super) fn is(&self, key: PKey) -> bool {
        self.key.partition() == key.partition()
    }

    /// The key that the adapter port `guid` is to hold.
    fn key_of(&self, guid: Guid) -> Option<PKey> {
        match self.members.get(&guid).unwrap_or(&self.others) {
            Membership::Full => Some(self.key.to_full()),
            Membership::Outside if !self.is(PKey::DEFAULT) => None,
            _ => Some(PKey(self.key.partition())),
        }
    }
}
