//! A protection boundary between the halves, across which a private buffer is only bytes.

use tavor_hca::boundary::{GroupId, Memory, Privileged, Purpose, Verb};
use tavor_hca::{Error, Hca};
use tavor_sim::machine::MachinePlatform;

pub(crate) struct Proxy<'a> {
    hca: &'a mut Hca<MachinePlatform>,
    /// Changes the privileged side's copy of a private buffer, and so its declared length.
    tamper: &'a dyn Fn(&mut Vec<u8>),
    /// What was allocated last.
    pub(crate) memory: Option<Memory>,
}

impl<'a> Proxy<'a> {
    pub(crate) fn faithful(hca: &'a mut Hca<MachinePlatform>) -> Self {
        Self::tampering(hca, &|_| ())
    }

    /// Whatever `tamper` makes of a request must be refused.
    pub(crate) fn tampering(
        hca: &'a mut Hca<MachinePlatform>,
        tamper: &'a dyn Fn(&mut Vec<u8>),
    ) -> Self {
        Self {
            hca,
            tamper,
            memory: None,
        }
    }
}

// SAFETY: a call either arrives unchanged or, as the tests check, fails without effect.
unsafe impl Privileged for Proxy<'_> {
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        let memory = self.hca.allocate(caller, purpose, shared, records)?;
        Ok(*self.memory.insert(memory))
    }

    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.hca.release(caller, memory) }
    }

    unsafe fn call(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        let mut copy = private.to_vec();
        (self.tamper)(&mut copy);
        // SAFETY: passed on to the caller.
        unsafe { self.hca.call(caller, verb, &mut copy) }?;
        private.copy_from_slice(&copy);
        Ok(())
    }
}
