//! The link's state: the port, the partition and the broadcast group.

use core::mem;

use tavor_ib::verbs::{self, Control, Event};
use tavor_ib::{Duration, Gid, Instant, Lid, Mtu, PKey, PKeyIndex};

use super::buffers::Ring;
use super::engine::Engine;
use super::queues::Handle;
use super::wire::IPOIB_HEADER;
use super::{Down, LinkState};
use crate::mad::Span;
use crate::sa::{Failure, Group, GroupParameters};
use crate::tools::NEVER;
use crate::{Context, Error};

/// How long a device that refused a verb is left alone.
const DEVICE_RETRY: Span = Span::of(Duration::from_secs(1));

/// What of an active port the link depends on. When any of it changes, the link starts afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Binding {
    pub(super) gid: Gid,
    lid: Lid,
    mtu: Mtu,
    pub(super) pkey: PKey,
    pkey_index: PKeyIndex,
}

pub(super) struct Carrier {
    pub(super) state: LinkState,
    /// The latest binding, and whether it still holds.
    pub(super) binding: Binding,
    pub(super) is_bound: bool,
    /// The broadcast group's, which every group and datagram of the link shares.
    pub(super) parameters: Option<GroupParameters>,
    /// The LID under which the link was last up.
    lid: Option<Lid>,
    /// The longest IP packet in a datagram, while the link is up.
    pub(super) datagram_mtu: usize,
    pub(super) examine_at: Instant,
    /// A verb's failure that has not yet taken the link down.
    pub(super) failure: Option<verbs::Error>,
    /// Whether the device or a completion queue has failed, which is for good.
    dead: bool,
    /// Whether the datagram queue pair has failed.
    broken: bool,
    failed_joins: u16,
}

impl Carrier {
    pub(super) fn new(gid: Gid) -> Self {
        Self {
            state: LinkState::Down(Down::NoLink),
            binding: Binding {
                gid,
                lid: Lid::UNASSIGNED,
                mtu: Mtu::Bytes256,
                pkey: PKey::DEFAULT,
                pkey_index: PKeyIndex::new(0),
            },
            is_bound: false,
            parameters: None,
            lid: None,
            datagram_mtu: 0,
            examine_at: Instant::ZERO,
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
        self.examine_at = Instant::ZERO;
    }

    fn die(&mut self) {
        self.dead = true;
        self.examine_at = Instant::ZERO;
    }
}

impl<D: Control> Engine<'_, D> {
    pub(super) fn handle_event(&mut self, cx: &mut Context<'_, '_, D>, event: Event) -> bool {
        match event {
            Event::QpFatal(qpn) if qpn == self.queues.qpn => {
                self.restart_soon();
                return true;
            }
            Event::DeviceFatal => self.carrier.die(),
            Event::CqFatal(number) => {
                let mut is_it = |cq| cx.device.cq_number(cq) == Some(number);
                if is_it(self.queues.send_cq) || is_it(self.queues.receive_cq) {
                    self.carrier.die();
                    return true;
                }
            }
            Event::PortDown(port) if port == self.config.port => {
                // The port may be back by now, but the subnet has forgotten it.
                self.unbind(cx);
                self.carrier.examine_at = Instant::ZERO;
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
                self.carrier.examine_at = Instant::ZERO;
            }
            _ => {}
        }
        false
    }

    /// Says that the datagram queue pair has failed.
    #[cold]
    #[inline(never)]
    pub(super) fn restart_soon(&mut self) {
        (self.carrier.broken, self.carrier.examine_at) = (true, Instant::ZERO);
        self.due = true;
    }

    /// Brings the link into line with its port.
    pub(super) fn examine_port(&mut self, cx: &mut Context<'_, '_, D>) {
        let Err(why) = self.bind(cx) else { return };
        self.unbind(cx);
        self.set_state(LinkState::Down(why));
        if let Down::Device(_) = why {
            self.carrier.failure = None;
            self.carrier.examine_at = if self.carrier.dead {
                NEVER
            } else {
                cx.now + DEVICE_RETRY
            };
        }
    }

    fn bind(&mut self, cx: &mut Context<'_, '_, D>) -> Result<(), Down> {
        let death = self.carrier.dead.then_some(verbs::Error::Device);
        if let Some(error) = self.carrier.failure.or(death) {
            return Err(Down::Device(error));
        }
        let port = cx.known_port(self.config.port).map_err(Down::Device)?;
        Down::of_port(port.state).map_or(Ok(()), Err)?;
        let (gid, lid, mtu) = (port.gid, port.lid, port.mtu);
        let partition = match self.config.partition {
            Some(pkey) => pkey,
            None => cx
                .device
                .query_pkey(self.config.port, PKeyIndex::new(0))
                .map_err(Down::Device)?,
        };
        if !partition.is_valid() {
            return Err(Down::NotInPartition);
        }
        let (pkey_index, pkey) =
            cx.find_pkey(self.config.port, partition)
                .map_err(|error| match error {
                    Error::Device(error) => Down::Device(error),
                    _ => Down::NotInPartition,
                })?;
        let binding = Binding {
            gid,
            lid,
            mtu,
            pkey,
            pkey_index,
        };
        if !self.carrier.is_bound || self.carrier.binding != binding {
            self.unbind(cx);
            self.set_state(LinkState::Down(Down::Joining));
            let carrier = &mut self.carrier;
            (carrier.binding, carrier.is_bound, carrier.failed_joins) = (binding, true, 0);
            self.groups.reconsider_all();
        } else if self.carrier.broken {
            self.restart_datagrams(cx);
        }
        Ok(())
    }

    /// Gives up everything that was asked of the subnet.
    pub(super) fn unbind(&mut self, cx: &mut Context<'_, '_, D>) {
        if mem::take(&mut self.carrier.is_bound) {
            self.quiesce(cx, Down::NoLink);
            self.leave_broadcast(cx);
        }
    }

    /// Takes the link down, and gives up all but the wish to be in the broadcast group.
    fn quiesce(&mut self, cx: &mut Context<'_, '_, D>, why: Down) {
        self.set_state(LinkState::Down(why));
        if self.carrier.parameters.take().is_some() {
            self.restart_datagrams(cx);
            self.close_connections(cx, false);
            self.drop_routes(cx);
            self.withdraw_from_groups(cx);
            self.neighbours.abandon_searches();
        }
    }

    /// Follows the news of the broadcast membership, and says whether the group can be used.
    pub(super) fn broadcast_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        answer: &Result<Group, Failure>,
    ) -> bool {
        match answer {
            Ok(Group { parameters, .. }) => {
                self.carrier.failed_joins = 0;
                if self.carrier.parameters.as_ref() != Some(parameters) {
                    self.quiesce(cx, Down::Joining);
                    self.carrier.parameters = Some(*parameters);
                    self.restart_datagrams(cx);
                    self.groups.reconsider_all();
                }
            }
            // Switches go on forwarding while their manager is away.
            Err(Failure::TimedOut) if self.carrier.is_up() => {}
            &Err(failure) => {
                self.quiesce(cx, Down::JoinFailed(failure));
                self.carrier.failed_joins = self.carrier.failed_joins.saturating_add(1);
                if self.carrier.failed_joins > self.config.broadcast_join_retries {
                    self.carrier.is_bound = false;
                    self.leave_broadcast(cx);
                }
            }
        }
        answer.is_ok()
    }

    /// Says that the queue pair is attached to the broadcast group.
    pub(super) fn broadcast_attached(&mut self, cx: &mut Context<'_, '_, D>) {
        let carrier = &mut self.carrier;
        let binding = &carrier.binding;
        let (true, Some(group), None) = (carrier.is_bound, carrier.parameters, carrier.failure)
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
        let mut restarted = self.queues.stop(cx.device, &mut self.counters);
        if let (Ok(()), true, Some(group)) =
            (restarted, self.carrier.is_bound, self.carrier.parameters)
        {
            let place = (
                self.config.port,
                self.carrier.binding.pkey_index,
                group.qkey,
            );
            let ring = Ring::new(self.config.receive_depth, &self.config);
            restarted = self.queues.start(cx.device, place, ring);
        }
        self.check(restarted);
    }

    /// Destroys an address handle, after ending the sends that name it if they will not finish.
    pub(super) fn retire(&mut self, cx: &mut Context<'_, '_, D>, handle: Handle<D::Address>) {
        self.reap_sends(cx);
        if self.queues.is_using(&handle) {
            self.restart_datagrams(cx);
        }
        // One that the device might still read is leaked.
        if !self.queues.is_using(&handle) {
            let destroyed = cx.device.destroy_address(handle.address);
            self.check(destroyed.map_err(|refused| refused.error));
        }
    }
}
