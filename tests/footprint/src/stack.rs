//! The stack: IPoIB in both modes, the connection manager and SDP.

use core::hint::black_box;
use core::net::SocketAddr;

use tavor_hca::Profile;
use tavor_ib::Instant;
use tavor_ulp::{InterfaceId, Storage, ipoib, sdp};

use crate::board::Board;
use crate::driver::Card;
use crate::{Root, roots};

pub(crate) type Stack = tavor_ulp::Stack<'static, Card>;
pub(crate) type Link = ipoib::Link<'static, 'static, Card>;
pub(crate) type Sockets = sdp::Sockets<'static, 'static, Card>;
pub(crate) type Socket = sdp::Socket<'static, 'static, Card>;

/// Running it, and its frames and sockets.
pub const STACK: &[Root] = roots![
    run,
    Stack::add_address,
    Stack::poll_at,
    frames,
    Link::state,
    connect,
    Sockets::listen,
    Sockets::accept,
    Sockets::unlisten,
    Sockets::next_ready,
    Socket::read,
    Socket::write,
    Socket::flush,
    Socket::shutdown,
    Socket::close,
];

struct Settings {
    profile: Profile,
    storage: Storage<'static, Card>,
    interface: (ipoib::Config, ipoib::Storage<'static, Card>),
    sockets: (sdp::Config, sdp::Storage<'static, Card>),
}

/// A whole life, from bring-up to shutdown.
fn run(board: Board, settings: Settings) -> Option<Board> {
    let card = Card::bring_up(board, &settings.profile).ok()?;
    let mut stack = Stack::new(card, settings.storage, black_box(0));
    black_box(
        stack
            .add_interface(settings.interface.0, settings.interface.1)
            .ok()?,
    );
    stack
        .enable_sdp(settings.sockets.0, settings.sockets.1)
        .ok()?;
    while let Some(now) = black_box(Some(Instant::ZERO)) {
        stack.poll(now);
        _ = black_box(stack.arm(now));
    }
    stack.shutdown().0.shut_down().ok()
}

fn frames(stack: &mut Stack, id: InterfaceId, length: usize) -> Option<()> {
    let mut link = stack.link(id)?;
    let frame = link.receive()?;
    black_box(&frame[..]);
    link.release(frame);
    link.send(length, |frame| _ = black_box(frame)).ok()
}

fn connect(stack: &mut Stack, peer: SocketAddr) -> Result<sdp::SocketId, sdp::Error> {
    stack.sdp().connect(peer)
}
