//! What each end of an exchange does to the other, in turn. The host's test includes this file too.

pub(super) const QKEY: u32 = 0x0bad_cafe;
/// Where both ends' sequence numbers start, so that they wrap.
pub(super) const PSN: u32 = 0xff_fff0;
/// A datagram lands after room for a global route header.
pub(super) const GRH: usize = 40;
/// The bytes that each step has in each end's memory. It is odd, so that few steps are aligned.
pub(super) const SLOT: usize = 20_001;

/// The word at the start of each end's memory: at first, after the addition and after the swap.
pub(super) const WORDS: [u64; 3] = [0x0102_0304_ffff_fff0, 0x1102_0305_0000_0007, 0xfedc_ba98];
pub(super) const ADDEND: u64 = WORDS[1] - WORDS[0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Tavor,
    Linux,
}

/// In the order of each end's queue pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transport {
    Rc,
    Uc,
    Ud,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Send,
    Write,
    Read,
    Add,
    /// Compares with the first of [`WORDS`], which is gone by then, and so swaps nothing.
    Miss,
    Swap,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) number: usize,
    pub(super) transport: Transport,
    pub(super) action: Action,
    pub(super) length: usize,
    pub(super) immediate: Option<u32>,
}

/// Each queue pair's last step takes a receive, so the target knows when all have landed.
pub(super) fn steps() -> Vec<Step> {
    use {Action::*, Transport::*};

    let mut all = Vec::from([Add, Miss, Swap].map(|action| (Rc, action, 8, false)));
    // The path's MTU is 1024, and a datagram's 2048.
    for length in [1, 1024, 1025, 2048, 20_000] {
        all.push((Rc, Read, length, false));
        for immediate in [false, true] {
            for transport in [Rc, Uc] {
                all.extend([Write, Send].map(|action| (transport, action, length, immediate)));
            }
            all.extend((length <= 2048).then_some((Ud, Send, length, immediate)));
        }
    }
    let step = |(number, (transport, action, length, immediate)): (usize, _)| Step {
        number,
        transport,
        action,
        length,
        immediate: bool::then_some(immediate, 0x0a0b_0c00 + number as u32),
    };
    (1..).zip(all).map(step).collect()
}

/// The bytes of each end's memory.
pub(super) fn memory_bytes() -> usize {
    (steps().len() + 1) * SLOT
}

impl Step {
    /// Where it acts in the target's memory.
    pub(super) fn offset(&self) -> usize {
        match self.action {
            Action::Send | Action::Write | Action::Read => self.number * SLOT,
            Action::Add | Action::Miss | Action::Swap => 0,
        }
    }

    pub(super) fn takes_receive(&self) -> bool {
        self.action == Action::Send || self.immediate.is_some()
    }

    /// Whether its data goes from the initiator to the target.
    pub(super) fn is_outbound(&self) -> bool {
        matches!(self.action, Action::Send | Action::Write)
    }

    /// How many bytes come before its data in a receive.
    pub(super) fn header(&self) -> usize {
        GRH * usize::from(self.transport == Transport::Ud)
    }

    /// The bytes that it moves, when they come from `source`.
    pub(super) fn data(&self, source: End) -> Vec<u8> {
        let seed = (2 * self.number + source as usize) << 16;
        let byte = |index| {
            ((seed + index) as u32)
                .wrapping_mul(0x9e37_79b1)
                .to_be_bytes()[0]
        };
        match self.action {
            Action::Add => WORDS[0].to_ne_bytes().into(),
            Action::Miss | Action::Swap => WORDS[1].to_ne_bytes().into(),
            _ => (0..self.length).map(byte).collect(),
        }
    }
}
