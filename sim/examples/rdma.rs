//! One host writes, adds to and reads another's memory, through the driver's own typed verbs.

use std::error::Error;

use tavor_ib::verbs::{
    AddressVector, Control, Part, Pool, QpAttributes, QpCapacity, QpConfig, Region, RemoteAccess,
    Service, Status, Tag,
};
use tavor_ib::{Duration, PortNumber};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Testbed;

fn main() -> Result<(), Box<dyn Error>> {
    let (mut testbed, hosts @ [client, server]) =
        Testbed::with_verbs_hosts(Fabric::builder().build()?)?;
    let mut ends = Vec::new();
    for host in hosts {
        let device = &mut testbed[host].device;
        let cq = device.create_cq(8)?;
        let (qp, qpn) = device.create_qp(&QpConfig::new(Service::Rc, cq, QpCapacity::new(4, 1)))?;
        let lid = device.query_port(PortNumber::ONE)?.lid;
        let to_here = QpAttributes {
            path: Some(AddressVector::new(PortNumber::ONE, lid)),
            remote_qpn: Some(qpn),
            access: Some(RemoteAccess::ALL),
            ..QpAttributes::default()
        };
        ends.push((qp, cq, to_here));
    }
    for (host, (near, far)) in hosts.into_iter().zip([(0, 1), (1, 0)]) {
        let device = &mut testbed[host].device;
        device
            .group
            .make_ready(&mut device.hca, ends[near].0, &ends[far].2)?;
    }

    // The server gives a buffer up to a region, which offers it only copies until it is revoked.
    let mut exposed = testbed[server].device.create_pool(16, 1)?;
    let buffer = exposed.take().ok_or("the pool is empty")?;
    let mut region = testbed[server]
        .device
        .grant(Part::whole(buffer), RemoteAccess::ALL)?;
    region.write(0, &41_u64.to_ne_bytes())?;
    let (counter, text) = (region.remote(), region.remote().offset(8));

    let (qp, cq, _) = ends[0];
    let mut pool = testbed[client].device.create_pool(8, 3)?;
    let mut part = || pool.take().map(Part::whole).ok_or("the pool is empty");
    let mut greeting = part()?;
    greeting.buffer.copy_from_slice(b"hi there");
    let mut batch = testbed[client].device.group.sends(qp)?;
    batch.write(greeting, text, Tag(1))?;
    batch.fetch_add(part()?, counter, 1, Tag(2))?;
    batch.read(part()?, text, Tag(3))?;
    // One doorbell for all three.
    drop(batch);

    for _ in 0..3 {
        let next = |testbed: &mut Testbed| testbed[client].device.group.poll(cq).transpose();
        let done = testbed.wait_for(Duration::from_secs(1), next)??;
        assert_eq!(done.status, Status::Success);
        let buffer = done.buffer.ok_or("every request here has a buffer")?;
        println!("{:?}: {}", done.operation, buffer.escape_ascii());
        pool.put(buffer)?;
    }

    let buffer = testbed[server].device.revoke(region)?;
    assert_eq!(buffer[..], [42_u64.to_ne_bytes(), *b"hi there"].concat());
    exposed.put(buffer)?;
    testbed[server].device.destroy_pool(exposed)?;
    testbed[client].device.destroy_pool(pool)?;
    Ok(testbed.finish()?)
}
