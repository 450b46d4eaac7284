//! Any packets, sent to a running card and its fabric.
//!
//! An input is the rig's variety, then a record for each packet: a byte that says where it is put
//! on the wire and how long to wait afterwards, and the packet.

use tavor_ib::mad::{self, AttributeId, Class, Header, Mad, Method, TransactionId};
use tavor_ib::packet::{Bth, Deth, Headers, Lrh, Opcode};
use tavor_ib::{Duration, Lid, PKey, PortNumber, Psn, QKey, Qpn, VirtualLane};
use tavor_sim::fabric::{Fault, Packet, Sighting};

use super::rig::Rig;
use crate::fuzz::input::{Input, bit, join, records};
use crate::fuzz::packets::{one_of_each, stack_traffic};
use crate::fuzz::platform::Meddler;

/// The bits of a record's first byte. The four above them say how long to wait.
const SECOND_PORT: u8 = 0;
const FROM_CARD: u8 = 1;
const OWN_LENGTH: u8 = 2;

/// No packet, however hostile, keeps the fabric busy for more steps than this.
const MOST_ROUNDS: usize = 2000;

fn start(variety: u8) -> Rig {
    let mut rig = Rig::bring_up(&Rig::machine(variety), &Meddler::none(), variety).unwrap();
    rig.prepare().unwrap();
    rig
}

/// Puts a record's packet on the wire, and returns the record's first byte.
fn queue(rig: &Rig, mut record: Input<'_>) -> u8 {
    let (choice, mut bytes) = (record.byte(), record.0.to_vec());
    if !bit(choice, OWN_LENGTH) {
        // Few changes of length would get past the first check unless the LRH followed them.
        let words = bytes.len().max(14) / 4;
        bytes.resize(4 * words + 2, 0);
        bytes[4..6].copy_from_slice(&(words as u16).to_be_bytes());
    }
    let port = rig
        .machine
        .node()
        .port(PortNumber(1 + u8::from(bit(choice, SECOND_PORT))));
    let mut fabric = rig.machine.fabric().lock();
    let from = if bit(choice, FROM_CARD) {
        port
    } else {
        fabric.peer(port).unwrap()
    };
    Packet::from_bytes(&bytes).map(|packet| fabric.send_from(from, packet));
    choice
}

fn come_to_rest(rig: &mut Rig) {
    let rests = (0..MOST_ROUNDS).any(|_| !rig.round(Duration::ZERO) && !rig.round(Duration::ZERO));
    assert!(rests, "packets keep the fabric busy");
}

fn send(rig: &mut Rig, record: Input<'_>) {
    let choice = queue(rig, record);
    come_to_rest(rig);
    if choice >> 4 != 0 {
        rig.round(Duration::from_micros(1 << (2 * (choice >> 4))));
    }
}

/// Whatever is asked, the work is bounded, the driver keeps the chip's contract, and nothing leaks.
pub(in crate::fuzz) fn management(input: &[u8]) {
    let mut records = records(input);
    let mut rig = start(records.next().map_or(0, |mut it| it.byte()));
    records.for_each(|record| send(&mut rig, record));
    rig.finish_unharmed();
}

/// Besides that, no request completes twice, no byte outside a grant changes, and all that the
/// card sends is well formed.
pub(in crate::fuzz) fn transport(input: &[u8]) {
    let mut records = records(input);
    let mut rig = start(records.next().map_or(0, |mut it| it.byte()));
    // The input stands in for all that the two ports send each other.
    let well_formed = |packet: &Sighting<'_>| packet.packet.parse().map(|_| true).unwrap();
    let silence = Fault::drop().sent_by(rig.machine.node()).when(well_formed);
    rig.machine.fabric().lock().inject(silence);
    rig.post().unwrap();
    rig.round(Duration::ZERO);
    for Input(record) in records {
        let choice = Input(record).byte() & !(1 << FROM_CARD);
        send(
            &mut rig,
            Input(&[&[choice], record.get(1..).unwrap_or_default()].concat()),
        );
    }
    rig.finish_unharmed();
}

/// Packets that are all queued at once, ahead of the card's own, do the same whether they arrive in
/// bursts or, because a tap is watching, one at a time.
pub(in crate::fuzz) fn burst(input: &[u8]) {
    let [bursts, singles] = [false, true].map(|watched| {
        let mut records = records(input);
        let mut rig = start(records.next().map_or(0, |mut it| it.byte()));
        let _tap = watched.then(|| rig.machine.fabric().lock().tap(|_| None::<()>));
        rig.post().unwrap();
        records.for_each(|record| _ = queue(&rig, record));
        come_to_rest(&mut rig);

        let fabric = rig.machine.fabric().lock();
        let agents = fabric.nodes().filter_map(|node| fabric.agent(node));
        let ports = agents.flat_map(|it| [1, 2].map(|port| it.port(PortNumber(port)).unwrap()));
        let counters = Vec::from_iter(ports.map(|port| (port.counters, *port.info())));
        let outcome = (
            counters,
            fabric.now(),
            rig.objects.open.clone(),
            rig.objects.failures,
        );
        drop(fabric);
        rig.finish_unharmed();
        outcome
    });
    assert_eq!(bursts, singles);
}

/// What `look` makes of the packets of an honest run's requests.
fn watch(
    variety: u8,
    look: impl FnMut(&Sighting<'_>) -> Option<Vec<u8>> + Send + 'static,
) -> Vec<Vec<u8>> {
    let mut rig = start(variety);
    let seen = rig.machine.fabric().lock().tap(look);
    rig.post().unwrap();
    assert!(rig.complete());
    rig.finish_unharmed();
    seen.try_iter().collect()
}

/// Each kind of packet of each service.
pub(in crate::fuzz) fn verbs_traffic() -> Vec<Vec<u8>> {
    Rig::VARIETIES
        .into_iter()
        .flat_map(|variety| watch(variety, one_of_each()))
        .collect()
}

pub(in crate::fuzz) fn transport_seeds() -> Vec<Vec<u8>> {
    let record = |packet: &Sighting<'_>| {
        let to_second = packet.from.port == PortNumber::ONE;
        Some([&[u8::from(to_second) << SECOND_PORT], packet.packet.bytes()].concat())
    };
    let seed = |variety| join(&[vec![vec![variety]], watch(variety, record)].concat());
    Rig::VARIETIES.map(seed).into()
}

/// Real MADs, and an empty question about each attribute that anything answers.
pub(in crate::fuzz) fn management_seeds() -> Vec<Vec<u8>> {
    let mut rig = start(0);
    let (card, switch) = (
        rig.lids[0],
        rig.hca.query_port(PortNumber::ONE).unwrap().manager_lid,
    );
    let questions = [
        (
            Class::SUBNET,
            &[Method::GET, Method::SET][..],
            &[
                0x10, 0x11, 0x12, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x20,
            ][..],
        ),
        (
            Class::PERFORMANCE,
            &[Method::GET, Method::SET],
            &[0x01, 0x12, 0x1d],
        ),
        (
            Class::ADMINISTRATION,
            &[Method::GET_TABLE, Method::SET],
            &[
                0x01, 0x03, 0x11, 0x12, 0x14, 0x15, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35, 0x38,
            ],
        ),
    ];
    let mut records = Vec::new();
    for (class, methods, attributes) in questions {
        for (&method, &attribute) in methods
            .iter()
            .flat_map(|it| attributes.iter().map(move |id| (it, id)))
        {
            let header = Header::new(class, method, AttributeId(attribute), TransactionId(1));
            let mad = Mad {
                header,
                ..Mad::default()
            };
            records.push(question(card, switch, &mad, 1 << FROM_CARD));
            records
                .extend((class != Class::ADMINISTRATION).then(|| question(switch, card, &mad, 0)));
        }
    }
    let real = stack_traffic()
        .into_iter()
        .filter(|it| Headers::parse(it).is_ok_and(|it| it.1.len() == mad::SIZE));
    records.extend(
        real.flat_map(|packet| [0, 1 << FROM_CARD].map(|choice| [&[choice], &packet[..]].concat())),
    );
    rig.finish_unharmed();
    records
        .chunks(2)
        .map(|records| join(&[&[vec![0]], records].concat()))
        .collect()
}

fn question(from: Lid, to: Lid, mad: &Mad, choice: u8) -> Vec<u8> {
    let (lane, qpn, qkey) = match mad.header.class.is_subnet() {
        true => (VirtualLane::MANAGEMENT, Qpn::SUBNET, QKey(0)),
        false => (VirtualLane::new(0), Qpn::GENERAL, QKey::MANAGEMENT),
    };
    let bth = Bth::new(Opcode::DATAGRAM, PKey::DEFAULT, qpn, Psn::new(0));
    let mut headers = Headers::new(Lrh::new(from, to).with_lane(lane), bth);
    headers.deth = Some(Deth::new(qkey, qpn));
    [
        &[choice],
        Packet::with_payload(&headers, mad.bytes()).bytes(),
    ]
    .concat()
}
