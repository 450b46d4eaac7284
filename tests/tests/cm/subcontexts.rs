//! Subcontexts on a real UD queue pair, and between two processes.

use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::time::Instant;
use std::{env, iter, slice, thread};

use memmap2::MmapRaw;
use tavor_ib::verbs::{
    AddressVector, Control, Destination, GlobalRoute, Part, Pool, QpAttributes, QpCapacity,
    QpConfig, QpState, Queues, ReceiveQueue, SendOptions, Service, Status, Tag,
};
use tavor_ib::{Duration, Gid, PKeyIndex, Psn, QKey};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Testbed;
use tavor_ulp::subcontext::{
    DatagramQueue, Dropped, Faults, Forwarder, HaltCause, Layout, Mode, Origin, Packet, Reader,
    Ring, Subcontext, Writer,
};

use crate::rig::PORT;

const LAYOUT: Layout = Layout {
    slots: 32,
    header_bytes: Origin::BYTES,
    buffers: 32,
    buffer_bytes: 100,
    mode: Mode::Sequence,
};

#[test]
fn datagrams_are_steered_with_their_origin_and_buffers_are_posted_again() {
    let fabric = Fabric::builder().build().unwrap();
    let (mut bed, [host]) = Testbed::with_verbs_hosts(fabric).unwrap();
    let (fabric, device) = (bed.shared_fabric().clone(), &mut bed[host].device);
    let port = device.query_port(PORT).unwrap();
    let [send_cq, cq] = [(); 2].map(|()| device.create_cq(64).unwrap());
    let capacity = QpCapacity::new(8, 20);
    let config = QpConfig {
        send_cq,
        ..QpConfig::new(Service::Ud, cq, capacity)
    };
    let ((qp, qpn), qkey) = (device.create_qp(&config).unwrap(), QKey(5));
    let mut steps = [QpAttributes::default(); 3];
    (steps[0].port, steps[0].qkey) = (Some(PORT), Some(qkey));
    (steps[0].pkey_index, steps[2].send_psn) = (Some(PKeyIndex::new(0)), Some(Psn::new(0)));
    for (to, step) in iter::zip(
        [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend],
        steps,
    ) {
        device.modify_qp(qp, to, &step).unwrap();
    }
    let mut pool = device.create_pool(256, 21).unwrap();
    let buffers = iter::from_fn(|| Some((Part::whole(pool.take()?), Tag(0)))).take(20);
    device.receive(ReceiveQueue::Own(qp), buffers).unwrap();
    let addresses = [
        None,
        Some(GlobalRoute {
            gid: port.gid,
            ..GlobalRoute::default()
        }),
    ]
    .map(|global| {
        let route = AddressVector {
            global,
            ..AddressVector::new(PORT, port.lid)
        };
        device.create_address(&route).unwrap()
    });

    let words: Vec<_> = (0..LAYOUT.words()).map(|_| AtomicU32::new(0)).collect();
    let writers = vec![Writer::new(Ring::format(&words, LAYOUT).unwrap()).unwrap()];
    let mut scratch = [0; LAYOUT.scratch_bytes()];
    let mut reader = Reader::new(Ring::attach(&words, LAYOUT).unwrap(), &mut scratch).unwrap();
    let steer = |packet: &Packet<'_>| Some(Subcontext(packet.payload[0] % 2));
    let mut forwarder = Forwarder::new(DatagramQueue::new(device, qp, qpn, cq), writers, steer);

    // Subcontext 1 polls. Each round fills the whole receive queue, and only the last length of all
    // is too long for subcontext 0's ring.
    let mut seen = [Vec::new(), Vec::new()];
    let mut note = |subcontext: usize, packet: &Packet<'_>| {
        let origin = Origin::of(packet).unwrap();
        let length = origin.length.get() as u8;
        assert_eq!((origin.lid.get(), origin.qpn.get()), (port.lid, qpn));
        assert_eq!(
            origin.gid,
            [Gid::ZERO, port.gid][usize::from(length.is_multiple_of(3))]
        );
        match length {
            102 => assert_eq!((packet.faults, packet.payload), (Faults::TOO_LONG, &[][..])),
            _ => assert_eq!(packet.payload, vec![length; length.into()]),
        }
        seen[subcontext].push(length);
    };
    for round in Vec::from_iter(3..=102u8).chunks(20) {
        for &length in round {
            let (device, mut buffer) = (&mut forwarder.source.queues, pool.take().unwrap());
            buffer.fill(length);
            let address = &addresses[usize::from(length.is_multiple_of(3))];
            let (to, part) = (
                Destination { address, qpn, qkey },
                Part::prefix(buffer, length.into()),
            );
            device
                .send(qp, Some(to), part, SendOptions::default(), Tag(0))
                .unwrap();
            fabric.delay(Duration::from_micros(10));
            pool.put(device.poll(send_cq).unwrap().unwrap().buffer.unwrap())
                .unwrap();
        }
        let own = forwarder.poll(Some(Subcontext(1)), |packet| note(1, packet));
        assert_eq!(
            (own.unwrap(), reader.read(|packet| note(0, packet))),
            (10, 10)
        );
    }
    assert_eq!(
        seen,
        [4, 3].map(|first| Vec::from_iter((first..=102).step_by(2)))
    );

    let device = &mut forwarder.source.queues;
    device
        .modify_qp(qp, QpState::Error, &QpAttributes::default())
        .unwrap();
    fabric.delay(Duration::from_micros(10));
    while let Err(halt) = forwarder.poll(None, |_| ()) {
        assert_eq!(halt.error, HaltCause::Failed(Status::Flushed));
        pool.put(halt.returned.unwrap()).unwrap();
    }
    let device = forwarder
        .source
        .into_queues(|_, _| panic!("every buffer was posted"));
    assert_eq!(pool.available(), 21);
    device.destroy_pool(pool).unwrap();
}

/// Names the shared file, and makes a run of the test below the reading process.
const RING_FILE: &str = "TAVOR_TEST_RING";
const PACKETS: u32 = 5000;

fn map(file: &File) -> &'static [AtomicU32] {
    let mapping = Box::leak(Box::new(MmapRaw::map_raw(file).unwrap()));
    // SAFETY: the mapping is page-aligned, that long and never unmapped, and both processes reach it
    // only through atomics.
    unsafe { slice::from_raw_parts(mapping.as_mut_ptr().cast(), mapping.len() / 4) }
}

fn payload(number: u32) -> Vec<u8> {
    (0..number % 101).map(|at| (at ^ number) as u8).collect()
}

fn read_in_this_process(file: &File) {
    // Of two mappings, at least one is not at the writer's address.
    let mappings = [map(file), map(file)];
    let theirs: usize = env::var("TAVOR_TEST_RING_ADDRESS")
        .unwrap()
        .parse()
        .unwrap();
    let words = mappings
        .into_iter()
        .find(|words| words.as_ptr().addr() != theirs);
    let mut scratch = [0; LAYOUT.scratch_bytes()];
    let mut reader =
        Reader::new(Ring::attach(words.unwrap(), LAYOUT).unwrap(), &mut scratch).unwrap();
    let (start, mut next) = (Instant::now(), 0);
    while next < PACKETS {
        let count = reader.read(|packet| {
            if packet.faults != Faults::OVERFLOW {
                assert_eq!(
                    (&packet.header[..4], packet.payload),
                    (&next.to_be_bytes()[..], &*payload(next))
                );
                next += 1;
            }
        });
        if count == 0 {
            assert!(
                start.elapsed().as_secs() < 60,
                "the writer stopped at {next}"
            );
            thread::sleep(Duration::from_micros(50));
        }
    }
    reader.set_enabled(false);
}

#[test]
fn a_ring_works_between_processes_that_map_it_at_different_addresses() {
    if let Some(path) = env::var_os(RING_FILE) {
        return read_in_this_process(&File::options().read(true).write(true).open(path).unwrap());
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(4 * LAYOUT.words() as u64).unwrap();
    let words = map(file.as_file());
    let mut writer = Writer::new(Ring::format(words, LAYOUT).unwrap()).unwrap();
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(RING_FILE, file.path())
        .env("TAVOR_TEST_RING_ADDRESS", words.as_ptr().addr().to_string())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    for number in 0..PACKETS {
        let (header, payload) = (number.to_be_bytes(), payload(number));
        while writer.append(&Packet::eager(&header, &payload)).is_err() {
            assert_eq!(child.try_wait().unwrap(), None, "the reader ended early");
            thread::sleep(Duration::from_micros(50));
        }
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(
        writer.append(&Packet::eager(&[], &[])),
        Err(Dropped::Disabled)
    );
}
