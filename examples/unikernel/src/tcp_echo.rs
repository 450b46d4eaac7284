//! smoltcp on the IPoIB interface, with an echo server.

use defmt::unwrap;
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::socket::{AnySocket, tcp};
use smoltcp::time;
use smoltcp::wire::IpCidr;
use static_cell::ConstStaticCell;
use tavor_ib::Instant;
use tavor_ulp::ipoib::Link;

use crate::{ADDRESS, Card, PORT, PREFIX, pc};

const CONNECTIONS: usize = 2;
const WINDOW: usize = 16 << 10;

pub struct Server {
    ip: Interface,
    sockets: SocketSet<'static>,
}

impl Server {
    pub fn new(link: &mut Link<'_, '_, Card>) -> Self {
        static SOCKETS: ConstStaticCell<[SocketStorage; CONNECTIONS]> =
            ConstStaticCell::new([SocketStorage::EMPTY; CONNECTIONS]);
        static BUFFERS: ConstStaticCell<[[[u8; WINDOW]; 2]; CONNECTIONS]> =
            ConstStaticCell::new([[[0; WINDOW]; 2]; CONNECTIONS]);

        let mut config = Config::new(link.mac().into());
        config.random_seed = pc::seed();
        let mut ip = Interface::new(config, link, micros(pc::now()));
        ip.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(ADDRESS.into(), PREFIX)]));
        let mut sockets = SocketSet::new(&mut SOCKETS.take()[..]);
        for [received, to_send] in BUFFERS.take() {
            sockets.add(tcp::Socket::new(
                tcp::SocketBuffer::new(&mut received[..]),
                tcp::SocketBuffer::new(&mut to_send[..]),
            ));
        }
        Self { ip, sockets }
    }

    /// Moves frames and echoes, and says when to do so again if no interrupt comes first.
    pub fn serve(&mut self, now: Instant, link: &mut Link<'_, '_, Card>) -> Option<Instant> {
        self.ip.poll(micros(now), link, &mut self.sockets);
        for (_, socket) in self.sockets.iter_mut() {
            echo(unwrap!(tcp::Socket::downcast_mut(socket)));
        }
        // With no room to send, smoltcp can do nothing until the card interrupts.
        let at = self
            .ip
            .poll_at(micros(now), &self.sockets)
            .filter(|_| link.can_send())?;
        Some(Instant::from_nanos(at.total_micros() as u64 * 1000))
    }
}

fn echo(socket: &mut tcp::Socket<'_>) {
    if !socket.is_open() {
        unwrap!(socket.listen(PORT).ok());
        socket.set_nagle_enabled(false);
        // A client that vanishes must not keep the socket for ever.
        socket.set_keep_alive(Some(time::Duration::from_secs(30)));
        socket.set_timeout(Some(time::Duration::from_secs(120)));
    }
    let mut chunk = [0; 512];
    while let Ok(length @ 1..) = socket.peek_slice(&mut chunk)
        && let Ok(written @ 1..) = socket.send_slice(&chunk[..length])
    {
        unwrap!(socket.recv_slice(&mut chunk[..written]).ok());
    }
    if socket.state() == tcp::State::CloseWait && !socket.can_recv() {
        socket.close();
    }
}

fn micros(now: Instant) -> time::Instant {
    time::Instant::from_micros((now.as_nanos() / 1000) as i64)
}
