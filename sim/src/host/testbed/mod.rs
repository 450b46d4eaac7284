//! A fabric and its hosts, run together in one thread.

mod network;
mod roster;
mod run;

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use tavor_hca::Profile;
use tavor_ib::{Duration, Instant};

use super::{HostError, Program, VerbsHost};
use crate::fabric::{Fabric, FabricGuard, SharedFabric};
use crate::machine::{Activity, Machine, MachineConfig};
use roster::{Entry, Roster};

/// Far longer than hosts take to come up, even under heavy loss.
const BRING_UP: Duration = Duration::from_secs(300);

/// A fabric and its hosts, run together in one thread.
///
/// `testbed[id]` is a host. Nothing happens between the calls that run the testbed, except while a
/// driver waits for a command: then the fabric runs, and no other host does.
///
/// End with [`Testbed::finish`]. So that no breach of the chip's contract goes unseen, a testbed
/// that is dropped while a card has an untaken violation panics.
pub struct Testbed {
    fabric: SharedFabric,
    roster: Roster,
    /// For the next machine.
    activity: Cell<Activity>,
    /// How far time may jump at the next step that finds nothing to do.
    nap: Duration,
}

/// Names a host of type `P` in the [`Testbed`] that gave it.
pub struct HostId<P>(usize, PhantomData<fn() -> P>);

impl Testbed {
    /// A testbed with no hosts yet.
    pub fn new(fabric: impl Into<SharedFabric>) -> Self {
        Self {
            fabric: fabric.into(),
            roster: Roster::default(),
            activity: Cell::default(),
            nap: Duration::ZERO,
        }
    }

    /// `N` hosts that run the driver alone on `fabric`, with their first ports Active.
    pub fn with_verbs_hosts<const N: usize>(
        fabric: Fabric,
    ) -> Result<(Self, [HostId<VerbsHost>; N]), HostError> {
        Self::with_programs(fabric, |machine, _| {
            VerbsHost::boot(machine, &Profile::default())
        })
    }

    /// `N` plain machines on `fabric`, each running what `boot` makes of it and of its number from
    /// 0. Returns when all are up.
    pub fn with_programs<P: Program, const N: usize>(
        fabric: Fabric,
        mut boot: impl FnMut(Machine, usize) -> Result<P, HostError>,
    ) -> Result<(Self, [HostId<P>; N]), HostError> {
        let mut testbed = Self::new(fabric);
        for number in 0..N {
            let machine = testbed.machine(&MachineConfig::default())?;
            testbed.add(boot(machine, number)?);
        }
        testbed.run_until_up()?;
        Ok((
            testbed,
            std::array::from_fn(|index| HostId(index, PhantomData)),
        ))
    }

    /// Plugs a new machine into the fabric, to boot a host on.
    pub fn machine(&self, config: &MachineConfig) -> Result<Machine, HostError> {
        let activity = self.activity.take();
        self.activity.set(activity.successor());
        Ok(Machine::with_activity(&self.fabric, config, activity)?)
    }

    /// Runs `program` from now on.
    pub fn add<P: Program>(&mut self, program: P) -> HostId<P> {
        HostId(self.roster.add(Box::new(program)), PhantomData)
    }

    /// Stops running a host and hands it over. Its card stays as it is.
    ///
    /// # Panics
    ///
    /// If the host is not in this testbed.
    pub fn remove<P: Program>(&mut self, id: HostId<P>) -> P {
        let program: Box<dyn Any> = self.roster.remove(id.0).expect(ABSENT).program;
        *program.downcast().expect(ABSENT)
    }

    /// Ends a host as a power cut would: the fabric hears nothing from it but that its links went
    /// down. Returns its machine, with the links restored, to boot another on.
    pub fn crash<P: Program>(&mut self, id: HostId<P>) -> Result<Machine, HostError> {
        let program = Box::new(self.remove(id));
        let machine = program.machine().clone();
        let ends = [1, 2].map(|port| machine.node().port(tavor_ib::PortNumber(port)));
        let cut: Vec<_> = ends
            .into_iter()
            .filter(|&end| self.fabric().cut(end).is_ok())
            .collect();
        // Only to get the memory back: a host that crashes may well be broken.
        let _ = program.shut_down();
        for end in cut {
            self.fabric().restore(end)?;
        }
        Ok(machine)
    }

    /// Locks the fabric, to disturb or inspect it. Drop the guard before using a host.
    pub fn fabric(&self) -> FabricGuard<'_> {
        self.fabric.lock()
    }

    /// A handle to the fabric.
    pub fn shared_fabric(&self) -> &SharedFabric {
        &self.fabric
    }

    /// The time on the fabric's clock.
    pub fn now(&self) -> Instant {
        self.fabric().now()
    }

    /// Runs until every host says that it is up.
    pub fn run_until_up(&mut self) -> Result<(), HostError> {
        let mut first_down = 0;
        self.run_until(BRING_UP, |testbed| {
            let is_down = |entry: &mut Option<Entry>| {
                entry.as_mut().is_some_and(|entry| !entry.program.is_up())
            };
            let down = testbed.roster.hosts[first_down..]
                .iter_mut()
                .position(is_down);
            first_down += down.unwrap_or(0);
            down.is_none()
        })
    }

    /// Shuts every host down and finishes the capture. Fails if any of that does, if a driver broke
    /// the chip's contract, or if a host left memory allocated.
    pub fn finish(mut self) -> Result<(), HostError> {
        let mut outcome = self.check();
        for Entry {
            program, machine, ..
        } in std::mem::take(&mut self.roster).hosts.into_iter().flatten()
        {
            let stopped = program.shut_down();
            outcome = outcome
                .and(check(&machine))
                .and(stopped)
                .and(check_freed(&machine));
        }
        outcome.and(self.fabric().finish_capture().map_err(HostError::from))
    }

    /// Takes every card's violations, and fails with the first.
    pub fn check(&self) -> Result<(), HostError> {
        let machines = self
            .roster
            .hosts
            .iter()
            .flatten()
            .map(|entry| &entry.machine);
        machines.map(check).fold(Ok(()), Result::and)
    }
}

const ABSENT: &str = "the host is in this testbed";

fn check(machine: &Machine) -> Result<(), HostError> {
    match machine.take_violations().into_iter().next() {
        Some(violation) => Err(HostError::Violation {
            host: name(machine),
            violation,
        }),
        None => Ok(()),
    }
}

fn check_freed(machine: &Machine) -> Result<(), HostError> {
    match machine.allocations() {
        0 => Ok(()),
        allocations => Err(HostError::Leak {
            host: name(machine),
            allocations,
        }),
    }
}

fn name(machine: &Machine) -> String {
    machine
        .fabric()
        .lock()
        .name(machine.node())
        .unwrap_or_default()
        .into()
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        if let Err(violation) = self.check() {
            panic!("{violation}");
        }
        for entry in std::mem::take(&mut self.roster).hosts.into_iter().flatten() {
            // Only `finish` reports how this went.
            let _ = entry.program.shut_down();
        }
    }
}

impl<P: Program> Index<HostId<P>> for Testbed {
    type Output = P;

    #[inline]
    fn index(&self, id: HostId<P>) -> &P {
        let program: &dyn Any = &*self.roster.hosts[id.0].as_ref().expect(ABSENT).program;
        program.downcast_ref().expect(ABSENT)
    }
}

impl<P: Program> IndexMut<HostId<P>> for Testbed {
    #[inline]
    fn index_mut(&mut self, id: HostId<P>) -> &mut P {
        // The caller may give it work.
        let entry = self.roster.wake(id.0).expect(ABSENT);
        let program: &mut dyn Any = &mut *entry.program;
        program.downcast_mut().expect(ABSENT)
    }
}

impl std::fmt::Debug for Testbed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Testbed")
            .field("hosts", &self.roster.hosts.iter().flatten().count())
            .finish_non_exhaustive()
    }
}

impl<P> Clone for HostId<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for HostId<P> {}

impl<P> std::fmt::Debug for HostId<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HostId({})", self.0)
    }
}
