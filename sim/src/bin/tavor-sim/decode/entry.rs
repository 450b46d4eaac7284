//! Completion and event queue entries in words.

use std::fmt::Display;
use std::io::{self, Write};

use tavor_hca::hw::control::Eqe;
use tavor_hca::hw::queue::{Cqe, CqeFailure, CqeOutcome, CqeSuccess, Side};
use tavor_ib::verbs::{Operation, Status};

use super::words::Entry;

const STALE: &str = "the card: this slot holds no new entry";

fn row(out: &mut dyn Write, name: &str, value: impl Display) -> io::Result<()> {
    writeln!(out, "  {name:<13} {value}")
}

pub(super) fn explain_event(words: Entry, out: &mut dyn Write) -> io::Result<()> {
    match Eqe::from_words(words) {
        Some(event) => row(out, "event", event),
        None => row(out, "owner", STALE),
    }
}

pub(super) fn explain_completion(words: Entry, out: &mut dyn Write) -> io::Result<()> {
    let cqe = Cqe::from_words(words);
    if cqe.card_owned {
        row(out, "owner", format_args!("{STALE}, so the rest is stale"))?;
    }
    let queue = if cqe.side == Side::Send {
        "send"
    } else {
        "receive"
    };
    row(
        out,
        "queue",
        format_args!("{queue} queue of QP {}", cqe.qpn),
    )?;
    row(
        out,
        "WQE",
        format_args!("at {:#x}, {} bytes", cqe.wqe.get(), cqe.size.bytes()),
    )?;
    match cqe.outcome {
        CqeOutcome::Success(success) => explain_success(cqe.side, &success, out),
        CqeOutcome::Failure(failure) => explain_failure(&failure, out),
    }
}

fn explain_success(side: Side, success: &CqeSuccess, out: &mut dyn Write) -> io::Result<()> {
    let Some(operation) = success.operation(side) else {
        let opcode = success.opcode;
        return row(
            out,
            "status",
            format_args!("unknown: no completion has the opcode {opcode:#04x}"),
        );
    };
    row(out, "status", Status::Success)?;
    let (name, immediate) = match operation {
        Operation::Send => ("send", None),
        Operation::Write => ("RDMA write", None),
        Operation::Read => ("RDMA read", None),
        Operation::CompareSwap => ("compare and swap", None),
        Operation::FetchAdd => ("fetch and add", None),
        Operation::Bind => ("bind a memory window", None),
        Operation::Receive => ("receive", None),
        Operation::ReceiveImmediate(value) => ("receive", Some(value)),
        Operation::WrittenImmediate(value) => ("a peer's RDMA write", Some(value)),
    };
    row(out, "operation", name)?;
    if let Some(value) = immediate {
        row(out, "immediate", format_args!("{value:#010x}"))?;
    }
    if side == Side::Receive || operation == Operation::Read {
        row(out, "length", format_args!("{} bytes", success.length))?;
    }
    if side == Side::Receive {
        let from = success.source;
        let (qpn, lid, level, bits) = (from.qpn, from.lid, from.service_level, from.path_bits);
        let grh = if from.global { "with" } else { "no" };
        let source = format_args!("QP {qpn} at LID {lid}, SL {level}, path bits {bits}, {grh} GRH");
        row(out, "if a datagram", source)?;
    }
    Ok(())
}

fn explain_failure(failure: &CqeFailure, out: &mut dyn Write) -> io::Result<()> {
    let (status, vendor) = (failure.syndrome.status(), failure.vendor_syndrome);
    row(
        out,
        "status",
        format_args!("{status} (syndrome {:#04x})", failure.syndrome.0),
    )?;
    row(
        out,
        "vendor error",
        format_args!("{vendor} ({vendor:#04x})"),
    )?;
    row(
        out,
        "doorbells",
        format_args!("{} in the run of WQEs to flush", failure.doorbells),
    )?;
    let cause = match status {
        Status::LocalLength => {
            "the message is longer than the receive buffer, or than the port allows"
        }
        Status::LocalQpOperation => "the WQE is malformed, or does not suit its queue pair",
        Status::LocalProtection => {
            "a local key is wrong, or does not cover the buffer or the access"
        }
        Status::Flushed => "the queue pair had already failed; look for an earlier entry",
        Status::Bind => "the region does not allow the window's range or rights",
        Status::BadResponse => "the peer answered with the wrong kind of packet",
        Status::LocalAccess => {
            "a peer's write with immediate data named memory that it may not write"
        }
        Status::RemoteInvalidRequest => {
            "the peer's buffer is too short, or it forbids the operation"
        }
        Status::RemoteAccess => {
            "the remote key is wrong, or does not cover the range or the access"
        }
        Status::RemoteOperation => "the peer's own receive request is faulty",
        Status::RetriesExhausted => "the peer is gone or not ready, or its LID, QP or PSN is wrong",
        Status::RnrRetriesExhausted => "the peer posted no receive in time",
        _ => return Ok(()),
    };
    row(out, "usual cause", cause)
}
