//! A host that runs the driver alone.

use tavor_hca::Profile;
use tavor_ib::verbs::{Control, Event};
use tavor_ib::{Instant, PortNumber, PortState};

use super::{Device, HostError, Program};
use crate::machine::Machine;

/// A host that runs the driver alone, for programs that use verbs directly.
#[derive(Debug)]
pub struct VerbsHost {
    /// The driver.
    pub device: Device,
    /// Its events so far, oldest first.
    pub events: Vec<Event>,
    machine: Machine,
}

impl VerbsHost {
    /// Brings up the card of `machine`.
    pub fn boot(machine: Machine, profile: &Profile) -> Result<Self, HostError> {
        Ok(Self {
            device: bring_up(&machine, profile)?,
            events: Vec::new(),
            machine,
        })
    }
}

pub(super) fn bring_up(machine: &Machine, profile: &Profile) -> Result<Device, HostError> {
    Ok(Device::bring_up(machine.platform(), profile).map_err(|refused| refused.error)?)
}

pub(super) fn shut_down(device: Device) -> Result<(), HostError> {
    device.shut_down().map_err(|refused| refused.error)?;
    Ok(())
}

impl Program for VerbsHost {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn poll(&mut self, now: Instant) {
        self.events
            .extend(std::iter::from_fn(|| self.device.poll_event(now)));
    }

    fn poll_at(&mut self, _: Instant) -> Option<Instant> {
        self.device.poll_at()
    }

    fn is_up(&mut self) -> bool {
        let port = Control::query_port(&mut self.device, PortNumber::ONE);
        port.is_ok_and(|port| port.state == PortState::Active)
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        shut_down(self.device)
    }
}
