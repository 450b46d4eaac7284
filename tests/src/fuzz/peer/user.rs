//! All that reaches a stack from above.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;

use tavor_ib::verbs::{Control, Part, Pool as _, QpCapacity, QpConfig, Service};
use tavor_ib::{QKey, Qpn, ServiceId};
use tavor_sim::host::HostConfig;
use tavor_ulp::cm::{Connection, Endpoint, EventKind, Listen, RejectReason};
use tavor_ulp::sdp::{Error, ListenerId, SocketId};
use tavor_ulp::{InterfaceId, Resolution, Token};

use super::control::Pool;
use super::device::Device;
use super::session::Conversation;
use crate::frames::{HEADER, send_in_pieces};
use crate::fuzz::input::bit;

type Stack = tavor_ulp::Stack<'static, Device>;

const PORT: u16 = 7;
const SERVICE: ServiceId = ServiceId(0x7a70);
pub(super) const DATAGRAM_SERVICE: ServiceId = ServiceId(0x7a71);

/// The low four bits of the choice in a call on a socket. The others pick the socket.
pub(super) mod socket {
    pub(in crate::fuzz::peer) const CONNECT: u8 = 0;
    pub(in crate::fuzz::peer) const CONNECT_IPV6: u8 = 1;
    pub(in crate::fuzz::peer) const WRITE: u8 = 2;
    pub(in crate::fuzz::peer) const URGENT: u8 = 3;
    pub(in crate::fuzz::peer) const LEND_TO_SEND: u8 = 4;
    pub(in crate::fuzz::peer) const LEND_TO_RECEIVE: u8 = 5;
    pub(in crate::fuzz::peer) const CANCEL: u8 = 6;
    pub(in crate::fuzz::peer) const SHUTDOWN: u8 = 7;
    pub(in crate::fuzz::peer) const ABORT: u8 = 8;
    pub(in crate::fuzz::peer) const CLOSE: u8 = 9;
    pub(in crate::fuzz::peer) const READ: u8 = 10;
}

/// The same for a connection.
pub(super) mod connection {
    pub(in crate::fuzz::peer) const CONNECT: u8 = 0;
    pub(in crate::fuzz::peer) const ACCEPT: u8 = 1;
    pub(in crate::fuzz::peer) const CONFIRM: u8 = 2;
    pub(in crate::fuzz::peer) const DEFER: u8 = 3;
    pub(in crate::fuzz::peer) const REJECT: u8 = 4;
    pub(in crate::fuzz::peer) const DISCONNECT: u8 = 5;
    pub(in crate::fuzz::peer) const RELEASE: u8 = 6;
}

struct Held {
    connection: Connection,
    qp: Option<usize>,
    /// The place of its latest event in their order.
    stage: u8,
}

pub(super) struct User {
    interface: InterfaceId,
    reads_frames: bool,
    listener: ListenerId,
    /// With all that each has read.
    sockets: Vec<(SocketId, Vec<u8>)>,
    connections: Vec<Held>,
    pool: Pool,
    cq: usize,
}

fn peer(stack: &Stack, ipv6: bool) -> IpAddr {
    HostConfig::numbered(usize::from(stack.device().number ^ 1)).addresses[usize::from(ipv6)]
        .address()
}

impl User {
    pub(super) fn new(stack: &mut Stack, interface: InterfaceId, reads_frames: bool) -> Self {
        stack
            .context()
            .listen(
                &Listen {
                    backlog: 2,
                    ..Listen::new(SERVICE)
                },
                Token(0),
            )
            .unwrap();
        stack
            .context()
            .advertise(DATAGRAM_SERVICE, Qpn::new(9), QKey(9))
            .unwrap();
        Self {
            interface,
            reads_frames,
            listener: stack.sdp().listen(PORT, 1).unwrap(),
            sockets: Vec::new(),
            connections: Vec::new(),
            pool: stack.device_mut().create_pool(400, 6).unwrap(),
            cq: stack.device_mut().create_cq(1).unwrap(),
        }
    }

    /// Takes what a poll has brought.
    pub(super) fn attend(&mut self, stack: &mut Stack) {
        self.sockets
            .extend(stack.sdp().accept(self.listener).map(|id| (id, Vec::new())));
        let mut link = stack.link(self.interface).expect("it is never removed");
        while let Some(frame) = self.reads_frames.then(|| link.receive()).flatten() {
            assert!((HEADER..=HEADER + 4096).contains(&frame.len()));
            link.release(frame);
        }
        while let Some(event) = stack.context().next_connection_event() {
            let stage = match event.kind {
                EventKind::Requested => {
                    assert!(
                        self.connections
                            .iter()
                            .all(|it| it.connection != event.connection)
                    );
                    self.connections.push(Held {
                        connection: event.connection,
                        qp: None,
                        stage: 0,
                    });
                    1
                }
                EventKind::Replied => 1,
                EventKind::Established => 2,
                EventKind::Closed(_) => 3,
                EventKind::TimewaitOver => 4,
            };
            let held = self
                .connections
                .iter_mut()
                .find(|it| it.connection == event.connection);
            let earlier = std::mem::replace(&mut held.expect("news of no connection").stage, stage);
            assert!(earlier < stage, "{event:?} is repeated or out of order");
        }
    }

    pub(super) fn send_frame(&mut self, stack: &mut Stack, choice: u8, frame: &[u8]) {
        let mut link = stack.link(self.interface).expect("it is never removed");
        let segment_size = NonZeroU16::new(u16::from(choice >> 2) * 8);
        // A refusal is as good an answer as any.
        let _ = match bit(choice, 0) && frame.len() > 60 {
            true => send_in_pieces(
                &mut link,
                frame,
                &[[HEADER, 7][usize::from(bit(choice, 1))], 60],
                segment_size,
            ),
            false => link.send_segmented(frame.len(), segment_size, |it| {
                it.copy_from_slice(&frame[..it.len()])
            }),
        };
    }

    pub(super) fn use_socket(
        &mut self,
        stack: &mut Stack,
        choice: u8,
        data: &[u8],
        conversations: &BTreeMap<usize, Conversation>,
    ) {
        use socket::*;

        let (call, index) = (choice & 15, usize::from(choice >> 4));
        if let CONNECT | CONNECT_IPV6 = call {
            let peer = peer(stack, call == CONNECT_IPV6);
            return self
                .sockets
                .extend(stack.sdp().connect((peer, PORT)).map(|id| (id, Vec::new())));
        }
        let Some((id, read)) = self.sockets.get_mut(index) else {
            return;
        };
        let (used_rdma, mut socket) = (stack.device().used_rdma, stack.socket(*id));
        let mut buffers = Vec::from_iter(socket.sent().map(|it| it.buffer));
        if let Some(returned) = socket.received() {
            read.extend(&returned.buffer[..returned.outcome.unwrap_or(0)]);
            buffers.push(returned.buffer);
        }
        match call {
            WRITE => assert!(socket.write(data).unwrap_or(0) <= data.len()),
            URGENT => _ = socket.write_urgent(b'!'),
            LEND_TO_SEND | LEND_TO_RECEIVE => {
                let lent = self.pool.take().map(|buffer| match call {
                    LEND_TO_SEND => socket.send_from(Part::whole(buffer)),
                    _ => socket.receive_into(buffer),
                });
                buffers.extend(lent.and_then(Result::err).map(|it| it.returned));
            }
            CANCEL => _ = (socket.cancel_send(), socket.cancel_receive()),
            SHUTDOWN => _ = socket.shutdown(),
            ABORT => socket.abort(),
            CLOSE => _ = socket.close(),
            _ => {
                let mut bytes = [0; 300];
                let length = socket.read(&mut bytes[data.len().min(299)..]).unwrap_or(0);
                read.extend(&bytes[data.len().min(299)..][..length]);
            }
        }
        let was_sent =
            read.is_empty() || conversations.values().any(|it| it.stream.starts_with(read));
        assert!(was_sent || used_rdma, "a socket has read what no peer sent");
        buffers
            .into_iter()
            .for_each(|buffer| self.pool.put(buffer).expect("it is the pool's"));
    }

    pub(super) fn use_connection(&mut self, stack: &mut Stack, choice: u8, data: &[u8]) {
        use connection::*;

        let (call, index) = (choice & 15, usize::from(choice >> 4));
        let config = QpConfig::new(Service::Rc, self.cq, QpCapacity::new(1, 1));
        let endpoint = |(qp, qpn)| Endpoint {
            private_data: data,
            ..Endpoint::new(qp, qpn)
        };
        if call == CONNECT {
            if let Resolution::Found(path) = stack.resolve(peer(stack, false))
                && let Ok(endpoint) = stack.device_mut().create_qp(&config).map(endpoint)
            {
                match stack.context().connect(&path, SERVICE, &endpoint, Token(0)) {
                    Ok(connection) => self.connections.push(Held {
                        connection,
                        qp: Some(endpoint.qp),
                        stage: 0,
                    }),
                    Err(_) => destroy(stack, endpoint.qp),
                }
            }
            return;
        }
        let Some(held) = self.connections.get_mut(index) else {
            return;
        };
        let (connection, mut context) = (held.connection, stack.context());
        match call {
            ACCEPT if held.qp.is_none() => {
                if let Ok(endpoint) = context.device.create_qp(&config).map(endpoint) {
                    held.qp = Some(endpoint.qp);
                    let _ = context.accept(connection, &endpoint, Token(0));
                }
            }
            CONFIRM => _ = context.confirm(connection),
            DEFER => _ = context.defer(connection),
            DISCONNECT => context.disconnect(connection),
            REJECT
                if context
                    .reject(connection, RejectReason::CONSUMER, data)
                    .is_err() => {}
            REJECT | RELEASE => release(stack, self.connections.remove(index)),
            _ => context.data_arrived(connection),
        }
    }

    pub(super) fn finish(mut self, stack: &mut Stack) {
        for (id, _) in self.sockets {
            let mut socket = stack.socket(id);
            socket.abort();
            for returned in [socket.sent(), socket.received()].into_iter().flatten() {
                self.pool.put(returned.buffer).expect("it is the pool's");
            }
            assert_ne!(socket.close(), Err(Error::Lent));
        }
        self.connections
            .into_iter()
            .for_each(|held| release(stack, held));
        stack.device_mut().destroy_cq(self.cq).unwrap();
        stack
            .device_mut()
            .destroy_pool(self.pool)
            .expect("every lent buffer came back");
    }
}

fn release(stack: &mut Stack, held: Held) {
    stack.context().release(held.connection);
    held.qp.into_iter().for_each(|qp| destroy(stack, qp));
}

fn destroy(stack: &mut Stack, qp: usize) {
    stack
        .device_mut()
        .destroy_qp(qp, |_, _| panic!("nothing was posted"))
        .unwrap();
}
