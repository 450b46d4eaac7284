//! Everything that queue pairs share.

use tavor_hca::hw::control::InitHca;
use tavor_hca::hw::queue::WqeSize;

use super::ChipConfig;
use super::checker::Log;
use super::interrupt::Interrupts;
use super::memory::Memory;
use super::pci::ConfigSpace;
use super::queue::{Allowance, Cq, Events, Srq};
use super::schedule::Schedule;
use super::table::Table;
use crate::agent::Agent;

/// The chip without its queue pairs and firmware, so that one queue pair can borrow all of it.
pub(super) struct Engine {
    pub pci: ConfigSpace,
    pub memory: Memory,
    pub interrupts: Interrupts,
    pub events: Events,
    pub cqs: Table<Cq>,
    pub srqs: Table<Srq>,
    pub agent: Agent,
    pub schedule: Schedule,
    pub allowance: Allowance,
    /// What INIT_HCA gave, or zeros.
    pub layout: InitHca,
    /// Where a WQE is read when its doorbell rings.
    pub scratch: [u8; 64 * WqeSize::UNIT],
    pub log: Log,
}

impl Engine {
    pub(super) fn new(config: &ChipConfig) -> Self {
        Self {
            pci: ConfigSpace::new(config),
            memory: Memory::new(config.ddr),
            interrupts: Interrupts::default(),
            events: Events::default(),
            cqs: Table::default(),
            srqs: Table::default(),
            agent: Agent::new(&config.identity()),
            schedule: Schedule::default(),
            allowance: Allowance::new(config.limits.log_queue_depth),
            layout: InitHca::default(),
            scratch: [0; _],
            log: Log::default(),
        }
    }

    /// Forgets every object.
    pub(super) fn close(&mut self) {
        self.events = Events::default();
        self.cqs = Table::default();
        self.srqs = Table::default();
        self.schedule = Schedule::default();
        self.allowance.release_all();
        self.layout = InitHca::default();
        self.memory.close();
    }
}
