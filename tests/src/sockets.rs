//! Checked traffic from a host that runs smoltcp.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use smoltcp::socket::tcp;
use tavor_ib::Duration;
use tavor_sim::host::{HostId, IpHost, Peer, Testbed};

/// Sends `data` to the TCP echo port of `server`, and checks what comes back. `serve` is called at
/// every step, for a server that the test itself runs.
pub fn echo_tcp(
    bed: &mut Testbed,
    client: HostId<IpHost>,
    server: IpAddr,
    data: &[u8],
    mut serve: impl FnMut(&mut Testbed),
) -> Result<()> {
    let port = 49152 + (bed.now().as_nanos() % 16381) as u16;
    let host = &mut bed[client];
    let handle = host.add_tcp();
    let socket = host.sockets.get_mut::<tcp::Socket>(handle);
    socket.connect(host.ip.context(), (server, Peer::PORT), port)?;
    let (mut sent, mut echo) = (0, Vec::new());
    let ended = bed.run_until(Duration::from_secs(120), |bed| {
        serve(bed);
        let socket = bed[client].sockets.get_mut::<tcp::Socket>(handle);
        sent += socket.send_slice(&data[sent..]).unwrap_or(0);
        while socket.can_recv() {
            let read = socket.recv(|bytes| (bytes.len(), echo.extend_from_slice(bytes)));
            read.expect("it can receive");
        }
        echo.len() >= data.len() || !socket.is_open()
    });
    ended.with_context(|| format!("{} bytes came back from {server}", echo.len()))?;
    ensure!(echo == data, "the echo from {server} differs");
    bed[client].sockets.get_mut::<tcp::Socket>(handle).close();
    Ok(())
}
