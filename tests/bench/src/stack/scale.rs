//! Costs in a large case, with those in a small one as the peer.

use anyhow::{Context, Result, ensure};
use tavor_bench::{Row, best_of, cpu_seconds};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Host, HostConfig, HostId, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_ulp::sdp::{self, SocketId};

use crate::verbs::{Connections, WINDOW};
use crate::{PATIENCE, ROUNDS, two_hosts};

/// The messages in a round, which uses every connection in rotation.
const MESSAGES: usize = 10_000;
const WITHIN_TWICE: f64 = 0.5;
const MOST_MEBIBYTES: f64 = 2048.0;

pub fn rows() -> Result<Vec<Row>> {
    // Hosts come first, while the process has no freed memory for them to reuse.
    let (many, resident) = bring_up(1000)?;
    let few = bring_up(100)?.0.min(bring_up(100)?.0);
    let memory = [resident, MOST_MEBIBYTES];
    Ok(vec![
        per_message("a message, 10,000 QPs against 10", qps)?,
        per_message("a message, 1,000 sockets against 1", sockets)?,
        Row::cost("bring-up per host, 1,000 against 100", "ms", [many, few]).target(WITHIN_TWICE),
        Row::cost("1,000 idle hosts, against their limit", "MiB", memory).target(1.0),
    ])
}

fn per_message(name: &str, measure: fn() -> Result<[f64; 2]>) -> Result<Row> {
    let each = measure()?.map(|seconds| seconds * 1e9 / MESSAGES as f64);
    Ok(Row::cost(name, "ns", each).target(WITHIN_TWICE))
}

fn qps() -> Result<[f64; 2]> {
    let round = |count| -> Result<_> {
        let mut connections = Connections::new(count)?;
        (0..count).try_for_each(|_| connections.add())?;
        Ok(move || (0..MESSAGES / WINDOW).try_for_each(|_| connections.exchange()))
    };
    best_of(ROUNDS, [&mut round(10_000)?, &mut round(10)?])
}

fn sockets() -> Result<[f64; 2]> {
    let round = |count| -> Result<_> {
        let room = |config: &mut HostConfig| *config = config.clone().with_sockets(count);
        let (mut bed, hosts @ [client, server]) = two_hosts(Host::boot, room)?;
        let connect = |_| Ok(bed.connect_sdp(client, server, 7)?[0]);
        let sockets = (0..count).map(connect).collect::<Result<Vec<_>>>()?;
        Ok(move || {
            let mut turns = sockets.iter().cycle().take(MESSAGES);
            turns.try_for_each(|&socket| deliver(&mut bed, hosts, socket))
        })
    };
    best_of(ROUNDS, [&mut round(1000)?, &mut round(1)?])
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

/// Boots `count` hosts until IPoIB is up on all. Gives the milliseconds that each took, and the
/// mebibytes that the process then holds.
fn bring_up(count: usize) -> Result<(f64, f64)> {
    let mut kept = None;
    let seconds = cpu_seconds(|| {
        let bed = kept.insert(Testbed::new(Fabric::builder().places(count).build()?));
        for index in 0..count {
            let machine = bed.machine(&MachineConfig::default())?;
            bed.add(Host::boot(machine, &HostConfig::numbered(index))?);
        }
        Ok(bed.run_until_up()?)
    })?;
    Ok((seconds * 1e3 / count as f64, resident_mebibytes()?))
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
