//! The privileged half: a running card, with its ports and events.

mod agent;
mod event_queue;
mod events;
mod inbox;
mod interrupts;
mod management;
mod ports;
mod wakers;

use core::ptr::NonNull;

pub use interrupts::{Interrupts, Wake};
pub use wakers::Wakers;

use self::event_queue::EventQueue;
use self::events::Events;
use self::management::Management;
use crate::boundary::{GroupId, Memory, Privileged, Purpose, Verb};
use crate::card::{Card, Command, MANAGEMENT};
use crate::error::{Error, Refused};
use crate::hw::control::{Opcode, UarPage};
use crate::platform::Platform;
use crate::records::{Carver, Kept, Records};
use crate::{CardInfo, Group, GroupProfile, Profile, Registration};

/// A running card: its commands, tables, memory, ports and events.
///
/// Queues live in [`Group`]s, which call on this for whatever needs the firmware. Those calls
/// block, for at most the profile's command time. It answers the subnet manager from
/// [`Hca::poll_event`]. Dropping it leaks its memory and leaves the card running.
#[derive(Debug)]
pub struct Hca<P: Platform> {
    /// These two live in the card's memory, so they are dropped first.
    management: Kept<Management<P::Mapping>>,
    events: Kept<Events<P::Mapping>>,
    pub(crate) card: Kept<Card<P>>,
}

/// The bytes of the completion event queue and of the control one.
fn event_bytes(profile: &Profile) -> [usize; 2] {
    let (cqs, srqs) = (usize::from(profile.cqs), usize::from(profile.srqs));
    // A queue pair can be established, fail and leave its shared queue between two polls.
    let others = 2 * usize::from(profile.qps) + cqs + srqs + 32;
    [event_queue::bytes(cqs), event_queue::bytes(others)]
}

/// The bytes that an [`Hca`] takes from the platform, beyond those of its card.
pub(crate) fn memory(profile: &Profile) -> usize {
    management::memory(profile) + event_bytes(profile).iter().sum::<usize>()
}

type Parts<M> = (Kept<Management<M>>, Kept<Events<M>>);

fn start<P: Platform>(card: &mut Card<P>, profile: &Profile) -> Result<Parts<P::Mapping>, Error> {
    card.start(profile)?;
    let guid = card.node_guid()?;
    card.take_identity(guid, profile.epoch);
    let (signal, [completion_bytes, control_bytes]) = (&profile.signal, event_bytes(profile));
    let (completion, control) = (card.plan.completion_eq(), card.plan.control_eq());
    let first_cq = card.plan.first[1];
    let bytes = Management::<P::Mapping>::record_bytes(card, profile)
        + Records::<Events<P::Mapping>>::bytes(1);
    // SAFETY: the memory was allocated for these parts, which are dropped before the card.
    let carver = &mut unsafe { Carver::new(card.allocate_records(MANAGEMENT, bytes)?) };
    let (handlers, own) = (UarPage(card.plan.first_page), card.page(MANAGEMENT));
    let queue = EventQueue::new(card, signal, completion, handlers, completion_bytes)?;
    let control_queue = EventQueue::new(card, signal, control, own, control_bytes)?;
    let events = carver.keep(|_| {
        let interrupts = Interrupts {
            queue,
            registers: card.firmware.registers.clone(),
            control,
            pin: card.plan.interrupt_pin,
            cqs: first_cq..first_cq + 1 + u32::from(profile.cqs),
        };
        Events::new(control_queue, interrupts)
    });
    let mask = events::mask(card.plan.card.limits.srq_depth != 0);
    card.firmware
        .run_with(Command::new(Opcode::MAP_EQ, control.0.into()), mask)?;
    Ok((Management::new(card, profile, carver)?, events))
}

impl<P: Platform> Hca<P> {
    /// Resets the card, whatever it was doing, and opens its ports. That takes over a second.
    ///
    /// A failure halts the card, frees all that was allocated, and gives the platform back.
    pub fn bring_up(platform: P, profile: &Profile) -> Result<Self, Refused<P>> {
        Self::bring_up_with(platform, profile, |_| Ok(()), |hca, ()| hca)
    }

    /// The same, with one `last` step. Its result and the running card make the `whole`.
    #[inline(always)]
    pub(crate) fn bring_up_with<T, W>(
        mut platform: P,
        profile: &Profile,
        last: impl FnOnce(&mut Card<P>) -> Result<T, Error>,
        whole: impl FnOnce(Self, T) -> W,
    ) -> Result<W, Refused<P>> {
        let mut card = match Card::claim(&mut platform, profile) {
            Ok(claim) => Card::new(platform, claim, profile),
            Err(error) => return Err(error.returning(platform)),
        };
        match start(&mut card, profile).and_then(|parts| Ok((parts, last(&mut card)?))) {
            Ok(((management, events), rest)) => {
                #[cfg(feature = "defmt")]
                defmt::info!(
                    "card {} is up: {}",
                    card.plan.card.limits.node_guid,
                    card.plan.info
                );
                let hca = Self {
                    card,
                    management,
                    events,
                };
                Ok(whole(hca, rest))
            }
            // SAFETY: whatever referred to the card's memory has been dropped.
            Err(error) => Err(error.returning(unsafe { Card::dismantle(card) })),
        }
    }

    /// What the card says of itself.
    pub fn info(&self) -> CardInfo {
        self.card.plan.info
    }

    /// The platform that it was brought up on.
    pub fn platform(&self) -> &P {
        &self.card.firmware.platform
    }

    /// Opens a group with a doorbell page and protection domain of its own (`ibv_alloc_pd`).
    pub fn open_group(&mut self, profile: &GroupProfile) -> Result<Group<P::Mapping>, Error> {
        self.card.open_group(profile)
    }

    /// Closes a group, revoking its keys. Unless the card is halted, it must have no queue left.
    /// Any pool that it still has is leaked, since buffers may be out.
    #[expect(clippy::result_large_err, reason = "the refusal hands the group back")]
    pub fn close_group(
        &mut self,
        group: Group<P::Mapping>,
    ) -> Result<(), Refused<Group<P::Mapping>>> {
        // SAFETY: success consumes the group.
        unsafe { self.card.close_group(group.id()) }.map_err(|error| error.returning(group))
    }

    /// Registers the caller's own memory for `group`'s queues (`ibv_reg_mr`). The platform must
    /// know the bus address of each of its pages.
    ///
    /// # Safety
    ///
    /// The memory stays valid, and at those bus addresses, until it is deregistered, the group is
    /// closed or the card is halted.
    pub unsafe fn register(
        &mut self,
        group: GroupId,
        memory: NonNull<[u8]>,
    ) -> Result<Registration, Error> {
        let owner = self.card.owner(group)?;
        let key = self.card.register(owner, memory)?;
        Ok(Registration { memory, key })
    }

    /// Undoes [`Hca::register`]. Requests that still name the memory will fail.
    pub fn deregister(
        &mut self,
        group: GroupId,
        registration: Registration,
    ) -> Result<(), Refused<Registration>> {
        let (key, start) = (registration.key, registration.memory.cast());
        self.card
            .owner(group)
            .and_then(|owner| self.card.deregister(owner, key, start))
            .map_err(|error| error.returning(registration))
    }

    /// Takes the interrupt handler's part, unless it is already out. While it is not,
    /// [`Hca::poll_event`] does its work and wakes nobody.
    pub fn take_interrupts(&mut self) -> Option<Interrupts<P::Mapping>> {
        self.events.interrupts.take()
    }

    /// Puts that part back. Another card's is refused.
    pub fn restore_interrupts(
        &mut self,
        interrupts: Interrupts<P::Mapping>,
    ) -> Result<(), Refused<Interrupts<P::Mapping>>> {
        if interrupts.queue.entries.identity() != self.events.interrupt_ring {
            return Err(Error::InvalidHandle.returning(interrupts));
        }
        self.events.interrupts = Some(interrupts);
        Ok(())
    }

    /// Why the card was halted, if it was.
    pub fn fault(&self) -> Option<Error> {
        self.card.firmware.halted
    }

    /// Closes the ports and stops all DMA and interrupts, for good. Do this before handing the
    /// machine to another kernel.
    ///
    /// The driver does the same when the card fails. Afterwards nothing can be made or changed, but
    /// everything can be destroyed, which gives its buffers back.
    pub fn halt(&mut self) {
        self.events.fault_reported |= self.fault().is_none();
        self.card.halt();
    }

    /// Halts the card, frees its memory and gives the platform back, ready for another bring-up.
    /// Refused while a group is open or the handler's part is out.
    pub fn shut_down(self) -> Result<P, Refused<Self>> {
        if self.card.has_user_groups() || self.events.interrupts.is_none() {
            return Err(Error::InUse.returning(self));
        }
        drop((self.management, self.events));
        // SAFETY: all else that refers to the card's memory ends here.
        Ok(unsafe { Card::dismantle(self.card) })
    }
}

// SAFETY: this is the privileged half itself.
unsafe impl<P: Platform> Privileged for Hca<P> {
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        self.card.allocate(caller, purpose, shared, records)
    }

    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.card.release(caller, memory) }
    }

    unsafe fn call(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.card.call_any(caller, verb, private) }
    }
}
