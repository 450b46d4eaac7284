//! A host that uses the connection manager for queue pairs of its own.

use tavor_hca::Profile;
use tavor_ib::verbs::Operation::{Read, Receive};
use tavor_ib::verbs::{
    Control, Part, Pool, QpCapacity, QpConfig, Queues, ReceiveQueue, SendOptions, Service, Status,
    Tag,
};
use tavor_ib::{Instant, PortNumber, PortState, Qpn};
use tavor_sim::host::{Device, Global, HostError, Program};
use tavor_sim::machine::Machine;
use tavor_ulp::cm::Endpoint;
use tavor_ulp::{Context, Management, Sizes, Storage};

pub(crate) type Qp = <Device as Queues>::Qp;

pub(crate) struct Node {
    pub(crate) device: Device,
    pub(crate) management: Management<'static, Device>,
    pub(crate) pool: <Device as Control>::Pool,
    machine: Machine,
    cq: <Device as Queues>::Cq,
    qps: Vec<Qp>,
}

impl Node {
    pub(crate) fn boot(machine: Machine, sizes: Sizes, seed: u64) -> Result<Self, HostError> {
        let profile = Profile {
            qps: 1024,
            ..Profile::default()
        };
        let brought_up = Device::bring_up(machine.platform(), &profile);
        let mut device = brought_up.map_err(|refused| refused.error)?;
        Ok(Self {
            management: Management::new(&device, Storage::allocate::<Global>(sizes), seed),
            pool: Control::create_pool(&mut device, 256, 64).unwrap(),
            cq: Control::create_cq(&mut device, 255).unwrap(),
            qps: Vec::new(),
            device,
            machine,
        })
    }

    pub(crate) fn cx(&mut self) -> Context<'_, 'static, Device> {
        self.management.context(&mut self.device)
    }

    pub(crate) fn endpoint_of(&mut self, service: Service) -> Endpoint<'static, Qp> {
        let config = QpConfig::new(service, self.cq, QpCapacity::new(4, 4));
        let (qp, qpn): (Qp, Qpn) = Control::create_qp(&mut self.device, &config).unwrap();
        self.qps.push(qp);
        let mut endpoint = Endpoint::new(qp, qpn);
        endpoint.options.transport = service;
        endpoint
    }

    pub(crate) fn endpoint(&mut self) -> Endpoint<'static, Qp> {
        self.endpoint_of(Service::Rc)
    }

    pub(crate) fn destroy(&mut self, qp: Qp) {
        self.qps.retain(|&kept| kept != qp);
        let reclaim = |buffer, _| self.pool.put(buffer).unwrap();
        Control::destroy_qp(&mut self.device, qp, reclaim).unwrap();
    }

    pub(crate) fn post_receive(&mut self, qp: Qp) {
        let buffers = [(Part::whole(self.pool.take().unwrap()), Tag(0))].into_iter();
        Queues::receive(&mut self.device, ReceiveQueue::Own(qp), buffers).unwrap();
    }

    pub(crate) fn send(&mut self, qp: Qp, bytes: &[u8]) {
        let mut buffer = self.pool.take().unwrap();
        buffer[..bytes.len()].copy_from_slice(bytes);
        let (part, options) = (Part::prefix(buffer, bytes.len()), SendOptions::default());
        Queues::send(&mut self.device, qp, None, part, options, Tag(0)).unwrap();
    }

    /// How the next work request ended, and the bytes that it brought.
    pub(crate) fn completion(&mut self) -> Option<Result<Vec<u8>, Status>> {
        let completion = Queues::poll(&mut self.device, self.cq).unwrap()?;
        let buffer = completion.buffer.unwrap();
        let outcome = match (completion.status, completion.operation) {
            (Status::Success, Receive | Read) => Ok(buffer[..completion.length as usize].to_vec()),
            (Status::Success, _) => Ok(Vec::new()),
            (status, _) => Err(status),
        };
        self.pool.put(buffer).unwrap();
        Some(outcome)
    }
}

impl Program for Node {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn poll(&mut self, now: Instant) {
        self.management.poll(&mut self.device, now);
    }

    fn poll_at(&mut self, _: Instant) -> Option<Instant> {
        self.management.poll_at(&self.device)
    }

    fn is_up(&mut self) -> bool {
        self.cx().port(PortNumber::ONE).unwrap().state == PortState::Active
    }

    fn shut_down(mut self: Box<Self>) -> Result<(), HostError> {
        while let Some(&qp) = self.qps.last() {
            self.destroy(qp);
        }
        self.management.shutdown(&mut self.device);
        Control::destroy_cq(&mut self.device, self.cq).unwrap();
        Control::destroy_pool(&mut self.device, self.pool).unwrap();
        self.device.shut_down().map_err(|refused| refused.error)?;
        Ok(())
    }
}
