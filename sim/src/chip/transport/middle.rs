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
use super::{Kind, Qp};
use crate::chip::engine::Engine;
use crate::chip::memory::{Extent, Right};
use crate::fabric::{Context, Packet, Packets};

const HEADERS: usize = Lrh::LEN + Bth::LEN;
/// All of them but the word with the PSN and the request for an acknowledgement.
const CONSTANT: usize = HEADERS - size_of::<u32>();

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
        let headers = self.to_peer(engine, operation, Psn::new(0));
        let (port, mtu, reliable) = (self.port(), self.mtu.bytes(), self.kind == Kind::Rc);
        let (pattern, sends) = (Packet::new(&headers, mtu), &mut self.sends);
        let wanted = (end - sends.next) as usize * mtu;
        let mut extent = (sends.wqe).ahead(engine, &sends.source, Right::LocalRead, wanted);

        let mut packets = std::mem::take(&mut engine.schedule.middles);
        let mut position = sends.next;
        while let Some(address) = extent.take(mtu) {
            let bth = headers.bth.with_psn(Psn::new(position as u32));
            let bth = bth.with_ack_request(reliable && position + 1 == pause);
            let read = |payload: &mut [u8]| engine.memory.read_host(address, payload);
            let Ok(packet) = pattern.imitate(bth, mtu, read) else {
                break;
            };
            packets.push(packet);
            position += 1;
        }
        let count = packets.len();
        engine.transmit_all(
            cx,
            port,
            (pattern.lrh(), pattern.wire_len()),
            packets.drain(..),
        );
        engine.schedule.middles = packets;

        sends.wqe.skip(count * mtu);
        (sends.next, sends.unsent) = (position, sends.unsent.max(position));
        if !reliable {
            sends.unacknowledged = position;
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
        let wanted = behind.len() * self.mtu.bytes();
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
    fn accept_run(
        &mut self,
        engine: &mut Engine,
        operation: Operation,
        previous: &View<'_>,
        behind: &mut Packets<'_>,
        mut extent: Extent,
    ) -> usize {
        let (mtu, mut expected) = (self.mtu.bytes(), [0; HEADERS]);
        let bth = previous
            .bth
            .with_opcode(Opcode::new(Service::Rc, operation));
        Headers::new(*previous.lrh, bth).emit(mtu, &mut expected);
        let (mut psn, mut count, mut asked) = (self.responder.expected, 0, false);
        for packet in behind.clone() {
            if let Some((headers, rest)) = packet.bytes().split_first_chunk::<HEADERS>()
                && headers[..CONSTANT] == expected[..CONSTANT]
                && let Ok((_, bth)) = Bth::ref_from_suffix(headers)
                && bth.psn() == psn
                && let Some((address, payload)) = extent.take(mtu).zip(rest.get(..mtu))
                && engine.memory.write_host(address, payload).is_ok()
            {
                (psn, count, asked) = (psn + 1, count + 1, asked | bth.ack_request());
            } else {
                break;
            }
        }
        behind.pass(count);
        self.responder.expected = psn;
        if asked {
            self.owe(engine, ACK);
        }
        count * mtu
    }
}
