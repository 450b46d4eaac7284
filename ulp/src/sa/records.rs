//! From questions to the administrator's records, and from its records to answers.

use tavor_ib::Gid;
use tavor_ib::mad::admin::{
    GroupFlow, JoinState, McMemberRecord, MemberComponents, Membership, PathComponents, PathCount,
    PathRecord, SaMad, Selected,
};
use tavor_ib::mad::{Attribute, Method, TransactionId};
use zerocopy::KnownLayout;

use super::query::Purpose;
use super::{Group, GroupParameters, Join, PathQuery};
use crate::Path;

/// The request that the port with the GID `own` makes for `purpose`.
pub(super) fn request(purpose: &Purpose, own: Gid, transaction: TransactionId) -> SaMad {
    match purpose {
        Purpose::Path(query) => {
            let (components, record) = path_record(query, own);
            SaMad::new(Method::GET, transaction, components.bits(), &record)
        }
        Purpose::Join(join) | Purpose::Leave(join) => {
            let (components, record) = member_record(join, own);
            let (method, components) = match purpose {
                Purpose::Leave(_) => (Method::DELETE, MemberComponents::MEMBERSHIP),
                _ => (Method::SET, components),
            };
            SaMad::new(method, transaction, components.bits(), &record)
        }
    }
}

fn path_record(query: &PathQuery, own: Gid) -> (PathComponents, PathRecord) {
    use PathComponents as C;
    let mut components =
        C::DESTINATION_GID | C::SOURCE_GID | C::REVERSIBLE | C::PATH_COUNT | C::PKEY;
    components.set(C::TRAFFIC_CLASS, query.traffic_class.is_some());
    components.set(C::SERVICE_ID, query.service.is_some());
    let record = PathRecord {
        service_id: query.service.unwrap_or_default().into(),
        destination_gid: query.destination,
        source_gid: own,
        traffic_class: query.traffic_class.unwrap_or(0),
        // A connection's passive end reverses the path without asking.
        count: PathCount::new().with_reversible(true).with_paths(1),
        pkey: query.pkey.into(),
        ..PathRecord::default()
    };
    (components, record)
}

fn member_record(join: &Join, own: Gid) -> (MemberComponents, McMemberRecord) {
    use MemberComponents as C;
    let mut components = C::MEMBERSHIP | C::PKEY;
    let mut record = McMemberRecord {
        group_gid: join.mgid,
        port_gid: own,
        pkey: join.pkey.into(),
        membership: Membership::new().with_join_state(JoinState::from_bits_retain(join.role as u8)),
        ..McMemberRecord::default()
    };
    if let Some(wanted) = &join.parameters {
        components |=
            C::CREATION | C::HOP_LIMIT | C::MTU_SELECTOR | C::MTU | C::RATE_SELECTOR | C::RATE;
        record.qkey.set(wanted.qkey);
        record.mtu = Selected::exactly(wanted.mtu.code());
        record.rate = Selected::exactly(wanted.rate.get());
        record.traffic_class = wanted.traffic_class;
        record.flow = GroupFlow::new()
            .with_service_level(wanted.service_level)
            .with_flow_label(wanted.flow_label)
            .with_hop_limit(wanted.hop_limit);
    }
    (components, record)
}

fn read<A: Attribute + KnownLayout>(mad: &SaMad) -> Option<&A> {
    let (record, _) = A::ref_from_prefix(&mad.data).ok()?;
    (mad.header.attribute.get() == A::ID).then_some(record)
}

/// The path in an answer to `query`, if it can be one.
pub(super) fn path(query: &PathQuery, lmc: u8, mad: &SaMad) -> Option<Path> {
    let record: &PathRecord = read(mad)?;
    let route = record.address_vector(query.port, lmc);
    let path = Path {
        port: query.port,
        local_gid: record.source_gid,
        local_lid: record.source_lid.get(),
        path_bits: route.path_bits,
        remote_gid: record.destination_gid,
        remote_lid: route.lid,
        pkey: record.pkey.get(),
        service_level: route.service_level,
        mtu: record.mtu.mtu()?,
        rate: route.rate,
        lifetime: record.lifetime.lifetime(),
        flow_label: record.flow.flow_label(),
        traffic_class: record.traffic_class,
        hop_limit: record.flow.hop_limit(),
    };
    // An administrator may answer a link-local GID under the subnet's own prefix.
    let fits = path.remote_gid.guid() == query.destination.guid()
        && path.pkey.partition() == query.pkey.partition();
    (fits && path.local_lid.is_unicast() && path.remote_lid.is_unicast()).then_some(path)
}

/// The group in an answer to `join`, if it can be one.
pub(super) fn group(join: &Join, mad: &SaMad) -> Option<Group> {
    let record: &McMemberRecord = read(mad)?;
    let group = Group {
        port: join.port,
        mgid: record.group_gid,
        mlid: record.lid.get(),
        parameters: GroupParameters {
            qkey: record.qkey.get(),
            mtu: record.mtu.mtu()?,
            rate: record.rate.rate(),
            service_level: record.flow.service_level(),
            flow_label: record.flow.flow_label(),
            traffic_class: record.traffic_class,
            hop_limit: record.flow.hop_limit(),
        },
    };
    (group.mgid == join.mgid && group.mlid.is_multicast()).then_some(group)
}
