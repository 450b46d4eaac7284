//! The chores of the control path, and the events that come of them.

use tavor_ib::verbs::{Event, MadAddress};
use tavor_ib::{Duration, Instant, PortNumber, mad};

use super::event_queue::EventQueue;
use super::management::Special;
use super::{Hca, Interrupts};
use crate::card::Command;
use crate::error::{Error, ensure};
use crate::hw::control::{Catastrophe, Eqe, EventType, Opcode};
use crate::platform::Platform;

/// A failed card raises no interrupt, so its error buffer is read this often.
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);

/// The card's two event queues, and when they next need a look.
#[derive(Debug)]
pub(super) struct Events<M> {
    /// For everything but users' completions.
    queue: EventQueue<M>,
    /// Unless a handler has it.
    pub(super) interrupts: Option<Interrupts<M>>,
    /// Where that has its ring, by which it is known when it comes back.
    pub(super) interrupt_ring: usize,
    next_check: Instant,
    /// Whether the last poll left work undone.
    busy: bool,
    pub(super) fault_reported: bool,
}

impl<M> Events<M> {
    #[inline(always)]
    pub(super) fn new(queue: EventQueue<M>, interrupts: Interrupts<M>) -> Self {
        Self {
            queue,
            interrupt_ring: interrupts.queue.entries.identity(),
            interrupts: Some(interrupts),
            next_check: Instant::ZERO,
            busy: false,
            fault_reported: false,
        }
    }
}

/// The event types that go to the control queue.
pub(super) fn mask(has_srqs: bool) -> u64 {
    const ALWAYS: [EventType; 10] = [
        EventType::PATH_MIGRATED,
        EventType::ESTABLISHED,
        EventType::DRAINED,
        EventType::CQ_ERROR,
        EventType::QP_FATAL,
        EventType::MIGRATION_FAILED,
        EventType::DEVICE_FATAL,
        EventType::PORT_CHANGE,
        EventType::INVALID_REQUEST,
        EventType::ACCESS_VIOLATION,
    ];
    let always = ALWAYS
        .iter()
        .fold(EventType::COMMAND.mask(), |mask, kind| mask | kind.mask());
    let srqs =
        EventType::SRQ_FATAL.mask() | EventType::LAST_WQE.mask() | EventType::SRQ_LIMIT.mask();
    always | if has_srqs { srqs } else { 0 }
}

impl<P: Platform> Hca<P> {
    /// Answers the subnet manager, checks the card's health, and takes the oldest event
    /// (`ibv_get_async_event`). Call it until it gives none: after each [`Wake::CONTROL`], by
    /// [`Hca::poll_at`], or just often. With nothing to do it touches no register.
    ///
    /// [`Event::DeviceFatal`] comes once, when the card has been halted for a [fault](Hca::fault).
    ///
    /// [`Wake::CONTROL`]: crate::Wake::CONTROL
    #[inline]
    pub fn poll_event(&mut self, now: Instant) -> Option<Event> {
        // On 32-bit targets, where code is dearer, there is no short cut.
        if cfg!(target_pointer_width = "64") && self.is_idle(now) {
            return None;
        }
        self.attend(now)
    }

    #[inline(always)]
    fn is_idle(&mut self, now: Instant) -> bool {
        let (interrupts, cq) = (self.events.interrupts.as_ref(), self.management.cq);
        self.poll_at().is_some_and(|due| now < due)
            && self.events.queue.is_idle()
            && interrupts.is_none_or(|it| it.queue.is_idle())
            && self.management.group.is_empty(cq)
    }

    #[cfg_attr(target_pointer_width = "64", inline(never))]
    fn attend(&mut self, now: Instant) -> Option<Event> {
        if now >= self.events.next_check {
            self.events.next_check = now + HEALTH_INTERVAL;
            let _ = self.card.firmware.check_health();
        }
        if self.fault().is_none() {
            if let Some(interrupts) = &mut self.events.interrupts {
                interrupts.handle_completions(|_| ());
            }
            self.events.busy = self.management.serve(&mut self.card);
            if let event @ Some(_) = self.take_event() {
                return event;
            }
        }
        self.fault()?;
        let reported = core::mem::replace(&mut self.events.fault_reported, true);
        (!reported).then_some(Event::DeviceFatal)
    }

    /// When [`Hca::poll_event`] has work that no interrupt will announce. Only a halted card has none.
    #[inline]
    pub fn poll_at(&self) -> Option<Instant> {
        let [first, second] = &self.management.ports;
        let is_due = match self.fault() {
            Some(_) if self.events.fault_reported => return None,
            Some(_) => true,
            None => self.events.busy || first.has_changed() || second.has_changed(),
        };
        Some(if is_due {
            Instant::ZERO
        } else {
            self.events.next_check
        })
    }

    fn take_event(&mut self) -> Option<Event> {
        let mut served = false;
        for _ in 0..self.events.queue.size() {
            // A new LID must be heard of before the port that has it is said to be active.
            for (index, port) in self.management.ports.iter_mut().enumerate() {
                if port.has_changed() {
                    return Some(port.take_change(PortNumber(index as u8 + 1)));
                }
            }
            let Some(entry) = self.events.queue.take() else {
                break;
            };
            if let Eqe::Completion(cq) = entry
                && self.management.is_cq(cq)
            {
                self.events.queue.disarm(cq);
                self.events.busy = self.management.serve(&mut self.card) || served;
                self.management.arm();
                // A flood of datagrams must not keep the caller here.
                if served {
                    break;
                }
                served = true;
            } else if let event @ Some(_) = self.interpret(entry) {
                return event;
            }
            if self.fault().is_some() {
                return None;
            }
        }
        self.events.queue.rearm();
        None
    }

    fn interpret(&mut self, entry: Eqe) -> Option<Event> {
        let fault = match entry {
            Eqe::CqError { cq, .. } if self.management.is_cq(cq) => Error::EventsLost,
            Eqe::CqError { cq, .. } => return Some(Event::CqFatal(cq)),
            Eqe::Port { port, active } if self.card.plan.card.has_port(port) => {
                return Some(if active {
                    Event::PortActive(port)
                } else {
                    Event::PortDown(port)
                });
            }
            Eqe::Qp(kind, qpn) => {
                return Some(match kind {
                    EventType::PATH_MIGRATED => Event::PathMigrated(qpn),
                    EventType::ESTABLISHED => Event::Established(qpn),
                    EventType::DRAINED => Event::SendQueueDrained(qpn),
                    EventType::MIGRATION_FAILED => Event::MigrationFailed(qpn),
                    EventType::INVALID_REQUEST => Event::InvalidRequest(qpn),
                    EventType::ACCESS_VIOLATION => Event::AccessViolation(qpn),
                    EventType::LAST_WQE => Event::LastReceiveTaken(qpn),
                    _ => Event::QpFatal(qpn),
                });
            }
            Eqe::Srq(EventType::SRQ_LIMIT, srq) => return Some(Event::SrqLimit(srq)),
            Eqe::Srq(_, srq) => return Some(Event::SrqFatal(srq)),
            Eqe::Other(EventType::EQ_OVERFLOW) => Error::EventsLost,
            Eqe::Other(EventType::DEVICE_FATAL) => {
                let reported = self.card.firmware.check_health().err();
                reported.unwrap_or(Error::Catastrophe(Catastrophe::INTERNAL))
            }
            _ => return None,
        };
        self.card.firmware.halt(fault);
        None
    }

    /// Has the card raise its control interrupt, and waits up to 100 ms for `arrived` to say that
    /// the handler ran. Do this just after bring-up or after [`Hca::poll_event`] has given none.
    pub fn test_interrupt(&mut self, mut arrived: impl FnMut() -> bool) -> Result<(), Error> {
        self.card
            .firmware
            .run(Command::new(Opcode::NOP, 0x1f).by_event())?;
        self.events.busy = true;
        for _ in 0..100 {
            if arrived() {
                return Ok(());
            }
            self.card.firmware.pause(1000);
        }
        Err(Error::NoInterrupt)
    }

    /// Sends a copy of a management datagram from QP1. No completion follows.
    pub fn send_mad(&mut self, to: &MadAddress, mad: &[u8; mad::SIZE]) -> Result<(), Error> {
        self.card.firmware.check_running()?;
        ensure(
            self.card.plan.card.has_path(&to.route),
            Error::InvalidArgument,
        )?;
        let (from, card) = (Special::general(to.route.port), &mut *self.card);
        match self.management.send(card, from, to, mad) {
            Err(Error::QueueFull) => {
                self.management.serve(card);
                self.events.busy = true;
                self.management.send(card, from, to, mad)
            }
            sent => sent,
        }
    }

    /// Takes the oldest datagram that [`Hca::poll_event`] found on QP1 and did not answer itself.
    pub fn receive_mad(&mut self, into: &mut [u8; mad::SIZE]) -> Option<MadAddress> {
        self.management.inbox.pop(into)
    }

    /// How many datagrams were dropped because [`Hca::receive_mad`] had not taken earlier ones. It
    /// wraps. Those that the card drops because nobody polls for events are not counted.
    pub fn lost_mads(&self) -> u32 {
        self.management.inbox.lost
    }
}
