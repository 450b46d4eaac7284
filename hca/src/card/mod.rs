//! The core of the privileged half: commands, tables, memory, and who owns what.

mod allocation;
mod blocks;
mod command;
mod firmware;
mod groups;
mod multicast;
mod numbers;
mod qps;
mod queues;
mod regions;
mod registers;
mod start;

use core::ptr::NonNull;

pub(crate) use command::Command;
pub(crate) use groups::MANAGEMENT;
pub(crate) use registers::Registers;
pub use start::CardInfo;

use self::blocks::Block;
use self::firmware::Firmware;
use self::groups::GroupEntry;
use self::numbers::Queue;
use self::start::Plan;
use crate::Profile;
use crate::bitmap::Bitmap;
use crate::error::Error;
use crate::hw::control::{Opcode, op};
use crate::platform::{Platform, Usage, whole_pages};
use crate::records::{Carver, Kept, Records};

/// How many records of each kind a profile needs, the driver's own included.
#[derive(Clone, Copy, Debug)]
struct Counts {
    groups: usize,
    /// Queue pairs, completion queues and shared receive queues.
    queues: [usize; 3],
    blocks: usize,
    segments: usize,
    /// Hash buckets of the multicast table, which has as many overflow entries.
    buckets: usize,
}

impl Counts {
    fn new(profile: &Profile) -> Self {
        let groups = usize::from(profile.groups) + 1;
        let (qps, cqs) = (usize::from(profile.qps) + 4, usize::from(profile.cqs) + 1);
        let srqs = usize::from(profile.srqs);
        // A completion queue has two rings while it is resized. The driver has two event queues,
        // a pool and a table of datagrams.
        let blocks = groups + qps + 2 * cqs + srqs + usize::from(profile.regions) + 4;
        // The card's memory could not describe more than this, so the plan will refuse it.
        let mebibytes = profile.registered_mebibytes.min(1 << 17) as usize;
        Self {
            groups,
            queues: [qps, cqs, srqs],
            blocks,
            segments: blocks + mebibytes * ((1 << 20) / blocks::SEGMENT_SPAN),
            buckets: usize::from(profile.multicast_groups).next_power_of_two(),
        }
    }

    fn bytes(&self) -> usize {
        let mut bytes =
            Records::<GroupEntry>::bytes(self.groups) + Records::<Block>::bytes(self.blocks);
        for &count in &self.queues {
            bytes += Records::<Queue>::bytes(count);
        }
        bytes
            + Bitmap::bytes(self.blocks)
            + Bitmap::bytes(self.segments)
            + Bitmap::bytes(self.buckets)
    }
}

/// Room for a value whose size depends on the platform's, where that is not known.
pub(crate) const STATE_ALLOWANCE: usize = 2048;

/// The bytes that a [`Card`] takes from the platform.
pub(crate) fn memory(profile: &Profile) -> usize {
    command::MAILBOX_BYTES + whole_pages(Counts::new(profile).bytes() + STATE_ALLOWANCE)
}

/// What a platform has given for a card.
pub(crate) struct Claim<M> {
    registers: Registers<M>,
    memory: (NonNull<u8>, usize),
    counts: Counts,
}

/// How far the firmware has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Reset,
    Enabled,
    Open,
}

#[derive(Debug)]
// With the firmware first, it and the card have one address.
#[repr(C)]
pub(crate) struct Card<P: Platform> {
    pub(crate) firmware: Firmware<P>,
    pub(crate) plan: Plan,
    stage: Stage,
    /// How many ports have been opened.
    pub(crate) open_ports: u8,
    /// The allocation that holds this and its tables, and its bytes.
    memory: (NonNull<u8>, usize),
    groups: Records<GroupEntry>,
    queues: [Records<Queue>; 3],
    blocks: Records<Block>,
    free_blocks: Bitmap,
    free_segments: Bitmap,
    free_overflow: Bitmap,
    /// The region and translation tables in the card's memory, once something is remappable.
    ddr: Option<P::Mapping>,
    /// The upper half of the last key that was not for buffers.
    last_tag: u16,
    /// Differs between cards and between bring-ups, and goes up with each group that is opened.
    serial: u32,
    /// What its groups' brands are made from.
    first_brand: u16,
}

// SAFETY: the tables, and the memory that they name, are its own.
unsafe impl<P: Platform + Send> Send for Card<P> where P::Mapping: Send {}

impl<P: Platform> Card<P> {
    /// Gets from `platform` what a card needs to begin with.
    #[inline(never)]
    pub(crate) fn claim(platform: &mut P, profile: &Profile) -> Result<Claim<P::Mapping>, Error> {
        firmware::identify(platform)?;
        let registers = Registers::map(platform)?;
        let counts = Counts::new(profile);
        let bytes = counts.bytes() + Records::<Self>::bytes(1);
        let memory = allocation::allocate(platform, bytes, Usage::Records);
        let memory = (memory.ok_or(Error::OutOfMemory)?, bytes);
        Ok(Claim {
            registers,
            memory,
            counts,
        })
    }

    /// A card that has not been touched yet.
    #[inline(never)]
    pub(crate) fn new(platform: P, claim: Claim<P::Mapping>, profile: &Profile) -> Kept<Self> {
        let Claim {
            registers,
            memory,
            counts,
        } = claim;
        // SAFETY: the memory was allocated for the card and its tables, and is freed only with it.
        let carver = &mut unsafe { Carver::new(memory.0) };
        let [qps, cqs, srqs] = counts.queues;
        carver.keep(|carver| Self {
            firmware: Firmware::new(platform, registers, profile.command_seconds),
            plan: Plan::UNKNOWN,
            stage: Stage::Reset,
            open_ports: 0,
            memory,
            groups: carver.zeroed(counts.groups),
            queues: [carver.zeroed(qps), carver.zeroed(cqs), carver.zeroed(srqs)],
            blocks: carver.zeroed(counts.blocks),
            free_blocks: Bitmap::new(carver, counts.blocks),
            free_segments: Bitmap::new(carver, counts.segments),
            free_overflow: Bitmap::new(carver, counts.buckets),
            ddr: None,
            last_tag: 0,
            serial: 0,
            first_brand: 0,
        })
    }

    /// Closes the firmware as far as it will go, then cuts the card off from memory regardless.
    pub(crate) fn halt(&mut self) {
        let _ = self.close();
        self.firmware.halt(Error::Halted);
    }

    fn close(&mut self) -> Result<(), Error> {
        for port in 0..self.open_ports {
            self.firmware
                .run(Command::new(Opcode::CLOSE_IB, u32::from(port) + 1))?;
        }
        if self.stage >= Stage::Open {
            self.firmware
                .run(Command::new(Opcode::CLOSE_HCA, 0).op(op::CLOSE_PANIC))?;
        }
        if self.stage >= Stage::Enabled {
            self.firmware.run(Command::new(Opcode::SYS_DIS, 0))?;
        }
        Ok(())
    }

    /// Halts the card and frees all that it still has, which is the management group's at most.
    ///
    /// # Safety
    ///
    /// Nothing will use that memory again.
    #[inline(never)]
    pub(crate) unsafe fn dismantle(mut card: Kept<Self>) -> P {
        card.halt();
        for index in 0..card.blocks.len() {
            // SAFETY: the card is halted, and the caller vouches for the rest.
            unsafe { card.forget(index, true) };
        }
        // SAFETY: the card is halted.
        unsafe { card.firmware.free_mailboxes() };
        let (memory, bytes) = card.memory;
        let mut platform = card.into_inner().firmware.platform;
        // SAFETY: the card has left this memory, and its tables are gone.
        unsafe { allocation::free(&mut platform, memory, bytes, Usage::Records) };
        platform
    }
}
