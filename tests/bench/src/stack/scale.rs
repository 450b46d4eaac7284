//! Costs in a large case, with those in a small one as the peer: 10 QPs, 1 socket, 100 hosts.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use tavor_bench::{Row, best_of, cpu_seconds};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Host, HostConfig, HostId, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_ulp::sdp::{self, SocketId};

use crate::verbs::{Connections, WINDOW};
use crate::{PATIENCE, ROUNDS, two_hosts};

const MESSAGES: usize = 10_000;
const WITHIN_TWICE: f64 = 0.5;
const MOST_MEBIBYTES: f64 = 2048.0;

pub fn rows() -> Result<Vec<Row>> {
    let ([many, few], resident, among_hosts) = hosts()?;
    let [few_busy, all_busy, ten] = each_message(qps, [10, 10_000])?;
    let [one_busy, every_busy, one] = each_message(sockets, [1, 1000])?;
    let rows = [
        ("message, 10 of 10,000 QPs busy", "ns", [few_busy, ten]),
        ("message, all 10,000 QPs busy", "ns", [all_busy, ten]),
        ("message, 1 of 1,000 sockets busy", "ns", [one_busy, one]),
        ("message, all 1,000 sockets busy", "ns", [every_busy, one]),
        ("message, 2 of 1,000 hosts busy", "ns", among_hosts),
        ("bring-up of each of 1,000 hosts", "ms", [many, few]),
    ];
    let rows = rows.map(|(name, unit, costs)| Row::cost(name, unit, costs).target(WITHIN_TWICE));
    let memory = Row::cost("1,000 idle hosts", "MiB", [resident, MOST_MEBIBYTES]);
    Ok(rows.into_iter().chain([memory.target(1.0)]).collect())
}

/// Sends [`MESSAGES`] over that many of its connections, in rotation.
type Round = Box<dyn FnMut(usize) -> Result<()>>;

/// Nanoseconds for a message: among many connections of which few are busy, among many that all
/// are, and among few.
fn each_message(make: fn(u16) -> Result<Round>, [few, many]: [u16; 2]) -> Result<[f64; 3]> {
    let (large, mut small) = (RefCell::new(make(many)?), make(few)?);
    let large = |busy: u16| large.borrow_mut()(busy.into());
    let mut small = || small(few.into());
    let seconds = best_of(
        ROUNDS,
        [&mut || large(few), &mut || large(many), &mut small],
    )?;
    Ok(seconds.map(|seconds| seconds * 1e9 / MESSAGES as f64))
}

fn qps(count: u16) -> Result<Round> {
    let mut connections = Connections::new(count)?;
    (0..count).try_for_each(|_| connections.add())?;
    Ok(Box::new(move |busy| {
        (0..MESSAGES / WINDOW).try_for_each(|_| connections.exchange(busy))
    }))
}

fn sockets(count: u16) -> Result<Round> {
    let room = |config: &mut HostConfig| *config = config.clone().with_sockets(count);
    let (mut bed, hosts @ [client, server]) = two_hosts(Host::boot, room)?;
    let connect = |_| Ok(bed.connect_sdp(client, server, 7)?[0]);
    let sockets = (0..count).map(connect).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |busy| {
        let mut turns = sockets[..busy].iter().cycle().take(MESSAGES);
        turns.try_for_each(|&socket| deliver(&mut bed, hosts, socket))
    }))
}

/// Writes a message, which the server has to find among its sockets.
fn deliver(bed: &mut Testbed, [client, server]: [HostId<Host>; 2], from: SocketId) -> Result<()> {
    let (message, mut room) = ([7; 64], [0; 128]);
    let written = bed[client].stack.socket(from).write(&message)?;
    let read = bed.wait_for(PATIENCE, |bed| {
        let mut sockets = bed[server].stack.sdp();
        while let Some(id) = sockets.next_ready() {
            match sockets.socket(id).read(&mut room) {
                Err(sdp::Error::WouldBlock) => {}
                read => return Some(read),
            }
        }
        None
    })??;
    ensure!(room[..read] == message[..written], "the message changed");
    Ok(())
}

/// The milliseconds to bring up each of 1,000 hosts and of 100, the mebibytes that the 1,000 take,
/// and the nanoseconds for a message among each. It runs first and keeps both fabrics, so that
/// neither finds memory that is already mapped.
fn hosts() -> Result<([f64; 2], f64, [f64; 2])> {
    let (few, mut small) = bring_up(100)?;
    let before = resident_mebibytes()?;
    let (many, mut large) = bring_up(1000)?;
    let resident = resident_mebibytes()? - before;
    let seconds = best_of(ROUNDS, [&mut large, &mut small])?;
    Ok((
        [many, few],
        resident,
        seconds.map(|it| it * 1e9 / MESSAGES as f64),
    ))
}

/// Boots `count` hosts until IPoIB is up on all. Gives the milliseconds that each took, and a round
/// of messages from the first to the last.
fn bring_up(count: usize) -> Result<(f64, impl FnMut() -> Result<()>)> {
    let mut bed = Testbed::new(Fabric::builder().places(count).build()?);
    let mut hosts = Vec::new();
    let seconds = cpu_seconds(|| {
        for index in 0..count {
            let machine = bed.machine(&MachineConfig::default())?;
            hosts.push(bed.add(Host::boot(machine, &HostConfig::numbered(index))?));
        }
        Ok(bed.run_until_up()?)
    })?;
    let ends = [hosts[0], hosts[count - 1]];
    let [socket, _] = bed.connect_sdp(ends[0], ends[1], 7)?;
    let round = move || (0..MESSAGES).try_for_each(|_| deliver(&mut bed, ends, socket));
    Ok((seconds * 1e3 / count as f64, round))
}

fn resident_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let figure = |line: &str| {
        let kibibytes = line.strip_prefix("VmRSS:")?.strip_suffix("kB")?;
        kibibytes.trim().parse::<f64>().ok()
    };
    let kibibytes = status.lines().find_map(figure);
    Ok(kibibytes.context("Linux reports no resident size")? / 1024.0)
}
