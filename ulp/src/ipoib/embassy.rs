//! An interface as an embassy-net driver.

use core::cell::RefCell;
use core::fmt;
use core::task::Context;

use embassy_net_driver::{self as net, Capabilities, Checksum, Driver, HardwareAddress};
use tavor_ib::verbs::Control;

use super::wire::ETHERNET_HEADER;
use super::{Config, Frame, Link, LinkState, Mac};
use crate::{InterfaceId, Stack};

/// An interface of a shared [`Stack`], as a driver for embassy-net.
///
/// Another task on the same executor runs the stack. No task may keep the cell borrowed across an
/// `await`: while it is, the driver has no frames and no link.
pub struct EmbassyDriver<'a, 's, D: Control> {
    stack: &'a RefCell<Stack<'s, D>>,
    id: InterfaceId,
    mac: Mac,
    config: Config,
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
        })
    }

    fn with<R>(&self, call: impl FnOnce(&mut Link<'_, 's, D>) -> R) -> Option<R> {
        Some(call(&mut self.stack.try_borrow_mut().ok()?.link(self.id)?))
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
        let frame = self.poll(task, |link| link.call(|it, cx| it.receive_with_room(cx)))??;
        Some((RxToken(self, Some(frame)), TxToken(self)))
    }

    fn transmit(&mut self, task: &mut Context) -> Option<Self::TxToken<'_>> {
        (self.poll(task, |link| link.can_send())?).then_some(TxToken(self))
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
        if let Some(frame) = self.1.take() {
            self.0.with(|link| link.release(frame));
        }
    }
}

/// Leave for embassy-net to build one frame in registered memory.
pub struct TxToken<'t, 's, D: Control>(&'t EmbassyDriver<'t, 's, D>);

impl<D: Control> net::TxToken for TxToken<'_, '_, D> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut stack = self.0.stack.try_borrow_mut().ok();
        match stack.as_mut().and_then(|stack| stack.link(self.0.id)) {
            Some(Link { interface, mut cx }) => {
                (interface.engine).send_promised(&mut cx, length, None, fill)
            }
            None => fill(&mut []),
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
