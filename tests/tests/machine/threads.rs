//! Several cores, each with a queue group of its own, against a model on another thread.

use std::thread;
use std::time::{Duration, Instant};

use tavor_hca::{Cq, Group, GroupProfile, Hca, Pool, Profile, Qp};
use tavor_ib::verbs::{
    AddressVector, Part, Pool as _, QpAttributes, QpCapacity, QpConfig, Service, Status, Tag,
};
use tavor_ib::{PortNumber, PortState, Qpn};
use tavor_sim::fabric::{Fabric, SharedFabric};
use tavor_sim::machine::{Machine, MachineConfig, MachineMapping, MachinePlatform};

const THREADS: usize = 4;
const MESSAGES: u64 = 2000;
const DEPTH: u32 = 16;
const LONGEST: usize = 5000;
/// Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// One thread's share of a card.
struct Core {
    group: Group<MachineMapping>,
    pool: Pool,
    cq: Cq,
    qp: Qp,
    qpn: Qpn,
}

/// The message of that number from the core with that queue pair.
fn message(from: Qpn, number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(u64::from(from.get()) << 32 | number);
    let mut bytes = vec![0; random.usize(1..=LONGEST)];
    random.fill(&mut bytes);
    bytes
}

impl Core {
    fn new(hca: &mut Hca<MachinePlatform>) -> Self {
        let mut group = hca
            .open_group(&GroupProfile {
                qps: 1,
                cqs: 1,
                srqs: 0,
            })
            .unwrap();
        let cq = group.create_cq(hca, 2 * DEPTH).unwrap();
        let (qp, qpn) = group
            .create_qp(
                hca,
                &QpConfig::new(Service::Rc, cq, QpCapacity::new(DEPTH, DEPTH)),
            )
            .unwrap();
        let pool = group.create_pool(hca, LONGEST, 2 * DEPTH as usize).unwrap();
        Self {
            group,
            pool,
            cq,
            qp,
            qpn,
        }
    }

    /// Sends every message, and checks every one of the peer's.
    fn exchange(&mut self, peer: Qpn) {
        let (mut posted, mut sent, mut expected, mut received) = (0, 0, 0, 0);
        let start = Instant::now();
        while sent < MESSAGES || received < MESSAGES {
            assert!(
                start.elapsed() < PATIENCE,
                "stuck with {sent} sent and {received} received"
            );
            while expected < MESSAGES.min(received + u64::from(DEPTH)) {
                self.group
                    .receives(self.qp)
                    .unwrap()
                    .post(self.pool.take().unwrap(), Tag(expected))
                    .unwrap();
                expected += 1;
            }
            while posted < MESSAGES.min(sent + u64::from(DEPTH)) {
                let (mut buffer, bytes) = (self.pool.take().unwrap(), message(self.qpn, posted));
                buffer[..bytes.len()].copy_from_slice(&bytes);
                self.group
                    .sends(self.qp)
                    .unwrap()
                    .send(Part::prefix(buffer, bytes.len()), Tag(posted))
                    .unwrap();
                posted += 1;
            }
            let Some(done) = self.group.poll(self.cq).unwrap() else {
                thread::sleep(Duration::from_micros(20));
                continue;
            };
            let (buffer, is_receive) = (done.buffer.unwrap(), done.operation.is_receive());
            let count = if is_receive { &mut received } else { &mut sent };
            assert_eq!((done.status, done.tag), (Status::Success, Tag(*count)));
            assert!(!is_receive || buffer[..done.length as usize] == message(peer, *count));
            *count += 1;
            self.pool.put(buffer).unwrap();
        }
    }
}

#[test]
fn four_threads_share_a_card_with_no_lock() {
    let fabric = SharedFabric::from(Fabric::builder().build().unwrap());
    let machine = Machine::new(&fabric, &MachineConfig::default()).unwrap();
    let mut hca = Hca::bring_up(machine.platform(), &Profile::DEFAULT).unwrap();
    let port = (0..10_000).find_map(|_| {
        fabric.delay(Duration::from_millis(1));
        let now = fabric.lock().now();
        while hca.poll_event(now).is_some() {}
        hca.query_port(PortNumber::ONE)
            .ok()
            .filter(|port| port.state == PortState::Active)
    });
    let path = Some(AddressVector::new(PortNumber::ONE, port.unwrap().lid));

    let mut cores = [(); THREADS].map(|()| Core::new(&mut hca));
    let peers: [Qpn; THREADS] = std::array::from_fn(|index| cores[index ^ 1].qpn);
    for (core, peer) in cores.iter_mut().zip(peers) {
        let to_peer = QpAttributes {
            path,
            remote_qpn: Some(peer),
            ..QpAttributes::default()
        };
        core.group.make_ready(&mut hca, core.qp, &to_peer).unwrap();
    }
    let model = fabric.run_in_background();
    thread::scope(|scope| {
        for (core, peer) in cores.iter_mut().zip(peers) {
            scope.spawn(move || core.exchange(peer));
        }
    });
    drop(model);

    for Core {
        mut group,
        pool,
        qp,
        cq,
        ..
    } in cores
    {
        group
            .destroy_qp(&mut hca, qp, |_, _| panic!("every request completed"))
            .unwrap();
        group.destroy_cq(&mut hca, cq).unwrap();
        group.destroy_pool(&mut hca, pool).unwrap();
        hca.close_group(group).unwrap();
    }
    hca.shut_down().unwrap();
    assert_eq!(
        (machine.take_violations(), machine.allocations()),
        (vec![], 0)
    );
}
