//! A subcontext's ring, whose memory either side may scribble on.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tavor_ulp::subcontext::{Dropped, Faults, Kind, Layout, Mode, Packet, Reader, Ring, Writer};

use super::input::{Input, noise};

const GUARD: u32 = 0x6775_6172;

/// Until the first scribble the ring delivers exactly what it took. After it, reads stay bounded,
/// packets stay within their sizes, and nothing outside the ring is written.
pub(super) fn run(input: &[u8]) {
    let input = &mut Input(input);
    let layout = Layout {
        slots: input.pick([2, 3, 8, 14, 20]),
        header_bytes: input.pick([8, 0, 16]),
        buffers: input.pick([2, 3, 5, 32]),
        buffer_bytes: input.pick([16, 0, 4, 24]),
        mode: input.pick([Mode::Sequence, Mode::Tail]),
    };
    let memory: Vec<_> = (0..layout.words() + 8)
        .map(|_| AtomicU32::new(GUARD))
        .collect();
    let (mut scratch, header_bytes) = (vec![0; layout.scratch_bytes()], layout.header_bytes.into());
    let mut writer = Writer::new(Ring::format(&memory, layout).unwrap()).unwrap();
    let mut reader = Reader::new(Ring::attach(&memory, layout).unwrap(), &mut scratch).unwrap();
    let (mut waiting, mut honest) = (VecDeque::new(), true);
    while !input.is_empty() {
        match input.below(32) {
            0..20 => {
                let kind = input.pick([
                    Kind::Eager,
                    Kind::Eager,
                    Kind::Expected,
                    Kind::Foreign,
                    Kind::Error,
                ]);
                let (header, payload) = (input.below(header_bytes + 2), input.below(27));
                let (header, payload) = (input.take(header), input.take(payload));
                let (faults, carried) = match writer.append(&Packet {
                    kind,
                    ..Packet::eager(header, payload)
                }) {
                    Ok(()) => (
                        Faults::empty(),
                        if kind == Kind::Eager { payload } else { &[] },
                    ),
                    Err(Dropped::Overflow) => (Faults::OVERFLOW, &[][..]),
                    Err(Dropped::TooLong) if header.len() <= header_bytes => {
                        (Faults::TOO_LONG, &[][..])
                    }
                    Err(Dropped::TooLong) => continue,
                    Err(dropped) => {
                        let is_full = waiting.len() + 1 == usize::from(layout.slots);
                        assert!(!honest || (dropped == Dropped::Full && is_full));
                        continue;
                    }
                };
                let mut header = header.to_vec();
                header.resize(header_bytes, 0);
                waiting.push_back((kind, faults, header, carried));
            }
            20..30 => {
                let count = reader.read(|it| {
                    assert!(
                        it.header.len() == header_bytes
                            && it.payload.len() <= layout.buffer_bytes.into()
                    );
                    let packet = (it.kind, it.faults, it.header.to_vec(), it.payload);
                    assert!(!honest || waiting.pop_front() == Some(packet));
                });
                assert!(count <= layout.slots.into());
                assert!(!honest || (waiting.is_empty() && reader.corrupt() == 0));
            }
            30 => match Ring::attach(&memory, layout).and_then(Writer::new) {
                Ok(successor) => writer = successor,
                Err(error) => assert!(!honest, "{error}"),
            },
            _ => {
                honest = false;
                memory[input.below(layout.words())]
                    .fetch_xor(u32::from_le_bytes(input.array()), Relaxed);
            }
        }
    }
    assert!(!honest || reader.ring().drops() == writer.drops());
    assert!(
        memory[layout.words()..]
            .iter()
            .all(|word| word.load(Relaxed) == GUARD)
    );
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    noise(64, 500).collect()
}
