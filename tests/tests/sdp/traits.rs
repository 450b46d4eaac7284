//! `embedded-io` and `embedded-io-async`.

use std::cell::RefCell;
use std::pin::{Pin, pin};

use anyhow::Result;
use async_executor::LocalExecutor;
use tavor_sim::host::{SharedHost, Testbed};
use tavor_ulp::sdp::{Access, Blocking, Config, Error, Stream};

use crate::pair::{Card, PATIENCE, PORT, Pair, SERVER, noise};

on_each_card!(
    blocking_calls_wait,
    tasks_run_only_when_woken_and_always_are
);

fn blocking_calls_wait(card: Card) -> Result<()> {
    use embedded_io::{Error as _, ErrorKind, Read, ReadReady, Write, WriteReady};

    let (pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let bed = RefCell::new(pair.bed);
    let step = |_: &mut SharedHost<'_>| match bed.borrow_mut().step().as_nanos() {
        ..1_000_000_000_000 => Ok(()),
        _ => Err(Error::TimedOut),
    };
    let [mut writer, mut reader] =
        [client, server].map(|end| Stream::new(Blocking(SharedHost(&bed, end.0), step), end.1));
    assert_eq!((writer.write_ready()?, reader.read_ready()?), (true, false));

    let (bytes, mut arrived) = (noise(1, 150_000), vec![0; 150_000]);
    writer.write_all(&bytes)?;
    writer.flush()?;
    assert!(reader.read_ready()?);
    drop(writer);
    reader.read_exact(&mut arrived)?;
    assert!(arrived == bytes);
    assert_eq!(reader.read(&mut arrived), Ok(0));
    reader.write_all(b"too late")?;
    let failure = std::iter::repeat_with(|| reader.write(&bytes)).find_map(Result::err);
    assert_eq!(failure.unwrap().kind(), ErrorKind::ConnectionReset);
    drop(reader);
    Ok(bed.into_inner().finish()?)
}

/// Runs each future as a task of its own, so that none is polled for another's sake.
fn run<const N: usize>(bed: &RefCell<Testbed>, tasks: [Pin<&mut dyn Future<Output = ()>>; N]) {
    let executor = LocalExecutor::new();
    let _tasks = tasks.map(|task| executor.spawn(task));
    let deadline = bed.borrow().now() + PATIENCE;
    while !executor.is_empty() {
        while executor.try_tick() {}
        assert!(bed.borrow_mut().step() < deadline, "a task was not woken");
    }
}

fn tasks_run_only_when_woken_and_always_are(card: Card) -> Result<()> {
    let pair = Pair::new(card, Config::SMALL)?;
    let bed = RefCell::new(pair.bed);
    echo(SharedHost(&bed, pair.client), SharedHost(&bed, pair.server))?;
    Ok(bed.into_inner().finish()?)
}

fn echo(client: SharedHost<'_>, mut server: SharedHost<'_>) -> Result<()> {
    use embedded_io_async::{Read, Write};

    let listener = server.with(|mut sockets| sockets.listen(PORT, 1))?;
    let (mut connected, mut accepted) = (None, None);
    let connect = async {
        let refused = Stream::connect(client, (SERVER.ip(), 9)).await;
        assert_eq!(refused.err(), Some(Error::Refused));
        connected = Stream::connect(client, SERVER).await.ok();
    };
    let accept = async { accepted = Stream::accept(server, listener).await.ok() };
    run(client.0, [pin!(accept), pin!(connect)]);

    let (mut stream, bytes) = (connected.unwrap(), noise(1, 200_000));
    let (mut reader, mut writer) = stream.split();
    let serve = async move {
        let (mut stream, mut piece) = (accepted.unwrap(), [0; 1500]);
        while let length @ 1.. = stream.read(&mut piece).await.unwrap() {
            stream.write_all(&piece[..length]).await.unwrap();
        }
    };
    let write = async {
        writer.write_all(&bytes).await.unwrap();
        writer.with(|socket| socket.shutdown()).unwrap();
        writer.flush().await.unwrap();
    };
    let read = async {
        let mut arrived = vec![0; bytes.len()];
        reader.read_exact(&mut arrived).await.unwrap();
        assert!(arrived == bytes);
        assert_eq!(reader.read(&mut arrived).await, Ok(0));
    };
    run(client.0, [pin!(serve), pin!(write), pin!(read)]);
    Ok(())
}
