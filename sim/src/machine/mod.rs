//! A machine in this process, with a card plugged in.
//!
//! Our driver runs on its [`MachinePlatform`] and reaches the model as it would a card: by
//! configuration space, BAR accesses, DMA and interrupts. Bus addresses are not pointers, and DMA
//! reaches only live allocations.

mod activity;
mod bus;
mod config;
mod mapping;
mod memory;
mod page_table;
mod pci;
mod platform;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use activity::Activity;
pub use bus::Message;
pub use config::{MachineConfig, Quirks};
pub use mapping::MachineMapping;
pub use platform::MachinePlatform;

use crate::chip::{Chip, ChipConfig, Violation};
use crate::fabric::{FabricError, NodeId, SharedFabric};

/// A cloneable handle to a machine, from which a test watches and disturbs it.
#[derive(Clone)]
pub struct Machine(Arc<Parts>);

struct Parts {
    fabric: SharedFabric,
    node: NodeId,
    quirks: Quirks,
    wires: Arc<bus::Wires>,
    memory: Mutex<memory::Memory>,
    bridge: Option<pci::Bridge>,
    /// Counts [`Machine::platform`] calls, so that an earlier boot's driver can do no harm.
    boot: AtomicU32,
    /// One more than the allocations that succeed before one fails; 0 if none is to fail.
    failing_allocation: AtomicUsize,
}

impl Machine {
    /// Plugs a new card into a place of `fabric`.
    pub fn new(fabric: &SharedFabric, config: &MachineConfig) -> Result<Self, FabricError> {
        Self::with_activity(fabric, config, Activity::default())
    }

    /// The same, with a card that raises `activity` when it writes memory or interrupts.
    pub(crate) fn with_activity(
        fabric: &SharedFabric,
        config: &MachineConfig,
        activity: Activity,
    ) -> Result<Self, FabricError> {
        let wires = Arc::new(bus::Wires::new(config.quirks, activity));
        let node = fabric.lock().attach(config.place.as_deref(), |place| {
            let mut chip = Chip::new(ChipConfig {
                part: config.part,
                firmware: config.firmware,
                ddr: config.ddr,
                limits: config.limits,
                reset_clears_pci: true,
                ..ChipConfig::from(place)
            });
            chip.attach(Box::new(bus::Slot(wires.clone())));
            chip
        })?;
        Ok(Self(Arc::new(Parts {
            fabric: fabric.clone(),
            node,
            quirks: config.quirks,
            wires,
            memory: Mutex::default(),
            bridge: pci::Bridge::for_part(config.part),
            boot: AtomicU32::new(0),
            failing_allocation: AtomicUsize::new(0),
        })))
    }

    /// Starts the machine, warm: the card is as an earlier driver left it, and that driver now
    /// finds it gone.
    pub fn platform(&self) -> MachinePlatform {
        MachinePlatform::new(Boot {
            machine: self.clone(),
            number: self.0.boot.fetch_add(1, Relaxed).wrapping_add(1),
        })
    }

    /// The fabric that the card is cabled to.
    pub fn fabric(&self) -> &SharedFabric {
        &self.0.fabric
    }

    /// The card's node in that fabric.
    pub fn node(&self) -> NodeId {
        self.0.node
    }

    /// Calls `action` on the card, with the fabric locked.
    ///
    /// # Panics
    ///
    /// If the card was detached from the fabric.
    pub fn chip<R>(&self, action: impl FnOnce(&mut Chip) -> R) -> R {
        self.try_chip(action).expect("the card is in the fabric")
    }

    /// Takes the breaches of the chip's contract that its checker has seen.
    pub fn take_violations(&self) -> Vec<Violation> {
        self.try_chip(Chip::take_violations).unwrap_or_default()
    }

    /// How many allocations drivers have made and not freed.
    pub fn allocations(&self) -> usize {
        self.memory().count()
    }

    /// The bytes in those allocations.
    pub fn allocated_bytes(&self) -> usize {
        self.memory().bytes()
    }

    /// Lets `successes` more allocations succeed and fails the next one, or with `None` fails none.
    pub fn fail_allocation_after(&self, successes: Option<usize>) {
        let countdown = successes.map_or(0, |count| count.saturating_add(1));
        self.0.failing_allocation.store(countdown, Relaxed);
    }

    /// Whether the card holds its INTx line up.
    pub fn line_raised(&self) -> bool {
        self.0.wires.line.load(Relaxed)
    }

    /// Takes the pending MSI-X messages. As in an interrupt controller, repeats are merged.
    pub fn take_messages(&self) -> Vec<Message> {
        std::mem::take(&mut lock(&self.0.wires.messages))
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.0.wires.activity
    }

    #[inline]
    fn try_chip<R>(&self, action: impl FnOnce(&mut Chip) -> R) -> Option<R> {
        self.0
            .fabric
            .lock()
            .with_node(self.0.node, |chip, _| action(chip))
    }

    fn memory(&self) -> MutexGuard<'_, memory::Memory> {
        lock(&self.0.memory)
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Machine")
            .field("node", &self.0.node)
            .field("quirks", &self.0.quirks)
            .finish_non_exhaustive()
    }
}

/// A machine as the driver of one boot sees it.
#[derive(Clone, Debug)]
struct Boot {
    machine: Machine,
    number: u32,
}

impl Boot {
    /// Calls `action` on the card, unless it is gone or belongs to a later boot.
    #[inline]
    fn chip<R>(&self, action: impl FnOnce(&mut Chip) -> R) -> Option<R> {
        let parts = &self.machine.0;
        // A card that took this one's place no longer holds these wires.
        let is_ours =
            || parts.boot.load(Relaxed) == self.number && Arc::strong_count(&parts.wires) > 1;
        self.machine
            .try_chip(|chip| is_ours().then(|| action(chip)))?
    }
}

/// A test that failed while holding a lock must still be able to tear its hosts down.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
