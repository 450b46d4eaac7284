//! Where each decision tips. `search` shows that the rules are safe; these, that they are thrifty.

use super::{Class, Credits, Stamp, Violation};

fn account(own: u16, granted: u16, posted: u16, spare: u16) -> Credits {
    Credits {
        own,
        granted,
        posted,
        spare,
        ..Credits::default()
    }
}

fn stamp(buffers: u16, sequence: u32, acknowledged: u32) -> Stamp {
    Stamp {
        buffers,
        sequence,
        acknowledged,
    }
}

#[test]
fn a_stamp_covers_the_half_of_all_numbers_that_ends_with_its_own() {
    let covers = |behind: u32| stamp(0, 0, 5).covers(5u32.wrapping_sub(behind));
    assert_eq!([0, 6, (1 << 31) - 1].map(covers), [true; 3]);
    assert_eq!([1 << 31, u32::MAX].map(covers), [false; 2]);
}

#[test]
fn credit_is_what_the_peer_has_posted_less_what_it_had_yet_to_see() {
    let mut credits = Credits::new(8);
    credits.greet(5);
    for number in 1..=3 {
        assert!(credits.allow(Class::Payload));
        assert_eq!(credits.send(Class::Payload), (stamp(8, number, 0), 0));
    }
    assert_eq!((credits.last_sent(), credits.own), (3, 2));
    let receive = |mut credits: Credits, stamp| {
        credits.receive(stamp)?;
        Ok((credits.own, credits.granted()))
    };
    assert_eq!(receive(credits, stamp(5, 1, 1)), Ok((3, 7)));
    assert_eq!(receive(credits, stamp(1, 1, 0)), Ok((0, 7)));
    assert_eq!(receive(credits, stamp(5, 2, 1)), Err(Violation::Sequence));
    assert_eq!(
        receive(credits, stamp(5, 1, 4)),
        Err(Violation::Acknowledgement)
    );
}

#[test]
fn the_last_credit_goes_only_to_a_message_that_gives_the_peer_more() {
    let least = |class, spare| (0..9).find(|&own| account(own, 2, 2, spare).allow(class));
    let classes = [Class::Payload, Class::Closing, Class::Control];
    assert_eq!(classes.map(|it| least(it, 0)), [3, 2, 2].map(Some));
    assert_eq!(classes.map(|it| least(it, 1)), [3, 2, 1].map(Some));
}

#[test]
fn an_update_waits_until_it_is_worth_a_message() {
    let least_offer = |own, granted| (0..99).find(|&it| account(own, granted, 0, it).update_due());
    let granted = [0, 1, 2, 3, 4, 8];
    assert_eq!(
        granted.map(|it| least_offer(3, it)),
        [1, 4, 4, 5, 7, 13].map(Some)
    );
    // With credit to spare, even a small update is sent to a peer that is down to its last.
    assert_eq!(least_offer(4, 1), Some(2));
    assert_eq!([0, 1].map(|own| least_offer(own, 0)), [None, Some(1)]);
}

#[test]
fn payload_lets_free_buffers_gather_until_the_peer_would_run_short() {
    let reposted = |class, posted, spare| {
        let mut credits = account(8, posted, posted, spare);
        credits.free();
        let (stamp, repost) = credits.send(class);
        assert_eq!(
            (stamp.buffers, credits.offer()),
            (posted + repost, posted + spare + 1)
        );
        repost
    };
    assert_eq!(reposted(Class::Control, 7, 0), 1);
    assert_eq!(
        [0, 1, 2].map(|spare| reposted(Class::Payload, 7, spare)),
        [0, 0, 3]
    );
    assert_eq!(
        [3, 4, 5].map(|posted| reposted(Class::Payload, posted, 0)),
        [1, 1, 0]
    );
}
