//! Making and destroying what an interface holds on the device.

use tavor_ib::Qpn;
use tavor_ib::verbs::{self, Control, QpCapacity, QpConfig, Service, SrqConfig};

use super::buffers::{CACHE_LINE, CONNECTED_START, DATAGRAM_START, Pools, send_size};
use super::wire::IPOIB_HEADER;
use super::{Config, Mode};
use crate::teardown::{destroy_cq, destroy_pool, destroy_qp, twice};

/// Receive buffers beyond a ring's depth: one that waits for the reader, and one that it reads.
const BEING_READ: usize = 2;
/// Send buffers beyond a queue's depth: one for other neighbours, one for replies and pieces.
const SPARE: usize = 2;

/// The objects that are made once, each `None` until then. Destroying them in order unwinds.
pub(super) struct Objects<D: Control> {
    qp: Option<D::Qp>,
    pub(super) srq: Option<D::Srq>,
    cqs: [Option<D::Cq>; 2],
}

/// The send and receive completion queues, and the datagram queue pair with its number.
pub(super) struct Handles<D: Control>(
    pub(super) D::Cq,
    pub(super) D::Cq,
    pub(super) D::Qp,
    pub(super) Qpn,
);

impl<D: Control> Objects<D> {
    pub(super) const NONE: Self = Self {
        qp: None,
        srq: None,
        cqs: [None; 2],
    };

    /// Makes everything, and the pools.
    #[inline(never)]
    pub(super) fn create(
        &mut self,
        device: &mut D,
        pools: &mut Pools<D>,
        config: &Config,
        connections: usize,
    ) -> Result<Handles<D>, verbs::Error> {
        let connected = config.mode == Mode::Connected;
        let depth = usize::from(config.connected_depth);
        let mut connected_receives = 0;
        if connected {
            connected_receives = connections * usize::from(config.unshared_depth);
            let receives = config.connected_depth.into();
            if config.share_receives && receives <= device.limits().srq_depth {
                let scatter = 1;
                self.srq = Some(device.create_srq(&SrqConfig { receives, scatter })?);
                connected_receives = depth;
            }
        }
        let in_flight = if connected { depth } else { 0 };
        let small = usize::from(config.send_depth) + in_flight + SPARE;
        let longest = match config.large_send {
            true => Config::LARGE_SEND,
            false => config.mtu(),
        };
        let large = match longest > pools.small {
            true => in_flight.max(2) + SPARE,
            false => 0,
        };
        let receives = usize::from(config.receive_depth);
        let pooled = |posted| match posted {
            0 => 0,
            _ => posted * usize::from(config.receive_ratio) + BEING_READ,
        };
        // A neighbour does not know of a lowered MTU, and an overlong datagram can fail the queue.
        let datagram = config.datagram_mtu.max(Config::DEFAULT.datagram_mtu);
        let datagram = DATAGRAM_START + IPOIB_HEADER + usize::from(datagram);
        let message = CONNECTED_START + IPOIB_HEADER + config.mtu();
        let shapes = [
            (send_size(pools.small), small),
            (datagram, pooled(receives)),
            (send_size(longest), large),
            (message, pooled(connected_receives)),
        ];
        for (pool, &(size, count)) in pools.pools.iter_mut().zip(&shapes) {
            if count > 0 {
                *pool = Some(device.create_pool(size.next_multiple_of(CACHE_LINE), count)?);
            }
        }

        // Every request holds a buffer, so these cannot overrun.
        let sends = device.create_cq((small + large) as u32)?;
        self.cqs[0] = Some(sends);
        let receive_cq = device.create_cq((receives + connected_receives) as u32)?;
        self.cqs[1] = Some(receive_cq);
        let capacity = QpCapacity {
            gather: config.gather,
            ..QpCapacity::new(config.send_depth.into(), config.receive_depth.into())
        };
        let qp = device.create_qp(&QpConfig {
            receive_cq,
            ..QpConfig::new(Service::Ud, sends, capacity)
        })?;
        self.qp = Some(qp.0);
        Ok(Handles(sends, receive_cq, qp.0, qp.1))
    }

    /// Destroys whatever has been made, and gives the first refusal.
    pub(super) fn destroy(&self, device: &mut D, pools: &mut Pools<D>) -> Result<(), verbs::Error> {
        let (mut result, reclaim) = (Ok(()), &mut |buffer, _| pools.put(buffer));
        if let Some(qp) = self.qp {
            result = destroy_qp(device, qp, reclaim);
        }
        if let Some(srq) = self.srq {
            result = result.and(twice(|| device.destroy_srq(srq, &mut *reclaim)));
        }
        for &cq in self.cqs.iter().flatten() {
            result = result.and(destroy_cq(device, cq));
        }
        for pool in &mut pools.pools {
            result = result.and(destroy_pool(device, pool));
        }
        result
    }
}
