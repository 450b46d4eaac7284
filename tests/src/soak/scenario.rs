//! What a seed picks.

use std::fmt;

use fastrand::Rng;
use tavor_ib::Duration;
use tavor_sim::chip::Part;
use tavor_sim::host::HostConfig;
use tavor_sim::machine::{MachineConfig, Quirks};
use tavor_sim::topology::Topology;
use tavor_ulp::ipoib::{Checksums, Mode};
use tavor_ulp::sdp::{Version, ZeroCopy};

use super::faults::Trouble;
use super::job::{Job, Kind};
use super::random::{pick, span};
use crate::clusters::fat_tree;

const KINDS: [Kind; 3] = [Kind::Verbs, Kind::Datagrams, Kind::Stream];

/// One run of the soak.
#[derive(Debug)]
pub struct Scenario {
    pub(super) seed: u64,
    pub(super) layout: Layout,
    pub(super) hosts: Vec<(MachineConfig, HostConfig)>,
    /// How long the faults last.
    pub(super) storm: Duration,
    /// In order of their starting times.
    pub(super) jobs: Vec<(Duration, Job)>,
    pub(super) troubles: Vec<Trouble>,
    /// These must succeed, once the faults have stopped.
    pub(super) later_jobs: Vec<Job>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    Star,
    Tree {
        spines: usize,
        hosts_per_leaf: usize,
    },
}

impl Layout {
    pub(super) fn topology(self, hosts: usize) -> Topology {
        match self {
            Self::Star => Topology::star(hosts).expect("the hosts are few"),
            Self::Tree {
                spines,
                hosts_per_leaf,
            } => fat_tree(spines, hosts.div_ceil(hosts_per_leaf), hosts_per_leaf),
        }
    }
}

impl Scenario {
    /// The scenario that `seed` stands for.
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let count = pick(random, [2, 2, 2, 3, 3, 4]);
        let tree = Layout::Tree {
            spines: random.usize(1..=2),
            hosts_per_leaf: random.usize(1..=2),
        };
        // With no checksums, damage reaches the jobs and is not just dropped.
        let checksums = pick(
            random,
            [Checksums::Stack, Checksums::Interface, Checksums::Bypass],
        );
        let hosts = (0..count).map(|index| (machine(random), host(random, index, checksums)));
        let hosts = hosts.collect();

        let storm = span(random, Duration::from_secs(20));
        let jobs = (0..random.usize(1..=8)).map(|_| {
            let (kind, client) = (pick(random, KINDS), random.usize(..count));
            (
                storm.mul_f64(random.f64()),
                job(random, kind, client, count),
            )
        });
        let mut jobs: Vec<_> = jobs.collect();
        jobs.sort_by_key(|&(time, _)| time);
        // Jobs are short, so a fault is most likely to meet one just after its start.
        let troubles = (0..random.usize(..=5)).map(|_| {
            let (start, job) = jobs[random.usize(..jobs.len())];
            let time = start + span(random, Duration::from_millis(2));
            let host = pick(random, [job.client, job.server]);
            Trouble::new(random, time, host)
        });
        let troubles = troubles.collect();
        let later = (0..count).flat_map(|client| KINDS.map(|kind| (kind, client)));
        Self {
            later_jobs: later
                .map(|(kind, client)| job(random, kind, client, count))
                .collect(),
            layout: pick(random, [Layout::Star, tree]),
            seed,
            hosts,
            storm,
            jobs,
            troubles,
        }
    }
}

fn job(random: &mut Rng, kind: Kind, client: usize, hosts: usize) -> Job {
    let server = (client + random.usize(1..hosts)) % hosts;
    Job {
        kind,
        client,
        server,
        ipv6: random.u8(..4) == 0,
        seed: random.u64(..),
    }
}

fn machine(random: &mut Rng) -> MachineConfig {
    let mut sometimes = || random.u8(..4) == 0;
    let quirks = Quirks {
        narrow_doorbells: sometimes(),
        incoherent_caches: sometimes(),
        dma_above_4_gib: sometimes(),
        scattered_pages: sometimes(),
        dirty_memory: sometimes(),
        eager_card: sometimes(),
    };
    let mut machine = MachineConfig {
        quirks,
        ..MachineConfig::default()
    };
    (machine.ddr.hidden, machine.ddr.above_4_gib) = (sometimes(), sometimes());
    if sometimes() {
        machine.part = Part::Mt25208;
    }
    if sometimes() {
        // Before 3.0, a completion queue is resized in another way.
        machine.firmware = [2, 0, 0];
    }
    machine
}

fn host(random: &mut Rng, index: usize, checksums: Checksums) -> HostConfig {
    let mut host = HostConfig::numbered(index);
    let HostConfig {
        profile,
        sizes,
        ipoib,
        ipoib_sizes,
        sdp,
        sdp_sizes,
        ..
    } = &mut host;
    (profile.ports, profile.mads) = (1, pick(random, [8, 32]));
    (profile.registered_mebibytes, profile.command_seconds) = (64, 2);
    (sizes.connections, sizes.queries, sdp_sizes.sockets) = (64, 32, 24);
    (ipoib_sizes.neighbours, ipoib_sizes.pending) = (pick(random, [8, 16]), pick(random, [4, 32]));

    ipoib.mode = pick(random, [Mode::Datagram, Mode::Connected]);
    (ipoib.receive_depth, ipoib.send_depth) = (pick(random, [8, 64]), pick(random, [8, 32]));
    (ipoib.connected_mtu, ipoib.connected_depth) = (8000, pick(random, [2, 8]));
    ipoib.share_receives = random.bool();
    (ipoib.send_checksums, ipoib.receive_checksums) = (checksums, checksums);

    sdp.buffer_size = pick(random, [128, 2048, 2048, 8208]);
    (sdp.receive_buffers, sdp.send_buffers) = (random.u8(4..=8), random.u8(1..=4));
    sdp.version = pick(random, [Version::One, Version::Two]);
    sdp.options.zero_copy = pick(
        random,
        [ZeroCopy::Off, ZeroCopy::Read, ZeroCopy::ReadAndWrite],
    );
    host
}

/// What is needed to make sense of a failure.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}, with faults for {:?}", self.layout, self.storm)?;
        for (index, (machine, host)) in self.hosts.iter().enumerate() {
            let (mode, zero_copy) = (host.ipoib.mode, host.sdp.options.zero_copy);
            writeln!(
                f,
                "host {index}: {mode:?}, zero copy {zero_copy:?}, {:?}",
                machine.quirks
            )?;
        }
        for (time, job) in &self.jobs {
            writeln!(f, "at {time:?}: {job:?}")?;
        }
        self.troubles
            .iter()
            .try_for_each(|it| writeln!(f, "{it:?}"))
    }
}
