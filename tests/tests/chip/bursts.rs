//! A watched fabric hands over packets one at a time, and any other hands over bursts. Nothing that a
//! driver or a peer can see may differ.

use tavor_hca::hw::control::{Eqe, Mtt, Opcode as Command};
use tavor_hca::hw::queue::SendOpcode;
use tavor_ib::packet::{Bth, Headers, Lrh, Opcode, Operation, Reth};
use tavor_ib::verbs::{Service, Status};
use tavor_ib::{Duration, Instant, Lid, PKey, PortNumber, RemoteKey};
use tavor_sim::agent::Counters;
use tavor_sim::chip::{Bar, Chip, Violation};
use tavor_sim::fabric::{Fabric, Packet};
use tavor_sim::host::Testbed;
use zerocopy::IntoBytes;

use crate::card::{Card, DATA, KEY, QP, RAM, Work, data, remote};
use crate::setup::{DDR, FIRST_PSN, MTTS, MTU, pair_with, region};

const PAGED: u32 = 0x0100_0011;
/// Two pages that are neighbours, one elsewhere, one that is not memory, and one in DDR.
const PAGES: [u64; 6] = [0x5_0000, 0x5_1000, 0x3_0000, RAM, DDR + 0x30_0000, 0x6_0000];

/// All that can be seen of a card.
#[derive(PartialEq)]
struct Outcome {
    completions: Vec<Status>,
    events: Vec<Eqe>,
    violations: Vec<Violation>,
    counters: Counters,
    time: Instant,
    /// With the queue pair's context in its mailbox.
    ram: Vec<u8>,
}

fn outcome(mut card: Card) -> Outcome {
    card.query();
    let (completions, events) = (card.poll(), card.events());
    let (time, ram) = (card.fabric.lock().now(), card.host().ram.clone());
    Outcome {
        completions,
        events,
        violations: card.chip(Chip::take_violations),
        counters: card.chip(|chip| chip.agent().port(PortNumber::ONE).unwrap().counters),
        time,
        ram,
    }
}

/// Runs `story` both ways, and returns what became of each card.
#[track_caller]
fn both_ways(case: u64, story: impl Fn(&mut [Card; 2])) -> [Outcome; 2] {
    let [bursts, singles] = [false, true].map(|watched| {
        let mut cards = pair_with(case, |_| ());
        let _tap = watched.then(|| cards[0].watch());
        story(&mut cards);
        cards[0].settle();
        cards.map(outcome)
    });
    assert!(bursts == singles, "case {case} differs");
    bursts
}

#[test]
fn no_bit_of_a_middle_packets_headers_goes_unchecked() {
    let send = [
        Operation::SendFirst,
        Operation::SendMiddle,
        Operation::SendLast,
    ];
    let write = [
        Operation::WriteFirst,
        Operation::WriteMiddle,
        Operation::WriteLast,
    ];
    let bits = 8 * (Lrh::LEN + Bth::LEN);
    for [first, middle, last] in [send, write] {
        let whole = (0..bits).filter(|&bit| {
            let [_, receiver] = both_ways(bit as u64, |[a, b]| {
                b.receive(DATA, 5 * MTU);
                for (operation, index) in [first, middle, middle, middle, last].into_iter().zip(0..)
                {
                    let opcode = Opcode::new(Service::Rc, operation);
                    let bth = Bth::new(opcode, PKey::DEFAULT, QP, FIRST_PSN + index);
                    let mut headers = Headers::new(Lrh::new(Lid(1), Lid(2)), bth);
                    headers.reth = operation
                        .has_reth()
                        .then(|| Reth::new(DATA, RemoteKey(KEY), 5 * MTU));
                    let mut packet = Packet::with_payload(&headers, &[7; MTU as usize]);
                    packet.bytes_mut()[bit / 8] ^= u8::from(index == 2) << (bit % 8);
                    assert!(
                        a.fabric
                            .lock()
                            .send_from(a.node.port(PortNumber::ONE), packet)
                    );
                }
            });
            receiver.ram[DATA as usize..][..5 * MTU as usize] == [7; 5 * MTU as usize]
        });
        // Reserved bits, flags and the lane leave the message whole; addresses and codes do not.
        assert!((20..60).contains(&whole.count()));
    }
}

#[test]
fn long_messages_end_alike_wherever_their_memory_does() {
    let mut statuses = Vec::new();
    for seed in 0..120 {
        let [sender, _] = both_ways(seed, |cards| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut mpt = region(PAGED, 0, random.u64(0x2000..=0x6000));
            mpt.flags.set_physical(false);
            mpt.translations.set(DDR + MTTS);
            for card in &*cards {
                card.chip(|chip| {
                    chip.bar_write(Bar::Ddr, MTTS, PAGES.map(Mtt::present).as_bytes())
                });
                card.command(Command::SW2HW_MPT, PAGED & 0xff, &mpt);
            }
            let [a, b] = cards;
            a.fill(DATA, (RAM - DATA) as u32, seed);
            for _ in 0..4 {
                let (length, offset) = (random.u32(1..72 * MTU), random.u64(..0x4800));
                let (mut source, mut target) = (data(DATA + offset, length), remote(KEY, DATA));
                match random.u8(..6) {
                    0 => source = data(RAM - offset, length),
                    1 => (source.key, source.address) = (PAGED.into(), offset.into()),
                    2 => target = remote(PAGED, offset),
                    3 => target = remote(KEY, RAM - offset),
                    _ => {}
                }
                if random.bool() {
                    a.post(&[Work::rdma(SendOpcode::Write, source, target)]);
                } else {
                    b.receive(target.address.max(DATA), random.u32(40 * MTU..90 * MTU));
                    a.post(&[Work(SendOpcode::Send, source.as_bytes().into())]);
                }
            }
        });
        statuses.extend(sender.completions);
    }
    use Status::*;
    for status in [
        Success,
        LocalProtection,
        RemoteAccess,
        RemoteInvalidRequest,
        RemoteOperation,
    ] {
        assert!(statuses.contains(&status), "no request ended with {status}");
    }
}

#[test]
fn a_switch_counts_a_burst_as_its_packets() {
    let [bursts, singles] = [false, true].map(|watched| {
        let (mut bed, [a, b]) = Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
        let _tap = watched.then(|| bed.fabric().tap(|_| None::<()>));
        let [client, server] = bed.connect_sdp(a, b, 7).unwrap();
        let written = bed[a].stack.socket(client).write(&[7; 100_000]).unwrap();
        let arrived = |bed: &mut Testbed| bed[b].stack.socket(server).unread() == written;
        bed.run_until(Duration::from_secs(1), arrived).unwrap();

        let fabric = bed.fabric();
        let agents = fabric.nodes().filter_map(|node| fabric.agent(node));
        let ports =
            agents.flat_map(|agent| (0..=u8::MAX).filter_map(|it| agent.port(PortNumber(it))));
        (
            Vec::from_iter(ports.map(|port| port.counters)),
            fabric.now(),
        )
    });
    assert_eq!(bursts, singles);
    assert_eq!(
        bursts
            .0
            .iter()
            .filter(|it| it.transmit.words > 25_000)
            .count(),
        2
    );
}
