//! What has been posted, and what polling may and must give.

use std::collections::{BTreeMap, VecDeque};

use tavor_hca::hw::queue::{
    Cqe, CqeFailure, CqeOutcome, CqeSuccess, Side, Syndrome, WqeAddress, WqeSize,
};
use tavor_hca::{Buffer, Pool};
use tavor_ib::Qpn;
use tavor_ib::verbs::{Completion, Operation, Pool as _, Status, Tag};

/// A work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Queue {
    Sends(Qpn),
    Receives(Qpn),
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub tag: Tag,
    pub queue: Queue,
    pub operation: Operation,
    pub length: u32,
    pub signal: bool,
    /// Whether it was the first of its batch.
    pub rang: bool,
}

pub(super) struct Ledger {
    pub pool: Pool,
    /// Whether the card has told only the truth.
    pub honest: bool,
    /// What the card has yet to finish.
    unfinished: BTreeMap<Queue, VecDeque<(Request, WqeAddress)>>,
    /// What has yet to be polled, if the card is honest: tag, queue pair, status and length.
    pub expected: VecDeque<(Tag, Qpn, Status, u32)>,
    /// Requests that could still have a completion.
    open: BTreeMap<Tag, Request>,
    /// The request that has the buffer at each address.
    lent: BTreeMap<usize, Tag>,
}

impl Ledger {
    pub(super) fn new(pool: Pool) -> Self {
        let (unfinished, expected, open, lent) = Default::default();
        Self {
            pool,
            honest: true,
            unfinished,
            expected,
            open,
            lent,
        }
    }

    pub(super) fn lend(&mut self, tag: Tag) -> Buffer {
        let buffer = self
            .pool
            .take()
            .expect("the queues hold fewer than the pool");
        assert_eq!(self.lent.insert(buffer.as_ptr().addr(), tag), None);
        buffer
    }

    pub(super) fn take_back(&mut self, buffer: Buffer, tag: Tag) {
        assert_eq!(
            self.lent.remove(&buffer.as_ptr().addr()),
            Some(tag),
            "that buffer was not out"
        );
        self.pool.put(buffer).expect("it is the pool's");
    }

    /// Takes back a buffer that no completion returned, whose request must be over.
    pub(super) fn drained(&mut self, buffer: Buffer, tag: Tag) {
        let mut unfinished = self.unfinished.values().flatten();
        assert!(
            !self.honest || unfinished.all(|it| it.0.tag != tag),
            "the card still has that buffer"
        );
        self.open.remove(&tag);
        self.take_back(buffer, tag);
    }

    pub(super) fn posted(&mut self, requests: Vec<Request>, addresses: Vec<WqeAddress>) {
        assert_eq!(
            requests.len(),
            addresses.len(),
            "the doorbells do not cover what was posted"
        );
        for (request, address) in requests.into_iter().zip(addresses) {
            self.open.insert(request.tag, request);
            self.unfinished
                .entry(request.queue)
                .or_default()
                .push_back((request, address));
        }
    }

    pub(super) fn open(&self) -> usize {
        self.open.len()
    }

    /// Has the card do the work of `queue` up to its next completion, which `qpn` reports. A
    /// receive gets up to `length` bytes.
    pub(super) fn succeed(&mut self, queue: Queue, qpn: Qpn, length: u32) -> Option<Cqe> {
        let unfinished = self.unfinished.get_mut(&queue)?;
        let index = unfinished.iter().position(|it| it.0.signal)?;
        let (request, wqe) = unfinished.drain(..=index).next_back()?;
        let (opcode, length) = match request.operation {
            Operation::Receive => (0x04, length.min(request.length)),
            Operation::Read => (0x10, request.length),
            _ => (0x0a, request.length),
        };
        self.expected
            .push_back((request.tag, qpn, Status::Success, length));
        Some(entry(
            queue,
            qpn,
            wqe,
            CqeOutcome::Success(CqeSuccess {
                opcode,
                length,
                ..CqeSuccess::default()
            }),
        ))
    }

    /// Has the card fail the oldest request of `queue` and, in the same entry, flush the others.
    pub(super) fn fail(&mut self, queue: Queue, qpn: Qpn, status: Status) -> Option<Cqe> {
        let unfinished = self.unfinished.get_mut(&queue)?;
        let (first, wqe) = unfinished.pop_front()?;
        self.expected.push_back((first.tag, qpn, status, 0));
        let mut doorbells = 0;
        for (request, _) in unfinished.drain(
            ..if queue == Queue::Shared {
                0
            } else {
                unfinished.len()
            },
        ) {
            doorbells += u16::from(request.rang || request.operation.is_receive());
            self.expected
                .push_back((request.tag, qpn, Status::Flushed, 0));
        }
        let syndrome = Syndrome::from_status(status);
        Some(entry(
            queue,
            qpn,
            wqe,
            CqeOutcome::Failure(CqeFailure {
                syndrome,
                vendor_syndrome: 0,
                doorbells,
            }),
        ))
    }

    /// Checks a completion. Most of this holds however the card has lied.
    pub(super) fn polled(&mut self, done: Completion<Buffer>) {
        let request = self
            .open
            .remove(&done.tag)
            .expect("a completion for work that is not posted");
        if self.honest {
            assert_eq!(
                self.expected.pop_front(),
                Some((done.tag, done.qpn, done.status, done.length))
            );
            assert_eq!(done.operation, request.operation);
        }
        if let Queue::Sends(qpn) | Queue::Receives(qpn) = request.queue {
            assert_eq!(qpn, done.qpn);
            for (_, passed) in self
                .open
                .extract_if(..done.tag, |_, it| it.queue == request.queue)
            {
                assert!(!passed.signal, "{:?} was passed over", passed.tag);
            }
        }
        assert_eq!(done.operation.is_receive(), request.operation.is_receive());
        let leaves_buffer = matches!(done.operation, Operation::WrittenImmediate(_));
        assert!(
            done.length <= request.length || leaves_buffer,
            "the length is beyond the buffer"
        );
        done.buffer
            .into_iter()
            .for_each(|buffer| self.take_back(buffer, done.tag));
    }

    /// Forgets the work of a queue pair that is being stopped.
    pub(super) fn forget(&mut self, qpn: Qpn) {
        let is_other = |queue| queue != Queue::Sends(qpn) && queue != Queue::Receives(qpn);
        self.unfinished.retain(|&queue, _| is_other(queue));
        self.open.retain(|_, request| is_other(request.queue));
        self.expected.retain(|it| it.1 != qpn);
    }
}

fn entry(queue: Queue, qpn: Qpn, wqe: WqeAddress, outcome: CqeOutcome) -> Cqe {
    let side = if matches!(queue, Queue::Sends(_)) {
        Side::Send
    } else {
        Side::Receive
    };
    Cqe {
        qpn,
        side,
        wqe,
        size: WqeSize::new(2),
        outcome,
        card_owned: false,
    }
}
