//! Messages back and forth on a reliable connection, through the portable verbs traits.

use std::error::Error;

use tavor_ib::verbs::{
    AddressVector, Control, Part, Pool, QpAttributes, QpCapacity, QpConfig, Queues, ReceiveQueue,
    SendOptions, Service, Status, Tag,
};
use tavor_ib::{Duration, PortNumber, Qpn};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Device, Testbed};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: u8 = 100;

struct Player {
    pool: tavor_hca::Pool,
    cq: tavor_hca::Cq,
    qp: tavor_hca::Qp,
    /// What the other player needs to reach this one.
    address: (AddressVector, Qpn),
}

impl Player {
    fn new(device: &mut Device) -> Result<Self> {
        let cq = device.create_cq(8)?;
        let (qp, qpn) = device.create_qp(&QpConfig::new(Service::Rc, cq, QpCapacity::new(4, 4)))?;
        let path = AddressVector::new(PortNumber::ONE, device.query_port(PortNumber::ONE)?.lid);
        Ok(Self {
            pool: device.create_pool(64, 8)?,
            cq,
            qp,
            address: (path, qpn),
        })
    }

    fn connect(&mut self, device: &mut Device, (path, qpn): (AddressVector, Qpn)) -> Result<()> {
        let peer = QpAttributes {
            path: Some(path),
            remote_qpn: Some(qpn),
            ..QpAttributes::default()
        };
        device.group.make_ready(&mut device.hca, self.qp, &peer)?;
        self.post_receives(device)
    }

    fn post_receives(&mut self, device: &mut Device) -> Result<()> {
        let buffers = std::iter::from_fn(|| Some((Part::whole(self.pool.take()?), Tag(0))));
        device.receive(ReceiveQueue::Own(self.qp), buffers)?;
        Ok(())
    }

    fn hit(&mut self, device: &mut Device, ball: u8) -> Result<()> {
        let mut buffer = self.pool.take().ok_or("every buffer is in flight")?;
        buffer[0] = ball;
        // The buffer moves to the queue, and comes back with its completion.
        Ok(device.send(
            self.qp,
            None,
            Part::prefix(buffer, 1),
            SendOptions::default(),
            Tag(0),
        )?)
    }

    /// The ball, if it has arrived.
    fn poll(&mut self, device: &mut Device) -> Result<Option<u8>> {
        let mut ball = None;
        while let Some(completion) = device.poll(self.cq)? {
            if completion.status != Status::Success {
                return Err(completion.status.into());
            }
            let buffer = completion.buffer.ok_or("every request here has a buffer")?;
            if completion.operation.is_receive() {
                ball = Some(buffer[0]);
            }
            self.pool.put(buffer)?;
        }
        self.post_receives(device)?;
        Ok(ball)
    }

    fn leave(mut self, device: &mut Device) -> Result<()> {
        device.destroy_qp(self.qp, |buffer, _| {
            self.pool.put(buffer).expect("it is this pool's")
        })?;
        Ok(device.destroy_pool(self.pool)?)
    }
}

fn main() -> Result<()> {
    let (mut testbed, [a, b]) = Testbed::with_verbs_hosts(Fabric::builder().build()?)?;
    let mut one = Player::new(&mut testbed[a].device)?;
    let mut other = Player::new(&mut testbed[b].device)?;
    one.connect(&mut testbed[a].device, other.address)?;
    other.connect(&mut testbed[b].device, one.address)?;

    let (mut ball, start) = (0, testbed.now());
    let mut sides = [(a, one), (b, other)];
    while ball < 2 * ROUNDS {
        let [(from, hitter), (to, receiver)] = &mut sides;
        hitter.hit(&mut testbed[*from].device, ball + 1)?;
        let arrived = |testbed: &mut Testbed| receiver.poll(&mut testbed[*to].device).transpose();
        ball = testbed.wait_for(Duration::from_secs(1), arrived)??;
        sides.reverse();
    }
    println!(
        "{ROUNDS} round trips in {:?} of simulated time",
        testbed.now() - start
    );

    for (host, player) in sides {
        player.leave(&mut testbed[host].device)?;
    }
    Ok(testbed.finish()?)
}
