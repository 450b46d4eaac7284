//! A client for an SDP echo server, and data to send it.

use std::net::SocketAddr;

use anyhow::Result;
use tavor_sim::host::{HostId, IpHost, Testbed};
use tavor_ulp::sdp;

use crate::frames::pattern;
use crate::linux::PATIENCE;

/// Sends `data`, which is not empty, over SDP and reads to the end of the stream.
pub fn over_sdp(
    testbed: &mut Testbed,
    host: HostId<IpHost>,
    to: SocketAddr,
    mut data: &[u8],
) -> Result<Vec<u8>> {
    let id = testbed[host].stack.sdp().connect(to)?;
    let mut echoed = Vec::new();
    let mut exchange = |testbed: &mut Testbed| {
        let mut socket = testbed[host].stack.socket(id);
        while let Ok(sent @ 1..) = socket.write(data) {
            data = &data[sent..];
            if data.is_empty() {
                socket.shutdown()?;
            }
        }
        let mut piece = [0; 4096];
        while let length @ 1.. = socket.read(&mut piece)? {
            echoed.extend_from_slice(&piece[..length]);
        }
        socket.close()
    };
    testbed.wait_for(PATIENCE, |testbed| {
        Some(exchange(testbed)).filter(|&it| it != Err(sdp::Error::WouldBlock))
    })??;
    Ok(echoed)
}

/// Bytes in which a lost, repeated or moved piece shows.
pub fn noise(length: usize) -> Vec<u8> {
    pattern(length, length as u64)
}
