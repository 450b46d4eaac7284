//! What the driver needs from a machine.
//!
//! An embedder supplies a [`Platform`]. On a machine whose caches are coherent with its bus,
//! [`Stock`] is one: give it configuration space, the mapped BARs, a [`DmaPool`] and a delay.

mod barrier;
mod pool;
mod stock;
mod traits;
mod volatile;

pub use pool::DmaPool;
pub use stock::Stock;
pub(crate) use traits::whole_pages;
pub use traits::{BusAddress, Mapping, PAGE_SIZE, Platform, Usage};

pub use self::volatile::Volatile;
pub use crate::hw::control::pci::Bar;
