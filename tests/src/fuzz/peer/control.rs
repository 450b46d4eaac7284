//! The control verbs of that device.

use std::collections::VecDeque;

use tavor_ib::verbs::{
    self, AddressVector, Control, Error, Event, Limits, MadAddress, Part, PortAttributes,
    QpAttributes, QpConfig, QpState, Refused, RemoteAccess, RemoteMemory, SrqConfig, Tag,
};
use tavor_ib::{
    Gid, Guid, Instant, Lid, Mtu, PKey, PKeyIndex, PortNumber, PortState, Qpn, Rate, RemoteKey,
    ServiceLevel, Timeout,
};

use super::device::{Buffer, Device, QueuePair, STALE, Sent, qpn};

pub(super) const MANAGER: Lid = Lid(1);

/// The port of the host `number`. Its GUID is its LID.
pub(super) fn port(number: u8) -> (Lid, Gid) {
    let lid = Lid(2 + u16::from(number));
    (lid, Gid::link_local(Guid(lid.0.into())))
}

/// Its buffers are allocated only when they are taken.
pub(super) struct Pool {
    number: usize,
    size: usize,
    count: usize,
    out: usize,
    spare: Vec<Buffer>,
}

impl verbs::Pool for Pool {
    type Buffer = Buffer;

    fn take(&mut self) -> Option<Buffer> {
        self.out = Some(self.out + 1).filter(|&out| out <= self.count)?;
        Some(self.spare.pop().unwrap_or_else(|| Buffer {
            pool: self.number,
            bytes: vec![0; self.size],
        }))
    }

    fn put(&mut self, buffer: Buffer) -> Result<(), Refused<Buffer>> {
        if buffer.pool != self.number {
            return Err(Refused {
                error: Error::InvalidHandle,
                returned: buffer,
            });
        }
        self.out -= 1;
        self.spare.push(buffer);
        Ok(())
    }

    fn available(&self) -> usize {
        self.count - self.out
    }
}

pub(super) struct Region(Part<Buffer>);

impl verbs::Region for Region {
    fn remote(&self) -> RemoteMemory {
        RemoteMemory {
            address: 0x1000,
            key: RemoteKey(7),
        }
    }

    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        into.copy_from_slice(&self.0.buffer[self.0.range.clone()][offset..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.0.buffer[self.0.range.clone()][offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Device {
    /// Counts a verb that makes or changes something, and perhaps refuses it.
    fn verb(&mut self) -> Result<(), Error> {
        self.verbs += 1;
        if self.refuses == Some(self.verbs) {
            Err(Error::OutOfObjects)
        } else {
            Ok(())
        }
    }

    /// How many queue pairs, completion queues, shared receive queues and other objects exist.
    pub(super) fn census(&self) -> [usize; 4] {
        [
            self.qps.iter().flatten().count(),
            self.cqs.iter().flatten().count(),
            self.srqs.iter().flatten().count(),
            self.others,
        ]
    }
}

impl Control for Device {
    type Pool = Pool;
    type Region = Region;

    fn limits(&self) -> Limits {
        Limits {
            node_guid: port(self.number).1.guid(),
            ports: 1,
            queue_depth: 64,
            cq_depth: 1024,
            srq_depth: 64,
            gather: 4,
            inline: 64,
            initiator_depth: 4,
            responder_resources: 4,
            ack_delay: Timeout::new(8),
            preferred_mtu: Mtu::Bytes1024,
        }
    }

    fn query_port(&mut self, number: PortNumber) -> Result<PortAttributes, Error> {
        assert_eq!(number, PortNumber::ONE);
        let (lid, gid) = port(self.number);
        Ok(PortAttributes {
            state: if self.port_down {
                PortState::Down
            } else {
                PortState::Active
            },
            lid,
            lmc: 0,
            gid,
            manager_lid: MANAGER,
            manager_service_level: ServiceLevel::new(0),
            subnet_timeout: Timeout::new(14),
            mtu: Mtu::Bytes2048,
            rate: Rate::SDR_4X,
            gids: 1,
            pkeys: 1,
        })
    }

    fn query_gid(&mut self, _: PortNumber, index: u8) -> Result<Gid, Error> {
        (index == 0)
            .then_some(port(self.number).1)
            .ok_or(Error::InvalidArgument)
    }

    fn query_pkey(&mut self, _: PortNumber, index: PKeyIndex) -> Result<PKey, Error> {
        (index.get() == 0)
            .then_some(PKey::DEFAULT)
            .ok_or(Error::InvalidArgument)
    }

    fn poll_event(&mut self, _: Instant) -> Option<Event> {
        self.events.pop_front()
    }

    fn poll_at(&self) -> Option<Instant> {
        (!self.events.is_empty() || !self.mads.is_empty()).then_some(Instant::ZERO)
    }

    fn send_mad(&mut self, _: &MadAddress, mad: &[u8; 256]) -> Result<(), Error> {
        self.sent.push(Sent::Mad(Box::new(*mad)));
        Ok(())
    }

    fn receive_mad(&mut self, into: &mut [u8; 256]) -> Option<MadAddress> {
        let from;
        (from, *into) = self.mads.pop_front()?;
        Some(from)
    }

    fn create_pool(&mut self, size: usize, count: usize) -> Result<Pool, Error> {
        self.verb()?;
        assert!(
            size * count <= 1 << 20,
            "a peer has chosen how much memory is used"
        );
        (self.others, self.pools_made) = (self.others + 1, self.pools_made + 1);
        Ok(Pool {
            number: self.pools_made,
            size,
            count,
            out: 0,
            spare: Vec::new(),
        })
    }

    fn destroy_pool(&mut self, pool: Pool) -> Result<(), Refused<Pool>> {
        if pool.out != 0 {
            return Err(Refused {
                error: Error::InUse,
                returned: pool,
            });
        }
        self.others -= 1;
        Ok(())
    }

    fn grant(&mut self, part: Part<Buffer>, _: RemoteAccess) -> Result<Region, Refused<Buffer>> {
        if let Err(error) = self.verb() {
            return Err(Refused {
                error,
                returned: part.buffer,
            });
        }
        (self.others, self.used_rdma) = (self.others + 1, true);
        Ok(Region(part))
    }

    fn revoke(&mut self, region: Region) -> Result<Buffer, Refused<Region>> {
        self.others -= 1;
        Ok(region.0.buffer)
    }

    fn create_cq(&mut self, entries: u32) -> Result<usize, Error> {
        self.verb()?;
        self.cqs.push(Some((VecDeque::new(), entries as usize)));
        Ok(self.cqs.len() - 1)
    }

    fn destroy_cq(&mut self, cq: usize) -> Result<(), Error> {
        if self
            .qps
            .iter()
            .flatten()
            .any(|it| [it.config.send_cq, it.config.receive_cq].contains(&cq))
        {
            return Err(Error::InUse);
        }
        self.cqs[cq].take().expect(STALE);
        Ok(())
    }

    fn create_srq(&mut self, config: &SrqConfig) -> Result<usize, Error> {
        self.verb()?;
        self.srqs
            .push(Some((VecDeque::new(), config.receives as usize)));
        Ok(self.srqs.len() - 1)
    }

    fn destroy_srq(
        &mut self,
        srq: usize,
        mut reclaim: impl FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        if self
            .qps
            .iter()
            .flatten()
            .any(|it| it.config.srq == Some(srq))
        {
            return Err(Error::InUse);
        }
        let (receives, _) = self.srqs[srq].take().expect(STALE);
        receives
            .into_iter()
            .for_each(|(part, tag)| reclaim(part.buffer, tag));
        Ok(())
    }

    fn create_qp(&mut self, config: &QpConfig<usize, usize>) -> Result<(usize, Qpn), Error> {
        self.verb()?;
        let (receives, sends, extras) = Default::default();
        self.qps.push(Some(QueuePair {
            config: *config,
            state: QpState::Reset,
            remote: Qpn::new(0),
            is_sdp: false,
            groups: 0,
            receives,
            sends,
            extras,
        }));
        Ok((self.qps.len() - 1, qpn(self.qps.len() - 1)))
    }

    fn modify_qp(
        &mut self,
        qp: usize,
        to: QpState,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        use QpState::{Init, ReadyToReceive, ReadyToSend, Reset};

        self.verb()?;
        let reads = [attributes.initiator_depth, attributes.responder_resources];
        let retries = [attributes.retries, attributes.rnr_retries];
        let is_sound = reads.into_iter().all(|it| it <= Some(4))
            && retries.into_iter().all(|it| it <= Some(7))
            && attributes.mtu <= Some(Mtu::Bytes2048);
        assert!(
            is_sound,
            "a peer has chosen values beyond the device's limits: {attributes:?}"
        );
        let pair = self.qp(qp);
        pair.remote = attributes.remote_qpn.unwrap_or(pair.remote);
        pair.is_sdp |= attributes.access.is_some_and(|it| it.write);
        match (pair.state, to) {
            (Reset | Init, Init)
            | (Init, ReadyToReceive)
            | (ReadyToReceive | ReadyToSend, ReadyToSend) => pair.state = to,
            (from, QpState::Error) if from != Reset => self.fail(qp),
            _ => return Err(Error::InvalidState),
        }
        Ok(())
    }

    fn reset_qp(&mut self, qp: usize, mut reclaim: impl FnMut(Buffer, Tag)) -> Result<(), Error> {
        let pair = self.qps[qp].as_mut().expect(STALE);
        pair.state = QpState::Reset;
        let mut unpolled = Vec::from_iter(pair.sends.drain(..));
        for (entries, _) in self.cqs.iter_mut().flatten() {
            let own: VecDeque<_>;
            (own, *entries) = entries.drain(..).partition(|it| it.qpn == qpn(qp));
            unpolled.extend(own);
        }
        let buffers = unpolled
            .into_iter()
            .filter_map(|it| Some((it.buffer?, it.tag)));
        let receives = pair
            .receives
            .drain(..)
            .map(|(part, tag)| (part.buffer, tag));
        buffers
            .chain(receives)
            .chain(pair.extras.drain(..))
            .for_each(|(buffer, tag)| reclaim(buffer, tag));
        Ok(())
    }

    fn destroy_qp(&mut self, qp: usize, reclaim: impl FnMut(Buffer, Tag)) -> Result<(), Error> {
        if self.qp(qp).groups != 0 {
            return Err(Error::InUse);
        }
        self.reset_qp(qp, reclaim)?;
        self.qps[qp] = None;
        Ok(())
    }

    fn create_address(&mut self, route: &AddressVector) -> Result<AddressVector, Error> {
        self.verb()?;
        self.others += 1;
        Ok(*route)
    }

    fn destroy_address(&mut self, _: AddressVector) -> Result<(), Refused<AddressVector>> {
        self.others -= 1;
        Ok(())
    }

    fn attach_multicast(&mut self, qp: usize, _: Gid, _: Lid) -> Result<(), Error> {
        self.verb()?;
        self.qp(qp).groups += 1;
        Ok(())
    }

    fn detach_multicast(&mut self, qp: usize, _: Gid, _: Lid) -> Result<(), Error> {
        self.qp(qp).groups -= 1;
        Ok(())
    }
}
