//! Flow control: a message may be sent only into a buffer that the peer has said it posted.
//!
//! Every message says how many buffers its sender has posted, and the last message that it had
//! received at that moment. This is all arithmetic, so that `search` can try every interleaving.

#[cfg(test)]
mod limits;
#[cfg(test)]
mod search;

use super::Violation;

/// With fewer receive buffers than this, two idle ends would trade updates for ever.
pub(super) const MIN_BUFFERS: u8 = 4;

/// Payload leaves one credit for a control message and one for an update.
pub(super) const PAYLOAD_CREDITS: u16 = 3;

/// What a message's header says about flow control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) buffers: u16,
    pub(super) sequence: u32,
    pub(super) acknowledged: u32,
}

impl Stamp {
    /// Whether its sender had received the message of that number.
    #[inline]
    pub(super) fn covers(self, sequence: u32) -> bool {
        self.acknowledged.wrapping_sub(sequence) < 1 << 31
    }
}

/// What a message is, as far as credit goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// It carries stream bytes or advertises some.
    Payload,
    /// It ends the stream.
    Closing,
    /// Any other.
    Control,
}

/// One end's account of both ends' receive buffers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Credits {
    /// The numbers of the last messages sent and received.
    sent: u32,
    received: u32,
    /// How many messages we may send.
    own: u16,
    /// How many the peer may send, as far as we can tell.
    granted: u16,
    /// Our buffers that are posted, and those that are free but not yet posted.
    posted: u16,
    spare: u16,
}

impl Credits {
    /// The account when `buffers` have been posted and announced in the greeting.
    pub(super) fn new(buffers: u16) -> Self {
        Self {
            granted: buffers,
            posted: buffers,
            ..Self::default()
        }
    }

    /// Takes the number of buffers in the peer's greeting.
    pub(super) fn greet(&mut self, buffers: u16) {
        self.own = buffers;
    }

    /// The number of the last message sent.
    pub(super) fn last_sent(&self) -> u32 {
        self.sent
    }

    /// How many messages the peer may send, as far as we can tell.
    pub(super) fn granted(&self) -> u16 {
        self.granted
    }

    /// Accounts for a message, which holds its buffer until [`Credits::free`].
    #[inline]
    pub(super) fn receive(&mut self, stamp: Stamp) -> Result<(), Violation> {
        self.posted = self.posted.saturating_sub(1);
        self.granted = self.granted.saturating_sub(1);
        self.received = self.received.wrapping_add(1);
        if stamp.sequence != self.received {
            return Err(Violation::Sequence);
        }
        let in_flight = self.sent.wrapping_sub(stamp.acknowledged);
        if in_flight >= 1 << 31 {
            return Err(Violation::Acknowledgement);
        }
        self.own = u32::from(stamp.buffers).saturating_sub(in_flight) as u16;
        Ok(())
    }

    /// Accounts for a buffer that has been read. The peer cannot use it before it has heard of
    /// it, so it is posted only by [`Credits::send`], together with others.
    #[inline]
    pub(super) fn free(&mut self) {
        self.spare = self.spare.saturating_add(1);
    }

    /// How many buffers the next message could announce.
    #[inline]
    fn offer(&self) -> u16 {
        self.posted.saturating_add(self.spare)
    }

    /// Whether such a message may be sent now.
    #[inline]
    pub(super) fn allow(&self, class: Class) -> bool {
        match class {
            Class::Payload => self.own >= PAYLOAD_CREDITS,
            Class::Closing => self.own >= 2,
            // The last credit must buy the peer the means to answer.
            Class::Control => self.own >= 2 || (self.own == 1 && self.offer() > self.granted),
        }
    }

    /// Whether the peer needs to hear of our buffers, even by a message that says nothing else.
    ///
    /// An update takes a buffer too, and could provoke one in return. The gaps demanded here
    /// between what the peer has and what it would get are what ends such an exchange.
    #[inline]
    pub(super) fn update_due(&self) -> bool {
        self.own >= 1 && self.is_short(self.granted)
    }

    /// Whether a peer with that much credit is owed an update.
    #[inline]
    fn is_short(&self, granted: u16) -> bool {
        let offer = self.offer();
        match granted {
            0 => offer > 0,
            1 => offer >= 4 || (offer > 1 && self.own >= 4),
            2 => offer >= 4,
            _ => granted.saturating_add(granted / 2) < offer,
        }
    }

    /// Accounts for a message about to be sent. Gives its stamp, and how many free buffers must be
    /// posted first to make the stamp true.
    #[inline]
    pub(super) fn send(&mut self, class: Class) -> (Stamp, u16) {
        // A batch may grow for as long as the peer's reply would not leave it short.
        let can_wait =
            class == Class::Payload && self.posted > 3 && !self.is_short(self.posted - 1);
        let repost = if can_wait { 0 } else { self.spare };
        self.spare -= repost;
        self.posted = self.posted.saturating_add(repost);
        self.granted = self.posted;
        self.own = self.own.saturating_sub(1);
        self.sent = self.sent.wrapping_add(1);
        let stamp = Stamp {
            buffers: self.posted,
            sequence: self.sent,
            acknowledged: self.received,
        };
        (stamp, repost)
    }
}
