//! An interface as an embassy-net driver.

use core::cell::{Cell, RefCell};
use core::fmt;
use core::task::Context;

use embassy_net_driver::{self as net, Capabilities, Checksum, Driver, HardwareAddress};
use tavor_ib::verbs::Control;

use super::transmit::SEND_FRAME;
use super::wire::ETHERNET_HEADER;
use super::{Config, Frame, Link, LinkState, Loss, Mac};
use crate::{InterfaceId, Stack};

/// An interface of a shared [`Stack`], as a driver for embassy-net.
///
/// Another task on the same executor runs the stack. No task may keep the cell borrowed across an
/// `await`: while it is, the driver has no frames and no link, and a frame whose token was
/// given out earlier is dropped, as [`Loss::Congested`].
pub struct EmbassyDriver<'a, 's, D: Control> {
    stack: &'a RefCell<Stack<'s, D>>,
    id: InterfaceId,
    mac: Mac,
    config: Config,
    /// What tokens could not give back, as the stack was borrowed: a frame, a send buffer, and
    /// whether that holds a frame that is lost.
    unreleased: Cell<Option<Frame<D::Buffer>>>,
    unreturned: Cell<Option<(D::Buffer, bool)>>,
}

impl<'a, 's, D: Control> EmbassyDriver<'a, 's, D> {
    /// A driver for the interface `id`, if the stack has it and is not borrowed.
    pub fn new(stack: &'a RefCell<Stack<'s, D>>, id: InterfaceId) -> Option<Self> {
        let mut borrowed = stack.try_borrow_mut().ok()?;
        let link = borrowed.link(id)?;
        let (mac, config) = (link.mac(), *link.config());
        Some(Self {
            stack,
            id,
            mac,
            config,
            unreleased: Cell::new(None),
            unreturned: Cell::new(None),
        })
    }

    /// Gives back what tokens have left and makes a call, unless the stack is borrowed.
    fn with<R>(&self, call: impl FnOnce(&mut Link<'_, 's, D>) -> R) -> Option<R> {
        let mut stack = self.stack.try_borrow_mut().ok()?;
        let link = &mut stack.link(self.id)?;
        self.give_back(link);
        Some(call(link))
    }

    fn give_back(&self, link: &mut Link<'_, 's, D>) {
        if let Some(frame) = self.unreleased.take() {
            link.release(frame);
        }
        if let Some((buffer, is_lost)) = self.unreturned.take() {
            let engine = &mut link.interface.engine;
            engine.queues.pools.put(buffer);
            engine.counters.lose_many(Loss::Congested, is_lost.into());
        }
    }

    /// A buffer for any frame, so that a token has one whatever becomes of the stack.
    fn reserve(&self, link: &mut Link<'_, 's, D>) -> Option<D::Buffer> {
        link.interface.engine.queues.pools.take(self.config.mtu())
    }

    fn poll<R>(&self, task: &Context, call: impl FnOnce(&mut Link<'_, 's, D>) -> R) -> Option<R> {
        if self.stack.try_borrow_mut().is_err() {
            // Nothing announces the end of a borrow.
            task.waker().wake_by_ref();
        }
        self.with(|link| {
            link.register_waker(task.waker());
            call(link)
        })
    }
}

impl<D: Control> Drop for EmbassyDriver<'_, '_, D> {
    fn drop(&mut self) {
        self.with(|_| ());
    }
}

impl<'a, 's, D: Control> Driver for EmbassyDriver<'a, 's, D> {
    type RxToken<'t>
        = RxToken<'t, 's, D>
    where
        Self: 't;
    type TxToken<'t>
        = TxToken<'t, 's, D>
    where
        Self: 't;

    fn receive(&mut self, task: &mut Context) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let (frame, buffer) = self.poll(task, |link| {
            Some((
                link.call(|it, cx| it.receive_with_room(cx))?,
                self.reserve(link),
            ))
        })??;
        Some((RxToken(self, Some(frame)), TxToken(self, buffer)))
    }

    fn transmit(&mut self, task: &mut Context) -> Option<Self::TxToken<'_>> {
        let buffer = self.poll(task, |link| link.can_send().then(|| self.reserve(link)))??;
        Some(TxToken(self, buffer))
    }

    fn link_state(&mut self, task: &mut Context) -> net::LinkState {
        match self.poll(task, |link| link.state()) {
            Some(LinkState::Up) => net::LinkState::Up,
            _ => net::LinkState::Down,
        }
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = ETHERNET_HEADER + self.config.mtu();
        let choices = [Checksum::None, Checksum::Rx, Checksum::Tx, Checksum::Both];
        let checksums = &mut capabilities.checksum;
        (checksums.tcp, checksums.udp) = self.config.left_to_stack(choices);
        checksums.ipv4 = checksums.tcp;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(self.mac.0)
    }
}

/// A frame that embassy-net reads where it arrived.
pub struct RxToken<'t, 's, D: Control>(&'t EmbassyDriver<'t, 's, D>, Option<Frame<D::Buffer>>);

impl<D: Control> net::RxToken for RxToken<'_, '_, D> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, read: F) -> R {
        read(self.1.as_deref_mut().unwrap_or_default())
    }
}

impl<D: Control> Drop for RxToken<'_, '_, D> {
    fn drop(&mut self) {
        self.0.unreleased.set(self.1.take());
        self.0.with(|_| ());
    }
}

/// Leave for embassy-net to build one frame in registered memory.
pub struct TxToken<'t, 's, D: Control>(&'t EmbassyDriver<'t, 's, D>, Option<D::Buffer>);

impl<D: Control> net::TxToken for TxToken<'_, '_, D> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, length: usize, fill: F) -> R {
        let (driver, mut buffer) = (self.0, self.1.take());
        let mut stack = driver.stack.try_borrow_mut().ok();
        let Some(Link { interface, mut cx }) = stack.as_mut().and_then(|it| it.link(driver.id))
        else {
            let frame =
                (buffer.as_mut()).and_then(|it| it.get_mut(SEND_FRAME..)?.get_mut(..length));
            let result = fill(frame.unwrap_or_default());
            driver.unreturned.set(buffer.map(|buffer| (buffer, true)));
            return result;
        };
        // A short frame takes a smaller buffer.
        buffer
            .into_iter()
            .for_each(|it| interface.engine.queues.pools.put(it));
        (interface.engine).send_promised(&mut cx, length, None, fill)
    }
}

impl<D: Control> Drop for TxToken<'_, '_, D> {
    fn drop(&mut self) {
        if let Some(buffer) = self.1.take() {
            self.0.unreturned.set(Some((buffer, false)));
            self.0.with(|_| ());
        }
    }
}

macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl<D: Control> fmt::Debug for $name<'_, '_, D> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(EmbassyDriver, RxToken, TxToken);
