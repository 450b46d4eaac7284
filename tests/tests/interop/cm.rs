//! Our connection manager against Linux's rdma_cm, with each side asking.

use std::net::Ipv4Addr;

use anyhow::{Context as _, Result, bail};
use tavor_ib::mad::cm::{
    DisconnectReply, DisconnectRequest, ReadyToUse, Receipt, Reject, Reply, Request,
};
use tavor_ib::mad::{Attribute, AttributeId, Class};
use tavor_ib::verbs::{
    Control, Operation, Part, Pool, QpCapacity, QpConfig, Queues, ReceiveQueue, SendOptions,
    Service, Status, Tag,
};
use tavor_ib::{QKey, Qpn, ServiceId};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::{Device, Host, HostConfig, HostId, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_tests::linux::{Boot, Guest, Job, PATIENCE, Rig};
use tavor_ulp::cm::{Cause, Connection, Endpoint, EventKind, Listen, RejectReason};
use tavor_ulp::{Cidr, Context, Resolution, Token};

const LINUX: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const OURS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);
/// TCP port 7471, which `rdma_client` and `rdma_server` use. Each sends the other 16 zeros.
const SERVICE: ServiceId = ServiceId(0x0106_0000 + 7471);

type Qp = <Device as Queues>::Qp;

struct Pair {
    rig: Rig,
    guest: Guest,
    bed: Testbed,
    host: HostId<Host>,
    cq: <Device as Queues>::Cq,
    pool: <Device as Control>::Pool,
}

impl Pair {
    fn new() -> Result<Self> {
        let mut rig = Rig::new(Fabric::builder())?;
        let [guest] = rig.boot([Boot::default()])?;
        let mut bed = Testbed::new(rig.fabric().clone());
        let addresses = Vec::from_iter(Cidr::new(OURS, 24));
        let config = HostConfig {
            addresses,
            ..HostConfig::default()
        };
        let host = bed.add(Host::boot(
            bed.machine(&MachineConfig::default())?,
            &config,
        )?);
        bed.run_until_up()?;
        let device = bed[host].stack.device_mut();
        let (cq, pool) = (device.create_cq(8)?, device.create_pool(64, 2)?);
        Ok(Self {
            rig,
            guest,
            bed,
            host,
            cq,
            pool,
        })
    }

    fn cx(&mut self) -> Context<'_, 'static, Device> {
        self.bed[self.host].stack.context()
    }

    fn expect(&mut self, kind: EventKind) -> Result<Connection> {
        let next = |bed: &mut Testbed| bed[self.host].stack.context().next_connection_event();
        let event = self
            .bed
            .wait_for(PATIENCE, next)
            .with_context(|| format!("awaiting {kind:?}"))?;
        assert_eq!(event.kind, kind);
        Ok(event.connection)
    }

    fn wait(&mut self, job: &Job) -> Result<()> {
        Ok(self.bed.run_until(PATIENCE, |_| job.is_finished())?)
    }

    fn endpoint(&mut self) -> Result<Endpoint<'static, Qp>> {
        let config = QpConfig::new(Service::Rc, self.cq, QpCapacity::new(1, 1));
        let (qp, qpn) = self.cx().device.create_qp(&config)?;
        Ok(Endpoint::new(qp, qpn))
    }

    fn post_receive(&mut self, qp: Qp) -> Result<()> {
        let mut buffer = self.pool.take().context("a buffer is missing")?;
        buffer.fill(0xff);
        let buffers = [(Part::whole(buffer), Tag(0))].into_iter();
        let posted = self.cx().device.receive(ReceiveQueue::Own(qp), buffers);
        Ok(posted.map(drop).map_err(|refused| refused.error)?)
    }

    /// Sends 16 bytes, and checks the 16 that Linux sends.
    fn exchange(&mut self, qp: Qp) -> Result<()> {
        let part = Part::prefix(self.pool.take().context("a buffer is missing")?, 16);
        let sent = self
            .cx()
            .device
            .send(qp, None, part, SendOptions::default(), Tag(0));
        sent.map_err(|refused| refused.error)?;
        for _ in 0..2 {
            let next =
                |bed: &mut Testbed| bed[self.host].stack.device_mut().poll(self.cq).transpose();
            let done = self.bed.wait_for(PATIENCE, next)??;
            let buffer = done.buffer.context("no buffer came back")?;
            assert_eq!(done.status, Status::Success);
            if done.operation == Operation::Receive {
                assert_eq!(buffer[..done.length as usize], [0; 16]);
            }
            self.pool.put(buffer).map_err(|refused| refused.error)?;
        }
        Ok(())
    }

    fn release(&mut self, connection: Connection, qp: Qp) -> Result<()> {
        let mut cx = self.bed[self.host].stack.context();
        cx.release(connection);
        Ok(cx
            .device
            .destroy_qp(qp, |buffer, _| assert!(self.pool.put(buffer).is_ok()))?)
    }

    fn connect(&mut self, endpoint: Endpoint<'_, Qp>) -> Result<Connection> {
        let ended = |bed: &mut Testbed| {
            Some(bed[self.host].stack.resolve(LINUX.into())).filter(|it| *it != Resolution::Pending)
        };
        let Resolution::Found(path) = self.bed.wait_for(PATIENCE, ended)? else {
            bail!("Linux is unreachable");
        };
        let private_data = &ip_header(OURS, LINUX);
        let endpoint = Endpoint {
            private_data,
            ..endpoint
        };
        let connection = self.cx().connect(&path, SERVICE, &endpoint, Token(0))?;
        self.post_receive(endpoint.qp)?;
        Ok(connection)
    }

    fn start(&mut self, server: &str) -> Result<Job> {
        let job = self.guest.spawn(server)?;
        self.guest
            .wait_until("rdma resource show cm_id | grep -q LISTEN")?;
        Ok(job)
    }

    /// We ask, talk and are disconnected.
    fn call_rdma_server(&mut self) -> Result<()> {
        let (job, endpoint) = (self.start("rdma_server")?, self.endpoint()?);
        let connection = self.connect(endpoint)?;
        self.expect(EventKind::Replied)?;
        self.cx().confirm(connection)?;
        self.expect(EventKind::Established)?;
        self.exchange(endpoint.qp)?;
        self.end(&job, connection, endpoint.qp)
    }

    /// Linux asks, talks and disconnects. `ponder` runs before we accept.
    fn serve_rdma_client(
        &mut self,
        ponder: impl FnOnce(&mut Self, Connection) -> Result<()>,
    ) -> Result<()> {
        let job = self.guest.spawn(format!("rdma_client -s {OURS}"))?;
        let (connection, endpoint) = (self.expect(EventKind::Requested)?, self.endpoint()?);
        let cx = self.cx();
        let header = cx.peer(connection).context("no peer")?.private_data;
        let expected = ip_header(LINUX, OURS);
        // Bytes 2 and 3 are a source port of Linux's choosing.
        assert_eq!(
            (&header[..2], &header[4..36]),
            (&expected[..2], &expected[4..])
        );
        ponder(self, connection)?;
        self.cx().accept(connection, &endpoint, Token(0))?;
        self.post_receive(endpoint.qp)?;
        self.expect(EventKind::Established)?;
        self.exchange(endpoint.qp)?;
        self.end(&job, connection, endpoint.qp)
    }

    fn end(&mut self, job: &Job, connection: Connection, qp: Qp) -> Result<()> {
        self.expect(EventKind::Closed(Cause::Disconnected))?;
        self.release(connection, qp)?;
        self.wait(job)?;
        assert!(job.success()?.contains("end 0"));
        Ok(())
    }

    fn lose(&mut self, kind: AttributeId) {
        let fault = Fault::drop().when(move |packet| packet.is_mad(Class::CONNECTION, kind));
        self.bed.fabric().inject(fault.times(1));
    }

    /// How many messages of a kind Linux's connection manager says that it has received.
    fn received(&self, kind: &str) -> Result<u32> {
        let counter = format!("cat /sys/class/infiniband/*/ports/1/cm_rx_msgs/{kind}");
        Ok(self.guest.run(counter)?.trim().parse()?)
    }

    fn finish(mut self) -> Result<()> {
        let device = self.bed[self.host].stack.device_mut();
        device.destroy_cq(self.cq)?;
        device
            .destroy_pool(self.pool)
            .map_err(|refused| refused.error)?;
        self.bed.finish()?;
        self.rig.finish([self.guest])
    }
}

/// What rdma_cm puts before the private data of a request, here from port 0.
fn ip_header(from: Ipv4Addr, to: Ipv4Addr) -> [u8; 36] {
    let mut header = [0; 36];
    header[1] = 0x40;
    header[16..20].copy_from_slice(&from.octets());
    header[32..].copy_from_slice(&to.octets());
    header
}

#[test]
fn linux_asks() -> Result<()> {
    let mut pair = Pair::new()?;
    let refused = pair
        .guest
        .spawn(format!("ucmatose -s {OURS} -p 7471 2>&1 || true"))?;
    pair.wait(&refused)?;
    let report = refused.success()?;
    assert!(
        report.contains("RDMA_CM_EVENT_REJECTED, error: 8"),
        "{report}"
    );

    pair.cx().listen(&Listen::new(SERVICE), Token(0))?;
    let refused = pair
        .guest
        .spawn(format!("ucmatose -s {OURS} -p 7471 2>&1 || true"))?;
    let request = pair.expect(EventKind::Requested)?;
    pair.cx().reject(request, RejectReason::CONSUMER, &[])?;
    pair.wait(&refused)?;
    let report = refused.success()?;
    assert!(
        report.contains("RDMA_CM_EVENT_REJECTED, error: 28"),
        "{report}"
    );

    pair.serve_rdma_client(|_, _| Ok(()))?;
    let receipts = pair
        .bed
        .fabric()
        .tap(|p| p.is_mad(Class::CONNECTION, Receipt::ID).then_some(()));
    pair.lose(ReadyToUse::ID);
    pair.serve_rdma_client(|pair, request| Ok(pair.cx().defer(request)?))?;
    // A guest that stalls repeats its request, which draws another.
    assert!(receipts.try_iter().count() >= 1 && pair.received("mra")? >= 1);
    assert_eq!(pair.received("drep")?, 2);

    // With no messages to exchange, udaddy only asks for the service's queue pair.
    let udaddy = format!("udaddy -s {OURS} -C 0 2>&1 || true");
    for known in [false, true] {
        if known {
            pair.cx().advertise(
                ServiceId(0x0111_0000 + 7174),
                Qpn::new(0x48),
                QKey(0x0123_4567),
            )?;
        }
        let job = pair.guest.spawn(udaddy.as_str())?;
        pair.wait(&job)?;
        let report = job.success()?;
        assert_eq!(report.contains("return status 0"), known, "{report}");
        assert_eq!(
            report.contains("RDMA_CM_EVENT_UNREACHABLE, error: 1"),
            !known,
            "{report}"
        );
    }
    pair.finish()
}

#[test]
fn we_ask() -> Result<()> {
    let mut pair = Pair::new()?;
    let endpoint = pair.endpoint()?;
    let connection = pair.connect(endpoint)?;
    pair.expect(EventKind::Closed(Cause::Rejected(
        RejectReason::INVALID_SERVICE,
    )))?;
    pair.release(connection, endpoint.qp)?;

    pair.call_rdma_server()?;
    pair.lose(Request::ID);
    pair.lose(Reply::ID);
    pair.call_rdma_server()?;

    // This server holds its connections, waiting for messages that never come.
    let (job, endpoint) = (pair.start("ucmatose -p 7471 -c 3")?, pair.endpoint()?);
    let old = pair.connect(endpoint)?;
    pair.expect(EventKind::Replied)?;
    pair.cx().confirm(old)?;
    pair.expect(EventKind::Established)?;

    // Linux never hears that we let go, so it calls the next request from this queue pair stale,
    // and disconnects the old connection. The repeat gets through.
    pair.lose(DisconnectRequest::ID);
    let seen = pair.bed.fabric().tap(|packet| {
        let header = packet.mad()?.header;
        (header.class == Class::CONNECTION).then_some(header.attribute.get())
    });
    let mut cx = pair.bed[pair.host].stack.context();
    cx.release(old);
    cx.device.reset_qp(endpoint.qp, |buffer, _| {
        assert!(pair.pool.put(buffer).is_ok())
    })?;
    let new = pair.connect(endpoint)?;
    pair.expect(EventKind::Replied)?;
    let kinds = Vec::from_iter(seen.try_iter());
    assert!(kinds.contains(&Reject::ID), "{kinds:?}");
    assert!(kinds.contains(&DisconnectReply::ID), "{kinds:?}");
    pair.cx().confirm(new)?;
    pair.expect(EventKind::Established)?;

    pair.cx().disconnect(new);
    pair.expect(EventKind::Closed(Cause::Disconnected))?;
    assert!(seen.try_iter().any(|kind| kind == DisconnectReply::ID));
    pair.release(new, endpoint.qp)?;
    job.stop()?;
    pair.finish()
}
