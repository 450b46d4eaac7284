//! What each job sends next: the first thing that is unknown, or not as it should be.

use tavor_ib::mad::subnet::{
    Capabilities, MAX_HOPS, NodeDescription, NodeInfo, PKeyTable, PhysicalState, PortInfo,
    SwitchInfo,
};
use tavor_ib::{PKey, PortState};

use super::Manager;
use super::exchange::{Request, Target};
use super::subnet::{At, EndPort, Peer, Switch};

impl Manager {
    pub(super) fn next_request(&self, job: At) -> Option<Request> {
        let Some(switch) = self.subnet.switch(job.switch) else {
            return (job == At::HOME).then(|| Request::get::<NodeInfo>(Target::Switch, 0u8));
        };
        if job.is_switch() {
            return self.tend_switch(switch);
        }
        let port = self.subnet.port(job)?;
        let near = port.info.filter(|info| info.state() != PortState::Down)?;
        let raise_near = |far: &PortInfo| {
            raise(&near, far).map(|info| Request::set(Target::Switch, job.port.0, &info))
        };
        match &port.peer {
            Peer::Unknown => {
                let in_reach = switch.path.len() < MAX_HOPS.into();
                in_reach.then(|| Request::get::<NodeInfo>(Target::Peer, 0u8))
            }
            Peer::Switch(far) => raise_near(&self.subnet.port(*far)?.info?),
            Peer::Adapter(end) => {
                let Some(far) = end.info.filter(|_| !end.outdated) else {
                    return Some(Request::get::<PortInfo>(Target::Peer, end.number().0));
                };
                // The switch's end is armed first: if the link then bounces, that shows as a fall
                // back to Init, and the adapter's configuration starts again.
                raise_near(&far)
                    .or_else(|| self.describe(Target::Peer, end))
                    .or_else(|| end.routed.then(|| self.activate(end, &far, &near))?)
            }
        }
    }

    fn activate(&self, end: &EndPort, info: &PortInfo, switch_port: &PortInfo) -> Option<Request> {
        let wanted = self
            .address(end, info, switch_port)
            .or_else(|| raise(info, switch_port))?;
        Some(Request::set(Target::Peer, end.number().0, &wanted))
    }

    fn tend_switch(&self, switch: &Switch) -> Option<Request> {
        const TO: Target = Target::Switch;
        let Some(port_zero) = switch.end.info.filter(|_| !switch.end.outdated) else {
            return Some(Request::get::<PortInfo>(TO, 0u8));
        };
        let Some(mut info) = switch.info else {
            return Some(Request::get::<SwitchInfo>(TO, 0u8));
        };
        // It must know where to send traps before its ports are read, or a change could be missed.
        if let Some(wanted) = self.address(&switch.end, &port_zero, &port_zero) {
            return Some(Request::set(TO, 0u8, &wanted));
        }
        if let Some(request) = self.describe(TO, &switch.end) {
            return Some(request);
        }
        let begins_scan = switch.changed && switch.scan.is_none();
        if begins_scan || info.linear_top.get() != self.lids.top() {
            info.linear_top.set(self.lids.top());
            info.status.set_port_state_change(begins_scan);
            return Some(Request::set(TO, 0u8, &info));
        }
        if let Some((modifier, block)) = switch.unicast.next_unwritten() {
            return Some(Request::set(TO, modifier, block));
        }
        if let Some((modifier, block)) = switch.multicast.next_unwritten() {
            return Some(Request::set(TO, modifier, block));
        }
        switch.scan.map(|port| Request::get::<PortInfo>(TO, port.0))
    }

    /// Reads an end port's name and partitions, and corrects the partitions.
    fn describe(&self, target: Target, end: &EndPort) -> Option<Request> {
        if end.description.is_none() {
            return Some(Request::get::<NodeDescription>(target, 0u8));
        }
        let capacity = end.pkey_capacity();
        if end.pkeys.len() * PKeyTable::BLOCK < capacity {
            return Some(Request::get::<PKeyTable>(target, end.pkeys.len() as u32));
        }
        let mut blocks = end.pkeys.clone();
        place_keys(
            &mut blocks.as_flattened_mut()[..capacity],
            self.config.keys_of(end),
        );
        let block = blocks
            .iter()
            .zip(&end.pkeys)
            .position(|(wanted, held)| wanted != held)?;
        let table = PKeyTable {
            keys: blocks[block].map(Into::into),
        };
        Some(Request::set(target, block as u32, &table))
    }

    /// The PortInfo that gives `end` its addresses, unless it has them and need not be told.
    fn address(&self, end: &EndPort, info: &PortInfo, far: &PortInfo) -> Option<PortInfo> {
        let unchanged = settable(info, far);
        let mut wanted = PortInfo {
            lid: end.lid.into(),
            manager_lid: self.own_lid().into(),
            prefix: self.config.prefix.into(),
            ..unchanged
        };
        let listens = info
            .capabilities
            .get()
            .contains(Capabilities::CLIENT_REREGISTER);
        wanted.status.set_lmc(0);
        wanted.timing.set_subnet_timeout(self.config.lifetime);
        wanted
            .timing
            .set_client_reregister(end.reregister && listens);
        (wanted != unchanged).then_some(wanted)
    }
}

/// Makes `table` hold `wanted` and nothing else. No key moves, since queue
/// pairs name keys by their slots.
fn place_keys(table: &mut [PKey], wanted: impl Iterator<Item = PKey>) {
    let mut missing: Vec<PKey> = wanted.collect();
    for slot in table.iter_mut() {
        let kept = missing
            .iter()
            .position(|key| key.partition() == slot.partition());
        *slot = kept.map_or(PKey(0), |index| missing.remove(index));
    }
    for (slot, key) in table
        .iter_mut()
        .filter(|slot| !slot.is_valid())
        .zip(missing)
    {
        *slot = key;
    }
}

/// `info` as a Set that changes no state, with the MTU and lanes that both ends of its link have.
fn settable(info: &PortInfo, far: &PortInfo) -> PortInfo {
    let (own, other) = (info.control, far.control);
    PortInfo {
        status: info
            .status
            .with_state(None)
            .with_physical(PhysicalState::new(0)),
        control: own
            .with_neighbor_mtu(own.mtu_capacity().min(other.mtu_capacity()))
            .with_operational_lanes(own.lane_capacity().min(other.lane_capacity())),
        timing: info.timing.with_client_reregister(false),
        ..*info
    }
}

/// The Set that takes a port one state nearer to Active, if the other end is ready for that.
fn raise(info: &PortInfo, far: &PortInfo) -> Option<PortInfo> {
    let next = match info.state() {
        PortState::Init => PortState::Armed,
        PortState::Armed if far.state() >= PortState::Armed => PortState::Active,
        _ => return None,
    };
    let mut wanted = settable(info, far);
    wanted.status.set_state(Some(next));
    Some(wanted)
}
