//! The active end of a verbs job. It keeps its own copy of the peer's region, so it knows what each
//! read and atomic must give if every request ran exactly once and in order.

use std::collections::VecDeque;
use std::fmt;

use anyhow::{Result, bail};
use fastrand::Rng;
use tavor_hca::{Buffer, Post, Qp};
use tavor_ib::RemoteKey;
use tavor_ib::verbs::{Completion, Part, Pool as _, Queues, RemoteMemory, Status, Tag};
use tavor_sim::host::Device;
use tavor_ulp::cm::{Cause, Endpoint, EventKind, RejectReason};
use tavor_ulp::{Resolution, Token};

use super::channel::{Channel, DEPTH, SERVICE, message};
use super::job::{Job, Outcome};
use super::random::any_scale;
use super::worker::{Task, Turn};

/// The region begins with the word that atomics act on, which nothing else touches.
const WORD: usize = 8;

pub(super) struct Requester {
    job: Job,
    random: Rng,
    channel: Channel,
    remote: Option<RemoteMemory>,
    established: bool,
    copy: Vec<u8>,
    word: u64,
    unposted: u64,
    messages: u32,
    /// The tags of unfinished requests, and what their buffers must then begin with.
    open: VecDeque<(Tag, Vec<u8>)>,
    /// Why no more is posted.
    failure: Option<String>,
}

impl Requester {
    pub(super) fn new(job: Job) -> Self {
        let mut random = Rng::with_seed(job.seed);
        Self {
            unposted: random.u64(1..40),
            job,
            random,
            channel: Channel::default(),
            remote: None,
            established: false,
            copy: vec![0; Turn::BUFFER],
            word: 0,
            messages: 0,
            open: VecDeque::new(),
            failure: None,
        }
    }

    fn connect(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let path = match turn.host.stack.resolve(self.job.address()) {
            Resolution::Found(path) => path,
            Resolution::Pending => return Ok(()),
            Resolution::Unreachable => bail!("unreachable"),
        };
        let endpoint = Endpoint {
            private_data: &self.job.seed.to_be_bytes(),
            ..self.channel.open(turn)?
        };
        let connection = turn
            .host
            .stack
            .context()
            .connect(&path, SERVICE, &endpoint, Token(0))?;
        self.channel.connection = Some(connection);
        Ok(())
    }

    fn follow_connection(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Some(connection) = self.channel.connection else {
            return self.connect(turn);
        };
        for news in self.channel.news(turn) {
            let mut context = turn.host.stack.context();
            match news {
                EventKind::Replied => {
                    let data = context.peer(connection).expect("it is ours").private_data;
                    self.remote = Some(RemoteMemory {
                        address: u64::from_be_bytes(data[..8].try_into()?),
                        key: RemoteKey(u32::from_be_bytes(data[8..12].try_into()?)),
                    });
                    // If it has closed since, the news of that follows.
                    let _ = context.confirm(connection);
                }
                EventKind::Established => self.established = true,
                // A peer that remembers an earlier boot forgets it now, so asking again will do.
                EventKind::Closed(
                    Cause::Stale | Cause::Rejected(RejectReason::STALE_CONNECTION),
                ) if !self.established && self.channel.release(turn) => return self.connect(turn),
                EventKind::Closed(cause) => _ = self.failure.get_or_insert(cause.to_string()),
                _ => {}
            }
        }
        Ok(())
    }

    fn complete(&mut self, done: Completion<Buffer>, pool: &mut tavor_hca::Pool) {
        let (tag, expected) = self.open.pop_front().expect("a completion for no request");
        assert_eq!(done.tag, tag, "a completion is out of order");
        let buffer = done.buffer.expect("every request has a buffer");
        match done.status {
            Status::Success => assert!(buffer.starts_with(&expected), "{:?} gave wrong data", done.operation),
            Status::Flushed | Status::RetriesExhausted | Status::RnrRetriesExhausted
            // A peer that could not destroy its queue pair may still have revoked its region.
            | Status::RemoteAccess | Status::RemoteOperation => {
                self.failure.get_or_insert(done.status.to_string());
            }
            status => panic!("a sound request ended with {status}"),
        }
        pool.put(buffer).expect("it is the pool's");
    }

    fn post(&mut self, device: &mut Device, qp: Qp, mut buffer: Buffer) {
        let length = any_scale(&mut self.random, Turn::BUFFER - WORD);
        let offset = self.random.usize(WORD..=Turn::BUFFER - length);
        let (word, copy) = (
            self.remote.expect("it has replied"),
            &mut self.copy[offset..][..length],
        );
        let at = word.offset(offset as u64);
        self.unposted -= 1;
        let post = Post::from(Tag(self.unposted));
        let mut sends = device.group.sends(qp).expect("it is established");
        let (posted, expected) = match self.random.u8(..5) {
            0 => {
                let bytes = message(self.job.seed, self.messages);
                buffer[..bytes.len()].copy_from_slice(&bytes);
                let post = Post {
                    immediate: Some(self.messages),
                    ..post
                };
                self.messages += 1;
                (sends.send(Part::prefix(buffer, bytes.len()), post), bytes)
            }
            1 => {
                self.random.fill(copy);
                buffer[..length].copy_from_slice(copy);
                // Without a fence, a write may overtake a read that has to be repeated.
                let post = Post {
                    fence: true,
                    ..post
                };
                (
                    sends.write(Part::prefix(buffer, length), at, post),
                    copy.to_vec(),
                )
            }
            2 => (
                sends.read(Part::prefix(buffer, length), at, post),
                copy.to_vec(),
            ),
            swaps => {
                let (old, part) = (self.word, Part::prefix(buffer, WORD));
                self.word += length as u64;
                let posted = match swaps {
                    3 => sends.compare_swap(part, word, old, self.word, post),
                    _ => sends.fetch_add(part, word, length as u64, post),
                };
                (posted, old.to_ne_bytes().to_vec())
            }
        };
        posted.expect("the queue has room");
        self.open.push_back((post.tag, expected));
    }
}

impl Task for Requester {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        if let Err(error) = self.follow_connection(turn) {
            return Some(Outcome::failed(error));
        }
        if self.channel.is_deaf(turn) {
            return Some(Outcome::failed("the card or the completion queue failed"));
        }
        let (cq, (qp, _)) = self.channel.cq.zip(self.channel.qp)?;
        let device = turn.host.stack.device_mut();
        if !self.open.is_empty() && self.random.u8(..16) == 0 {
            // Whether or not the card obeys, no completion may be lost.
            let _ = device
                .group
                .resize_cq(&mut device.hca, cq, self.random.u32(DEPTH..40));
        }
        while let Some(done) = device.poll(cq).expect("the model's completions are sound") {
            self.complete(done, turn.pool);
        }
        while self.established
            && self.failure.is_none()
            && self.unposted > 0
            && self.open.len() < DEPTH as usize
        {
            self.post(
                device,
                qp,
                turn.pool.take().expect("the pool is large enough"),
            );
        }
        match (&self.failure, self.unposted) {
            _ if !self.open.is_empty() => None,
            (Some(why), _) => Some(Outcome::failed(why)),
            (None, 0) => Some(Outcome::Succeeded),
            (None, _) => None,
        }
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        self.channel.release(turn)
    }
}

impl fmt::Debug for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            job,
            channel,
            established,
            unposted,
            failure,
            ..
        } = self;
        write!(f, "{job:?} on {channel:?}, established {established}, ")?;
        write!(
            f,
            "{} open, {unposted} unposted, {failure:?}",
            self.open.len()
        )
    }
}
