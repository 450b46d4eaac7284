//! Turning send WQEs into request packets.

use tavor_hca::hw::control::QpStateCode as State;
use tavor_hca::hw::queue::{
    AtomicSegment, BindSegment, DatagramSegment, RemoteSegment, SendOpcode, WqeFlags, WqeHeader,
};
use tavor_ib::Psn;
use tavor_ib::packet::{AtomicEth, Operation, Reth};
use tavor_ib::verbs::Status;

use super::sends::{Request, Timer};
use super::{Kind, PACKETS_PER_TURN, Qp};
use crate::chip::engine::Engine;
use crate::fabric::{Context, Packet};

/// How many packets may await acknowledgement.
pub(super) const WINDOW: u64 = 256;
/// Half the space of PSNs: any more outstanding could not be told from duplicates.
const MAX_SPAN: u64 = 1 << 23;

pub(super) const HEADER: usize = size_of::<WqeHeader>();
const AFTER_REMOTE: usize = HEADER + size_of::<RemoteSegment>();

/// Where the list of a read or an atomic starts.
pub(super) fn sink_offset(request: &Request) -> usize {
    match request.opcode {
        Some(SendOpcode::Read) => AFTER_REMOTE,
        _ => AFTER_REMOTE + size_of::<AtomicSegment>(),
    }
}

impl Qp {
    /// Sends what it can, up to a turn's worth, and returns how much that was.
    #[inline]
    pub(super) fn send_requests(&mut self, engine: &mut Engine, cx: &mut Context<'_>) -> u32 {
        let mut sent = 0;
        while sent < PACKETS_PER_TURN && self.may_send() {
            match self.send_request(engine, cx, PACKETS_PER_TURN - sent) {
                Ok(count) => sent += count,
                Err(status) => {
                    // Completions keep their order, so a later request fails when it is the oldest.
                    self.sends.loaded = false;
                    if self.sends.current == 0 {
                        self.fail_send(engine, status);
                    }
                    break;
                }
            }
        }
        if self.sends.timer == Timer::Off && self.sends.next > self.sends.unacknowledged {
            self.await_response(engine, cx.now());
        }
        sent
    }

    /// Whether there is a current request, and nothing holds it back.
    #[inline]
    fn may_send(&self) -> bool {
        let sends = &self.sends;
        let Some(request) = sends.queue.get(sends.current) else {
            return false;
        };
        let running = match self.state {
            State::RTS => true,
            State::DRAINING => sends.current < sends.begun,
            _ => false,
        };
        let depth = 1 << self.context.requester.log_reads();
        let held = matches!(sends.timer, Timer::NotReady(_))
            || sends.next - sends.unacknowledged >= WINDOW
            || request.fence && sends.open_reads > 0
            || request.awaits_data() && sends.open_reads >= depth
            || matches!(request.opcode, Some(SendOpcode::Nop | SendOpcode::Bind))
                && sends.current > 0;
        running && !held && !self.doomed
    }

    /// Fetches and checks the current request, gives it its positions if it has none, and moves its
    /// list to the next packet.
    #[inline]
    fn load(&mut self, engine: &mut Engine) -> Result<(), Status> {
        use SendOpcode::*;
        let (sends, allowed) = (&mut self.sends, self.context.requester);
        let request = &mut sends.queue[sends.current];
        sends.wqe.load(engine, &sends.source, request.posted)?;
        let wqe = &mut sends.wqe;
        let length = match (request.opcode.ok_or(Status::LocalQpOperation)?, self.kind) {
            (Nop, _) => 0,
            (Send | SendImmediate, Kind::Ud) => {
                wqe.open_gather(HEADER + size_of::<DatagramSegment>())?
            }
            (Send | SendImmediate, _) => wqe.open_gather(HEADER)?,
            (Write | WriteImmediate, Kind::Rc | Kind::Uc) if allowed.write() => {
                wqe.open_gather(AFTER_REMOTE)?
            }
            (Read, Kind::Rc) if allowed.read() => wqe.open_scatter(sink_offset(request))?,
            (CompareSwap | FetchAdd, Kind::Rc) if allowed.atomic() => {
                let length = wqe.open_scatter(sink_offset(request))?;
                (length == 8).then_some(length).ok_or(Status::LocalLength)?
            }
            (Bind, Kind::Rc | Kind::Uc) => wqe.open_gather(HEADER + size_of::<BindSegment>())?,
            _ => return Err(Status::LocalQpOperation),
        };

        if sends.current < sends.begun {
            if length != request.length.into() {
                return Err(Status::LocalQpOperation);
            }
            wqe.skip((sends.next - request.first) as usize * self.mtu.bytes());
        } else {
            let (longest, connected) = match self.kind {
                Kind::Rc | Kind::Uc => (1 << self.context.sizes.log_message_bytes(), true),
                Kind::Ud => (self.mtu.bytes() as u64, false),
                Kind::Subnet | Kind::General => (self.mtu.bytes() as u64 + 128, false),
            };
            if length > longest {
                return Err(Status::LocalLength);
            }
            let packets = match request.opcode {
                Some(Nop | Bind) => 0,
                _ if connected => self.mtu.packets(length as u32),
                _ => 1,
            };
            let flags = WqeFlags::decode(wqe.get::<WqeHeader>(0).flags);
            let end = sends.next + u64::from(packets);
            if end - sends.unacknowledged > MAX_SPAN {
                // This only holds it back: it fits once it is the oldest.
                return Err(Status::LocalLength);
            }
            request.signal = flags.signal || allowed.signal_all();
            request.length = length as u32;
            (request.first, request.end) = (sends.next, end);
            sends.begun += 1;
        }
        sends.loaded = true;
        Ok(())
    }

    /// Sends at least one packet of the current request and at most `most`, and returns how many.
    #[inline]
    fn send_request(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        most: u32,
    ) -> Result<u32, Status> {
        if !self.sends.loaded {
            self.load(engine)?;
        }
        let request = self.sends.queue[self.sends.current];
        if let count @ 1.. = self.send_middles(engine, cx, &request, most) {
            return Ok(count);
        }
        match (request.opcode, self.kind) {
            (Some(SendOpcode::Nop), _) => {}
            (Some(SendOpcode::Bind), _) => {
                let bind = self.sends.wqe.get(HEADER);
                engine
                    .memory
                    .bind(self.sends.source.pd, &bind)
                    .ok_or(Status::Bind)?;
            }
            (_, Kind::Rc | Kind::Uc) => self.send_packet(engine, cx, &request, most == 1)?,
            (_, Kind::Ud) => self.send_datagram(engine, cx, &request)?,
            (_, Kind::Subnet | Kind::General) => self.send_raw(engine, cx, &request)?,
        }

        let sends = &mut self.sends;
        sends.next = match request.awaits_data() {
            true => request.end,
            false => request.end.min(sends.next + 1),
        };
        sends.unsent = sends.unsent.max(sends.next);
        let finished = sends.next == request.end;
        if finished {
            sends.open_reads += u32::from(request.awaits_data());
            (sends.current, sends.loaded) = (sends.current + 1, false);
        }
        if self.kind != Kind::Rc || request.first == request.end {
            sends.unacknowledged = sends.next;
            if finished {
                self.finish_send(engine);
            }
        }
        Ok(1)
    }

    /// Sends the next packet of a request on a connection.
    #[inline]
    fn send_packet(
        &mut self,
        engine: &mut Engine,
        cx: &mut Context<'_>,
        request: &Request,
        ends_turn: bool,
    ) -> Result<(), Status> {
        use SendOpcode::*;
        let (wqe, position) = (&self.sends.wqe, self.sends.next);
        let first = position == request.first;
        let last = position + 1 == request.end || request.awaits_data();
        let operation = match request.opcode {
            Some(Read) => Operation::ReadRequest,
            Some(CompareSwap) => Operation::CompareSwap,
            Some(FetchAdd) => Operation::FetchAdd,
            Some(code @ (Write | WriteImmediate)) => Operation::write(first, last, code != Write),
            code => Operation::send(first, last, code != Some(Send)),
        };
        let done = (position - request.first) as u32 * self.mtu.bytes() as u32;
        let left = request.length - done;
        let header: WqeHeader = wqe.get(0);
        let remote = || wqe.get::<RemoteSegment>(HEADER).memory();

        let mut headers = self.to_peer(engine, operation, Psn::new(position as u32));
        // Whenever the stream may pause, an acknowledgement must be on its way.
        let fills_window = position + 1 - self.sends.unacknowledged >= WINDOW;
        let ask = self.kind == Kind::Rc && (last || ends_turn || fills_window);
        let takes_receive = operation.is_send() && last || operation.has_immediate();
        let solicited = takes_receive && WqeFlags::decode(header.flags).solicited;
        headers.bth = headers.bth.with_ack_request(ask).with_solicited(solicited);
        headers.immediate = operation.has_immediate().then_some(header.immediate.get());
        if operation.has_reth() {
            let address = remote().address.wrapping_add(done.into());
            headers.reth = Some(Reth::new(address, remote().key, left));
        } else if operation.is_atomic() {
            let operands: AtomicSegment = wqe.get(AFTER_REMOTE);
            let (swap, compare) = (operands.swap_or_add.get(), operands.compare.get());
            headers.atomic = Some(AtomicEth::new(
                remote().address,
                remote().key,
                swap,
                compare,
            ));
        }

        let length = match request.awaits_data() {
            true => 0,
            false => self.mtu.bytes().min(left as usize),
        };
        let (mut packet, sends) = (Packet::new(&headers, length), &mut self.sends);
        sends
            .wqe
            .gather(engine, &sends.source, packet.new_payload(length))?;
        engine.transmit(cx, self.port(), packet);
        Ok(())
    }
}
