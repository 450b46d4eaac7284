//! Stands in for the kernel, so that libibverbs finds a card and loads the stock libmthca for it.
//!
//! The library reads a sysfs that is ours. It reaches the device node through the C functions that
//! this program replaces, each of which passes any other call on.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::fs;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};

use anyhow::Result;
use tempfile::TempDir;

use super::sys::*;
use crate::card::Region;

const NODE: &CStr = c"/dev/infiniband/uverbs0";
/// A character device, with the number below, that can be mapped.
const STAND_IN: &CStr = c"/dev/zero";
const SYSFS: [(&str, &str); 6] = [
    ("infiniband_verbs/abi_version", "6"),
    ("infiniband_verbs/uverbs0/ibdev", "mthca0"),
    ("infiniband_verbs/uverbs0/abi_version", "1"),
    ("infiniband_verbs/uverbs0/dev", "1:5"),
    ("infiniband/mthca0/node_type", "1: CA"),
    (
        "infiniband/mthca0/device/modalias",
        "pci:v000015B3d00005A44sv000015B3sd00005A44bc0Csc06i00",
    ),
];
const DOMAIN: u32 = 7;

/// The descriptor and the doorbell page of the device that was opened last.
static DEVICE: AtomicI32 = AtomicI32::new(-1);
pub static PAGE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
/// The next key, or the number of the next queue.
static NEXT: AtomicU32 = AtomicU32::new(0x400);

/// Shows libibverbs a card for as long as the folder is kept.
pub fn present_card() -> Result<TempDir> {
    let root = tempfile::tempdir()?;
    for (name, text) in SYSFS {
        let path = root.path().join("class").join(name);
        fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        fs::write(path, format!("{text}\n"))?;
    }
    // SAFETY: the program has one thread.
    unsafe { std::env::set_var("SYSFS_PATH", root.path()) };
    Ok(root)
}

fn refuse(error: c_int) -> c_int {
    // SAFETY: the place is this thread's.
    unsafe { *libc::__errno_location() = error };
    -1
}

/// # Safety
///
/// `path` is a C string.
unsafe fn redirect(path: *const c_char) -> *const c_char {
    // SAFETY: passed on to the caller.
    match unsafe { CStr::from_ptr(path) } == NODE {
        true => STAND_IN.as_ptr(),
        false => path,
    }
}

/// With no netlink, the library lists devices through sysfs.
#[unsafe(no_mangle)]
extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA) {
        return refuse(libc::EPROTONOSUPPORT);
    }
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_socket, domain, kind, protocol) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's arguments are passed on.
    unsafe { libc::fstatat(libc::AT_FDCWD, redirect(path), status, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mut rest: ...) -> c_int {
    let creates = flags & libc::O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
    // SAFETY: a mode follows if a file may be created. The caller's arguments are passed on.
    unsafe {
        let mode: libc::mode_t = if creates { rest.next_arg() } else { 0 };
        let file = libc::openat(libc::AT_FDCWD, redirect(path), flags, mode);
        if redirect(path) != path {
            DEVICE.store(file, Relaxed);
        }
        file
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: *mut c_void,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: c_long,
) -> *mut c_void {
    let is_page = file >= 0 && file == DEVICE.load(Relaxed);
    let access = access | if is_page { libc::PROT_READ } else { 0 };
    // SAFETY: the caller's arguments are passed on.
    let memory = unsafe { libc::mmap64(address, length, access, flags, file, offset) };
    if is_page {
        PAGE.store(memory.cast(), Relaxed);
    }
    memory
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, length: usize) -> isize {
    // SAFETY: the library writes only whole commands to the device. Other calls are passed on.
    unsafe {
        if file != DEVICE.load(Relaxed) {
            return libc::syscall(libc::SYS_write, file, bytes, length) as isize;
        }
        match execute(bytes.cast()) {
            true => length as isize,
            false => refuse(libc::EOPNOTSUPP) as isize,
        }
    }
}

/// Answers a command, unless it is not one that setting up a data path needs.
///
/// # Safety
///
/// The command is whole, and its response has room for the driver's part.
unsafe fn execute(header: *const ib_uverbs_cmd_hdr) -> bool {
    let next = || NEXT.fetch_add(1, Relaxed);
    // SAFETY: each of these commands starts with the address of its response.
    unsafe {
        let body = header.add(1);
        let response = body.cast::<*mut u32>().read();
        let answer = |words: &[u32]| {
            response.write_bytes(0, (*header).out_words.into());
            response.copy_from(words.as_ptr(), words.len());
        };
        match (*header).command {
            // The descriptor for events, the count of vectors and the size of the QP table.
            IB_USER_VERBS_CMD_GET_CONTEXT => answer(&[DEVICE.load(Relaxed) as u32, 1, 1 << 16]),
            // The other answers start with a handle.
            IB_USER_VERBS_CMD_ALLOC_PD => answer(&[0, DOMAIN]),
            IB_USER_VERBS_CMD_REG_MR => {
                let (request, key) = (&*body.cast::<ib_uverbs_reg_mr>(), next());
                let first = ptr::with_exposed_provenance_mut(request.start as usize);
                Region::register(Region {
                    key,
                    domain: DOMAIN,
                    start: request.hca_va,
                    memory: ptr::slice_from_raw_parts_mut(first, request.length as usize),
                });
                answer(&[0, key, key]);
            }
            IB_USER_VERBS_CMD_CREATE_CQ => {
                answer(&[0, (*body.cast::<ib_uverbs_create_cq>()).cqe, next()]);
            }
            IB_USER_VERBS_CMD_CREATE_QP => {
                let it = &*body.cast::<ib_uverbs_create_qp>();
                let (sends, receives) = (it.max_send_wr, it.max_recv_wr);
                let (gather, scatter) = (it.max_send_sge, it.max_recv_sge);
                let inline = it.max_inline_data;
                answer(&[0, next(), sends, receives, gather, scatter, inline]);
            }
            _ => return false,
        }
    }
    true
}
