//! Posting to send queues.

use core::ops::Range;

use tavor_ib::verbs::{Destination, Part, RemoteAccess, RemoteMemory, Tag};

use super::chain::{Chain, Request};
use super::payload::{Lend, Lent, Place};
use super::qp::Gate;
use super::{Address, Group, Payload, Qp, Scatter};
use crate::error::{Error, Refused, ensure};
use crate::hw::queue::{AtomicSegment, MlxControl, RemoteSegment};
use crate::platform::Mapping;
use crate::{Buffer, Region, Window};

/// The inline capacity that QP0 and QP1 need.
pub(crate) const ICRC_BYTES: u16 = 4;

/// How a request is posted. A bare [`Tag`] converts to the usual way: signalled, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Post {
    /// Comes back with its completion.
    pub tag: Tag,
    /// Whether success gives a completion. If not, the request keeps its place in the queue until
    /// a later one completes and, if it has buffers, [`Group::drain`] has returned them.
    pub signal: bool,
    /// Wakes a receiver that waits only for solicited messages.
    pub solicited: bool,
    /// Waits for earlier reads and atomics to finish.
    pub fence: bool,
    /// A value for the receiver's completion. Only sends and writes carry one.
    pub immediate: Option<u32>,
}

impl From<Tag> for Post {
    #[inline(always)]
    fn from(tag: Tag) -> Self {
        Self {
            tag,
            signal: true,
            solicited: false,
            fence: false,
            immediate: None,
        }
    }
}

/// Requests for a connected queue pair (`ibv_post_send`). Dropping it rings once for them all.
///
/// A refused request hands its payload back and leaves those before it posted.
#[derive(Debug)]
pub struct Sends<'a, M: Mapping>(Chain<'a, M>);

/// The same, for a datagram queue pair.
#[derive(Debug)]
pub struct Datagrams<'a, M: Mapping>(Chain<'a, M>);

impl<M: Mapping> Group<M> {
    /// Starts a batch on an RC or UC queue pair that is ready to send, drained or failed.
    #[inline(always)]
    pub fn sends(&mut self, qp: Qp) -> Result<Sends<'_, M>, Error> {
        self.chain(qp, Gate::Connected).map(Sends)
    }

    /// Starts a batch on a UD queue pair that is ready to send, drained or failed.
    #[inline(always)]
    pub fn datagrams(&mut self, qp: Qp) -> Result<Datagrams<'_, M>, Error> {
        self.chain(qp, Gate::Datagram).map(Datagrams)
    }

    /// Posts a batch of one. A read's payload is one that the card can write into. On 32-bit
    /// targets, where code is dearer, all payloads share one function.
    #[inline(always)]
    #[expect(private_bounds, reason = "every payload meets it")]
    pub(crate) fn post_one<T: Lend>(
        &mut self,
        qp: Qp,
        request: &Request<'_>,
        payload: T,
        post: &Post,
    ) -> Result<(), Refused<T>> {
        if cfg!(target_pointer_width = "64") {
            return self.post_alone(qp, request, payload, post);
        }
        // SAFETY: it is parts or bytes, and is given up.
        match unsafe { self.post_lent(qp, request, &payload.lend(), post) } {
            Ok(()) => {
                payload.give_up();
                Ok(())
            }
            Err(error) => Err(error.returning(payload)),
        }
    }

    /// # Safety
    ///
    /// The parts and bytes fit a WQE together, and after success the parts are given up.
    #[inline(never)]
    unsafe fn post_lent(
        &mut self,
        qp: Qp,
        request: &Request<'_>,
        payload: &Lent<'_>,
        post: &Post,
    ) -> Result<(), Error> {
        let posted = self.post_alone(qp, request, *payload, post);
        posted.map_err(|refused| refused.error)
    }

    #[inline(always)]
    fn post_alone<T: Place>(
        &mut self,
        qp: Qp,
        request: &Request<'_>,
        payload: T,
        post: &Post,
    ) -> Result<(), Refused<T>> {
        let gate = match request {
            Request::Datagram(_) | Request::Packet(_) => Gate::Datagram,
            _ => Gate::Connected,
        };
        match self.chain(qp, gate) {
            Ok(mut chain) => chain.push(request, payload, post),
            Err(error) => Err(error.returning(payload)),
        }
    }

    /// Sends `packet` as it stands, from QP0 or QP1. The card wants inline bytes for its ICRC.
    pub(crate) fn send_packet(
        &mut self,
        qp: Qp,
        control: MlxControl,
        packet: Part<Buffer>,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        let request = Request::Packet(&control.encode());
        let payload = Lent {
            bytes: &[0; ICRC_BYTES as usize],
            ..packet.lend()
        };
        // SAFETY: a header and two segments fit any WQE, and the packet ends here.
        let posted = unsafe { self.post_lent(qp, &request, &payload, &tag.into()) };
        posted.map_err(|error| error.returning(packet.buffer))
    }
}

impl<M: Mapping> Sends<'_, M> {
    /// Sends a message.
    #[inline(always)]
    pub fn send<T: Payload>(
        &mut self,
        payload: T,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.push(&Request::Send, payload, &post.into())
    }

    /// Writes the peer's memory.
    #[inline(always)]
    pub fn write<T: Payload>(
        &mut self,
        payload: T,
        to: RemoteMemory,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.push(&Request::Write(to), payload, &post.into())
    }

    /// Reads the peer's memory. RC only.
    #[inline(always)]
    pub fn read<T: Scatter>(
        &mut self,
        into: T,
        from: RemoteMemory,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.push(&Request::Read(from), into, &post.into())
    }

    /// Replaces the peer's aligned 64-bit word `at` with `swap`, if it equals `compare`. The eight
    /// bytes of `old` receive what it was. RC only.
    #[inline]
    pub fn compare_swap(
        &mut self,
        old: Part<Buffer>,
        at: RemoteMemory,
        compare: u64,
        swap: u64,
        post: impl Into<Post>,
    ) -> Result<(), Refused<Part<Buffer>>> {
        self.atomic(
            &Request::CompareSwap(&operands(at, swap, compare)),
            old,
            &post.into(),
        )
    }

    /// Adds to the peer's aligned 64-bit word `at`. The eight bytes of `old` receive what it was.
    /// RC only.
    #[inline]
    pub fn fetch_add(
        &mut self,
        old: Part<Buffer>,
        at: RemoteMemory,
        add: u64,
        post: impl Into<Post>,
    ) -> Result<(), Refused<Part<Buffer>>> {
        self.atomic(&Request::FetchAdd(&operands(at, add, 0)), old, &post.into())
    }

    /// Points `window` at `range` of a region's bytes under a new key, and gives the name of the
    /// first (`ibv_bind_mw`). Its former key stops working; an empty range only unbinds it.
    pub fn bind(
        &mut self,
        window: &mut Window,
        region: &Region<M>,
        range: Range<usize>,
        access: RemoteAccess,
        post: impl Into<Post>,
    ) -> Result<RemoteMemory, Error> {
        let bind = region.bind(window, range, access, self.0.brand)?;
        let posted = self.0.push(&Request::Bind(&bind), (), &post.into());
        posted.map_err(|refused| refused.error)?;
        Ok(window.bound(&bind))
    }

    #[inline(always)]
    fn atomic(
        &mut self,
        request: &Request<'_>,
        old: Part<Buffer>,
        post: &Post,
    ) -> Result<(), Refused<Part<Buffer>>> {
        match ensure(old.range.len() == 8, Error::InvalidArgument) {
            Ok(()) => self.0.push(request, old, post),
            Err(error) => Err(error.returning(old)),
        }
    }
}

#[inline(always)]
fn operands(at: RemoteMemory, swap_or_add: u64, compare: u64) -> (RemoteSegment, AtomicSegment) {
    let (swap_or_add, compare) = (swap_or_add.into(), compare.into());
    (
        RemoteSegment::new(at),
        AtomicSegment {
            swap_or_add,
            compare,
        },
    )
}

impl<M: Mapping> Datagrams<'_, M> {
    /// Sends a message of at most one MTU. The address is copied, so it need not be kept.
    #[inline(always)]
    pub fn send<T: Payload>(
        &mut self,
        to: Destination<'_, Address>,
        payload: T,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.push(&Request::Datagram(to), payload, &post.into())
    }
}
