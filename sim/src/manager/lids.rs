//! Which port has which LID. A port keeps its LID while it is absent, until they run out.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tavor_ib::{Guid, Lid, PortNumber};

use super::ManagerError;

#[derive(Debug)]
pub(super) struct Lids {
    by_port: FxHashMap<Guid, Lid>,
    owners: BTreeMap<Lid, Guid>,
    /// No LID below this is handed out again while there are others, so a stale one reaches nobody.
    next: u16,
    /// The first LID that some switch cannot route.
    limit: u16,
    /// The adapter port last seen at each port of each switch. Its routes stay while it is absent,
    /// so neither its reboot nor the manager's restart rewrites any.
    last_seen: FxHashMap<(Guid, PortNumber), Guid>,
}

impl Default for Lids {
    fn default() -> Self {
        Self {
            by_port: FxHashMap::default(),
            owners: BTreeMap::new(),
            next: 1,
            limit: Lid::FIRST_MULTICAST.0,
            last_seen: FxHashMap::default(),
        }
    }
}

impl Lids {
    pub(super) fn of(&self, port: Guid) -> Option<Lid> {
        self.by_port.get(&port).copied()
    }

    pub(super) fn owner(&self, lid: Lid) -> Option<Guid> {
        self.owners.get(&lid).copied()
    }

    /// The highest LID that switches must forward, rounded up so that it seldom changes.
    pub(super) fn top(&self) -> Lid {
        let highest = self.owners.keys().next_back().map_or(0, |lid| lid.0);
        Lid((highest | 63).min(self.limit.saturating_sub(1)))
    }

    pub(super) fn limit_to(&mut self, capacity: u16) {
        self.limit = self.limit.min(capacity);
    }

    pub(super) fn unused(&self) -> Option<Lid> {
        let mut candidates = (self.next..self.limit)
            .chain(1..self.next.min(self.limit))
            .map(Lid);
        candidates.find(|lid| !self.owners.contains_key(lid))
    }

    /// The LID of `port`: its old one, an unused one, or that of a port which `is_absent`.
    pub(super) fn allocate(&mut self, port: Guid, is_absent: impl Fn(Guid) -> bool) -> Option<Lid> {
        if let Some(lid) = self.of(port) {
            return Some(lid);
        }
        let lid = self.unused().or_else(|| {
            let (&lid, owner) = self.owners.iter().find(|&(_, &owner)| is_absent(owner))?;
            self.by_port.remove(owner);
            Some(lid)
        })?;
        self.next = lid.0 + 1;
        self.owners.insert(lid, port);
        self.by_port.insert(port, lid);
        Some(lid)
    }

    pub(super) fn assign(&mut self, port: Guid, lid: Lid) -> Result<(), ManagerError> {
        if !(1..self.limit).contains(&lid.0) {
            return Err(ManagerError::UnroutableLid(lid));
        }
        if let Some(owner) = self.owner(lid).filter(|&owner| owner != port) {
            return Err(ManagerError::LidTaken(lid, owner));
        }
        if let Some(old) = self.by_port.insert(port, lid) {
            self.owners.remove(&old);
        }
        self.owners.insert(lid, port);
        Ok(())
    }

    pub(super) fn note_seen(&mut self, switch: Guid, port: PortNumber, adapter: Guid) {
        self.last_seen.insert((switch, port), adapter);
    }

    pub(super) fn last_seen(&self, switch: Guid, port: PortNumber) -> Option<Guid> {
        self.last_seen.get(&(switch, port)).copied()
    }
}
