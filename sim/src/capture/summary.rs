//! A packet in one line of words.

use std::fmt::{self, Display, Formatter};

use tavor_ib::Qpn;
use tavor_ib::mad::{
    self, Attribute, AttributeId, Class, ClassPortInfo, Mad, Method, Notice, Status,
};
use tavor_ib::mad::{admin::*, cm::*, performance::*, subnet::*};
use tavor_ib::packet::{Headers, Syndrome};
use tavor_ib::verbs::Service;

/// Displays a packet's addresses, operation and extension headers, and names a MAD.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    /// Its headers.
    pub headers: &'a Headers,
    /// Its payload.
    pub payload: &'a [u8],
}

/// The payload, if the packet is a management datagram.
pub(crate) fn mad_in<'a>(headers: &Headers, payload: &'a [u8]) -> Option<&'a Mad> {
    let lowest = headers.deth?.source().min(headers.bth.destination());
    payload
        .try_into()
        .ok()
        .filter(|_| lowest <= Qpn::GENERAL)
        .map(Mad::of)
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Headers {
            lrh,
            grh,
            bth,
            deth,
            ..
        } = self.headers;
        write!(f, "{:04x} > {:04x}  ", lrh.source().0, lrh.destination().0)?;
        if let Some(mad) = mad_in(self.headers, self.payload) {
            return describe_mad(f, &mad.header);
        }
        match bth.opcode().decode() {
            Some((Service::Rc, operation)) => write!(f, "RC {operation:?}")?,
            Some((Service::Uc, operation)) => write!(f, "UC {operation:?}")?,
            Some((Service::Ud, operation)) => write!(f, "UD {operation:?}")?,
            None => write!(f, "opcode {:#04x}", bth.opcode().0)?,
        }
        write!(f, ", QP {}, PSN {}", bth.destination(), bth.psn())?;
        if let Some(deth) = deth {
            write!(f, ", from QP {}", deth.source())?;
        }
        if let Some(grh) = grh {
            write!(f, ", to {}", grh.destination())?;
        }
        describe_extensions(f, self.headers)?;
        match self.payload.len() {
            0 => Ok(()),
            1 => f.write_str(", 1 byte"),
            length => write!(f, ", {length} bytes"),
        }
    }
}

fn describe_extensions(f: &mut Formatter<'_>, headers: &Headers) -> fmt::Result {
    if let Some(reth) = headers.reth {
        write!(
            f,
            ", length {} at {:#x}, key {}",
            reth.length(),
            reth.address(),
            reth.key()
        )?;
    }
    if let Some(atomic) = headers.atomic {
        write!(f, ", at {:#x}, key {}", atomic.address(), atomic.key())?;
    }
    if let Some(aeth) = headers.aeth {
        match aeth.syndrome() {
            Some(Syndrome::Ack(_)) => f.write_str(", ACK")?,
            Some(Syndrome::ReceiverNotReady(wait)) => write!(f, ", RNR NAK {:?}", wait.duration())?,
            Some(Syndrome::Nak(nak)) => write!(f, ", NAK {nak:?}")?,
            None => f.write_str(", reserved syndrome")?,
        }
        write!(f, ", MSN {}", aeth.msn())?;
    }
    if let Some(original) = headers.original {
        write!(f, ", was {original:#x}")?;
    }
    headers
        .immediate
        .map_or(Ok(()), |value| write!(f, ", immediate {value:#010x}"))
}

fn describe_mad(f: &mut Formatter<'_>, header: &mad::Header) -> fmt::Result {
    let (class, attribute) = (header.class, header.attribute.get());
    let (class_name, attributes) = match class {
        Class::SUBNET => (Some("SMP"), SUBNET),
        Class::SUBNET_DIRECTED => (Some("directed SMP"), SUBNET),
        Class::ADMINISTRATION => (Some("SA"), ADMINISTRATION),
        Class::PERFORMANCE => (Some("performance"), PERFORMANCE),
        Class::CONNECTION => (Some("CM"), CONNECTION),
        _ => (None, &[][..]),
    };
    let mut word = |name: Option<&str>, kind, number: &dyn Display, after| match name {
        Some(name) => write!(f, "{name}{after}"),
        None => write!(f, "{kind} {number}{after}"),
    };
    word(class_name, "class", &class, " ")?;
    word(
        name_in(METHODS, header.method),
        "method",
        &header.method,
        " ",
    )?;
    let name = name_in(attributes, attribute).or(name_in(COMMON, attribute));
    word(name, "attribute", &attribute, ", ")?;
    write!(f, "transaction {}", header.transaction.get())?;

    let direction = if class == Class::SUBNET_DIRECTED {
        Status::RETURNING.0
    } else {
        0
    };
    match Status(header.status.get().0 & !direction) {
        Status::OK => Ok(()),
        status => write!(f, ", status {status}"),
    }
}

fn name_in<T: PartialEq>(names: &[(T, &'static str)], code: T) -> Option<&'static str> {
    names
        .iter()
        .find(|(known, _)| *known == code)
        .map(|(_, name)| *name)
}

const METHODS: &[(Method, &str)] = &[
    (Method::GET, "Get"),
    (Method::SET, "Set"),
    (Method::GET_RESPONSE, "GetResp"),
    (Method::SEND, "Send"),
    (Method::TRAP, "Trap"),
    (Method::TRAP_REPRESS, "TrapRepress"),
    (Method::REPORT, "Report"),
    (Method::REPORT_RESPONSE, "ReportResp"),
    (Method::GET_TABLE, "GetTable"),
    (Method::GET_TABLE_RESPONSE, "GetTableResp"),
    (Method::DELETE, "Delete"),
    (Method::DELETE_RESPONSE, "DeleteResp"),
];

/// Lists the ids of attribute layouts, each with its type's name or the one given.
macro_rules! attributes {
    ($($layout:ident $(as $name:literal)?),*) => {
        &[$(($layout::ID, [$($name,)? stringify!($layout)][0])),*]
    };
}

type Names = &'static [(AttributeId, &'static str)];

const COMMON: Names = attributes! { ClassPortInfo, Notice };
const SUBNET: Names = attributes! {
    NodeDescription, NodeInfo, SwitchInfo, GuidInfo, PortInfo, PKeyTable, SlToVlTable,
    VlArbitrationTable, LinearForwardingTable, MulticastForwardingTable, SmInfo
};
const ADMINISTRATION: Names = attributes! {
    InformInfo, NodeRecord, PortInfoRecord, SwitchInfoRecord, ForwardingRecord, SmInfoRecord,
    LinkRecord, GuidInfoRecord, ServiceRecord, PKeyTableRecord, PathRecord, McMemberRecord
};
const PERFORMANCE: Names = attributes! { PortCounters, PortCountersExtended };
const CONNECTION: Names = attributes! {
    Request as "REQ", Receipt as "MRA", Reject as "REJ", Reply as "REP", ReadyToUse as "RTU",
    DisconnectRequest as "DREQ", DisconnectReply as "DREP", ServiceRequest as "SIDR_REQ",
    ServiceReply as "SIDR_REP", LoadAlternatePath as "LAP", AlternatePathReply as "APR"
};
