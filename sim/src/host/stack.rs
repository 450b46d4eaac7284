//! A host that runs the whole stack.

use std::net::IpAddr;

use tavor_ib::Instant;
use tavor_ib::verbs::Control;
use tavor_ulp::ipoib::{self, Link, LinkState};
use tavor_ulp::{InterfaceId, SetupError, Stack, Storage, sdp};

use super::{Device, Global, HostConfig, HostError, Program, verbs};
use crate::machine::Machine;

/// A host with our driver, the connection manager, one IPoIB interface and SDP.
#[derive(Debug)]
pub struct Host {
    /// All of those.
    pub stack: Stack<'static, Device>,
    /// The interface.
    pub interface: InterfaceId,
    machine: Machine,
}

impl Host {
    /// Brings up the card of `machine` and starts the stack. The link comes up in later polls.
    pub fn boot(machine: Machine, config: &HostConfig) -> Result<Self, HostError> {
        let device = verbs::bring_up(&machine, &config.profile)?;
        // It must differ between boots, and yet repeat with the fabric's seed.
        let seed = machine.fabric().lock().now().as_nanos() ^ device.limits().node_guid.0;
        let mut stack = Stack::new(device, Storage::allocate::<Global>(config.sizes), seed);
        match configure(&mut stack, config) {
            Ok(interface) => Ok(Self {
                stack,
                interface,
                machine,
            }),
            Err(error) => shut_down(stack).and(Err(error.into())),
        }
    }

    /// The interface's frames, state and counters.
    ///
    /// # Panics
    ///
    /// If the interface was removed from the stack.
    pub fn link(&mut self) -> Link<'_, 'static, Device> {
        self.stack
            .link(self.interface)
            .expect("the host has its interface")
    }

    /// The interface's first address.
    pub fn address(&mut self) -> Result<IpAddr, HostError> {
        let first = self.link().addresses().first().map(|cidr| cidr.address());
        first.ok_or(HostError::NoAddress)
    }
}

fn configure(
    stack: &mut Stack<'static, Device>,
    config: &HostConfig,
) -> Result<InterfaceId, SetupError> {
    let interface = stack.add_interface(
        config.ipoib,
        ipoib::Storage::allocate::<Global>(config.ipoib_sizes),
    )?;
    for &address in &config.addresses {
        stack.add_address(interface, address)?;
    }
    stack.enable_sdp(
        config.sdp,
        sdp::Storage::allocate::<Global>(config.sdp_sizes),
    )?;
    Ok(interface)
}

fn shut_down(stack: Stack<'static, Device>) -> Result<(), HostError> {
    let (device, outcome) = stack.shutdown();
    outcome
        .map_err(HostError::from)
        .and(verbs::shut_down(device))
}

impl AsMut<Host> for Host {
    fn as_mut(&mut self) -> &mut Host {
        self
    }
}

impl Program for Host {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn poll(&mut self, now: Instant) {
        self.stack.poll(now);
    }

    fn poll_at(&mut self, _: Instant) -> Option<Instant> {
        self.stack.poll_at()
    }

    fn is_up(&mut self) -> bool {
        (self.stack.link(self.interface)).is_none_or(|link| link.state() == LinkState::Up)
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        shut_down(self.stack)
    }
}
