//! Grants, remapping, windows and the caller's own memory.

use std::alloc::Layout;
use std::ptr::NonNull;

use tavor_hca::platform::{PAGE_SIZE, Platform, Usage};
use tavor_hca::{Device, Error, Profile};
use tavor_ib::verbs::{
    self, Part, Pool as _, QpCapacity, QpConfig, Region as _, RemoteAccess, RemoteMemory, Service,
    Status, Tag,
};

use crate::node::{Node, awkward, finish, nodes, pair, reliable};

/// Reads `length` bytes of `b`'s memory, over a connection of its own since failure ends one.
fn read(a: &mut Node, b: &mut Node, from: RemoteMemory, length: usize) -> Result<Vec<u8>, Status> {
    let (reader, served) = reliable(a, b, 1);
    let into = a.part(&vec![0; length]);
    a.group
        .sends(reader)
        .unwrap()
        .read(into, from, Tag(0))
        .unwrap();
    let done = a.completions().remove(0);
    a.destroy(reader);
    b.destroy(served);
    (done.status == Status::Success)
        .then(|| done.data.unwrap())
        .ok_or(done.status)
}

const REFUSED: Result<Vec<u8>, Status> = Err(Status::RemoteAccess);

#[test]
fn a_grant_covers_its_bytes_with_its_rights_until_it_is_revoked() {
    let [mut a, mut b] = pair();
    let part = Part {
        range: 2..6,
        ..b.part(b"..open..")
    };
    let mut region = b.group.grant(&mut b.hca, part, RemoteAccess::READ).unwrap();
    let at = region.remote();
    assert_eq!(read(&mut a, &mut b, at, 4), Ok(b"open".to_vec()));
    assert_eq!(read(&mut a, &mut b, at, 5), REFUSED);
    assert_eq!(read(&mut a, &mut b, at.offset(u64::MAX), 1), REFUSED);
    region.write(1, b"v").unwrap();
    assert_eq!(region.write(1, b"long"), Err(verbs::Error::InvalidArgument));
    assert_eq!(
        region.read(usize::MAX, &mut [0; 2]),
        Err(verbs::Error::InvalidArgument)
    );
    assert_eq!(read(&mut a, &mut b, at, 4), Ok(b"oven".to_vec()));

    let buffer = b.group.revoke(&mut b.hca, region).unwrap();
    let part = Part {
        range: 2..6,
        buffer,
    };
    let region = b
        .group
        .grant(&mut b.hca, part, RemoteAccess::WRITE)
        .unwrap();
    assert_eq!(read(&mut a, &mut b, at, 4), REFUSED);
    assert_eq!(read(&mut a, &mut b, region.remote(), 4), REFUSED);
    b.pool
        .put(b.group.revoke(&mut b.hca, region).unwrap())
        .unwrap();
    finish([a, b]);
}

#[test]
fn a_region_can_span_more_scattered_pages_than_one_command_describes() {
    const BYTES: usize = 3 << 20;
    let [mut a, mut b] = pair();
    let (writer, _) = reliable(&mut a, &mut b, 1);
    let [mut mine, mut theirs] =
        [&mut a, &mut b].map(|it| it.group.create_pool(&mut it.hca, BYTES + 77, 1).unwrap());
    let part = Part {
        buffer: theirs.take().unwrap(),
        range: 77..BYTES + 77,
    };
    let region = b
        .group
        .grant(&mut b.hca, part, RemoteAccess::WRITE)
        .unwrap();
    let mut data = mine.take().unwrap();
    fastrand::Rng::with_seed(4).fill(&mut data);
    a.group
        .sends(writer)
        .unwrap()
        .write(Part::prefix(data, BYTES), region.remote(), Tag(0))
        .unwrap();
    let data = loop {
        a.settle();
        if let Some(completion) = a.group.poll(a.cq).unwrap() {
            break completion.buffer.unwrap();
        }
    };
    let copy = b.group.revoke(&mut b.hca, region).unwrap();
    assert!(copy[77..] == data[..BYTES] && copy[..77] == [0; 77]);
    for (node, mut pool, buffer) in [(&mut a, mine, data), (&mut b, theirs, copy)] {
        pool = node
            .group
            .destroy_pool(&mut node.hca, pool)
            .unwrap_err()
            .returned;
        pool.put(buffer).unwrap();
        node.group.destroy_pool(&mut node.hca, pool).unwrap();
    }
    finish([a, b]);
}

#[test]
fn remapping_takes_one_command_and_retires_the_old_key() {
    let [mut a, mut b] = pair();
    let part = b.part(b"0");
    let mut region = b
        .group
        .grant_remappable(&mut b.hca, part, RemoteAccess::READ, 256)
        .unwrap();
    assert_eq!(read(&mut a, &mut b, region.remote(), 1), Ok(b"0".to_vec()));
    for round in 1..40u8 {
        let (old, message) = (region.remote(), vec![round; round.into()]);
        let (part, before) = (b.part(&message), b.commands());
        let former = b.group.remap(&mut b.hca, &mut region, part).unwrap();
        assert_eq!(b.commands() - before, 1);
        assert_eq!(
            read(&mut a, &mut b, region.remote(), message.len()),
            Ok(message)
        );
        assert_eq!(read(&mut a, &mut b, old, 1), REFUSED);
        b.pool.put(former).unwrap();
    }
    let mut large = b.group.create_pool(&mut b.hca, 64 << 10, 1).unwrap();
    let refused = b
        .group
        .remap(&mut b.hca, &mut region, Part::whole(large.take().unwrap()))
        .unwrap_err();
    assert_eq!(refused.error, Error::TooLarge);
    large.put(refused.returned).unwrap();
    b.group.destroy_pool(&mut b.hca, large).unwrap();
    b.pool
        .put(b.group.revoke(&mut b.hca, region).unwrap())
        .unwrap();
    finish([a, b]);
}

#[test]
fn hidden_memory_rules_out_only_remapping() {
    let mut config = awkward();
    config.ddr.hidden = true;
    let [mut a, mut b] = nodes(&config, &Profile::DEFAULT);
    let part = b.part(b"x");
    let refused = b
        .group
        .grant_remappable(&mut b.hca, part, RemoteAccess::READ, 8)
        .unwrap_err();
    assert_eq!(refused.error, Error::Unsupported);
    let region = b
        .group
        .grant(
            &mut b.hca,
            Part::prefix(refused.returned, 1),
            RemoteAccess::READ,
        )
        .unwrap();
    assert_eq!(read(&mut a, &mut b, region.remote(), 1), Ok(b"x".to_vec()));
    b.pool
        .put(b.group.revoke(&mut b.hca, region).unwrap())
        .unwrap();
    finish([a, b]);
}

#[test]
fn a_window_opens_part_of_a_region_and_holds_it() {
    let [mut a, mut b] = pair();
    let (_, binder) = reliable(&mut a, &mut b, 2);
    let part = b.part(b"leftright");
    let region = b.group.grant(&mut b.hca, part, RemoteAccess::NONE).unwrap();
    let mut window = b.group.create_window(&mut b.hca).unwrap();
    let mut bind = |b: &mut Node, range| {
        let at = b.group.sends(binder).unwrap().bind(
            &mut window,
            &region,
            range,
            RemoteAccess::READ,
            Tag(0),
        )?;
        let done = b.completions().remove(0);
        assert_eq!(
            (done.status, done.operation),
            (Status::Success, verbs::Operation::Bind)
        );
        Ok(at)
    };
    assert_eq!(bind(&mut b, 0..10), Err(Error::InvalidArgument));
    let left = bind(&mut b, 0..4).unwrap();
    assert_eq!(read(&mut a, &mut b, left, 4), Ok(b"left".to_vec()));
    assert_eq!(read(&mut a, &mut b, left, 5), REFUSED);
    let right = bind(&mut b, 4..9).unwrap();
    assert_eq!(read(&mut a, &mut b, right, 5), Ok(b"right".to_vec()));
    assert_eq!(read(&mut a, &mut b, left, 4), REFUSED);
    assert_eq!(read(&mut a, &mut b, region.remote(), 1), REFUSED);

    let refused = b.group.revoke(&mut b.hca, region).unwrap_err();
    assert_eq!(refused.error, Error::InUse);
    b.group.destroy_window(&mut b.hca, window).unwrap();
    assert_eq!(read(&mut a, &mut b, right, 5), REFUSED);
    b.pool
        .put(b.group.revoke(&mut b.hca, refused.returned).unwrap())
        .unwrap();
    finish([a, b]);
}

#[test]
fn the_callers_own_memory_can_be_posted() {
    let mut bed = tavor_sim::host::Testbed::new(
        tavor_sim::fabric::Fabric::builder()
            .places(1)
            .build()
            .unwrap(),
    );
    let machine = bed.machine(&awkward()).unwrap();
    let mut platform = machine.platform();
    let layout = Layout::from_size_align(2 * PAGE_SIZE, PAGE_SIZE).unwrap();
    let start = platform.allocate(layout, Usage::Streaming).unwrap();
    let host = bed.add(tavor_sim::host::VerbsHost::boot(machine.clone(), &Profile::TINY).unwrap());
    bed.run_until_up().unwrap();
    let device: Device<_> = bed.remove(host).device;
    let mut node = Node::new(device, machine);
    let (qp, qpn) = node.qp(&QpConfig::new(Service::Rc, node.cq, QpCapacity::new(1, 1)));
    node.ready(qp, node.path, qpn);

    // SAFETY: the memory lasts until it is deregistered, and only the one token uses it.
    let (registration, mut buffer) = unsafe {
        let memory = NonNull::slice_from_raw_parts(start.add(64), PAGE_SIZE);
        let registration = node.hca.register(node.group.id(), memory).unwrap();
        assert!(
            registration.buffer(1..PAGE_SIZE + 1).is_none() && registration.buffer(1..1).is_none()
        );
        let buffer = registration.buffer(PAGE_SIZE - 128..PAGE_SIZE).unwrap();
        (registration, buffer)
    };
    buffer.fill(7);
    node.receive(qp, [0]);
    node.group
        .sends(qp)
        .unwrap()
        .send(Part::whole(buffer), Tag(1))
        .unwrap();
    node.settle();
    assert_eq!(node.take(node.cq, 1)[0].data, Some(vec![7; 128]));
    let returned = node.group.poll(node.cq).unwrap().unwrap().buffer.unwrap();
    assert_eq!(
        node.pool.put(returned).unwrap_err().error,
        verbs::Error::InvalidHandle
    );
    node.hca.deregister(node.group.id(), registration).unwrap();
    // SAFETY: the card has let go of it.
    unsafe { platform.free(start, layout, Usage::Streaming) };
    node.finish();
}
