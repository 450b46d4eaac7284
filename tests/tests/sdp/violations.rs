//! A peer that breaks the protocol loses that connection, and we know why.

use anyhow::Result;
use tavor_ib::RemoteKey;
use tavor_ib::verbs::{RemoteMemory, Status};
use tavor_ulp::cm::{Cause, EventKind, RejectReason};
use tavor_ulp::sdp::{Config, Error, State, Violation, ZeroCopy};

use crate::pair::{Card, SERVER, mid, noise, with_options};
use crate::peers::{advertising, sent};
use crate::script::{Script, advert, header, hello, hello_ack};

on_each_card! {
    an_unusable_hello_is_rejected,
    an_unusable_hello_ack_is_rejected,
    a_bad_message_resets_its_connection_alone,
    reporting_more_than_was_advertised_resets,
    an_advert_with_a_false_key_resets,
    a_message_beyond_credit_resets,
    questions_without_credit_for_answers_reset,
    data_after_the_end_resets,
}

const NOWHERE: RemoteMemory = RemoteMemory {
    address: 0x1000,
    key: RemoteKey(0xbad),
};

fn an_unusable_hello_is_rejected(card: Card) -> Result<()> {
    // Type, too few buffers, version, IP version, MaxAdverts, buffer size, another host's address.
    for (at, value) in [
        (0, 1),
        (3, 2),
        (16, 0x30),
        (17, 0x50),
        (19, 0),
        (26, 0),
        (63, 9),
    ] {
        let mut script = Script::new(card, Config::SMALL, true)?;
        let mut hello = hello(0x22);
        hello[at] = value;
        let refusal = Err(Cause::Rejected(RejectReason::CONSUMER));
        assert_eq!(script.call(&hello)?, refusal, "byte {at}");
        script.finish()?;
    }
    Ok(())
}

fn an_unusable_hello_ack_is_rejected(card: Card) -> Result<()> {
    let mut script = Script::new(card, Config::SMALL, false)?;
    let rejected = EventKind::Closed(Cause::Rejected(RejectReason::CONSUMER));
    assert_eq!(script.answer(&hello_ack(0x00))?, rejected);
    assert_eq!(
        script.socket().state(),
        State::Failed(Violation::Hello.into())
    );
    script.finish()
}

fn offer(script: &mut Script, length: usize, inline: &[u8]) {
    script.send(mid::SRC_AVAIL, &[&advert(length, NOWHERE), inline].concat());
}

type Misdeed = fn(&mut Script);

/// Each follows one good message, number 1.
const MISDEEDS: &[(Violation, Misdeed)] = &[
    (Violation::Length, |it| it.send_raw(&[0xff; 15])),
    (Violation::Length, |it| {
        it.send_raw(&header(mid::DATA, 0, 7, [15, 2, 0]))
    }),
    (Violation::Length, |it| {
        it.send_raw(&header(mid::DATA, 0, 7, [99, 2, 0]))
    }),
    (Violation::Length, |it| it.send(mid::DISCONN, b"x")),
    (Violation::Length, |it| it.send(mid::SRC_AVAIL, &[0; 15])),
    (Violation::UnknownMessage(0x00), |it| it.send(0x00, &[])),
    (Violation::UnknownMessage(0x0d), |it| it.send(0x0d, &[0; 8])),
    (Violation::Sequence, |it| {
        it.send_raw(&header(mid::DATA, 0, 7, [16, 3, 0]))
    }),
    (Violation::Acknowledgement, |it| {
        it.send_raw(&header(mid::DATA, 0, 7, [16, 2, 1]))
    }),
    (Violation::OutOfTurn, |it| {
        offer(it, 9000, b"x");
        it.send(mid::DATA, b"y");
    }),
    (Violation::Mode, |it| offer(it, 9000, &[])),
    (Violation::Mode, |it| it.send(mid::SINK_AVAIL, &[1; 20])),
    (Violation::Mode, |it| {
        it.send(mid::MODE_CHANGE, &[0x10, 0, 0, 0])
    }),
    (Violation::Mode, |it| {
        it.send(mid::MODE_CHANGE, &[0xa0, 0, 0, 0])
    }),
    (Violation::Mode, |it| {
        it.send(mid::MODE_CHANGE, &[0x00, 0, 0, 0]);
        offer(it, 9000, b"x");
    }),
    (Violation::Advert, |it| offer(it, 1, b"x")),
    (Violation::Overreach, |it| {
        it.send(mid::WR_COMPL, &[0, 0, 0, 1])
    }),
];

fn a_bad_message_resets_its_connection_alone(card: Card) -> Result<()> {
    for (number, &(violation, misdeed)) in MISDEEDS.iter().enumerate() {
        let config = with_options(|it| it.zero_copy = ZeroCopy::Read);
        let mut script = Script::connected(card, config, 0x22)?;
        let (client, server) = script.pair.connect(SERVER)?;
        script.send(mid::DATA, b"good");
        misdeed(&mut script);
        let (bytes, end) = script.read_to_end();
        assert_eq!(end, Err(Error::Protocol(violation)), "misdeed {number}");
        assert!(b"goodx".starts_with(&bytes) && bytes.len() >= 4);
        std::assert_matches!(script.event().1, EventKind::Closed(_));
        script.pair.transfer(client, server, b"unharmed")?;
        script.finish()?;
    }
    Ok(())
}

fn reporting_more_than_was_advertised_resets(card: Card) -> Result<()> {
    let (mut script, _) = advertising(card, ZeroCopy::Read, &noise(1, 10_000))?;
    // The inline bytes are never counted.
    script.send(mid::RD_COMPL, &10_000u32.to_be_bytes());
    assert_eq!(sent(&mut script), Err(Violation::Overreach.into()));
    script.finish()
}

fn an_advert_with_a_false_key_resets(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    let buffer = script.pair.buffer(script.pair.server, &[0; 9000])?;
    script.socket().receive_into(buffer).unwrap();
    offer(&mut script, 9000, b"x");
    let returned = script.socket().received().unwrap();
    assert_eq!((returned.outcome, returned.buffer[0]), (Ok(1), b'x'));
    script.pair.release(returned.buffer);
    let refused = Err(Error::Transport(Status::RemoteAccess));
    assert_eq!(script.read_to_end(), (Vec::new(), refused));
    script.finish()
}

fn a_message_beyond_credit_resets(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::SMALL, 0x22)?;
    for _ in 0..7 {
        script.send(mid::DATA, b"x");
    }
    script.disconnect();
    script.pair.pause();
    assert_eq!(
        script.read_to_end(),
        (b"xxxxxx".to_vec(), Err(Error::Reset))
    );
    script.finish()
}

fn questions_without_credit_for_answers_reset(card: Card) -> Result<()> {
    let config = Config {
        receive_buffers: 16,
        ..Config::SMALL
    };
    let mut script = Script::connected(card, config, 0x22)?;
    script.buffers = 0;
    for _ in 0..13 {
        assert_eq!(script.socket().state(), State::Connected);
        script.send(mid::CH_RCV_BUF, &[0; 4]);
    }
    assert_eq!(
        script.socket().state(),
        State::Failed(Violation::Flood.into())
    );
    script.finish()
}

fn data_after_the_end_resets(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::SMALL, 0x22)?;
    script.send(mid::DISCONN, &[]);
    script.send(mid::DATA, b"more");
    assert_eq!(
        script.socket().state(),
        State::Failed(Violation::OutOfTurn.into())
    );
    assert_eq!(script.socket().unread(), 0);
    script.finish()
}
