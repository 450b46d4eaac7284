//! Completion queues, each with its own channel.

use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::Instant;

use super::{Card, PATIENCE, QUIET, done, made, readable};
use crate::sys::*;

pub struct Cq {
    pub(super) raw: *mut ibv_cq,
    channel: *mut ibv_comp_channel,
    card: Rc<Card>,
}

impl Cq {
    pub fn new(card: &Rc<Card>, entries: i32) -> Rc<Self> {
        // SAFETY: the context is live, and the channel is checked before use.
        let (raw, channel) = unsafe {
            let channel = made(ibv_create_comp_channel(card.context));
            (
                made(ibv_create_cq(card.context, entries, null_mut(), channel, 0)),
                channel,
            )
        };
        let card = card.clone();
        Rc::new(Self { raw, channel, card })
    }

    pub fn capacity(&self) -> usize {
        // SAFETY: the queue is live.
        unsafe { (*self.raw).cqe as usize }
    }

    /// Whether the adapter agreed.
    pub fn resize(&self, entries: i32) -> bool {
        // SAFETY: the queue is live.
        unsafe { ibv_resize_cq(self.raw, entries) == 0 }
    }

    pub fn poll(&self) -> Option<ibv_wc> {
        let mut completion = ibv_wc::default();
        // SAFETY: the queue is live, and there is room for one completion.
        let count = unsafe { self.card.ops().poll_cq.unwrap()(self.raw, 1, &mut completion) };
        assert!(count >= 0, "polling failed");
        (count > 0).then_some(completion)
    }

    #[track_caller]
    pub fn next(&self) -> ibv_wc {
        let start = Instant::now();
        loop {
            if let Some(completion) = self.poll() {
                return completion;
            }
            assert!(start.elapsed() < PATIENCE, "no completion came");
        }
    }

    /// The next completion, which must be that of `id`, with `status`.
    #[track_caller]
    pub fn expect(&self, id: u64, status: ibv_wc_status) -> ibv_wc {
        let completion = self.next();
        assert_eq!(
            (completion.wr_id, completion.status),
            (id, status),
            "id and status"
        );
        completion
    }

    #[track_caller]
    pub fn success(&self, id: u64) -> ibv_wc {
        self.expect(id, IBV_WC_SUCCESS)
    }

    #[track_caller]
    pub fn expect_none(&self) {
        std::thread::sleep(QUIET);
        let found = self
            .poll()
            .map(|completion| (completion.wr_id, completion.status));
        assert_eq!(found, None, "an unexpected completion");
    }

    pub fn arm(&self, solicited_only: bool) {
        // SAFETY: the queue is live.
        done(unsafe { self.card.ops().req_notify_cq.unwrap()(self.raw, solicited_only.into()) });
    }

    #[track_caller]
    pub fn expect_event(&self, expected: bool) {
        // SAFETY: the channel keeps the descriptor open as long as `self` lives.
        let fd = unsafe { BorrowedFd::borrow_raw((*self.channel).fd) };
        let came = readable(fd, if expected { PATIENCE } else { QUIET });
        assert_eq!(came, expected, "whether a completion event came");
        if came {
            // SAFETY: the channel is live, and serves only this queue.
            unsafe {
                done(ibv_get_cq_event(
                    self.channel,
                    &mut null_mut(),
                    &mut null_mut(),
                ));
                ibv_ack_cq_events(self.raw, 1);
            }
        }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold it, and so are gone.
        unsafe {
            done(ibv_destroy_cq(self.raw));
            done(ibv_destroy_comp_channel(self.channel));
        }
    }
}
