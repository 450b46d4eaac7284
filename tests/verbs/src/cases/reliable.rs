//! Every operation of a reliable connection, with its data checked.

use crate::link::{Link, RC, Settings};
use crate::sys::*;
use crate::verbs::{Cq, Qp, Send, pattern};

/// Either side of a word, a packet and a page.
const LENGTHS: [usize; 13] = [
    0, 1, 3, 4, 255, 256, 257, 1024, 2047, 2048, 2049, 4097, 70_001,
];

/// Both ports and loopback, with and without a global route, at the least and greatest MTU.
pub fn variants(base: Settings) -> [Settings; 3] {
    let with = |ports, global, mtu| Settings {
        ports,
        global,
        mtu,
        ..base
    };
    [
        with([1, 2], false, IBV_MTU_2048),
        with([2, 1], true, IBV_MTU_256),
        with([1, 1], false, IBV_MTU_1024),
    ]
}

/// A list for the range; an entry of length 0 would mean 2 GiB.
fn list(part: ibv_sge) -> Vec<ibv_sge> {
    (part.length > 0).then_some(part).into_iter().collect()
}

pub fn check_sends_and_writes(settings: Settings) {
    let Link { a, b, .. } = &settings.link();
    let opcodes = [
        (IBV_WR_SEND, IBV_WC_SEND, Some(IBV_WC_RECV), false),
        (IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, Some(IBV_WC_RECV), true),
        (IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, None, false),
        (
            IBV_WR_RDMA_WRITE_WITH_IMM,
            IBV_WC_RDMA_WRITE,
            Some(IBV_WC_RECV_RDMA_WITH_IMM),
            true,
        ),
    ];
    let cases = LENGTHS
        .iter()
        .flat_map(|length| opcodes.map(|opcode| (*length, opcode)));
    for (id, (length, (opcode, sent, received, immediate))) in (1..).zip(cases) {
        let data = pattern(id as usize, length);
        // The bytes on either side must stay as they are.
        b.memory.put(6, &vec![0xee; length + 2]);
        let (source, target) = (a.memory.put(1, &data), b.memory.part(7..7 + length));
        let landing = if sent == IBV_WC_SEND {
            list(target)
        } else {
            Vec::new()
        };
        b.qp.receive(id, &[&landing]);
        let send = Send::new(id, opcode, &list(source)).immediate(!id as u32);
        a.qp.post(&[send.at(target)]);
        assert_eq!(a.cq.success(id).opcode, sent);

        if received.is_none() {
            // Only a later message shows that an unreliable write has landed.
            a.qp.post(&[Send::of(0, &[]).flags(0)]);
        }
        let completion = b.cq.success(id);
        if let Some(received) = received {
            assert_eq!(
                (completion.opcode, completion.byte_len as usize),
                (received, length)
            );
            assert_eq!(completion.qp_num, b.qp.number());
            assert_eq!(completion.wc_flags & IBV_WC_WITH_IMM != 0, immediate);
            // SAFETY: both members of the union are plain words.
            let value = unsafe { completion.__bindgen_anon_1.imm_data };
            assert!(!immediate || value == !id as u32);
        }
        b.memory.expect(6, &[&[0xee], &data[..], &[0xee]].concat());
    }
}

pub fn sends_and_writes() {
    variants(RC).into_iter().for_each(check_sends_and_writes);
}

pub fn reads() {
    for settings in variants(RC) {
        let Link { a, b, .. } = &settings.link();
        let data = pattern(1, 70_100);
        b.memory.put(0, &data);
        // All at once, which is more than may be open together.
        let mut end = 0;
        let places = LENGTHS.map(|length| {
            end += length + 1;
            end - length - 1
        });
        let read = |id: usize| {
            let sink = list(a.memory.part(places[id]..places[id] + LENGTHS[id]));
            Send::new(id as u64, IBV_WR_RDMA_READ, &sink).at(b.memory.part(id..id))
        };
        a.qp.post(&(0..LENGTHS.len()).map(read).collect::<Vec<_>>());
        for (id, length) in LENGTHS.into_iter().enumerate() {
            let completion = a.cq.success(id as u64);
            assert_eq!(
                (completion.opcode, completion.byte_len as usize),
                (IBV_WC_RDMA_READ, length)
            );
            a.memory
                .expect(places[id], &[&data[id..id + length], &[0]].concat());
        }
    }
}

pub fn gather_and_scatter() {
    let Link { a, b, .. } = &RC.link();
    let data = pattern(2, 9000);
    let cut = |ends: &[usize]| {
        ends.windows(2)
            .map(|pair| pair[0]..pair[1])
            .collect::<Vec<_>>()
    };
    let out = cut(&[0, 1, 1024, 1025, 3000, 3007, 7000, 8999, 9000]);
    let back = cut(&[0, 500, 2048, 2050, 9000]);
    // Each piece lies at twice its offset, so none touches the next.
    let gather: Vec<_> = out
        .iter()
        .map(|r| a.memory.put(2 * r.start, &data[r.clone()]))
        .collect();
    let spread = |end: &crate::link::End, base: usize| -> Vec<_> {
        let place = |r: &std::ops::Range<usize>| base + 2 * r.start..base + r.start + r.end;
        back.iter().map(|r| end.memory.part(place(r))).collect()
    };

    b.qp.receive(1, &[&spread(b, 0)]);
    let flat = b.memory.part(40_000..49_000);
    a.qp.post(&[
        Send::of(1, &gather),
        Send::new(2, IBV_WR_RDMA_WRITE, &gather).at(flat),
        Send::new(3, IBV_WR_RDMA_READ, &spread(a, 40_000)).at(flat),
    ]);
    (1..=3).for_each(|id| _ = a.cq.success(id));
    assert_eq!(b.cq.success(1).byte_len, 9000);
    b.memory.expect(40_000, &data);
    for range in back {
        b.memory.expect(2 * range.start, &data[range.clone()]);
        a.memory.expect(40_000 + 2 * range.start, &data[range]);
    }
}

pub fn inline_data() {
    let Link { a, b, .. } = &RC.link();
    for length in 0..=Qp::INLINE {
        let (id, data) = (length as u64, pattern(length, length));
        let (head, tail) = data.split_at(length / 3);
        // Inline data needs no key, and its buffers are free once it is posted.
        let keyless = |part| ibv_sge { lkey: 0, ..part };
        let parts = [a.memory.put(0, head), a.memory.put(500, tail)].map(keyless);
        a.qp.post(&[Send::of(id, &parts).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)]);
        a.memory.put(0, &[0; 1000]);
        b.qp.receive(id, &[&[b.memory.part(0..1000)]]);
        a.cq.success(id);
        assert_eq!(b.cq.success(id).byte_len as usize, length);
        b.memory.expect(0, &data);
    }
}

pub fn atomics() {
    let Link { a, b, .. } = &RC.link();
    let start = 0x0102_0304_ffff_fff0u64;
    let word = b.memory.put(0, &start.to_ne_bytes());
    let result = |id: u64| [a.memory.part(8 * id as usize..8 * id as usize + 8)];
    let add = |id| Send::new(id, IBV_WR_ATOMIC_FETCH_AND_ADD, &result(id)).atomic(word, 3, 0);
    for round in 0..10 {
        a.qp.post(&(0..30).map(add).collect::<Vec<_>>());
        for id in 0..30 {
            let completion = a.cq.success(id);
            assert_eq!(
                (completion.opcode, completion.byte_len),
                (IBV_WC_FETCH_ADD, 8)
            );
            assert_eq!(
                a.memory.word(8 * id as usize),
                start + 3 * (30 * round + id)
            );
        }
    }

    let now = start + 900;
    let swap =
        |id, from, to| Send::new(id, IBV_WR_ATOMIC_CMP_AND_SWP, &result(id)).atomic(word, from, to);
    a.qp.post(&[swap(0, now + 1, 5), swap(1, now, 6), swap(2, now, 7)]);
    (0..3).for_each(|id| assert_eq!(a.cq.success(id).opcode, IBV_WC_COMP_SWAP));
    assert_eq!([0, 8, 16].map(|at| a.memory.word(at)), [now, now, 6]);
    assert_eq!(b.memory.word(0), 6);
}

/// A fenced write sends on what the read before it fetched.
pub fn fence() {
    let Link { a, b, .. } = &RC.link();
    let data = pattern(3, 50_000);
    let (source, relay) = (b.memory.put(0, &data), [a.memory.part(0..50_000)]);
    let write = Send::new(2, IBV_WR_RDMA_WRITE, &relay).at(b.memory.part(60_000..110_000));
    a.qp.post(&[
        Send::new(1, IBV_WR_RDMA_READ, &relay).at(source).flags(0),
        write.flags(IBV_SEND_FENCE | IBV_SEND_SIGNALED),
    ]);
    a.cq.success(2);
    b.memory.expect(60_000, &data);
}

pub fn long_messages() {
    const LENGTH: usize = 8 << 20;
    let Link { a, b, .. } = &Settings {
        bytes: 2 * LENGTH,
        ..RC
    }
    .link();
    let data = pattern(4, LENGTH);
    let (source, target) = (a.memory.put(0, &data), b.memory.part(0..LENGTH));
    b.qp.receive(1, &[&[target]]);
    let read = Send::new(2, IBV_WR_RDMA_READ, &[a.memory.part(LENGTH..2 * LENGTH)]);
    a.qp.post(&[Send::of(1, &[source]), read.at(target)]);
    assert_eq!(b.cq.success(1).byte_len as usize, LENGTH);
    (1..=2).for_each(|id| _ = a.cq.success(id));
    a.memory.expect(LENGTH, &data);
}

/// One receive doorbell covers at most 256 requests.
pub fn long_lists() {
    let Link { a, b, .. } = &Settings { depth: 600, ..RC }.link();
    for count in [255, 256, 257, 512, 513] {
        let data = pattern(count, 4 * count);
        a.memory.put(0, &data);
        let slots: Vec<_> = (0..count)
            .map(|n| [b.memory.part(4 * n..4 * n + 4)])
            .collect();
        b.qp.receive(0, &slots.iter().map(|slot| &slot[..]).collect::<Vec<_>>());
        let send = |n: usize| Send::of(n as u64, &[a.memory.part(4 * n..4 * n + 4)]);
        a.qp.post(&(0..count).map(send).collect::<Vec<_>>());
        for id in 0..count as u64 {
            a.cq.success(id);
            b.cq.success(id);
        }
        b.memory.expect(0, &data);
    }
}

/// The only WQE of such a queue links to itself.
pub fn one_entry_queues() {
    let Link { a, b, .. } = &Settings { depth: 1, ..RC }.link();
    for id in 0..5 {
        a.greet(b, id);
        b.greet(a, id);
    }
    a.cq.expect_none();
}

pub fn many_connections() {
    const COUNT: usize = 64;
    let Link { a, b, card } = &RC.unconnected();
    let cq = Cq::new(card, COUNT as i32);
    let new = || Qp::new(card, IBV_QPT_RC, 1, &cq, None);
    let pairs: Vec<_> = (0..COUNT).map(|_| [new(), new()]).collect();
    let data = pattern(5, 2000 * COUNT);
    a.memory.put(0, &data);
    for (n, [one, other]) in pairs.iter().enumerate() {
        RC.connect(card, [one, other]);
        let range = 2000 * n..2000 * (n + 1);
        let write = Send::new(n as u64, IBV_WR_RDMA_WRITE, &[a.memory.part(range.clone())]);
        one.post(&[write.at(b.memory.part(range))]);
    }
    for completion in (0..COUNT).map(|_| cq.next()) {
        let sender = pairs[completion.wr_id as usize][0].number();
        assert_eq!(
            (completion.status, completion.qp_num),
            (IBV_WC_SUCCESS, sender)
        );
    }
    b.memory.expect(0, &data);
}
