//! The payloads of the portable traits, which on 32-bit targets share one routine.

use heapless::Vec as List;
use tavor_hca::Device;
use tavor_ib::verbs::{Error, Pool as _, QpCapacity, Queues, SendOptions, Service, Tag};

use crate::node::{connect, pair};

#[test]
fn lists_and_inline_bytes_arrive_whole_and_every_buffer_comes_back_once() {
    let [mut a, mut b] = pair();
    let capacity = QpCapacity {
        gather: 4,
        inline: 8,
        ..QpCapacity::new(4, 4)
    };
    let (qp, receiver) = connect(&mut a, &mut b, Service::Rc, capacity);
    b.receive(receiver, 0..2);
    let available = a.pool.available();
    let mut parts: List<_, 5> = [&b"ab"[..], b"", b"cde", b"f", b"too many"]
        .iter()
        .map(|bytes| a.part(bytes))
        .collect();
    let (hca, group, options) = (a.hca, a.group, SendOptions::default());
    let mut device = Device { hca, group };

    let refused = device.send_gathered(qp, None, &mut parts, options, Tag(7));
    assert_eq!((refused, parts.len()), (Err(Error::TooLarge), 5));
    a.pool.put(parts.pop().unwrap().buffer).unwrap();
    let posted = device.send_gathered(qp, None, &mut parts, options, Tag(7));
    assert_eq!((posted, parts.len()), (Ok(()), 0));
    let mut inline = |bytes| device.send_inline(qp, None, bytes, options, Tag(8));
    assert_eq!(inline(b"123456789"), Err(Error::TooLarge));
    assert_eq!(inline(b"12345678"), Ok(()));

    let arrived = b.completions().into_iter().map(|done| done.data.unwrap());
    assert_eq!(Vec::from_iter(arrived), [&b"abcdef"[..], b"12345678"]);
    let [gathered, copied] = [(); 2].map(|()| device.poll(a.cq).unwrap().unwrap());
    assert_eq!((gathered.tag, gathered.length), (Tag(7), 6));
    assert!(copied.tag == Tag(8) && copied.buffer.is_none());
    let others = std::iter::from_fn(|| Some(device.drain(qp)?.0));
    let buffers = Vec::from_iter(gathered.buffer.into_iter().chain(others));
    let firsts = Vec::from_iter(buffers.iter().map(|buffer| buffer[0]));
    assert_eq!(firsts, b"a\0cf");
    for buffer in buffers {
        a.pool.put(buffer).unwrap();
    }
    assert_eq!(a.pool.available(), available);
    (a.hca, a.group) = (device.hca, device.group);
    a.finish();
    b.finish();
}
