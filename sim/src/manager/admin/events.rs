//! Subscriptions, and the reports that they draw.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use tavor_ib::mad::admin::{InformInfo, Report, SaMad};
use tavor_ib::mad::{Method, Notice, Status, TransactionId, TrapNumber};
use tavor_ib::{Duration, Gid, Guid, Instant, Lid, Qpn};

use crate::agent::Datagram;
use crate::manager::Manager;
use crate::manager::subnet::At;

const MOST_SUBSCRIPTIONS_OF_A_PORT: usize = 64;
/// Beyond this many unacknowledged reports, new ones are dropped.
const MOST_REPORTS: usize = 1 << 16;
const ATTEMPTS: u8 = 4;
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Events {
    /// Each with the queue pair that reports go to.
    subscriptions: BTreeMap<Guid, Vec<(InformInfo, Qpn)>>,
    /// Those not yet acknowledged, with the attempts left for each.
    reports: FxHashMap<TransactionId, (Datagram, u8)>,
    /// Reports in order of when they are next sent.
    queue: VecDeque<(Instant, TransactionId)>,
    serial: u64,
}

impl Events {
    pub(super) fn forget(&mut self, port: Guid) {
        self.subscriptions.remove(&port);
    }

    pub(super) fn acknowledge(&mut self, response: &Datagram) {
        let transaction = response.header().transaction.get();
        let report = self.reports.get(&transaction);
        if report.is_some_and(|(report, _)| report.destination == response.source) {
            self.reports.remove(&transaction);
        }
    }

    pub(super) fn poll(&mut self, now: Instant) -> Option<Datagram> {
        let is_over = |entry: &mut (Instant, TransactionId)| !self.reports.contains_key(&entry.1);
        while self.queue.pop_front_if(is_over).is_some() {}
        let (_, transaction) = self.queue.pop_front_if(|&mut (due, _)| due <= now)?;
        let (report, attempts) = self.reports.remove(&transaction)?;
        if attempts > 1 {
            self.reports
                .insert(transaction, (report.clone(), attempts - 1));
            self.queue.push_back((now + INTERVAL, transaction));
        }
        Some(report)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.queue.front().map(|&(due, _)| due)
    }

    fn send(&mut self, from: Lid, (to, destination_qp): (Lid, Qpn), report: &Report) {
        if self.reports.len() < MOST_REPORTS {
            self.serial += 1;
            let transaction = TransactionId(self.serial);
            let mad = SaMad::new(Method::REPORT, transaction, 0, report);
            let datagram = Datagram {
                destination_qp,
                ..Datagram::general(from, to, mad.bytes())
            };
            self.reports.insert(transaction, (datagram, ATTEMPTS));
            let unsent = self.queue.partition_point(|&(due, _)| due == Instant::ZERO);
            self.queue.insert(unsent, (Instant::ZERO, transaction));
        }
    }
}

impl Manager {
    pub(super) fn subscribe(
        &mut self,
        requester: At,
        request: &Datagram,
    ) -> Result<InformInfo, Status> {
        let info: InformInfo = SaMad::of(&request.mad).read();
        let port = self
            .subnet
            .end(requester)
            .ok_or(Status::INVALID_REQUEST)?
            .guid();
        let held = self.admin.events.subscriptions.entry(port).or_default();
        let filter = InformInfo {
            subscribe: 1,
            qpn: Qpn::new(0).into(),
            response_time: 0,
            ..info
        };
        let subscription = (filter, request.source_qp);
        match (
            info.subscribe,
            held.iter().position(|held| *held == subscription),
        ) {
            (0, Some(index)) => drop(held.remove(index)),
            (1, Some(_)) => {}
            (1, None) if held.len() < MOST_SUBSCRIPTIONS_OF_A_PORT => held.push(subscription),
            (1, None) => return Err(Status::NO_RESOURCES),
            _ => return Err(Status::INVALID_REQUEST),
        }
        Ok(info)
    }

    /// Passes on a trap from the port `issuer`.
    pub(in crate::manager) fn report_trap(&mut self, issuer: At, notice: &Notice) {
        if let Some(end) = self.subnet.end(issuer) {
            let gid = self.gid_of(end.guid());
            self.report(
                &Report {
                    notice: *notice,
                    issuer_gid: gid,
                },
                gid,
            );
        }
    }

    pub(in crate::manager) fn report_port(&mut self, number: TrapNumber, port: Guid) {
        self.report_gid(number, self.gid_of(port));
    }

    pub(super) fn report_gid(&mut self, number: TrapNumber, gid: Gid) {
        let notice = Notice::about_gid(number, self.own_lid(), gid);
        let issuer_gid = self.gid_of(self.port_guid().unwrap_or_default());
        self.report(&Report { notice, issuer_gid }, gid);
    }

    fn report(&mut self, report: &Report, subject: Gid) {
        let mut receivers = Vec::new();
        for (&port, held) in &self.admin.events.subscriptions {
            let interested = held
                .iter()
                .find(|(filter, _)| admits(filter, &report.notice, subject));
            receivers.extend(self.lids.of(port).zip(interested.map(|&(_, qpn)| qpn)));
        }
        for receiver in receivers {
            self.admin.events.send(self.own_lid(), receiver, report);
        }
    }
}

fn admits(filter: &InformInfo, notice: &Notice, subject: Gid) -> bool {
    let (first, last) = (filter.first_lid.get(), filter.last_lid.get());
    let is_about = match filter.gid {
        Gid::ZERO => {
            first == Lid::PERMISSIVE || (first..=last.max(first)).contains(&notice.issuer.get())
        }
        gid => gid == subject,
    };
    is_about
        && (filter.generic != 0) == (notice.kind & Notice::GENERIC != 0)
        && [u16::MAX, (notice.kind & !Notice::GENERIC).into()].contains(&filter.kind.get())
        && [TrapNumber::ANY, notice.number.get()].contains(&filter.number.get())
        && [[0xff; 3], notice.producer].contains(&filter.producer)
}
