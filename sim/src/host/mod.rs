//! Hosts on our driver, and the testbed that runs them with their fabric.
//!
//! | host | runs |
//! | --- | --- |
//! | [`VerbsHost`] | the driver alone |
//! | [`Host`] | the driver, the connection manager, IPoIB and SDP |
//! | [`IpHost`] | those, with smoltcp on the IPoIB interface |
//! | [`Peer`] | those, with echo servers on port 7 |

mod config;
mod error;
mod ip;
mod peer;
mod restart;
mod shared;
mod stack;
mod testbed;
mod verbs;

use std::any::Any;

use tavor_ib::Instant;
use tavor_ulp::tools::{Heap, Store};

pub use config::HostConfig;
pub use error::HostError;
pub use ip::IpHost;
pub use peer::Peer;
pub use restart::Restartable;
pub use shared::SharedHost;
pub use stack::Host;
pub use testbed::{HostId, Testbed};
pub use verbs::VerbsHost;

use crate::machine::{Machine, MachinePlatform};

/// Our driver on a simulated machine.
pub type Device = tavor_hca::Device<MachinePlatform>;

/// The global allocator, for the upper layers' storage.
#[derive(Debug)]
pub struct Global;

impl Heap for Global {
    fn collect<'s, T>(items: impl Iterator<Item = T>) -> Store<'s, T> {
        items.collect::<Vec<T>>().into()
    }
}

/// Software on a machine, which a [`Testbed`] runs.
pub trait Program: Any {
    /// The machine.
    fn machine(&self) -> &Machine;

    /// Does a bounded amount of work, without waiting.
    fn poll(&mut self, now: Instant);

    /// When to poll again, if the card writes nothing and nobody calls the program before then.
    fn poll_at(&mut self, now: Instant) -> Option<Instant>;

    /// Whether it is ready for traffic.
    fn is_up(&mut self) -> bool;

    /// Stops the card and frees what the program allocated.
    fn shut_down(self: Box<Self>) -> Result<(), HostError>;
}
