//! The completion queues that sockets share, and replacing one that has failed.

use tavor_ib::verbs::{self, Control, Event};

use super::{MAX_CQS, Sdp};
use crate::sdp::Error;
use crate::teardown::destroy_cq;
use crate::tools::{Key, Walk};

impl<D: Control> Sdp<'_, D> {
    /// The completion queue of a slot, which has room for every request of the slots it serves.
    pub(super) fn cq(&mut self, device: &mut D, key: Key) -> Result<D::Cq, Error> {
        let capacity = self.config.capacity();
        let each = capacity.sends + capacity.receives;
        let fitting = device.limits().cq_depth.checked_div(each).unwrap_or(0);
        let sharing = fitting.min(self.sockets.capacity() as u32);
        let position = key.position().checked_div(sharing as usize);
        let position = position.filter(|&it| it < MAX_CQS).ok_or(Error::Full)?;
        while self.cqs.len() <= position {
            let cq = device.create_cq(sharing * each)?;
            self.cqs.push(cq).map_err(|_| Error::Full)?;
        }
        let cq = self.cqs.get_mut(position).ok_or(Error::Full)?;
        if self.failed_cqs >> position & 1 != 0 {
            if self.sockets.values().any(|it| it.cq() == Some(*cq)) {
                return Err(verbs::Error::InUse.into());
            }
            // If the device will not let go of it, it must leak.
            let failed = core::mem::replace(cq, device.create_cq(sharing * each)?);
            let _ = destroy_cq(device, failed);
            self.failed_cqs &= !(1 << position);
        }
        Ok(*cq)
    }

    /// Fails the connections of a completion queue that has failed, and says whether the event was
    /// about one of these. The next connection to need the queue gets a new one.
    #[cold]
    pub(crate) fn handle_event(&mut self, device: &mut D, event: Event) -> bool {
        if event == Event::DeviceFatal {
            // The connection manager tells those that have a queue pair.
            self.device_failed = true;
            self.fail_sockets(None, verbs::Error::Device);
        }
        let Event::CqFatal(number) = event else {
            return false;
        };
        for (position, &cq) in self.cqs.iter().enumerate() {
            if device.cq_number(cq) == Some(number) {
                self.failed_cqs |= 1 << (position % MAX_CQS);
                self.fail_sockets(Some(cq), verbs::Error::Device);
                return true;
            }
        }
        false
    }

    /// Fails the connections whose work completes on `cq`, or those that have no queue pair.
    #[cold]
    pub(super) fn fail_sockets(&mut self, cq: Option<D::Cq>, error: verbs::Error) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.sockets) {
            if let Some(socket) = self.sockets.get_mut(key).filter(|it| it.cq() == cq) {
                socket.fail(error.into());
                self.chores.push(&mut self.sockets, key);
            }
        }
    }
}
