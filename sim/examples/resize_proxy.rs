//! Resizing a completion queue when the driver's halves are on either side of a boundary.

use tavor_hca::boundary::{GroupId, Memory, Privileged, Purpose, Verb};
use tavor_hca::{Error, Hca};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Testbed};
use tavor_sim::machine::MachinePlatform;

/// Stands where a system call would: it passes on copies of bytes, and nothing that they point to.
struct Proxy<'a>(&'a mut Hca<MachinePlatform>);

// SAFETY: every call reaches the privileged half, and its answer comes back, unchanged.
unsafe impl Privileged for Proxy<'_> {
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        self.0.allocate(caller, purpose, shared, records)
    }

    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error> {
        // SAFETY: passed on to the caller.
        unsafe { self.0.release(caller, memory) }
    }

    unsafe fn call(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        println!("{verb:?} crosses as {} bytes", private.len());
        let mut copy = private.to_vec();
        // SAFETY: passed on to the caller.
        unsafe { self.0.call(caller, verb, &mut copy) }?;
        private.copy_from_slice(&copy);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut testbed, [host]) = Testbed::with_verbs_hosts(Fabric::builder().build()?)?;
    let Device { hca, group } = &mut testbed[host].device;
    let mut proxy = Proxy(hca);
    let cq = group.create_cq(&mut proxy, 10)?;
    println!("it holds {} completions", group.capacity(cq)?);

    // `Group::resize_cq` is these three steps. The queue can be polled between them.
    let mut resize = group.prepare_resize(&mut proxy, cq, 1000)?;
    let outcome = resize.call(&mut proxy);
    assert!(group.poll(cq)?.is_none());
    group.finish_resize(&mut proxy, resize)?;
    outcome?;

    assert!(group.capacity(cq)? >= 1000);
    println!("now it holds {}", group.capacity(cq)?);
    Ok(testbed.finish()?)
}
