//! Register writes per message, in a steady loop of a receive, a send and their completions.

use anyhow::{Context, Result};
use tavor_bench::Row;
use tavor_ib::verbs::{AddressVector, QpCapacity, Service};
use tavor_ib::{Lid, PortNumber};

use crate::card::{Bell, wqe_address};
use crate::ours::Ours;
use crate::peer::Peer;
use crate::side::{BYTES, DEPTH, Side};

const MESSAGES: usize = 16 * DEPTH;

pub fn rows() -> Result<Vec<Row>> {
    let row = |name, together| -> Result<Row> {
        let writes = [writes::<Ours>(together)?, writes::<Peer>(together)?];
        Ok(Row::cost(name, "writes", writes))
    };
    Ok(vec![
        row("a poll for each completion", false)?.target(1.5),
        row("one poll for both completions", true)?.target(1.5),
    ])
}

/// No call here gives a driver cause to ring one doorbell twice, so a look after each sees all.
fn writes<S: Side>(together: bool) -> Result<f64> {
    let (mut side, mut card) = S::open(&AddressVector::new(PortNumber::ONE, Lid(2)))?;
    let queues = side.create_qp(Service::Rc, QpCapacity::new(DEPTH as u32, DEPTH as u32))?;
    let mut buffers = side.create_buffers(2)?;
    let (mut writes, mut completed) = (0, 0);
    for bell in [Bell::Receive, Bell::Send].repeat(MESSAGES) {
        let buffer = buffers.pop().context("a buffer was lost")?;
        let posted = match bell {
            Bell::Send => side.send(queues.qp, buffer, BYTES, 0),
            _ => side.receive(queues.qp, buffer, 0),
        };
        let [first, _] = posted.and(card.take(bell)).context("a post failed")?;
        writes += 1;
        card.complete(queues.number, bell, wqe_address(first), BYTES as u32);
        if bell == Bell::Send || !together {
            let polled = side.poll_all(|done| buffers.extend(done.buffer));
            completed += polled.context("a poll failed")?;
        }
        let others = [Bell::Send, Bell::Receive, Bell::Cq];
        writes += others.iter().filter_map(|&bell| card.take(bell)).count();
    }
    Ok(writes as f64 / (completed / 2) as f64)
}
