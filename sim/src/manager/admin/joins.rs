//! The rules of joining, creating and leaving multicast groups.

use std::net::Ipv6Addr;

use tavor_ib::mad::admin::{
    JoinState, McMemberRecord, MemberComponents as Has, Membership, SaMad, Selected,
};
use tavor_ib::mad::{Status, TrapNumber};
use tavor_ib::{Gid, Guid, Lid, PKey, Rate};

use super::groups::{Group, sustains};
use super::paths::limits;
use super::query::{Pattern, Scale, Table};
use crate::manager::subnet::{At, EndPort};
use crate::manager::{Manager, Partition};

const WIDTHS: &[u16] = &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4];
const LINK_LOCAL: u8 = 2;

/// A request about a group.
struct Wish {
    record: McMemberRecord,
    has: Has,
    /// The fields that are compared bit for bit.
    exact: Pattern,
}

impl Wish {
    fn new(request: &SaMad) -> Self {
        let has = Has::from_bits_retain(request.components.get());
        let exact = Has::QKEY
            | Has::LID
            | Has::TRAFFIC_CLASS
            | Has::SERVICE_LEVEL
            | Has::FLOW_LABEL
            | Has::HOP_LIMIT
            | Has::SCOPE;
        Self {
            record: request.read(),
            has,
            exact: Pattern::new(request, (has & exact).bits(), WIDTHS),
        }
    }

    fn mtu(&self) -> Option<Selected> {
        self.has
            .contains(Has::MTU | Has::MTU_SELECTOR)
            .then_some(self.record.mtu)
    }

    fn rate(&self) -> Option<Selected> {
        self.has
            .contains(Has::RATE | Has::RATE_SELECTOR)
            .then_some(self.record.rate)
    }

    fn lifetime(&self) -> Option<Selected> {
        self.has
            .contains(Has::LIFETIME | Has::LIFETIME_SELECTOR)
            .then_some(self.record.lifetime)
    }

    fn agrees_with(&self, group: &McMemberRecord) -> bool {
        let same_partition = self.record.pkey.get().partition() == group.pkey.get().partition();
        self.exact.matches(group)
            && (same_partition || !self.has.contains(Has::PKEY))
            && Scale::Mtu.satisfies(group.mtu.code(), self.mtu())
            && Scale::Rate.satisfies(group.rate.code(), self.rate())
            && Scale::Lifetime.satisfies(group.lifetime.code(), self.lifetime())
    }
}

impl Manager {
    pub(super) fn join(
        &mut self,
        requester: At,
        request: &SaMad,
    ) -> Result<McMemberRecord, Status> {
        let wish = Wish::new(request);
        let (end, asked) = self.member(requester, &wish)?;
        if asked.contains(JoinState::SEND_ONLY_FULL) && !self.config.send_only_full_members {
            return Err(Status::INVALID_REQUEST);
        }
        let port = end.guid();
        let (group, held) = match self.admin.groups.find(wish.record.group_gid) {
            Some(group) if wish.agrees_with(&group.record) && self.may_join(end, &group.record) => {
                (
                    group.record,
                    group.members.get(&port).copied().unwrap_or_default(),
                )
            }
            None if sustains(asked) => {
                let record = self.new_group(end, &wish)?;
                (
                    self.create_group(record, false)
                        .ok_or(Status::NO_RESOURCES)?,
                    JoinState::empty(),
                )
            }
            _ => return Err(Status::INVALID_REQUEST),
        };
        self.set_join_state(group.lid.get(), port, held | asked);
        Ok(member_record(&group, wish.record.port_gid, held | asked))
    }

    pub(super) fn leave(
        &mut self,
        requester: At,
        request: &SaMad,
    ) -> Result<McMemberRecord, Status> {
        let wish = Wish::new(request);
        let (end, dropped) = self.member(requester, &wish)?;
        let (port, group) = (end.guid(), self.admin.groups.find(wish.record.group_gid));
        let (group, held) = group
            .and_then(|group| Some((group.record, *group.members.get(&port)?)))
            .filter(|(_, held)| held.contains(dropped))
            .ok_or(Status::INVALID_REQUEST)?;
        self.set_join_state(group.lid.get(), port, held - dropped);
        Ok(member_record(&group, wish.record.port_gid, dropped))
    }

    /// A record for each group; or for each member, if the request names one or bears a key.
    pub(super) fn memberships(&self, request: &SaMad) -> Result<Table, Status> {
        let wish = Wish::new(request);
        let named = wish
            .has
            .contains(Has::PORT_GID)
            .then_some(wish.record.port_gid.guid());
        let by_member = named.is_some() || request.manager_key.get() != 0;
        let records = |group: &Group| {
            let members = group.members.iter();
            let members =
                members.filter(|&(&port, _)| by_member && named.is_none_or(|named| named == port));
            let mut records: Vec<_> = members
                .map(|(&port, &state)| member_record(&group.record, self.gid_of(port), state))
                .collect();
            if records.is_empty() && named.is_none() {
                records.push(group.record);
            }
            records
        };
        let groups = self.admin.groups.iter().filter(|group| {
            let is_named = group.record.group_gid == wish.record.group_gid;
            (is_named || !wish.has.contains(Has::GROUP_GID)) && wish.agrees_with(&group.record)
        });
        Table::of(groups.flat_map(records))
    }

    /// Gives each partition its broadcast group, and expels ports that are outside a group's.
    pub(in crate::manager) fn align_groups_with_partitions(&mut self) {
        let broadcasts: Vec<_> = self
            .config
            .partitions
            .iter()
            .map(|p| self.broadcast_group(p))
            .collect();
        for record in broadcasts {
            if self.admin.groups.find(record.group_gid).is_none() {
                self.create_group(record, true);
            }
        }
        let mut outsiders = Vec::new();
        for group in self.admin.groups.iter() {
            let ends = group
                .members
                .keys()
                .filter_map(|&port| self.end_with_guid(port));
            let outside = ends.filter(|end| !self.is_in(end, group.record.pkey.get()));
            outsiders.extend(outside.map(|end| (group.record.lid.get(), end.guid())));
        }
        for (group, port) in outsiders {
            self.set_join_state(group, port, JoinState::empty());
        }
    }

    pub(in crate::manager) fn delete_groups_of(&mut self, partition: PKey) {
        let records = self.admin.groups.iter().map(|group| group.record);
        let doomed: Vec<_> = records
            .filter(|record| record.pkey.get() == partition.to_full())
            .collect();
        doomed
            .iter()
            .for_each(|record| self.delete_group(record.lid.get()));
    }

    pub(super) fn set_join_state(&mut self, group: Lid, port: Guid, state: JoinState) {
        self.plan.reroute_group(group);
        if !self.admin.groups.set_join_state(group, port, state) {
            self.delete_group(group);
        }
    }

    /// The port that a join or leave is for, which must be the requester's, and the kinds of
    /// membership that it names.
    fn member(&self, requester: At, wish: &Wish) -> Result<(&EndPort, JoinState), Status> {
        if !wish.has.contains(Has::PORT_GID | Has::JOIN_STATE) {
            return Err(Status::TOO_FEW_COMPONENTS);
        }
        let state = wish.record.membership.join_state();
        let end = self.end_with_gid(wish.record.port_gid);
        let own = end.filter(|end| self.subnet.locate(end.guid()) == Some(requester));
        own.zip((!state.is_empty()).then_some(state))
            .ok_or(Status::INVALID_REQUEST)
    }

    fn is_in(&self, end: &EndPort, partition: PKey) -> bool {
        self.config
            .keys_of(end)
            .any(|key| key.partition() == partition.partition())
    }

    fn may_join(&self, end: &EndPort, group: &McMemberRecord) -> bool {
        let keeps_up = |(mtu, rate)| {
            mtu >= group.mtu.code() && Scale::Rate.rank(rate) >= Scale::Rate.rank(group.rate.code())
        };
        self.is_in(end, group.pkey.get()) && limits(end).is_some_and(keeps_up)
    }

    fn new_group(&self, creator: &EndPort, wish: &Wish) -> Result<McMemberRecord, Status> {
        if !wish.has.contains(Has::CREATION) {
            return Err(Status::TOO_FEW_COMPONENTS);
        }
        let asked = &wish.record;
        let pkey = asked.pkey.get().to_full();
        let gid = match asked.group_gid {
            Gid::ZERO => (0..=u16::MAX)
                .map(|serial| {
                    Gid(Ipv6Addr::new(0xff12, 0xa01b, pkey.0, 0, 0, 0, 0, serial).octets())
                })
                .find(|&gid| self.admin.groups.find(gid).is_none()),
            gid => Some(gid).filter(|gid| gid.is_multicast()),
        };
        let record = || {
            let (mtu, rate) = limits(creator).filter(|_| self.is_in(creator, pkey))?;
            let hop_limit = if wish.has.contains(Has::HOP_LIMIT) {
                asked.flow.hop_limit()
            } else {
                0
            };
            Some(McMemberRecord {
                group_gid: gid?,
                qkey: asked.qkey,
                pkey: pkey.into(),
                traffic_class: asked.traffic_class,
                flow: asked.flow.with_hop_limit(hop_limit),
                mtu: Scale::Mtu.best(mtu, wish.mtu())?,
                rate: Scale::Rate.best(rate, wish.rate())?,
                lifetime: Scale::Lifetime.best(self.config.lifetime.get(), wish.lifetime())?,
                membership: Membership::new().with_scope(gid?.0[1]),
                ..McMemberRecord::default()
            })
        };
        record().ok_or(Status::INVALID_REQUEST)
    }

    fn broadcast_group(&self, partition: &Partition) -> McMemberRecord {
        let pkey = partition.key.to_full();
        McMemberRecord {
            group_gid: Gid(Ipv6Addr::new(0xff12, 0x401b, pkey.0, 0, 0, 0, 0xffff, 0xffff).octets()),
            qkey: partition.qkey.into(),
            pkey: pkey.into(),
            mtu: Selected::exactly(partition.mtu.code()),
            rate: Selected::exactly(Rate::SDR_4X.get()),
            lifetime: Selected::exactly(self.config.lifetime.get()),
            membership: Membership::new().with_scope(LINK_LOCAL),
            ..McMemberRecord::default()
        }
    }

    fn create_group(&mut self, record: McMemberRecord, permanent: bool) -> Option<McMemberRecord> {
        let home = self
            .subnet
            .switch(At::HOME.switch)
            .and_then(|switch| switch.info);
        let capacity = home.map_or(usize::MAX, |info| info.multicast_capacity.get().into());
        let record = self.admin.groups.create(record, permanent, capacity)?;
        self.plan.reroute_group(record.lid.get());
        self.report_gid(TrapNumber::GROUP_CREATED, record.group_gid);
        Some(record)
    }

    fn delete_group(&mut self, lid: Lid) {
        if let Some(gid) = self.admin.groups.delete(lid) {
            self.plan.reroute_group(lid);
            self.report_gid(TrapNumber::GROUP_DELETED, gid);
        }
    }
}

fn member_record(group: &McMemberRecord, port_gid: Gid, state: JoinState) -> McMemberRecord {
    McMemberRecord {
        port_gid,
        membership: group.membership.with_join_state(state),
        ..*group
    }
}
