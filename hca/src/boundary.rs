//! What passes between a queue group and the privileged half.
//!
//! A [`Group`](crate::Group) makes or changes an object in three steps. It *prepares* a private
//! buffer of plain bytes, *calls* the privileged half with it, and *finishes* by updating its own
//! records. [`Hca`](crate::Hca) implements [`Privileged`] directly; to put a protection boundary
//! between the halves, implement it with a proxy that forwards to one.
//!
//! A buffer's length is the size of its verb's type, and is stated nowhere else. So neither side
//! can declare more than it allocated, and the privileged half refuses any other length.

use core::ptr::NonNull;

use tavor_ib::verbs::RemoteAccess;
use tavor_ib::{Gid, LocalKey};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use crate::Error;
use crate::group::Brand;
use crate::hw::control::QpMailbox;

/// The privileged half, as a group reaches it. It trusts nothing that the group says.
///
/// # Safety
///
/// Each call must reach the [`Hca`](crate::Hca) unchanged or else fail without effect, and its
/// answer must come back unchanged. [`Memory`] must have the same address on both sides.
pub unsafe trait Privileged {
    /// Allocates `shared` bytes that the card can reach, and `records` bytes that it need not.
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error>;

    /// Frees memory that no object of the card's uses.
    ///
    /// # Safety
    ///
    /// Nothing in this address space refers to the memory any longer.
    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error>;

    /// Carries out `verb`, reading its request from `private` and writing its answer there.
    ///
    /// # Safety
    ///
    /// If `caller` is in this address space, it prepared the request and will be given the answer.
    unsafe fn call(&mut self, caller: GroupId, verb: Verb, private: &mut [u8])
    -> Result<(), Error>;
}

/// Which group is calling. A proxy's privileged end should know this, and not be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId {
    pub(crate) index: u16,
    /// Tells it from earlier groups that had the same place and memory.
    pub(crate) brand: Brand,
    /// The address of the group's tables, which no other open group shares, on any card.
    pub(crate) identity: usize,
}

/// What memory may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Purpose {
    /// Work requests, which the card only reads.
    Requests,
    /// Completions or events.
    Completions,
    /// Buffers.
    Buffers,
}

/// Memory that the privileged half has allocated and registered for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// Its name in private buffers, and its key in work requests.
    pub key: LocalKey,
    /// The part that the card can reach, aligned to a page and zeroed.
    pub shared: NonNull<u8>,
    /// The other part, aligned to 64 bytes.
    pub records: NonNull<u8>,
}

impl Memory {
    pub(crate) const VACANT: Self = Self {
        key: LocalKey(0),
        shared: NonNull::dangling(),
        records: NonNull::dangling(),
    };

    /// The firmware keeps the first region, so no key is 0.
    pub(crate) fn is_vacant(&self) -> bool {
        self.key == Self::VACANT.key
    }
}

// SAFETY: it only names memory.
unsafe impl Send for Memory {}

/// A request to the privileged half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, TryFromBytes, Immutable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u8)]
#[expect(missing_docs, reason = "each is the method of `Group` with that name")]
pub enum Verb {
    CreateCq,
    ResizeCq,
    DestroyCq,
    CreateSrq,
    ArmSrq,
    QuerySrq,
    DestroySrq,
    CreateQp,
    ModifyQp,
    QueryQp,
    ResetQp,
    DestroyQp,
    AttachMulticast,
    DetachMulticast,
    Grant,
    Remap,
    Revoke,
    CreateWindow,
    DestroyWindow,
}

/// The private buffer of the verbs on completion queues, in the CPU's byte order.
#[derive(Clone, Copy, Debug, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub struct CqRequest {
    /// The queue's number.
    pub number: u32,
    /// The key of the [`Memory`] that is to hold its entries.
    pub memory: u32,
    /// How many entries, as a logarithm.
    pub log_size: u32,
    /// The answer to a resize: the new producer index, or [`CqRequest::CARRIES_ON`]. A resize to
    /// the memory that the queue has already does nothing, and gets the same answer again.
    pub producer: u32,
}

impl CqRequest {
    /// The producer index carries on from the old buffer, modulo the new size.
    pub const CARRIES_ON: u32 = u32::MAX;
}

#[derive(Clone, Copy, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub(crate) struct SrqRequest {
    pub(crate) number: u32,
    pub(crate) memory: u32,
    pub(crate) wqe_units: u32,
    pub(crate) limit: u32,
}

#[derive(Clone, Copy, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub(crate) struct QpRequest {
    pub(crate) number: u32,
    pub(crate) memory: u32,
    pub(crate) service: u32,
    pub(crate) send_cq: u32,
    pub(crate) receive_cq: u32,
    /// 0 for none: the firmware keeps that number.
    pub(crate) srq: u32,
    /// The answer to a reset or destroy: not 0 if the card is halted, and wants no doorbell.
    pub(crate) halted: u32,
}

#[derive(Clone, Copy, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub(crate) struct ContextRequest {
    pub(crate) number: u32,
    pub(crate) opcode: u32,
    pub(crate) mailbox: QpMailbox,
}

#[derive(Clone, Copy, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub(crate) struct MulticastRequest {
    pub(crate) number: u32,
    pub(crate) group: Gid,
}

#[derive(Clone, Copy, Default)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C, packed)]
pub(crate) struct RegionRequest {
    /// The bytes to open, named as a work request would name them.
    pub(crate) address: usize,
    pub(crate) length: u32,
    pub(crate) source: u32,
    /// The `address` of what is open now. No other card can have a region there.
    pub(crate) current: usize,
    /// The region or window; also the answer.
    pub(crate) key: u32,
    /// The most bytes that it may be remapped to, or 0 if it takes windows instead.
    pub(crate) room: u32,
    pub(crate) access: [u8; 3],
}

impl RegionRequest {
    pub(crate) fn with_access(self, access: RemoteAccess) -> Self {
        let access = [
            access.read.into(),
            access.write.into(),
            access.atomic.into(),
        ];
        Self { access, ..self }
    }

    pub(crate) fn access(&self) -> RemoteAccess {
        let [read, write, atomic] = self.access;
        RemoteAccess {
            read: read != 0,
            write: write != 0,
            atomic: atomic != 0,
        }
    }
}

/// A group's way to the privileged half, for the length of one verb.
pub(crate) struct Caller<'a> {
    pub(crate) id: GroupId,
    pub(crate) privileged: &'a mut dyn Privileged,
}

impl Caller<'_> {
    /// Makes a call with all of `request`, and no more, as its private buffer.
    #[inline(always)]
    pub(crate) fn call(
        &mut self,
        verb: Verb,
        request: &mut (impl FromBytes + IntoBytes),
    ) -> Result<(), Error> {
        self.call_with(verb, request.as_mut_bytes())
    }

    #[inline(never)]
    fn call_with(&mut self, verb: Verb, private: &mut [u8]) -> Result<(), Error> {
        // SAFETY: only a group's own code gets here, and it acts on the answer.
        unsafe { self.privileged.call(self.id, verb, private) }
    }

    /// Replaces `memory`, which nothing uses.
    #[inline(never)]
    pub(crate) fn allocate(
        &mut self,
        memory: &mut Memory,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<(), Error> {
        *memory = self
            .privileged
            .allocate(self.id, purpose, shared, records)?;
        Ok(())
    }

    /// Frees `memory`, unless it is vacant, and leaves it so.
    ///
    /// # Safety
    ///
    /// As for [`Privileged::release`].
    #[inline(never)]
    pub(crate) unsafe fn release(&mut self, memory: &mut Memory) -> Result<(), Error> {
        if !memory.is_vacant() {
            // SAFETY: passed on to the caller.
            unsafe { self.privileged.release(self.id, *memory)? };
            memory.key = Memory::VACANT.key;
        }
        Ok(())
    }

    /// The same, for an object that is gone. If the card will not let go of the memory, it stays
    /// allocated until the group is closed.
    ///
    /// # Safety
    ///
    /// As for [`Privileged::release`].
    #[inline(never)]
    pub(crate) unsafe fn discard(&mut self, memory: &mut Memory) {
        // SAFETY: passed on to the caller.
        let _ = unsafe { self.release(memory) };
        memory.key = Memory::VACANT.key;
    }
}
