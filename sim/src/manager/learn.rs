//! How responses change the picture of the subnet.

use tavor_ib::mad::subnet::{
    LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, NodeKind,
    PKeyTable, PortInfo, Smp, SwitchInfo,
};
use tavor_ib::mad::{Attribute, Be, Status, TrapNumber};
use tavor_ib::{Lid, PortNumber, PortState};

use super::Manager;
use super::exchange::{Request, Target, job_of};
use super::routing::Trunks;
use super::subnet::{At, EndPort, Peer, Switch, SwitchId};

/// Routes take memory for each switch times each LID, and a guest can claim to be switches.
const MOST_SWITCHES: usize = 8192;

impl Manager {
    /// Takes in the response to a request of `job`. `None` means that it could not be used.
    pub(super) fn learn(&mut self, job: At, request: &Request, response: &Smp) -> Option<()> {
        let (attribute, modifier) = (request.attribute(), request.modifier());
        let accepted = response.status() == Status::OK;
        // A repeated change of state is refused, but the refusal shows the state.
        let is_refusal = request.is_set() && response.status() == Status::INVALID_FIELD;
        match attribute {
            // Nothing would come of repeating a block that the switch has no room for.
            LinearForwardingTable::ID => {
                let switch = self.subnet.switch_mut(job.switch)?;
                switch.unicast.written(modifier, &request.smp.read());
            }
            MulticastForwardingTable::ID => {
                let switch = self.subnet.switch_mut(job.switch)?;
                switch.multicast.written(modifier, &request.smp.read());
            }
            PortInfo::ID if accepted || is_refusal => {
                self.learn_port_info(job, request, response.read(), accepted);
            }
            _ if !accepted => return None,
            NodeInfo::ID if request.target == Target::Switch => {
                self.add_switch(response.read(), Vec::new())?;
            }
            NodeInfo::ID => self.learn_peer(job, response.read())?,
            NodeDescription::ID => self.subnet.end_mut(job)?.description = Some(response.read()),
            PKeyTable::ID => {
                let keys = response.read::<PKeyTable>().keys.map(Be::get);
                let blocks = &mut self.subnet.end_mut(job)?.pkeys;
                match blocks.get_mut(modifier as usize) {
                    Some(block) => *block = keys,
                    None => blocks.push(keys),
                }
            }
            SwitchInfo::ID => {
                let info: SwitchInfo = response.read();
                let switch = self.subnet.switch_mut(job.switch)?;
                switch.info = Some(info);
                if request.smp.read::<SwitchInfo>().status.port_state_change() {
                    (switch.changed, switch.scan) = (false, Some(PortNumber(0)));
                }
                if job == At::HOME {
                    self.lids.limit_to(info.linear_capacity.get());
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Takes in a response that nothing waits for. Its request may have been overtaken by a later
    /// one, and so have undone it.
    pub(super) fn learn_late(&mut self, response: &Smp) {
        let (job, modifier) = (job_of(response), response.header.modifier.get());
        let Some(switch) = self
            .subnet
            .switch_mut(job.switch)
            .filter(|_| job.is_switch())
        else {
            return;
        };
        match response.header.attribute.get() {
            LinearForwardingTable::ID => switch.unicast.seen(modifier, &response.read()),
            MulticastForwardingTable::ID => switch.multicast.seen(modifier, &response.read()),
            SwitchInfo::ID if response.read::<SwitchInfo>().linear_top.get() != self.lids.top() => {
                switch.info = None
            }
            _ => return,
        }
        self.exchanges.wake(job);
    }

    /// Has the ports of a switch read again.
    pub(super) fn rescan(&mut self, id: SwitchId) {
        if let Some(switch) = self.subnet.switch_mut(id) {
            switch.changed = true;
            self.exchanges.wake(id.port(0));
        }
    }

    fn learn_port_info(
        &mut self,
        job: At,
        request: &Request,
        info: PortInfo,
        accepted: bool,
    ) -> Option<()> {
        let at = match request.target {
            Target::Switch => job.switch.port(request.modifier() as u8),
            Target::Peer => job,
        };
        let switch = self.subnet.switch_mut(job.switch)?;
        let scanned = job.is_switch() && !request.is_set();
        if scanned && switch.scan == Some(at.port) {
            let last = switch.end.node.ports;
            switch.scan = (at.port.0 < last).then(|| PortNumber(at.port.0 + 1));
        }
        if request.target == Target::Switch && !at.is_switch() {
            return self.learn_switch_port(at, info, scanned);
        }
        if at.is_switch() && info.lid.get() == Lid::UNASSIGNED {
            // It has been through a reset.
            switch.unicast.lost();
            switch.multicast.lost();
            switch.info = None;
            switch.changed = true;
        }

        let end = self.subnet.end_mut(at)?;
        let was_active = end.is_active();
        end.info = Some(info);
        end.outdated &= request.is_set();
        end.reregister &= !(accepted && request.smp.read::<PortInfo>().timing.client_reregister());
        if end.is_active() && !was_active {
            let guid = end.guid();
            self.report_port(TrapNumber::GID_IN_SERVICE, guid);
        }
        Some(())
    }

    fn learn_switch_port(&mut self, at: At, info: PortInfo, scanned: bool) -> Option<()> {
        let port = self.subnet.port_mut(at)?;
        let (before, state) = (port.state(), info.state());
        port.info = Some(info);
        // A link that bounces while still in Init leaves no trace, so its adapter is asked again.
        let may_have_bounced = scanned && state == PortState::Init;
        match port.peer {
            _ if state < before || state == PortState::Down => self.disconnect(at),
            Peer::Adapter(_) if may_have_bounced => self.disconnect(at),
            Peer::Switch(far) if state != before => {
                // A reset of the far switch while this port was in Init left no trace here.
                self.subnet.switch_mut(far.switch)?.end.outdated = true;
                self.exchanges.wake(far.switch.port(0));
                self.exchanges.wake(far);
                self.plan.reroute_all();
            }
            _ => {}
        }
        if state != before || may_have_bounced {
            self.exchanges.wake(at);
        }
        Some(())
    }

    fn learn_peer(&mut self, at: At, node: NodeInfo) -> Option<()> {
        let known = self.subnet.locate(node.port_guid.get());
        if node.kind != NodeKind::SWITCH {
            // Of two ports with one GUID the first keeps it, until it is seen to have gone.
            return known.is_none().then(|| self.add_adapter(at, node))?;
        }
        let port = node.local_port.get().0;
        let far = match known {
            _ if !(1..=node.ports).contains(&port) => return None,
            Some(known) => {
                Some(known.switch.port(port)).filter(|&far| known.is_switch() && far != at)?
            }
            None => {
                let path = [&self.subnet.switch(at.switch)?.path[..], &[at.port]].concat();
                self.add_switch(node, path)?.port(port)
            }
        };
        if !matches!(self.subnet.port(far)?.peer, Peer::Unknown) {
            // That port was cabled elsewhere, which a scan will show has changed.
            self.rescan(far.switch);
            return None;
        }
        self.subnet.port_mut(at)?.peer = Peer::Switch(far);
        self.subnet.port_mut(far)?.peer = Peer::Switch(at);
        if self.subnet.port(far)?.state() == PortState::Down {
            self.rescan(far.switch);
        }
        self.exchanges.end(far);
        self.exchanges.wake(far);
        self.plan.reroute_all();
        Some(())
    }

    fn new_end(&mut self, node: NodeInfo) -> Option<EndPort> {
        let guid = Some(node.port_guid.get()).filter(|guid| guid.0 != 0)?;
        let lid = self
            .lids
            .allocate(guid, |owner| self.subnet.locate(owner).is_none())?;
        Some(EndPort::new(node, lid))
    }

    fn add_adapter(&mut self, at: At, node: NodeInfo) -> Option<()> {
        let end = self.new_end(node)?;
        let switch = self.subnet.switch(at.switch)?.end.guid();
        self.lids.note_seen(switch, at.port, end.guid());
        self.subnet.by_guid.insert(end.guid(), at);
        self.subnet.port_mut(at)?.peer = Peer::Adapter(Box::new(end));
        self.route_to(at);
        Some(())
    }

    fn add_switch(&mut self, node: NodeInfo, path: Vec<PortNumber>) -> Option<SwitchId> {
        if self.subnet.switches.len() == MOST_SWITCHES {
            return None;
        }
        let end = self.new_end(node)?;
        let guid = end.guid();
        let id = SwitchId(self.subnet.switches.insert(Switch::new(end, path)));
        self.subnet.by_guid.insert(guid, id.port(0));
        self.exchanges.wake(id.port(0));
        self.plan.reroute_all();
        Some(id)
    }

    /// Forgets what was cabled at `at`, and any switch that only that cable led to.
    fn disconnect(&mut self, at: At) {
        if let Some(far) = self.forget_peer(at) {
            self.forget_peer(far);
            if let Some(port) = self.subnet.port_mut(far) {
                port.info = None;
            }
            self.rescan(far.switch);
            self.plan.reroute_all();
            self.find_paths();
        }
    }

    /// Returns the far end if the peer was a switch.
    fn forget_peer(&mut self, at: At) -> Option<At> {
        self.exchanges.end(at);
        match std::mem::take(&mut self.subnet.port_mut(at)?.peer) {
            Peer::Switch(far) => return Some(far),
            Peer::Adapter(end) => self.forget_end(&end),
            Peer::Unknown => {}
        }
        None
    }

    fn forget_end(&mut self, end: &EndPort) {
        self.subnet.by_guid.remove(&end.guid());
        self.forget_client(end.guid());
        if end.is_active() {
            self.report_port(TrapNumber::GID_OUT_OF_SERVICE, end.guid());
        }
    }

    /// Gives each switch its shortest directed route, and forgets those that have none.
    pub(super) fn find_paths(&mut self) {
        let tree = Trunks::known(&self.subnet).tree(At::HOME.switch);
        for (id, branch) in tree.branches() {
            let mut path = self.subnet.switches[branch.parent.switch.0].path.clone();
            path.push(branch.parent.port);
            self.subnet.switches[id.0].path = path;
        }
        let lost: Vec<_> = self
            .subnet
            .switch_ids()
            .filter(|&id| tree.depth(id).is_none())
            .collect();
        for id in lost {
            for port in 0..=self.subnet.switches[id.0].end.node.ports {
                self.forget_peer(id.port(port));
            }
            let switch = self.subnet.switches.remove(id.0);
            self.forget_end(&switch.end);
        }
    }
}
