//! From an Ethernet frame to a posted send.

use core::num::NonZeroU16;

use tavor_ib::verbs::{self, Completion, Control, Destination, Part, SendOptions, Status, Tag};

use super::buffers::{DATAGRAM_SEND, GATHERED, SEND_PACKET};
use super::engine::Engine;
use super::pending::Outgoing;
use super::way::{By, Need, Obstacle, Way};
use super::wire::split::{self, Piece};
use super::wire::{ETHERNET_HEADER, EtherType, EthernetHeader, IPOIB_HEADER, IpoibHeader};
use super::wire::{read, tcp, write};
use super::{Config, Loss};
use crate::Context;
use crate::tools::Key;

/// Where an outgoing frame starts in its buffer.
pub(super) const SEND_FRAME: usize = SEND_PACKET - ETHERNET_HEADER;

/// What a post needs to know.
pub(super) struct Aim<'a, D: Control> {
    pub(super) qp: D::Qp,
    pub(super) to: Option<Destination<'a, D::Address>>,
    pub(super) tag: Tag,
}

impl<D: Control> Engine<'_, D> {
    /// The longest frame that is taken.
    #[inline]
    pub(super) fn longest_frame(&self, is_large_send: bool) -> usize {
        match is_large_send && self.config.large_send {
            true => ETHERNET_HEADER + Config::LARGE_SEND,
            false => ETHERNET_HEADER + self.config.mtu(),
        }
    }

    /// Lends a buffer for a frame of `length` bytes, which is to start at [`SEND_FRAME`].
    #[inline]
    pub(super) fn frame_buffer(
        &mut self,
        length: usize,
        is_large: bool,
    ) -> Result<D::Buffer, Loss> {
        let buffer = match length.checked_sub(ETHERNET_HEADER) {
            None => Err(Loss::MalformedFrame),
            Some(_) if length > self.longest_frame(is_large) => Err(Loss::TooLong),
            Some(packet) => self.queues.pools.take(packet).ok_or(Loss::Congested),
        };
        buffer.map_err(|loss| self.counters.lose(loss))
    }

    /// Sends the frame in a buffer from [`Engine::frame_buffer`].
    #[inline]
    pub(super) fn send_frame(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        buffer: D::Buffer,
        length: usize,
        segment_size: Option<NonZeroU16>,
    ) -> Result<(), Loss> {
        let Some(header) = read::<EthernetHeader>(&buffer, SEND_FRAME) else {
            return self.discard(buffer, Loss::MalformedFrame);
        };
        let length = length.saturating_sub(ETHERNET_HEADER);
        let mut packet = Outgoing::new(buffer, header.kind, length, segment_size);
        let bytes = packet.buffer.get_mut(SEND_PACKET..).unwrap_or_default();
        match self.outbound(
            cx,
            header.destination,
            bytes,
            &mut packet.heading,
            segment_size.is_some(),
        ) {
            Ok(()) => self.dispatch(cx, packet, true),
            Err(loss) => self.discard(packet.buffer, loss),
        }
    }

    pub(super) fn discard(&mut self, buffer: D::Buffer, why: Loss) -> Result<(), Loss> {
        self.queues.pools.put(buffer);
        Err(self.counters.lose(why))
    }

    /// Posts a packet, whole or in pieces, or drops it, or leaves it to wait.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        mut packet: Outgoing<D::Buffer>,
        is_new: bool,
    ) -> Result<(), Loss> {
        let obstacle = loop {
            let way = match &self.way(cx, &packet.heading) {
                Ok(_) if self.pending.ahead(&packet.heading.next_hop, 1) > 0 => {
                    break Need::Room.into();
                }
                Ok(way) => *way,
                Err(obstacle) => break *obstacle,
            };
            if packet.heading.is_opening
                && let Some((bytes, ip)) = packet.ip()
            {
                tcp::clamp(bytes, &ip, way.mtu);
            }
            let (kind, length) = (packet.heading.kind, packet.heading.length);
            if length <= way.mtu && !packet.progress.must_cut() {
                match self.post(cx.device, &way, packet.buffer, kind, length) {
                    Ok(()) => return Ok(()),
                    Err((obstacle, buffer)) => {
                        packet.buffer = buffer;
                        break obstacle;
                    }
                }
            }
            match self.post_piece(cx.device, &way, &mut packet) {
                Ok(false) => {}
                Ok(true) => {
                    self.counters.cut = self.counters.cut.wrapping_add(1);
                    self.queues.pools.put(packet.buffer);
                    return Ok(());
                }
                Err(obstacle) => break obstacle,
            }
        };
        match obstacle {
            Obstacle::Wait(need) => self.hold(cx, packet, need, is_new),
            Obstacle::Drop(loss) => self.discard(packet.buffer, loss),
        }
    }

    /// Posts the next segment or fragment of a packet, and says whether it was the last.
    #[inline(never)]
    fn post_piece(
        &mut self,
        device: &mut D,
        way: &Way,
        packet: &mut Outgoing<D::Buffer>,
    ) -> Result<bool, Obstacle> {
        let (kind, mut progress) = (packet.heading.kind, packet.progress);
        let (bytes, ip) = packet.ip().ok_or(Loss::TooLong)?;
        if progress.segment_size.is_some() && !split::is_segmentable(bytes, &ip) {
            return Err(Obstacle::Drop(Loss::MalformedFrame));
        }
        progress.name(&mut self.pending.identifier);
        let piece = Piece::next(bytes, &ip, &progress, way.mtu).ok_or(Loss::TooLong)?;
        let buffer = self.queues.pools.take(piece.length());
        let mut buffer = buffer.ok_or(Need::Room)?;
        let out = buffer.get_mut(SEND_PACKET..).unwrap_or_default();
        let posted = match piece.emit(bytes, ip, &progress, out) {
            Some(()) => self.post(device, way, buffer, kind, piece.length()),
            None => Err((Obstacle::Drop(Loss::MalformedFrame), buffer)),
        };
        if let Err((obstacle, buffer)) = posted {
            self.queues.pools.put(buffer);
            return Err(obstacle);
        }
        progress.advance(&piece);
        packet.progress = progress;
        Ok(piece.is_last)
    }

    #[inline]
    fn post(
        &mut self,
        device: &mut D,
        way: &Way,
        mut buffer: D::Buffer,
        kind: EtherType,
        length: usize,
    ) -> Result<(), (Obstacle, D::Buffer)> {
        let range = SEND_PACKET - IPOIB_HEADER..SEND_PACKET + length;
        write(&mut buffer, range.start, &IpoibHeader::from(kind));
        let Some(aim) = self.aim(way) else {
            return Err((Obstacle::Drop(Loss::SendFailed), buffer));
        };
        let message = Part { buffer, range };
        match device.send(aim.qp, aim.to, message, SendOptions::default(), aim.tag) {
            Ok(()) => self.posted(way),
            Err(refused) => return Err((self.refused(way, refused.error), refused.returned)),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn aim(&mut self, way: &Way) -> Option<Aim<'_, D>> {
        let &Way { key, qpn, .. } = way;
        let handle = match way.by {
            By::Route => self.routes.table.get_mut(key)?.handle.as_mut()?,
            By::Group => &mut self.groups.table.get_mut(key)?.joined.as_mut()?.handle,
            By::Connection => {
                let (qp, tag) = (self.connections.table.get(key)?.qp, Tag(key.to_bits()));
                return Some(Aim { qp, to: None, tag });
            }
        };
        let qkey = self.carrier.parameters.as_ref()?.qkey;
        // If the post is refused, the handle merely stays busy until the next has finished.
        handle.last_send = self.queues.posted + 1;
        let address = &handle.address;
        Some(Aim {
            qp: self.queues.qp,
            to: Some(Destination { address, qpn, qkey }),
            tag: DATAGRAM_SEND,
        })
    }

    #[inline]
    pub(super) fn posted(&mut self, way: &Way) {
        self.pending.moved();
        let count = if way.by == By::Connection {
            self.connections.posted(way.key);
            &mut self.counters.sent_connected
        } else {
            self.queues.posted += 1;
            &mut self.counters.sent_datagrams
        };
        *count = count.wrapping_add(1);
    }

    fn refused(&mut self, way: &Way, error: verbs::Error) -> Obstacle {
        if error == verbs::Error::QueueFull {
            return Obstacle::Wait(Need::Room);
        }
        log!(warn, "ipoib: a send was refused: {}", error);
        if way.by != By::Connection {
            self.restart_soon();
        }
        Obstacle::Drop(Loss::SendFailed)
    }

    /// Takes back the buffers of finished sends, and says whether there were any.
    pub(super) fn reap_sends(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let mut any = false;
        // Nothing is posted meanwhile, so this ends.
        while let Some(completion) = self.check_poll(&mut cx.device.poll(self.queues.send_cq)) {
            self.sent(cx, completion);
            any = true;
        }
        self.due |= any && self.pending.awaits_room();
        any
    }

    #[inline]
    fn sent(&mut self, cx: &mut Context<'_, '_, D>, completion: &mut Completion<D::Buffer>) {
        let failed = completion.status != Status::Success;
        if failed {
            log!(debug, "ipoib: a send failed: {}", completion.status);
            self.counters.lose(Loss::SendFailed);
            self.due = true;
        }
        let qp = match Key::from_bits(completion.tag.0) {
            Some(key) => self.connection_sent(cx, key, failed),
            None => {
                self.queues.finished += 1;
                if failed {
                    self.restart_soon();
                }
                Some(self.queues.qp)
            }
        };
        if let Some(buffer) = completion.buffer.take() {
            self.queues.pools.put(buffer);
        }
        if let Some(qp) = qp.filter(|_| completion.tag.0 & GATHERED != 0) {
            while let Some((buffer, _)) = cx.device.drain(qp) {
                self.queues.pools.put(buffer);
            }
        }
    }
}
