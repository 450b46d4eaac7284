//! The data path.

use core::fmt::Debug;

use heapless::VecView;

use super::{Buffer, Completion, Destination, Error, Part, Refused, RemoteMemory, Tag};

/// Where receives are posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveQueue<Qp, Srq> {
    /// A queue pair's own.
    Own(Qp),
    /// One that several share.
    Shared(Srq),
}

/// How a message is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SendOptions {
    /// Wakes a receiver that waits only for solicited messages.
    pub solicited: bool,
    /// Waits for earlier reads and atomics to finish.
    pub fence: bool,
}

/// Which completion ends a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Notify {
    /// Any.
    Next,
    /// A solicited receive, or a failure.
    Solicited,
}

/// Posting work and collecting its completions. Nothing here blocks.
///
/// Every request that is accepted yields exactly one completion, in order within its queue, unless
/// the queue is reset or destroyed first. A queue pair in the error state accepts requests and
/// flushes them.
pub trait Queues {
    /// Registered memory.
    type Buffer: Buffer;
    /// A queue pair.
    type Qp: Copy + Eq + Debug;
    /// A completion queue.
    type Cq: Copy + Eq + Debug;
    /// A shared receive queue.
    type Srq: Copy + Eq + Debug;
    /// The way to a datagram's receiver. Keep it until the sends that name it have completed.
    type Address;

    /// Posts buffers to receive into (`ibv_post_recv`) and says how many.
    ///
    /// Takes the next one from `buffers` only while the queue has room for it. A refusal hands
    /// back the buffer, if any, that was taken and not posted; those before it are posted.
    fn receive(
        &mut self,
        queue: ReceiveQueue<Self::Qp, Self::Srq>,
        buffers: impl Iterator<Item = (Part<Self::Buffer>, Tag)>,
    ) -> Result<usize, Refused<Option<Self::Buffer>>>;

    /// Sends one buffer (`ibv_post_send`). A datagram needs `to`; a connection has none.
    fn send(
        &mut self,
        qp: Self::Qp,
        to: Option<Destination<'_, Self::Address>>,
        message: Part<Self::Buffer>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<Self::Buffer>>;

    /// Sends several buffers as one message, emptying `parts`; a refusal leaves them as they were.
    ///
    /// The completion returns the first buffer, and [`Queues::drain`] then returns the others.
    fn send_gathered(
        &mut self,
        qp: Self::Qp,
        to: Option<Destination<'_, Self::Address>>,
        parts: &mut VecView<Part<Self::Buffer>>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Error>;

    /// Sends a copy of a few bytes, up to the queue pair's inline capacity, with no buffer.
    fn send_inline(
        &mut self,
        qp: Self::Qp,
        to: Option<Destination<'_, Self::Address>>,
        bytes: &[u8],
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Error>;

    /// Writes the peer's memory. With no `data` the write is empty and `to` is not checked.
    fn write(
        &mut self,
        qp: Self::Qp,
        data: Option<Part<Self::Buffer>>,
        to: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Option<Self::Buffer>>>;

    /// Reads the peer's memory.
    fn read(
        &mut self,
        qp: Self::Qp,
        into: Part<Self::Buffer>,
        from: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Self::Buffer>>;

    /// Takes the oldest completion, if there is one (`ibv_poll_cq`).
    fn poll(&mut self, cq: Self::Cq) -> Result<Option<Completion<Self::Buffer>>, Error>;

    /// Takes a buffer of a completed request that its completion had no room for.
    fn drain(&mut self, qp: Self::Qp) -> Option<(Self::Buffer, Tag)>;

    /// Asks for one interrupt at the next such completion (`ibv_req_notify_cq`).
    ///
    /// One that came just before may raise none, so poll again before sleeping.
    fn arm(&mut self, cq: Self::Cq, on: Notify) -> Result<(), Error>;
}
