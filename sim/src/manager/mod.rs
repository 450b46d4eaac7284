//! The built-in subnet manager and administrator.
//!
//! It lives on a switch's port 0 and knows the subnet only through MADs. It has no periodic sweep.
//! Instead it keeps a picture of the subnet (`subnet`); for each switch and each cable one job
//! sends whichever SMP brings that picture, or the device, closer to what is wanted (`sweep`); and
//! each response or trap corrects the picture (`learn`). When no job has anything to send, the
//! manager has no timer.

mod admin;
mod config;
mod control;
mod exchange;
mod learn;
mod lids;
mod plan;
mod routing;
mod subnet;
mod sweep;
mod tables;

use std::collections::VecDeque;

use tavor_ib::mad::subnet::{ManagerState, SmInfo, Smp};
use tavor_ib::mad::{Attribute, Class, Method, Notice, Status, TrapNumber};
use tavor_ib::{Guid, Instant, Lid};

pub use config::{Config, Membership, Partition};
pub use control::ManagerError;

use self::subnet::At;
use crate::agent::{Datagram, Resident};

/// A subnet manager and administrator. Its methods let a test change the subnet under its hosts.
#[derive(Debug)]
pub struct Manager {
    config: Config,
    /// The only knowledge that outlives a restart.
    lids: lids::Lids,
    running: bool,
    subnet: subnet::Subnet,
    exchanges: exchange::Exchanges,
    plan: plan::Plan,
    admin: admin::Administrator,
    outbox: VecDeque<Datagram>,
    /// What `poll_at` answers. The switch asks after every packet, so it is kept ready.
    wake: Option<Instant>,
    activity: u32,
}

impl Manager {
    /// A manager that starts work as soon as its switch does.
    pub fn new(config: Config) -> Self {
        let mut manager = Self {
            config: config.with_default_partition(),
            lids: lids::Lids::default(),
            running: false,
            subnet: subnet::Subnet::default(),
            exchanges: exchange::Exchanges::default(),
            plan: plan::Plan::default(),
            admin: admin::Administrator::default(),
            outbox: VecDeque::new(),
            wake: None,
            activity: 0,
        };
        manager.start();
        manager
    }

    /// The GUID of the port that it runs on, once it has asked.
    pub fn port_guid(&self) -> Option<Guid> {
        self.subnet.end(At::HOME).map(subnet::EndPort::guid)
    }

    /// Whether every port that it has found is configured and every route written.
    pub fn is_settled(&self) -> bool {
        self.running && self.exchanges.is_idle() && self.plan.is_idle()
    }

    fn own_lid(&self) -> Lid {
        self.subnet
            .end(At::HOME)
            .map_or(Lid::UNASSIGNED, |end| end.lid)
    }

    fn sm_info(&self) -> SmInfo {
        SmInfo {
            guid: self.port_guid().unwrap_or_default().into(),
            // With OpenSM's default key and the highest priority, an OpenSM stands by.
            key: 1.into(),
            activity: self.activity.into(),
            state: ManagerState::new()
                .with_priority(15)
                .with_role(ManagerState::MASTER),
        }
    }

    fn receive_smp(&mut self, now: Instant, mut datagram: Datagram) {
        let smp = Smp::of_mut(&mut datagram.mad);
        match (smp.header.method, smp.header.attribute.get()) {
            (Method::GET_RESPONSE, _) => return self.receive_response(now, smp),
            (Method::TRAP, Notice::ID) => {
                self.receive_trap(datagram.source, &smp.read());
                smp.header.respond(Status::OK);
            }
            (method @ (Method::GET | Method::SET), SmInfo::ID) => {
                smp.write(&self.sm_info());
                // A Set would be another manager's order to step down.
                let refused = method == Method::SET;
                smp.header.respond(if refused {
                    Status::INVALID_FIELD
                } else {
                    Status::OK
                });
                smp.turn_back();
            }
            _ => return,
        }
        self.outbox.push_back(datagram.reversed());
    }

    fn receive_response(&mut self, now: Instant, response: &Smp) {
        let Some((job, request)) = self.exchanges.request_of(response) else {
            return self.learn_late(response);
        };
        self.learn(job, &request, response);
        // A response that changed nothing is as good as none, and waits for the retry.
        if self.exchanges.request_of(response).is_some() {
            match self.next_request(job) {
                Some(next) if next == request => {}
                Some(next) => self.exchanges.begin(now, job, next),
                None => self.exchanges.end(job),
            }
        }
    }

    fn receive_trap(&mut self, source: Lid, notice: &Notice) {
        let Some(at) = self.locate(source) else {
            return;
        };
        match (notice.number.get(), self.subnet.end_mut(at)) {
            (TrapNumber::LINK_CHANGED, _) if at.is_switch() => self.rescan(at.switch),
            (TrapNumber::CAPABILITIES_CHANGED, Some(end)) => {
                end.outdated = true;
                self.exchanges.wake(at);
            }
            _ => {}
        }
        self.report_trap(at, notice);
    }

    fn locate(&self, lid: Lid) -> Option<At> {
        self.subnet.locate(self.lids.owner(lid)?)
    }

    fn next_smp(&mut self, now: Instant) -> Option<Smp> {
        while let Some(job) = self.exchanges.next_woken() {
            if let Some(request) = self.next_request(job) {
                self.exchanges.begin(now, job, request);
            }
        }
        self.exchanges.next_due(now, &self.subnet)
    }
}

impl Resident for Manager {
    fn receive(&mut self, now: Instant, datagram: Datagram) {
        if !self.running {
            return;
        }
        self.wake = Some(Instant::ZERO);
        self.activity = self.activity.wrapping_add(1);
        match datagram.header().class {
            Class::ADMINISTRATION => self.receive_administration(now, datagram),
            class if class.is_subnet() => self.receive_smp(now, datagram),
            _ => {}
        }
    }

    fn poll(&mut self, now: Instant) -> Option<Datagram> {
        if !self.running {
            self.wake = None;
            return None;
        }
        loop {
            if let Some(datagram) = self.outbox.pop_front() {
                return Some(datagram);
            }
            if let Some(smp) = self.next_smp(now) {
                return Some(Datagram::directed(&smp));
            }
            if !self.advance_plan(now) {
                break;
            }
        }
        let datagram = self.admin.poll(now);
        if datagram.is_none() {
            let timers = [self.exchanges.due(), self.plan.due(), self.admin.due()];
            self.wake = timers.into_iter().flatten().min();
        }
        datagram
    }

    #[inline]
    fn poll_at(&self) -> Option<Instant> {
        self.wake
    }

    fn is_manager(&self) -> bool {
        self.running
    }
}
