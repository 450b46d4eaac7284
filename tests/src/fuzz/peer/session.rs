//! One stack, and all that reaches it from below.

use std::collections::BTreeMap;

use tavor_ib::mad::admin::{McMemberRecord, PathRecord, SaMad, Selected};
use tavor_ib::mad::{Attribute, Class, Status as MadStatus};
use tavor_ib::verbs::{AddressVector, Event, MadAddress, Source, Status};
use tavor_ib::{Duration, Instant, Lid, Mtu, PKeyIndex, PortNumber, QKey, Rate};
use tavor_sim::host::{Global, HostConfig};
use tavor_ulp::ipoib::{self, Checksums, LinkState, Mode};
use tavor_ulp::sdp::{self, ZeroCopy};
use tavor_ulp::{Sizes, Stack, Storage};
use zerocopy::TryFromBytes;

use super::Step;
use super::control::{MANAGER, port};
use super::device::{Device, Sent, qpn};
use super::user::User;
use crate::fuzz::input::{Input, bit};

/// The bits of the settings.
pub(super) const CONNECTED: u8 = 0;
pub(super) const UNSHARED: u8 = 1;
pub(super) const OFFLOADS: u8 = 2;
pub(super) const READS_FRAMES: u8 = 3;
pub(super) const ADVERTS: u8 = 4;
pub(super) const PIPELINED: u8 = 5;

/// The index of the interface's datagram queue pair, which is made first.
const DATAGRAMS: usize = 0;
const SDP_HEADER: usize = 16;
const MOST_POLLS: usize = 200;
const MOST_VERBS_PER_POLL: u32 = 100;

/// What has passed on an SDP connection.
#[derive(Default)]
pub(super) struct Conversation {
    sent: u32,
    received: u32,
    /// The payloads that have arrived.
    pub stream: Vec<u8>,
}

pub(super) struct Session {
    stack: Stack<'static, Device>,
    user: User,
    now: Instant,
    holds_sends: bool,
    /// The bits to flip in the administrator's next answer.
    flips: Vec<u8>,
    conversations: BTreeMap<usize, Conversation>,
    /// What the last step had the stack send to its peer.
    pub sent: Vec<Sent>,
}

impl Session {
    /// The host `number`, with its link up.
    pub(super) fn new(number: u8, settings: u8) -> Self {
        let sizes = Sizes {
            connections: 6,
            listeners: 5,
            queries: 12,
            requests: 1,
            interfaces: 1,
        };
        let device = Device {
            number,
            ..Device::default()
        };
        let mut stack = Stack::new(device, Storage::allocate::<Global>(sizes), number.into());
        let checksums = if bit(settings, OFFLOADS) {
            Checksums::Interface
        } else {
            Checksums::Stack
        };
        let config = ipoib::Config {
            mode: if bit(settings, CONNECTED) {
                Mode::Connected
            } else {
                Mode::Datagram
            },
            datagram_mtu: 600,
            connected_mtu: 1200,
            receive_depth: 8,
            send_depth: 8,
            connected_depth: 2,
            unshared_depth: 2,
            share_receives: !bit(settings, UNSHARED),
            large_send: bit(settings, OFFLOADS),
            send_checksums: checksums,
            receive_checksums: checksums,
            ..ipoib::Config::DEFAULT
        };
        let sizes = ipoib::Sizes {
            neighbours: 3,
            groups: 7,
            connections: 2,
            pending: 4,
        };
        let interface = stack
            .add_interface(config, ipoib::Storage::allocate::<Global>(sizes))
            .unwrap();
        for address in HostConfig::numbered(number.into()).addresses {
            stack.add_address(interface, address).unwrap();
        }
        let mut config = sdp::Config {
            buffer_size: 128,
            ..sdp::Config::SMALL
        };
        if bit(settings, ADVERTS) {
            config.options.zero_copy = if bit(settings, PIPELINED) {
                ZeroCopy::ReadAndWrite
            } else {
                ZeroCopy::Read
            };
        }
        let sizes = sdp::Sizes {
            sockets: 3,
            listeners: 1,
        };
        stack
            .enable_sdp(config, sdp::Storage::allocate::<Global>(sizes))
            .unwrap();

        let user = User::new(&mut stack, interface, bit(settings, READS_FRAMES));
        let (flips, conversations, sent) = Default::default();
        let mut session = Self {
            stack,
            user,
            now: Instant::ZERO,
            holds_sends: false,
            flips,
            conversations,
            sent,
        };
        session.settle();
        assert_eq!(
            session.stack.link(interface).unwrap().state(),
            LinkState::Up
        );
        session
    }

    pub(super) fn play(&mut self, mut record: Input<'_>) {
        self.sent.clear();
        let Ok(step) = Step::try_read_from_bytes(&[record.byte() % 16]) else {
            return;
        };
        let (choice, device) = (record.byte(), self.stack.device_mut());
        let (peer, gid) = port(device.number ^ u8::from(!bit(choice, 1)));
        match step {
            Step::Mad => {
                let from = mad_address(if bit(choice, 0) { MANAGER } else { peer });
                device.mads.push_back((from, record.array()));
            }
            Step::Datagram => {
                let source = Source {
                    qpn: qpn(usize::from(choice >> 2)),
                    lid: peer,
                    global: bit(choice, 0),
                    ..Source::default()
                };
                // Only a multicast has a route header, so its destination is a group.
                let route = [&[0x60, 0, 0, 0, 0, 0, 0x1b, 0][..], &gid.0, &[0xff; 16]].concat();
                device.deliver(DATAGRAMS, source, &[&route, record.0].concat());
            }
            Step::Message | Step::SdpMessage => {
                self.message(choice.into(), record.0.to_vec(), step)
            }
            Step::Administrator => self.flips = record.0.to_vec(),
            Step::Wait => self.now += Duration::from_micros(1 << (choice % 30)),
            Step::Device => self.disturb(choice, record.byte()),
            Step::Frame => self.user.send_frame(&mut self.stack, choice, record.0),
            Step::Socket => {
                self.user
                    .use_socket(&mut self.stack, choice, record.0, &self.conversations)
            }
            Step::Connection => self.user.use_connection(&mut self.stack, choice, record.0),
        }
        self.settle();
    }

    fn message(&mut self, qp: usize, mut bytes: Vec<u8>, step: Step) {
        let conversation = self.conversations.entry(qp).or_default();
        if step == Step::SdpMessage {
            bytes.resize(bytes.len().max(SDP_HEADER), 0);
            let words = [
                bytes.len() as u32,
                conversation.received + 1,
                conversation.sent,
            ];
            bytes[4..SDP_HEADER].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        }
        if qp != DATAGRAMS
            && self
                .stack
                .device_mut()
                .deliver(qp, Source::default(), &bytes)
        {
            let headers = match bytes.first() {
                Some(0xfd) => SDP_HEADER + 20,
                Some(0xfe) => SDP_HEADER + 16,
                Some(0xff) => SDP_HEADER,
                _ => bytes.len(),
            };
            conversation.received += 1;
            conversation.stream.extend(bytes.iter().skip(headers));
        }
    }

    fn disturb(&mut self, choice: u8, detail: u8) {
        let (device, port) = (self.stack.device_mut(), PortNumber::ONE);
        let qp = usize::from(detail);
        let exists = device.qps.get(qp).is_some_and(|it| {
            it.as_ref()
                .is_some_and(|it| it.state != tavor_ib::verbs::QpState::Reset)
        });
        match choice % 8 {
            0 => self.holds_sends = !self.holds_sends,
            1 => device.refuses = Some(device.verbs + 1 + u32::from(detail % 16)),
            2 => {
                device.port_down = !device.port_down;
                device.events.push_back(if device.port_down {
                    Event::PortDown(port)
                } else {
                    Event::PortActive(port)
                });
            }
            3 if exists => {
                device.acknowledge(qp, Status::RetriesExhausted);
                device.fail(qp);
            }
            4 if exists => {
                device.events.push_back(Event::AccessViolation(qpn(qp)));
                device.fail(qp);
            }
            _ => {
                let events = [
                    Event::Reregister,
                    Event::LidChanged,
                    Event::PKeysChanged,
                    Event::ManagerChanged,
                ];
                device.events.push_back(events[qp % events.len()](port));
            }
        }
    }

    /// Polls until the stack has nothing to do but wait.
    fn settle(&mut self) {
        for _ in 0..MOST_POLLS {
            let verbs = self.stack.device().verbs;
            let mut busy = self.stack.poll(self.now);
            assert!(self.stack.device().verbs - verbs <= MOST_VERBS_PER_POLL);
            self.user.attend(&mut self.stack);
            let device = self.stack.device_mut();
            for qp in 0..if self.holds_sends {
                0
            } else {
                device.qps.len()
            } {
                if device.qps[qp]
                    .as_ref()
                    .is_some_and(|it| !it.sends.is_empty())
                {
                    device.acknowledge(qp, Status::Success);
                    busy = true;
                }
            }
            for sent in std::mem::take(&mut device.sent) {
                self.inspect(sent);
            }
            if !busy && self.stack.poll_at().is_none_or(|due| due > self.now) {
                return;
            }
        }
        panic!("the stack never comes to rest");
    }

    fn inspect(&mut self, sent: Sent) {
        match &sent {
            Sent::Mad(mad) => {
                let header = SaMad::of(mad).header;
                if header.class == Class::ADMINISTRATION && !header.method.is_response() {
                    return self.administer(*SaMad::of(mad));
                }
            }
            Sent::Datagram { bytes, .. } => assert!((4..=604).contains(&bytes.len())),
            Sent::Message { from, bytes, .. } => {
                if self.stack.device().qps[*from]
                    .as_ref()
                    .is_some_and(|it| it.is_sdp)
                {
                    let sent = &mut self.conversations.entry(*from).or_default().sent;
                    *sent += 1;
                    assert_eq!(
                        &bytes[4..12],
                        [bytes.len() as u32, *sent]
                            .map(u32::to_be_bytes)
                            .as_flattened()
                    );
                }
            }
        }
        self.sent.push(sent);
    }

    /// Answers as a subnet administrator that knows every port and group.
    fn administer(&mut self, mut mad: SaMad) {
        let (mtu, rate) = (
            Selected::exactly(Mtu::Bytes2048.code()),
            Selected::exactly(Rate::SDR_4X.get()),
        );
        if mad.header.attribute.get() == PathRecord::ID {
            let path: PathRecord = mad.read();
            let [source_lid, destination_lid] =
                [path.source_gid, path.destination_gid].map(|gid| Lid(gid.guid().0 as u16).into());
            mad.write(&PathRecord {
                source_lid,
                destination_lid,
                mtu,
                rate,
                ..path
            });
        } else {
            let (qkey, lid) = (QKey(0x0b1b).into(), Lid::FIRST_MULTICAST.into());
            mad.write(&McMemberRecord {
                qkey,
                lid,
                mtu,
                rate,
                ..mad.read()
            });
        }
        mad.header.respond(MadStatus::OK);
        let mut bytes = *mad.bytes();
        bytes
            .iter_mut()
            .zip(self.flips.drain(..))
            .for_each(|(byte, flip)| *byte ^= flip);
        self.stack
            .device_mut()
            .mads
            .push_back((mad_address(MANAGER), bytes));
    }

    pub(super) fn finish(mut self) {
        self.stack.device_mut().refuses = None;
        self.user.finish(&mut self.stack);
        let (device, outcome) = self.stack.shutdown();
        assert_eq!(outcome, Ok(()));
        assert_eq!(device.census(), [0; 4], "the stack leaked");
    }
}

fn mad_address(lid: Lid) -> MadAddress {
    MadAddress::new(AddressVector::new(PortNumber::ONE, lid), PKeyIndex::new(0))
}
