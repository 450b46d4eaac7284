//! Paths with no target. Where a row has a peer, it is the plain SDP stream.

use std::sync::atomic::AtomicU32;

use anyhow::{Context, Result, ensure};
use tavor_bench::{Row, best_of};
use tavor_hca::Buffer;
use tavor_ib::verbs::{Control, Part, Pool};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::{Device, Host, Testbed};
use tavor_ulp::sdp::ZeroCopy;
use tavor_ulp::subcontext::{Layout, Mode, Packet, Reader, Ring, Writer};

use crate::pipe::{Pipe, Sdp, streamer};
use crate::verbs::Connections;
use crate::{gigabits, two_hosts};

const ROUNDS: usize = 5;
const TOTAL: usize = 16 << 20;
const WRITE: usize = 64 << 10;
const LOAN: usize = 256 << 10;

pub fn rows() -> Result<Vec<Row>> {
    let mut rows = set_up()?;
    rows.push(subcontext_ring()?);
    rows.push(beside_plain("SDP with lent 256 KiB buffers", lender()?)?);

    let file = tempfile::NamedTempFile::new()?;
    let captured = stream_on(|fabric| Ok(fabric.capture(file.path())?))?;
    rows.push(beside_plain("SDP while capturing", captured)?);
    for (name, rate) in [("SDP at 1% loss", 0.01), ("SDP at 10% loss", 0.1)] {
        let lossy = stream_on(|fabric| {
            fabric.inject(Fault::drop().rate(rate));
            Ok(())
        })?;
        rows.push(beside_plain(name, lossy)?);
    }
    Ok(rows)
}

/// The time for each of `count` calls of `work` in a round.
fn each(name: &str, count: usize, mut work: impl FnMut() -> Result<()>) -> Result<Row> {
    let [seconds] = best_of(ROUNDS, [&mut || (0..count).try_for_each(|_| work())])?;
    Ok(Row::alone(name, "us", seconds * 1e6 / count as f64))
}

fn set_up() -> Result<Vec<Row>> {
    const COUNT: usize = 20;
    let most = (ROUNDS * COUNT) as u16;
    let mut connections = Connections::new(most)?;
    let (host, cq) = (connections.ends[0].host, connections.ends[0].cq);
    let mut sizes = [4096, 256].into_iter().cycle();
    let (mut bed, [client, server]) =
        two_hosts(Host::boot, |it| *it = it.clone().with_sockets(most))?;
    Ok(vec![
        each("boot two hosts to IPoIB up, and shut down", 1, || {
            let (bed, [_, _]) = Testbed::with_hosts(Fabric::builder().build()?)?;
            Ok(bed.finish()?)
        })?,
        each("make a pool of 1 GiB, and free it", 1, || {
            let device = &mut connections.bed[host].device;
            let pool = device.create_pool(1 << 30, 1)?;
            Ok(device.destroy_pool(pool).map_err(|it| it.error)?)
        })?,
        each("create and connect two QPs", COUNT, || connections.add())?,
        each("resize a CQ, between 256 and 4096", COUNT, || {
            let Device { hca, group } = &mut connections.bed[host].device;
            Ok(group.resize_cq(hca, cq, sizes.next().unwrap_or_default())?)
        })?,
        each("connect by SDP", COUNT, || {
            let [_, _] = bed.connect_sdp(client, server, 7)?;
            Ok(())
        })?,
    ])
}

fn subcontext_ring() -> Result<Row> {
    const LAYOUT: Layout = Layout {
        slots: 64,
        header_bytes: 16,
        buffers: 64,
        buffer_bytes: 64,
        mode: Mode::Sequence,
    };
    const BURST: usize = 32;
    const BURSTS: usize = 2000;
    let memory = [const { AtomicU32::new(0) }; LAYOUT.words()];
    let mut scratch = [0; LAYOUT.scratch_bytes()];
    let mut writer = Writer::new(Ring::format(&memory, LAYOUT)?)?;
    let mut reader = Reader::new(Ring::attach(&memory, LAYOUT)?, &mut scratch)?;
    let packet = std::hint::black_box(Packet::eager(&[1; 16], &[2; 64]));
    let mut burst = || {
        (0..BURST).try_for_each(|_| writer.append(&packet))?;
        let mut intact = 0;
        reader.read(|read| intact += usize::from(read.payload == packet.payload));
        ensure!(intact == BURST, "the ring lost a packet");
        Ok(())
    };
    let [seconds] = best_of(ROUNDS, [&mut || (0..BURSTS).try_for_each(|_| burst())])?;
    let each = seconds * 1e9 / (BURST * BURSTS) as f64;
    Ok(Row::alone("64 B through a subcontext ring", "ns", each))
}

/// A round of the stream, on a fabric that `prepare` has changed.
fn stream_on<F: FnOnce(&mut Fabric) -> Result<()>>(
    prepare: F,
) -> Result<impl FnMut() -> Result<()>> {
    let sdp = Sdp::new(|_| ())?;
    prepare(&mut sdp.bed.fabric())?;
    Ok(streamer(sdp, WRITE, TOTAL))
}

fn beside_plain(name: &str, mut round: impl FnMut() -> Result<()>) -> Result<Row> {
    let seconds = best_of(ROUNDS, [&mut round, &mut stream_on(|_| Ok(()))?])?;
    let rates = seconds.map(|seconds| gigabits(TOTAL, seconds));
    Ok(Row::rate(name, "Gb/s", rates))
}

/// A round in which both ends lend their buffers.
fn lender() -> Result<impl FnMut() -> Result<()>> {
    let mut sdp = Sdp::new(|config| config.sdp.options.zero_copy = ZeroCopy::ReadAndWrite)?;
    let mut buffer = |end: usize| -> Result<Option<Buffer>> {
        let device = sdp.bed[sdp.hosts[end]].stack.device_mut();
        Ok(device.create_pool(LOAN, 1)?.take())
    };
    let (mut full, mut empty) = (buffer(0)?, buffer(1)?);
    Ok(move || {
        let (mut sent, mut received) = (0, 0);
        while received < TOTAL {
            if let Some(buffer) = empty.take() {
                sdp.socket(1).receive_into(buffer)?;
            }
            if let Some(buffer) = full.take_if(|_| sent < TOTAL) {
                sdp.socket(0).send_from(Part::whole(buffer))?;
                sent += LOAN;
            }
            sdp.advance();
            if let Some(returned) = sdp.socket(0).sent() {
                returned.outcome?;
                full = Some(returned.buffer);
            }
            if let Some(returned) = sdp.socket(1).received() {
                received += returned.outcome?;
                empty = Some(returned.buffer);
            }
        }
        (received == sent).then_some(()).context("bytes were added")
    })
}
