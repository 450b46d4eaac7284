//! Gather lists, large sends and checksums.

use std::num::NonZeroU16;

use smoltcp::wire::Ipv4Packet;
use tavor_sim::fabric::Fault;
use tavor_tests::frames::{HEADER, Packet, pattern, send_in_pieces};
use tavor_ulp::ipoib::{Checksums, Config, Loss};

use crate::station::*;

#[test]
fn fragments_are_copied_only_when_they_must_be() -> Outcome {
    for config in [DATAGRAM, CONNECTED] {
        let (mut bed, [a, b]) = stations([config; 2]);
        let free = bed[a].link().free_send_buffers();
        let frame = flows(&bed, a, b)[0].udp_of(2000);
        for (cuts, is_copied) in [
            // The first has to wait for its neighbour.
            (&[100][..], true),
            (&[], false),
            (&[HEADER], false),
            (&[20, 40, 1001], false),
            (&[20, 40, 1001, 1500], true),
            (&[13], true),
            (&[50, 50], true),
        ] {
            let before = bed[a].link().counters().copied;
            send_in_pieces(&mut bed[a].link(), &frame, cuts, None)?;
            assert_eq!(
                bed[a].link().counters().copied > before,
                is_copied,
                "{cuts:?}"
            );
            assert_eq!(exchange(&mut bed, a, b, &[]).concat()[12..], frame[12..]);
            assert_eq!(bed[a].link().free_send_buffers(), free);
        }
        bed.finish()?;
    }
    Ok(())
}

#[test]
fn a_large_send_is_cut_through_a_short_queue() -> Outcome {
    const CWR: u8 = 0x80;
    const ACK: u8 = 0x10;
    const PSH_FIN: u8 = 0x09;
    for mode in [DATAGRAM, CONNECTED] {
        let large = Config {
            large_send: true,
            send_depth: 8,
            ..mode
        };
        let (mut bed, [a, b]) = stations([large, mode]);
        let free = bed[a].link().free_send_buffers();
        for flow in flows(&bed, a, b) {
            let (data, options) = (pattern(60_000, 3), [1, 1, 8, 10, 1, 2, 3, 4, 5, 6, 7, 8]);
            let mut frame = flow.tcp(CWR | ACK | PSH_FIN, (u32::MAX - 5000, 9), &options, &data);
            frame[HEADER + flow.ip_header() + 16] ^= 0xff;
            send_in_pieces(&mut bed[a].link(), &frame, &[100], NonZeroU16::new(1459))?;

            let after = flow.udp(b"after");
            let mut segments = exchange(&mut bed, a, b, std::slice::from_ref(&after));
            assert_eq!(segments.pop().unwrap()[12..], after[12..]);
            assert_eq!(segments.len(), 42);
            for (n, (segment, data)) in (0..).zip(segments.iter().zip(data.chunks(1459))) {
                let flags = ACK | if n == 0 { CWR } else { 0 } | if n == 41 { PSH_FIN } else { 0 };
                let sequence = (u32::MAX - 5000).wrapping_add(n * 1459);
                let expected = flow.tcp(flags, (sequence, 9), &options, data);
                let message = |frame| Packet::of(frame).unwrap().message;
                assert!(message(segment) == message(&expected), "segment {n}");
                let identifier = Ipv4Packet::new_unchecked(&segment[HEADER..]).ident();
                assert!(flow.to.is_ipv6() || identifier == n as u16);
            }
        }
        let udp = flows(&bed, a, b)[0].udp_of(3000);
        let refused = send_in_pieces(&mut bed[a].link(), &udp, &[], NonZeroU16::new(1000));
        assert_eq!(refused, Err(Loss::MalformedFrame.into()));
        assert_eq!(bed[a].link().free_send_buffers(), free);
        bed.finish()?;
    }
    Ok(())
}

#[test]
fn the_interface_fills_in_and_verifies_checksums_if_asked() -> Outcome {
    let offloaded = Config {
        send_checksums: Checksums::Interface,
        receive_checksums: Checksums::Interface,
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations([offloaded; 2]);
    for flow in flows(&bed, a, b) {
        let message = HEADER + flow.ip_header();
        // The data that makes a checksum zero is the checksum of zeros.
        let zero_sum = flow.udp(&flow.udp(&[0, 0])[message + 6..][..2]);
        assert_eq!(zero_sum[message + 6..][..2], [0xff; 2]);
        let tcp = flow.tcp(0x10, (1, 1), &[], &pattern(1001, 0));
        for (frame, field) in [(flow.udp_of(333), 6), (zero_sum, 6), (tcp, 16)] {
            let mut blank = frame.clone();
            blank[message + field..][..2].fill(0xaa);
            if flow.to.is_ipv4() {
                blank[HEADER + 10..][..2].fill(0xaa);
            }
            assert_eq!(
                exchange(&mut bed, a, b, &[blank]).concat()[12..],
                frame[12..]
            );
        }
    }
    let [v4, v6] = flows(&bed, a, b);
    for (flow, offset) in [(v4, 4 + 8), (v4, 90), (v6, 90)] {
        let damage = Fault::rewrite(move |packet| packet.payload_mut(104)[offset] ^= 1);
        bed.fabric()
            .inject(damage.when(|it| it.payload().len() == 104).times(1));
        assert!(exchange(&mut bed, a, b, &[flow.udp_of(100)]).is_empty());
    }
    assert_eq!(bed[b].drops(), [(Loss::Checksum, 3)]);
    Ok(bed.finish()?)
}
