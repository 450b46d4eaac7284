//! The driver: discovery, bring-up, interrupts, every verb of the two traits, and teardown.

use core::hint::black_box;
use core::ptr::NonNull;

use heapless::VecView;
use tavor_hca::boundary::Privileged;
use tavor_hca::platform::{DmaPool, Volatile};
use tavor_hca::{Buffer, Cq, Group, Hca, Interrupts, Qp, Region, Srq, Wake, pci};
use tavor_ib::verbs::{self, Completion, Control, Part, Pool, Queues, ReceiveQueue, Tag};

use crate::board::{Board, Ecam, Spin};
use crate::{Root, roots};

/// The driver on the board.
pub type Card = tavor_hca::Device<Board>;

/// Finding the card and starting it.
pub const START: &[Root] = roots![probe, DmaPool::new, Card::bring_up, Card::shut_down];

/// Taking its interrupts.
pub const INTERRUPTS: &[Root] = roots![
    Hca::<Board>::take_interrupts,
    Hca::<Board>::restore_interrupts,
    interrupt,
];

/// Using it.
pub const VERBS: &[Root] = roots![
    receive,
    Card::send,
    Card::send_gathered,
    Card::send_inline,
    Card::write,
    Card::read,
    Card::poll,
    Card::drain,
    Card::arm,
    poll4wc,
    Card::limits,
    Card::query_port,
    Card::query_gid,
    Card::query_pkey,
    Card::poll_event,
    Card::poll_at,
    Card::send_mad,
    Card::receive_mad,
    Card::create_pool,
    Card::destroy_pool,
    <tavor_hca::Pool as Pool>::take,
    <tavor_hca::Pool as Pool>::put,
    Card::grant,
    Card::revoke,
    <Region<Volatile> as verbs::Region>::read,
    <Region<Volatile> as verbs::Region>::write,
    Card::create_cq,
    Group::<Volatile>::resize_cq,
    // A caller of that passes the `Hca`, which brings the privileged half of every verb.
    <Hca<Board> as Privileged>::allocate,
    <Hca<Board> as Privileged>::release,
    <Hca<Board> as Privileged>::call,
    Card::destroy_cq,
    Card::cq_number,
    Card::create_srq,
    Card::create_qp,
    Card::modify_qp,
    destroy,
    Card::create_address,
    Card::destroy_address,
    Card::attach_multicast,
    Card::detach_multicast,
];

fn probe(config: Ecam, pool: DmaPool) -> Option<Board> {
    let card = pci::discover(&config, 0).next()?;
    let map = |_, bus: tavor_hca::platform::BusAddress, _| NonNull::new(bus.0 as *mut u8);
    // SAFETY: the image is never run.
    Some(unsafe { Board::new(config, &card, map, pool, Spin) })
}

fn interrupt(interrupts: &mut Interrupts<Volatile>, by_line: bool) {
    if by_line {
        interrupts.handle_line(wake);
    } else {
        interrupts.handle_completions(wake);
    }
}

fn wake(who: Wake) {
    black_box(who);
}

pub(crate) fn reclaim(buffer: Buffer, tag: Tag) {
    black_box((buffer, tag));
}

fn receive(card: &mut Card, queue: ReceiveQueue<Qp, Srq>, pool: &mut tavor_hca::Pool) {
    let buffers = core::iter::from_fn(|| Some((Part::whole(pool.take()?), Tag(0))));
    _ = black_box(card.receive(queue, buffers));
}

fn poll4wc(card: &mut Card, cq: Cq, list: &mut VecView<Completion<Buffer>>) {
    _ = black_box(card.group.poll4wc(cq, list));
}

fn destroy(card: &mut Card, qp: Qp, srq: Srq) {
    _ = black_box(card.reset_qp(qp, reclaim));
    _ = black_box(card.destroy_qp(qp, reclaim));
    _ = black_box(card.destroy_srq(srq, reclaim));
}
