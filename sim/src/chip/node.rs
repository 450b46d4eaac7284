//! The chip as the fabric sees it: its links, and the order in which it works.

use tavor_hca::hw::control::Eqe;
use tavor_ib::{Instant, Lid, PortNumber, PortState};

use super::{Chip, Health, PORTS};
use crate::agent::{Agent, Datagram, Event};
use crate::fabric::{Burst, Cargo, Context, Node, Packet, Passage};

/// Bounds one call of [`Node::work`], even when its packets never reach the fabric.
const WORK_PER_STEP: u32 = 64;

/// What decides whether a port trains.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    /// By INIT_IB.
    pub open: bool,
    /// By the subnet manager.
    disabled: bool,
    /// What the fabric was last told.
    enabled: bool,
    /// What software was last told.
    active: bool,
}

impl Link {
    pub(super) fn reset(&mut self) {
        *self = Self {
            enabled: self.enabled,
            ..Self::default()
        };
    }
}

impl Chip {
    pub(super) fn link(&mut self, port: PortNumber) -> Option<&mut Link> {
        self.links_changed = true;
        self.links.get_mut(usize::from(port.0).wrapping_sub(1))
    }

    pub(super) fn close_links(&mut self) {
        self.links_changed = true;
        self.links.iter_mut().for_each(|link| link.open = false);
    }

    /// Passes what the agents did to software and to the fabric.
    #[cold]
    pub(super) fn update_links(&mut self, cx: &mut Context<'_>) {
        while let Some(event) = self.engine.agent.next_event() {
            let (Event::Retrain(port)
            | Event::Disable(port)
            | Event::Enable(port)
            | Event::StateChanged { port, .. }) = event;
            let working = self.health == Health::Working;
            let Some(link) = self.link(port) else {
                continue;
            };
            match event {
                Event::Retrain(_) => cx.retrain(port),
                Event::Disable(_) => link.disabled = true,
                Event::Enable(_) => link.disabled = false,
                Event::StateChanged { state, .. } => {
                    let active = state == PortState::Active;
                    if std::mem::replace(&mut link.active, active) != active && working {
                        self.engine.raise(Eqe::Port { port, active });
                    }
                }
            }
        }
        for (link, port) in self.links.iter_mut().zip(1..) {
            let enabled = link.open && !link.disabled;
            if std::mem::replace(&mut link.enabled, enabled) != enabled {
                cx.set_enabled(PortNumber(port), enabled);
            }
        }
        self.links_changed = false;
    }

    /// Gives the firmware's traps to the host, which knows them by their source LID of 0.
    #[cold]
    fn raise_traps(&mut self, now: Instant) {
        while let Some((port, trap)) = self.engine.agent.poll_trap(now) {
            let trap = Datagram {
                source: Lid::UNASSIGNED,
                destination: trap.source,
                ..trap
            };
            let trap = Packet::with_payload(&trap.headers(), &trap.mad);
            self.accept_own(now, port, &Cargo::Packet(trap));
        }
    }

    /// Lets the queue pairs that have packets send them, in turn.
    #[inline]
    fn take_turns(&mut self, cx: &mut Context<'_>) {
        let mut done = 0;
        while done < WORK_PER_STEP
            && cx.has_room()
            && let Some(qpn) = self.engine.schedule.ready.pop_front()
        {
            let qp = self.qps.get(qpn.get());
            done += 1 + qp.map_or(0, |qp| qp.take_turn(&mut self.engine, cx));
            self.loop_back(cx.now());
        }
    }

    #[inline(always)]
    fn loop_back(&mut self, now: Instant) {
        while let Some((port, cargo)) = self.engine.schedule.looped.pop_front() {
            self.accept_own(now, port, &cargo);
        }
    }
}

impl Node for Chip {
    fn ports(&self) -> u8 {
        PORTS
    }

    fn agent(&self) -> Option<&Agent> {
        Some(&self.engine.agent)
    }

    fn added(&mut self, cx: &mut Context<'_>) {
        for (link, port) in self.links.iter().zip(1..) {
            cx.set_enabled(PortNumber(port), link.enabled);
        }
    }

    #[inline]
    fn receive(&mut self, cx: &mut Context<'_>, port: PortNumber, packet: Packet) {
        if self.health == Health::Working {
            self.accept_from_wire(cx, port, &packet);
        }
    }

    #[inline]
    fn receive_burst(&mut self, now: Instant, port: PortNumber, burst: &Burst<'_>) -> Passage {
        match self.health {
            Health::Working => self.accept_burst(now, port, burst),
            _ => Passage::Taken,
        }
    }

    fn receive_damaged(&mut self, port: PortNumber) {
        self.engine.agent.count_damaged(port);
    }

    fn work(&mut self, cx: &mut Context<'_>) {
        let now = cx.now();
        if self.links_changed {
            self.update_links(cx);
        }
        if self.health != Health::Working {
            return;
        }
        // Software may destroy a queue pair as soon as it sees a message, so these go first.
        while let Some(qpn) = self.engine.schedule.owing.pop() {
            if let Some(qp) = self.qps.get(qpn.get()) {
                qp.send_owed(&mut self.engine, cx);
            }
        }
        self.loop_back(now);
        if self.firmware.due().is_some_and(|due| due <= now) {
            self.run_commands(now);
            self.update_links(cx);
        }
        if self.engine.agent.trap_at().is_some_and(|due| due <= now) {
            self.raise_traps(now);
        }
        while let Some(qpn) = self.engine.schedule.take_due(now) {
            if let Some(qp) = self.qps.get(qpn.get()) {
                qp.ring_alarm(&mut self.engine, now);
            }
        }
        self.take_turns(cx);
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        let (schedule, working) = (&self.engine.schedule, self.health == Health::Working);
        if self.links_changed || working && schedule.has_work() {
            return Some(Instant::ZERO);
        }
        let firmware = Instant::earliest(self.firmware.due(), self.engine.agent.trap_at());
        Instant::earliest(firmware, schedule.next_alarm()).filter(|_| working)
    }

    fn link_changed(&mut self, cx: &mut Context<'_>, port: PortNumber, up: bool) {
        self.engine.agent.link_changed(port, up);
        self.update_links(cx);
    }
}
