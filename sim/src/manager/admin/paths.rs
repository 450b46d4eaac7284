//! Path records.

use tavor_ib::mad::Status;
use tavor_ib::mad::admin::{PathComponents as Has, PathRecord, SaMad, Selected};
use tavor_ib::{Gid, Lid, PKey};

use super::query::{Scale, Table};
use crate::manager::Manager;
use crate::manager::subnet::EndPort;

/// A query over more pairs of ports than this is refused before it is worked through.
const MOST_PAIRS: usize = 1 << 18;

impl Manager {
    pub(super) fn paths(&self, request: &SaMad) -> Result<Table, Status> {
        let wanted: PathRecord = request.read();
        let has = Has::from_bits_retain(request.components.get());
        let sources = self.ends_named(
            has.contains(Has::SOURCE_GID).then_some(wanted.source_gid),
            has.contains(Has::SOURCE_LID)
                .then_some(wanted.source_lid.get()),
        );
        let destinations = self.ends_named(
            has.contains(Has::DESTINATION_GID)
                .then_some(wanted.destination_gid),
            has.contains(Has::DESTINATION_LID)
                .then_some(wanted.destination_lid.get()),
        );
        if sources.len().saturating_mul(destinations.len()) > MOST_PAIRS {
            return Err(Status::NO_RESOURCES);
        }
        let pairs = sources
            .iter()
            .flat_map(|from| destinations.iter().map(move |to| (from, to)));
        Table::of(pairs.filter_map(|(from, to)| self.path(from, to, &wanted, has)))
    }

    /// The ports that have this GID and this LID, of which either or both may be left open.
    fn ends_named(&self, gid: Option<Gid>, lid: Option<Lid>) -> Vec<&EndPort> {
        let end = match (gid, lid) {
            (None, None) => return self.subnet.ends().map(|(_, end)| end).collect(),
            (Some(gid), _) => self.end_with_gid(gid),
            (None, Some(lid)) => self.locate(lid).and_then(|at| self.subnet.end(at)),
        };
        Vec::from_iter(end.filter(|end| lid.is_none_or(|lid| lid == end.lid)))
    }

    fn path(
        &self,
        from: &EndPort,
        to: &EndPort,
        wanted: &PathRecord,
        has: Has,
    ) -> Option<PathRecord> {
        // All switches are alike, so only the links at the two ends can narrow a path.
        let ((from_mtu, from_rate), (to_mtu, to_rate)) = (limits(from)?, limits(to)?);
        let bound = |components, value: Selected| has.contains(components).then_some(value);
        let mtu = bound(Has::MTU | Has::MTU_SELECTOR, wanted.mtu);
        let rate = bound(Has::RATE | Has::RATE_SELECTOR, wanted.rate);
        let lifetime = bound(Has::LIFETIME | Has::LIFETIME_SELECTOR, wanted.lifetime);
        let pkey = has.contains(Has::PKEY).then_some(wanted.pkey.get());

        let mut path = PathRecord {
            source_gid: self.gid_of(from.guid()),
            destination_gid: self.gid_of(to.guid()),
            source_lid: from.lid.into(),
            destination_lid: to.lid.into(),
            pkey: self.shared_key(from, to, pkey)?.into(),
            mtu: Scale::Mtu.best(from_mtu.min(to_mtu), mtu)?,
            rate: Scale::Rate.best(Scale::Rate.lesser(from_rate, to_rate), rate)?,
            lifetime: Scale::Lifetime.best(self.config.lifetime.get(), lifetime)?,
            ..PathRecord::default()
        };
        path.count.set_reversible(true);
        if has.contains(Has::SERVICE_ID) {
            path.service_id = wanted.service_id;
        }
        if has.contains(Has::SERVICE_LEVEL) {
            path.service.set_level(wanted.service.level());
        }
        if has.contains(Has::TRAFFIC_CLASS) {
            path.traffic_class = wanted.traffic_class;
        }
        Some(path)
    }

    /// The key of a partition in which the two ports may talk: `wanted`, or else the first.
    fn shared_key(&self, from: &EndPort, to: &EndPort, wanted: Option<PKey>) -> Option<PKey> {
        let mut keys = self.config.keys_of(from);
        let own = keys.find(|own| {
            wanted.is_none_or(|key| key.partition() == own.partition())
                && self.config.keys_of(to).any(|other| own.admits(other))
        })?;
        Some(wanted.unwrap_or(own))
    }
}

/// The codes of a port's largest MTU and of its rate.
pub(super) fn limits(end: &EndPort) -> Option<(u8, u8)> {
    let info = end.info?;
    let mtu = info
        .control
        .mtu_capacity()
        .min(info.control.neighbor_mtu())?;
    Some((mtu.code(), info.rate()?.get()))
}
