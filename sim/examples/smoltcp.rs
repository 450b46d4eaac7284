//! smoltcp on an IPoIB interface in connected mode, talking TCP to an echo server.

use std::error::Error;

use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::socket::tcp;
use smoltcp::time::Instant;
use smoltcp::wire::{IpAddress, IpCidr};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Host, HostConfig, Peer, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_ulp::ipoib::Mode;

const MESSAGE: &[u8] = b"Hello over IPoIB";

fn main() -> Result<(), Box<dyn Error>> {
    let mut testbed = Testbed::new(Fabric::builder().build()?);
    let [mut near, mut far] = [0, 1].map(HostConfig::numbered);
    (near.ipoib.mode, far.ipoib.mode) = (Mode::Connected, Mode::Connected);
    let host = testbed.add(Host::boot(
        testbed.machine(&MachineConfig::default())?,
        &near,
    )?);
    testbed.add(Peer::boot(
        testbed.machine(&MachineConfig::default())?,
        &far,
    )?);
    testbed.run_until_up()?;

    // A link is a smoltcp device that looks like any Ethernet port.
    let mut link = testbed[host].link();
    let mut ip = Interface::new(Config::new(link.mac().into()), &mut link, Instant::ZERO);
    ip.update_ip_addrs(|list| list.extend([IpCidr::new(IpAddress::v4(192, 0, 2, 1), 24)]));
    let buffer = || tcp::SocketBuffer::new(vec![0; 4096]);
    let mut socket = tcp::Socket::new(buffer(), buffer());
    socket.connect(
        ip.context(),
        (IpAddress::v4(192, 0, 2, 2), Peer::PORT),
        49152,
    )?;
    let mut sockets = SocketSet::new(Vec::new());
    let handle = sockets.add(socket);

    let (mut unsent, mut reply) = (MESSAGE, Vec::new());
    while reply.len() < MESSAGE.len() {
        // On a real machine, this is `stack.poll(now)`.
        let now = Instant::from_micros(testbed.step().as_nanos() as i64 / 1000);
        ip.poll(now, &mut testbed[host].link(), &mut sockets);
        let socket = sockets.get_mut::<tcp::Socket>(handle);
        if socket.can_send() {
            unsent = &unsent[socket.send_slice(unsent)?..];
        }
        if socket.can_recv() {
            socket.recv(|bytes| (bytes.len(), reply.extend_from_slice(bytes)))?;
        }
    }
    assert_eq!(reply, MESSAGE);
    println!("{}", String::from_utf8(reply)?);
    Ok(testbed.finish()?)
}
