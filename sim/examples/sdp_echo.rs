//! An SDP echo server and its client, each a few calls after every poll.

use std::error::Error;

use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Testbed};
use tavor_ulp::sdp::{self, ListenerId, Socket, Sockets};

const MESSAGE: &[u8] = b"Hello over InfiniBand";

/// Serves any number of clients, and looks only at those that have news.
fn serve(mut sdp: Sockets<'_, '_, Device>, listener: ListenerId) -> Result<(), sdp::Error> {
    while sdp.accept(listener).is_ok() {}
    while let Some(id) = sdp.next_ready() {
        let mut socket = sdp.socket(id);
        if echo(&mut socket) != Err(sdp::Error::WouldBlock) {
            socket.close()?;
        }
    }
    Ok(())
}

/// Echoes until the stream ends or a call would block.
fn echo(socket: &mut Socket<'_, '_, Device>) -> Result<(), sdp::Error> {
    let mut piece = [0; 4096];
    loop {
        // Peek, and consume only what there was room to write.
        let length = socket.peek(&mut piece)?;
        if length == 0 {
            return Ok(());
        }
        let written = socket.write(&piece[..length])?;
        socket.read_with(|_| written)?;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (mut testbed, [client, server]) = Testbed::with_hosts(Fabric::builder().build()?)?;
    let listener = testbed[server].stack.sdp().listen(7, 8)?;
    let id = testbed[client].stack.sdp().connect(([192, 0, 2, 2], 7))?;

    let (mut unsent, mut reply) = (MESSAGE, Vec::new());
    loop {
        // On real machines, this is each one's `stack.poll(now)`.
        testbed.step();
        serve(testbed[server].stack.sdp(), listener)?;

        let mut socket = testbed[client].stack.socket(id);
        if unsent.is_empty() {
            socket.shutdown()?;
        } else if socket.readiness().writable {
            unsent = &unsent[socket.write(unsent)?..];
        }
        if socket.readiness().readable {
            let mut piece = [0; 64];
            match socket.read(&mut piece)? {
                0 => break socket.close()?,
                length => reply.extend_from_slice(&piece[..length]),
            }
        }
    }
    assert_eq!(reply, MESSAGE);
    println!("{}", String::from_utf8(reply)?);
    Ok(testbed.finish()?)
}
