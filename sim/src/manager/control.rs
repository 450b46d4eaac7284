//! What an operator, or a test, can do to a running manager.

use tavor_ib::{Guid, Instant, Lid, PKey};

use super::subnet::At;
use super::{Manager, Membership, Partition};

/// Why the manager refused a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManagerError {
    /// The LID is 0, multicast, or beyond the switches' tables.
    #[error("LID {0} is not a unicast LID that the switches can route")]
    UnroutableLid(Lid),
    /// Another port has the LID.
    #[error("LID {0} belongs to port {1}")]
    LidTaken(Lid, Guid),
    /// The key is 0x0000 or 0x8000.
    #[error("{0} names no partition")]
    InvalidKey(PKey),
    /// There is no such partition.
    #[error("there is no partition {0}")]
    NoPartition(PKey),
    /// The default partition cannot be removed.
    #[error("the default partition cannot be removed")]
    DefaultPartition,
}

impl Manager {
    /// Falls silent and forgets the subnet, with its groups, services and subscriptions. Ports and
    /// routes stay as they are. Only the choice of LIDs is remembered.
    pub fn stop(&mut self) {
        self.running = false;
        self.subnet = Default::default();
        self.plan = Default::default();
        self.admin = Default::default();
        self.exchanges.clear();
        self.outbox.clear();
        self.wake = Some(Instant::ZERO);
    }

    /// Discovers the subnet and asks every host to register again, unless it is running already.
    pub fn start(&mut self) {
        if !std::mem::replace(&mut self.running, true) {
            self.exchanges.wake(At::HOME);
            self.apply_policy();
        }
    }

    /// Stops and starts at once.
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// A LID that no port has, for [`Manager::assign_lid`].
    pub fn unused_lid(&self) -> Option<Lid> {
        self.lids.unused()
    }

    /// Gives `port` the LID `lid`, now or when it appears. Given [`Manager::port_guid`], this moves
    /// the manager itself, and every host is told and asked to register again.
    pub fn assign_lid(&mut self, port: Guid, lid: Lid) -> Result<(), ManagerError> {
        self.lids.assign(port, lid)?;
        match self.subnet.locate(port) {
            Some(at) => {
                if let Some(end) = self.subnet.end_mut(at) {
                    end.lid = lid;
                }
                self.route_to(at);
                if at == At::HOME {
                    self.reregister_all();
                }
            }
            None => self.plan.reroute_all(),
        }
        self.wake = Some(Instant::ZERO);
        Ok(())
    }

    /// Adds a partition, or replaces the one with its key. If that changes its broadcast group,
    /// every host is asked to register again.
    pub fn set_partition(&mut self, partition: Partition) -> Result<(), ManagerError> {
        if !partition.key.is_valid() {
            return Err(ManagerError::InvalidKey(partition.key));
        }
        let old = self.config.partition(partition.key);
        if old.is_some_and(|old| (old.qkey, old.mtu) != (partition.qkey, partition.mtu)) {
            self.delete_groups_of(partition.key);
            self.reregister_all();
        }
        self.config.set_partition(partition);
        self.apply_policy();
        Ok(())
    }

    /// Takes a partition's key from every port, and deletes its groups.
    pub fn remove_partition(&mut self, key: PKey) -> Result<(), ManagerError> {
        if key.to_full() == PKey::DEFAULT {
            return Err(ManagerError::DefaultPartition);
        }
        self.config
            .partition(key)
            .ok_or(ManagerError::NoPartition(key))?;
        self.config
            .partitions
            .retain(|partition| !partition.is(key));
        self.delete_groups_of(key);
        self.apply_policy();
        Ok(())
    }

    /// Changes the standing of one port in a partition. A port put outside it leaves its groups.
    pub fn set_membership(
        &mut self,
        key: PKey,
        port: Guid,
        membership: Membership,
    ) -> Result<(), ManagerError> {
        let partition = self.config.partition(key);
        let mut partition = partition.ok_or(ManagerError::NoPartition(key))?.clone();
        partition.members.insert(port, membership);
        self.set_partition(partition)
    }

    /// Changes [`Config::send_only_full_members`](super::Config::send_only_full_members).
    pub fn allow_send_only_full_members(&mut self, allow: bool) {
        self.config.send_only_full_members = allow;
    }

    fn apply_policy(&mut self) {
        if self.running {
            self.align_groups_with_partitions();
            self.subnet
                .ends()
                .for_each(|(at, _)| self.exchanges.wake(at));
            self.wake = Some(Instant::ZERO);
        }
    }

    fn reregister_all(&mut self) {
        let everyone: Vec<At> = self.subnet.ends().map(|(at, _)| at).collect();
        for at in everyone {
            if let Some(end) = self.subnet.end_mut(at) {
                end.reregister = true;
            }
            self.route_to(at);
        }
    }
}
