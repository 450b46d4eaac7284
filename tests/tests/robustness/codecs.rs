//! Properties of the layouts that pass through the queues, and of sequence numbers.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tavor_hca::hw::queue::{
    AddressVectorEntry, BindSegment, DataSegment, Doorbell, InlineHeader, Link, MlxControl,
    RemoteSegment, WqeFlags, WqeHeader,
};
use tavor_ib::verbs::{RemoteAccess, RemoteMemory};
use tavor_ib::{LocalKey, Mtu, Psn, RemoteKey};
use zerocopy::transmute;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_doorbell_survives_a_round_trip(place in 0..8usize, command in 0..7u8, mut bytes: [u8; 8]) {
        bytes[0] = command;
        let offset = 8 * place;
        let known = matches!((offset, command), (0x10 | 0x18, _) | (0x20 | 0x28, 1..=5));
        let doorbell = Doorbell::decode(offset, bytes);
        prop_assert_eq!(doorbell.is_some(), known);
        if let Some(doorbell) = doorbell {
            let (again, bytes) = doorbell.encode();
            prop_assert_eq!((again, Doorbell::decode(again, bytes)), (offset, Some(doorbell)));
        }
    }

    #[test]
    fn a_header_keeps_the_bits_that_mean_something(bytes: [u8; 16]) {
        let header: WqeHeader = transmute!(bytes);
        let [target, extent] = header.link.map(|word| word.get());
        prop_assert_eq!(Link::decode(header.link).encode().map(|word| word.get()), [target & !0x20, extent & 0xff]);
        prop_assert_eq!(WqeFlags::decode(header.flags).encode_receive(), header.flags & 0xa);
        let control = MlxControl::decode(&header).encode();
        prop_assert_eq!((control.flags, control.immediate), (header.flags & 0x3_7f08, header.immediate & 0xffff_0000));
    }

    #[test]
    fn an_address_vector_survives_a_round_trip(bytes: [u8; 32], log_gids in 0..6u8) {
        let (entry, gids): (AddressVectorEntry, _) = (transmute!(bytes), 1 << log_gids);
        let route = entry.route(gids);
        let again = AddressVectorEntry::new(&route, entry.domain(), gids);
        prop_assert_eq!((again.route(gids), again.domain()), (route, entry.domain()));
    }

    #[test]
    fn segments_say_what_they_were_given(address: u64, key: u32, length in 1..=1u32 << 31, rights: [bool; 3]) {
        let memory = RemoteMemory { address, key: RemoteKey(key) };
        prop_assert_eq!(RemoteSegment::new(memory).memory(), memory);
        let access = RemoteAccess { read: rights[0], write: rights[1], atomic: rights[2] };
        prop_assert_eq!(BindSegment::new(RemoteKey(0), memory, 1, access).access(), access);

        let data = DataSegment::new(length & 0x7fff_ffff, LocalKey(key), address);
        prop_assert_eq!((data.bytes(), InlineHeader::decode(data.length)), (length, None));
        let inline = InlineHeader { length: length as u16 % 1024 };
        prop_assert_eq!(InlineHeader::decode(inline.encode()), Some(inline));
        prop_assert_eq!(inline.segment_bytes(), (usize::from(inline.length) + 4).next_multiple_of(16));
    }

    #[test]
    fn sequence_numbers_are_ordered_across_their_wrap(start: u32, ahead in 0..1u32 << 23) {
        let (first, later) = (Psn::new(start), Psn::new(start) + ahead);
        prop_assert_eq!((later.since(first), first.since(later)), (ahead as i32, -(ahead as i32)));
        prop_assert_eq!(later - ahead, first);
    }

    #[test]
    fn a_message_takes_the_fewest_packets(code in 1..=5u8, length: u32, shift in 0..32u32) {
        let (mtu, length) = (Mtu::from_code(code).unwrap(), length >> shift);
        prop_assert_eq!(mtu.packets(length), length.div_ceil(mtu.bytes() as u32).max(1));
    }
}
