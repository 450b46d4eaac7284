//! What an IP stack calls.

use core::fmt;
use core::net::{IpAddr, Ipv6Addr};
use core::num::NonZeroU16;
use core::task::Waker;

use heapless::VecView;
use tavor_ib::verbs::{Control, Part};

use super::engine::Engine;
use super::groups::Listener;
use super::pending::Claim;
use super::transmit::SEND_FRAME;
use super::wire::{ETHERNET_HEADER, link_local};
use super::{Config, Counters, Error, Fragment, Frame, HardwareAddress, Interface};
use super::{LinkState, Loss, Mac, Mode};
use crate::{Cidr, Context};

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum SendError {
    /// Nothing happened: try again after a poll.
    #[error("there is no room to send now")]
    Busy,
    /// The frame was dropped, and counted.
    #[error(transparent)]
    Dropped(#[from] Loss),
}

/// An interface, as an Ethernet port. It comes from [`Stack::link`](crate::Stack::link).
///
/// Nothing here waits for the fabric. A call may leave work for the stack, so ask
/// [`Stack::poll_at`](crate::Stack::poll_at) afterwards.
pub struct Link<'a, 's, D: Control> {
    pub(super) interface: &'a mut Interface<'s, D>,
    pub(super) cx: Context<'a, 's, D>,
}

impl<'a, 's, D: Control> Link<'a, 's, D> {
    pub(crate) fn new(interface: &'a mut Interface<'s, D>, cx: Context<'a, 's, D>) -> Self {
        Self { interface, cx }
    }

    #[inline]
    pub(super) fn call<R>(
        &mut self,
        f: impl FnOnce(&mut Engine<'s, D>, &mut Context<'a, 's, D>) -> R,
    ) -> R {
        self.interface.engine.call(&mut self.cx, f)
    }

    /// Whether the link is up, and if not, why.
    pub fn state(&self) -> LinkState {
        self.interface.engine.carrier.state
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.interface.engine.config
    }

    /// What the interface has done and dropped.
    pub fn counters(&self) -> &Counters {
        &self.interface.engine.counters
    }

    /// The Ethernet address to give the IP stack. It never changes.
    pub fn mac(&self) -> Mac {
        self.interface.engine.mac
    }

    /// The address by which neighbours know the interface.
    pub fn hardware_address(&self) -> HardwareAddress {
        self.interface.engine.hardware_address()
    }

    /// The link-local IPv6 address that Linux would give the interface.
    pub fn link_local_address(&self) -> Ipv6Addr {
        link_local(self.interface.engine.carrier.binding.gid.guid())
    }

    /// The longest IP packet that goes out uncut to a neighbour that is configured alike.
    ///
    /// This is [`Config::mtu`], unless the port or the broadcast group has turned out to allow
    /// less. Packets up to [`Config::mtu`] are taken in any case.
    pub fn mtu(&self) -> usize {
        let engine = &self.interface.engine;
        match (engine.config.mode, engine.carrier.state) {
            (Mode::Datagram, LinkState::Up) => engine.carrier.datagram_mtu,
            _ => engine.config.mtu(),
        }
    }

    /// The addresses that the interface has been told.
    pub fn addresses(&self) -> &[Cidr] {
        self.interface.addresses()
    }

    /// Tells the interface of an address, for SDP, and to answer for while nobody reads frames.
    pub fn add_address(&mut self, address: Cidr) -> Result<(), Error> {
        self.cx.request_poll();
        self.interface.add_address(&mut self.cx, &address)
    }

    /// Undoes [`Link::add_address`].
    pub fn remove_address(&mut self, address: IpAddr) {
        self.cx.request_poll();
        self.interface.remove_address(&mut self.cx, &address.into());
    }

    /// Starts or stops receiving a multicast group, for a stack that sends no IGMP or MLD reports.
    /// Says whether the group is now as asked.
    pub fn listen(&mut self, group: IpAddr, listens: bool) -> bool {
        group.is_multicast()
            && (self.call(|engine, cx| engine.listen(cx, &group.into(), Listener::Stack, listens))
                || !listens)
    }

    /// Has `waker` woken, once, when a frame arrives, when there is room again after
    /// [`SendError::Busy`], or when the state changes.
    pub fn register_waker(&mut self, waker: &Waker) {
        self.interface.engine.waker.register(waker);
    }

    /// Takes the next frame. Call it until it gives `None`.
    ///
    /// From the first call on, ARP and neighbour discovery are the caller's to answer. If a frame
    /// goes unread for half a second, the interface answers again and drops frames, until the next.
    #[inline]
    pub fn receive(&mut self) -> Option<Frame<D::Buffer>> {
        self.call(Engine::receive)
    }

    /// Gives back a frame of this interface. Up to two can be kept at no cost; see
    /// [`Config::receive_ratio`] for more.
    #[inline]
    pub fn release(&mut self, frame: Frame<D::Buffer>) {
        self.call(|engine, _| engine.release(frame));
    }

    /// Whether a send would not be [`SendError::Busy`].
    #[inline]
    pub fn can_send(&mut self) -> bool {
        self.call(|engine, cx| engine.may_send(cx, Claim::Frame))
    }

    /// Sends a frame of `length` bytes, which `fill` writes in place, all of it.
    ///
    /// `Ok` means that the frame has gone, or waits its turn.
    #[inline]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> Result<(), SendError> {
        self.send_segmented(length, None, fill)
    }

    /// Like [`Link::send`]. With a `segment_size` the frame is a large send: TCP, which goes out
    /// with that much data in each segment and with every checksum filled in. It may be as long as
    /// [`Config::LARGE_SEND`] if [`Config::large_send`] is on.
    #[inline]
    pub fn send_segmented(
        &mut self,
        length: usize,
        segment_size: Option<NonZeroU16>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), SendError> {
        self.can_send().ok_or(SendError::Busy)?;
        self.call(|engine, cx| {
            let mut buffer = engine.frame_buffer(length, segment_size.is_some())?;
            fill((buffer.get_mut(SEND_FRAME..SEND_FRAME + length)).unwrap_or_default());
            Ok(engine.send_frame(cx, buffer, length, segment_size)?)
        })
    }

    /// Lends registered memory for `length` bytes of a frame, with arbitrary contents.
    pub fn fragment(&mut self, length: usize) -> Result<Fragment<D::Buffer>, SendError> {
        if length > self.interface.engine.longest_frame(true) {
            return Err(Loss::TooLong.into());
        }
        self.can_send().ok_or(SendError::Busy)?;
        let pools = &mut self.interface.engine.queues.pools;
        let buffer = pools.take(length.saturating_sub(ETHERNET_HEADER));
        let range = SEND_FRAME..SEND_FRAME + length;
        let part = buffer.map(|buffer| Fragment(Part { buffer, range }));
        part.ok_or(SendError::Busy)
    }

    /// Gives back a fragment of this interface unsent.
    pub fn discard(&mut self, fragment: Fragment<D::Buffer>) {
        self.interface.engine.queues.pools.put(fragment.0.buffer);
        self.cx.request_poll();
    }

    /// Sends the frame that `fragments` of this interface make up, and empties the list unless the
    /// result is [`SendError::Busy`]. For `segment_size` see [`Link::send_segmented`].
    ///
    /// Up to [`Config::gather`] fragments go out where they lie. The frame is copied if it has
    /// more, splits its Ethernet header, has to wait, or has to be rewritten or cut.
    pub fn send_gathered(
        &mut self,
        fragments: &mut VecView<Fragment<D::Buffer>>,
        segment_size: Option<NonZeroU16>,
    ) -> Result<(), SendError> {
        self.call(|engine, cx| match engine.may_send(cx, Claim::Gathered) {
            true => Ok(engine.send_gathered(cx, fragments, segment_size)?),
            false => Err(SendError::Busy),
        })
    }

    /// How many send buffers are free. At rest this is always the same number.
    pub fn free_send_buffers(&self) -> usize {
        self.interface.engine.queues.pools.free_send_buffers()
    }
}

impl<D: Control> fmt::Debug for Link<'_, '_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Link").field("state", &self.state())).finish_non_exhaustive()
    }
}

impl<'s, D: Control> Engine<'s, D> {
    /// Runs a call from outside a poll, and asks for a poll if it leaves work.
    #[inline]
    pub(super) fn call<'a, R>(
        &mut self,
        cx: &mut Context<'a, 's, D>,
        f: impl FnOnce(&mut Self, &mut Context<'a, 's, D>) -> R,
    ) -> R {
        let result = f(self, cx);
        self.request_due_poll(cx);
        result
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn request_due_poll(&self, cx: &mut Context<'_, '_, D>) {
        if self.due {
            cx.request_poll();
        }
    }

    /// Sends a frame for an adapter whose `fill` must be called whatever happens. Only a stack
    /// that ignores the MTU gets fewer bytes than it asks for.
    #[cfg(any(feature = "smoltcp", feature = "embassy"))]
    #[inline]
    pub(super) fn send_promised<R>(
        &mut self,
        cx: &mut Context<'_, 's, D>,
        length: usize,
        segment_size: Option<NonZeroU16>,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        self.groups.dialect.is_smoltcp = true;
        let mut buffer = self.frame_buffer(length, segment_size.is_some()).ok();
        let frame = (buffer.as_mut()).and_then(|it| it.get_mut(SEND_FRAME..SEND_FRAME + length));
        let result = fill(frame.unwrap_or_default());
        if let Some(buffer) = buffer {
            // Whatever becomes of it has been counted.
            let _ = self.call(cx, |it, cx| it.send_frame(cx, buffer, length, segment_size));
        }
        result
    }
}
