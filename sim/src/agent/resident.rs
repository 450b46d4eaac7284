//! The seam behind which a manager lives on a switch.

use std::any::Any;
use std::fmt::Debug;

use tavor_ib::Instant;

use super::Datagram;

/// A program that runs on a switch and talks through its port 0, as a managed switch's subnet
/// manager does.
pub trait Resident: Any + Debug + Send {
    /// Takes a MAD for port 0 that the switch's own agents did not answer.
    fn receive(&mut self, now: Instant, datagram: Datagram);

    /// The next MAD to send. The switch takes a directed one through its first step.
    fn poll(&mut self, now: Instant) -> Option<Datagram>;

    /// When to call [`Resident::poll`] if nothing arrives first, which may be in the past.
    fn poll_at(&self) -> Option<Instant>;

    /// Whether port 0 should say that a subnet manager runs there.
    fn is_manager(&self) -> bool;
}
