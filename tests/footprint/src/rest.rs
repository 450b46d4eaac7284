//! Everything else that is public and does work, so that the search for panics covers it too.

use core::hint::black_box;
use core::ops::Range;

use heapless::VecView;
use tavor_hca::hw::control::Eqe;
use tavor_hca::hw::queue::Cqe;
use tavor_hca::platform::Volatile;
use tavor_hca::{Address, Buffer, Post, Qp, Region, Resize, Srq, Window};
use tavor_ib::verbs::{Destination, Part, RemoteAccess, RemoteMemory};
use tavor_ulp::subcontext::{self, DatagramQueue, Forwarder, Packet, Subcontext};

use crate::board::Board;
use crate::driver::Card;
use crate::stack::{Link, Socket, Stack};
use crate::{Root, roots};

type Hca = tavor_hca::Hca<Board>;
type Group = tavor_hca::Group<Volatile>;
type Context = tavor_ulp::Context<'static, 'static, Card>;
type Ring = subcontext::Ring<'static>;
type Reader = subcontext::Reader<'static>;
type Writer = subcontext::Writer<'static>;
type Steering = fn(&Packet<'_>) -> Option<Subcontext>;

/// The driver's own verbs.
pub const DRIVER: &[Root] = roots![
    Cqe::decode,
    Eqe::decode,
    Hca::open_group,
    Hca::close_group,
    Hca::register,
    Hca::deregister,
    Hca::set_capabilities,
    Hca::lost_mads,
    tavor_hca::Wakers::<4>::register,
    tavor_hca::Wakers::<4>::wake,
    tavor_hca::Profile::memory,
    Group::count,
    Group::peek,
    Group::arm_after,
    Group::drain_shared,
    Group::prepare_resize,
    Resize::call,
    Group::finish_resize,
    Group::arm_srq,
    Group::query_srq,
    Group::make_ready,
    Group::query_qp,
    Group::grant_remappable,
    Group::remap,
    Group::create_window,
    Group::destroy_window,
    lists,
    atomics,
    bind,
];

/// The upper layers' other calls.
pub const UPPER: &[Root] = roots![
    Stack::remove_interface,
    Stack::resolve,
    Stack::next_event,
    Context::listen,
    Context::connect,
    Context::accept,
    Context::confirm,
    Context::defer,
    Context::reject,
    Context::disconnect,
    Context::release,
    Context::next_connection_event,
    Context::find_path,
    Context::join,
    Context::leave,
    Context::next_answer,
    Link::listen,
    Link::remove_address,
    Link::fragment,
    Link::discard,
    Link::send_gathered,
    Socket::write_urgent,
    Socket::urgent,
    Socket::send_from,
    Socket::sent,
    Socket::cancel_send,
    Socket::receive_into,
    Socket::received,
    Socket::cancel_receive,
    Socket::abort,
    Socket::readiness,
    Socket::state,
    Socket::set_options,
    in_place,
    Ring::format,
    Ring::attach,
    Reader::new,
    Writer::new,
    Writer::append,
    share,
];

fn lists(
    group: &mut Group,
    (qp, srq): (Qp, Srq),
    parts: &mut VecView<Part<Buffer>>,
    (at, to): (RemoteMemory, Destination<'_, Address>),
    post: Post,
) -> Option<()> {
    group
        .receives(qp)
        .ok()?
        .post_scattered(parts, post.tag)
        .ok()?;
    group
        .shared_receives(srq)
        .ok()?
        .post_scattered(parts, post.tag)
        .ok()?;
    group.datagrams(qp).ok()?.send(to, &mut *parts, post).ok()?;
    let mut sends = group.sends(qp).ok()?;
    sends.write(&mut *parts, at, post).ok()?;
    sends.write(black_box(&[0][..]), at, post).ok()?;
    sends.read(black_box(parts), at, post).ok()
}

fn atomics(
    group: &mut Group,
    qp: Qp,
    [one, two]: [Part<Buffer>; 2],
    at: RemoteMemory,
    value: u64,
    post: Post,
) -> Option<()> {
    let mut sends = group.sends(qp).ok()?;
    sends.compare_swap(one, at, value, value, post).ok()?;
    sends.fetch_add(two, at, value, post).ok()
}

fn bind(
    group: &mut Group,
    qp: Qp,
    window: &mut Window,
    region: &Region<Volatile>,
    range: Range<usize>,
    access: RemoteAccess,
    post: Post,
) -> Option<RemoteMemory> {
    group
        .sends(qp)
        .ok()?
        .bind(window, region, range, access, post)
        .ok()
}

fn in_place(socket: &mut Socket, count: usize) -> Option<usize> {
    socket.write_with(|room| black_box((room, count)).1).ok()?;
    socket.read_with(|bytes| black_box((bytes, count)).1).ok()
}

fn share(
    reader: &mut Reader,
    forwarder: &mut Forwarder<'static, DatagramQueue<Card>, Steering>,
    own: Subcontext,
) {
    _ = black_box(reader.take_turn(
        own,
        || black_box(Some(forwarder)),
        |packet| _ = black_box(packet),
    ));
}
