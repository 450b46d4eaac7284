//! Management datagrams: requests with retries, of any class that QP1 carries.
//!
//! The subnet administrator's client and the connection manager run on the same engine.

mod engine;
mod exchanges;
mod requests;
mod span;

#[cfg(feature = "cm")]
pub(crate) use engine::Exchange;

pub(crate) use exchanges::{Arrays, Exchanges, Room};
pub(crate) use requests::Answered;
pub use requests::{Patience, Request, Response};
pub(crate) use span::Span;

use tavor_ib::mad::{Header, Mad, Method, Status};
use tavor_ib::verbs::{Control, MadAddress};

/// Answers a request that nothing here serves, since silence would cost its sender every retry.
pub(crate) fn decline(device: &mut impl Control, from: &MadAddress, mad: &mut Mad) {
    let status = match mad.header.method {
        Method::REPORT => Status::OK,
        Method::GET | Method::SET if mad.header.base_version != Header::BASE_VERSION => {
            Status::BAD_VERSION
        }
        Method::GET | Method::SET => Status::UNSUPPORTED_ATTRIBUTE,
        _ => return,
    };
    mad.header.respond(status);
    answer(device, from, mad);
}

/// Sends an answer of which nothing is kept. If it is lost, its request comes again.
pub(crate) fn answer(device: &mut impl Control, to: &MadAddress, mad: &Mad) -> Option<()> {
    let sent = device.send_mad(to, mad.bytes());
    sent.inspect_err(|error| log!(debug, "no answer to LID {}: {}", to.route.lid, error))
        .ok()
}
