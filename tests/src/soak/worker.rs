//! A host that does jobs, and serves those of others.

use std::cell::Cell;

use tavor_ib::verbs::{Control, Event};
use tavor_ib::{Duration, Instant};
use tavor_sim::host::{HostConfig, HostError, IpHost, Program};
use tavor_sim::machine::Machine;
use tavor_ulp::ipoib::{Down, LinkState};

use super::datagrams::{DatagramClient, DatagramServer};
use super::job::{Job, Kind, Ledger, Outcome};
use super::requester::Requester;
use super::responder::VerbsServer;
use super::stream::{StreamClient, StreamServer};

/// How soon to try again what the card refused.
const RETRY: Duration = Duration::from_millis(500);
/// A little longer than SDP tries to tell a peer of an abort.
const LAST_WORDS: Duration = Duration::from_secs(11);
/// A host that asks to be polled at once this many times in a row will never sleep.
const MOST_POLLS: u32 = 10_000;

/// What a task is given at each poll.
pub(super) struct Turn<'a> {
    pub host: &'a mut IpHost,
    pub pool: &'a mut tavor_hca::Pool,
    pub now: Instant,
    /// The device's events since the last turn.
    pub events: &'a [Event],
    /// The connection manager's.
    pub news: &'a [tavor_ulp::cm::Event],
    wake: &'a Cell<Option<Instant>>,
}

impl Turn<'_> {
    /// The size of a buffer of the pool.
    pub(super) const BUFFER: usize = 6000;

    /// Asks for another turn by `time`.
    pub(super) fn wake_at(&self, time: Instant) {
        self.wake
            .set(Instant::earliest(self.wake.get(), Some(time)));
    }

    /// Asks for another turn at which to try again.
    pub(super) fn retry(&self) {
        self.wake_at(self.now + RETRY);
    }
}

/// A client or a server.
pub(super) trait Task: std::fmt::Debug {
    /// Does what can be done now. An outcome ends the task.
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome>;

    /// Gives back what it holds of the host, and says whether that is all done.
    fn release(&mut self, turn: &mut Turn<'_>) -> bool;
}

pub(super) struct Worker {
    host: IpHost,
    pool: tavor_hca::Pool,
    ledger: Ledger,
    /// The servers, which have no job, and the clients.
    tasks: Vec<(Option<Job>, Box<dyn Task>)>,
    /// Tasks that have ended, and have things that the card has yet to give back.
    ending: Vec<Box<dyn Task>>,
    wake: Cell<Option<Instant>>,
    polls_without_rest: u32,
}

impl Worker {
    pub(super) fn boot(
        machine: Machine,
        config: &HostConfig,
        ledger: &Ledger,
    ) -> Result<Self, HostError> {
        let mut host = IpHost::boot(machine, config)?;
        let pool = match host.stack.device_mut().create_pool(Turn::BUFFER, 96) {
            Ok(pool) => pool,
            Err(error) => return Box::new(host).shut_down().and(Err(error.into())),
        };
        let tasks: Vec<(_, Box<dyn Task>)> = vec![
            (None, Box::new(VerbsServer::new(&mut host))),
            (None, Box::new(DatagramServer::new(&mut host))),
            (None, Box::new(StreamServer::new(&mut host))),
        ];
        let (ledger, ending, wake) = (ledger.clone(), Vec::new(), Cell::new(None));
        Ok(Self {
            host,
            pool,
            ledger,
            tasks,
            ending,
            wake,
            polls_without_rest: 0,
        })
    }

    pub(super) fn start(&mut self, job: Job) {
        let client: Box<dyn Task> = match job.kind {
            Kind::Verbs => Box::new(Requester::new(job)),
            Kind::Datagrams => Box::new(DatagramClient::new(job, &mut self.host)),
            Kind::Stream => Box::new(StreamClient::new(job)),
        };
        self.tasks.push((Some(job), client));
    }

    /// Whether it has been told of something that only a restart cures: that the card has failed
    /// or, if a completion queue was made to `overrun`, that the interface has.
    pub(super) fn is_broken(&mut self, overrun: bool) -> bool {
        let is_halted = self.host.stack.device().hca.fault().is_some();
        assert!(
            !is_halted || self.tasks.iter().all(|it| it.0.is_none()),
            "jobs outlast their card: {}",
            self.describe()
        );
        let link_failed = matches!(self.host.link().state(), LinkState::Down(Down::Device(_)));
        is_halted || (overrun && link_failed)
    }

    pub(super) fn describe(&mut self) -> String {
        let (fault, link) = (self.host.stack.device().hca.fault(), self.host.link());
        let drops: Vec<_> = link.counters().drops().collect();
        let tasks = self.tasks.iter().map(|task| format!("\n    {:?}", task.1));
        let tasks: String = tasks.collect();
        format!(
            "card {fault:?}, link {}, drops {drops:?}{tasks}",
            link.state()
        )
    }
}

impl Program for Worker {
    fn machine(&self) -> &Machine {
        self.host.machine()
    }

    fn poll(&mut self, now: Instant) {
        self.host.poll(now);
        let stack = &mut self.host.stack;
        let events: Vec<_> = std::iter::from_fn(|| stack.next_event()).collect();
        let news: Vec<_> = std::iter::from_fn(|| stack.context().next_connection_event()).collect();

        self.wake.set(None);
        let (host, pool, wake) = (&mut self.host, &mut self.pool, &self.wake);
        let turn = &mut Turn {
            host,
            pool,
            now,
            events: &events,
            news: &news,
            wake,
        };
        let ended = self.tasks.extract_if(.., |(job, task)| {
            let ended = task.poll(turn).zip(*job);
            ended
                .map(|(outcome, job)| self.ledger.close(job, outcome))
                .is_some()
        });
        self.ending.extend(ended.map(|(_, task)| task));
        self.ending.retain_mut(|task| !task.release(turn));
        if !self.ending.is_empty() {
            turn.retry();
        }
    }

    fn poll_at(&mut self, now: Instant) -> Option<Instant> {
        let due = self.host.poll_at(now);
        self.polls_without_rest = match due.is_some_and(|due| due <= now) {
            true => self.polls_without_rest + 1,
            false => 0,
        };
        assert!(
            self.polls_without_rest < MOST_POLLS,
            "a host spins: {}",
            self.describe()
        );
        Instant::earliest(self.wake.get(), due)
    }

    fn is_up(&mut self) -> bool {
        self.host.is_up()
    }

    fn shut_down(mut self: Box<Self>) -> Result<(), HostError> {
        for (job, task) in std::mem::take(&mut self.tasks) {
            job.inspect(|&job| self.ledger.close(job, Outcome::Lost));
            self.ending.push(task);
        }
        // A socket that is aborted after its shutdown keeps its loans until it has told the peer.
        let fabric = self.machine().fabric().clone();
        let end = fabric.lock().now() + LAST_WORDS;
        loop {
            let now = fabric.lock().now();
            self.poll(now);
            if self.ending.is_empty() {
                break;
            }
            assert!(
                now < end,
                "at teardown, these kept things: {:?}",
                self.ending
            );
            fabric.delay(Duration::from_millis(1));
        }
        let destroyed = self.host.stack.device_mut().destroy_pool(self.pool);
        let stopped = Box::new(self.host).shut_down();
        destroyed
            .map_err(|refused| refused.error.into())
            .and(stopped)
    }
}
