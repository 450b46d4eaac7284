//! Four threads share one UD queue pair on the simulator, each getting only its own datagrams.

use std::array;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use anyhow::Result;
use tavor_ib::verbs::{
    AddressVector, Control, Destination, Part, Pool, QpAttributes, QpCapacity, QpConfig, QpState,
    Queues, ReceiveQueue, SendOptions, Service, Tag,
};
use tavor_ib::{Lid, PKeyIndex, PortNumber, Psn, QKey, Qpn};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Testbed};
use tavor_ulp::subcontext::{
    DatagramQueue, Forwarder, Layout, Mode, Origin, Packet, Reader, Ring, Subcontext, Writer,
};

const CORES: usize = 4;
const MESSAGES_EACH: u32 = 2000;
/// Datagrams have no flow control, so the sender stays this close to the receivers.
const WINDOW: u32 = 32;
const QKEY: QKey = QKey(0x1111);
const LAYOUT: Layout = Layout {
    slots: 64,
    header_bytes: Origin::BYTES,
    buffers: 64,
    buffer_bytes: 64,
    mode: Mode::Sequence,
};

static RINGS: [[AtomicU32; LAYOUT.words()]; CORES] =
    [const { [const { AtomicU32::new(0) }; LAYOUT.words()] }; CORES];
static RECEIVED: AtomicU32 = AtomicU32::new(0);

/// A message is its number, and the cores get the numbers in rotation.
fn number(packet: &Packet<'_>) -> Option<u32> {
    Some(u32::from_be_bytes(*packet.payload.first_chunk()?))
}

fn steer(packet: &Packet<'_>) -> Option<Subcontext> {
    Some(Subcontext((number(packet)? % CORES as u32) as u8))
}

fn main() -> Result<()> {
    let (mut bed, hosts) = Testbed::with_verbs_hosts(Fabric::builder().build()?)?;
    let _running = bed.shared_fabric().run_in_background();
    let [mut sender, mut receiver] = hosts.map(|host| bed.remove(host));

    let device = &mut receiver.device;
    let (qp, qpn, cq) = datagram_qp(device)?;
    let lid = device.query_port(PortNumber::ONE)?.lid;
    let mut pool = device.create_pool(128, 64)?;
    let buffers = std::iter::from_fn(|| Some((Part::whole(pool.take()?), Tag(0))));
    let posted = device.receive(ReceiveQueue::Own(qp), buffers);
    posted.map_err(|refused| refused.error)?;

    let writers = RINGS
        .iter()
        .map(|ring| Writer::new(Ring::format(ring, LAYOUT)?));
    let writers = writers.collect::<Result<Vec<_>, _>>()?;
    let queue = DatagramQueue::new(device, qp, qpn, cq);
    let shared = Mutex::new(Forwarder::new(queue, writers, steer));

    let run_core = |core: usize| -> Result<()> {
        let mut scratch = [0; LAYOUT.scratch_bytes()];
        let mut reader = Reader::new(Ring::attach(&RINGS[core], LAYOUT)?, &mut scratch)?;
        let mut count = 0;
        while count < MESSAGES_EACH {
            let handle = |packet: &Packet<'_>| {
                assert_eq!(number(packet), Some(count * CORES as u32 + core as u32));
                count += 1;
                RECEIVED.fetch_add(1, Ordering::Relaxed);
            };
            let turn = reader.take_turn(Subcontext(core as u8), || shared.try_lock().ok(), handle);
            if turn.map_err(|halt| halt.error)? == 0 {
                thread::yield_now();
            }
        }
        println!("core {core}: {count} datagrams, in order");
        Ok(())
    };
    thread::scope(|scope| -> Result<()> {
        let cores: [_; CORES] = array::from_fn(|core| scope.spawn(move || run_core(core)));
        send_all(&mut sender.device, lid, qpn)?;
        let joined = cores.map(|core| core.join().expect("a core got a wrong datagram"));
        joined.into_iter().collect()
    })?;

    drop(shared);
    let device = &mut receiver.device;
    device.destroy_qp(qp, |buffer, _| pool.put(buffer).expect("it is the pool's"))?;
    device.destroy_pool(pool).map_err(|refused| refused.error)?;
    bed.add(sender);
    bed.add(receiver);
    Ok(bed.finish()?)
}

fn send_all(device: &mut Device, lid: Lid, qpn: Qpn) -> Result<()> {
    let (qp, _, cq) = datagram_qp(device)?;
    let address = &device.create_address(&AddressVector::new(PortNumber::ONE, lid))?;
    let mut completed = 0;
    for number in 0..CORES as u32 * MESSAGES_EACH {
        while number >= WINDOW + completed.min(RECEIVED.load(Ordering::Relaxed)) {
            match device.poll(cq)? {
                Some(_) => completed += 1,
                None => thread::yield_now(),
            }
        }
        let to = Destination {
            address,
            qpn,
            qkey: QKEY,
        };
        device.send_inline(
            qp,
            Some(to),
            &number.to_be_bytes(),
            SendOptions::default(),
            Tag(0),
        )?;
    }
    Ok(())
}

fn datagram_qp<D: Control>(device: &mut D) -> Result<(D::Qp, Qpn, D::Cq)> {
    let cq = device.create_cq(128)?;
    let capacity = QpCapacity {
        inline: 4,
        ..QpCapacity::new(64, 64)
    };
    let (qp, qpn) = device.create_qp(&QpConfig::new(Service::Ud, cq, capacity))?;
    let init = QpAttributes {
        port: Some(PortNumber::ONE),
        pkey_index: Some(PKeyIndex::new(0)),
        qkey: Some(QKEY),
        ..QpAttributes::default()
    };
    let sending = QpAttributes {
        send_psn: Some(Psn::new(0)),
        ..QpAttributes::default()
    };
    device.modify_qp(qp, QpState::Init, &init)?;
    device.modify_qp(qp, QpState::ReadyToReceive, &QpAttributes::default())?;
    device.modify_qp(qp, QpState::ReadyToSend, &sending)?;
    Ok((qp, qpn, cq))
}
