//! Two hosts on the driver alone, with reliable connections between them.

use anyhow::{Context, Result, ensure};
use tavor_hca::{Cq, Pool, Profile, Qp};
use tavor_ib::PortNumber;
use tavor_ib::verbs::{
    AddressVector, Control, Part, Pool as _, QpAttributes, QpCapacity, QpConfig, Service, Status,
    Tag,
};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, HostId, Testbed, VerbsHost};

use crate::PATIENCE;

/// The messages in flight at once, each on a connection of its own.
pub const WINDOW: usize = 10;
const BYTES: usize = 64;

pub struct End {
    pub host: HostId<VerbsHost>,
    pub cq: Cq,
    pool: Pool,
    path: AddressVector,
    qps: Vec<Qp>,
}

pub struct Connections {
    pub bed: Testbed,
    pub ends: [End; 2],
    next: usize,
}

impl Connections {
    /// Has room for `most` connections, and none yet.
    pub fn new(most: u16) -> Result<Self> {
        let profile = Profile {
            qps: most,
            ..Profile::DEFAULT
        };
        let boot = |machine, _| VerbsHost::boot(machine, &profile);
        let (mut bed, [a, b]) = Testbed::with_programs(Fabric::builder().build()?, boot)?;
        let mut end = |host: HostId<VerbsHost>| -> Result<End> {
            let device = &mut bed[host].device;
            Ok(End {
                host,
                cq: device.create_cq(256)?,
                pool: device.create_pool(BYTES, WINDOW)?,
                path: AddressVector::new(PortNumber::ONE, device.query_port(PortNumber::ONE)?.lid),
                qps: Vec::new(),
            })
        };
        let ends = [end(a)?, end(b)?];
        Ok(Self { bed, ends, next: 0 })
    }

    /// Makes a queue pair on each host, and connects them.
    pub fn add(&mut self) -> Result<()> {
        let mut create = |end: &End| {
            let config = QpConfig::new(Service::Rc, end.cq, QpCapacity::new(4, 4));
            let (qp, qpn) = self.bed[end.host].device.create_qp(&config)?;
            let to_here = QpAttributes {
                path: Some(end.path),
                remote_qpn: Some(qpn),
                ..QpAttributes::default()
            };
            anyhow::Ok((qp, to_here))
        };
        let made = [create(&self.ends[0])?, create(&self.ends[1])?];
        for (index, end) in self.ends.iter_mut().enumerate() {
            let Device { hca, group } = &mut self.bed[end.host].device;
            group.make_ready(hca, made[index].0, &made[1 - index].1)?;
            end.qps.push(made[index].0);
        }
        Ok(())
    }

    /// Sends a message on each of the next [`WINDOW`] connections among the first `busy`, and takes
    /// all the completions.
    pub fn exchange(&mut self, busy: usize) -> Result<()> {
        let Self { bed, ends, next } = self;
        let [from, to] = ends;
        for _ in 0..WINDOW {
            *next = (*next + 1) % busy;
            let buffers = to.pool.take().zip(from.pool.take());
            let (empty, full) = buffers.context("a buffer was lost")?;
            (bed[to.host].device.group.receives(to.qps[*next])?).post(empty, Tag(0))?;
            let mut sends = bed[from.host].device.group.sends(from.qps[*next])?;
            sends.send(Part::whole(full), Tag(0))?;
        }
        let deadline = bed.now() + PATIENCE;
        while ends.iter().any(|end| end.pool.available() < WINDOW) {
            ensure!(bed.step() < deadline, "a message was lost");
            for end in &mut *ends {
                while let Some(done) = bed[end.host].device.group.poll(end.cq)? {
                    ensure!(done.status == Status::Success, done.status);
                    end.pool.put(done.buffer.context("a buffer was lost")?)?;
                }
            }
        }
        Ok(())
    }
}
