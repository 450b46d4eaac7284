//! What SDP puts on the wire.

mod hello;
mod message;

pub(super) use hello::{Greeting, Hello, service};
pub(super) use message::{Extension, Flags, HEADER, Header, Kind, Message, Mode, ModeChange};
