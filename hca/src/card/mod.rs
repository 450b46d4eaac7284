//! The core of the privileged half: commands, tables, memory, and who owns what.

mod blocks;
mod firmware;
mod groups;
mod multicast;
mod queues;
mod regions;
mod start;

use core::ptr::NonNull;

pub(crate) use firmware::{Command, Registers};
pub(crate) use groups::MANAGEMENT;
pub use start::CardInfo;

use self::blocks::Block;
use self::firmware::Firmware;
use self::groups::GroupEntry;
use self::queues::Queue;
use self::start::Plan;
use crate::Profile;
use crate::bitmap::Bitmap;
use crate::error::{Error, Refused};
use crate::hw::control::{Opcode, op};
use crate::platform::{Platform, Usage, whole_pages};
use crate::records::{Carver, Records};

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
        let [qps, cqs, srqs] = [profile.qps, profile.cqs, profile.srqs].map(usize::from);
        let (qps, cqs) = (qps + 4, cqs + 1);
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
        Records::<GroupEntry>::bytes(self.groups)
            + self
                .queues
                .map(Records::<Queue>::bytes)
                .iter()
                .sum::<usize>()
            + Records::<Block>::bytes(self.blocks)
            + [self.blocks, self.segments, self.buckets]
                .map(Bitmap::bytes)
                .iter()
                .sum::<usize>()
    }
}

/// The bytes that a [`Card`] takes from the platform.
pub(crate) fn memory(profile: &Profile) -> usize {
    firmware::MAILBOX_BYTES + whole_pages(Counts::new(profile).bytes())
}

/// How far the firmware has been started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Reset,
    Enabled,
    Open,
}

#[derive(Debug)]
pub(crate) struct Card<P: Platform> {
    pub(crate) firmware: Firmware<P>,
    pub(crate) plan: Plan,
    stage: Stage,
    /// How many ports have been opened.
    pub(crate) open_ports: u8,
    counts: Counts,
    /// The allocation that the tables are cut from.
    tables: Option<NonNull<u8>>,
    groups: Records<GroupEntry>,
    queues: [Records<Queue>; 3],
    blocks: Records<Block>,
    free_blocks: Bitmap,
    free_segments: Bitmap,
    free_overflow: Bitmap,
    /// The region and translation tables in the card's memory, once something is remappable.
    ddr: Option<P::Mapping>,
    /// The upper half of the last remote key.
    last_tag: u16,
    /// Differs for each group that is opened.
    serial: u32,
}

// SAFETY: the tables, and the memory that they name, are its own.
unsafe impl<P: Platform + Send> Send for Card<P> where P::Mapping: Send {}

impl<P: Platform> Card<P> {
    /// A card that has not been touched yet.
    pub(crate) fn new(mut platform: P, profile: &Profile) -> Result<Self, Refused<P>> {
        let registers = firmware::identify(&platform).and_then(|()| Registers::map(&mut platform));
        let registers = match registers {
            Ok(registers) => registers,
            Err(error) => return Err(error.returning(platform)),
        };
        Ok(Self {
            firmware: Firmware::new(platform, registers, profile.command_seconds),
            plan: Plan::new(profile),
            stage: Stage::Reset,
            open_ports: 0,
            counts: Counts::new(profile),
            tables: None,
            groups: Records::EMPTY,
            queues: [const { Records::EMPTY }; 3],
            blocks: Records::EMPTY,
            free_blocks: Bitmap::EMPTY,
            free_segments: Bitmap::EMPTY,
            free_overflow: Bitmap::EMPTY,
            ddr: None,
            last_tag: profile.epoch.rotate_left(8),
            serial: u32::from(profile.epoch) << 16,
        })
    }

    fn allocate_tables(&mut self) -> Result<(), Error> {
        let counts = self.counts;
        let tables = self.firmware.allocate(counts.bytes(), Usage::Records)?;
        self.tables = Some(tables);
        // SAFETY: the memory was allocated for these tables, and is freed only with them.
        let carver = &mut unsafe { Carver::new(tables) };
        self.groups = carver.take(counts.groups, |_| GroupEntry::default());
        self.queues = counts
            .queues
            .map(|count| carver.take(count, |_| Queue::default()));
        self.blocks = carver.take(counts.blocks, |_| Block::default());
        self.free_blocks = Bitmap::new(carver, counts.blocks);
        self.free_segments = Bitmap::new(carver, counts.segments);
        self.free_overflow = Bitmap::new(carver, counts.buckets);
        Ok(())
    }

    /// Closes the firmware as far as it will go, then cuts the card off from memory regardless.
    pub(crate) fn halt(&mut self) {
        let ports = (1..=self.open_ports).map(|port| Command::new(Opcode::CLOSE_IB, port.into()));
        let close = Command::new(Opcode::CLOSE_HCA, 0).op(op::CLOSE_PANIC);
        let close = (self.stage >= Stage::Open).then_some(close);
        let disable = (self.stage >= Stage::Enabled).then_some(Command::new(Opcode::SYS_DIS, 0));
        let _ = (ports.chain(close).chain(disable))
            .try_for_each(|command| self.firmware.run(command).map(drop));
        self.firmware.halt(Error::Halted);
    }

    /// Halts the card and frees all that it still has, which is the management group's at most.
    ///
    /// # Safety
    ///
    /// Nothing will use that memory again.
    pub(crate) unsafe fn dismantle(mut self) -> P {
        self.halt();
        // SAFETY: the card is halted, the caller vouches for the rest, and the tables end here.
        unsafe {
            for index in 0..self.blocks.len() {
                self.forget(index, true);
            }
            if let Some(tables) = self.tables {
                self.firmware
                    .free(tables, self.counts.bytes(), Usage::Records);
            }
        }
        self.firmware.into_platform()
    }
}
