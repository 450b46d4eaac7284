//! Carrying out the requests that arrive on a connection.

use std::collections::VecDeque;

use tavor_hca::hw::control::{EventType, QpStateCode as State};
use tavor_hca::hw::queue::CqeSuccess;
use tavor_ib::packet::{Credits, Msn, Nak, Operation, Reth, Syndrome, View};
use tavor_ib::verbs::Status;
use tavor_ib::{Psn, RemoteKey};

use super::answer::Answer;
use super::datagram::source_of;
use super::{Kind, Qp};
use crate::chip::engine::Engine;
use crate::chip::memory::{Access, Right};
use crate::fabric::Packets;

/// The chip may promise receives, but need not: without a promise the peer relies on RNR NAKs.
pub(super) const ACK: Syndrome = Syndrome::Ack(Credits::UNLIMITED);

/// The message whose last packet has yet to come.
#[derive(Clone, Copy, Default)]
pub(super) enum Message {
    #[default]
    None,
    Send,
    Write {
        target: Reth,
        done: u32,
    },
}

/// Why a request was not carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    NotReady,
    Invalid,
    Access,
    /// The receive WQE ends with this status.
    Receive(Status),
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        Self::Receive(status)
    }
}

#[derive(Default)]
pub(super) struct Responder {
    pub expected: Psn,
    pub messages: Msn,
    pub message: Message,
    /// The reads and atomics on record, oldest first.
    pub answers: VecDeque<Answer>,
    /// How many of `answers` have packets to send.
    pub unanswered: usize,
    /// The ACK or NAK to send once those have gone.
    pub owed: Option<Syndrome>,
    /// What fails the queue pair once its NAK has gone.
    pub fatal: Option<Fault>,
    /// A NAK stands, so packets ahead of the expected one draw no other.
    silent: bool,
    established: bool,
}

impl Responder {
    pub(super) fn stop(&mut self) {
        self.answers.clear();
        (self.unanswered, self.owed, self.fatal) = (0, None, None);
    }
}

impl Qp {
    #[inline]
    pub(super) fn accept_request(
        &mut self,
        engine: &mut Engine,
        packet: &View<'_>,
        behind: &mut Packets<'_>,
    ) {
        if self.kind == Kind::Uc {
            return self.accept_unreliable(engine, packet);
        }
        let responder = &mut self.responder;
        let distance = packet.bth.psn().since(responder.expected);
        if responder.fatal.is_some() {
            return;
        }
        if distance < 0 {
            return self.accept_duplicate(engine, packet);
        }
        if distance > 0 {
            if !std::mem::replace(&mut responder.silent, true) {
                self.owe(engine, Syndrome::Nak(Nak::Sequence));
            }
            return;
        }
        // A NAK that has not left yet is overtaken, but may have stood in for an ACK.
        responder.owed = responder.owed.and(Some(ACK));
        responder.silent = false;
        self.establish(engine);
        let result = match packet.operation {
            Some(operation) => self.execute(engine, operation, packet),
            None => Err(Fault::Invalid),
        };
        match (result, self.responder.message) {
            (Err(fault), _) => self.refuse(engine, fault),
            (Ok(()), Message::None) => {}
            (Ok(()), _) if behind.len() == 0 || packet.grh.is_some() => {}
            (Ok(()), _) => self.accept_middles(engine, packet, behind),
        }
    }

    fn accept_unreliable(&mut self, engine: &mut Engine, packet: &View<'_>) {
        let Some(operation) = packet.operation else {
            return;
        };
        if operation.is_first() || packet.bth.psn() != self.responder.expected {
            self.responder.message = Message::None;
        }
        self.responder.expected = packet.bth.psn();
        self.establish(engine);
        if let Err(fault) = self.execute(engine, operation, packet) {
            self.responder.message = Message::None;
            if let Fault::Receive(status) = fault {
                self.fail_receive(engine, status);
            }
        }
    }

    #[inline]
    fn establish(&mut self, engine: &mut Engine) {
        if self.state == State::RTR && !std::mem::replace(&mut self.responder.established, true) {
            self.raise(engine, EventType::ESTABLISHED);
        }
    }

    #[inline]
    pub(super) fn owe(&mut self, engine: &mut Engine, syndrome: Syndrome) {
        if self.responder.owed.replace(syndrome).is_none() {
            engine.schedule.owing.push(self.number);
        }
    }

    /// Owes the NAK for the expected packet.
    #[cold]
    pub(super) fn refuse(&mut self, engine: &mut Engine, fault: Fault) {
        let syndrome = match fault {
            Fault::NotReady => Syndrome::ReceiverNotReady(self.context.expected.rnr_timer()),
            Fault::Invalid | Fault::Receive(Status::LocalLength) => {
                Syndrome::Nak(Nak::InvalidRequest)
            }
            Fault::Access => Syndrome::Nak(Nak::RemoteAccess),
            Fault::Receive(_) => Syndrome::Nak(Nak::RemoteOperation),
        };
        self.responder.silent = true;
        self.responder.fatal = Some(fault).filter(|&fault| fault != Fault::NotReady);
        self.owe(engine, syndrome);
    }

    #[inline]
    pub(super) fn remote(&self, key: RemoteKey, right: Right) -> Access {
        let (key, pd) = (key.0, self.sends.source.pd);
        Access { key, pd, right }
    }

    /// Carries out the expected packet.
    #[inline]
    fn execute(
        &mut self,
        engine: &mut Engine,
        operation: Operation,
        packet: &View<'_>,
    ) -> Result<(), Fault> {
        let (first, last, mtu) = (operation.is_first(), operation.is_last(), self.mtu.bytes());
        let in_order = match self.responder.message {
            Message::None if !(operation.is_send() || operation.is_write()) => {
                return match packet.payload {
                    [] => self.accept_read_or_atomic(engine, packet),
                    _ => Err(Fault::Invalid),
                };
            }
            Message::None => first,
            Message::Send => operation.is_send() && !first,
            Message::Write { .. } => operation.is_write() && !first,
        };
        let shortest = if last { usize::from(!first) } else { mtu };
        if !in_order || !(shortest..=mtu).contains(&packet.payload.len()) {
            return Err(Fault::Invalid);
        }

        let (message, length) = if operation.is_send() {
            if first && !self.begin_receive(engine)? {
                return Err(Fault::NotReady);
            }
            self.receiver.store(engine, packet.payload)?;
            (Message::Send, self.receiver.length)
        } else {
            self.write(engine, operation, packet.reth(), packet.payload)?
        };

        let responder = &mut self.responder;
        responder.expected += 1;
        responder.message = if last { Message::None } else { message };
        if last {
            responder.messages = responder.messages.next();
        }
        if last && (operation.is_send() || operation.has_immediate()) {
            let done = CqeSuccess {
                opcode: packet.bth.opcode().0,
                immediate: packet.immediate().unwrap_or(0),
                length,
                source: source_of(engine.port(self.port()), packet),
            };
            self.finish_receive(engine, done, packet.bth.solicited());
        }
        if packet.bth.ack_request() && self.kind == Kind::Rc {
            self.owe(engine, ACK);
        }
        Ok(())
    }

    /// Stores a packet of an RDMA write. Returns the message, and its length so far.
    #[inline]
    fn write(
        &mut self,
        engine: &mut Engine,
        operation: Operation,
        reth: Option<Reth>,
        payload: &[u8],
    ) -> Result<(Message, u32), Fault> {
        let (target, before) = match (self.responder.message, reth) {
            (Message::Write { target, done }, _) => (target, done),
            (_, Some(target)) if self.context.responder.write() => (target, 0),
            _ => return Err(Fault::Invalid),
        };
        let (length, done) = (target.length(), before + payload.len() as u32);
        if length > 1 << 31 || done > length || operation.is_last() != (done == length) {
            return Err(Fault::Invalid);
        }
        let access = self.remote(target.key(), Right::RemoteWrite);
        let whole = || {
            engine
                .memory
                .allows(access, target.address(), length.into())
        };
        if operation == Operation::WriteFirst && !whole() {
            return Err(Fault::Access);
        }
        let address = target.address().wrapping_add(before.into());
        let written = engine.memory.write(access, address, payload);
        engine
            .log
            .transfer(self.object(), written)
            .ok_or(Fault::Access)?;
        if operation.has_immediate() && !self.begin_receive(engine)? {
            return Err(Fault::NotReady);
        }
        Ok((Message::Write { target, done }, done))
    }
}
