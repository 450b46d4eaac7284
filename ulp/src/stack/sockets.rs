//! A stack's SDP sockets, and the shortest way to them.

use core::cell::RefCell;
use core::fmt;

use tavor_ib::verbs::{Control, Refused};

use super::{InterfaceId, SetupError, Stack};
use crate::context::Client;
use crate::sdp::{self, Access, Socket, SocketId, Sockets};
use crate::{Cidr, Memory, ipoib};

/// All the storage of [`Stack::host`], for a `static`: one interface and `SOCKETS` sockets.
///
/// The connection manager's `CONNECTIONS` are those of SDP and the caller together.
pub struct HostMemory<'s, D: Control, const SOCKETS: usize = 4, const CONNECTIONS: usize = 32> {
    stack: Memory<'s, D, CONNECTIONS>,
    interface: ipoib::Memory<D>,
    sdp: sdp::Memory<D, SOCKETS>,
}

impl<D: Control, const S: usize, const C: usize> HostMemory<'_, D, S, C> {
    /// Unused memory. It is all zeros, so a `static` of it takes no room in the image.
    #[expect(clippy::new_without_default, reason = "it is too big for a stack")]
    pub const fn new() -> Self {
        const { assert!(S <= C, "each socket needs a connection") };
        Self {
            stack: Memory::new(),
            interface: ipoib::Memory::new(),
            sdp: sdp::Memory::new(),
        }
    }
}

impl<D: Control, const S: usize, const C: usize> fmt::Debug for HostMemory<'_, D, S, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostMemory").finish_non_exhaustive()
    }
}

impl<'s, D: Control> Stack<'s, D> {
    /// A stack with SDP and one interface on the first port, all with their default settings.
    ///
    /// For any other, take the steps one by one: [`Stack::new`], [`Stack::add_interface`],
    /// [`Stack::add_address`] and [`Stack::enable_sdp`].
    pub fn host<const S: usize, const C: usize>(
        device: D,
        memory: &'s mut HostMemory<'s, D, S, C>,
        address: Cidr,
        seed: u64,
    ) -> Result<(Self, InterfaceId), Refused<D, SetupError>> {
        let mut stack = Self::new(device, memory.stack.storage(), seed);
        let (sockets, interface) = (memory.sdp.storage(), memory.interface.storage());
        let id = (stack.enable_sdp(sdp::Config::DEFAULT, sockets))
            .and_then(|()| stack.add_interface(ipoib::Config::DEFAULT, interface))
            .and_then(|id| stack.add_address(id, address).map(|()| id));
        match id {
            Ok(id) => Ok((stack, id)),
            Err(error) => {
                // The first error is the one that explains.
                let (returned, _) = stack.shutdown();
                Err(Refused { error, returned })
            }
        }
    }

    /// Gives SDP its settings and its room for sockets, once.
    pub fn enable_sdp(
        &mut self,
        config: sdp::Config,
        storage: sdp::Storage<'s, D>,
    ) -> Result<(), SetupError> {
        if self.sdp_enabled {
            return Err(SetupError::SdpAlreadyEnabled);
        }
        self.sdp.enable(&self.device, config, storage)?;
        self.sdp_enabled = true;
        Ok(())
    }

    /// Connects, listens and accepts. Before [`Stack::enable_sdp`] there is no room for any of
    /// that.
    #[inline]
    pub fn sdp(&mut self) -> Sockets<'_, 's, D> {
        let cx = self.management.context_of(Client::SDP, &mut self.device);
        Sockets::new(&mut self.sdp, cx)
    }

    /// One socket, to read, write or close.
    #[inline]
    pub fn socket(&mut self, id: SocketId) -> Socket<'_, 's, D> {
        self.sdp().into_socket(id)
    }
}

impl<D: Control> Access for &mut Stack<'_, D> {
    type Device = D;

    #[inline]
    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, D>) -> Result<T, sdp::Error>,
    ) -> Result<T, sdp::Error> {
        call(self.sdp())
    }
}

impl<D: Control> Access for &RefCell<Stack<'_, D>> {
    type Device = D;

    #[inline]
    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, D>) -> Result<T, sdp::Error>,
    ) -> Result<T, sdp::Error> {
        let mut stack = self.try_borrow_mut().map_err(|_| sdp::Error::Borrowed)?;
        call(stack.sdp())
    }
}
