//! SDP streams, echoed. What comes back is what was written, and only all of it ends cleanly.

use std::fmt;

use fastrand::Rng;
use tavor_hca::{Buffer, Pool};
use tavor_ib::verbs::{Part, Pool as _};
use tavor_sim::host::{Device, IpHost};
use tavor_ulp::sdp::{self, Error, ListenerId, SocketId, State};

use super::job::{Job, Outcome};
use super::random::any_scale;
use super::worker::{Task, Turn};
use crate::frames::pattern;

const PORT: u16 = 7;

type Socket<'a> = sdp::Socket<'a, 'static, Device>;

/// One end, which moves bytes by copying or by lending buffers, as its seed picks.
struct End {
    id: SocketId,
    random: Rng,
    /// All that it is to write, so far, and all that it has read.
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    written: usize,
    /// Whether the socket has a buffer to send from, and one to receive into.
    sending: bool,
    receiving: bool,
    shut: bool,
    read_to_end: bool,
}

impl End {
    fn new(id: SocketId, seed: u64, outgoing: Vec<u8>) -> Self {
        Self {
            id,
            random: Rng::with_seed(seed),
            outgoing,
            incoming: Vec::new(),
            written: 0,
            sending: false,
            receiving: false,
            shut: false,
            read_to_end: false,
        }
    }

    /// Reads and writes until neither can go on. Says whether the connection has finished.
    fn pump(&mut self, turn: &mut Turn<'_>, echoes: bool) -> Result<bool, Error> {
        let socket = &mut turn.host.stack.socket(self.id);
        let pumped = (|| {
            while !self.read_to_end && went_on(self.read(socket, turn.pool))? {}
            if echoes {
                self.outgoing.append(&mut self.incoming);
            }
            while self.written < self.outgoing.len() && went_on(self.write(socket, turn.pool))? {}
            let is_last = self.read_to_end || !echoes;
            if is_last && self.written == self.outgoing.len() && !self.shut {
                self.shut = went_on(socket.shutdown())?;
            }
            match socket.state() {
                State::Failed(error) => Err(error),
                state => Ok(state == State::Finished && self.read_to_end),
            }
        })();
        pumped.inspect_err(|error| {
            assert!(
                !matches!(error, Error::Protocol(_)),
                "between our own stacks, {error}"
            );
        })
    }

    fn loan(&mut self, pool: &mut Pool) -> Option<Buffer> {
        // The verbs jobs need most of the pool.
        (self.random.u8(..3) == 0 && pool.available() > 80).then(|| pool.take())?
    }

    fn read(&mut self, socket: &mut Socket<'_>, pool: &mut Pool) -> Result<(), Error> {
        let length = if self.receiving {
            let returned = socket.received().ok_or(Error::WouldBlock)?;
            self.receiving = false;
            self.incoming
                .extend(&returned.buffer[..returned.outcome.unwrap_or(0)]);
            pool.put(returned.buffer).expect("it is the pool's");
            returned.outcome?
        } else if let Some(buffer) = self.loan(pool) {
            let lent = socket.receive_into(buffer);
            self.receiving = lent.is_ok();
            return lent.map_err(|refused| take_back(refused, pool));
        } else {
            let most = any_scale(&mut self.random, Turn::BUFFER);
            socket.read_with(|bytes| {
                self.incoming.extend(bytes.iter().take(most));
                bytes.len().min(most)
            })?
        };
        self.read_to_end = length == 0;
        Ok(())
    }

    fn write(&mut self, socket: &mut Socket<'_>, pool: &mut Pool) -> Result<(), Error> {
        let left = self.outgoing.len() - self.written;
        if self.sending {
            let returned = socket.sent().ok_or(Error::WouldBlock)?;
            self.sending = false;
            pool.put(returned.buffer).expect("it is the pool's");
            self.written += returned.outcome?;
        } else if let Some(mut buffer) = self.loan(pool) {
            let length = left.min(Turn::BUFFER);
            buffer[..length].copy_from_slice(&self.outgoing[self.written..][..length]);
            let lent = socket.send_from(Part::prefix(buffer, length));
            self.sending = lent.is_ok();
            lent.map_err(|refused| take_back(refused, pool))?;
        } else {
            let length = left.min(any_scale(&mut self.random, Turn::BUFFER));
            self.written += socket.write(&self.outgoing[self.written..][..length])?;
        }
        Ok(())
    }

    /// Resets the connection unless it has finished, and closes the socket once its loans are back.
    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        let mut socket = turn.host.stack.socket(self.id);
        if socket.state() != State::Finished {
            socket.abort();
        }
        for returned in [socket.sent(), socket.received()].into_iter().flatten() {
            turn.pool.put(returned.buffer).expect("it is the pool's");
        }
        socket.close() != Err(Error::Lent)
    }
}

fn went_on(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(Error::WouldBlock) => Ok(false),
        result => result.map(|()| true),
    }
}

fn take_back(refused: tavor_ib::verbs::Refused<Buffer, Error>, pool: &mut Pool) -> Error {
    pool.put(refused.returned).expect("it is the pool's");
    refused.error
}

impl fmt::Debug for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            written,
            sending,
            receiving,
            shut,
            read_to_end,
            ..
        } = self;
        let (total, read) = (self.outgoing.len(), self.incoming.len());
        write!(
            f,
            "wrote {written} of {total}, holds {read}, lent {sending} and {receiving}, "
        )?;
        write!(f, "ended {shut} and {read_to_end}")
    }
}

/// Writes a stream and checks its echo.
#[derive(Debug)]
pub(super) struct StreamClient {
    job: Job,
    end: Option<End>,
}

impl StreamClient {
    pub(super) fn new(job: Job) -> Self {
        Self { job, end: None }
    }
}

impl Task for StreamClient {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        let end = match &mut self.end {
            Some(end) => end,
            None => match turn.host.stack.sdp().connect((self.job.address(), PORT)) {
                Ok(id) => {
                    let length = Rng::with_seed(self.job.seed).usize(..30_000);
                    self.end
                        .insert(End::new(id, self.job.seed, pattern(length, self.job.seed)))
                }
                Err(error) => return Some(Outcome::failed(error)),
            },
        };
        let pumped = end.pump(turn, false);
        assert!(
            end.outgoing.starts_with(&end.incoming),
            "the echo differs: {end:?}"
        );
        let is_whole = end.incoming.len() == end.outgoing.len();
        assert!(
            is_whole || !end.read_to_end,
            "a stream that was cut short ended cleanly: {end:?}"
        );
        match pumped {
            Ok(finished) => finished.then_some(Outcome::Succeeded),
            Err(error) => Some(Outcome::failed(error)),
        }
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        self.end.as_mut().is_none_or(|end| end.release(turn))
    }
}

/// Echoes streams.
#[derive(Debug)]
pub(super) struct StreamServer {
    listener: ListenerId,
    accepted: u64,
    /// With whether each is over.
    ends: Vec<(End, bool)>,
}

impl StreamServer {
    pub(super) fn new(host: &mut IpHost) -> Self {
        let listener = host.stack.sdp().listen(PORT, 2).expect("the port is free");
        Self {
            listener,
            accepted: 0,
            ends: Vec::new(),
        }
    }
}

impl Task for StreamServer {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        while let Ok(id) = turn.host.stack.sdp().accept(self.listener) {
            self.accepted += 1;
            self.ends
                .push((End::new(id, self.accepted, Vec::new()), false));
        }
        self.ends.retain_mut(|(end, over)| {
            *over = *over || end.pump(turn, true) != Ok(false);
            !(*over && end.release(turn))
        });
        None
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        self.ends.retain_mut(|(end, _)| !end.release(turn));
        self.ends.is_empty()
    }
}
