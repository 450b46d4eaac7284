//! The operations, and the caller's loop that runs each on either driver.

use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use tavor_ib::verbs::{AddressVector, QpCapacity, Service};
use tavor_ib::{Lid, PortNumber};

use crate::card::{Bell, Card, wqe_address};
use crate::side::{BATCH, BYTES, DEPTH, Done, Message, Queues, Side, TARGET};

const MIXED_QPS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendBatch,
    SendInline,
    Write,
    Datagram,
    Receive,
    ReceiveBatch,
    Poll(Bell),
    PollBatch(Bell),
    PollEmpty,
    PollMixed,
}

/// Each counted operation's name, and the ratio of instructions that we aim for.
pub const COUNTED: [(Operation, &str, f64); 12] = [
    (Operation::Send, "RC send", 2.0),
    (Operation::SendBatch, "RC send, 16 a call", 2.0),
    (Operation::SendInline, "RC send, 64 B inline", 1.5),
    (Operation::Write, "RDMA write", 2.0),
    (Operation::Datagram, "UD send", 2.0),
    (Operation::Receive, "post a receive", 2.0),
    (Operation::ReceiveBatch, "post a receive, 16 a call", 1.5),
    (Operation::Poll(Bell::Send), "poll a send", 2.0),
    (
        Operation::PollBatch(Bell::Send),
        "poll a send, 16 a call",
        1.5,
    ),
    (Operation::Poll(Bell::Receive), "poll a receive", 2.0),
    (
        Operation::PollBatch(Bell::Receive),
        "poll a receive, 16 a call",
        2.0,
    ),
    (Operation::PollEmpty, "poll an empty CQ", 2.0),
];

/// What the caller keeps of completions.
struct Ledger<B> {
    buffers: Vec<B>,
    tags: u64,
    /// libmthca reports no length for a send.
    bytes: u32,
}

impl<B> Ledger<B> {
    #[inline(always)]
    fn take(&mut self, done: Done<B>) {
        self.tags += done.tag;
        self.bytes += done.length;
        if let Some(buffer) = done.buffer {
            self.buffers.push(buffer);
        }
    }
}

/// A send or receive queue, with the addresses of its WQEs in the order that the driver uses them.
struct Ring<Q> {
    queues: Queues<Q>,
    bell: Bell,
    addresses: Vec<u32>,
    completed: usize,
}

/// A driver, set up for one operation.
pub struct Rig<S: Side> {
    operation: Operation,
    side: S,
    card: Card,
    rings: Vec<Ring<S::Qp>>,
    ledger: Ledger<S::Buffer>,
    random: fastrand::Rng,
}

impl<S: Side> Rig<S> {
    pub fn new(operation: Operation) -> Result<Self> {
        use Operation::*;
        let (mut side, card) = S::open(&AddressVector::new(PortNumber::ONE, Lid(2)))?;
        let buffers = side.create_buffers(DEPTH)?;
        let mut rig = Self {
            operation,
            side,
            card,
            rings: Vec::new(),
            ledger: Ledger {
                buffers,
                tags: 0,
                bytes: 0,
            },
            random: fastrand::Rng::with_seed(0),
        };
        let (qps, bells): (_, &[_]) = match operation {
            PollMixed => (MIXED_QPS, &[Bell::Send, Bell::Receive]),
            Receive | ReceiveBatch => (1, &[Bell::Receive]),
            Poll(bell) | PollBatch(bell) => (1, &[bell]),
            _ => (1, &[Bell::Send]),
        };
        let mut capacity = QpCapacity::new(DEPTH as u32, DEPTH as u32);
        let mut service = Service::Rc;
        match operation {
            SendInline => capacity.inline = BYTES as u16,
            Datagram => service = Service::Ud,
            _ => {}
        }
        for _ in 0..qps {
            let queues = rig.side.create_qp(service, capacity)?;
            for &bell in bells {
                rig.survey(queues, bell).context("a request failed")?;
            }
        }
        Ok(rig)
    }

    /// Goes once round a ring, to learn from the doorbells where its WQEs are.
    fn survey(&mut self, queues: Queues<S::Qp>, bell: Bell) -> Option<()> {
        let ring = self.rings.len();
        self.rings.push(Ring {
            queues,
            bell,
            addresses: Vec::new(),
            completed: 0,
        });
        for tag in 0..DEPTH as u64 {
            self.post(ring, tag)?;
            let [first, _] = self.card.take(bell)?;
            self.rings[ring].addresses.push(wqe_address(first));
            self.complete(ring);
            self.side.poll(|done| self.ledger.take(done))?;
        }
        Some(())
    }

    fn post(&mut self, ring: usize, tag: u64) -> Option<()> {
        let Ring { queues, bell, .. } = self.rings[ring];
        let (buffer, length, to) = (self.ledger.buffers.pop()?, BYTES, &TARGET);
        match (bell, self.operation) {
            (Bell::Receive, _) => self.side.receive(queues.qp, buffer, tag),
            (_, Operation::Datagram) => {
                (self.side).datagram(queues.qp, Message { buffer, length, to }, tag)
            }
            _ => self.side.send(queues.qp, buffer, length, tag),
        }
    }

    fn complete(&mut self, ring: usize) {
        let ring = &mut self.rings[ring];
        let address = ring.addresses[ring.completed % DEPTH];
        (self.card).complete(ring.queues.number, ring.bell, address, BYTES as u32);
        ring.completed += 1;
    }

    /// Does the operation [`DEPTH`] times in the loop that it hands to `measure`, and around that
    /// does the rest of each request's life. Fails unless each came back whole.
    pub fn round(&mut self, measure: impl FnOnce(&mut dyn FnMut())) -> Result<()> {
        use Operation::*;
        let operation = self.operation;
        let polls = matches!(operation, Poll(_) | PollBatch(_) | PollMixed);
        (self.ledger.tags, self.ledger.bytes) = (0, 0);
        for tag in (0..DEPTH as u64).filter(|_| polls) {
            let ring = self.random.usize(..self.rings.len());
            self.post(ring, tag).context("a post failed")?;
            self.complete(ring);
        }
        let (qp, mut outcome) = (self.rings[0].queues.qp, None);
        let run = caller::<S>(operation);
        measure(&mut || outcome = run(&mut self.side, qp, &mut self.ledger));
        outcome.with_context(|| format!("{operation:?} failed"))?;
        if operation == PollEmpty {
            return Ok(());
        }
        for _ in (0..DEPTH).filter(|_| !polls) {
            self.complete(0);
            let polled = self.side.poll(|done| self.ledger.take(done));
            polled.context("a poll failed")?;
        }
        let Ledger { tags, bytes, .. } = self.ledger;
        let whole = self.rings[0].bell == Bell::Send || bytes as usize == DEPTH * BYTES;
        let all = tags == (0..DEPTH as u64).sum::<u64>();
        ensure!(whole && all, "{operation:?} lost requests");
        Ok(())
    }
}

type Caller<S> = fn(&mut S, <S as Side>::Qp, &mut Ledger<<S as Side>::Buffer>) -> Option<()>;

/// Makes `call` `count` times. The compiler is told that the driver may change between calls, so
/// it can carry none of the driver's checks or loads from one to the next.
#[inline(always)]
fn repeat<S>(
    side: &mut S,
    count: usize,
    mut call: impl FnMut(&mut S, u64) -> Option<()>,
) -> Option<()> {
    (0..count as u64).try_for_each(|index| call(black_box(&mut *side), index))
}

fn caller<S: Side>(operation: Operation) -> Caller<S> {
    match operation {
        Operation::Send => |side, qp, ledger| {
            let (mut buffers, length) = (ledger.buffers.drain(..), black_box(BYTES));
            repeat(side, DEPTH, |side, tag| {
                side.send(qp, buffers.next()?, length, tag)
            })
        },
        Operation::SendBatch => |side, qp, ledger| {
            let (mut buffers, length) = (ledger.buffers.drain(..), black_box(BYTES));
            repeat(side, DEPTH / BATCH, |side, batch| {
                side.send_all(qp, tags(batch).zip(&mut buffers), length)
            })
        },
        Operation::SendInline => |side, qp, _| {
            let bytes = black_box(&[7; BYTES][..]);
            repeat(side, DEPTH, |side, tag| side.send_inline(qp, bytes, tag))
        },
        Operation::Write => |side, qp, ledger| {
            let (mut buffers, (length, to)) =
                (ledger.buffers.drain(..), black_box((BYTES, &TARGET)));
            repeat(side, DEPTH, |side, tag| {
                let buffer = buffers.next()?;
                side.write(qp, Message { buffer, length, to }, tag)
            })
        },
        Operation::Datagram => |side, qp, ledger| {
            let (mut buffers, (length, to)) =
                (ledger.buffers.drain(..), black_box((BYTES, &TARGET)));
            repeat(side, DEPTH, |side, tag| {
                let buffer = buffers.next()?;
                side.datagram(qp, Message { buffer, length, to }, tag)
            })
        },
        Operation::Receive => |side, qp, ledger| {
            let mut buffers = ledger.buffers.drain(..);
            repeat(side, DEPTH, |side, tag| {
                side.receive(qp, buffers.next()?, tag)
            })
        },
        Operation::ReceiveBatch => |side, qp, ledger| {
            let mut buffers = ledger.buffers.drain(..);
            repeat(side, DEPTH / BATCH, |side, batch| {
                side.receive_all(qp, tags(batch).zip(&mut buffers))
            })
        },
        Operation::Poll(_) | Operation::PollEmpty => |side, _, ledger| {
            repeat(side, DEPTH, |side, _| {
                side.poll(|done| ledger.take(done)).map(drop)
            })
        },
        Operation::PollBatch(_) | Operation::PollMixed => |side, _, ledger| {
            repeat(side, DEPTH / BATCH, |side, _| {
                side.poll_all(|done| ledger.take(done)).map(drop)
            })
        },
    }
}

#[inline(always)]
fn tags(batch: u64) -> std::ops::Range<u64> {
    batch * BATCH as u64..(batch + 1) * BATCH as u64
}
