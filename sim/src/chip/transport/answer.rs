//! What a reliable responder sends: read data, atomic results, ACKs and NAKs, in PSN order.

use tavor_hca::hw::control::EventType;
use tavor_ib::Psn;
use tavor_ib::packet::{Aeth, AtomicEth, Msn, Operation, Reth, Syndrome, View};
use tavor_ib::verbs::Status;

use super::responder::{ACK, Fault};
use super::{PACKETS_PER_TURN, Qp};
use crate::chip::engine::Engine;
use crate::chip::memory::Right;
use crate::fabric::{Context, Packet};

#[derive(Clone, Copy)]
enum Content {
    Read(Reth),
    /// The word as it was, kept so that a duplicate does not run again.
    Atomic(u64),
}

/// A read or an atomic on record.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    first: Psn,
    packets: u32,
    messages: Msn,
    /// What the packets from `start` on carry; a duplicate read may ask for only a tail.
    content: Content,
    start: u32,
    next: u32,
    /// Its last packet has gone at least once, so its place may be taken.
    answered: bool,
}

impl Answer {
    fn is_pending(&self) -> bool {
        self.next < self.packets
    }
}

impl Engine {
    /// Converts a number to the host's byte order, or back.
    pub(super) fn host_order(&self) -> fn(u64) -> u64 {
        match self.layout.flags.big_endian() {
            true => u64::to_be,
            false => u64::to_le,
        }
    }
}

impl Qp {
    pub(super) fn accept_read_or_atomic(
        &mut self,
        engine: &mut Engine,
        packet: &View<'_>,
    ) -> Result<(), Fault> {
        let (responder, allowed) = (&mut self.responder, self.context.responder);
        while responder.answers.len() >> allowed.log_reads() != 0 {
            let oldest = responder.answers.pop_front_if(|oldest| oldest.answered);
            responder.unanswered -= usize::from(oldest.ok_or(Fault::Invalid)?.is_pending());
        }
        let (content, packets) = match (packet.reth(), packet.atomic()) {
            (Some(read), _) if allowed.read() => {
                (Content::Read(read), self.check_read(engine, read)?)
            }
            (_, Some(atomic)) if allowed.atomic() => {
                let swap = packet.operation == Some(Operation::CompareSwap);
                (Content::Atomic(self.run_atomic(engine, atomic, swap)?), 1)
            }
            _ => return Err(Fault::Invalid),
        };
        let responder = &mut self.responder;
        responder.messages = responder.messages.next();
        responder.answers.push_back(Answer {
            first: responder.expected,
            packets,
            messages: responder.messages,
            content,
            start: 0,
            next: 0,
            answered: false,
        });
        responder.expected += packets;
        responder.unanswered += 1;
        // The response acknowledges everything before it.
        responder.owed = None;
        self.wake(engine);
        Ok(())
    }

    /// How many packets answer a read, if it is allowed.
    fn check_read(&self, engine: &Engine, read: Reth) -> Result<u32, Fault> {
        let access = self.remote(read.key(), Right::RemoteRead);
        match read.length() {
            0x8000_0001.. => Err(Fault::Invalid),
            length @ 1.. if !engine.memory.allows(access, read.address(), length.into()) => {
                Err(Fault::Access)
            }
            length => Ok(self.mtu.packets(length)),
        }
    }

    fn run_atomic(&self, engine: &mut Engine, atomic: AtomicEth, swap: bool) -> Result<u64, Fault> {
        if !atomic.address().is_multiple_of(8) {
            return Err(Fault::Invalid);
        }
        let order = engine.host_order();
        let decode = |word| order(u64::from_ne_bytes(word));
        let encode = |value| order(value).to_ne_bytes();
        let change = |word| match decode(word) {
            old if !swap => encode(old.wrapping_add(atomic.swap_or_add())),
            old if old == atomic.compare() => encode(atomic.swap_or_add()),
            _ => word,
        };
        let (access, memory) = (self.remote(atomic.key(), Right::Atomic), &mut engine.memory);
        let bus = memory.locate(access, atomic.address(), 8);
        let old = bus.and_then(|bus| memory.update_bus(bus, &change));
        engine
            .log
            .transfer(self.object(), old)
            .map(decode)
            .ok_or(Fault::Access)
    }

    /// Answers a request again, without disturbing the message in progress.
    #[cold]
    pub(super) fn accept_duplicate(&mut self, engine: &mut Engine, packet: &View<'_>) {
        if packet
            .operation
            .is_some_and(|operation| operation.is_send() || operation.is_write())
        {
            if packet.bth.ack_request() && self.responder.owed.is_none() {
                self.owe(engine, ACK);
            }
            return;
        }
        let tail = packet
            .reth()
            .map(|read| (read, self.check_read(engine, read)));
        let offset_in = |answer: &Answer| (packet.bth.psn() - answer.first.get()).get();
        let mut answers = self.responder.answers.iter_mut().rev();
        let Some(answer) = answers.find(|answer| offset_in(answer) < answer.packets) else {
            return;
        };
        let offset = offset_in(answer);
        match (answer.content, tail) {
            (Content::Read(_), Some((read, Ok(packets)))) if packets == answer.packets - offset => {
                answer.content = Content::Read(read);
            }
            (Content::Atomic(_), _) if packet.atomic().is_some() => {}
            _ => return,
        }
        self.responder.unanswered += usize::from(!answer.is_pending());
        (answer.start, answer.next) = (offset, offset);
        self.wake(engine);
    }

    /// Sends up to a turn's worth of responses, and returns how many.
    #[inline]
    pub(super) fn send_answers(&mut self, engine: &mut Engine, cx: &mut Context<'_>) -> u32 {
        let (mut sent, mut index) = (0, 0);
        while self.responder.unanswered > 0 && sent < PACKETS_PER_TURN {
            let answer = self.responder.answers[index];
            if !answer.is_pending() {
                index += 1;
                continue;
            }
            sent += 1;
            if let Some(packet) = self.next_response(engine, &answer) {
                engine.transmit(cx, self.port(), packet);
                let answer = &mut self.responder.answers[index];
                answer.next += 1;
                answer.answered |= !answer.is_pending();
                self.responder.unanswered -= usize::from(!answer.is_pending());
            } else {
                // The region went away while it was being read.
                self.responder.stop();
                self.responder.expected = answer.first + answer.next;
                self.refuse(engine, Fault::Access);
            }
        }
        if self.responder.owed.is_some() {
            self.send_owed(engine, cx);
        }
        sent
    }

    fn next_response(&self, engine: &mut Engine, answer: &Answer) -> Option<Packet> {
        let (psn, aeth) = (answer.first + answer.next, Aeth::new(ACK, answer.messages));
        let read = match answer.content {
            Content::Read(read) => read,
            Content::Atomic(original) => {
                let mut headers = self.to_peer(engine, Operation::AtomicAcknowledge, psn);
                (headers.aeth, headers.original) = (Some(aeth), Some(original));
                return Some(Packet::new(&headers, 0));
            }
        };
        let (first, last) = (
            answer.next == answer.start,
            answer.next + 1 == answer.packets,
        );
        let mut headers = self.to_peer(engine, Operation::read_response(first, last), psn);
        headers.aeth = (first || last).then_some(aeth);
        let done = (answer.next - answer.start) as usize * self.mtu.bytes();
        let length = self.mtu.bytes().min(read.length() as usize - done);
        let mut packet = Packet::new(&headers, length);
        let access = self.remote(read.key(), Right::RemoteRead);
        let address = read.address().wrapping_add(done as u64);
        let result = engine
            .memory
            .read(access, address, packet.new_payload(length));
        engine.log.transfer(self.object(), result)?;
        Some(packet)
    }

    /// Sends the ACK or NAK that is owed, unless responses must go first.
    #[inline]
    pub(crate) fn send_owed(&mut self, engine: &mut Engine, cx: &mut Context<'_>) {
        let responder = &mut self.responder;
        let Some(syndrome) = responder.owed.take_if(|_| responder.unanswered == 0) else {
            return;
        };
        let psn = responder.expected - u32::from(matches!(syndrome, Syndrome::Ack(_)));
        let mut headers = self.to_peer(engine, Operation::Acknowledge, psn);
        headers.aeth = Some(Aeth::new(syndrome, self.responder.messages));
        engine.transmit(cx, self.port(), Packet::new(&headers, 0));

        let (event, status) = match self.responder.fatal {
            None => return,
            Some(Fault::Receive(status)) => (None, status),
            Some(Fault::Access) => (Some(EventType::ACCESS_VIOLATION), Status::Flushed),
            Some(_) => (Some(EventType::INVALID_REQUEST), Status::Flushed),
        };
        if let Some(event) = event {
            self.raise(engine, event);
        }
        self.fail(engine, Status::Flushed, status);
    }
}
