//! Faults that the soak found the stack did not get over.

use tavor_hca::hw::control::Catastrophe;
use tavor_ib::mad::cm::Request;
use tavor_ib::mad::{Attribute, Class};
use tavor_ib::verbs::{self, Control};
use tavor_ib::{CqNumber, Duration};
use tavor_sim::chip::Limits;
use tavor_sim::fabric::{CardFault, Fabric, Fault};
use tavor_sim::host::{HostConfig, IpHost, Program, Testbed};
use tavor_ulp::ipoib::{Down, LinkState, Mode};
use tavor_ulp::sdp::{Error, State};

#[test]
fn sdp_fails_the_sockets_of_an_overrun_queue_and_makes_another() {
    let (mut testbed, [client, server]) =
        Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
    // Numbers are given in turn, so SDP's queue is the next after this one.
    let device = testbed[client].stack.device_mut();
    let marker = device.create_cq(1).unwrap();
    let first = device.group.cq_number(marker).unwrap().get() + 1;
    device.destroy_cq(marker).unwrap();

    for number in first..first + 2 {
        let [near, far] = testbed.connect_sdp(client, server, 7).unwrap();
        testbed[server].stack.socket(far).write(b"hello").unwrap();
        testbed.run_for(Duration::from_millis(1));
        assert_eq!(testbed[client].stack.socket(near).read(&mut [0; 9]), Ok(5));

        let card = testbed[client].machine().node();
        testbed
            .fabric()
            .disturb(card, CardFault::CqOverrun(CqNumber::new(number)))
            .unwrap();
        testbed.run_for(Duration::from_millis(1));
        for (host, id, error) in [
            (client, near, verbs::Error::Device.into()),
            (server, far, Error::Reset),
        ] {
            assert_eq!(testbed[host].stack.socket(id).state(), State::Failed(error));
            testbed[host].stack.socket(id).close().unwrap();
        }
    }
    testbed.finish().unwrap();
}

#[test]
fn an_interface_stays_down_once_its_card_or_either_of_its_queues_has_failed() {
    // The driver's own queue comes first.
    let overrun = |index: u32| {
        CardFault::CqOverrun(CqNumber::new(
            (1u32 << Limits::default().log_reserved_cqs) + index,
        ))
    };
    for fault in [
        overrun(1),
        overrun(2),
        CardFault::Catastrophe(Catastrophe::DDR),
    ] {
        let (mut testbed, [host]) =
            Testbed::with_hosts(Fabric::builder().build().unwrap()).unwrap();
        let card = testbed[host].machine().node();
        testbed.fabric().disturb(card, fault).unwrap();
        for seconds in [6, 60] {
            testbed.run_for(Duration::from_secs(seconds));
            let state = testbed[host].link().state();
            assert_eq!(
                state,
                LinkState::Down(Down::Device(verbs::Error::Device)),
                "{fault:?}"
            );
        }
        testbed.finish().unwrap();
    }
}

#[test]
fn a_rejected_interface_falls_back_though_its_flushed_receives_come_first() {
    let boot = |machine, index| {
        let mut config = HostConfig::numbered(index);
        (config.ipoib.mode, config.ipoib.share_receives) = (Mode::Connected, false);
        IpHost::boot(machine, &config)
    };
    let (mut testbed, [client, server]) =
        Testbed::with_programs(Fabric::builder().build().unwrap(), boot).unwrap();
    // The last byte of the service's id.
    let misdirect = Fault::rewrite(|packet| packet.payload_mut(256)[39] ^= 1);
    let requests = misdirect.when(|it| it.is_mad(Class::CONNECTION, Request::ID));
    let requests = testbed.fabric().inject(requests);

    let address = testbed[server].address().unwrap();
    testbed
        .ping(client, address, Duration::from_millis(20))
        .unwrap();
    // Each host asks once for each of the two services.
    assert_eq!(testbed.fabric().hits(requests), 4);
    testbed.finish().unwrap();
}
