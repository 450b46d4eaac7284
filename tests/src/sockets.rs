//! Checked traffic from a host that runs smoltcp.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use smoltcp::socket::tcp;
use tavor_ib::Duration;
use tavor_sim::host::{HostId, IpHost, Peer, Testbed};

/// How long a stream may stand still.
const SILENCE: Duration = Duration::from_secs(60);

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
    while echo.len() < data.len() {
        let before = echo.len();
        let progress = bed.run_until(SILENCE, |bed| {
            serve(bed);
            let socket = bed[client].sockets.get_mut::<tcp::Socket>(handle);
            sent += socket.send_slice(&data[sent..]).unwrap_or(0);
            while socket.can_recv() {
                let read = socket.recv(|bytes| (bytes.len(), echo.extend_from_slice(bytes)));
                read.expect("it can receive");
            }
            echo.len() > before
        });
        progress.with_context(|| format!("only {before} bytes came back from {server}"))?;
    }
    ensure!(echo == data, "the echo from {server} differs");
    bed[client].sockets.get_mut::<tcp::Socket>(handle).close();
    Ok(())
}
