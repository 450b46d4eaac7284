//! A group's queues and memory, and work that uses most verbs.

use std::collections::BTreeSet;

use tavor_hca::boundary::Privileged;
use tavor_hca::{Buffer, Cq, Error, Pool, Post, Qp, Srq, Window};
use tavor_ib::verbs::{
    AddressVector, Destination, Notify, Part, Pool as _, QpAttributes, QpCapacity, QpConfig,
    QpState, Region as _, RemoteAccess, Service, SrqConfig, Status, Tag,
};
use tavor_ib::{Gid, Lid, Mtu, PortNumber, QKey, Qpn};

use crate::fuzz::platform::{Group, Region};

const BUFFER: usize = 1024;
/// Three packets.
const MESSAGE: usize = 600;
/// The part of a buffer that is open to peers. The rest must stay as it is.
const GRANTED: std::ops::Range<usize> = 64..BUFFER - 64;
const GUARD: u8 = 0xa5;
const KEY: QKey = QKey(7);
const RECEIVES: u64 = 3;

/// Whatever has been made so far. The queue pairs are on the two ports, and face each other.
#[derive(Default)]
pub(super) struct Objects {
    pool: Option<Pool>,
    cq: Option<Cq>,
    srq: Option<Srq>,
    qps: Vec<(Qp, Qpn)>,
    regions: Vec<Region>,
    window: Option<Window>,
    /// The requests that have not completed.
    pub open: BTreeSet<Tag>,
    pub failures: usize,
    /// Whether bytes beside the granted ones were changed.
    pub trespassed: bool,
}

/// What the objects are.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub service: Service,
    pub shared: bool,
    pub remaps: bool,
}

impl Objects {
    fn take(&mut self) -> Buffer {
        let mut buffer = self
            .pool
            .as_mut()
            .and_then(Pool::take)
            .expect("there are enough");
        buffer.fill(GUARD);
        buffer
    }

    fn put(&mut self, buffer: Buffer) {
        self.pool
            .as_mut()
            .expect("it came from one")
            .put(buffer)
            .expect("it is the pool's");
    }

    /// Takes back what a refusal returns.
    fn refused(&mut self, refused: tavor_hca::Refused<Buffer>) -> Error {
        self.put(refused.returned);
        refused.error
    }

    pub(super) fn make(
        &mut self,
        group: &mut Group,
        hca: &mut dyn Privileged,
        kind: Kind,
        lids: [Lid; 2],
    ) -> Result<(), Error> {
        self.pool = Some(group.create_pool(hca, BUFFER, 16)?);
        let cq = *self.cq.insert(group.create_cq(hca, 15)?);
        if kind.shared {
            let config = SrqConfig {
                receives: 4,
                scatter: 2,
            };
            let srq = *self.srq.insert(group.create_srq(hca, &config)?);
            group.arm_srq(hca, srq, 3)?;
        }
        for srq in [None, self.srq] {
            let capacity = QpCapacity {
                inline: 16,
                ..QpCapacity::new(8, 4)
            };
            self.qps.push(group.create_qp(
                hca,
                &QpConfig {
                    srq,
                    ..QpConfig::new(kind.service, cq, capacity)
                },
            )?);
        }
        for (near, far, port) in [(0, 1, PortNumber::ONE), (1, 0, PortNumber::TWO)] {
            let attributes = QpAttributes {
                path: Some(AddressVector::new(port, lids[far])),
                remote_qpn: Some(self.qps[far].1),
                qkey: Some(KEY),
                mtu: Some(Mtu::Bytes256),
                access: Some(RemoteAccess::ALL),
                rnr_retries: Some(2),
                ..QpAttributes::default()
            };
            group.make_ready(hca, self.qps[near].0, &attributes)?;
        }
        self.window = Some(group.create_window(hca)?);
        self.grant(group, hca, 0)
    }

    fn grant(
        &mut self,
        group: &mut Group,
        hca: &mut dyn Privileged,
        room: u32,
    ) -> Result<(), Error> {
        let part = Part {
            buffer: self.take(),
            range: GRANTED,
        };
        let granted = group.grant_remappable(hca, part, RemoteAccess::ALL, room);
        let region = granted.map_err(|it| self.refused(it))?;
        self.regions.push(region);
        Ok(())
    }

    /// Posts receives on the second queue pair, and each kind of request on the first.
    pub(super) fn post(
        &mut self,
        group: &mut Group,
        service: Service,
        lid: Lid,
    ) -> Result<(), Error> {
        let ((sender, _), (receiver, qpn)) = (self.qps[0], self.qps[1]);
        group.arm(self.cq.expect("it was made"), Notify::Next)?;
        let mut receives = match self.srq {
            Some(srq) => group.shared_receives(srq)?,
            None => group.receives(receiver)?,
        };
        for tag in (0..RECEIVES).map(Tag) {
            receives
                .post(self.take(), tag)
                .map_err(|it| self.refused(it))?;
            self.open.insert(tag);
        }
        drop(receives);

        let address = &group.create_address(&AddressVector::new(PortNumber::ONE, lid))?;
        let remote = self.regions[0].remote();
        let count = match service {
            Service::Ud => 3,
            Service::Uc => 4,
            Service::Rc => 7,
        };
        for step in 0..count {
            let post = Post {
                immediate: (step == 1).then_some(1),
                ..Tag(RECEIVES + step).into()
            };
            let part = Part::prefix(self.take(), if step < 5 { MESSAGE } else { 8 });
            let posted = match (service, step) {
                (Service::Ud, _) => group.datagrams(sender)?.send(
                    Destination {
                        address,
                        qpn,
                        qkey: KEY,
                    },
                    part,
                    post,
                ),
                (_, 0..3) => group.sends(sender)?.send(part, post),
                (_, 3) => group.sends(sender)?.write(part, remote, post),
                (_, 4) => group.sends(sender)?.read(part, remote, post),
                (_, 5) => group.sends(sender)?.fetch_add(part, remote, 1, post),
                _ => group.sends(sender)?.compare_swap(part, remote, 0, 1, post),
            };
            posted.map_err(|it| {
                self.put(it.returned.buffer);
                it.error
            })?;
            self.open.insert(post.tag);
        }
        if let (Service::Rc, Some(window)) = (service, &mut self.window) {
            let tag = Tag(RECEIVES + count);
            group
                .sends(sender)?
                .bind(window, &self.regions[0], 8..16, RemoteAccess::READ, tag)?;
            self.open.insert(tag);
        }
        Ok(())
    }

    /// Takes some completions, each of which must be the first for a request that was posted.
    pub(super) fn collect(&mut self, group: &mut Group) {
        let Some(cq) = self.cq else { return };
        // An entry that names no request is discarded, as it should be.
        let _ = group.poll_each(cq, 16, |done| {
            assert!(
                self.open.remove(&done.tag),
                "{:?} was not waiting to complete",
                done.tag
            );
            self.failures += usize::from(done.status != Status::Success);
            done.buffer.into_iter().for_each(|buffer| self.put(buffer));
        });
    }

    /// Uses the verbs that change and query what exists.
    pub(super) fn change(
        &mut self,
        group: &mut Group,
        hca: &mut dyn Privileged,
        kind: Kind,
    ) -> Result<(), Error> {
        let qp = self.qps[0].0;
        group.resize_cq(hca, self.cq.expect("it was made"), 40)?;
        group.query_qp(hca, qp)?;
        group.modify_qp(hca, qp, QpState::SendQueueDrained, &QpAttributes::default())?;
        self.srq.map(|srq| group.query_srq(hca, srq)).transpose()?;
        if kind.service == Service::Ud {
            let groups =
                [1, 2, 3].map(|number| Gid((0xff12 << 112 | number as u128).to_be_bytes()));
            groups
                .iter()
                .try_for_each(|&gid| group.attach_multicast(hca, qp, gid))?;
            groups
                .iter()
                .try_for_each(|&gid| group.detach_multicast(hca, qp, gid))?;
        }
        if kind.remaps {
            self.grant(group, hca, BUFFER as u32)?;
            let part = Part {
                buffer: self.take(),
                range: GRANTED,
            };
            let remapped = group.remap(hca, &mut self.regions[1], part);
            let former = remapped.map_err(|it| self.refused(it))?;
            self.put(former);
        }
        Ok(())
    }

    /// Destroys all that the card will let go of, and says whether that was everything.
    pub(super) fn destroy(&mut self, group: &mut Group, hca: &mut dyn Privileged) -> bool {
        let mut buffers = Vec::new();
        self.qps
            .retain(|&(qp, _)| group.destroy_qp(hca, qp, |it, _| buffers.push(it)).is_err());
        self.srq.take_if(|srq| {
            group
                .destroy_srq(hca, *srq, |it, _| buffers.push(it))
                .is_ok()
        });
        self.cq.take_if(|cq| group.destroy_cq(hca, *cq).is_ok());
        self.window = self
            .window
            .take()
            .and_then(|it| Some(group.destroy_window(hca, it).err()?.returned));
        for region in std::mem::take(&mut self.regions) {
            match group.revoke(hca, region) {
                Ok(buffer) => {
                    let mut beside = buffer[..GRANTED.start].iter().chain(&buffer[GRANTED.end..]);
                    self.trespassed |= beside.any(|&byte| byte != GUARD);
                    buffers.push(buffer);
                }
                Err(refused) => self.regions.push(refused.returned),
            }
        }
        buffers.into_iter().for_each(|buffer| self.put(buffer));
        self.pool = self
            .pool
            .take()
            .and_then(|it| Some(group.destroy_pool(hca, it).err()?.returned));
        self.pool.is_none() && self.cq.is_none() && self.srq.is_none() && self.window.is_none()
    }
}
