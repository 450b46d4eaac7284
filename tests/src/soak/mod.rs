//! Seeded fault runs: hosts work while things go wrong, and all that they see is checked.
//!
//! A seed picks a topology, machines, settings, jobs, faults and the interleaving. A check that
//! fails panics.

mod channel;
mod datagrams;
mod faults;
mod job;
mod random;
mod requester;
mod responder;
mod scenario;
mod stream;
mod worker;

use std::path::Path;

use tavor_ib::{Duration, Instant};
use tavor_sim::chip::Rule;
use tavor_sim::fabric::{CardFault, Fabric, NodeId};
use tavor_sim::host::{HostId, Program, Restartable, Testbed};

use faults::Trouble;
use job::{Job, Ledger, Outcome};
pub use scenario::Scenario;
use worker::Worker;

/// Every timeout, and every retry of one, has run out by then.
const PATIENCE: Duration = Duration::from_secs(300);

/// How the jobs that ran among faults ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// They did all their work.
    pub succeeded: u64,
    /// They were told of an error.
    pub failed: u64,
    /// Their host was down, or went down.
    pub lost: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.lost += other.lost;
    }
}

struct Run {
    testbed: Testbed,
    hosts: Vec<HostId<Restartable<Worker>>>,
    /// The card of each host.
    cards: Vec<NodeId>,
    /// The hosts that have been taken out of the testbed.
    retired: Vec<usize>,
    ledger: Ledger,
}

impl Scenario {
    /// Runs it, perhaps writing every packet to the file `capture`.
    ///
    /// # Panics
    ///
    /// If any check fails.
    pub fn run(&self, capture: Option<&Path>) -> Tally {
        let mut run = Run::boot(self, capture);
        run.until_up("at first");

        let plan = faults::plan(&self.troubles, &run.testbed.fabric(), &run.cards);
        let start = run.testbed.now();
        (run.testbed.fabric().apply(plan)).expect("the plan suits the fabric");
        for &(time, job) in &self.jobs {
            run.until(start + time);
            run.start(job);
        }
        let last = self.troubles.iter().map(Trouble::end).max();
        run.until(start + last.unwrap_or_default().max(self.storm) + Duration::from_millis(1));
        run.end_faults();

        let card_faults = |host| {
            self.troubles
                .iter()
                .filter_map(move |it| it.card_fault(host))
        };
        let removed = |host| card_faults(host).any(|it| it == CardFault::Removal);
        // A removed card lets go of everything, so only what it refused for good before that is lost.
        let may_leak = |host| {
            card_faults(host).any(|fault| {
                matches!(fault, CardFault::Command(it) if !removed(host) || it == it.always())
            })
        };
        run.restart_broken_hosts(|host| {
            card_faults(host).any(|it| matches!(it, CardFault::CqOverrun(_)))
        });
        let tally = run.finish_jobs(self.troubles.iter().all(Trouble::is_harmless));
        for host in (0..self.hosts.len()).filter(|&host| card_faults(host).next().is_some()) {
            run.excuse_halting(host);
        }
        (0..self.hosts.len())
            .filter(|&host| removed(host))
            .for_each(|host| run.retire(host, may_leak(host)));
        run.until_up("after the faults");
        for &job in &self.later_jobs {
            if !removed(job.client) && !removed(job.server) {
                run.start(job);
            }
        }
        run.finish_jobs(true);
        for host in (0..self.hosts.len()).filter(|&host| !removed(host)) {
            run.retire(host, may_leak(host));
        }
        (run.testbed.finish()).unwrap_or_else(|error| panic!("{error}"));
        tally
    }
}

impl Run {
    fn boot(scenario: &Scenario, capture: Option<&Path>) -> Self {
        let builder = Fabric::builder().seed(scenario.seed);
        let builder = builder.topology(scenario.layout.topology(scenario.hosts.len()));
        let builder = capture
            .into_iter()
            .fold(builder, |it, path| it.capture(path));
        let mut testbed = Testbed::new(builder.build().unwrap_or_else(|error| panic!("{error}")));
        let ledger = Ledger::default();
        let hosts = scenario.hosts.iter().map(|(machine, config)| {
            let (config, ledger) = (config.clone(), ledger.clone());
            let boot = move |machine| Worker::boot(machine, &config, &ledger);
            let host = Restartable::boot(testbed.machine(machine).expect("a free place"), boot);
            testbed.add(host.expect("a sound host boots"))
        });
        let hosts: Vec<_> = hosts.collect();
        let cards = hosts
            .iter()
            .map(|&host| testbed[host].machine().node())
            .collect();
        Self {
            testbed,
            hosts,
            cards,
            retired: Vec::new(),
            ledger,
        }
    }

    fn until(&mut self, time: Instant) {
        self.testbed.run_for(time - self.testbed.now());
    }

    fn until_up(&mut self, when: &str) {
        if let Err(error) = self.testbed.run_until_up() {
            panic!("hosts did not come up {when}: {error}\n{}", self.describe());
        }
    }

    fn start(&mut self, job: Job) {
        self.ledger.open(job);
        match self.testbed[self.hosts[job.client]].program() {
            Ok(worker) => worker.start(job),
            Err(_) => self.ledger.close(job, Outcome::Lost),
        }
    }

    fn end_faults(&mut self) {
        let mut fabric = self.testbed.fabric();
        fabric.clear_faults();
        for &card in &self.cards {
            (fabric.disturb(card, CardFault::CommandsRecover)).expect("it is a card");
        }
    }

    /// Waits until each job has its one outcome.
    fn finish_jobs(&mut self, must_succeed: bool) -> Tally {
        let ledger = &self.ledger;
        if let Err(error) = self.testbed.run_until(PATIENCE, |_| ledger.is_settled()) {
            panic!("jobs never ended: {error}\n{}", self.describe());
        }
        let mut tally = Tally::default();
        for (job, outcome) in self.ledger.take() {
            match outcome {
                Outcome::Succeeded => tally.succeeded += 1,
                _ if must_succeed => {
                    panic!(
                        "{job:?} had no cause to end as {outcome:?}\n{}",
                        self.describe()
                    )
                }
                Outcome::Failed(_) => tally.failed += 1,
                Outcome::Lost => tally.lost += 1,
            }
        }
        tally
    }

    /// Does what an operator would. Everything else must mend by itself.
    fn restart_broken_hosts(&mut self, overran: impl Fn(usize) -> bool) {
        // A halted card may still answer keepalives, so its peers' jobs can last until the restart.
        let end = self.testbed.now() + PATIENCE;
        while !self.ledger.is_settled() && self.testbed.step() < end {}
        // A card that has failed in silence is found out, and a stalled command times out.
        self.testbed.run_for(Duration::from_secs(10));
        for (host, (&id, &card)) in self.hosts.iter().zip(&self.cards).enumerate() {
            if self.testbed[id]
                .program()
                .map_or(true, |it| it.is_broken(overran(host)))
            {
                (self.testbed.fabric().restart_host(card)).expect("it is a card");
            }
        }
        self.testbed.run_for(Duration::from_secs(1));
    }

    /// The driver halts a card that has failed by cutting it off from memory, whatever it is doing.
    fn excuse_halting(&mut self, host: usize) {
        for violation in self.testbed[self.hosts[host]].machine().take_violations() {
            assert_eq!(
                violation.rule,
                Rule::MasteringOff,
                "host {host}: {violation}"
            );
        }
    }

    /// Shuts a host down. It `may_leak` only what its card refused to let go of.
    fn retire(&mut self, host: usize, may_leak: bool) {
        self.retired.push(host);
        let program = Box::new(self.testbed.remove(self.hosts[host]));
        let machine = program.machine().clone();
        let outcome = program.shut_down();
        assert_eq!(machine.take_violations(), [], "host {host}");
        let left = machine.allocations();
        assert!(
            may_leak || (outcome.is_ok() && left == 0),
            "host {host} shut down with {outcome:?} and {left} allocations"
        );
    }

    /// How the hosts that are left stand.
    fn describe(&mut self) -> String {
        let left = (0..self.hosts.len()).filter(|index| !self.retired.contains(index));
        let lines = left.map(|index| match self.testbed[self.hosts[index]].program() {
            Ok(worker) => format!("host {index}: {}\n", worker.describe()),
            Err(error) => format!("host {index} did not boot: {error}\n"),
        });
        lines.collect()
    }
}
