//! An SDP echo server and its client as tasks, over `embedded-io-async`.

use std::cell::RefCell;
use std::error::Error;

use async_executor::LocalExecutor;
use embedded_io_async::{Read, Write};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{SharedHost, Testbed};
use tavor_ulp::sdp::{self, Access, Stream};

/// On a real machine, `stack` is a `&RefCell<Stack>`.
async fn serve_one(mut stack: impl Access) -> Result<(), sdp::Error> {
    let listener = stack.with(|mut sockets| sockets.listen(7, 8))?;
    let mut stream = Stream::accept(stack, listener).await?;
    let mut piece = [0; 4096];
    while let length @ 1.. = stream.read(&mut piece).await? {
        stream.write_all(&piece[..length]).await?;
    }
    Ok(())
}

async fn call(stack: impl Access) -> Result<(), Box<dyn Error>> {
    let mut stream = Stream::connect(stack, ([192, 0, 2, 2], 7)).await?;
    let (message, mut reply) = (*b"Hello over InfiniBand", [0; 21]);
    stream.write_all(&message).await?;
    stream.read_exact(&mut reply).await?;
    assert_eq!(reply, message);
    println!("{}", str::from_utf8(&reply)?);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let (testbed, [client, server]) = Testbed::with_hosts(Fabric::builder().build()?)?;
    let testbed = RefCell::new(testbed);
    let executor = LocalExecutor::new();
    let [client, server] = [client, server].map(|host| SharedHost(&testbed, host));
    executor
        .spawn(async move { serve_one(server).await.expect("the server failed") })
        .detach();
    executor
        .spawn(async move { call(client).await.expect("the client failed") })
        .detach();

    while !executor.is_empty() {
        while executor.try_tick() {}
        // On a real machine, one more task calls `stack.poll(now)` and waits for an interrupt.
        testbed.borrow_mut().step();
    }
    drop(executor);
    Ok(testbed.into_inner().finish()?)
}
