//! From questions to the administrator's records, and from its records to answers.

use tavor_ib::Gid;
use tavor_ib::mad::admin::{
    GroupFlow, JoinState, McMemberRecord, MemberComponents, Membership, PathComponents, PathCount,
    PathRecord, SaMad, Selected,
};
use tavor_ib::mad::{Attribute, Class, Header, Method, TransactionId};
use zerocopy::{FromBytes, FromZeros, KnownLayout};

use super::query::Purpose;
use super::{Failure, Group, GroupParameters, Join, Outcome, PathQuery};
use crate::Path;

/// Writes the request that the port with the GID `own` makes for `purpose`.
pub(super) fn request(
    mad: &mut SaMad,
    purpose: &Purpose,
    own: &Gid,
    transaction: TransactionId,
) -> Option<()> {
    mad.zero();
    let (method, attribute, components) = match purpose {
        Purpose::Path(query) => {
            let (record, _) = PathRecord::mut_from_prefix(&mut mad.data).ok()?;
            (
                Method::GET,
                PathRecord::ID,
                describe_path(record, query, own).bits(),
            )
        }
        Purpose::Join(join) | Purpose::Leave(join) => {
            let (record, _) = McMemberRecord::mut_from_prefix(&mut mad.data).ok()?;
            let components = describe_member(record, join, own);
            let (method, components) = match purpose {
                Purpose::Leave(_) => (Method::DELETE, MemberComponents::MEMBERSHIP),
                _ => (Method::SET, components),
            };
            (method, McMemberRecord::ID, components.bits())
        }
    };
    mad.header = Header::new(Class::ADMINISTRATION, method, attribute, transaction);
    mad.components.set(components);
    Some(())
}

fn describe_path(record: &mut PathRecord, query: &PathQuery, own: &Gid) -> PathComponents {
    use PathComponents as C;
    let mut components =
        C::DESTINATION_GID | C::SOURCE_GID | C::REVERSIBLE | C::PATH_COUNT | C::PKEY;
    record.destination_gid = query.destination;
    record.source_gid = *own;
    // A connection's passive end reverses the path without asking.
    record.count = PathCount::new().with_reversible(true).with_paths(1);
    record.pkey.set(query.pkey);
    if let Some(traffic_class) = query.traffic_class {
        components |= C::TRAFFIC_CLASS;
        record.traffic_class = traffic_class;
    }
    if let Some(service) = query.service {
        components |= C::SERVICE_ID;
        record.service_id.set(service);
    }
    components
}

fn describe_member(record: &mut McMemberRecord, join: &Join, own: &Gid) -> MemberComponents {
    use MemberComponents as C;
    let mut components = C::MEMBERSHIP | C::PKEY;
    record.group_gid = join.mgid;
    record.port_gid = *own;
    record.pkey.set(join.pkey);
    record.membership =
        Membership::new().with_join_state(JoinState::from_bits_retain(join.role as u8));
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
    components
}

/// What an answer, and the LMC of the port that asked, come to.
#[inline(never)]
pub(super) fn outcome(purpose: &Purpose, answer: Result<(&SaMad, u8), Failure>) -> Outcome {
    match purpose {
        Purpose::Path(query) => Outcome::Path(
            answer.and_then(|(mad, lmc)| path(query, lmc, mad).ok_or(Failure::Malformed)),
        ),
        Purpose::Join(join) | Purpose::Leave(join) => {
            Outcome::Group(answer.and_then(|(mad, _)| group(join, mad).ok_or(Failure::Malformed)))
        }
    }
}

fn read<A: Attribute + KnownLayout>(mad: &SaMad) -> Option<&A> {
    let (record, _) = A::ref_from_prefix(&mad.data).ok()?;
    (mad.header.attribute.get() == A::ID).then_some(record)
}

/// The path in an answer to `query`, if it can be one.
#[inline(never)]
fn path(query: &PathQuery, lmc: u8, mad: &SaMad) -> Option<Path> {
    let record: &PathRecord = read(mad)?;
    let route = record.address_vector(query.port, lmc);
    // An administrator may answer a link-local GID under the subnet's own prefix.
    let fits = record.destination_gid.guid() == query.destination.guid()
        && record.pkey.get().partition() == query.pkey.partition();
    (fits && record.source_lid.get().is_unicast() && route.lid.is_unicast()).then_some(())?;
    Some(Path {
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
    })
}

/// The group in an answer to `join`, if it can be one.
#[inline(never)]
fn group(join: &Join, mad: &SaMad) -> Option<Group> {
    let record: &McMemberRecord = read(mad)?;
    (record.group_gid == join.mgid && record.lid.get().is_multicast()).then_some(())?;
    Some(Group {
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
    })
}
