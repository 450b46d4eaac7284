//! The server's socket in the file system, which only its owner can use.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;

use super::Error;

/// A socket for a [`Server`](super::Server), open to this user only. Dropping it removes its file.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Listener {
    /// Listens at `path`, replacing only a socket that a dead server left there.
    pub fn bind(path: &Path) -> Result<Self, Error> {
        let failed = |error| Error::Listen(path.into(), error);
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                return Err(Error::NotASocket(path.into()));
            }
            if is_alive(path).map_err(failed)? {
                return Err(Error::InUse(path.into()));
            }
            fs::remove_file(path).map_err(failed)?;
        }
        Self::create(path).map_err(failed)
    }

    fn create(typed: &Path) -> io::Result<Self> {
        let path = std::path::absolute(typed)?;
        let socket = nonblocking_socket()?;
        // Linux gives the file the socket's mode, so it is never open to others, even briefly.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &SocketAddrUnix::new(typed)?)?;
        net::listen(&socket, 128)?;
        Ok(Self {
            socket: socket.into(),
            inode: fs::symlink_metadata(&path)?.ino(),
            path,
        })
    }

    /// The next connection, if one is waiting and comes from the owner.
    pub(super) fn accept(&self) -> io::Result<Option<UnixStream>> {
        match self.socket.accept() {
            Ok((socket, _)) => Ok(is_trusted(&socket)?.then_some(socket)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // The name may have passed to another server since.
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}

/// Whether the process at the other end is this user's, or root's.
pub(super) fn is_trusted(socket: &UnixStream) -> io::Result<bool> {
    let user = net::sockopt::socket_peercred(socket)?.uid;
    Ok(user == geteuid() || user.is_root())
}

fn nonblocking_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        flags,
        None,
    )?)
}

fn is_alive(path: &Path) -> io::Result<bool> {
    match net::connect(nonblocking_socket()?, &SocketAddrUnix::new(path)?) {
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => Ok(true),
        Err(Errno::CONNREFUSED) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
