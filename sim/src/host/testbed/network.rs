//! The first steps of most tests: hosts with addresses, a ping, a connection.

use std::net::IpAddr;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::icmp;
use smoltcp::wire::{Icmpv4Packet, Icmpv4Repr, Icmpv6Packet, Icmpv6Repr, Ipv6Address};
use tavor_ib::Duration;
use tavor_ulp::sdp::{self, SocketId, State};

use super::{BRING_UP, HostId, Testbed};
use crate::fabric::Fabric;
use crate::host::{Host, HostConfig, HostError, IpHost, Program};

const PING_DATA: &[u8] = b"There is no card here: this reply crossed a simulated fabric.";
/// An ICMP echo's type, code, checksum, identifier and sequence number.
const ECHO_HEADER: usize = 8;

impl Testbed {
    /// `N` hosts with IPoIB and SDP on `fabric`, addressed as [`HostConfig::numbered`] says, with
    /// their links up.
    pub fn with_hosts<const N: usize>(
        fabric: Fabric,
    ) -> Result<(Self, [HostId<Host>; N]), HostError> {
        Self::with_programs(fabric, |machine, index| {
            Host::boot(machine, &HostConfig::numbered(index))
        })
    }

    /// The same, each with smoltcp.
    pub fn with_ip_hosts<const N: usize>(
        fabric: Fabric,
    ) -> Result<(Self, [HostId<IpHost>; N]), HostError> {
        Self::with_programs(fabric, |machine, index| {
            IpHost::boot(machine, &HostConfig::numbered(index))
        })
    }

    /// Connects `client` to `server` by SDP, through a listener on `port` that is then closed.
    /// Returns the client's socket and the server's.
    pub fn connect_sdp(
        &mut self,
        client: HostId<impl Program + AsMut<Host>>,
        server: HostId<impl Program + AsMut<Host>>,
        port: u16,
    ) -> Result<[SocketId; 2], HostError> {
        let address = self[server].as_mut().address()?;
        let listener = self[server].as_mut().stack.sdp().listen(port, 1)?;
        let mut connect = || {
            let near = self[client].as_mut().stack.sdp().connect((address, port))?;
            let far = self.wait_for(BRING_UP, |testbed| {
                match testbed[client].as_mut().stack.socket(near).state() {
                    State::Connecting => None,
                    State::Failed(error) => Some(Err(error)),
                    _ => match testbed[server].as_mut().stack.sdp().accept(listener) {
                        Err(sdp::Error::WouldBlock) => None,
                        accepted => Some(accepted),
                    },
                }
            });
            let far = far.and_then(|far| Ok(far?));
            if far.is_err() {
                self[client].as_mut().stack.socket(near).close()?;
            }
            Ok([near, far?])
        };
        let sockets = connect();
        self[server].as_mut().stack.sdp().unlisten(listener);
        sockets
    }

    /// Sends one ICMP echo request, and says how long the right reply took. Fails after `limit`.
    pub fn ping(
        &mut self,
        from: HostId<IpHost>,
        to: IpAddr,
        limit: Duration,
    ) -> Result<Duration, HostError> {
        let sent = self.now();
        // A late reply to an earlier ping must not count.
        let ident = (sent.as_nanos() % 65_521) as u16;
        let request = echo_request(to, ident);
        let buffer = || icmp::PacketBuffer::new(vec![icmp::PacketMetadata::EMPTY; 2], vec![0; 256]);
        let mut socket = icmp::Socket::new(buffer(), buffer());
        socket
            .bind(icmp::Endpoint::Ident(ident))
            .expect("the socket is new");
        socket
            .send_slice(&request, to.into())
            .map_err(|_| HostError::NoAddress)?;

        let handle = self[from].sockets.add(socket);
        let answered = self.run_until(limit, |testbed| {
            let reply = testbed[from].sockets.get_mut::<icmp::Socket>(handle).recv();
            reply.is_ok_and(|(reply, _)| {
                reply[0] != request[0] && reply[ECHO_HEADER..] == *PING_DATA
            })
        });
        self[from].sockets.remove(handle);
        answered.map(|()| self.now() - sent)
    }
}

/// smoltcp fills the checksum in as it sends.
fn echo_request(to: IpAddr, ident: u16) -> Vec<u8> {
    let (seq_no, data, later) = (0, PING_DATA, ChecksumCapabilities::ignored());
    let mut bytes = vec![0; ECHO_HEADER + data.len()];
    match to {
        IpAddr::V4(_) => Icmpv4Repr::EchoRequest {
            ident,
            seq_no,
            data,
        }
        .emit(&mut Icmpv4Packet::new_unchecked(&mut bytes), &later),
        IpAddr::V6(to) => Icmpv6Repr::EchoRequest {
            ident,
            seq_no,
            data,
        }
        .emit(
            &Ipv6Address::UNSPECIFIED,
            &to,
            &mut Icmpv6Packet::new_unchecked(&mut bytes),
            &later,
        ),
    }
    bytes
}
