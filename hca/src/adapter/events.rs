//! The chores of the control path, and the events that come of them.

use tavor_ib::verbs::{Event, MadAddress};
use tavor_ib::{Duration, Instant, PortNumber, mad};

use super::Hca;
use super::management::Special;
use crate::card::Command;
use crate::error::{Error, ensure};
use crate::hw::control::{Catastrophe, Eqe, EventType, Opcode};
use crate::platform::Platform;

/// A failed card raises no interrupt, so its error buffer is read this often.
const HEALTH_INTERVAL: Duration = Duration::from_secs(5);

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
    pub fn poll_event(&mut self, now: Instant) -> Option<Event> {
        if now >= self.next_check {
            self.next_check = now + HEALTH_INTERVAL;
            let _ = self.card.firmware.check_health();
        }
        if self.fault().is_none() {
            if let Some(interrupts) = &mut self.interrupts {
                interrupts.handle_completions(|_| ());
            }
            self.busy = self.management.serve(&mut self.card);
            if let event @ Some(_) = self.take_event() {
                return event;
            }
        }
        let unreported = self.fault().is_some() && !self.fault_reported;
        self.fault_reported |= unreported;
        unreported.then_some(Event::DeviceFatal)
    }

    /// When [`Hca::poll_event`] has work that no interrupt will announce. Only a halted card has none.
    pub fn poll_at(&self) -> Option<Instant> {
        let changed = self.management.ports.iter().any(|port| port.has_changed());
        match self.fault() {
            Some(_) => (!self.fault_reported).then_some(Instant::ZERO),
            None if self.busy || changed => Some(Instant::ZERO),
            None => Some(self.next_check),
        }
    }

    fn take_event(&mut self) -> Option<Event> {
        for _ in 0..self.events.size() {
            // A new LID must be heard of before the port that has it is said to be active.
            for (index, port) in self.management.ports.iter_mut().enumerate() {
                if port.has_changed() {
                    return Some(port.take_change(PortNumber(index as u8 + 1)));
                }
            }
            let Some(entry) = self.events.take() else {
                break;
            };
            if let event @ Some(_) = self.interpret(entry) {
                return event;
            } else if self.fault().is_some() {
                return None;
            }
        }
        self.events.rearm();
        None
    }

    fn interpret(&mut self, entry: Eqe) -> Option<Event> {
        let fault = match entry {
            Eqe::Completion(cq) if self.management.is_cq(cq) => {
                self.events.disarm(cq);
                self.busy = self.management.serve(&mut self.card);
                self.management.arm();
                return None;
            }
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
        self.busy = true;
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
                self.busy = true;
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
