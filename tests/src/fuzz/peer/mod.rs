//! The upper layers, with a hostile peer and a user who does anything.
//!
//! An input is a byte of settings, then a record for each [`Step`]. The stack runs on a device that
//! is only queues in memory, so a run costs little. The three targets differ in their seeds.
//!
//! Every poll is bounded and the stack always comes to rest. It keeps the rules of the verbs and
//! leaks nothing. A connection's events come once each and in order. A socket reads only what its
//! peer sent, and what SDP sends is well formed.

mod control;
mod device;
mod seeds;
mod session;
mod user;

use zerocopy::TryFromBytes;

use super::input::records;
pub(super) use seeds::{cm_seeds, ipoib_seeds, sdp_seeds};
use session::Session;

/// The first byte of a record. The second is a choice, and the rest is data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
enum Step {
    /// The data arrives on QP1.
    Mad,
    /// It arrives as a datagram.
    Datagram,
    /// It arrives on the chosen queue pair.
    Message,
    /// The same, once the length and the numbers in its SDP header have been put right.
    SdpMessage,
    /// It flips bits of the administrator's next answer.
    Administrator,
    /// Time passes.
    Wait,
    /// The device has an event, refuses a verb, or holds or fails sends.
    Device,
    /// The user sends the data as a frame.
    Frame,
    /// The user makes a call on a socket.
    Socket,
    /// The user makes a call on a connection of its own.
    Connection,
}

pub(super) fn run(input: &[u8]) {
    let mut records = records(input);
    let mut session = Session::new(0, records.next().map_or(0, |mut it| it.byte()));
    records.for_each(|record| session.play(record));
    session.finish();
}
