//! A buffer of the user's, while a socket has it.

use core::mem;
use core::ops::Range;

use tavor_ib::verbs::{Control, Part, Region, RemoteAccess, RemoteMemory};

use crate::sdp::Error;

/// The most that one advert or RDMA operation covers, so that each is soon over.
pub(super) const MAX_TRANSFER: usize = 4 << 20;

/// A lent buffer that the socket has finished with.
#[derive(Debug)]
pub struct Returned<B> {
    /// The buffer. No peer can reach it any longer.
    pub buffer: B,
    /// How many bytes were sent from it or received into it, or why the connection ended.
    pub outcome: Result<usize, Error>,
}

/// Where a lent buffer is.
#[repr(u8)]
enum Place<D: Control> {
    Here(D::Buffer),
    /// Open to the peer.
    Granted(D::Region),
    /// On the send queue.
    Posted,
}

pub(super) struct Loan<D: Control> {
    place: Place<D>,
    /// The bytes still to be sent or filled, and how many came before them.
    pub(super) rest: Range<usize>,
    pub(super) moved: usize,
    /// How many bytes the grant or the posted request covers, or has still to cover.
    pub(super) extent: usize,
    /// Whether an advert failed, so that no other is tried.
    pub(super) unadvertised: bool,
    /// Whether the user wants it back.
    pub(super) cancelled: bool,
}

impl<D: Control> Loan<D> {
    pub(super) fn new(part: Part<D::Buffer>) -> Self {
        Self {
            place: Place::Here(part.buffer),
            rest: part.range,
            moved: 0,
            extent: 0,
            unadvertised: false,
            cancelled: false,
        }
    }

    #[inline]
    pub(super) fn is_here(&self) -> bool {
        matches!(self.place, Place::Here(_))
    }

    #[inline]
    pub(super) fn region(&self) -> Option<&D::Region> {
        match &self.place {
            Place::Granted(region) => Some(region),
            _ => None,
        }
    }

    /// The bytes still to be sent or filled, if the buffer is here.
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        match &mut self.place {
            Place::Here(buffer) => buffer.get_mut(self.rest.clone()).unwrap_or_default(),
            _ => &mut [],
        }
    }

    pub(super) fn advance(&mut self, length: usize) {
        self.rest.start = self.rest.start.saturating_add(length);
        self.moved = self.moved.saturating_add(length);
        self.extent = self.extent.saturating_sub(length);
    }

    /// Takes the buffer out, if it is here, to move up to `limit` bytes.
    pub(super) fn take(&mut self, limit: usize) -> Option<Part<D::Buffer>> {
        match mem::replace(&mut self.place, Place::Posted) {
            Place::Here(buffer) => {
                self.extent = self.rest.len().min(limit).min(MAX_TRANSFER);
                let range = self.rest.start..self.rest.start.saturating_add(self.extent);
                Some(Part { buffer, range })
            }
            elsewhere => {
                self.place = elsewhere;
                None
            }
        }
    }

    /// Undoes [`Self::take`], and says how many bytes have moved meanwhile.
    pub(super) fn put_back(&mut self, buffer: D::Buffer, success: bool) -> usize {
        let moved = if success { self.extent } else { 0 };
        self.place = Place::Here(buffer);
        self.advance(moved);
        moved
    }

    /// Opens the next bytes to the peer. If the device will not, they are copied instead.
    pub(super) fn grant(&mut self, device: &mut D, access: RemoteAccess) -> Option<RemoteMemory> {
        match device.grant(self.take(usize::MAX)?, access) {
            Ok(region) => self.place = Place::Granted(region),
            Err(refused) => {
                self.place = Place::Here(refused.returned);
                self.unadvertised = true;
            }
        }
        self.region().map(Region::remote)
    }

    /// Ends any grant. If the device will not, the buffer is lost, since the peer can reach it.
    pub(super) fn revoke(&mut self, device: &mut D) -> Result<(), Error> {
        self.place = match mem::replace(&mut self.place, Place::Posted) {
            Place::Granted(region) => {
                Place::Here(device.revoke(region).map_err(|refused| refused.error)?)
            }
            elsewhere => elsewhere,
        };
        Ok(())
    }

    /// Gives the buffer back, unless a faulty device has kept it.
    pub(super) fn end(self, outcome: Result<usize, Error>) -> Option<Returned<D::Buffer>> {
        match self.place {
            Place::Here(buffer) => Some(Returned { buffer, outcome }),
            _ => None,
        }
    }
}
