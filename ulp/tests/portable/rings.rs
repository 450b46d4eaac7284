//! Subcontext rings, one step at a time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU32, Ordering};

use proptest::prelude::*;
use tavor_ulp::subcontext::{
    Dropped, Drops, Faults, Forwarder, Kind, Layout, Mode, Packet, Reader, Ring, RingError, Source,
    Subcontext, Writer,
};

const MODES: [Mode; 2] = [Mode::Tail, Mode::Sequence];

pub(crate) const fn layout(slots: u16, buffers: u16, mode: Mode) -> Layout {
    Layout {
        slots,
        header_bytes: 8,
        buffers,
        buffer_bytes: 16,
        mode,
    }
}

/// Packets whose header is their subcontext and number, and whose payload repeats the header.
pub(crate) struct Script(pub(crate) VecDeque<[u8; 2]>);

impl Source for Script {
    type Error = Infallible;

    fn poll(
        &mut self,
        mut each: impl FnMut(&Packet<'_>) -> ControlFlow<()>,
    ) -> Result<(), Infallible> {
        while let Some(bytes) = self.0.pop_front()
            && each(&Packet::eager(&bytes, &bytes)).is_continue()
        {}
        Ok(())
    }
}

pub(crate) fn steer(packet: &Packet<'_>) -> Option<Subcontext> {
    Some(Subcontext(packet.header[0]))
}

fn memory(layout: Layout) -> Vec<AtomicU32> {
    // Not zeros, since formatting must not rely on them.
    (0..layout.words()).map(|_| 0x1111_1111.into()).collect()
}

fn with_ring(layout: Layout, test: impl FnOnce(&[AtomicU32], &mut Writer, &mut Reader)) {
    let (words, mut scratch) = (memory(layout), vec![0; layout.scratch_bytes()]);
    let mut writer = Writer::new(Ring::format(&words, layout).unwrap()).unwrap();
    let mut reader = Reader::new(Ring::attach(&words, layout).unwrap(), &mut scratch).unwrap();
    test(&words, &mut writer, &mut reader);
}

/// The first header byte, faults and payload of every waiting packet.
fn drain(reader: &mut Reader) -> Vec<(u8, Faults, Vec<u8>)> {
    let mut packets = Vec::new();
    reader.read(|p| packets.push((p.header[0], p.faults, p.payload.to_vec())));
    packets
}

#[test]
fn every_kind_of_drop_is_counted_on_both_sides() {
    for mode in MODES {
        with_ring(layout(6, 2, mode), |_, writer, reader| {
            let mut append =
                |header: &[u8], payload| writer.append(&Packet::eager(header, payload));
            assert_eq!(append(&[1], b"first"), Ok(()));
            assert_eq!(append(&[2], b"second"), Err(Dropped::Overflow));
            assert_eq!(append(&[3], b""), Ok(()));
            assert_eq!(append(&[4], &[0; 17]), Err(Dropped::TooLong));
            assert_eq!(append(&[5; 9], b""), Err(Dropped::TooLong));
            assert_eq!(append(&[6], b""), Ok(()));
            assert_eq!(append(&[7], b""), Err(Dropped::Full));
            let expected = [
                (1, Faults::empty(), b"first".to_vec()),
                (2, Faults::OVERFLOW, vec![]),
                (3, Faults::empty(), vec![]),
                (4, Faults::TOO_LONG, vec![]),
                (6, Faults::empty(), vec![]),
            ];
            assert_eq!(drain(reader), expected);

            reader.set_enabled(false);
            assert_eq!(append(&[8], b"late"), Err(Dropped::Disabled));
            reader.set_enabled(true);
            assert_eq!(append(&[9], b"again"), Ok(()));
            assert_eq!(drain(reader), [(9, Faults::empty(), b"again".to_vec())]);
            let drops = Drops {
                disabled: 1,
                full: 1,
                overflow: 1,
                too_long: 2,
                corrupt: 0,
            };
            assert_eq!((writer.drops(), reader.ring().drops()), (drops, drops));
        });
    }
}

#[test]
fn packets_that_are_not_eager_keep_their_kind_and_use_no_buffer() {
    with_ring(layout(5, 2, Mode::Sequence), |_, writer, reader| {
        let (kinds, faults) = ([Kind::Expected, Kind::Foreign, Kind::Error], Faults::all());
        for kind in kinds {
            let mut packet = Packet::eager(b"header", b"placed");
            (packet.kind, packet.faults) = (kind, faults);
            writer.append(&packet).unwrap();
        }
        let mut seen = Vec::new();
        reader.read(|packet| {
            assert_eq!(
                (packet.header, packet.payload),
                (&b"header\0\0"[..], &[][..])
            );
            seen.push((packet.kind, packet.faults));
        });
        assert_eq!(seen, kinds.map(|kind| (kind, faults)));
    });
}

#[test]
fn unusable_layouts_and_memory_are_refused() {
    let good = layout(26, 4, Mode::Tail);
    let words = memory(good);
    let format = |layout| Ring::format(&words, layout).err();
    assert_eq!(
        Ring::attach(&words, good).err(),
        Some(RingError::NotFormatted)
    );
    assert_eq!(
        format(layout(26, 4, Mode::Sequence)),
        Some(RingError::Slots)
    );
    assert_eq!(format(layout(1, 4, Mode::Tail)), Some(RingError::Slots));
    assert_eq!(
        format(layout(4, 4097, Mode::Tail)),
        Some(RingError::Buffers)
    );
    assert_eq!(format(layout(27, 4, Mode::Tail)), Some(RingError::TooSmall));
    let buffer_bytes = 8184;
    assert_eq!(
        format(Layout {
            buffer_bytes,
            ..good
        }),
        Some(RingError::Sizes)
    );
    assert_eq!(format(good), None);
    let other = Ring::attach(&words, layout(25, 4, Mode::Tail));
    assert_eq!(other.err(), Some(RingError::NotFormatted));
}

#[test]
fn a_reader_that_attaches_late_or_again_loses_nothing() {
    let layout = layout(8, 8, Mode::Sequence);
    let (words, mut scratch) = (memory(layout), [0; 24]);
    Ring::format(&words, layout).unwrap();
    for number in 0..40 {
        let ring = || Ring::attach(&words, layout).unwrap();
        let mut writer = Writer::new(ring()).unwrap();
        writer.append(&Packet::eager(&[number], &[number])).unwrap();
        let packets = drain(&mut Reader::new(ring(), &mut scratch).unwrap());
        assert_eq!(packets, [(number, Faults::empty(), vec![number])]);
    }
}

#[test]
fn a_drop_ends_the_poll_and_leaves_later_packets_in_the_queue() {
    let layout = layout(2, 4, Mode::Tail);
    let words = memory(layout);
    let writers = vec![Writer::new(Ring::format(&words, layout).unwrap()).unwrap()];
    let script = Script([[1, 0], [9, 1], [0, 2], [0, 3], [1, 4]].into());
    let mut forwarder = Forwarder::new(script, writers, steer);
    let mut own = Vec::new();
    let polled = forwarder.poll(Some(Subcontext(1)), |packet| own.push(packet.payload[1]));
    assert_eq!((polled, own), (Ok(1), vec![0]));
    assert_eq!(forwarder.source.0, [[1, 4]]);
    assert_eq!(
        (forwarder.unsteered(), forwarder.writers()[0].drops().full),
        (1, 1)
    );
}

proptest! {
    #[test]
    fn a_ring_delivers_exactly_what_it_took(
        slots in (2..30u16).prop_filter("a lap would look new", |slots| slots % 13 != 0),
        buffers in 2..20u16,
        mode in prop::sample::select(&MODES[..]),
        bursts in prop::collection::vec(prop::collection::vec(0..=16usize, 0..32), 0..30),
    ) {
        with_ring(layout(slots, buffers, mode), |_, writer, reader| {
            let mut number = 0u8;
            for burst in bursts {
                let (mut expected, mut free_buffers) = (Vec::new(), buffers - 1);
                for length in burst {
                    number = number.wrapping_add(1);
                    let payload: Vec<u8> = (0..length as u8).map(|at| at ^ number).collect();
                    let outcome = writer.append(&Packet::eager(&[number], &payload));
                    if expected.len() == usize::from(slots - 1) {
                        assert_eq!(outcome, Err(Dropped::Full));
                    } else if length > 0 && free_buffers == 0 {
                        assert_eq!(outcome, Err(Dropped::Overflow));
                        expected.push((number, Faults::OVERFLOW, vec![]));
                    } else {
                        assert_eq!(outcome, Ok(()));
                        free_buffers -= u16::from(length > 0);
                        expected.push((number, Faults::empty(), payload));
                    }
                }
                assert_eq!(drain(reader), expected);
            }
            assert_eq!(reader.corrupt(), 0);
        });
    }

    #[test]
    fn scribbling_on_a_ring_harms_neither_side(
        mode in prop::sample::select(&MODES[..]),
        scribbles in prop::collection::vec((16..92usize, prop_oneof![any::<u32>(), 0..16u32]), 200),
    ) {
        with_ring(layout(7, 4, mode), |words, writer, reader| {
            let mut refused = 0;
            for (at, value) in scribbles {
                refused += u32::from(writer.append(&Packet::eager(b"h", b"payload")).is_err());
                words[at].store(value, Ordering::Relaxed);
                let count = reader.read(|p| assert!(p.header.len() == 8 && p.payload.len() <= 16));
                assert!(count <= 7);
            }
            let Drops { disabled, full, overflow, too_long, corrupt } = writer.drops();
            assert_eq!(disabled + full + overflow + too_long + corrupt, refused);
        });
    }
}

#[test]
fn impossible_entries_and_positions_are_counted_and_the_ring_recovers() {
    with_ring(layout(4, 2, Mode::Tail), |words, writer, reader| {
        let packet = Packet::eager(&[1], b"data");
        writer.append(&packet).unwrap();
        // The first slot's flags now name a buffer that does not exist.
        words[48 + 2].store(u32::MAX, Ordering::Relaxed);
        assert_eq!((drain(reader).len(), reader.corrupt()), (0, 1));
        assert_eq!(writer.append(&packet), Err(Dropped::Overflow));
        assert_eq!(drain(reader), [(1, Faults::OVERFLOW, vec![])]);
        assert_eq!(writer.append(&packet), Ok(()));

        // The reader's cursor.
        words[32].store(u32::MAX, Ordering::Relaxed);
        assert_eq!(writer.append(&packet), Err(Dropped::Corrupt));
        assert_eq!(drain(reader), [(1, Faults::empty(), b"data".to_vec())]);
        assert_eq!(
            (writer.append(&packet), writer.drops().corrupt),
            (Ok(()), 1)
        );
    });
}
