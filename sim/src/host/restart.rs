//! A host that boots again when a fault plan restarts it.

use std::fmt;

use tavor_ib::Instant;

use super::{HostError, Program};
use crate::machine::Machine;

type Boot<P> = Box<dyn FnMut(Machine) -> Result<P, HostError>>;

/// A host that runs a `P`, and a new one after each
/// [`Fabric::restart_host`](crate::fabric::Fabric::restart_host).
///
/// ```
/// use tavor_ib::Duration;
/// use tavor_sim::fabric::{Fabric, FaultPlan};
/// use tavor_sim::host::{Host, HostConfig, Program, Restartable, Testbed};
///
/// let (mut testbed, [host]) = Testbed::with_programs(Fabric::builder().build()?, |machine, _| {
///     Restartable::boot(machine, |machine| Host::boot(machine, &HostConfig::numbered(0)))
/// })?;
/// let card = testbed[host].machine().node();
/// testbed.fabric().apply(FaultPlan::new().restart_host(Duration::from_secs(1), card))?;
/// testbed.run_for(Duration::from_secs(5));
/// assert!(testbed[host].boots() == 2 && testbed[host].is_up());
/// # testbed.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Restartable<P> {
    machine: Machine,
    boot: Boot<P>,
    program: Result<P, HostError>,
    boots: u32,
}

impl<P: Program> Restartable<P> {
    /// Runs what `boot` makes of `machine`, now and after each restart.
    pub fn boot(
        machine: Machine,
        mut boot: impl FnMut(Machine) -> Result<P, HostError> + 'static,
    ) -> Result<Self, HostError> {
        Ok(Self {
            program: Ok(boot(machine.clone())?),
            machine,
            boot: Box::new(boot),
            boots: 1,
        })
    }

    /// The running program, or why the last boot failed. The host then stays down until it is
    /// restarted again.
    pub fn program(&mut self) -> Result<&mut P, &HostError> {
        self.program.as_mut().map_err(|error| &*error)
    }

    /// How often it has booted or tried to.
    pub fn boots(&self) -> u32 {
        self.boots
    }

    fn reboot(&mut self) {
        let vanished = Err(tavor_hca::Error::Vanished.into());
        if let Ok(program) = std::mem::replace(&mut self.program, vanished) {
            // Only to get the memory back: its card is gone, so this may well fail.
            let _ = Box::new(program).shut_down();
        }
        self.program = (self.boot)(self.machine.clone());
        self.boots += 1;
    }
}

impl<P: Program> Program for Restartable<P> {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn poll(&mut self, now: Instant) {
        let node = self.machine.node();
        if self.machine.fabric().lock().take_restart(node) {
            self.reboot();
            let now = self.machine.fabric().lock().now();
            self.poll(now);
        } else if let Ok(program) = &mut self.program {
            program.poll(now);
        }
    }

    fn poll_at(&mut self, now: Instant) -> Option<Instant> {
        self.program().ok()?.poll_at(now)
    }

    fn is_up(&mut self) -> bool {
        self.program().is_ok_and(P::is_up)
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        self.program
            .map_or(Ok(()), |program| Box::new(program).shut_down())
    }
}

impl<P: fmt::Debug> fmt::Debug for Restartable<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restartable")
            .field("program", &self.program)
            .field("boots", &self.boots)
            .finish_non_exhaustive()
    }
}
