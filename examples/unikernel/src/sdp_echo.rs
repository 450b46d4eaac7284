//! An echo server on SDP.

use defmt::{info, unwrap};
use tavor_ulp::sdp::{Error, ListenerId, Socket};

use crate::{Card, PORT, Stack};

pub struct Server(ListenerId);

impl Server {
    pub fn new(stack: &mut Stack) -> Self {
        Self(unwrap!(stack.sdp().listen(PORT, 2)))
    }

    pub fn serve(&self, stack: &mut Stack) {
        while let Ok(id) = stack.sdp().accept(self.0) {
            info!(
                "SDP connection from {}",
                unwrap!(stack.socket(id).peer_address())
            );
        }
        while let Some(id) = stack.sdp().next_ready() {
            let mut socket = stack.socket(id);
            match echo(&mut socket) {
                Err(Error::WouldBlock) => {}
                outcome => info!("SDP connection ended: {}", outcome.and(socket.close())),
            }
        }
    }
}

/// Runs until the stream ends, fails or would block.
fn echo(socket: &mut Socket<'_, '_, Card>) -> Result<(), Error> {
    let mut chunk = [0; 512];
    loop {
        let length = socket.peek(&mut chunk)?;
        if length == 0 {
            return Ok(());
        }
        // Only what was written back is consumed, so nothing has to be kept here.
        let written = socket.write(&chunk[..length])?;
        socket.read_with(|_| written)?;
    }
}
