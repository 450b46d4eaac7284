//! Carries out the requests of clients.

use std::error::Error;
use std::os::fd::OwnedFd;

use super::machines::Machines;
use super::request::{IS_MANAGED, JOIN};
use super::{Request, listing};
use crate::fabric::Fabric;
use crate::qemu::Plug;

const UNKNOWN: &str = "the server does not know that request; is it another version?";

/// The answer to a request, or the reason for refusing it.
pub(super) fn serve(
    fabric: &mut Fabric,
    machines: &mut Machines,
    words: &[&str],
    sockets: Vec<OwnedFd>,
) -> Result<String, String> {
    let outcome = match words {
        [JOIN, board] => join(fabric, machines, board, None, sockets),
        [JOIN, board, place] => join(fabric, machines, board, Some(place), sockets),
        [IS_MANAGED] => Ok(fabric.manager().is_some().to_string()),
        _ => execute(fabric, machines, Request::from_words(words).ok_or(UNKNOWN)?),
    };
    outcome.map_err(|error| error.to_string())
}

fn join(
    fabric: &mut Fabric,
    machines: &mut Machines,
    board: &str,
    place: Option<&str>,
    sockets: Vec<OwnedFd>,
) -> Result<String, Box<dyn Error>> {
    let sockets: [_; _] = sockets.try_into().map_err(|_| UNKNOWN)?;
    let plug = Plug {
        sockets: sockets.map(Into::into),
        board: board.parse().map_err(|_| UNKNOWN)?,
    };
    let node = machines.admit(fabric, plug, place)?;
    Ok(fabric.name(node).unwrap_or_default().into())
}

fn execute(
    fabric: &mut Fabric,
    machines: &Machines,
    request: Request,
) -> Result<String, Box<dyn Error>> {
    let only = |node: Option<String>| node.map(|name| fabric.find(&name)).transpose();
    match request {
        Request::Nodes => return Ok(listing::nodes(fabric, machines)),
        Request::Ports { node } => return Ok(listing::ports(fabric, only(node)?)),
        Request::Counters { node } => return Ok(listing::counters(fabric, only(node)?)),
        Request::Down { node, port } => fabric.cut(fabric.find(&node)?.port(port))?,
        Request::Up { node, port } => fabric.restore(fabric.find(&node)?.port(port))?,
        Request::Loss { rate } => fabric.set_loss(rate)?,
    }
    Ok(String::new())
}
