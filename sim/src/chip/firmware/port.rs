//! Commands on ports and their agents.

use tavor_hca::hw::control::{InitPort, MadModifier, SetPort, Status, op};
use tavor_ib::mad::subnet::Capabilities;
use tavor_ib::{Guid, Instant, Mtu, PortNumber, mad};

use super::query::MAX_MTU;
use super::{Command, Outcome, Refusal, require};
use crate::chip::{Chip, PORTS};

pub(super) fn require_port(port: PortNumber) -> Result<PortNumber, Refusal> {
    require((1..=PORTS).contains(&port.0), Status::BAD_PARAMETER).and(Ok(port))
}

fn port_of(command: &Command) -> Result<PortNumber, Refusal> {
    require_port(MadModifier::from_bits(command.modifier.into()).port())
}

impl Chip {
    fn set_open(&mut self, port: PortNumber, open: bool) -> Outcome {
        self.link(port).ok_or(Status::BAD_PARAMETER)?.open = open;
        Ok(0)
    }

    pub(super) fn open_port(&mut self, command: &Command) -> Outcome {
        let number = port_of(command)?;
        let init: InitPort = self.input(command)?;
        let mtu = Mtu::from_code(init.flags.mtu()).filter(|&mtu| mtu <= MAX_MTU);
        require(mtu.is_some(), Status::BAD_PARAMETER)?;

        let node = self.engine.agent.info_mut();
        if init.flags.use_node_guid() {
            node.node_guid.set(Guid(init.node_guid.get()));
        }
        if init.flags.use_system_guid() {
            node.system_guid.set(Guid(init.system_guid.get()));
        }
        let port = self
            .engine
            .agent
            .port_mut(number)
            .ok_or(Status::BAD_PARAMETER)?;
        if init.flags.use_port_guid() {
            port.set_guid(Guid(init.port_guid.get()));
        }
        port.info_mut().control.set_mtu_capacity(mtu);
        self.set_open(number, true)
    }

    pub(super) fn close_port(&mut self, command: &Command) -> Outcome {
        self.set_open(port_of(command)?, false)
    }

    pub(super) fn set_port(&mut self, command: &Command) -> Outcome {
        let number = port_of(command)?;
        let set: SetPort = self.input(command)?;
        let agent = &mut self.engine.agent;
        if set.flags.use_system_guid() {
            agent
                .info_mut()
                .system_guid
                .set(Guid(set.system_guid.get()));
        }
        if let Some(port) = agent
            .port_mut(number)
            .filter(|_| set.flags.reset_qkey_violations())
        {
            port.info_mut().qkey_violations.set(0);
        }
        agent.set_capabilities(
            number,
            Capabilities::from_bits_retain(set.capabilities.get()),
        );
        Ok(0)
    }

    pub(super) fn process_mad(&mut self, command: &Command, now: Instant) -> Outcome {
        let port = port_of(command)?;
        let mut mad: [u8; mad::SIZE] = self.input(command)?;
        let check_key = command.op & op::SKIP_MKEY == 0;
        if !self.engine.agent.process(now, port, &mut mad, check_key) {
            return Err(Refusal::Fair(Status::MAD_DROPPED));
        }
        self.reply(command, &mad)
    }
}
