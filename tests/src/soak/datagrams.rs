//! UDP over IPoIB. Datagrams may be lost or repeated, but one that arrives must be whole.

use fastrand::Rng;
use smoltcp::iface::SocketHandle;
use smoltcp::socket::udp;
use tavor_ib::{Duration, Instant};
use tavor_sim::host::IpHost;

use super::job::{Job, Outcome};
use super::random::any_scale;
use super::worker::{Task, Turn};
use crate::frames::pattern;

const PORT: u16 = 7;
/// What fits in an IPv6 packet of the datagram MTU.
const LONGEST: usize = 2044 - 48;
const SEED: usize = size_of::<u64>();
const ROUND: Duration = Duration::from_secs(1);
/// Enough for a neighbour's entry to be found stale, at either end, and learnt again.
const ROUNDS: u32 = 200;

fn open(host: &mut IpHost, port: u16) -> SocketHandle {
    let buffer = || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY; 16], vec![0; 16 << 10]);
    let mut socket = udp::Socket::new(buffer(), buffer());
    socket.bind(port).expect("the socket is new");
    host.sockets.add(socket)
}

/// A datagram is its seed, and then what follows from that, its length included.
fn datagram(seed: u64) -> Vec<u8> {
    let random = &mut Rng::with_seed(seed);
    let length = [any_scale(random, LONGEST - SEED), LONGEST - SEED][usize::from(random.bool())];
    [&seed.to_be_bytes()[..], &pattern(length, seed)].concat()
}

fn checked_seed(arrived: &[u8]) -> u64 {
    let seed = u64::from_be_bytes(*arrived.first_chunk().expect("a datagram was cut short"));
    assert!(arrived == datagram(seed), "a datagram was damaged");
    seed
}

/// Sends datagrams, again and again, until each has been echoed.
#[derive(Debug)]
pub(super) struct DatagramClient {
    job: Job,
    socket: SocketHandle,
    unanswered: Vec<u64>,
    rounds: u32,
    next_round: Instant,
}

impl DatagramClient {
    pub(super) fn new(job: Job, host: &mut IpHost) -> Self {
        let random = &mut Rng::with_seed(job.seed);
        Self {
            job,
            socket: open(host, random.u16(1024..)),
            unanswered: (0..random.u8(1..8)).map(|_| random.u64(..)).collect(),
            rounds: 0,
            next_round: Instant::ZERO,
        }
    }
}

impl Task for DatagramClient {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        let socket = turn.host.sockets.get_mut::<udp::Socket>(self.socket);
        while let Ok((echo, _)) = socket.recv() {
            let seed = checked_seed(echo);
            self.unanswered.retain(|&other| other != seed);
        }
        if self.unanswered.is_empty() {
            return Some(Outcome::Succeeded);
        }
        if turn.now >= self.next_round {
            if self.rounds == ROUNDS {
                return Some(Outcome::failed("no echo came"));
            }
            (self.rounds, self.next_round) = (self.rounds + 1, turn.now + ROUND);
            for &seed in &self.unanswered {
                // One that finds no room is lost, like any other.
                let _ = socket.send_slice(&datagram(seed), (self.job.address(), PORT));
            }
        }
        turn.wake_at(self.next_round);
        None
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        turn.host.sockets.remove(self.socket);
        true
    }
}

/// Checks datagrams and echoes them.
#[derive(Debug)]
pub(super) struct DatagramServer {
    socket: SocketHandle,
    /// When it last had nothing left to send.
    drained: Instant,
}

impl DatagramServer {
    pub(super) fn new(host: &mut IpHost) -> Self {
        Self {
            socket: open(host, PORT),
            drained: Instant::ZERO,
        }
    }
}

impl Task for DatagramServer {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        let socket = turn.host.sockets.get_mut::<udp::Socket>(self.socket);
        // smoltcp keeps a datagram for a dead neighbour for ever, and all others behind it.
        if socket.send_queue() > 0 && turn.now - self.drained > 5 * ROUND {
            socket.close();
            socket.bind(PORT).expect("the socket is closed");
        }
        if socket.send_queue() == 0 {
            self.drained = turn.now;
        }
        while let Ok((arrived, from)) = socket.recv() {
            let echo = datagram(checked_seed(arrived));
            let _ = socket.send_slice(&echo, from.endpoint);
        }
        None
    }

    fn release(&mut self, _: &mut Turn<'_>) -> bool {
        true
    }
}
