//! The link's state: the port, the partition and the broadcast group.

use tavor_ib::verbs::{self, Control, Event};
use tavor_ib::{Duration, Gid, Instant, Lid, Mtu, PKey, PKeyIndex};

use super::engine::Engine;
use super::queues::{Handle, Ring};
use super::wire::IPOIB_HEADER;
use super::{Down, LinkState, Loss};
use crate::sa::{Failure, GroupParameters};
use crate::{Context, Error};

/// How long a device that refused a verb is left alone.
const DEVICE_RETRY: Duration = Duration::from_secs(1);

/// What of an active port the link depends on. When any of it changes, the link starts afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Binding {
    gid: Gid,
    lid: Lid,
    mtu: Mtu,
    pkey: PKey,
    pkey_index: PKeyIndex,
}

pub(super) struct Carrier {
    pub(super) state: LinkState,
    pub(super) binding: Option<Binding>,
    /// The broadcast group's, which every group and datagram of the link shares.
    pub(super) parameters: Option<GroupParameters>,
    /// These two outlast a binding.
    pub(super) gid: Gid,
    pub(super) pkey: PKey,
    /// The LID under which the link was last up.
    lid: Option<Lid>,
    /// The longest IP packet in a datagram, while the link is up.
    pub(super) datagram_mtu: usize,
    pub(super) examine_at: Option<Instant>,
    /// A verb's failure that has not yet taken the link down.
    pub(super) failure: Option<verbs::Error>,
    /// Whether the device or a completion queue has failed, which is for good.
    dead: bool,
    /// Whether the datagram queue pair has failed.
    pub(super) broken: bool,
    failed_joins: u16,
}

impl Carrier {
    pub(super) fn new(gid: Gid) -> Self {
        Self {
            state: LinkState::Down(Down::NoLink),
            binding: None,
            parameters: None,
            gid,
            pkey: PKey::DEFAULT,
            lid: None,
            datagram_mtu: 0,
            examine_at: Some(Instant::ZERO),
            failure: None,
            dead: false,
            broken: false,
            failed_joins: 0,
        }
    }

    #[inline]
    pub(super) fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Up)
    }

    pub(super) fn fail(&mut self, error: verbs::Error) {
        self.failure.get_or_insert(error);
        self.examine_at = Some(Instant::ZERO);
    }

    fn die(&mut self) {
        self.dead = true;
        self.examine_at = Some(Instant::ZERO);
    }

    pub(super) fn restart_soon(&mut self) {
        self.broken = true;
        self.examine_at = Some(Instant::ZERO);
    }
}

impl<D: Control> Engine<'_, D> {
    pub(super) fn handle_event(&mut self, cx: &mut Context<'_, '_, D>, event: Event) -> bool {
        match event {
            Event::QpFatal(qpn) if qpn == self.queues.qpn => {
                self.carrier.restart_soon();
                return true;
            }
            Event::DeviceFatal => self.carrier.die(),
            Event::CqFatal(number) => {
                let mut own = [self.queues.send_cq, self.queues.receive_cq].into_iter();
                if own.any(|cq| cx.device.cq_number(cq) == Some(number)) {
                    self.carrier.die();
                    return true;
                }
            }
            Event::PortDown(port) if port == self.config.port => {
                // The port may be back by now, but the subnet has forgotten it.
                self.unbind(cx);
                self.carrier.examine_at = Some(Instant::ZERO);
            }
            Event::PortActive(port)
            | Event::LidChanged(port)
            | Event::GidChanged(port)
            | Event::PKeysChanged(port)
            | Event::ManagerChanged(port)
            | Event::Reregister(port)
                if port == self.config.port =>
            {
                self.routes.doubt_all(cx);
                self.carrier.examine_at = Some(Instant::ZERO);
            }
            _ => {}
        }
        false
    }

    /// Brings the link into line with its port.
    pub(super) fn examine_port(&mut self, cx: &mut Context<'_, '_, D>) {
        let found = match self.carrier.failure {
            Some(error) => Err(Down::Device(error)),
            None if self.carrier.dead => Err(Down::Device(verbs::Error::Device)),
            None => self.find_binding(cx),
        };
        if found.is_ok() && found.ok() == self.carrier.binding {
            if self.carrier.broken {
                self.restart_datagrams(cx);
            }
            return;
        }
        self.unbind(cx);
        self.set_state(LinkState::Down(found.err().unwrap_or(Down::Joining)));
        match found {
            Ok(binding) => {
                let carrier = &mut self.carrier;
                (carrier.gid, carrier.pkey) = (binding.gid, binding.pkey);
                (carrier.binding, carrier.failed_joins) = (Some(binding), 0);
                self.groups.reconsider_all();
            }
            Err(Down::Device(_)) => {
                self.carrier.failure = None;
                self.carrier.examine_at = (!self.carrier.dead).then(|| cx.now + DEVICE_RETRY);
            }
            Err(_) => {}
        }
    }

    fn find_binding(&self, cx: &mut Context<'_, '_, D>) -> Result<Binding, Down> {
        let down = |error| match error {
            Error::Device(error) => Down::Device(error),
            _ => Down::NotInPartition,
        };
        let port = cx.port(self.config.port).map_err(down)?;
        Down::of_port(port.state).map_or(Ok(()), Err)?;
        let partition = match self.config.partition {
            Some(pkey) => Ok(pkey),
            None => cx.device.query_pkey(self.config.port, PKeyIndex::new(0)),
        };
        let partition = Some(partition.map_err(Down::Device)?).filter(|pkey| pkey.is_valid());
        let found = cx.find_pkey(self.config.port, partition.ok_or(Down::NotInPartition)?);
        let (pkey_index, pkey) = found.map_err(down)?;
        Ok(Binding {
            gid: port.gid,
            lid: port.lid,
            mtu: port.mtu,
            pkey,
            pkey_index,
        })
    }

    /// Gives up everything that was asked of the subnet.
    pub(super) fn unbind(&mut self, cx: &mut Context<'_, '_, D>) {
        if self.carrier.binding.take().is_some() {
            self.quiesce(cx, Down::NoLink);
            self.leave_broadcast(cx);
        }
    }

    /// Takes the link down, and gives up all but the wish to be in the broadcast group.
    fn quiesce(&mut self, cx: &mut Context<'_, '_, D>, why: Down) {
        self.set_state(LinkState::Down(why));
        if self.carrier.parameters.take().is_some() {
            self.restart_datagrams(cx);
            self.close_connections(cx, |_| true);
            self.drop_routes(cx);
            self.withdraw_from_groups(cx);
            self.neighbours.abandon_searches();
        }
    }

    /// Follows the news of the broadcast membership, and says whether the group can be used.
    pub(super) fn broadcast_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        answer: Result<GroupParameters, Failure>,
    ) -> bool {
        match answer {
            Ok(parameters) => {
                self.carrier.failed_joins = 0;
                if self.carrier.parameters != Some(parameters) {
                    self.quiesce(cx, Down::Joining);
                    self.carrier.parameters = Some(parameters);
                    self.restart_datagrams(cx);
                    self.groups.reconsider_all();
                }
            }
            // Switches go on forwarding while their manager is away.
            Err(Failure::TimedOut) if self.carrier.is_up() => {}
            Err(failure) => {
                self.quiesce(cx, Down::JoinFailed(failure));
                self.carrier.failed_joins = self.carrier.failed_joins.saturating_add(1);
                if self.carrier.failed_joins > self.config.broadcast_join_retries {
                    self.carrier.binding = None;
                    self.leave_broadcast(cx);
                }
            }
        }
        answer.is_ok()
    }

    /// Says that the queue pair is attached to the broadcast group.
    pub(super) fn broadcast_attached(&mut self, cx: &mut Context<'_, '_, D>) {
        let carrier = &mut self.carrier;
        let (Some(binding), Some(group), None) =
            (carrier.binding, carrier.parameters, carrier.failure)
        else {
            return;
        };
        let allowed = binding.mtu.min(group.mtu).bytes() - IPOIB_HEADER;
        carrier.datagram_mtu = allowed.min(self.config.datagram_mtu.into());
        let moved = (carrier.lid.replace(binding.lid)).is_some_and(|old| old != binding.lid);
        self.set_state(LinkState::Up);
        if moved {
            self.announce(cx);
        }
    }

    fn set_state(&mut self, state: LinkState) {
        if self.carrier.state != state {
            log!(info, "ipoib {}: {}", self.queues.qpn, state);
            self.carrier.state = state;
            self.waker.wake();
            self.news();
        }
    }

    /// Resets the datagram queue pair, which ends all its work, and starts it again if it can run.
    fn restart_datagrams(&mut self, cx: &mut Context<'_, '_, D>) {
        self.reap_sends(cx);
        self.carrier.broken = false;
        self.due = true;
        let stopped = self.queues.stop(cx.device);
        let Some(unfinished) = self.check(stopped) else {
            return;
        };
        for _ in 0..unfinished {
            self.counters.lose(Loss::SendFailed);
        }
        if let (Some(binding), Some(group)) = (self.carrier.binding, self.carrier.parameters) {
            let place = (self.config.port, binding.pkey_index, group.qkey);
            let ring = Ring::new(self.config.receive_depth, &self.config);
            let started = self.queues.start(cx.device, place, ring);
            self.check(started);
        }
    }

    /// Destroys an address handle, after ending the sends that name it if they will not finish.
    pub(super) fn retire(&mut self, cx: &mut Context<'_, '_, D>, handle: Handle<D::Address>) {
        self.reap_sends(cx);
        if handle.is_busy(self.queues.settled()) {
            self.restart_datagrams(cx);
        }
        // One that the device might still read is leaked.
        if !handle.is_busy(self.queues.settled()) {
            let destroyed = cx.device.destroy_address(handle.address);
            self.check(destroyed.map_err(|refused| refused.error));
        }
    }
}
