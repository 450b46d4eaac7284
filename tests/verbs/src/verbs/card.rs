//! The adapter, with one protection domain.

use std::os::fd::BorrowedFd;
use std::rc::Rc;

use super::{PATIENCE, QUIET, done, made, readable};
use crate::sys::*;

pub struct Card {
    pub(super) context: *mut ibv_context,
    pub(super) pd: *mut ibv_pd,
}

impl Card {
    /// Opens the first adapter. Each opening has its own domain, doorbell page and events.
    pub fn open() -> Rc<Self> {
        // SAFETY: every pointer is checked before use, and the list is freed after its last.
        unsafe {
            let list = made(ibv_get_device_list(std::ptr::null_mut()));
            let context = made(ibv_open_device(made(*list)));
            ibv_free_device_list(list);
            let pd = made(ibv_alloc_pd(context));
            Rc::new(Self { context, pd })
        }
    }

    pub(super) fn ops(&self) -> &ibv_context_ops {
        // SAFETY: the context lives as long as `self`, and its table never changes.
        unsafe { &(*self.context).ops }
    }

    pub fn port(&self, port: u8) -> ibv_port_attr {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the exported function fills in a prefix of the structure.
        done(unsafe { ibv_query_port(self.context, port, (&raw mut attributes).cast()) });
        attributes
    }

    pub fn gid(&self, port: u8) -> [u8; 16] {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is live, and any bytes are a GID.
        unsafe {
            done(ibv_query_gid(self.context, port, 0, &mut gid));
            gid.raw
        }
    }

    /// The way from the port `from` to the port `to`.
    pub fn route(&self, from: u8, to: u8, global: bool) -> ibv_ah_attr {
        let mut route = ibv_ah_attr {
            dlid: self.port(to).lid,
            port_num: from,
            is_global: global.into(),
            ..Default::default()
        };
        if global {
            (route.grh.dgid.raw, route.grh.hop_limit) = (self.gid(to), 1);
        }
        route
    }

    fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps the descriptor open as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw((*self.context).async_fd) }
    }

    /// Waits for exactly these asynchronous events, in any order.
    #[track_caller]
    pub fn expect_events(&self, expected: &[ibv_event_type]) {
        let mut seen = Vec::new();
        while readable(
            self.events(),
            if seen.len() < expected.len() {
                PATIENCE
            } else {
                QUIET
            },
        ) {
            let mut event = ibv_async_event::default();
            // SAFETY: the context is live, and only an event that was got is acknowledged.
            unsafe {
                done(ibv_get_async_event(self.context, &mut event));
                ibv_ack_async_event(&mut event);
            }
            seen.push(event.event_type);
        }
        let mut expected = expected.to_vec();
        seen.sort();
        expected.sort();
        assert_eq!(seen, expected, "asynchronous events");
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // SAFETY: everything made from it holds it, and so is gone.
        unsafe {
            done(ibv_dealloc_pd(self.pd));
            done(ibv_close_device(self.context));
        }
    }
}

/// An address handle.
pub struct Address {
    pub(super) raw: *mut ibv_ah,
    _card: Rc<Card>,
}

impl Address {
    pub fn new(card: &Rc<Card>, mut route: ibv_ah_attr) -> Self {
        Self {
            // SAFETY: the domain is live.
            raw: made(unsafe { ibv_create_ah(card.pd, &mut route) }),
            _card: card.clone(),
        }
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        // SAFETY: it was created, and is destroyed once.
        done(unsafe { ibv_destroy_ah(self.raw) });
    }
}
