//! The messages of QEMU's `x-pci-proxy-dev`, which forwards a PCI device's accesses to a socket.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Error;
use super::memory::Region;
use super::socket::{self, Inbox};

/// The most regions in a RAM map, and so the most descriptors in a message.
const REGIONS: usize = 8;

const RAM_MAP: i32 = 0;
const REPLY: i32 = 1;
const CONFIG_WRITE: i32 = 2;
const CONFIG_READ: i32 = 3;
const BAR_WRITE: i32 = 4;
const BAR_READ: i32 = 5;
const INTERRUPT_FDS: i32 = 6;
const RESET: i32 = 7;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    command: i32,
    _padding: u32,
    length: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct RamMap {
    addresses: [u64; REGIONS],
    sizes: [u64; REGIONS],
    offsets: [u64; REGIONS],
}

#[derive(FromBytes)]
#[repr(C)]
struct ConfigAccess {
    offset: u32,
    value: u32,
    width: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct BarAccess {
    address: u64,
    value: u64,
    width: u32,
    _is_memory: [u8; 4],
}

/// The bytes of one access, in the order of their addresses.
#[derive(Clone, Copy, Debug)]
pub(super) struct Data {
    bytes: [u8; 8],
    width: usize,
}

impl Data {
    fn new(value: u64, width: u32, widest: u32) -> Result<Self, Error> {
        if !width.is_power_of_two() || width > widest {
            return Err(Error::Protocol("an access has an impossible width"));
        }
        Ok(Self {
            bytes: value.to_le_bytes(),
            width: width as usize,
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.width]
    }

    /// The value that `read` puts in an access of this width.
    pub(super) fn fill(self, read: impl FnOnce(&mut [u8])) -> u64 {
        let mut bytes = [0; 8];
        read(&mut bytes[..self.width]);
        u64::from_le_bytes(bytes)
    }
}

/// What QEMU asks. It waits for a reply to all but [`Request::RamMap`].
#[derive(Debug)]
pub(super) enum Request {
    RamMap(Vec<Region>),
    ConfigWrite(u16, Data),
    ConfigRead(u16, Data),
    BarWrite(u64, Data),
    BarRead(u64, Data),
    Reset,
}

/// Our end of the device socket. It never blocks.
#[derive(Debug)]
pub(super) struct DeviceSocket {
    socket: UnixStream,
    inbox: Inbox,
}

impl DeviceSocket {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            inbox: Inbox::default(),
        }
    }

    /// Reads once, and says whether anything had arrived. Take every [`Self::request`] before
    /// reading again.
    pub(super) fn receive(&mut self) -> Result<bool, Error> {
        let before = self.inbox.bytes.len();
        self.inbox.receive(&self.socket)?.ok_or(Error::Closed)?;
        // A read may end one RAM map and begin the next.
        if self.inbox.descriptors.len() > 2 * REGIONS {
            return Err(Error::Protocol("too many descriptors arrived"));
        }
        Ok(self.inbox.bytes.len() > before)
    }

    pub(super) fn has_input(&self) -> bool {
        !self.inbox.bytes.is_empty()
    }

    /// The next request that has arrived whole.
    pub(super) fn request(&mut self) -> Result<Option<Request>, Error> {
        while let Ok((header, rest)) = Header::read_from_prefix(&self.inbox.bytes) {
            if header.length > size_of::<RamMap>() as u64 {
                return Err(Error::Protocol("a message is too long"));
            }
            let Some(payload) = rest.get(..header.length as usize) else {
                break;
            };
            let length = size_of::<Header>() + payload.len();
            let request = parse(header.command, payload, &mut self.inbox.descriptors)?;
            self.inbox.bytes.drain(..length);
            if request.is_some() {
                return Ok(request);
            }
        }
        Ok(None)
    }

    /// Answers `count` requests alike.
    pub(super) fn reply(&mut self, value: u64, count: usize) -> Result<(), Error> {
        let header = Header {
            command: REPLY,
            _padding: 0,
            length: size_of::<u64>() as u64,
        };
        if count > 0 {
            let replies = [header.as_bytes(), value.as_bytes()].concat().repeat(count);
            socket::send_whole(&self.socket, &replies)?;
        }
        Ok(())
    }
}

impl AsFd for DeviceSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn parse(command: i32, payload: &[u8], files: &mut Vec<OwnedFd>) -> Result<Option<Request>, Error> {
    fn exactly<T: FromBytes>(payload: &[u8]) -> Result<T, Error> {
        T::read_from_bytes(payload).map_err(|_| Error::Protocol("a message has the wrong length"))
    }

    Ok(Some(match command {
        RAM_MAP => {
            let map: RamMap = exactly(payload)?;
            let used = map.sizes.iter().take_while(|&&size| size != 0).count();
            if used > files.len() {
                return Err(Error::Protocol("a RAM region came without its file"));
            }
            let regions = files.drain(..used).enumerate().map(|(n, file)| Region {
                address: map.addresses[n],
                size: map.sizes[n],
                offset: map.offsets[n],
                file,
            });
            Request::RamMap(regions.collect())
        }
        CONFIG_WRITE | CONFIG_READ => {
            let access: ConfigAccess = exactly(payload)?;
            let data = Data::new(access.value.into(), access.width, 4)?;
            let offset = u16::try_from(access.offset).unwrap_or(u16::MAX);
            match command {
                CONFIG_WRITE => Request::ConfigWrite(offset, data),
                _ => Request::ConfigRead(offset, data),
            }
        }
        BAR_WRITE | BAR_READ => {
            let access: BarAccess = exactly(payload)?;
            let data = Data::new(access.value, access.width, 8)?;
            match command {
                BAR_WRITE => Request::BarWrite(access.address, data),
                _ => Request::BarRead(access.address, data),
            }
        }
        // Only KVM listens to these eventfds; interrupts go by the other socket under any accelerator.
        INTERRUPT_FDS => {
            files.clear();
            return Ok(None);
        }
        RESET => Request::Reset,
        _ => return Err(Error::Protocol("a message has an unknown command")),
    }))
}
