//! What hosts are asked to do, and the record of how it ended.

use std::cell::RefCell;
use std::fmt::Display;
use std::net::IpAddr;
use std::rc::Rc;

use tavor_sim::host::HostConfig;

/// A piece of work that one host does with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub kind: Kind,
    pub client: usize,
    pub server: usize,
    pub ipv6: bool,
    /// Picks its sizes, its steps and its data.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Sends, writes, reads and atomics on a connection of its own.
    Verbs,
    /// UDP over IPoIB, echoed.
    Datagrams,
    /// A stream over SDP, echoed.
    Stream,
}

impl Job {
    pub(super) fn address(&self) -> IpAddr {
        HostConfig::numbered(self.server).addresses[usize::from(self.ipv6)].address()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Succeeded,
    Failed(String),
    /// Its client was down, or went down.
    Lost,
}

impl Outcome {
    pub(super) fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }
}

/// The jobs that have been started, and their outcomes. Clones share one.
#[derive(Clone, Default)]
pub(super) struct Ledger(Rc<RefCell<Vec<Entry>>>);

type Entry = (Job, Option<Outcome>);

impl Ledger {
    pub(super) fn open(&self, job: Job) {
        self.0.borrow_mut().push((job, None));
    }

    pub(super) fn close(&self, job: Job, outcome: Outcome) {
        let mut entries = self.0.borrow_mut();
        let entry = entries.iter_mut().find(|entry| entry.0 == job);
        let earlier = entry.expect("the job was started").1.replace(outcome);
        assert_eq!(earlier, None, "{job:?} ended twice");
    }

    pub(super) fn is_settled(&self) -> bool {
        self.0.borrow().iter().all(|entry| entry.1.is_some())
    }

    /// Empties it, and gives the jobs that have ended.
    pub(super) fn take(&self) -> impl Iterator<Item = (Job, Outcome)> + use<> {
        let entries = self.0.take().into_iter();
        entries.filter_map(|(job, outcome)| Some((job, outcome?)))
    }
}
