//! The portable data path, in which each call is a batch of its own.

use heapless::VecView;
use tavor_ib::verbs::{
    Completion, Destination, Error, Notify, Part, Queues, ReceiveQueue, Refused, RemoteMemory,
    SendOptions, Tag,
};

use super::{Device, portable};
use crate::group::Request;
use crate::platform::Platform;
use crate::{Address, Buffer, Cq, Post, Qp, Srq};

/// Every kind of request shares the code for its payload, unless the compiler is after speed.
impl<P: Platform> Device<P> {
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    fn post_part(
        &mut self,
        qp: Qp,
        request: &Request<'_>,
        part: Part<Buffer>,
        post: &Post,
    ) -> Result<(), Refused<Buffer>> {
        let posted = self.group.post_one(qp, request, part, post);
        posted.map_err(|refused| portable(refused.error.returning(refused.returned.buffer)))
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    fn post_inline(
        &mut self,
        qp: Qp,
        request: &Request<'_>,
        bytes: &[u8],
        post: &Post,
    ) -> Result<(), Error> {
        let posted = self.group.post_one(qp, request, bytes, post);
        posted.map_err(|refused| refused.error.into())
    }
}

#[inline(always)]
fn message(to: Option<Destination<'_, Address>>) -> Request<'_> {
    to.map_or(Request::Send, Request::Datagram)
}

#[inline(always)]
fn post(options: SendOptions, tag: Tag) -> Post {
    Post {
        solicited: options.solicited,
        fence: options.fence,
        ..tag.into()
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
        self.group
            .refill(queue, || buffers.next())
            .map_err(portable)
    }

    #[inline]
    fn send(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        part: Part<Buffer>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        self.post_part(qp, &message(to), part, &post(options, tag))
    }

    fn send_gathered(
        &mut self,
        qp: Qp,
        to: Option<Destination<'_, Address>>,
        parts: &mut VecView<Part<Buffer>>,
        options: SendOptions,
        tag: Tag,
    ) -> Result<(), Error> {
        let posted = self
            .group
            .post_one(qp, &message(to), parts, &post(options, tag));
        posted.map_err(|refused| refused.error.into())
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
        self.post_inline(qp, &message(to), bytes, &post(options, tag))
    }

    #[inline]
    fn write(
        &mut self,
        qp: Qp,
        data: Option<Part<Buffer>>,
        to: RemoteMemory,
        tag: Tag,
    ) -> Result<(), Refused<Option<Buffer>>> {
        let (write, post) = (&Request::Write(to), &tag.into());
        match data {
            Some(part) => self
                .post_part(qp, write, part, post)
                .map_err(returning(Some)),
            None => self
                .post_inline(qp, write, &[], post)
                .map_err(|error| Refused {
                    error,
                    returned: None,
                }),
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
        self.post_part(qp, &Request::Read(from), into, &tag.into())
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
