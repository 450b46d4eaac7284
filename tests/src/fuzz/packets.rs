//! The packet parser and the CRCs, and real traffic to start from.

use std::collections::HashSet;

use tavor_ib::Duration;
use tavor_ib::packet::{CRC_LEN, Headers, MAX_PAYLOAD_LEN};
use tavor_sim::capture::{Summary, crc};
use tavor_sim::fabric::{Fabric, Sighting};
use tavor_sim::host::{HostConfig, Testbed};

/// What parses is built again byte for byte, and the CRCs catch a flipped bit.
pub(super) fn run(input: &[u8]) {
    let mut sealed = input.to_vec();
    crc::seal(&mut sealed);
    assert_eq!(crc::check(&sealed).is_intact(), input.len() >= CRC_LEN);
    if let Some(&choice) = input.last() {
        sealed[usize::from(choice) % input.len()] ^= 1 << (choice % 8);
        assert!(!crc::check(&sealed).is_intact());
    }

    let Ok((headers, payload)) = Headers::parse(input) else {
        return;
    };
    let start = headers.payload_offset();
    assert!(payload.len() <= MAX_PAYLOAD_LEN && input[start..].starts_with(payload));
    assert_eq!(headers.wire_len(payload.len()), input.len());
    assert_eq!(
        Summary {
            headers: &headers,
            payload
        }
        .to_string()
        .lines()
        .count(),
        1
    );

    let mut rebuilt = input.to_vec();
    rebuilt[..start].fill(0xee);
    assert_eq!(headers.emit(payload.len(), &mut rebuilt), Some(start));
    // The LRH's reserved bits are sent as zeros.
    let mut expected = input.to_vec();
    expected[1] &= 0xf3;
    expected[4] &= 0x07;
    assert_eq!(rebuilt, expected);
}

/// A tap that keeps the first packet of each kind.
pub(super) fn one_of_each() -> impl FnMut(&Sighting<'_>) -> Option<Vec<u8>> + Send {
    let mut seen = HashSet::new();
    move |packet| {
        let headers = packet.headers()?;
        let mad = packet
            .mad()
            .map(|it| (it.header.class, it.header.method, it.header.attribute.get()));
        let is_new = seen.insert((headers.bth.opcode(), headers.grh.is_some(), mad));
        is_new.then(|| packet.packet.bytes().to_vec())
    }
}

/// Each kind of packet that two hosts send as they come up, ping, connect and shut down.
pub(super) fn stack_traffic() -> Vec<Vec<u8>> {
    let mut fabric = Fabric::builder().places(2).build().unwrap();
    let packets = fabric.tap(one_of_each());
    let (mut testbed, [client, server]) = Testbed::with_ip_hosts(fabric).unwrap();
    let address = HostConfig::numbered(1).addresses[0].address();
    testbed
        .ping(client, address, Duration::from_secs(5))
        .unwrap();
    let [socket, _] = testbed.connect_sdp(client, server, 7).unwrap();
    testbed[client]
        .stack
        .socket(socket)
        .write(&[7; 3000])
        .unwrap();
    testbed.run_for(Duration::from_millis(1));
    testbed.finish().unwrap();
    packets.try_iter().collect()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    [stack_traffic(), super::card::verbs_traffic()].concat()
}
