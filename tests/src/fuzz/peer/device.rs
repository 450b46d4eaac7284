//! A device that is only queues in memory, and that holds the stack to the rules of the verbs.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use heapless::vec::VecView;
use tavor_ib::Qpn;
use tavor_ib::verbs::{
    self, AddressVector, Completion, Destination, Error, Event, MadAddress, Notify, Operation,
    Part, QpConfig, QpState, Queues, ReceiveQueue, Refused, RemoteMemory, SendOptions, Service,
    Source, Status, Tag,
};

const FIRST_QPN: u32 = 0x400;

#[derive(Debug)]
pub(super) struct Buffer {
    pub pool: usize,
    pub bytes: Vec<u8>,
}

impl verbs::Buffer for Buffer {}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

/// Something that the stack sent.
pub(super) enum Sent {
    Mad(Box<[u8; 256]>),
    Datagram {
        multicast: bool,
        bytes: Vec<u8>,
    },
    /// From the queue pair at this index, to that of the peer's.
    Message {
        from: usize,
        to: usize,
        bytes: Vec<u8>,
    },
}

pub(super) type Receives = VecDeque<(Part<Buffer>, Tag)>;

pub(super) struct QueuePair {
    pub config: QpConfig<usize, usize>,
    pub state: QpState,
    pub remote: Qpn,
    /// Whether the peer may write, which only SDP allows.
    pub is_sdp: bool,
    pub groups: usize,
    pub receives: Receives,
    /// The completions of sends that have yet to be acknowledged.
    pub sends: VecDeque<Completion<Buffer>>,
    pub extras: VecDeque<(Buffer, Tag)>,
}

/// An object is named by its index, which is never used again, so using a stale one panics.
#[derive(Default)]
pub(super) struct Device {
    /// Which of the two hosts it is.
    pub number: u8,
    pub qps: Vec<Option<QueuePair>>,
    /// Each with its capacity.
    pub cqs: Vec<Option<(VecDeque<Completion<Buffer>>, usize)>>,
    pub srqs: Vec<Option<(Receives, usize)>>,
    pub pools_made: usize,
    /// How many pools, regions and addresses exist.
    pub others: usize,
    pub events: VecDeque<Event>,
    pub mads: VecDeque<(MadAddress, [u8; 256])>,
    pub sent: Vec<Sent>,
    pub port_down: bool,
    pub used_rdma: bool,
    /// How many control verbs have been called.
    pub verbs: u32,
    /// Which of them to refuse.
    pub refuses: Option<u32>,
}

pub(super) const STALE: &str = "the object has not been destroyed";

pub(super) fn qpn(index: usize) -> Qpn {
    Qpn::new(FIRST_QPN + index as u32)
}

fn completion(
    qp: usize,
    operation: Operation,
    tag: Tag,
    buffer: Option<Buffer>,
) -> Completion<Buffer> {
    let (status, source) = (Status::Success, Source::default());
    Completion {
        tag,
        qpn: qpn(qp),
        status,
        operation,
        length: 0,
        source,
        buffer,
    }
}

impl Device {
    pub(super) fn qp(&mut self, qp: usize) -> &mut QueuePair {
        self.qps[qp].as_mut().expect(STALE)
    }

    fn complete(&mut self, cq: usize, completion: Completion<Buffer>) {
        let (entries, capacity) = self.cqs[cq].as_mut().expect(STALE);
        assert!(
            entries.len() < *capacity,
            "a completion queue is too small for what was posted"
        );
        entries.push_back(completion);
    }

    /// Ends every send of `qp` with `status`.
    pub(super) fn acknowledge(&mut self, qp: usize, status: Status) {
        let cq = self.qp(qp).config.send_cq;
        while let Some(done) = self.qp(qp).sends.pop_front() {
            self.complete(cq, Completion { status, ..done });
        }
    }

    /// Moves `qp` to the error state.
    pub(super) fn fail(&mut self, qp: usize) {
        let pair = self.qp(qp);
        let (cq, shares) = (pair.config.receive_cq, pair.config.srq.is_some());
        if std::mem::replace(&mut pair.state, QpState::Error) != QpState::Error && shares {
            self.events.push_back(Event::LastReceiveTaken(qpn(qp)));
        }
        self.acknowledge(qp, Status::Flushed);
        while let Some((part, tag)) = self.qp(qp).receives.pop_front() {
            let done = completion(qp, Operation::Receive, tag, Some(part.buffer));
            self.complete(
                cq,
                Completion {
                    status: Status::Flushed,
                    ..done
                },
            );
        }
    }

    /// Puts `bytes` in the next receive of `qp`, and says whether that succeeded.
    pub(super) fn deliver(&mut self, qp: usize, source: Source, bytes: &[u8]) -> bool {
        let pair = self.qps.get_mut(qp).and_then(Option::as_mut);
        let Some(pair) =
            pair.filter(|it| matches!(it.state, QpState::ReadyToReceive | QpState::ReadyToSend))
        else {
            return false;
        };
        let (cq, is_connected) = (pair.config.receive_cq, pair.config.service != Service::Ud);
        let receives = match pair.config.srq {
            Some(srq) => &mut self.srqs[srq].as_mut().expect(STALE).0,
            None => &mut pair.receives,
        };
        let Some((Part { mut buffer, range }, tag)) = receives.pop_front() else {
            return false;
        };
        if is_connected && pair.state == QpState::ReadyToReceive {
            self.events.push_back(Event::Established(qpn(qp)));
        }
        let place = buffer[range].get_mut(..bytes.len());
        let fits = place.map(|place| place.copy_from_slice(bytes)).is_some();
        let (status, length) = if fits {
            (Status::Success, bytes.len() as u32)
        } else {
            (Status::LocalLength, 0)
        };
        let done = completion(qp, Operation::Receive, tag, Some(buffer));
        self.complete(
            cq,
            Completion {
                status,
                length,
                source,
                ..done
            },
        );
        if !fits && is_connected {
            self.fail(qp);
        }
        fits
    }

    /// Checks that `qp` can take a request.
    fn admit(&mut self, qp: usize) -> Result<(), Error> {
        let pair = self.qp(qp);
        match pair.state {
            QpState::Reset | QpState::Init | QpState::ReadyToReceive => Err(Error::InvalidState),
            _ if pair.sends.len() >= pair.config.capacity.sends as usize => Err(Error::QueueFull),
            _ => Ok(()),
        }
    }

    fn post(&mut self, qp: usize, operation: Operation, part: Option<Part<Buffer>>, tag: Tag) {
        let length = part
            .as_ref()
            .map_or(0, |it| it.buffer[it.range.clone()].len()) as u32;
        let done = completion(qp, operation, tag, part.map(|it| it.buffer));
        self.qp(qp).sends.push_back(Completion { length, ..done });
        if self.qp(qp).state == QpState::Error {
            self.fail(qp);
        }
    }

    fn transmit(
        &mut self,
        from: usize,
        to: Option<Destination<'_, AddressVector>>,
        bytes: Vec<u8>,
    ) {
        let pair = self.qps[from].as_ref().expect(STALE);
        assert_eq!(to.is_some(), pair.config.service == Service::Ud);
        self.sent
            .extend((pair.state == QpState::ReadyToSend).then(|| match to {
                Some(to) => Sent::Datagram {
                    multicast: to.qpn == Qpn::MULTICAST,
                    bytes,
                },
                None => Sent::Message {
                    from,
                    to: pair.remote.get().wrapping_sub(FIRST_QPN) as usize,
                    bytes,
                },
            }));
    }
}

impl Queues for Device {
    type Buffer = Buffer;
    type Qp = usize;
    type Cq = usize;
    type Srq = usize;
    type Address = AddressVector;

    fn receive(
        &mut self,
        queue: ReceiveQueue<usize, usize>,
        buffers: impl Iterator<Item = (Part<Buffer>, Tag)>,
    ) -> Result<usize, Refused<Option<Buffer>>> {
        let (receives, capacity) = match queue {
            ReceiveQueue::Shared(srq) => self.srqs[srq]
                .as_mut()
                .map(|it| (&mut it.0, it.1))
                .expect(STALE),
            ReceiveQueue::Own(qp) => match self.qp(qp) {
                QueuePair {
                    state: QpState::Reset,
                    ..
                } => {
                    return Err(Refused {
                        error: Error::InvalidState,
                        returned: None,
                    });
                }
                pair => (&mut pair.receives, pair.config.capacity.receives as usize),
            },
        };
        let before = receives.len();
        receives.extend(buffers.take(capacity - before));
        let count = receives.len() - before;
        if let ReceiveQueue::Own(qp) = queue
            && self.qp(qp).state == QpState::Error
        {
            self.fail(qp);
        }
        Ok(count)
    }

    fn send(
        &mut self,
        qp: usize,
        to: Option<Destination<'_, AddressVector>>,
        message: Part<Buffer>,
        _: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        if let Err(error) = self.admit(qp) {
            return Err(Refused {
                error,
                returned: message.buffer,
            });
        }
        self.transmit(qp, to, message.buffer[message.range.clone()].to_vec());
        self.post(qp, Operation::Send, Some(message), tag);
        Ok(())
    }

    fn send_gathered(
        &mut self,
        qp: usize,
        to: Option<Destination<'_, AddressVector>>,
        parts: &mut VecView<Part<Buffer>>,
        _: SendOptions,
        tag: Tag,
    ) -> Result<(), Error> {
        self.admit(qp)?;
        assert!(parts.len() <= self.qp(qp).config.capacity.gather.into());
        let bytes = parts.iter().flat_map(|it| &it.buffer[it.range.clone()]);
        self.transmit(qp, to, bytes.copied().collect());
        let mut parts = parts.drain(..);
        self.post(qp, Operation::Send, parts.next(), tag);
        self.qp(qp).extras.extend(parts.map(|it| (it.buffer, tag)));
        Ok(())
    }

    fn send_inline(
        &mut self,
        qp: usize,
        to: Option<Destination<'_, AddressVector>>,
        bytes: &[u8],
        _: SendOptions,
        tag: Tag,
    ) -> Result<(), Error> {
        self.admit(qp)?;
        assert!(bytes.len() <= self.qp(qp).config.capacity.inline.into());
        self.transmit(qp, to, bytes.to_vec());
        self.post(qp, Operation::Send, None, tag);
        Ok(())
    }

    fn write(
        &mut self,
        qp: usize,
        data: Option<Part<Buffer>>,
        _: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Option<Buffer>>> {
        match self.admit(qp) {
            Ok(()) => self.post(qp, Operation::Write, data, tag),
            Err(error) => {
                return Err(Refused {
                    error,
                    returned: data.map(|it| it.buffer),
                });
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        qp: usize,
        into: Part<Buffer>,
        _: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        self.used_rdma = true;
        match self.admit(qp) {
            Ok(()) => self.post(qp, Operation::Read, Some(into), tag),
            Err(error) => {
                return Err(Refused {
                    error,
                    returned: into.buffer,
                });
            }
        }
        Ok(())
    }

    fn poll(&mut self, cq: usize) -> Result<Option<Completion<Buffer>>, Error> {
        Ok(self.cqs[cq].as_mut().expect(STALE).0.pop_front())
    }

    fn drain(&mut self, qp: usize) -> Option<(Buffer, Tag)> {
        let pair = self.qps[qp].as_mut()?;
        let (waiting, _) = self.cqs[pair.config.send_cq].as_ref().expect(STALE);
        let unpolled = waiting
            .iter()
            .filter(|it| it.qpn == qpn(qp) && !it.operation.is_receive());
        let mut unfinished = pair.sends.iter().chain(unpolled);
        pair.extras
            .pop_front_if(|extra| unfinished.all(|it| it.tag != extra.1))
    }

    fn arm(&mut self, cq: usize, _: Notify) -> Result<(), Error> {
        self.cqs[cq].as_ref().map(drop).ok_or(Error::InvalidHandle)
    }
}
