use std::io::{self, Write};

use tavor_ib::mad::cm::ReadyToUse;
use tavor_ib::mad::{Attribute, Class, Header, Mad, Method, TransactionId};
use tavor_ib::{Duration, Instant, Lid};
use tavor_sim::agent::Datagram;
use tavor_sim::capture::{Reader, Writer, crc};
use tavor_sim::fabric::{Fabric, Packet};

use crate::probe::*;
use crate::program::{file, tavor_sim};
use crate::topology::DISCOVERED;

/// Two packets as real adapters sent them, from Wireshark's sample capture `infiniband.pcap`: an
/// ACK, and an ARP request with a GRH.
const ACK: &str = "00020004000700011140ffff0087040800d40a551f000001a80355503081";
const ARP: &str = "0003c000002100046000000000541b00fe800000000000000002c9020024f636\
    ff12401bffff000000000000ffffffff6440ffff00ffffff000020af00000b1b\
    0000040508060000002008001404000180000405fe800000000000000002c902\
    0024f6360a00012200000000000000000000000000000000000000000a00003a\
    bd6bd6a88883";

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect()
}

fn capture_of(packets: &[&str]) -> Vec<u8> {
    let mut capture = Vec::new();
    let mut writer = Writer::new(&mut capture).unwrap();
    for (index, packet) in (1..).zip(packets) {
        writer
            .write(
                Instant::ZERO + index * Duration::from_millis(1500),
                &bytes(packet),
            )
            .unwrap();
    }
    capture
}

#[test]
fn the_crcs_are_those_of_real_adapters() {
    for real in [ACK, ARP].map(bytes) {
        let mut ours = real.clone();
        ours[real.len() - 6..].fill(0);
        crc::seal(&mut ours);
        assert_eq!(ours, real);
    }
    assert!((0..20).all(|length| !crc::check(&bytes(ACK)[..length]).is_intact()));
}

#[test]
fn the_icrc_ignores_exactly_the_fields_that_may_change() {
    for (packet, variant_bits) in [(ACK, 4 + 8), (ARP, 63 + 28 + 8 + 8)] {
        let real = bytes(packet);
        let ignored = (0..(real.len() - 2) * 8).filter(|bit| {
            let mut flipped = real.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let verdict = crc::check(&flipped);
            assert!(!verdict.variant);
            verdict.invariant
        });
        // With a GRH the whole LRH may change, but for one of the two bits that announce the GRH.
        assert_eq!(ignored.count(), variant_bits - usize::from(packet == ARP));
    }
}

#[test]
fn the_file_has_the_layout_that_wireshark_reads() {
    let pcap = "d4c3b2a1020004000000000000000000ffff0000c5000000";
    let record = "0100000020a107002e0000002e00000000000080010000001504002e0000001e";
    assert_eq!(capture_of(&[ACK]), bytes(&[pcap, record, ACK].concat()));
}

#[test]
fn a_fabric_captures_each_packet_with_its_crcs_and_repeats_itself() {
    let run = |seed| {
        let (mut fabric, a, b) = pair(seed);
        let capture = file("");
        fabric.capture(capture.path()).unwrap();
        fabric.set_loss(0.5).unwrap();
        queue(&mut fabric, a, 0..200);
        queue(&mut fabric, b, 200..400);
        fabric.run_until_idle();
        fabric.finish_capture().unwrap();
        std::fs::read(capture).unwrap()
    };
    let records: Vec<_> = Reader::new(&run(1)[..])
        .unwrap()
        .map(Result::unwrap)
        .collect();
    assert_eq!(records.len(), 400);
    assert!(
        records
            .iter()
            .all(|record| crc::check(&record.packet).is_intact())
    );
    assert!(records.is_sorted_by_key(|record| record.time));
    assert!(run(1) == run(1) && run(1) != run(2));
}

#[test]
fn a_failed_write_is_reported_and_harms_no_packet() {
    struct SmallDisk(usize);
    impl Write for SmallDisk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self
                .0
                .checked_sub(bytes.len())
                .ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (mut fabric, a, b) = pair(0);
    assert!(fabric.capture_to(SmallDisk(0)).is_err());
    for (count, noticed_early) in [(2, false), (2000, true)] {
        fabric.capture_to(SmallDisk(100)).unwrap();
        queue(&mut fabric, a, 0..count);
        fabric.run_until_idle();
        assert_eq!(fabric.capture_failed(), noticed_early);
        let error = anyhow::Error::from(fabric.finish_capture().unwrap_err());
        assert_eq!(
            format!("{error:#}"),
            "cannot write the capture stream: no storage space"
        );
        assert_eq!(arrivals(&mut fabric, b).len(), count as usize);
    }
}

#[test]
fn decode_lists_the_packets() {
    let expected =
        "     1    0.000000  0001 > 0004  RC Acknowledge, QP 0x870408, PSN 0xd40a55, ACK, MSN 1
     2    1.500000  0004 > c000  UD SendOnly, QP 0xffffff, PSN 0x0020af, from QP 0x000405, \
to ff12:401b:ffff::ffff:ffff, 60 bytes
2 packets; every ICRC and VCRC is valid
";
    assert_eq!(
        tavor_sim("decode capture FILE", capture_of(&[ACK, ARP])).output(),
        expected
    );
}

#[test]
fn decode_names_management_datagrams() {
    let mut fabric = Fabric::builder()
        .topology(DISCOVERED.parse().unwrap())
        .build()
        .unwrap();
    let capture = file("");
    fabric.capture(capture.path()).unwrap();
    fabric.run_for(Duration::from_secs(1));
    let header = Header::new(
        Class::CONNECTION,
        Method::SEND,
        ReadyToUse::ID,
        TransactionId(1),
    );
    let mad = Mad {
        header,
        ..Mad::default()
    };
    let datagram = Datagram::general(Lid(1), Lid(2), mad.bytes());
    let beta = fabric.find("beta HCA-1").unwrap();
    assert!(fabric.send_from(
        end(beta),
        Packet::with_payload(&datagram.headers(), &datagram.mad)
    ));
    fabric.run_until_idle();
    fabric.finish_capture().unwrap();

    let listing = tavor_sim("decode capture FILE", std::fs::read(capture).unwrap()).output();
    for words in [
        "ffff > ffff  directed SMP Get NodeInfo, ",
        "GetResp PortInfo, ",
        "CM Send RTU, ",
    ] {
        assert!(listing.contains(words), "{listing}");
    }
    assert!(
        !listing.contains("status 0x8000"),
        "the direction bit is no status"
    );
}

#[test]
fn decode_fails_on_one_flipped_bit_and_still_lists_the_rest() {
    let mut capture = capture_of(&[ACK, ARP]);
    capture[24 + 32 + 19] ^= 1;
    let run = tavor_sim("decode capture FILE", capture);
    run.fails_with("1 of 2 packets are damaged");
    assert!(run.out.contains("MSN 1  [bad ICRC]  [bad VCRC]\n") && run.out.ends_with("60 bytes\n"));
}

#[test]
fn decode_names_what_is_wrong_with_a_file() {
    let good = capture_of(&[ACK, ARP]);
    let decode = |capture: &[u8]| tavor_sim("decode capture FILE", capture);
    let with =
        |at: usize, new: &[u8]| decode(&[&good[..at], new, &good[at + new.len()..]].concat());
    decode(b"").fails_with("cannot read FILE: the file is cut short");
    decode(&good[..good.len() - 1]).fails_with("at packet 2: the file is cut short");
    with(0, b"text").fails_with("not a pcap file");
    with(0, b"\n\r\r\n").fails_with("editcap -F pcap");
    with(20, &[242]).fails_with("its link type is 242");
    with(32, &[0xff; 4]).fails_with("at packet 1");
    assert!(with(48, &[2]).out.contains("[an ERF record of type 2"));
    assert!(
        with(55, &[31])
            .out
            .contains("[only part of the packet was captured]")
    );
    assert!(
        with(61, &[8])
            .out
            .contains("[malformed: the packet's length")
    );
}
