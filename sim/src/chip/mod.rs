//! A register-level MT23108.
//!
//! A driver reaches a [`Chip`] only through configuration space and its BARs, and the chip reaches
//! the host only through a [`Bus`]. Register writes queue work, which happens when the fabric steps.
//! Whatever breaks the chip's contract is recorded as a [`Violation`].
//!
//! ```
//! use tavor_ib::Guid;
//! use tavor_sim::chip::{Chip, ChipConfig};
//!
//! let chip = Chip::new(ChipConfig::new(Guid(0x0002_c902_0000_0010)));
//! let mut ids = [0; 4];
//! chip.config_read(0, &mut ids);
//! assert_eq!(u32::from_le_bytes(ids), 0x5a44_15b3);
//! ```

mod bus;
mod checker;
mod config;
mod doorbell;
mod engine;
mod faults;
mod firmware;
mod interrupt;
mod memory;
mod node;
mod pci;
mod queue;
mod registers;
mod schedule;
mod table;
mod transport;

use std::fmt;
use std::ops::Range;

pub use tavor_hca::hw::control::pci::Bar;

pub use bus::{Bus, BusFault};
pub use checker::{Object, Rule, Tracer, Violation};
pub use config::{ChipConfig, DdrConfig, Limits, Part};
pub use faults::CommandFault;

use crate::agent::Agent;
use engine::Engine;

const PORTS: u8 = 2;
const GIDS_PER_PORT: u8 = 32;

/// How much a driver has asked of a chip since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Commands issued.
    pub commands: u64,
    /// Writes to any BAR, doorbells included.
    pub register_writes: u64,
    /// Doorbells rung.
    pub doorbells: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    Working,
    /// Stopped until a reset, with this first word in the error buffer.
    Failed(u32),
    Removed,
}

/// One adapter.
pub struct Chip {
    config: ChipConfig,
    health: Health,
    engine: Engine,
    qps: table::Table<transport::Qp>,
    firmware: firmware::Firmware,
    links: [node::Link; PORTS as usize],
    /// Whether `links` holds something that the fabric has yet to be told.
    links_changed: bool,
    latches: doorbell::Latches,
    command_faults: Vec<CommandFault>,
    counts: Counts,
}

impl Chip {
    /// A card that has just been powered on, with its BARs placed and no bus.
    pub fn new(mut config: ChipConfig) -> Self {
        config.limits = config.limits.capped();
        Self {
            health: Health::Working,
            engine: Engine::new(&config),
            qps: Default::default(),
            firmware: Default::default(),
            links: Default::default(),
            links_changed: false,
            latches: Default::default(),
            command_faults: Vec::new(),
            counts: Counts::default(),
            config,
        }
    }

    /// What it was made with.
    pub fn config(&self) -> &ChipConfig {
        &self.config
    }

    /// Gives it a host, in place of any that it had. Nothing is reset.
    pub fn attach(&mut self, bus: Box<dyn Bus>) {
        self.engine.memory.bus = Some(bus);
    }

    /// Takes its host away; DMA then fails, and is nobody's fault.
    pub fn detach(&mut self) -> Option<Box<dyn Bus>> {
        self.engine.memory.bus.take()
    }

    /// A reset of the PCI bus: everything is as at power on, but for faults, counts and violations.
    pub fn reset(&mut self) {
        self.restart();
        self.engine.pci = pci::ConfigSpace::new(&self.config);
        self.engine.pci_changed();
    }

    /// What the reset register does.
    fn restart(&mut self) {
        if self.health != Health::Removed {
            self.health = Health::Working;
        }
        self.close();
        self.engine.reset_interrupts();
        self.engine.agent = Agent::new(&self.config.identity());
        self.firmware = Default::default();
        self.latches = Default::default();
        self.links.iter_mut().for_each(node::Link::reset);
    }

    /// Drops every object and closes the ports.
    fn close(&mut self) {
        self.qps = Default::default();
        self.engine.close();
        self.close_links();
    }

    /// Where `bar` is on the bus, unless the card lacks it.
    pub fn bar(&self, bar: Bar) -> Option<Range<u64>> {
        self.engine.pci.bar(bar)
    }

    /// Where the doorbells are on the bus, while a driver has the card open.
    pub(crate) fn open_doorbells(&self) -> Option<u64> {
        let is_open = self.firmware.is_open() && self.engine.pci.decodes_memory();
        is_open.then_some(self.bar(Bar::Doorbells)?.start)
    }

    /// The BAR that answers at a bus address, and the offset in it. None does while memory decoding
    /// is off.
    #[inline]
    pub fn locate(&self, address: u64) -> Option<(Bar, u64)> {
        if !self.engine.pci.decodes_memory() {
            return None;
        }
        Bar::ALL.into_iter().find_map(|bar| {
            let range = self.bar(bar).filter(|range| range.contains(&address))?;
            Some((bar, address - range.start))
        })
    }

    /// The state and counters of its ports.
    pub fn agent(&self) -> &Agent {
        &self.engine.agent
    }

    /// How the driver has broken the contract, oldest first. At most 1,000 are kept.
    pub fn violations(&self) -> &[Violation] {
        &self.engine.log.violations
    }

    /// The same, which are then forgotten.
    pub fn take_violations(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.engine.log.violations)
    }

    /// How much the driver has asked of it.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Has `tracer` told, a line at a time, of each command, doorbell, completion, event and
    /// violation.
    pub fn set_trace(&mut self, tracer: Option<Tracer>) {
        self.engine.log.tracer = tracer;
    }
}

impl fmt::Debug for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chip")
            .field("guid", &self.config.guid)
            .field("health", &self.health)
            .field("counts", &self.counts)
            .finish_non_exhaustive()
    }
}
