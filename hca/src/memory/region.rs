//! Memory that peers can reach.

use core::mem;
use core::ops::Range;
use core::ptr::NonNull;

use tavor_ib::RemoteKey;
use tavor_ib::verbs::{self, Part, RemoteAccess, RemoteMemory};

use super::Buffer;
use crate::Group;
use crate::boundary::{Privileged, RegionRequest, Verb};
use crate::error::{Error, Refused, ensure};
use crate::group::Brand;
use crate::hw::queue::BindSegment;
use crate::platform::{Mapping, PAGE_SIZE};

/// Part of a buffer that is open to peers. They may change it at any moment, so it offers only
/// copies, through [`verbs::Region`]:
///
/// ```compile_fail,E0608
/// fn peek(region: &tavor_hca::Region<impl tavor_hca::platform::Mapping>) -> u8 {
///     region[0]
/// }
/// ```
#[derive(Debug)]
pub struct Region<M> {
    part: Part<Buffer>,
    key: RemoteKey,
    /// The most bytes that it may be remapped to, or 0.
    room: u32,
    bus: M,
}

/// A key that a send queue can point at part of a [`Region`], with no firmware command.
#[derive(Debug)]
pub struct Window {
    key: RemoteKey,
    brand: Brand,
}

impl<M: Mapping> Region<M> {
    fn address(&self) -> usize {
        self.part.buffer.address(self.part.range.start)
    }

    /// Where in the buffer, and in memory, the `length` granted bytes at `offset` are.
    fn locate(&self, offset: usize, length: usize) -> Option<(Range<usize>, NonNull<u8>)> {
        let start = self.part.range.start.checked_add(offset)?;
        let end = start.checked_add(length)?;
        // SAFETY: the grant is within the buffer.
        let at = || unsafe { self.part.buffer.start().add(start) };
        (end <= self.part.range.end).then(|| (start..end, at()))
    }

    /// The segment that points `window` at `range` of the granted bytes, under its next key.
    pub(crate) fn bind(
        &self,
        window: &Window,
        range: Range<usize>,
        access: RemoteAccess,
        brand: Brand,
    ) -> Result<BindSegment, Error> {
        let granted = self.part.buffer.check(&self.part.range, brand)?;
        ensure(window.brand == brand, Error::InvalidHandle)?;
        let within = range.start <= range.end && range.end <= granted as usize;
        ensure(within && self.room == 0, Error::InvalidArgument)?;
        let start = verbs::Region::remote(self).offset(range.start as u64);
        let key = RemoteKey(window.key.0.wrapping_add(1 << 16));
        Ok(BindSegment::new(key, start, range.len() as u64, access))
    }
}

impl Window {
    /// Notes that `bind` was posted, and gives what it opens.
    pub(crate) fn bound(&mut self, bind: &BindSegment) -> RemoteMemory {
        self.key = RemoteKey(bind.window_key.get());
        RemoteMemory {
            address: bind.start.get(),
            key: self.key,
        }
    }
}

impl<M: Mapping> verbs::Region for Region<M> {
    /// The address is the offset within a page, so peers learn nothing of this machine's layout.
    fn remote(&self) -> RemoteMemory {
        RemoteMemory {
            address: (self.address() % PAGE_SIZE) as u64,
            key: self.key,
        }
    }

    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), verbs::Error> {
        let place = self.locate(offset, into.len());
        let (range, at) = place.ok_or(verbs::Error::InvalidArgument)?;
        self.bus.load_barrier();
        self.part.buffer.sync_for_cpu(range, &self.bus);
        // SAFETY: the bytes are the region's. No reference to them is made, and any value will do.
        unsafe {
            at.as_ptr()
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        };
        Ok(())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), verbs::Error> {
        let place = self.locate(offset, bytes.len());
        let (range, at) = place.ok_or(verbs::Error::InvalidArgument)?;
        // Whole cache lines are written out, so their other bytes must be fresh.
        self.part.buffer.sync_for_cpu(range.clone(), &self.bus);
        // SAFETY: as in `read`.
        unsafe {
            at.as_ptr()
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        self.part.buffer.sync_for_card(range, &self.bus);
        self.bus.store_barrier();
        Ok(())
    }
}

impl<M: Mapping> Group<M> {
    /// Opens part of a buffer to this group's peers, under a new key that covers those bytes and
    /// no others (`ibv_reg_mr`). [`Window`]s may be bound to it, with any rights.
    pub fn grant(
        &mut self,
        privileged: &mut dyn Privileged,
        part: Part<Buffer>,
        access: RemoteAccess,
    ) -> Result<Region<M>, Refused<Buffer>> {
        self.grant_remappable(privileged, part, access, 0)
    }

    /// The same, but to be moved by [`Group::remap`] to parts of up to `room` bytes. Unless `room`
    /// is 0 it takes no windows, and the card's own memory must not be hidden.
    pub fn grant_remappable(
        &mut self,
        privileged: &mut dyn Privileged,
        part: Part<Buffer>,
        access: RemoteAccess,
        room: u32,
    ) -> Result<Region<M>, Refused<Buffer>> {
        let request = RegionRequest {
            room,
            ..RegionRequest::default()
        };
        match self.open(privileged, Verb::Grant, &part, request.with_access(access)) {
            Ok(key) => Ok(Region {
                part,
                key,
                room,
                bus: self.bus().clone(),
            }),
            Err(error) => Err(error.returning(part.buffer)),
        }
    }

    /// Moves a remappable region to `part`, under a new key, and gives its former buffer. This
    /// costs one firmware command, where a revoke and a grant cost three (`ib_map_phys_fmr`).
    pub fn remap(
        &mut self,
        privileged: &mut dyn Privileged,
        region: &mut Region<M>,
        part: Part<Buffer>,
    ) -> Result<Buffer, Refused<Buffer>> {
        match self.open(privileged, Verb::Remap, &part, Self::naming(region)) {
            Ok(key) => {
                region.key = key;
                Ok(self.closed(mem::replace(&mut region.part, part)))
            }
            Err(error) => Err(error.returning(part.buffer)),
        }
    }

    /// Ends a grant, after which its key is refused (`ibv_dereg_mr`). Refused while a window is
    /// bound to it.
    pub fn revoke(
        &mut self,
        privileged: &mut dyn Privileged,
        region: Region<M>,
    ) -> Result<Buffer, Refused<Region<M>>> {
        match self
            .caller(privileged)
            .call(Verb::Revoke, &mut Self::naming(&region))
        {
            Ok(()) => Ok(self.closed(region.part)),
            Err(error) => Err(error.returning(region)),
        }
    }

    /// Makes a window that is bound to nothing (`ibv_alloc_mw`).
    pub fn create_window(&mut self, privileged: &mut dyn Privileged) -> Result<Window, Error> {
        let mut request = RegionRequest::default();
        self.caller(privileged)
            .call(Verb::CreateWindow, &mut request)?;
        Ok(Window {
            key: RemoteKey(request.key),
            brand: self.brand(),
        })
    }

    /// Unbinds and destroys a window (`ibv_dealloc_mw`).
    pub fn destroy_window(
        &mut self,
        privileged: &mut dyn Privileged,
        window: Window,
    ) -> Result<(), Refused<Window>> {
        let mut request = RegionRequest {
            key: window.key.0,
            ..RegionRequest::default()
        };
        ensure(window.brand == self.brand(), Error::InvalidHandle)
            .and_then(|()| {
                self.caller(privileged)
                    .call(Verb::DestroyWindow, &mut request)
            })
            .map_err(|error| error.returning(window))
    }

    fn naming(region: &Region<M>) -> RegionRequest {
        RegionRequest {
            key: region.key.0,
            current: region.address(),
            ..RegionRequest::default()
        }
    }

    fn open(
        &self,
        privileged: &mut dyn Privileged,
        verb: Verb,
        Part { buffer, range }: &Part<Buffer>,
        mut request: RegionRequest,
    ) -> Result<RemoteKey, Error> {
        request.length = buffer.check(range, self.brand())?;
        request.address = buffer.address(range.start);
        request.source = buffer.key().0;
        buffer.sync_for_card(0..usize::MAX, self.bus());
        self.caller(privileged).call(verb, &mut request)?;
        Ok(RemoteKey(request.key))
    }

    fn closed(&self, part: Part<Buffer>) -> Buffer {
        part.buffer.sync_for_cpu(part.range, self.bus());
        part.buffer
    }
}
