//! Our driver against Linux's: every operation of every service, with each side initiating.

#[path = "../../verbs/src/partner/plan.rs"]
mod plan;

use anyhow::{Context, Result, bail};
use plan::{ADDEND, Action, End, PSN, QKEY, SLOT, Step, Transport, WORDS};
use tavor_hca::{Buffer, Cq, Pool, Post, Profile, Qp};
use tavor_ib::verbs::{
    AddressVector, Completion, Control, Destination, Operation, Part, Pool as _, QpAttributes,
    QpCapacity, QpConfig, Region, RemoteAccess, RemoteMemory, Service, Status, Tag,
};
use tavor_ib::{Lid, PortNumber, Psn, QKey, Qpn, RemoteKey};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, HostId, Testbed, VerbsHost};
use tavor_sim::machine::{MachineConfig, Quirks};
use tavor_tests::linux::{Boot, Command, Job, PATIENCE, Rig};

/// What each end tells the other.
struct Peer {
    lid: Lid,
    qpns: [Qpn; 3],
    memory: RemoteMemory,
}

impl Peer {
    fn words(&self) -> [String; 6] {
        let [rc, uc, ud] = self.qpns.map(|qpn| qpn.get().into());
        let RemoteMemory { address, key } = self.memory;
        [self.lid.0.into(), rc, uc, ud, address, key.0.into()].map(|it| it.to_string())
    }

    fn parse(line: &str) -> Result<Self> {
        let numbers: Result<Vec<u64>, _> = line.split_whitespace().map(str::parse).collect();
        let [lid, rc, uc, ud, address, key] = numbers?[..] else {
            bail!("a peer is six numbers, not {line:?}");
        };
        let key = RemoteKey(key as u32);
        Ok(Self {
            lid: Lid(lid as u16),
            qpns: [rc, uc, ud].map(|qpn| Qpn::new(qpn as u32)),
            memory: RemoteMemory { address, key },
        })
    }

    fn path(&self) -> AddressVector {
        AddressVector::new(PortNumber::ONE, self.lid)
    }
}

struct Ours {
    bed: Testbed,
    host: HostId<VerbsHost>,
    pool: Pool,
    /// For each transport, with the completion queues for its sends and its receives.
    qps: Vec<(Qp, [Cq; 2])>,
    linux: Job,
}

impl Ours {
    fn device(&mut self) -> &mut Device {
        &mut self.bed[self.host].device
    }

    fn buffer(&mut self) -> Result<Buffer> {
        self.pool.take().context("a buffer is missing")
    }

    fn connect(&mut self, peer: &Peer) -> Result<()> {
        for (&(qp, _), qpn) in self.qps.iter().zip(peer.qpns) {
            let attributes = QpAttributes {
                path: Some(peer.path()),
                remote_qpn: Some(qpn),
                qkey: Some(QKey(QKEY)),
                access: Some(RemoteAccess::ALL),
                send_psn: Some(Psn::new(PSN)),
                receive_psn: Some(Psn::new(PSN)),
                ..QpAttributes::default()
            };
            let Device { hca, group } = &mut self.bed[self.host].device;
            group.make_ready(hca, qp, &attributes)?;
        }
        for step in plan::steps().iter().filter(|step| step.takes_receive()) {
            let (buffer, (qp, _)) = (self.buffer()?, self.qps[step.transport as usize]);
            let mut receives = self.device().group.receives(qp)?;
            let posted = receives.post(buffer, Tag(step.number as u64));
            posted.map_err(|refused| refused.error)?;
        }
        Ok(())
    }

    /// Waits for the success of `step`, unless Linux fails first.
    fn success(&mut self, cq: Cq, step: &Step) -> Result<Completion<Buffer>> {
        let next = |bed: &mut Testbed| {
            let done = bed[self.host].device.group.poll(cq).transpose();
            let failed = || self.linux.is_finished() && self.linux.success().is_err();
            (done.is_some() || failed()).then_some(done)
        };
        let Some(done) = self.bed.wait_for(PATIENCE, next)?.transpose()? else {
            bail!("{step:?}: Linux failed:\n{}", self.linux.output().text());
        };
        let expected = (Tag(step.number as u64), Status::Success);
        assert_eq!((done.tag, done.status), expected, "{step:?}");
        Ok(done)
    }

    fn initiate(&mut self, step: &Step, peer: &Peer) -> Result<()> {
        let mut part = Part::prefix(self.buffer()?, step.length);
        part.buffer.fill(0);
        if step.is_outbound() {
            part.buffer[..step.length].copy_from_slice(&step.data(End::Tavor));
        }
        let post = Post {
            immediate: step.immediate,
            ..Tag(step.number as u64).into()
        };
        let (qp, [cq, _]) = self.qps[step.transport as usize];
        let at = peer.memory.offset(step.offset() as u64);
        let group = &mut self.device().group;
        let posted = if step.transport == Transport::Ud {
            let to = Destination {
                address: &group.create_address(&peer.path())?,
                qpn: peer.qpns[Transport::Ud as usize],
                qkey: QKey(QKEY),
            };
            group.datagrams(qp)?.send(to, part, post)
        } else {
            let mut sends = group.sends(qp)?;
            match step.action {
                Action::Send => sends.send(part, post),
                Action::Write => sends.write(part, at, post),
                Action::Read => sends.read(part, at, post),
                Action::Add => sends.fetch_add(part, at, ADDEND, post),
                Action::Miss => sends.compare_swap(part, at, WORDS[0], WORDS[2], post),
                Action::Swap => sends.compare_swap(part, at, WORDS[1], WORDS[2], post),
            }
        };
        posted.map_err(|refused| refused.error)?;
        let buffer = self.success(cq, step)?.buffer.context("no buffer")?;
        if !step.is_outbound() {
            assert!(buffer[..step.length] == step.data(End::Linux), "{step:?}");
        }
        Ok(self.pool.put(buffer).map_err(|refused| refused.error)?)
    }

    fn check_receive(&mut self, step: &Step, peer: &Peer) -> Result<()> {
        let (_, [_, cq]) = self.qps[step.transport as usize];
        let done = self.success(cq, step)?;
        let operation = match (step.action, step.immediate) {
            (Action::Write, Some(value)) => Operation::WrittenImmediate(value),
            (_, Some(value)) => Operation::ReceiveImmediate(value),
            (_, None) => Operation::Receive,
        };
        let length = step.header() + step.length;
        assert_eq!((done.operation, done.length as usize), (operation, length));
        if step.transport == Transport::Ud {
            let sender = (peer.lid, peer.qpns[Transport::Ud as usize]);
            assert_eq!((done.source.lid, done.source.qpn), sender);
        }
        if step.action == Action::Send {
            let data = &done.buffer.context("no buffer")?[step.header()..length];
            assert!(data == step.data(End::Linux), "{step:?}");
        }
        Ok(())
    }
}

/// Memory for Linux to write and read, with what it is to find there.
fn open_memory(device: &mut Device) -> Result<impl Region + use<>> {
    let mut pool = device.create_pool(plan::memory_bytes(), 1)?;
    let whole = Part::whole(pool.take().context("a buffer is missing")?);
    let granted = device.grant(whole, RemoteAccess::ALL);
    let mut region = granted.map_err(|refused| refused.error)?;
    region.write(0, &WORDS[0].to_ne_bytes())?;
    for step in plan::steps().iter().filter(|it| it.action == Action::Read) {
        region.write(step.offset(), &step.data(End::Tavor))?;
    }
    Ok(region)
}

fn copy(region: &impl Region, offset: usize, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    region.read(offset, &mut bytes)?;
    Ok(bytes)
}

#[test]
fn both_drivers_send_write_read_and_use_atomics() -> Result<()> {
    let (folder, steps) = (crate::verbs::build()?, plan::steps());
    let program = folder.join("tavor-verbs");
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot {
        shares: vec![folder],
        ..Boot::default()
    }])?;
    let mut bed = Testbed::new(rig.fabric().clone());
    let machine = bed.machine(&MachineConfig {
        quirks: Quirks::ALL,
        ..MachineConfig::default()
    })?;
    let host = bed.add(VerbsHost::boot(machine.clone(), &Profile::DEFAULT)?);
    bed.run_until_up()?;

    let device = &mut bed[host].device;
    let (mut qps, mut qpns) = (Vec::new(), Vec::new());
    for service in [Service::Rc, Service::Uc, Service::Ud] {
        let cqs = [device.create_cq(32)?, device.create_cq(32)?];
        let (qp, qpn) = device.create_qp(&QpConfig {
            receive_cq: cqs[1],
            ..QpConfig::new(service, cqs[0], QpCapacity::new(1, 32))
        })?;
        qps.push((qp, cqs));
        qpns.push(qpn);
    }
    let (pool, region) = (device.create_pool(SLOT, steps.len())?, open_memory(device)?);
    let own = Peer {
        lid: device.query_port(PortNumber::ONE)?.lid,
        qpns: qpns[..].try_into()?,
        memory: region.remote(),
    };
    let mode = [program.into_os_string(), "--partner".into()].into_iter();
    let linux = guest.spawn(Command::exec(mode.chain(own.words().map(Into::into))))?;
    linux.wait_for("\n")?;
    let said = linux.output().text();
    let peer = Peer::parse(&said).context(said)?;
    let mut ours = Ours {
        bed,
        host,
        pool,
        qps,
        linux,
    };

    ours.connect(&peer)?;
    for step in &steps {
        ours.initiate(step, &peer)?;
    }
    for step in steps.iter().filter(|step| step.takes_receive()) {
        ours.check_receive(step, &peer)?;
    }
    for step in steps.iter().filter(|step| step.action == Action::Write) {
        let written = copy(&region, step.offset(), step.length)?;
        assert!(written == step.data(End::Linux), "{step:?}");
    }
    assert_eq!(copy(&region, 0, 8)?, WORDS[2].to_ne_bytes());
    ours.linux.success()?;
    assert_eq!(machine.take_violations(), []);
    rig.finish([guest])
}
