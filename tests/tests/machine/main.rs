//! The whole stack on every kind of in-process machine, and the machine's own checks.

mod checks;
mod threads;

use tavor_ib::Duration;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostConfig, IpHost, Peer, Testbed};
use tavor_sim::machine::{MachineConfig, Quirks};
use tavor_tests::echo;
use tavor_tests::sockets::echo_tcp;
use tavor_ulp::ipoib::Mode;

#[test]
fn ping_tcp_and_sdp_work_on_plain_and_awkward_machines() {
    let lazy_card = Quirks {
        eager_card: false,
        ..Quirks::ALL
    };
    for (quirks, mode) in [
        (Quirks::NONE, Mode::Connected),
        (Quirks::ALL, Mode::Datagram),
        (lazy_card, Mode::Connected),
    ] {
        let mut testbed = Testbed::new(Fabric::builder().build().unwrap());
        let [(near, near_config), (far, far_config)] = [0, 1].map(|index| {
            let mut config = HostConfig::numbered(index);
            config.ipoib.mode = mode;
            (
                testbed
                    .machine(&MachineConfig {
                        quirks,
                        ..MachineConfig::default()
                    })
                    .unwrap(),
                config,
            )
        });
        let client = testbed.add(IpHost::boot(near, &near_config).unwrap());
        testbed.add(Peer::boot(far, &far_config).unwrap());
        testbed.run_until_up().unwrap();

        for (index, cidr) in far_config.addresses.iter().enumerate() {
            let (server, data) = (
                (cidr.address(), Peer::PORT).into(),
                echo::noise(600_000 + index),
            );
            testbed
                .ping(client, cidr.address(), Duration::from_secs(5))
                .unwrap();
            echo_tcp(&mut testbed, client, cidr.address(), &data, |_| ()).unwrap();
            assert!(echo::over_sdp(&mut testbed, client, server, &data).unwrap() == data);
        }
        testbed.finish().unwrap();
    }
}

/// Nothing but its card wakes a peer here, and one of them has moved to the end of the list.
#[test]
fn each_of_many_hosts_is_polled_when_its_card_acts() {
    const PEERS: usize = 70;
    let mut testbed = Testbed::new(Fabric::builder().places(PEERS + 1).build().unwrap());
    let machine = |testbed: &Testbed| testbed.machine(&MachineConfig::default()).unwrap();
    let peer = |machine, index| Peer::boot(machine, &HostConfig::numbered(index)).unwrap();
    let peers = Vec::from_iter((0..PEERS).map(|index| testbed.add(peer(machine(&testbed), index))));
    let client = IpHost::boot(machine(&testbed), &HostConfig::numbered(PEERS)).unwrap();
    let client = testbed.add(client);
    let crashed = testbed.crash(peers[3]).unwrap();
    testbed.add(peer(crashed, 3));
    testbed.run_until_up().unwrap();

    for index in 0..PEERS {
        let address = HostConfig::numbered(index).addresses[0].address();
        testbed
            .ping(client, address, Duration::from_millis(1))
            .unwrap();
        // smoltcp asks for one neighbour's address a second.
        testbed.run_for(Duration::from_secs(1));
    }
    testbed.finish().unwrap();
}
