//! Tables that show a running fabric to a person.

use tavor_ib::{Lid, PortNumber, PortState};

use super::machines::Machines;
use crate::agent::{Agent, Port};
use crate::fabric::{Endpoint, Fabric, NodeId};

pub(super) fn nodes(fabric: &Fabric, machines: &Machines) -> String {
    let rows = fabric.nodes().filter_map(|node| {
        let place = fabric.places().iter().find(|place| place.node == node);
        let agent = fabric.agent(node);
        let kind = match place {
            _ if machines.contains(node) => "vm",
            Some(place) if place.taken => "host",
            Some(_) => "free",
            None if agent.is_some_and(Agent::is_switch) => "switch",
            None => "adapter",
        };
        let guid = agent.map(|agent| agent.info().node_guid.get());
        let guid = guid.or(place.map(|place| place.guid))?;
        Some([name(fabric, node), kind.into(), guid.to_string()])
    });
    table(["NODE", "KIND", "GUID"], rows)
}

pub(super) fn ports(fabric: &Fabric, only: Option<NodeId>) -> String {
    let rows = cabled(fabric, only).map(|(end, peer)| {
        let agent = fabric.agent(end.node);
        let state = port(fabric, end).map_or(PortState::Down, Port::state);
        let lid = agent
            .and_then(|agent| agent.port(agent.addressed(end.port)))
            .map(Port::lid);
        [
            name(fabric, end.node),
            end.port.to_string(),
            format!("{state:?}"),
            lid.filter(|&lid| lid != Lid::UNASSIGNED)
                .map_or("-".into(), |lid| lid.0.to_string()),
            name(fabric, peer.node),
            peer.port.to_string(),
        ]
    });
    table(["NODE", "PORT", "STATE", "LID", "PEER", "PEER-PORT"], rows)
}

pub(super) fn counters(fabric: &Fabric, only: Option<NodeId>) -> String {
    let rows = cabled(fabric, only).filter_map(|(end, _)| {
        let counters = &port(fabric, end)?.counters;
        Some([
            name(fabric, end.node),
            end.port.to_string(),
            counters.transmit.packets.to_string(),
            (counters.transmit.words * 4).to_string(),
            counters.receive.packets.to_string(),
            (counters.receive.words * 4).to_string(),
            (counters.receive_errors + counters.relay_errors).to_string(),
            (counters.transmit_discards + counters.management_dropped).to_string(),
            counters.link_downed.to_string(),
        ])
    });
    let titles = [
        "NODE",
        "PORT",
        "TX-PACKETS",
        "TX-BYTES",
        "RX-PACKETS",
        "RX-BYTES",
        "ERRORS",
        "DISCARDS",
        "DOWNED",
    ];
    table(titles, rows)
}

/// Both ends of each cable, from the point of view of every node or of `only` one.
fn cabled(fabric: &Fabric, only: Option<NodeId>) -> impl Iterator<Item = (Endpoint, Endpoint)> {
    fabric
        .nodes()
        .filter(move |&node| only.is_none_or(|only| only == node))
        .flat_map(|node| {
            (1..=fabric.ports(node).unwrap_or(0)).map(move |port| node.port(PortNumber(port)))
        })
        .filter_map(|end| Some((end, fabric.peer(end)?)))
}

fn port(fabric: &Fabric, end: Endpoint) -> Option<&Port> {
    fabric.agent(end.node)?.port(end.port)
}

/// Names come from topology files, so one with spaces or control characters is quoted.
fn name(fabric: &Fabric, node: NodeId) -> String {
    let name = fabric.name(node).unwrap_or_default();
    if name.contains(|c: char| c.is_whitespace() || c.is_control()) {
        format!("{name:?}")
    } else {
        name.into()
    }
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| row[column].chars().count());
        cells.max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
