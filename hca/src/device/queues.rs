//! The portable data path, in which each call is a batch of its own.

use heapless::VecView;
use tavor_ib::verbs::{
    Completion, Destination, Error, Notify, Part, Queues, ReceiveQueue, Refused, RemoteMemory,
    SendOptions, Tag,
};

use super::{Device, portable};
use crate::platform::Platform;
use crate::{Address, Buffer, Cq, Payload, Post, Qp, Sends, Srq};

impl<P: Platform> Device<P> {
    /// Has `post` put `payload` on a connection.
    #[inline(always)]
    fn connected<T>(
        &mut self,
        qp: Qp,
        payload: T,
        post: impl FnOnce(&mut Sends<'_, P::Mapping>, T) -> Result<(), crate::Refused<T>>,
    ) -> Result<(), Refused<T>> {
        match self.group.sends(qp) {
            Ok(mut sends) => post(&mut sends, payload),
            Err(error) => Err(error.returning(payload)),
        }
        .map_err(portable)
    }

    #[inline(always)]
    fn message<T: Payload>(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        payload: T,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<T>> {
        let post = Post {
            solicited: options.solicited,
            fence: options.fence,
            ..tag.into()
        };
        let Some(to) = to else {
            return self.connected(qp, payload, |sends, payload| sends.send(payload, post));
        };
        match self.group.datagrams(qp) {
            Ok(mut datagrams) => datagrams.send(to, payload, post),
            Err(error) => Err(error.returning(payload)),
        }
        .map_err(portable)
    }
}

/// A refusal of `T` as one of what `convert` makes of it.
#[inline(always)]
fn returning<T, U>(convert: impl FnOnce(T) -> U) -> impl FnOnce(Refused<T>) -> Refused<U> {
    |Refused { error, returned }| Refused {
        error,
        returned: convert(returned),
    }
}

impl<P: Platform> Queues for Device<P> {
    type Buffer = Buffer;
    type Qp = Qp;
    type Cq = Cq;
    type Srq = Srq;
    type Address = Address;

    #[inline]
    fn receive(
        &mut self,
        queue: ReceiveQueue<Qp, Srq>,
        mut buffers: impl Iterator<Item = (Part<Buffer>, Tag)>,
    ) -> Result<usize, Refused<Option<Buffer>>> {
        let receives = match queue {
            ReceiveQueue::Own(qp) => self.group.receives(qp),
            ReceiveQueue::Shared(srq) => self.group.shared_receives(srq),
        };
        let mut receives = receives.map_err(|error| portable(error.returning(None)))?;
        let mut count = 0;
        while receives.has_room()
            && let Some((part, tag)) = buffers.next()
        {
            receives
                .post_part(part, tag)
                .map_err(portable)
                .map_err(returning(Some))?;
            count += 1;
        }
        Ok(count)
    }

    #[inline]
    fn send(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        message: Part<Buffer>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        let sent = self.message(qp, to, message, options, tag);
        sent.map_err(returning(|part: Part<_>| part.buffer))
    }

    fn send_gathered(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        parts: &mut VecView<Part<Buffer>>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Error> {
        self.message(qp, to, parts, options, tag)
            .map_err(|refused| refused.error)
    }

    #[inline]
    fn send_inline(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        bytes: &[u8],
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Error> {
        self.message(qp, to, bytes, options, tag)
            .map_err(|refused| refused.error)
    }

    #[inline]
    fn write(
        &mut self,
        qp: Qp,
        data: Option<Part<Buffer>>,
        to: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Option<Buffer>>> {
        match data {
            Some(part) => self
                .connected(qp, part, |sends, part| sends.write(part, to, tag))
                .map_err(returning(|part: Part<_>| Some(part.buffer))),
            None => self
                .connected(qp, (), |sends, ()| sends.write((), to, tag))
                .map_err(returning(|()| None)),
        }
    }

    #[inline]
    fn read(
        &mut self,
        qp: Qp,
        into: Part<Buffer>,
        from: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        self.connected(qp, into, |sends, part| sends.read(part, from, tag))
            .map_err(returning(|part: Part<_>| part.buffer))
    }

    #[inline]
    fn poll(&mut self, cq: Cq) -> Result<Option<Completion<Buffer>>, Error> {
        Ok(self.group.poll(cq)?)
    }

    #[inline]
    fn drain(&mut self, qp: Qp) -> Option<(Buffer, Tag)> {
        self.group.drain(qp)
    }

    fn arm(&mut self, cq: Cq, on: Notify) -> Result<(), Error> {
        Ok(self.group.arm(cq, on).map(drop)?)
    }
}
