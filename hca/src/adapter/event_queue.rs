//! One event queue.

use tavor_ib::CqNumber;
use zerocopy::IntoBytes;

use crate::boundary::Purpose;
use crate::card::{Card, Command, MANAGEMENT};
use crate::entries::Entries;
use crate::group::DoorbellPage;
use crate::hw::control::{
    EQE_BYTES, EqContext, EqFlags, EqNumber, EqState, Eqe, Opcode, QueueShape, UarPage,
};
use crate::hw::queue::{Doorbell, EqCommand};
use crate::platform::{Mapping, PAGE_SIZE, Platform};
use crate::{Error, Signal};

#[derive(Debug)]
pub(super) struct EventQueue<M> {
    pub(super) entries: Entries,
    pub(super) number: EqNumber,
    page: DoorbellPage<M>,
    /// Whether an entry has been consumed since the queue was armed. A `bool` would hold the tag of
    /// each `Result` around this, and make it move in pieces.
    fired: u8,
}

/// The bytes in a queue on which `sources` can each have an event waiting. Half is slack, since
/// the card hears of consumption late.
#[inline(never)]
pub(super) fn bytes(sources: usize) -> usize {
    let bytes = (2 * sources * EQE_BYTES).clamp(PAGE_SIZE, EQE_BYTES << 17);
    2 << (bytes - 1).ilog2()
}

impl<M: Mapping> EventQueue<M> {
    /// Makes an armed queue in the memory of the management group.
    pub(super) fn new(
        card: &mut Card<impl Platform<Mapping = M>>,
        signal: &Signal,
        number: EqNumber,
        page: UarPage,
        bytes: usize,
    ) -> Result<Self, Error> {
        let doorbells = card.map_page(page)?;
        let memory = card.allocate_memory(MANAGEMENT, Purpose::Completions, bytes, 0)?;
        let size = (bytes / EQE_BYTES) as u32;
        // SAFETY: the memory was allocated for this ring, and lasts as long as the card.
        let entries = unsafe { Entries::new(memory.shared, size, doorbells.bus()) };
        let mut context = EqContext::default();
        context.flags = EqFlags::new()
            .with_device_owned(true)
            .with_translate(true)
            .with_state(EqState::ARMED);
        context.shape = QueueShape::new()
            .with_log_entries(size.trailing_zeros() as u8)
            .with_uar(page);
        context.pd = card.domain(MANAGEMENT);
        context.key = memory.key.0.into();
        context.interrupt = match signal {
            Signal::None => EqContext::NO_INTERRUPT,
            Signal::Line => card.plan.interrupt_pin,
            Signal::Messages { .. } => {
                EqContext::MESSAGE + u8::from(number == card.plan.control_eq())
            }
        };
        card.firmware.give(
            Command::new(Opcode::SW2HW_EQ, number.0.into()),
            context.as_bytes(),
        )?;
        Ok(Self {
            entries,
            number,
            page: doorbells,
            fired: 0,
        })
    }

    pub(super) fn size(&self) -> u32 {
        self.entries.size()
    }

    /// Whether it is armed and has no event.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.fired == 0 && self.entries.oldest(self.page.bus()).is_none()
    }

    /// Takes the oldest event.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Eqe> {
        let (entry, _) = self.entries.oldest(self.page.bus())?;
        let words = entry.words();
        self.consume();
        Eqe::from_words(words)
    }

    fn consume(&mut self) {
        self.entries.pop(self.page.bus());
        self.fired = 1;
        // Handling an event can cause another, so the queue may never be seen empty.
        if self.entries.unreported >= self.size() / 4 {
            self.report();
        }
    }

    /// Asks for the next interrupt, which comes at once if events wait.
    #[inline]
    pub(super) fn rearm(&mut self) {
        if core::mem::take(&mut self.fired) != 0 {
            self.report();
            self.ring(EqCommand::Arm);
        }
    }

    /// Lets a completion queue whose event has been taken be armed again.
    pub(super) fn disarm(&self, cq: CqNumber) {
        self.ring(EqCommand::DisarmCq(cq));
    }

    fn report(&mut self) {
        if core::mem::take(&mut self.entries.unreported) != 0 {
            self.ring(EqCommand::SetConsumer(self.entries.index()));
        }
    }

    #[inline(always)]
    fn ring(&self, command: EqCommand) {
        self.page.ring(Doorbell::Eq(self.number.0, command));
    }
}
