//! The middle of a long message, whose packets differ only in their PSNs.
//!
//! They are nearly all of a stream's packets. So the sender works their headers out once a turn, the
//! receiver compares each with those of a packet that has just passed every check, and both check a
//! key once for the bytes that lie together on the bus. A packet that needs any more than that, or
//! that fails, is left to the general path.

use tavor_hca::hw::queue::SendOpcode;
use tavor_ib::Psn;
use tavor_ib::packet::{Bth, Headers, Lrh, Opcode, Operation, View};
use tavor_ib::verbs::Service;
use zerocopy::FromBytes;

use super::request::WINDOW;
use super::responder::{ACK, Message};
use super::sends::Request;
use super::{Kind, PACKETS_PER_TURN, Qp};
use crate::chip::engine::Engine;
use crate::chip::memory::{Extent, Right};
use crate::fabric::{Cargo, Context, Packets, Train};

const LONGEST_RUN: usize = PACKETS_PER_TURN as usize;
const HEADERS: usize = Lrh::LEN + Bth::LEN;
/// All of them but the word with the PSN and the request for an acknowledgement.
const CONSTANT: usize = HEADERS - size_of::<u32>();

/// The payloads of a run of packets.
type Run<T> = heapless::Vec<T, LONGEST_RUN>;

impl Qp {
    /// Sends up to `most` middle packets of `request`, which is loaded, and returns how many.
    #[inline(always)]
    pub(super) fn send_middles(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        request: &Request,
        most: u32,
    ) -> u32 {
        let next = self.sends.next;
        let operation = match request.opcode {
            _ if next == request.first || next + 1 >= request.end => return 0,
            Some(SendOpcode::Send | SendOpcode::SendImmediate) => Operation::SendMiddle,
            Some(SendOpcode::Write | SendOpcode::WriteImmediate) => Operation::WriteMiddle,
            _ => return 0,
        };
        let pause = (next + u64::from(most)).min(self.sends.unacknowledged + WINDOW);
        self.send_run(engine, cx, operation, pause.min(request.end - 1), pause)
    }

    /// Sends packets up to the position `end`. The stream will stop for a while at `pause`.
    #[inline(never)]
    fn send_run(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        operation: Operation,
        end: u64,
        pause: u64,
    ) -> u32 {
        let (mtu, sends) = (self.mtu.bytes(), &mut self.sends);
        let (first, wanted) = (sends.next, (end - sends.next) as usize * mtu);
        let extent = (sends.wqe).ahead(engine, &sends.source, Right::LocalRead, wanted);
        let count = extent.length >> mtu.trailing_zeros();
        if count == 0 {
            return 0;
        }
        let (end, reliable) = (first + count as u64, self.kind == Kind::Rc);
        let headers = self.to_peer(engine, operation, Psn::new(0));
        let bths = (0..count).map(|index| {
            let position = first + index as u64;
            let bth = headers.bth.with_psn(Psn::new(position as u32));
            bth.with_ack_request(reliable && position + 1 == pause)
        });
        let mut train = Train::new(&headers, mtu, bths);
        let mut payloads: Run<_> = train.payloads().collect();
        if engine.memory.read_extent(extent, &mut payloads).is_err() {
            return 0;
        }
        drop(payloads);
        engine.transmit_cargo(cx, self.port(), Cargo::Train(train));

        let sends = &mut self.sends;
        sends.wqe.skip(count * mtu);
        (sends.next, sends.unsent) = (end, sends.unsent.max(end));
        if !reliable {
            sends.unacknowledged = end;
        }
        count as u32
    }

    /// Carries out the middle packets that come in sequence `behind` one that a reliable connection
    /// has just carried out.
    #[inline(never)]
    pub(super) fn accept_middles(
        &mut self,
        engine: &mut Engine,
        previous: &View<'_>,
        behind: &mut Packets<'_>,
    ) {
        let wanted = behind.len().min(LONGEST_RUN) * self.mtu.bytes();
        match self.responder.message {
            Message::None => {}
            Message::Send => {
                let extent = self.receiver.ahead(engine, wanted);
                let stored =
                    self.accept_run(engine, Operation::SendMiddle, previous, behind, extent);
                self.receiver
                    .skip(stored)
                    .expect("the extent is within the buffer");
            }
            Message::Write { target, done } => {
                let access = self.remote(target.key(), Right::RemoteWrite);
                let address = target.address().wrapping_add(done.into());
                // The last packet must have something left to carry.
                let wanted = wanted.min((target.length() - done - 1) as usize);
                let extent = engine.memory.extent(access, address, wanted);
                let stored =
                    self.accept_run(engine, Operation::WriteMiddle, previous, behind, extent);
                let done = done + stored as u32;
                self.responder.message = Message::Write { target, done };
            }
        }
    }

    /// Stores payloads in `extent`, and returns their bytes.
    #[inline(never)]
    fn accept_run<'a>(
        &mut self,
        engine: &mut Engine,
        operation: Operation,
        previous: &View<'_>,
        behind: &mut Packets<'a>,
        extent: Extent,
    ) -> usize {
        let (mtu, mut expected) = (self.mtu.bytes(), [0; HEADERS]);
        let bth = previous
            .bth
            .with_opcode(Opcode::new(Service::Rc, operation));
        Headers::new(*previous.lrh, bth).emit(mtu, &mut expected);
        let (mut payloads, mut rest) = (Run::new(), behind.clone());
        let (mut psn, mut asked) = (self.responder.expected, false);
        let mut in_sequence = |packet: &'a [u8]| {
            let (headers, body) = packet.split_first_chunk::<HEADERS>()?;
            let bth = Bth::ref_from_suffix(headers).ok()?.1;
            (headers[..CONSTANT] == expected[..CONSTANT] && bth.psn() == psn).then_some(())?;
            payloads.push(body.get(..mtu)?).ok()?;
            (psn, asked) = (psn + 1, asked | bth.ack_request());
            Some(())
        };
        for _ in 0..extent.length >> mtu.trailing_zeros() {
            if rest.next_map(&mut in_sequence).is_none() {
                break;
            }
        }
        if payloads.is_empty() || engine.memory.write_extent(extent, &payloads).is_err() {
            return 0;
        }
        (*behind, self.responder.expected) = (rest, psn);
        if asked {
            self.owe(engine, ACK);
        }
        payloads.len() * mtu
    }
}
