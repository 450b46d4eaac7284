//! The subnet administrator: it answers hosts from the manager's picture of the subnet.

mod events;
mod groups;
mod inventory;
mod joins;
mod paths;
mod query;
mod services;
mod transfer;

use tavor_ib::mad::admin::{
    InformInfo, McMemberRecord, PathRecord, RmppKind, SEND_ONLY_FULL_MEMBERS, SaMad, ServiceRecord,
};
use tavor_ib::mad::{Attribute, ClassCapabilities, ClassPortInfo, Method, Status};
use tavor_ib::{Duration, Gid, Guid, Instant, Timeout};

use self::query::Table;
use super::Manager;
use super::subnet::{At, EndPort};
use crate::agent::Datagram;

/// For this long after a start, a port that was here before may simply not have been found yet.
const GRACE: Duration = Duration::from_secs(1);
/// In ClassPortInfo: multicast is supported, and capability masks can be matched bit by bit.
const CAPABILITIES: u16 = 1 << 9 | 1 << 13;

/// What hosts have registered, and what is on its way to them.
#[derive(Debug, Default)]
pub(super) struct Administrator {
    pub(super) groups: groups::Groups,
    services: services::Services,
    events: events::Events,
    transfers: transfer::Transfers,
    started: Option<Instant>,
}

impl Administrator {
    pub(super) fn poll(&mut self, now: Instant) -> Option<Datagram> {
        self.started.get_or_insert(now);
        self.transfers.poll(now).or_else(|| self.events.poll(now))
    }

    pub(super) fn due(&self) -> Option<Instant> {
        Instant::earliest(self.transfers.due(), self.events.due())
    }
}

impl Manager {
    pub(super) fn receive_administration(&mut self, now: Instant, datagram: Datagram) {
        let request = *SaMad::of(&datagram.mad);
        let method = request.header.method;
        if request.rmpp.flags.active() && request.rmpp.kind != RmppKind::DATA {
            return self.admin.transfers.receive(now, &datagram);
        }
        if method.is_response() {
            return self.admin.events.acknowledge(&datagram);
        }
        // A host that has not been found yet will ask again.
        let Some(requester) = self.locate(datagram.source).filter(|&at| self.has_read(at)) else {
            return;
        };
        let answer = self.answer(now, requester, &datagram, &request);
        let is_empty = answer.as_ref().is_ok_and(Table::is_empty);
        if is_empty && self.may_yet_find(now, &request) {
            return;
        }

        let mut response = SaMad {
            header: request.header,
            components: request.components,
            ..SaMad::default()
        };
        let is_table = method == Method::GET_TABLE;
        let answer = answer.and_then(|table| if is_table { Ok(table) } else { table.single() });
        response
            .header
            .respond(answer.as_ref().err().copied().unwrap_or(Status::OK));
        match &answer {
            Ok(table) => table.fill(&mut response),
            Err(_) => response.data = request.data,
        }
        let response = Datagram {
            mad: *response.bytes(),
            ..datagram.reversed()
        };
        match (answer, method, request.header.attribute.get()) {
            (Ok(table), Method::GET_TABLE, _) => {
                self.admin.transfers.begin(now, response, table.bytes)
            }
            (Ok(_), Method::SET, McMemberRecord::ID) => self.plan.hold(response),
            _ => self.outbox.push_back(response),
        }
    }

    fn answer(
        &mut self,
        now: Instant,
        requester: At,
        datagram: &Datagram,
        request: &SaMad,
    ) -> Result<Table, Status> {
        if !request.header.has_known_version() {
            return Err(Status::BAD_VERSION);
        }
        let method = request.header.method;
        let is_query = matches!(method, Method::GET | Method::GET_TABLE);
        match (method, request.header.attribute.get()) {
            (Method::GET, ClassPortInfo::ID) => Table::of([self.class_port_info()]),
            (Method::SET, McMemberRecord::ID) => Table::of([self.join(requester, request)?]),
            (Method::DELETE, McMemberRecord::ID) => Table::of([self.leave(requester, request)?]),
            (Method::SET, ServiceRecord::ID) => {
                Table::of([self.admin.services.register(now, request)?])
            }
            (Method::DELETE, ServiceRecord::ID) => self.admin.services.delete(now, request),
            (Method::SET, InformInfo::ID) => Table::of([self.subscribe(requester, datagram)?]),
            (_, PathRecord::ID) if is_query => self.paths(request),
            (_, McMemberRecord::ID) if is_query => self.memberships(request),
            (_, ServiceRecord::ID) if is_query => self.admin.services.find(now, request),
            _ if is_query => self.inventory(request),
            (Method::SET | Method::DELETE, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }

    /// Whether a path was asked for to a port that a restart has not found again yet. Silence makes
    /// the host retry, where "no records" would fail its connection.
    fn may_yet_find(&self, now: Instant, request: &SaMad) -> bool {
        let port = request.read::<PathRecord>().destination_gid.guid();
        let is_known = self.subnet.locate(port).is_some_and(|at| self.has_read(at));
        request.header.attribute.get() == PathRecord::ID
            && self
                .admin
                .started
                .is_none_or(|started| now < started + GRACE)
            && !is_known
            && self.lids.of(port).is_some()
            && !self.exchanges.is_idle()
    }

    fn has_read(&self, at: At) -> bool {
        self.subnet.end(at).is_some_and(|end| end.info.is_some())
    }

    fn class_port_info(&self) -> ClassPortInfo {
        let second = if self.config.send_only_full_members {
            SEND_ONLY_FULL_MEMBERS
        } else {
            0
        };
        ClassPortInfo {
            base_version: 1,
            class_version: 2,
            capabilities: ClassCapabilities::new(CAPABILITIES, second, Timeout::new(16)),
            ..ClassPortInfo::default()
        }
    }

    /// Drops what a port that has gone had registered, apart from its services, which have leases.
    pub(super) fn forget_client(&mut self, port: Guid) {
        self.admin.events.forget(port);
        for group in self.admin.groups.joined_by(port) {
            self.set_join_state(group, port, Default::default());
        }
    }

    fn gid_of(&self, port: Guid) -> Gid {
        Gid::new(self.config.prefix, port)
    }

    fn end_with_guid(&self, port: Guid) -> Option<&EndPort> {
        self.subnet.end(self.subnet.locate(port)?)
    }

    fn end_with_gid(&self, gid: Gid) -> Option<&EndPort> {
        let is_local = [self.config.prefix, Gid::DEFAULT_PREFIX].contains(&gid.prefix());
        self.end_with_guid(gid.guid()).filter(|_| is_local)
    }
}
