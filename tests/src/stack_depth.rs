//! Runs the Cortex-M image named on the command line under `qemu-arm`, as a host of a simulated
//! fabric, and prints how deep its call stack went.

#[path = "../footprint/src/bin/measured/protocol.rs"]
#[expect(dead_code, reason = "only the image makes requests")]
mod protocol;

use std::fs::File;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use protocol::{
    ADDRESS, Kind, MEMORY_BUS_ADDRESS, MEMORY_BYTES, MEMORY_FILE, PEER, PORT, Request, STOP,
};
use smoltcp::socket::udp;
use tavor_hca::platform::Bar;
use tavor_ib::Duration;
use tavor_sim::chip::{Bus, BusFault, Chip, ChipConfig};
use tavor_sim::fabric::{Fabric, NodeId, SharedFabric};
use tavor_sim::host::{HostConfig, HostId, IpHost, Peer, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_tests::echo;
use tavor_tests::linux::{PATIENCE, Package, require};
use tavor_ulp::ipoib::Mode;
use zerocopy::TryFromBytes;

const QEMU: Package = Package::new("qemu-user-static", "/usr/bin/qemu-arm-static");

fn main() -> Result<()> {
    require(&[QEMU])?;
    let image = env::args_os().nth(1).context("name the image")?;
    let folder = tempfile::tempdir()?;
    let memory = File::create_new(folder.path().join(MEMORY_FILE.to_str()?))?;
    memory.set_len(MEMORY_BYTES as u64)?;

    let mut testbed = Testbed::new(Fabric::builder().build()?);
    let mut config = HostConfig::numbered(1);
    config.ipoib.mode = Mode::Connected;
    testbed.add(Peer::boot(
        testbed.machine(&MachineConfig::default())?,
        &HostConfig::at(PEER),
    )?);
    let client = testbed.add(IpHost::boot(
        testbed.machine(&MachineConfig::default())?,
        &config,
    )?);
    testbed.run_until_up()?;
    let card = testbed.fabric().attach(None, |place| {
        let mut chip = Chip::new(ChipConfig::from(place));
        chip.attach(Box::new(SharedFile(memory)));
        chip
    })?;

    testbed.fabric().use_wall_clock();
    let mut qemu = Command::new(QEMU.file);
    let qemu = qemu
        .arg(image)
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (fabric, stop) = (
        testbed.shared_fabric().clone(),
        Arc::new(AtomicBool::new(false)),
    );
    let stopped = stop.clone();
    let serving = thread::spawn(move || serve(qemu, &fabric, card, &stopped));

    let exercised = exercise(&mut testbed, client, || serving.is_finished());
    stop.store(true, Ordering::Relaxed);
    testbed.run_until(PATIENCE, |_| serving.is_finished())?;
    let depth = serving
        .join()
        .map_err(|_| anyhow!("the card's thread panicked"))??;
    exercised?;
    let violations = testbed.fabric().node_mut(card).map(Chip::take_violations);
    ensure!(violations == Some(vec![]), "{violations:?}");
    println!("{depth}");
    Ok(testbed.finish()?)
}

/// A datagram too long for anything but a connection, then a stream.
fn exercise(
    testbed: &mut Testbed,
    client: HostId<IpHost>,
    has_ended: impl Fn() -> bool,
) -> Result<()> {
    let (server, datagram) = (SocketAddr::from((ADDRESS, PORT)), echo::noise(9000));
    let handle = testbed[client].add_udp();
    testbed[client]
        .sockets
        .get_mut::<udp::Socket>(handle)
        .bind(49152)?;
    let answered = (0..PATIENCE.as_secs())
        .take_while(|_| !has_ended())
        .any(|_| {
            let _ = testbed[client]
                .sockets
                .get_mut::<udp::Socket>(handle)
                .send_slice(&datagram, server);
            let came_back = |testbed: &mut Testbed| {
                testbed[client]
                    .sockets
                    .get_mut::<udp::Socket>(handle)
                    .recv()
                    .is_ok_and(|(bytes, _)| bytes == datagram)
            };
            testbed.run_until(Duration::from_secs(1), came_back).is_ok()
        });
    ensure!(answered, "no datagram came back");
    let data = echo::noise(200_000);
    ensure!(
        echo::over_sdp(testbed, client, server, &data)? == data,
        "the SDP echo differs"
    );
    // The image's own connection may be waiting to resolve its peer again.
    testbed.run_for(Duration::from_secs(2));
    Ok(())
}

/// Answers the image until it has finished, and returns its figure.
fn serve(mut qemu: Child, fabric: &SharedFabric, card: NodeId, stop: &AtomicBool) -> Result<u32> {
    let (mut requests, mut answers) = qemu
        .stdout
        .take()
        .zip(qemu.stdin.take())
        .expect("both are piped");
    let (mut bytes, mut depth) = ([0; size_of::<Request>()], None);
    while requests.read_exact(&mut bytes).is_ok() {
        let Request {
            kind,
            bar,
            offset,
            value,
        } = Request::try_read_from_bytes(&bytes).map_err(|_| anyhow!("a bad request"))?;
        let bar = *Bar::ALL.get(usize::from(bar / 2)).context("a bad BAR")?;
        let (offset, mut answer) = (offset.get(), [0; 8]);
        if let Kind::Delay = kind {
            fabric.delay(Duration::from_nanos(value.into()));
        }
        let mut fabric = fabric.lock();
        let now = fabric.now().as_nanos();
        let chip: &mut Chip = fabric.node_mut(card).context("the card is gone")?;
        match kind {
            Kind::ReadConfig => chip.config_read(offset as u16, &mut answer[..4]),
            Kind::WriteConfig => chip.config_write(offset as u16, &value.to_bytes()),
            Kind::ReadBar => chip.bar_read(bar, offset.into(), &mut answer[..4]),
            Kind::WriteBar => chip.bar_write(bar, offset.into(), &value.to_bytes()),
            Kind::Delay => {
                answer = if stop.load(Ordering::Relaxed) {
                    STOP
                } else {
                    now
                }
                .to_le_bytes()
            }
            Kind::Finished => depth = Some(value.get()),
        }
        answers.write_all(&answer)?;
    }
    let status = qemu.wait()?;
    depth.with_context(|| format!("the image failed: {status}"))
}

/// The file that the image has mapped as its DMA memory. The image polls, so it takes no interrupt.
struct SharedFile(File);

fn place(address: u64, length: usize) -> Result<u64, BusFault> {
    let offset = address.checked_sub(MEMORY_BUS_ADDRESS).ok_or(BusFault)?;
    (offset.saturating_add(length as u64) <= MEMORY_BYTES as u64)
        .then_some(offset)
        .ok_or(BusFault)
}

impl Bus for SharedFile {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        self.0
            .read_exact_at(into, place(address, into.len())?)
            .map_err(|_| BusFault)
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        let (offset, (body, last)) = (place(address, from.len())?, from.split_at(from.len() - 1));
        let written = self.0.write_all_at(body, offset);
        written
            .and_then(|()| self.0.write_all_at(last, offset + body.len() as u64))
            .map_err(|_| BusFault)
    }

    fn message(&mut self, _: u64, _: u32) {}

    fn set_line(&mut self, _: bool) {}
}
