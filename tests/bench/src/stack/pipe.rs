//! Both ends of a byte stream, and the caller's loops that drive any such.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Result, bail, ensure};
use tavor_sim::host::{Host, HostConfig, HostId, Testbed};
use tavor_ulp::sdp::{self, SocketId};

use crate::two_hosts;

/// The bytes that a reader asks for.
const READ: usize = 64 << 10;
/// The writer lets the reader run after this many. Linux would queue megabytes, and miss the cache.
const BURST: usize = 256 << 10;

/// A connection with the ends 0 and 1. A call that would block gives 0.
pub trait Pipe {
    fn write(&mut self, end: usize, bytes: &[u8]) -> Result<usize>;
    fn read(&mut self, end: usize, into: &mut [u8]) -> Result<usize>;
    /// Lets whatever lies between the ends run.
    fn advance(&mut self);
}

/// A message that is written over and over, and room to read it.
pub struct Traffic {
    message: Vec<u8>,
    room: Vec<u8>,
}

impl Traffic {
    pub fn new(size: usize) -> Self {
        Self {
            message: (0..size).map(|index| (index % 251) as u8).collect(),
            room: vec![0; READ],
        }
    }

    /// Sends `total` bytes one way, a message at a time, and checks the last byte of every read.
    fn stream(&mut self, pipe: &mut impl Pipe, total: usize) -> Result<()> {
        let Self { message, room } = self;
        let (mut sent, mut received, mut unsent) = (0, 0, &message[..]);
        while received < total {
            let pause = total.min(sent + BURST);
            while sent < pause
                && let written @ 1.. = pipe.write(0, unsent)?
            {
                sent += written;
                unsent = match &unsent[written..] {
                    [] => message,
                    rest => rest,
                };
            }
            pipe.advance();
            while received < sent
                && let length @ 1.. = pipe.read(1, room)?
            {
                received += length;
                let expected = message[(received - 1) % message.len()];
                ensure!(room[length - 1] == expected, "a wrong byte arrived");
            }
        }
        Ok(())
    }

    /// Sends the message there and back `count` times.
    pub fn round_trips(&mut self, pipe: &mut impl Pipe, count: usize) -> Result<()> {
        let Self { message, room } = self;
        for from in (0..2 * count).map(|trip| trip % 2) {
            let written = pipe.write(from, message)?;
            let mut length = 0;
            while length < written {
                pipe.advance();
                length += pipe.read(1 - from, &mut room[length..])?;
            }
            ensure!(room[..length] == **message, "a wrong message arrived");
        }
        Ok(())
    }
}

/// A round that sends `total` bytes through `pipe`, in writes of `size`.
pub fn streamer(mut pipe: impl Pipe, size: usize, total: usize) -> impl FnMut() -> Result<()> {
    let mut traffic = Traffic::new(size);
    move || traffic.stream(&mut pipe, total)
}

/// SDP between two hosts on the model.
pub struct Sdp {
    pub bed: Testbed,
    pub hosts: [HostId<Host>; 2],
    sockets: [SocketId; 2],
}

impl Sdp {
    pub fn new(adjust: impl Fn(&mut HostConfig)) -> Result<Self> {
        let (mut bed, hosts) = two_hosts(Host::boot, adjust)?;
        let sockets = bed.connect_sdp(hosts[0], hosts[1], 7)?;
        Ok(Self {
            bed,
            hosts,
            sockets,
        })
    }

    #[inline]
    pub fn socket(&mut self, end: usize) -> sdp::Socket<'_, 'static, tavor_sim::host::Device> {
        self.bed[self.hosts[end]].stack.socket(self.sockets[end])
    }
}

#[inline]
fn sdp_progress(result: Result<usize, sdp::Error>) -> Result<usize> {
    match result {
        Ok(0) => bail!("the stream ended"),
        Err(sdp::Error::WouldBlock) => Ok(0),
        other => Ok(other?),
    }
}

impl Pipe for Sdp {
    #[inline]
    fn write(&mut self, end: usize, bytes: &[u8]) -> Result<usize> {
        sdp_progress(self.socket(end).write(bytes))
    }

    #[inline]
    fn read(&mut self, end: usize, into: &mut [u8]) -> Result<usize> {
        sdp_progress(self.socket(end).read(into))
    }

    fn advance(&mut self) {
        self.bed.step();
    }
}

/// Linux's TCP on the loopback interface. It runs inside the calls, with no switch of thread.
pub struct Tcp([TcpStream; 2]);

impl Tcp {
    pub fn new(no_delay: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let near = TcpStream::connect(listener.local_addr()?)?;
        let ends = [near, listener.accept()?.0];
        for end in &ends {
            end.set_nonblocking(true)?;
            end.set_nodelay(no_delay)?;
        }
        Ok(Self(ends))
    }
}

fn tcp_progress(result: io::Result<usize>) -> Result<usize> {
    match result {
        Ok(0) => bail!("the stream ended"),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => Ok(other?),
    }
}

impl Pipe for Tcp {
    fn write(&mut self, end: usize, bytes: &[u8]) -> Result<usize> {
        tcp_progress(self.0[end].write(bytes))
    }

    fn read(&mut self, end: usize, into: &mut [u8]) -> Result<usize> {
        tcp_progress(self.0[end].read(into))
    }

    fn advance(&mut self) {}
}
