//! The completion queues that sockets share, and replacing one that has failed.

use tavor_ib::verbs::{self, Control, Event};

use super::{MAX_CQS, Sdp};
use crate::sdp::Error;
use crate::tools::Key;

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
            if self.sockets.iter().any(|(_, it)| it.completes_on(*cq)) {
                return Err(verbs::Error::InUse.into());
            }
            // If the device will not let go of it, it must leak.
            let failed = core::mem::replace(cq, device.create_cq(sharing * each)?);
            let _ = device.destroy_cq(failed);
            self.failed_cqs &= !(1 << position);
        }
        Ok(*cq)
    }

    /// Fails the connections of a completion queue that has failed, and says whether the event was
    /// about one of these. The next connection to need the queue gets a new one.
    #[cold]
    pub(crate) fn handle_event(&mut self, device: &mut D, event: Event) -> bool {
        let Event::CqFatal(number) = event else {
            return false;
        };
        let mut cqs = self.cqs.iter().copied().enumerate();
        let Some((position, cq)) = cqs.find(|&(_, cq)| device.cq_number(cq) == Some(number)) else {
            return false;
        };
        self.failed_cqs |= 1 << (position % MAX_CQS);
        for position in 0..self.sockets.capacity() {
            if let Some(key) = self.sockets.key_at(position)
                && let Some(socket) = self.sockets.get_mut(key).filter(|it| it.completes_on(cq))
            {
                socket.fail(verbs::Error::Device.into());
                self.chores.push(&mut self.sockets, key);
            }
        }
        true
    }
}
