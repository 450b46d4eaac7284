//! Subcontext rings under loom, which tries the interleavings and stale reads that C++11 allows.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::sync::Mutex;
use loom::sync::atomic::AtomicU32;
use loom::thread;
use tavor_ulp::subcontext::{
    Dropped, Faults, Forwarder, Layout, Mode, Packet, Reader, Ring, Subcontext, Word, Writer,
};

use crate::rings::{Script, layout, steer};

struct Modelled(AtomicU32);

impl Word for Modelled {
    fn load(&self, order: Ordering) -> u32 {
        self.0.load(order)
    }

    fn store(&self, value: u32, order: Ordering) {
        self.0.store(value, order);
    }
}

/// The memory of rings. Loom's threads can borrow only what is static, so it poses as that.
#[derive(Default)]
struct Rings(Vec<(Vec<Modelled>, Vec<u8>)>);

impl Rings {
    /// Both ends of a new ring.
    ///
    /// # Safety
    ///
    /// Neither is used once `self` is dropped.
    unsafe fn add(
        &mut self,
        layout: Layout,
    ) -> (Writer<'static, Modelled>, Reader<'static, Modelled>) {
        let words = (0..layout.words()).map(|_| Modelled(AtomicU32::new(0)));
        let (words, scratch) = self
            .0
            .push_mut((words.collect(), vec![0; layout.scratch_bytes()]));
        // SAFETY: the vectors' contents stay where they are, and nothing else uses them.
        let (words, scratch) = unsafe {
            (
                &*ptr::from_ref(&words[..]),
                &mut *ptr::from_mut(&mut scratch[..]),
            )
        };
        let writer = Writer::new(Ring::format(words, layout).unwrap()).unwrap();
        let reader = Reader::new(Ring::attach(words, layout).unwrap(), scratch).unwrap();
        (writer, reader)
    }
}

fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

#[test]
fn a_reader_sees_whole_packets_in_order_while_slots_and_buffers_are_reused() {
    for mode in [Mode::Tail, Mode::Sequence] {
        check(3, move || {
            let mut rings = Rings::default();
            // SAFETY: the thread is joined below.
            let (mut writer, mut reader) = unsafe { rings.add(layout(2, 2, mode)) };
            let writing = thread::spawn(move || {
                let append =
                    |&n: &u8| writer.append(&Packet::eager(&[n], &[n])) != Err(Dropped::Full);
                (1..=3).filter(append).collect::<Vec<u8>>()
            });
            let mut seen = Vec::new();
            let mut handle = |packet: &Packet<'_>| {
                assert!(packet.faults == Faults::OVERFLOW || packet.payload == &packet.header[..1]);
                seen.push(packet.header[0]);
            };
            reader.read(&mut handle);
            reader.read(&mut handle);
            let queued = writing.join().unwrap();
            reader.read(&mut handle);
            assert_eq!((seen, reader.corrupt()), (queued, 0));
        });
    }
}

#[test]
fn cores_that_take_turns_each_get_their_packets_in_order() {
    for mode in [Mode::Tail, Mode::Sequence] {
        check(2, move || {
            let mut rings = Rings::default();
            // SAFETY: the threads are joined below.
            let ring = |_| unsafe { rings.add(layout(2, 3, mode)) };
            let (writers, readers): (Vec<_>, Vec<_>) = (0..2).map(ring).unzip();
            // A ring holds one packet, so a drop ends a turn early and leaves some for the other.
            let script = Script([[1, 1], [1, 2], [1, 3], [0, 1]].into());
            let shared = Arc::new(Mutex::new(Forwarder::new(script, writers, steer)));
            let cores = (0..).zip(readers).map(|(own, mut reader)| {
                let shared = shared.clone();
                thread::spawn(move || {
                    let mut seen = Vec::new();
                    let handle = |packet: &Packet<'_>| seen.push(packet.payload[1]);
                    let turn = reader.take_turn(Subcontext(own), || shared.try_lock().ok(), handle);
                    assert_eq!(turn, Ok(seen.len()));
                    (reader, seen)
                })
            });
            let cores: Vec<_> = cores.collect();
            let cores: Vec<_> = cores.into_iter().map(|core| core.join().unwrap()).collect();
            let mut accounted = shared.lock().unwrap().source.0.len();
            for (mut reader, mut seen) in cores {
                reader.read(|packet| seen.push(packet.payload[1]));
                assert!(seen.is_sorted_by(|a, b| a < b), "out of order: {seen:?}");
                accounted += seen.len() + reader.ring().drops().full as usize;
            }
            assert_eq!(accounted, 4);
        });
    }
}
