//! A host that a test drives by hand. Unless a test says otherwise, its machine has every quirk.

use tavor_hca::{Buffer, Cq, Device, Group, Hca, Pool, Profile, Qp};
use tavor_ib::verbs::{
    AddressVector, Completion, Event, Operation, Part, Pool as _, QpAttributes, QpCapacity,
    QpConfig, RemoteAccess, Service, Source, Status, Tag,
};
use tavor_ib::{Duration, Instant, PortNumber, QKey, Qpn};
use tavor_sim::fabric::{Fabric, SharedFabric};
use tavor_sim::host::{Program, Testbed, VerbsHost};
use tavor_sim::machine::{Machine, MachineConfig, MachineMapping, MachinePlatform, Quirks};

pub(crate) const QKEY: QKey = QKey(0x1111);
pub(crate) const BUFFER_BYTES: usize = 256;
const BUFFERS: usize = 700;

pub(crate) struct Node {
    pub(crate) hca: Hca<MachinePlatform>,
    pub(crate) group: Group<MachineMapping>,
    pub(crate) machine: Machine,
    pub(crate) pool: Pool,
    /// Where queue pairs complete, unless a test says otherwise.
    pub(crate) cq: Cq,
    /// The way to its first port.
    pub(crate) path: AddressVector,
    qps: Vec<Qp>,
}

/// A completion, with a copy of the bytes that it brought.
#[derive(Debug, PartialEq)]
pub(crate) struct Done {
    pub(crate) tag: u64,
    pub(crate) qpn: Qpn,
    pub(crate) status: Status,
    pub(crate) operation: Operation,
    pub(crate) length: u32,
    pub(crate) source: Source,
    pub(crate) data: Option<Vec<u8>>,
}

pub(crate) fn awkward() -> MachineConfig {
    MachineConfig {
        quirks: Quirks::ALL,
        ..MachineConfig::default()
    }
}

/// A machine that is alone on its fabric.
pub(crate) fn lone_machine(config: &MachineConfig) -> Machine {
    let fabric = Fabric::builder().places(1).manager(false).build().unwrap();
    Machine::new(&SharedFabric::from(fabric), config).unwrap()
}

pub(crate) fn pair() -> [Node; 2] {
    nodes(&awkward(), &Profile::DEFAULT)
}

pub(crate) fn nodes<const N: usize>(config: &MachineConfig, profile: &Profile) -> [Node; N] {
    nodes_on(
        Fabric::builder().places(N).build().unwrap(),
        config,
        profile,
    )
}

pub(crate) fn nodes_on<const N: usize>(
    fabric: Fabric,
    config: &MachineConfig,
    profile: &Profile,
) -> [Node; N] {
    let mut bed = Testbed::new(fabric);
    let hosts = [(); N].map(|()| {
        let machine = bed.machine(config).unwrap();
        (
            bed.add(VerbsHost::boot(machine.clone(), profile).unwrap()),
            machine,
        )
    });
    bed.run_for(Duration::from_millis(500));
    assert!(hosts.iter().all(|&(id, _)| bed[id].is_up()));
    hosts.map(|(id, machine)| Node::new(bed.remove(id).device, machine))
}

/// Makes a queue pair on each node, and connects them.
pub(crate) fn connect(
    a: &mut Node,
    b: &mut Node,
    service: Service,
    capacity: QpCapacity,
) -> (Qp, Qp) {
    let configs = [a.cq, b.cq].map(|cq| QpConfig::new(service, cq, capacity));
    connect_as(a, b, configs)
}

pub(crate) fn connect_as(
    a: &mut Node,
    b: &mut Node,
    configs: [QpConfig<Cq, tavor_hca::Srq>; 2],
) -> (Qp, Qp) {
    let ((one, one_number), (other, other_number)) = (a.qp(&configs[0]), b.qp(&configs[1]));
    a.ready(one, b.path, other_number);
    b.ready(other, a.path, one_number);
    (one, other)
}

pub(crate) fn reliable(a: &mut Node, b: &mut Node, depth: u32) -> (Qp, Qp) {
    connect(a, b, Service::Rc, QpCapacity::new(depth, depth))
}

/// The attributes that reach `qpn` by `path`, and allow it everything.
pub(crate) fn toward(path: AddressVector, qpn: Qpn) -> QpAttributes {
    QpAttributes {
        path: Some(path),
        remote_qpn: Some(qpn),
        qkey: Some(QKEY),
        access: Some(RemoteAccess::ALL),
        ..QpAttributes::default()
    }
}

pub(crate) fn tags(done: &[Done]) -> Vec<u64> {
    done.iter().map(|done| done.tag).collect()
}

/// Checks that these are the successes for `tags`, each with the message that [`Node::send`] makes.
#[track_caller]
pub(crate) fn assert_messages(done: &[Done], tags: impl IntoIterator<Item = u64>) {
    let got: Vec<_> = done
        .iter()
        .map(|it| (it.tag, it.status, it.data.clone()))
        .collect();
    let message = |tag: u64| (tag, Status::Success, Some(tag.to_be_bytes().to_vec()));
    assert_eq!(got, tags.into_iter().map(message).collect::<Vec<_>>());
}

impl Node {
    pub(crate) fn new(device: Device<MachinePlatform>, machine: Machine) -> Self {
        let Device { mut hca, mut group } = device;
        let lid = hca.query_port(PortNumber::ONE).unwrap().lid;
        Self {
            pool: group.create_pool(&mut hca, BUFFER_BYTES, BUFFERS).unwrap(),
            cq: group.create_cq(&mut hca, 1024).unwrap(),
            path: AddressVector::new(PortNumber::ONE, lid),
            qps: Vec::new(),
            hca,
            group,
            machine,
        }
    }

    /// Makes a queue pair that [`Node::finish`] will destroy, if the test has not.
    pub(crate) fn qp(&mut self, config: &QpConfig<Cq, tavor_hca::Srq>) -> (Qp, Qpn) {
        let made = self.group.create_qp(&mut self.hca, config).unwrap();
        self.qps.push(made.0);
        made
    }

    pub(crate) fn ready(&mut self, qp: Qp, path: AddressVector, qpn: Qpn) {
        self.group
            .make_ready(&mut self.hca, qp, &toward(path, qpn))
            .unwrap();
    }

    /// Destroys a queue pair, and gives the tags of the buffers that it held.
    pub(crate) fn destroy(&mut self, qp: Qp) -> Vec<u64> {
        let mut tags = Vec::new();
        let reclaim = |buffer, Tag(tag)| {
            self.pool.put(buffer).unwrap();
            tags.push(tag);
        };
        self.group.destroy_qp(&mut self.hca, qp, reclaim).unwrap();
        self.qps.retain(|&other| other != qp);
        tags
    }

    pub(crate) fn part(&mut self, bytes: &[u8]) -> Part<Buffer> {
        let mut buffer = self.pool.take().unwrap();
        buffer[..bytes.len()].copy_from_slice(bytes);
        Part::prefix(buffer, bytes.len())
    }

    /// Posts one batch of messages, each of which is its own tag.
    pub(crate) fn send(&mut self, qp: Qp, tags: impl IntoIterator<Item = u64>) {
        let parts: Vec<_> = tags
            .into_iter()
            .map(|tag| (self.part(&tag.to_be_bytes()), tag))
            .collect();
        let mut sends = self.group.sends(qp).unwrap();
        for (part, tag) in parts {
            sends.send(part, Tag(tag)).unwrap();
        }
    }

    /// Posts one batch of receives.
    pub(crate) fn receive(&mut self, qp: Qp, tags: impl IntoIterator<Item = u64>) {
        let mut receives = self.group.receives(qp).unwrap();
        for tag in tags {
            receives.post(self.pool.take().unwrap(), Tag(tag)).unwrap();
        }
    }

    /// Lets everything happen that needs no long timer.
    pub(crate) fn settle(&self) {
        self.machine.fabric().delay(Duration::from_millis(5));
    }

    pub(crate) fn now(&self) -> Instant {
        self.machine.fabric().lock().now()
    }

    /// Puts a completion's buffer back.
    pub(crate) fn done(&mut self, completion: Completion<Buffer>) -> Done {
        let data = completion.buffer.map(|buffer| {
            let data = buffer[..buffer.len().min(completion.length as usize)].to_vec();
            self.pool.put(buffer).unwrap();
            data
        });
        Done {
            tag: completion.tag.0,
            qpn: completion.qpn,
            status: completion.status,
            operation: completion.operation,
            length: completion.length,
            source: completion.source,
            data,
        }
    }

    /// Takes up to `most` of the completions that wait now, one at a time.
    pub(crate) fn take(&mut self, cq: Cq, most: usize) -> Vec<Done> {
        let taken: Vec<_> = (0..most)
            .map_while(|_| self.group.poll(cq).unwrap())
            .collect();
        taken
            .into_iter()
            .map(|completion| self.done(completion))
            .collect()
    }

    /// Settles, and takes every completion from the usual queue.
    pub(crate) fn completions(&mut self) -> Vec<Done> {
        self.settle();
        self.take(self.cq, usize::MAX)
    }

    /// Puts back the buffers that [`Group::drain`] gives, and gives their tags and bytes.
    pub(crate) fn drain(&mut self, qp: Qp) -> Vec<(u64, Vec<u8>)> {
        let next = || {
            let (buffer, Tag(tag)) = self.group.drain(qp)?;
            let bytes = buffer.to_vec();
            self.pool.put(buffer).unwrap();
            Some((tag, bytes))
        };
        std::iter::from_fn(next).collect()
    }

    /// Settles, and takes every event.
    pub(crate) fn events(&mut self) -> Vec<Event> {
        self.settle();
        let now = self.now();
        std::iter::from_fn(|| self.hca.poll_event(now)).collect()
    }

    pub(crate) fn commands(&self) -> u64 {
        self.machine.chip(|chip| chip.counts().commands)
    }

    pub(crate) fn doorbells(&self) -> u64 {
        self.machine.chip(|chip| chip.counts().doorbells)
    }

    /// Checks that every buffer comes back, no memory is left and no rule was broken.
    #[track_caller]
    pub(crate) fn finish(mut self) {
        for qp in self.qps.clone() {
            self.destroy(qp);
        }
        assert_eq!(self.pool.available(), BUFFERS);
        self.group.destroy_pool(&mut self.hca, self.pool).unwrap();
        let Self { hca, group, .. } = self;
        Device { hca, group }.shut_down().unwrap();
        assert_clean(&self.machine);
    }
}

#[track_caller]
pub(crate) fn assert_clean(machine: &Machine) {
    assert_eq!(machine.take_violations(), []);
    assert_eq!(machine.allocations(), 0);
}

#[track_caller]
pub(crate) fn finish<const N: usize>(nodes: [Node; N]) {
    for node in nodes {
        node.finish();
    }
}
