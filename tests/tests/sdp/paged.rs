//! A host whose tables lie in pages that the kernel watches, to show how much of them a call reads.

use std::cell::RefCell;
use std::ffi::c_void;
use std::{fs, ptr, slice};

use anyhow::Result;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use tavor_sim::host::{Host, HostConfig};
use tavor_sim::machine::Machine;
use tavor_ulp::tools::{Heap, Store};
use tavor_ulp::{Stack, Storage, ipoib, sdp};

thread_local! {
    /// The start and length of each of this test's tables. None is ever unmapped.
    static TABLES: RefCell<Vec<(*mut c_void, usize)>> = RefCell::default();
}

struct Paged;

impl Heap for Paged {
    fn collect<'s, T>(items: impl Iterator<Item = T>) -> Store<'s, T> {
        let mut items: Vec<T> = items.collect();
        let (count, bytes) = (items.len(), size_of_val(&items[..]).max(1));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, aligned to a page and large enough, and the items move to it.
        unsafe {
            let start =
                mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::SHARED).unwrap();
            TABLES.with_borrow_mut(|tables| tables.push((start, bytes)));
            items.set_len(0);
            ptr::copy_nonoverlapping(items.as_ptr(), start.cast(), count);
            Store::Borrowed(slice::from_raw_parts_mut(start.cast(), count))
        }
    }
}

pub(crate) fn boot(machine: Machine, config: &HostConfig) -> Result<Host> {
    let mut host = Host::boot(machine, config)?;
    let (device, outcome) = host.stack.shutdown();
    outcome?;
    host.stack = Stack::new(device, Storage::allocate::<Paged>(config.sizes), 0);
    let storage = ipoib::Storage::allocate::<Paged>(config.ipoib_sizes);
    host.interface = host.stack.add_interface(config.ipoib, storage)?;
    host.stack
        .add_address(host.interface, config.addresses[0])?;
    let storage = sdp::Storage::allocate::<Paged>(config.sdp_sizes);
    host.stack.enable_sdp(config.sdp, storage)?;
    Ok(host)
}

/// The most KiB of any one table that `action` touches. The kernel may round each touch up to 64.
pub(crate) fn kibibytes_touched(action: impl FnOnce()) -> usize {
    let tables = TABLES.with_borrow(Vec::clone);
    for &(start, bytes) in &tables {
        // SAFETY: a shared mapping keeps its contents; its pages are only mapped again when used.
        unsafe { mm::madvise(start, bytes, Advice::LinuxDontNeed) }.unwrap();
    }
    action();
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let resident = tables.iter().map(|(start, _)| {
        let (_, map) = maps.split_once(&format!("\n{:x}-", start.addr())).unwrap();
        let (_, size) = map.split_once("\nRss:").unwrap();
        size.split_whitespace().next().unwrap().parse().unwrap()
    });
    resident.max().unwrap()
}
