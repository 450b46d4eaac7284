//! Setting PortInfo: which values are valid, and the port's state machine.

use tavor_ib::mad::Status;
use tavor_ib::mad::subnet::{PhysicalState, PortInfo};
use tavor_ib::{Lid, PortNumber, PortState};

use super::{Agent, Event, SWITCH_PORT};

const NO_CHANGE: PhysicalState = PhysicalState::new(0);
const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0xf;

impl Agent {
    /// Applies all of `wanted` to the port `number`, or none of it.
    pub(super) fn set_port_info(
        &mut self,
        number: PortNumber,
        wanted: &PortInfo,
    ) -> Result<(), Status> {
        let has_addresses = self.addressed(number) == number;
        let port = self.port_mut(number).ok_or(Status::INVALID_FIELD)?;
        let mut info = port.info;
        if has_addresses {
            set_addresses(&mut info, wanted).ok_or(Status::INVALID_FIELD)?;
        }
        // A switch's own port has no link to configure.
        if number == SWITCH_PORT {
            port.info = info;
            return Ok(());
        }
        set_link(&mut info, wanted).ok_or(Status::INVALID_FIELD)?;
        if !is_legal_change(info.state(), wanted) {
            return Err(Status::INVALID_FIELD);
        }
        let event = change_link(&mut info, number, wanted);
        port.info = info;
        self.events.extend(event);
        if let Some(state @ (PortState::Armed | PortState::Active)) = wanted.status.state() {
            self.enter(number, state);
        }
        Ok(())
    }
}

fn set_addresses(info: &mut PortInfo, wanted: &PortInfo) -> Option<()> {
    if wanted.lid.get().max(wanted.manager_lid.get()) >= Lid::FIRST_MULTICAST {
        return None;
    }
    info.management_key = wanted.management_key;
    info.key_lease = wanted.key_lease;
    info.prefix = wanted.prefix;
    info.lid = wanted.lid;
    info.manager_lid = wanted.manager_lid;
    info.management_key_violations = wanted.management_key_violations;
    info.pkey_violations = wanted.pkey_violations;
    info.qkey_violations = wanted.qkey_violations;
    info.status.set_lmc(wanted.status.lmc());
    info.status
        .set_key_protection(wanted.status.key_protection());
    info.control
        .set_manager_service_level(wanted.control.manager_service_level());
    info.timing
        .set_subnet_timeout(wanted.timing.subnet_timeout());
    Some(())
}

fn set_link(info: &mut PortInfo, wanted: &PortInfo) -> Option<()> {
    let (widths, speeds) = (info.width_supported, info.status.speed_supported());
    info.width_enabled = enable(info.width_enabled, wanted.width_enabled, ALL_WIDTHS, widths)?;
    let speed = wanted.status.speed_enabled();
    info.status.set_speed_enabled(enable(
        info.status.speed_enabled(),
        speed,
        ALL_SPEEDS,
        speeds,
    )?);
    match wanted.status.link_down_default() {
        NO_CHANGE => {}
        state @ (PhysicalState::SLEEP | PhysicalState::POLLING) => {
            info.status.set_link_down_default(state);
        }
        _ => return None,
    }

    let (control, asked) = (&mut info.control, wanted.control);
    let mtu = asked.neighbor_mtu()?;
    if Some(mtu) > control.mtu_capacity() || asked.operational_lanes() > control.lane_capacity() {
        return None;
    }
    control.set_neighbor_mtu(Some(mtu));
    if asked.operational_lanes() != 0 {
        control.set_operational_lanes(asked.operational_lanes());
    }
    control.set_high_priority_limit(asked.high_priority_limit());
    control.set_stall_count(asked.stall_count());
    control.set_head_of_queue_life(asked.head_of_queue_life());
    info.error_thresholds = wanted.error_thresholds;
    Some(())
}

/// The widths or speeds that are enabled after a request for `wanted`.
fn enable(current: u8, wanted: u8, all: u8, supported: u8) -> Option<u8> {
    match wanted {
        0 => Some(current),
        _ if wanted == all => Some(supported),
        _ => (wanted & !supported == 0).then_some(wanted),
    }
}

fn is_legal_change(from: PortState, wanted: &PortInfo) -> bool {
    let physical = wanted.status.physical();
    match wanted.status.state() {
        None if wanted.status.has_reserved_state() => false,
        None | Some(PortState::Down) => physical <= PhysicalState::DISABLED,
        Some(PortState::Init) => false,
        Some(PortState::Armed) => from == PortState::Init && physical == NO_CHANGE,
        Some(PortState::Active) => from == PortState::Armed && physical == NO_CHANGE,
    }
}

/// What the node must do to the link. The response shows where that will leave the port.
fn change_link(info: &mut PortInfo, number: PortNumber, wanted: &PortInfo) -> Option<Event> {
    let physical = wanted.status.physical();
    if physical == NO_CHANGE && wanted.status.state() != Some(PortState::Down) {
        return None;
    }
    match (info.status.physical(), physical) {
        (_, PhysicalState::DISABLED) => {
            info.status.set_physical(physical);
            Some(Event::Disable(number))
        }
        (PhysicalState::DISABLED, PhysicalState::SLEEP | PhysicalState::POLLING) => {
            info.status.set_physical(PhysicalState::POLLING);
            Some(Event::Enable(number))
        }
        (PhysicalState::LINK_UP, _) => {
            // OpenSM takes a port that it has set Down to be in Init at once.
            info.status.set_state(Some(PortState::Init));
            Some(Event::Retrain(number))
        }
        _ => None,
    }
}
