//! Reaching a host's sockets from tasks and blocking code that share a testbed.

use std::cell::RefCell;

use tavor_ulp::sdp::{Access, Error, Sockets};

use super::{Device, Host, HostId, Testbed};

/// A host in a shared testbed, as the [`Access`] of a [`Stream`](tavor_ulp::sdp::Stream).
#[derive(Clone, Copy, Debug)]
pub struct SharedHost<'a>(pub &'a RefCell<Testbed>, pub HostId<Host>);

impl Access for SharedHost<'_> {
    type Device = Device;

    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut testbed = self.0.try_borrow_mut().map_err(|_| Error::Borrowed)?;
        call(testbed[self.1].stack.sdp())
    }
}
