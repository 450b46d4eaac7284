//! Sending a table in segments, by the reliable multi-packet protocol (RMPP).

use std::collections::VecDeque;

use tavor_ib::mad::admin::{Rmpp, RmppKind, SaMad};
use tavor_ib::{Duration, Instant};

use crate::agent::Datagram;

/// Beyond either of these, the oldest transfer is abandoned.
const MOST_TRANSFERS: usize = 1024;
const MOST_BYTES: usize = 64 << 20;
const WAIT: Duration = Duration::from_millis(250);
/// Waits in a row with no progress before a transfer is abandoned.
const PATIENCE: u8 = 16;

/// Segments count from 1, so 0 is none.
#[derive(Debug)]
struct Transfer {
    /// The addresses and headers that each segment repeats.
    template: Datagram,
    table: Vec<u8>,
    sent: u32,
    acknowledged: u32,
    /// The last segment that the receiver has room for.
    window: u32,
    due: Instant,
    waits: u8,
}

#[derive(Debug, Default)]
pub(super) struct Transfers(VecDeque<Transfer>);

impl Transfers {
    pub(super) fn begin(&mut self, now: Instant, template: Datagram, table: Vec<u8>) {
        // A repeated request starts its answer again.
        let key = (template.destination, template.header().transaction);
        self.0
            .retain(|old| (old.template.destination, old.template.header().transaction) != key);
        self.0.push_back(Transfer {
            template,
            table,
            sent: 0,
            acknowledged: 0,
            window: 1,
            due: now + WAIT,
            waits: 0,
        });
        while self.0.len() > MOST_TRANSFERS
            || self.0.iter().map(|t| t.table.len()).sum::<usize>() > MOST_BYTES
        {
            self.0.pop_front();
        }
    }

    /// Takes an acknowledgement, or the receiver's word that it has given up.
    pub(super) fn receive(&mut self, now: Instant, datagram: &Datagram) {
        let mad = SaMad::of(&datagram.mad);
        self.0.retain_mut(|transfer| {
            let template = &transfer.template;
            if (template.destination, template.header().transaction)
                != (datagram.source, mad.header.transaction)
            {
                return true;
            }
            mad.rmpp.kind == RmppKind::ACK && transfer.acknowledge(now, &mad.rmpp)
        });
    }

    pub(super) fn poll(&mut self, now: Instant) -> Option<Datagram> {
        self.0
            .retain_mut(|transfer| now < transfer.due || transfer.time_out(now));
        self.0.iter_mut().find_map(Transfer::next_segment)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.0.iter().map(|transfer| transfer.due).min()
    }
}

impl Transfer {
    fn segments(&self) -> u32 {
        self.table.len().div_ceil(SaMad::SEGMENT).max(1) as u32
    }

    /// Returns whether there is more to do.
    fn acknowledge(&mut self, now: Instant, ack: &Rmpp) -> bool {
        let received = ack.segment.get();
        if received > self.acknowledged {
            (self.acknowledged, self.waits, self.due) = (received, 0, now + WAIT);
        }
        self.sent = self.sent.max(received);
        self.window = self.window.max(ack.length.get());
        received < self.segments()
    }

    /// Goes back to the first segment not acknowledged, and returns whether to go on at all.
    fn time_out(&mut self, now: Instant) -> bool {
        (self.sent, self.due) = (self.acknowledged, now + WAIT);
        self.waits += 1;
        self.waits <= PATIENCE
    }

    fn next_segment(&mut self) -> Option<Datagram> {
        let count = self.segments();
        if self.sent >= self.window.min(count) {
            return None;
        }
        let data = self
            .table
            .chunks(SaMad::SEGMENT)
            .nth(self.sent as usize)
            .unwrap_or_default();
        self.sent += 1;
        let (first, last) = (self.sent == 1, self.sent == count);
        let length = match (first, last) {
            (true, _) => self.table.len() + count as usize * SaMad::SEGMENT_OVERHEAD,
            (false, true) => data.len() + SaMad::SEGMENT_OVERHEAD,
            (false, false) => 0,
        };

        let mut datagram = self.template.clone();
        let mad = SaMad::of_mut(&mut datagram.mad);
        mad.rmpp = Rmpp::new(RmppKind::DATA, self.sent, length as u32);
        mad.rmpp.flags = mad.rmpp.flags.with_first(first).with_last(last);
        mad.data = [0; SaMad::SEGMENT];
        mad.data[..data.len()].copy_from_slice(data);
        Some(datagram)
    }
}
