//! Streaming the bytes over SDP, and checking that they arrived.

use std::fmt;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crc32fast::Hasher;
use tavor_sim::capture::Output;
use tavor_sim::host::{HostId, IpHost, Testbed};
use tavor_ulp::sdp::{self, SocketId};

use super::files::Source;

const PORT: u16 = 5000;
/// Simulated time with no byte moving, beyond every timeout of the protocols.
const STALL: Duration = Duration::from_secs(600);
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
const BROKE: &str = "the SDP connection broke: the link is dead, or loses too much";

/// The bytes that have passed one end.
#[derive(Default)]
struct Tally {
    bytes: u64,
    crc: Hasher,
}

impl Tally {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.crc.update(bytes);
    }

    fn total(self) -> (u64, u32) {
        (self.bytes, self.crc.finalize())
    }
}

struct End {
    host: HostId<IpHost>,
    socket: SocketId,
    tally: Tally,
    finished: bool,
}

pub(super) struct Report {
    bytes: u64,
    crc: u32,
    elapsed: Duration,
}

pub(super) fn run(
    testbed: &mut Testbed,
    hosts: [HostId<IpHost>; 2],
    mut source: Source,
    mut copy: Option<&mut Output>,
) -> Result<Report> {
    let [mut sender, mut receiver] = connect(testbed, hosts).context("cannot connect over SDP")?;
    let started = Instant::now();
    let mut next_progress = started + PROGRESS_EVERY;
    while !receiver.finished {
        let before = receiver.tally.bytes;
        testbed
            .wait_for(STALL, |testbed| {
                let moved = sender
                    .send(testbed, &mut source)
                    .and_then(|()| receiver.receive(testbed, &mut copy));
                (moved.is_err() || receiver.finished || receiver.tally.bytes > before)
                    .then_some(moved)
            })
            .context(BROKE)??;
        if Instant::now() >= next_progress {
            show_progress(receiver.tally.bytes, source.size)?;
            next_progress = Instant::now() + PROGRESS_EVERY;
        }
    }
    let elapsed = started.elapsed();

    for end in [&sender, &receiver] {
        testbed[end.host].stack.socket(end.socket).close()?;
    }
    testbed.run_until(STALL, |testbed| {
        hosts
            .iter()
            .all(|&host| testbed[host].stack.sdp().in_use() == 0)
    })?;
    let (sent, (bytes, crc)) = (sender.tally.total(), receiver.tally.total());
    ensure!(
        sent == (bytes, crc),
        "{} bytes with CRC-32 {:08x} arrived as {bytes} with {crc:08x}",
        sent.0,
        sent.1
    );
    Ok(Report {
        bytes,
        crc,
        elapsed,
    })
}

fn connect(testbed: &mut Testbed, [from, to]: [HostId<IpHost>; 2]) -> Result<[End; 2]> {
    let sockets = testbed.connect_sdp(from, to, PORT)?;
    Ok(
        [(from, sockets[0]), (to, sockets[1])].map(|(host, socket)| End {
            host,
            socket,
            tally: Tally::default(),
            finished: false,
        }),
    )
}

impl End {
    /// Writes until the socket is full, and ends the stream after the last byte.
    fn send(&mut self, testbed: &mut Testbed, source: &mut Source) -> Result<()> {
        let mut socket = testbed[self.host].stack.socket(self.socket);
        while !self.finished {
            let bytes = source.peek()?;
            if bytes.is_empty() {
                self.finished = true;
                return socket.shutdown().context(BROKE);
            }
            let Some(count) = ready(socket.write(bytes))? else {
                break;
            };
            self.tally.add(&bytes[..count]);
            source.consume(count);
        }
        Ok(())
    }

    /// Reads until the socket is empty.
    fn receive(&mut self, testbed: &mut Testbed, copy: &mut Option<&mut Output>) -> Result<()> {
        let mut socket = testbed[self.host].stack.socket(self.socket);
        while !self.finished {
            let mut saved = Ok(());
            let read = socket.read_with(|bytes| {
                self.tally.add(bytes);
                saved = copy.as_mut().map_or(Ok(()), |copy| copy.write(bytes));
                bytes.len()
            });
            saved?;
            let Some(count) = ready(read)? else { break };
            self.finished = count == 0;
        }
        Ok(())
    }
}

fn ready(result: Result<usize, sdp::Error>) -> Result<Option<usize>> {
    match result {
        Err(sdp::Error::WouldBlock) => Ok(None),
        result => result.map(Some).context(BROKE),
    }
}

fn show_progress(done: u64, size: Option<u64>) -> io::Result<()> {
    let of = size
        .map(|size| format!(" of {}", size >> 20))
        .unwrap_or_default();
    writeln!(io::stderr(), "sending  {}{of} MiB", done >> 20)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            bytes,
            crc,
            elapsed,
        } = self;
        let gigabits = *bytes as f64 * 8e-9 / elapsed.as_secs_f64();
        writeln!(
            f,
            "sent     {bytes} bytes over SDP in {elapsed:.1?} of real time, {gigabits:.2} Gb/s"
        )?;
        write!(f, "verified length and CRC-32 {crc:08x} agree at both ends")
    }
}
